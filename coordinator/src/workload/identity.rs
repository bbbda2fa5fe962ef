//! Which cluster a kubeconfig leads to.
//!
//! A cluster is known by the UID of its Namespace `kube-system`. That outlives any rotation of
//! credentials, certificates or addresses and a restore from backup, and no rebuild keeps it.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Link, Workload};
use crate::{
    Lock,
    k8s::{self, Api, Key, Kind, Mirror},
    machines::Machine,
};

#[derive(Default)]
pub(super) struct Known {
    /// `None` before the first contact, and empty if the cluster will not say.
    uid: Option<String>,
    swaps: u64,
}

/// Empty if the server will not say.
pub(super) async fn identify(api: &Api) -> Result<String, k8s::Error> {
    match (api.get(&Kind::namespaces(), &Key::global("kube-system"))).await {
        Err(error) if error.code == 403 => Ok(String::new()),
        found => Ok((found?.and_then(|it| it.metadata.uid)).unwrap_or_default()),
    }
}

impl Workload {
    /// The cluster that the mirrors are of, if that is known.
    pub fn uid(&self) -> Option<String> {
        (self.known.locked().uid.clone()).filter(|uid| !uid.is_empty())
    }

    /// How often the Secret has come to lead to another cluster.
    pub fn swaps(&self) -> u64 {
        self.known.locked().swaps
    }

    pub(super) fn is_known_as(&self, uid: &str) -> bool {
        self.known.locked().uid.as_deref() == Some(uid)
    }

    /// Notes which cluster the next client leads to. The mirrors must not be running.
    pub(super) fn arrive_at(&self, uid: String) {
        let mut known = self.known.locked();
        if known.uid.as_ref().is_some_and(|old| *old != uid) {
            tracing::warn!(uid, "the kubeconfig now leads to another cluster");
            known.swaps += 1;
            self.nodes.clear();
            self.attachments.clear();
            self.volumes.clear();
            self.drivers.clear();
            self.agent_pods.clear();
        }
        known.uid = Some(uid);
    }

    /// Without a request: fails if this is known not to be the cluster `home`. The very Node object
    /// that the Machine is pinned to is proof enough that it is.
    pub fn seems_home(&self, machine: &Machine, home: Option<&str>) -> Result<(), String> {
        let has_node = machine.identity.as_ref().is_some_and(|pin| {
            (self.nodes.get(&Key::global(&pin.node))).is_some_and(|node| node.uid == pin.node_uid)
        });
        let uid = self.known.locked().uid.clone();
        match uid.zip(home) {
            Some((uid, home)) if !has_node => self.compare(&uid, home),
            _ => Ok(()),
        }
    }

    /// Fails unless a live read shows that this is the cluster `home`.
    pub async fn is_home(&self, home: &str) -> Result<(), String> {
        let uid = (identify(&self.api()?).await).map_err(|error| self.failed(&error))?;
        if !self.is_known_as(&uid) {
            self.suspect.notify_one();
        }
        self.compare(&uid, home)
    }

    fn compare(&self, uid: &str, home: &str) -> Result<(), String> {
        let secret = &self.kubeconfig;
        match uid {
            _ if uid == home => Ok(()),
            "" => Err(format!(
                "Secret {secret} may not read Namespace kube-system, so it could lead to another \
                 cluster than this Machine's"
            )),
            _ => Err(format!(
                "Secret {secret} leads to another cluster than this Machine's: its Namespace \
                 kube-system has the UID {uid} and not {home}"
            )),
        }
    }

    /// A stand-in whose every read and write fails with this cause. The Machine's own agent can
    /// still be heard through it, since that is known by its Node's UID.
    pub fn silenced(&self, cause: String) -> Arc<Self> {
        Arc::new(Self {
            cluster: self.cluster.clone(),
            owner_uid: self.owner_uid.clone(),
            kubeconfig: self.kubeconfig.clone(),
            agents: self.agents.clone(),
            turns: tokio::sync::Mutex::default(),
            tunnel: None,
            closed: self.closed.clone(),
            link: watch::Sender::new(Link::Down {
                cause,
                answers: true,
            }),
            known: std::sync::Mutex::default(),
            suspect: tokio::sync::Notify::new(),
            nodes: Mirror::default(),
            attachments: Mirror::default(),
            volumes: Mirror::default(),
            drivers: Mirror::default(),
            agent_pods: Mirror::default(),
        })
    }
}
