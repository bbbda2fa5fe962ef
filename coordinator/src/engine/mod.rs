//! The loop. Whatever changes wakes a Machine, and each pass over it starts afresh:
//!
//! ```text
//! queue ─▶ reconcile ─▶ observe (reads) ─▶ plan (pure, in unmoor-core) ─▶ apply (writes)
//! ```
//!
//! `records` closes and expires Departures, and `cancel` drops those of deletions that were called off.
//! `clusters`, `credentials` and `agent_sets` look after Clusters.

mod agent_sets;
mod apply;
mod cancel;
mod clusters;
mod credentials;
mod observe;
mod queue;
mod reconcile;
mod records;
mod settings;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{Semaphore, broadcast, mpsc};
use tokio_util::sync::CancellationToken;
use unmoor_core::model::{Cluster, Event, Key, Machine, Wake, names::WATCH_FILTER_LABEL};

pub use observe::{Checked, NodeCheck, check_node};
pub use settings::Settings;

use self::queue::Queue;
use crate::{
    Lock,
    adapters::Adapter,
    k8s::{
        self, Api, Health, Mirror, Role, Scope, clock,
        departures::{Store, Stored},
        events,
    },
    metrics::Metrics,
    stuck::Watches,
    witnesses::{
        Waker,
        cloud::{Clouds, Extensions},
        transport::Reports,
        workload::Workloads,
    },
};

/// Hooks for a whole fleet must not queue in front of a deletion's requests.
const MAX_BACKGROUND_REQUESTS: usize = 8;

/// When to look at a Machine again if nothing wakes it.
type Requeue = Result<Option<Duration>, k8s::Error>;

pub struct Engine {
    pub adapter: &'static dyn Adapter,
    pub settings: Settings,
    pub role: Arc<Role>,
    pub machines: Mirror<Machine>,
    pub clusters: Mirror<Cluster>,
    pub departures: Store,
    pub workloads: Arc<Workloads>,
    pub clouds: Clouds,
    pub stuck: Watches,
    pub metrics: Arc<Metrics>,
    /// Each Machine's key, after each pass over it.
    pub passes: broadcast::Sender<Key>,
    pub shutdown: CancellationToken,
    api: Api,
    background: Api,
    /// Limits how many hooks are placed at once. Unlike the queue for requests, it never times out.
    protecting: Semaphore,
    waker: Waker,
    /// Deleting Machines with no hook, as last seen. One can go before any pass has judged it.
    unhooked: Mutex<HashMap<Key, Machine>>,
    /// For each Cluster, the mistakes in its Machines' settings that have had an Event.
    reported: Mutex<HashMap<Key, HashSet<String>>>,
}

impl Engine {
    /// The receiver is for [`Engine::run`].
    pub fn new(
        api: Api,
        adapter: &'static dyn Adapter,
        settings: Settings,
        shutdown: CancellationToken,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Wake>) {
        let (waker, inbox) = Waker::channel();
        let background = || api.with_own_queue(MAX_BACKGROUND_REQUESTS);
        let workloads = Workloads::new(
            background(),
            settings.resync_interval,
            settings.tunnel_destination(),
            waker.clone(),
            shutdown.clone(),
        );
        let extensions = Extensions {
            plugins: settings.witness_plugin.iter().cloned().collect(),
            identities: settings.identities.resolve(&settings.aws),
        };
        let engine = Self {
            adapter,
            role: Arc::default(),
            machines: Mirror::reading(move |object| adapter.read_machine(object)),
            clusters: Mirror::reading(move |object| adapter.read_cluster(object)),
            departures: Store::new(api.clone()),
            workloads: Arc::new(workloads.with_profiles(settings.profiles())),
            clouds: Clouds::new(background(), extensions, settings.cloud_requests_per_second),
            stuck: Watches::default(),
            metrics: Arc::default(),
            passes: broadcast::Sender::new(1024),
            shutdown,
            background: background(),
            protecting: Semaphore::new(MAX_BACKGROUND_REQUESTS),
            api,
            settings,
            waker,
            unhooked: Mutex::default(),
            reported: Mutex::default(),
        };
        (Arc::new(engine), inbox)
    }

