//! The loop: whatever changes wakes a Machine, and each pass observes, decides and acts afresh.
//!
//! `protect` keeps hooks on running Machines, `depart` sees one through its deletion with the
//! evidence from `inquiry`, `paced` drains it first and `reattach` follows its volumes, `announce`
//! says what was decided, and `conclude` closes and expires the record.

mod announce;
mod clocks;
mod clusters;
mod conclude;
mod credentials;
mod depart;
mod hearing;
mod home;
mod inquiry;
mod paced;
mod pods;
mod protect;
mod queue;
mod reattach;
mod unread;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use tokio::sync::{Semaphore, broadcast, mpsc};
use tokio_util::sync::CancellationToken;

use self::queue::Queue;
use crate::{
    Lock, clock,
    cloud::Clouds,
    departure::{Store, Stored},
    k8s::{
        self, Api, Health, Key, Mirror, Mirrored, Scope,
        events::{self, Event},
    },
    machines::{Cluster, Dialect, Machine, Mode, Stage},
    metrics::Metrics,
    names::WATCH_FILTER_LABEL,
    options::Settings,
    time::Time,
    workload::Workloads,
};

/// Hooks for a whole fleet must not queue in front of a deletion's requests.
const MAX_BACKGROUND_REQUESTS: usize = 8;

const MIN_CLOSE_RETRY: Duration = Duration::from_secs(1);
const MAX_CLOSE_RETRY: Duration = Duration::from_mins(1);

pub enum Wake {
    Machine(Key),
    /// All Machines of a Cluster.
    Cluster(Key),
    /// The Machine of a Cluster's Node.
    Node(Key, String),
    /// The Machines that a Cluster's PersistentVolume is on its way from.
    Volume(Key, String),
}

#[derive(Clone)]
pub struct Waker(mpsc::UnboundedSender<Wake>);

impl Waker {
    pub fn wake(&self, wake: Wake) {
        // The receiver goes only at shutdown.
        drop(self.0.send(wake));
    }
}

/// When to look at a Machine again if nothing wakes it.
type Next = Result<Option<Duration>, k8s::Error>;

pub struct Engine {
    pub dialect: Dialect,
    pub settings: Settings,
    pub machines: Mirror<Machine>,
    pub clusters: Mirror<Cluster>,
    pub departures: Store,
    pub workloads: Workloads,
    pub clouds: Clouds,
    pub metrics: Arc<Metrics>,
    /// Each Machine's key, after each pass over it.
    pub passes: broadcast::Sender<Key>,
    pub shutdown: CancellationToken,
    api: Api,
    background: Api,
    /// Turns at placing hooks. Unlike a request, a Machine may wait for one as long as it takes.
    protecting: Semaphore,
    waker: Waker,
    /// When this process began to decide.
    active_since: OnceLock<clock::Reading>,
    /// Who leads, while this process stands by.
    leader: Mutex<Option<String>>,
}

impl Engine {
    /// The receiver is for [`Engine::run`].
    pub fn new(
        api: Api,
        dialect: Dialect,
        settings: Settings,
        shutdown: CancellationToken,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Wake>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let waker = Waker(sender);
        let engine = Self {
            dialect,
            machines: Mirror::default(),
            clusters: Mirror::default(),
            departures: Store::new(api.clone()),
            workloads: Workloads::new(
                api.with_own_queue(MAX_BACKGROUND_REQUESTS),
                settings.resync_interval,
                settings.tunnel_destination(),
                waker.clone(),
                shutdown.clone(),
            )
            .with_profiles(settings.profiles()),
            clouds: Clouds::new(api.with_own_queue(MAX_BACKGROUND_REQUESTS), &settings),
            metrics: Arc::default(),
            passes: broadcast::Sender::new(1024),
            shutdown,
            background: api.with_own_queue(MAX_BACKGROUND_REQUESTS),
            protecting: Semaphore::new(MAX_BACKGROUND_REQUESTS),
            api,
            settings,
            waker,
            active_since: OnceLock::new(),
            leader: Mutex::default(),
        };
        (Arc::new(engine), inbox)
    }

    pub fn stand_by_for(&self, leader: Option<&str>) {
        *self.leader.locked() = leader.map(str::to_owned);
    }

    pub fn is_standing_by(&self) -> bool {
        self.leader.locked().is_some()
    }

    /// Whether agents and queries can be answered, and if not, why.
    pub fn serving(&self) -> Result<(), String> {
        match (self.active_since.get(), self.leader.locked().as_ref()) {
            (Some(_), _) => Ok(()),
            (None, Some(leader)) => Err(format!("this replica stands by; {leader} leads")),
            (None, None) => Err("the coordinator is starting".into()),
        }
    }

    /// Watches and reconciles until the future is dropped.
    pub async fn run(self: Arc<Self>, inbox: mpsc::UnboundedReceiver<Wake>) {
        let filter = self.settings.watch_filter.as_ref();
        let scope = Scope {
            namespace: self.settings.namespace.clone().unwrap_or_default(),
            labels: filter.map(|value| format!("{WATCH_FILTER_LABEL}={value}")),
            resync: self.settings.resync_interval,
        };
        let (api, waker) = (&self.api, &self.waker);
        futures::join!(
            (self.machines).run(api, self.dialect.machines(), &scope, |m| waker
                .wake(Wake::Machine(m.key.clone()))),
            (self.clusters).run(api, self.dialect.clusters(), &scope, |c| waker
                .wake(Wake::Cluster(c.key.clone()))),
            self.departures
                .mirror
                .run(api, Stored::kind(), &scope, |record| {
                    // While its Machine lives, a record changes only by our own hand.
                    let present = self.is_present(record);
                    if present {
                        self.departures.restore_if_deleted(record);
                    }
                    // A volume may have arrived before the mirror had this record under its name.
                    if !present
                        || (record.status.is_over() && record.status.is_trailing(Time::now()))
                    {
                        waker.wake(Wake::Machine(record.machine()));
                    }
                }),
            self.dispatch(inbox),
        );
    }

