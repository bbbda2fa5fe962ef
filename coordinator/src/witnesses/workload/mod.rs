//! Workload clusters. Each has its own client, mirrors and task, so one that is down or slow
//! delays no other.

mod error;
mod identity;
mod objects;
mod pods;
mod reads;
mod registry;
mod volumes;
mod writes;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::ByteString;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;
use unmoor_core::{
    decide::evidence::presence::name_of,
    model::{Attachment, ClaimingPod, CsiDriver, Key, Node, PersistentVolume, Wake},
};

pub use error::Error;
pub use pods::AgentPod;
pub use reads::attachment_names;
pub use registry::Workloads;
pub use volumes::NodeDetails;

use self::identity::{KnownCluster, identify};
use super::{Waker, guest::Agents};
use crate::k8s::{self, Api, Health, Kind, Mirror, Scope, kubeconfig};

/// Polling needs no right to list Secrets. A failure has it reread at once.
const SECRET_POLL: Duration = Duration::from_secs(30);
const SECRET_RETRY: Duration = Duration::from_secs(2);

const PENDING: &str = "status.phase=Pending";

const MAX_TOKEN_REVIEWS: usize = 16;
const FIRST_CLIENT: Duration = Duration::from_secs(5);

/// Where agents listen.
#[derive(Clone, Debug)]
pub struct Destination {
    pub daemon_set: Key,
    pub port: u16,
}

#[derive(Clone)]
enum Link {
    Starting,
    Up {
        api: Api,
        reviews: Box<Api>,
    },
    Down {
        cause: Error,
        /// A server replied, if only with an error.
        answers: bool,
    },
}

/// What a look at the kubeconfig Secret came to.
enum Lookup {
    Unchanged,
    Reached {
        bytes: Vec<u8>,
        api: Api,
        uid: String,
    },
    Unusable(Error),
    Unreached(k8s::Error),
}

pub struct Workload {
    pub cluster: Key,
    /// The Cluster object's.
    owner_uid: String,
    kubeconfig: Key,
    pub agents: Arc<Agents>,
    /// Held by whichever paced drain is counting the Cluster's free turns and taking some.
    pub turns: tokio::sync::Mutex<()>,
    /// Where to find agents that do not dial in.
    pub tunnel: Option<Destination>,
    /// Cancelled when the Cluster goes or opts out, and at shutdown.
    pub closed: CancellationToken,
    link: watch::Sender<Link>,
    known: Mutex<KnownCluster>,
    recheck_secret: Notify,
    nodes: Mirror<Node>,
    attachments: Mirror<Attachment>,
    volumes: Mirror<PersistentVolume>,
    drivers: Mirror<CsiDriver>,
    agent_pods: Mirror<AgentPod>,
    /// Pods that have not started. No verdict rests on them.
    pending: Mirror<ClaimingPod>,
}

impl Workload {
    pub fn api(&self) -> Result<Api, Error> {
        self.clients().map(|(api, _)| api)
    }

    /// A client for TokenReviews. A flood of those must not delay the reads behind a verdict.
    pub async fn review_api(&self) -> Result<Api, Error> {
        // An agent that was turned away for being early would only cost another handshake.
        let mut link = self.link.subscribe();
        let started = link.wait_for(|link| !matches!(link, Link::Starting));
        drop(timeout(FIRST_CLIENT, started).await);
        self.clients().map(|(_, reviews)| reviews)
    }

    fn clients(&self) -> Result<(Api, Api), Error> {
        match self.link.borrow().clone() {
            Link::Starting => Err(Error::Connecting),
            Link::Up { api, reviews } => Ok((api, *reviews)),
            Link::Down { cause, .. } => Err(cause),
        }
    }

    fn healths(&self) -> [watch::Receiver<Health>; 4] {
        [
            self.nodes.health(),
            self.attachments.health(),
            self.volumes.health(),
            self.drivers.health(),
        ]
    }

    /// Why the mirrors cannot be taken as complete, if they cannot.
    pub fn sync_error(&self) -> Option<Error> {
        let sync_error = |health: watch::Receiver<Health>| match health.borrow().clone() {
            Health::Starting => Some(Error::Listing),
            Health::Synced => None,
            Health::Failing(cause) => Some(cause.into()),
        };
        (self.api().err()).or_else(|| self.healths().into_iter().find_map(sync_error))
    }

