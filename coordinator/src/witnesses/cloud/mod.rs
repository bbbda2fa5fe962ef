//! The cloud witness: the platform's own list of a VM's disks.
//!
//! `platforms` holds one [`witness::Witness`] for each, `link` picks it and limits its rate for a Cluster,
//! and `poll` decides when to ask about a Machine and how much of the answer to believe. `pace` counts
//! looks against quotas, and `coverage` counts the VMs that are seen. `contract` tests a witness.

pub mod contract;
mod coverage;
mod glance;
mod link;
mod pace;
pub mod platforms;
mod poll;
pub mod witness;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, timeout};
use unmoor_core::model::{
    Cluster, Key, Machine,
    platform::{CloudReading, ScopePin},
};

pub use coverage::Coverage;
pub use link::{Extensions, Link};

use self::{
    link::{AccountLimits, Client},
    poll::Poll,
    witness::{Answer, Power, Question, Unknown, Witness},
};
use crate::{Lock, k8s::Api};

const LOOK_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DELETING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_PINNING_INTERVAL: Duration = Duration::from_mins(10);

/// The outcome of trying to learn a running Machine's scope.
pub enum Pinning {
    Found(ScopePin),
    Retry(Duration),
    NotAsked,
}

pub struct Clouds {
    api: Api,
    extensions: Arc<Extensions>,
    limits: Arc<AccountLimits>,
    links: Mutex<HashMap<Key, Arc<Link>>>,
    /// By Machine, with its UID.
    polls: Mutex<HashMap<Key, (String, Poll)>>,
}

pub fn scheme(provider_id: &str) -> Option<&str> {
    provider_id.split_once("://").map(|(scheme, _)| scheme)
}

impl Clouds {
    pub fn new(api: Api, extensions: Extensions, requests_per_second: u32) -> Self {
        Self {
            api,
            extensions: Arc::new(extensions),
            limits: Arc::new(AccountLimits::new(
                Duration::from_secs(1) / requests_per_second,
            )),
            links: Mutex::default(),
            polls: Mutex::default(),
        }
    }

    pub fn link(&self, cluster: &Key) -> Option<Arc<Link>> {
        self.links.locked().get(cluster).cloned()
    }

    /// Gives a Cluster a new link, in place of any that its name had.
    pub fn connect(&self, cluster: &Key) -> Arc<Link> {
        let link = Link::new(
            self.api.clone(),
            self.extensions.clone(),
            self.limits.clone(),
        );
        let link = Arc::new(link);
        self.links.locked().insert(cluster.clone(), link.clone());
        link
    }

    pub fn disconnect(&self, cluster: &Key) {
        self.links.locked().remove(cluster);
    }

    pub fn forget(&self, machine: &Key) {
        self.polls.locked().remove(machine);
    }

    fn with_poll<T>(&self, machine: &Machine, use_it: impl FnOnce(&mut Poll) -> T) -> T {
        let mut polls = self.polls.locked();
        let (uid, poll) = polls.entry(machine.key.clone()).or_default();
        if *uid != machine.uid {
            (*uid, *poll) = (machine.uid.clone(), Poll::default());
        }
        use_it(poll)
    }

    async fn client(
        &self,
        machine: &Machine,
        cluster: &Cluster,
    ) -> Option<Result<Arc<Client>, Unknown>> {
        let link = self.link(&cluster.key)?;
        if link.is_foreign(&machine.provider_id) {
            self.with_poll(machine, |poll| poll.not_mine = true);
            return None;
        }
        link.client(cluster, scheme(&machine.provider_id)?).await
    }

    /// What the cloud says about a deleting Machine, and when it next wants asking. `others` is a
    /// digest of what the other witnesses say: a change in it brings the next look forward.
    pub async fn read(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        volumes: Vec<(String, String)>,
        others: u64,
    ) -> (CloudReading, Option<Instant>) {
        let Some(client) = self.client(machine, cluster).await else {
            return (CloudReading::NotAsked, None);
        };
        let generation = client.as_ref().map_or(0, |client| client.generation);
        let trigger = Some((others, generation));
        if self.with_poll(machine, |poll| poll.is_due(trigger, Instant::now())) {
            let looked = match client {
                Ok(client) => self.look_in_turn(&client, machine, volumes).await,
                Err(unknown) => Ok((Err(unknown), Duration::ZERO)),
            };
            self.with_poll(machine, |poll| match looked {
                Ok((result, settling)) => {
                    let pinned = machine.cloud_scope.as_ref().map(|pin| pin.scope.as_str());
                    poll.take(result, pinned, settling, Instant::now());
                    poll.schedule(trigger, MAX_DELETING_INTERVAL, Instant::now());
                }
                Err(until) => poll.put_off(trigger, until),
            });
        }
        self.with_poll(machine, |poll| (poll.reading.clone(), poll.next))
    }