    fn is_present(&self, record: &Stored) -> bool {
        (self.machines.get(&record.machine())).is_some_and(|m| m.uid == record.spec.machine_uid)
    }

    async fn dispatch(self: &Arc<Self>, mut inbox: mpsc::UnboundedReceiver<Wake>) {
        for mut health in [
            self.machines.health(),
            self.clusters.health(),
            self.departures.mirror.health(),
        ] {
            drop(health.wait_for(|health| *health == Health::Synced).await);
        }
        for cluster in self.clusters.all() {
            self.connect(&cluster.key);
        }
        self.active_since.get_or_init(clock::read);
        tracing::info!("watching Machines");
        let queue = Queue::new(self.clone());
        while let Some(wake) = inbox.recv().await {
            let index = match wake {
                Wake::Machine(key) => {
                    queue.wake(key);
                    continue;
                }
                Wake::Cluster(key) => {
                    self.connect(&key);
                    self.warn_of_mistakes(&key);
                    Machine::cluster_index(&key)
                }
                Wake::Volume(cluster, volume) => {
                    let index = Stored::volume_index(&cluster, &volume);
                    for record in self.departures.mirror.indexed(&index) {
                        queue.wake(record.machine());
                    }
                    continue;
                }
                Wake::Node(cluster, node) => Machine::node_index(&cluster, &node),
            };
            for machine in self.machines.indexed(&index) {
                queue.wake(machine.key.clone());
            }
        }
    }

    /// One pass. After a failure the cache may be what is wrong, so a retry reads live.
    async fn reconcile(&self, key: &Key, retrying: bool) -> Next {
        let later = || (self.departures.owed_for(key) / 2).clamp(MIN_CLOSE_RETRY, MAX_CLOSE_RETRY);
        // An earlier namesake's record must not stand in this Machine's way.
        let expiry = self.close_records(key).await.unwrap_or_else(|error| {
            if !error.is_stale() {
                tracing::warn!(%error, "cannot close a Departure");
            }
            Some(later())
        });
        // Neither must a record of where volumes went.
        let unsaved = Box::pin(self.trail(key)).await.err().map(|_| later());
        let expiry = expiry.into_iter().chain(unsaved).min();
        let Some(cached) = self.machines.get(key) else {
            self.clouds.forget(key);
            return Ok(expiry);
        };
        let cluster = self.clusters.get(&cached.cluster);
        let opted_in = cluster.as_ref().is_some_and(|c| c.mode != Mode::Off);
        let records = self.departures.known(key);
        let closed =
            |record: &Stored| record.spec.machine_uid == cached.uid && record.status.is_over();
        if cached.hooks.is_empty()
            && (records.iter().any(closed) || (!opted_in && records.is_empty()))
        {
            return Ok(expiry);
        }
        let next = match cluster {
            Some(cluster) if opted_in && cached.stage == Stage::Running && !retrying => {
                self.protect(&cached, &cluster).await?
            }
            _ => Box::pin(self.reconcile_live(&cached)).await?,
        };
        Ok(next.into_iter().chain(expiry).min())
    }

    async fn reconcile_live(&self, cached: &Machine) -> Next {
        let (machines, clusters) = (self.dialect.machines(), self.dialect.clusters());
        let (machine, cluster) = futures::try_join!(
            self.api.get(&machines, &cached.key),
            self.api.get(&clusters, &cached.cluster),
        )?;
        let Some(machine) = machine.as_ref().map(Machine::from_object) else {
            return Ok(None);
        };
        let cluster = cluster.as_ref().map(Cluster::from_object);
        match cluster {
            // `clusterctl move` needs no arm: it pauses the Cluster, and Cluster API heeds only that.
            _ if machine.uid != cached.uid => Ok(None),
            // With no Cluster there is nothing to ask, and nothing that could opt out.
            None if machine.stage > Stage::Running => self.opt_out(&machine).await,
            None => Ok(None),
            Some(cluster) if !self.is_ours(&cluster) => Ok(None),
            Some(cluster) if machine.stage == Stage::Running => {
                self.protect(&machine, &cluster).await
            }
            Some(cluster) => Box::pin(self.depart(&machine, &cluster)).await,
        }
    }

    /// Whether a Machine is held, and the caches still show a volume on its Node.
    fn is_detaching(&self, key: &Key) -> bool {
        let held = |it: &Arc<Machine>| {
            it.is_hooked() && it.conditions.iter().any(|c| c.message.starts_with("Held"))
        };
        self.machines.get(key).filter(held).is_some_and(|machine| {
            let workload = self.workloads.get(&machine.cluster);
            (workload.zip(machine.node.as_ref())).is_some_and(|(it, node)| it.lists_volumes(node))
        })
    }

    fn is_ours(&self, cluster: &Cluster) -> bool {
        (self.settings.watch_filter.as_ref())
            .is_none_or(|value| cluster.labels.get(WATCH_FILTER_LABEL) == Some(value))
    }

    async fn post(&self, machine: &Key, uid: &str, event: &Event<'_>) -> Result<(), k8s::Error> {
        events::post(&self.api, (&self.dialect.machines(), machine, uid), event).await
    }
}