    /// Waits until the first contact has succeeded or failed, so that a coordinator which has just
    /// started does not mistake its own ignorance for the cluster's silence.
    pub async fn wait_for_first_contact(&self, time_limit: Duration) {
        let listed = async {
            let agent_pods = self.tunnel.as_ref().map(|_| self.agent_pods.health());
            for mut health in self.healths().into_iter().chain(agent_pods) {
                drop(health.wait_for(|health| *health != Health::Starting).await);
            }
        };
        let down = async {
            let mut link = self.link.subscribe();
            drop(
                link.wait_for(|link| matches!(link, Link::Down { .. }))
                    .await,
            );
        };
        tokio::select! {
            () = listed => {}
            () = down => {}
            () = self.closed.cancelled() => {}
            () = sleep(time_limit) => {}
        }
    }

    /// Keeps a client built from the current kubeconfig Secret, and the mirrors running on it.
    async fn supervise(self: Arc<Self>, management: Api, resync: Duration, waker: Waker) {
        let mut running: Option<(Vec<u8>, AbortOnDropHandle<()>)> = None;
        loop {
            match self
                .look_up(&management, running.as_ref().map(|(bytes, _)| &bytes[..]))
                .await
            {
                Lookup::Unchanged => {}
                Lookup::Reached { bytes, api, uid } => {
                    tracing::info!("using the workload cluster's current kubeconfig");
                    if let Some((_, mirrors)) = running.take() {
                        mirrors.abort();
                        drop(mirrors.await);
                    }
                    self.set_uid(uid);
                    let mirrors = self.clone().mirror(api.clone(), resync, waker.clone());
                    let task = tokio::spawn(mirrors.in_current_span());
                    running = Some((bytes, AbortOnDropHandle::new(task)));
                    self.go_up(api);
                    waker.wake(Wake::Cluster(self.cluster.clone()));
                }
                // Credentials that still work outlive a Secret that is missing or broken.
                Lookup::Unusable(cause) if running.is_some() && self.sync_error().is_none() => {
                    tracing::warn!(%cause, "keeping the previous kubeconfig");
                }
                Lookup::Unusable(cause) => {
                    running = None;
                    self.go_down(cause, false, &waker);
                }
                Lookup::Unreached(error) => {
                    running = None;
                    let answers = error.was_answered();
                    self.go_down(error.into(), answers, &waker);
                }
            }
            sleep(SECRET_RETRY).await;
            if self.sync_error().is_none() {
                let _ = timeout(SECRET_POLL, self.recheck_secret.notified()).await;
            }
        }
    }

    /// Runs the mirrors on a client that never changes.
    async fn follow_own(self: Arc<Self>, api: Api, resync: Duration, waker: Waker) {
        // Nothing can swap this cluster, so its UID is only for others to compare with.
        let learn_uid = async || identify(&api).await.map(|uid| self.set_uid(uid)).is_ok();
        let mut is_known = learn_uid().await;
        self.go_up(api.clone());
        let retry = async {
            while !is_known {
                sleep(SECRET_RETRY).await;
                is_known = learn_uid().await;
            }
        };
        futures::join!(retry, self.clone().mirror(api.clone(), resync, waker));
    }

    /// Reads the Secret, and asks which cluster it leads to. `in_use` is what it held before.
    async fn look_up(&self, management: &Api, in_use: Option<&[u8]>) -> Lookup {
        let secret = &self.kubeconfig;
        let bytes = match read_kubeconfig(management, secret).await {
            Ok(bytes) => bytes,
            Err(cause) => return Lookup::Unusable(cause),
        };
        let current = self.api().ok().filter(|_| in_use == Some(&bytes));
        let same = current.is_some();
        let api = match current {
            Some(api) => api,
            None => match kubeconfig::workload(&bytes).await {
                Ok(api) => api,
                Err(error) => {
                    return Lookup::Unusable(Error::BadKubeconfig(secret.clone(), error.into()));
                }
            },
        };
        match identify(&api).await {
            Ok(uid) if !(same && self.is_known_as(&uid)) => Lookup::Reached { bytes, api, uid },
            Err(error) if !same => Lookup::Unreached(error),
            _ => Lookup::Unchanged,
        }
    }