    /// The gRPC service for agents that dial in.
    pub fn agent_service(&self) -> Reports {
        Reports {
            role: self.role.clone(),
            workloads: self.workloads.clone(),
            metrics: self.metrics.clone(),
            service_account: self.settings.agent_service_account.clone(),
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
            (self.machines).run(api, self.adapter.machines(), &scope, |machine| {
                self.note_if_unhooked(machine);
                waker.wake(Wake::Machine(machine.key.clone()));
            }),
            (self.clusters).run(api, self.adapter.clusters(), &scope, |c| waker
                .wake(Wake::Cluster(c.key.clone()))),
            self.departures
                .mirror
                .run(api, Stored::kind(), &scope, |kept| {
                    let Some(record) = kept.whole() else { return };
                    // While its Machine exists, a change is the echo of a save and needs no pass.
                    let present = self.is_present(record);
                    if present {
                        self.departures.restore_if_deleted(record);
                    }
                    // A volume may have arrived before the mirror had this record under its name.
                    if !present
                        || (record.status.is_over()
                            && record.status.is_following_moves(clock::now()))
                    {
                        waker.wake(Wake::Machine(record.machine()));
                    }
                }),
            self.dispatch(inbox),
            self.keep_agent_sets(),
            self.expire_finished_records(),
        );
    }

    /// `machine` is an old or a new value from the mirror, which has taken the change in already.
    fn note_if_unhooked(&self, machine: &Machine) {
        let has_vanished = self.adapter.has_loose_deletions()
            && (self.machines.get(&machine.key)).is_none_or(|it| it.uid != machine.uid);
        if has_vanished || (machine.deleted_at.is_some() && machine.hooks.is_empty()) {
            let unhooked = Machine {
                hooks: Vec::new(),
                deleted_at: machine.deleted_at.or(Some(clock::now())),
                ..machine.clone()
            };
            self.unhooked.locked().insert(machine.key.clone(), unhooked);
        }
    }

    fn is_present(&self, record: &Stored) -> bool {
        self.has_machine(&record.machine(), &record.spec.machine_uid)
    }

    fn has_machine(&self, key: &Key, uid: &str) -> bool {
        self.machines.get(key).is_some_and(|it| it.uid == uid)
    }

    async fn synced(&self) {
        for mut health in [
            self.machines.health(),
            self.clusters.health(),
            self.departures.mirror.health(),
        ] {
            drop(health.wait_for(|health| *health == Health::Synced).await);
        }
    }

    async fn dispatch(self: &Arc<Self>, mut inbox: mpsc::UnboundedReceiver<Wake>) {
        self.synced().await;
        for cluster in self.clusters.all() {
            self.connect(&cluster.key);
        }
        self.role.activate();
        tracing::info!("watching Machines");
        let queue = Queue::new(self.clone());
        while let Some(wake) = inbox.recv().await {
            let index = match wake {
                Wake::Machine(key) => {
                    self.warn_of_machine_mistakes(&key);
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
                    let kept = self.departures.mirror.indexed(&index);
                    for record in kept.iter().filter_map(|it| it.whole()) {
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

    /// Posts as part of the deletion that the mirror shows now.
    async fn post(&self, machine: &Key, uid: &str, event: &Event) -> Result<(), k8s::Error> {
        let deletion = (self.machines.get(machine)).and_then(|it| it.deletion_id.clone());
        self.post_in(deletion.as_deref(), machine, uid, event).await
    }

    /// Each of a Node's deletions gets Events of its own.
    async fn post_in(
        &self,
        deletion: Option<&str>,
        machine: &Key,
        uid: &str,
        event: &Event,
    ) -> Result<(), k8s::Error> {
        let (kind, key) = (self.adapter.machines(), self.adapter.object_key(machine));
        let subject = format!("{}{}", event.subject, deletion.unwrap_or_default());
        events::post(&self.api, &kind, &key, uid, &event.clone().about(&subject)).await
    }
}