    /// Counts a look against the VM's own quota, or says when that next allows one.
    fn book_vm(&self, client: &Client, machine: &Machine) -> Result<(), Instant> {
        self.with_poll(machine, |poll| {
            poll.pace = client.witness.pace().vm;
            poll.book(Instant::now())
        })
    }

    /// A look's result and its settling time, or the time until which a quota puts the look off.
    async fn look_in_turn(
        &self,
        client: &Client,
        machine: &Machine,
        volumes: Vec<(String, String)>,
    ) -> Result<(Result<Answer, Unknown>, Duration), Instant> {
        client.check_rested()?;
        self.book_vm(client, machine)?;
        client.take_turn().await;
        client.check_rested()?;
        let result = look(client, machine, volumes, false).await;
        let settling = (result.as_ref()).map_or(Duration::ZERO, |answer| {
            settling_time(client.witness.as_ref(), answer)
        });
        Ok((result, settling))
    }

    /// Looks for a running Machine's VM. It never waits for the rate limit, so deletions come first.
    pub async fn find_scope(&self, machine: &Machine, cluster: &Cluster) -> Pinning {
        // Whatever mends the credentials wakes the Cluster's Machines.
        let client = match self.client(machine, cluster).await {
            None => return Pinning::NotAsked,
            Some(Ok(client)) => client,
            Some(Err(unknown)) => {
                self.with_poll(machine, |poll| poll.give_up(unknown));
                return Pinning::NotAsked;
            }
        };
        let trigger = Some((0, client.generation));
        if self.with_poll(machine, |poll| poll.is_due(trigger, Instant::now())) {
            if let Err(free) = client.try_turn() {
                let jitter = Duration::from_millis(fastrand::u64(0..5000));
                return Pinning::Retry(free - Instant::now() + jitter);
            }
            let result = look(&client, machine, Vec::new(), true).await;
            let is_lost = self.with_poll(machine, |poll| {
                let was_lost = poll.lasting_failure().is_some();
                poll.pace = client.witness.pace().vm;
                poll.take(result, None, Duration::ZERO, Instant::now());
                poll.schedule(trigger, MAX_PINNING_INTERVAL, Instant::now());
                !was_lost && poll.lasting_failure().is_some()
            });
            if let Some(link) = self.link(&cluster.key).filter(|_| is_lost) {
                link.changed.notify_one();
            }
        }
        self.with_poll(machine, |poll| match (poll.reading.pin(), poll.next) {
            (Some(pin), _) => Pinning::Found(pin),
            (None, _) if poll.not_mine => Pinning::NotAsked,
            (None, next) => Pinning::Retry(next.map_or(Duration::ZERO, |at| at - Instant::now())),
        })
    }
}

fn settling_time(witness: &dyn Witness, answer: &Answer) -> Duration {
    match &answer.vm {
        None => witness.vanishing_time(),
        Some(vm) if vm.power == Power::Off => witness.stopping_time(),
        Some(_) => witness.settling_time(),
    }
}

async fn look(
    client: &Client,
    machine: &Machine,
    volumes: Vec<(String, String)>,
    locating: bool,
) -> Result<Answer, Unknown> {
    let pin = machine.identity.as_ref();
    let question = Question {
        provider_id: machine.provider_id.clone(),
        name: machine.node.as_ref().unwrap_or(&machine.key.name).clone(),
        locating,
        system_uuid: pin.map(|pin| pin.system_uuid.clone()).unwrap_or_default(),
        reference: (machine.cloud_scope.iter())
            .map(|pin| pin.reference.as_str())
            .collect(),
        volumes,
    };
    let answer = client.call(client.witness.look(&question)).await?;
    client.rest(answer.rest.account);
    Ok(answer)
}

async fn in_time<T>(call: impl Future<Output = Result<T, Unknown>>) -> Result<T, Unknown> {
    (timeout(LOOK_TIMEOUT, call).await)
        .unwrap_or_else(|_| Err(Unknown::new("the platform did not answer in time")))
}