    fn go_up(&self, api: Api) {
        let reviews = Box::new(api.with_own_queue(MAX_TOKEN_REVIEWS));
        self.link.send_replace(Link::Up { api, reviews });
    }

    fn go_down(&self, cause: Error, answers: bool, waker: &Waker) {
        if (self.api().err()).is_none_or(|old| old.to_string() != cause.to_string()) {
            tracing::warn!(%cause, "cannot reach the workload cluster");
            self.link.send_replace(Link::Down { cause, answers });
            waker.wake(Wake::Cluster(self.cluster.clone()));
        }
    }

    async fn mirror(self: Arc<Self>, api: Api, resync: Duration, waker: Waker) {
        let scope = Scope {
            namespace: String::new(),
            labels: None,
            resync,
        };
        let wake = |node: &str| waker.wake(Wake::Node(self.cluster.clone(), node.to_owned()));
        let news = &self.agents.news;
        let changed = |node: &Node| {
            wake(&node.name);
            news.node(&node.name);
        };
        let wants = |pod: &ClaimingPod| pod.claims.iter().for_each(|it| news.claim(it, &pod.node));
        let moved = |attachment: &Attachment| {
            news.placed(name_of(&attachment.source), &attachment.node);
            wake(&attachment.node);
            let volume = attachment.source.persistent_volume.clone();
            waker.wake(Wake::Volume(self.cluster.clone(), volume));
        };
        let follow_health = async |mut health: watch::Receiver<Health>| {
            while health.changed().await.is_ok() {
                self.recheck_secret.notify_one();
                waker.wake(Wake::Cluster(self.cluster.clone()));
            }
        };
        let agent_pods = async {
            if let Some(tunnel) = &self.tunnel {
                let scope = Scope {
                    namespace: tunnel.daemon_set.namespace.clone(),
                    ..scope.clone()
                };
                self.agent_pods
                    .run(&api, Kind::pods(), &scope, |_| {})
                    .await;
            }
        };
        futures::join!(
            agent_pods,
            (self.pending).run_where(&api, Kind::pods(), &scope, Some(PENDING), wants),
            self.nodes.run(&api, Kind::nodes(), &scope, changed),
            self.attachments
                .run(&api, Kind::volume_attachments(), &scope, moved),
            self.volumes
                .run(&api, Kind::persistent_volumes(), &scope, |_| {}),
            self.drivers.run(&api, Kind::csi_drivers(), &scope, |_| {}),
            futures::future::join_all(self.healths().map(follow_health)),
        );
    }
}

/// A client for the cluster that a kubeconfig Secret leads to, for a few requests.
pub async fn connect(management: &Api, secret: &Key) -> Result<Api, Error> {
    if is_own(secret) {
        return Ok(management.clone());
    }
    let bytes = read_kubeconfig(management, secret).await?;
    (kubeconfig::workload(&bytes).await).map_err(|e| Error::BadKubeconfig(secret.clone(), e.into()))
}

/// Whether a Cluster with this kubeconfig Secret is the one that the coordinator runs in.
fn is_own(secret: &Key) -> bool {
    *secret == Key::default()
}

async fn read_kubeconfig(management: &Api, secret: &Key) -> Result<Vec<u8>, Error> {
    let found = management
        .get(&Kind::new("v1", "Secret", "secrets"), secret)
        .await;
    let found = found?.ok_or_else(|| Error::NoSecret(secret.clone()))?;
    let data = &found.data["data"];
    let value = data.get("value").unwrap_or(&data["kubeconfig"]);
    serde_json::from_value::<ByteString>(value.clone())
        .map(|bytes| bytes.0)
        .map_err(|_| Error::NoKubeconfig(secret.clone()))
}

/// Passes a test's object through Kubernetes' own type, which drops any field that is misspelt.
#[cfg(test)]
fn as_served<T: serde::de::DeserializeOwned + serde::Serialize>(
    body: serde_json::Value,
) -> kube::api::DynamicObject {
    let typed: T = serde_json::from_value(body).unwrap();
    serde_json::from_value(serde_json::json!(typed)).unwrap()
}
