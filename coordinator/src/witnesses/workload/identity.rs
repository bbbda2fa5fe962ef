//! Which cluster a kubeconfig leads to.
//!
//! A cluster is known by the UID of its Namespace `kube-system`. That outlives any rotation of
//! credentials, certificates or addresses and a restore from backup, and no rebuild keeps it.

use std::sync::Arc;

use tokio::sync::watch;
use unmoor_core::model::{Key, Machine};

use super::{Error, Link, Workload};
use crate::{
    Lock,
    k8s::{self, Api, Kind, Mirror},
};

#[derive(Default)]
pub(super) struct KnownCluster {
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
    pub(super) fn set_uid(&self, uid: String) {
        let mut known = self.known.locked();
        if known.uid.as_ref().is_some_and(|old| *old != uid) {
            tracing::warn!(uid, "the kubeconfig now leads to another cluster");
            known.swaps += 1;
            self.nodes.clear();
            self.attachments.clear();
            self.volumes.clear();
            self.drivers.clear();
            self.agent_pods.clear();
            self.pending.clear();
        }
        known.uid = Some(uid);
    }

    /// Whether the mirror has a Node with this Machine's name for it and its providerID.
    pub fn has_node_of(&self, machine: &Machine) -> bool {
        let node = (machine.node.as_ref()).and_then(|name| self.node(name));
        node.is_some_and(|node| !machine.is_other_vm(&node.provider_id))
    }

    /// Without a request: fails if this is known not to be the cluster `cluster_uid`. The very Node object
    /// that the Machine is pinned to is proof enough that it is.
    pub fn check_cached_identity(
        &self,
        machine: &Machine,
        cluster_uid: Option<&str>,
    ) -> Result<(), Error> {
        let has_node = machine.identity.as_ref().is_some_and(|pin| {
            self.node(&pin.node)
                .is_some_and(|node| node.uid == pin.node_uid)
        });
        let uid = self.known.locked().uid.clone();
        match uid.zip(cluster_uid) {
            Some((uid, cluster_uid)) if !has_node => self.compare(&uid, cluster_uid),
            _ => Ok(()),
        }
    }

    /// Fails unless a live read shows that this is the cluster `cluster_uid`.
    pub async fn check_identity(&self, cluster_uid: &str) -> Result<(), Error> {
        let uid = (identify(&self.api()?).await).map_err(|error| self.failed(&error))?;
        if !self.is_known_as(&uid) {
            self.recheck_secret.notify_one();
        }
        self.compare(&uid, cluster_uid)
    }

    /// For a pass that found the Machine's own Node. If the mirrors were filled from a cluster with
    /// another UID, and that no longer answers, they may lack the Machine's volumes.
    pub async fn check_mirrors(&self, expected: &str) -> Result<(), Error> {
        if self.uid().is_none_or(|uid| uid == expected) {
            return Ok(());
        }
        let live = (identify(&self.api()?).await).map_err(|error| self.failed(&error))?;
        if self.is_known_as(&live) {
            return Ok(());
        }
        self.recheck_secret.notify_one();
        Err(Error::Swapped)
    }

    fn compare(&self, found: &str, expected: &str) -> Result<(), Error> {
        let secret = self.kubeconfig.clone();
        match found {
            _ if found == expected => Ok(()),
            "" => Err(Error::Unidentified(secret)),
            _ => Err(Error::OtherCluster {
                secret,
                found: found.into(),
                expected: expected.into(),
            }),
        }
    }

    /// A stand-in for a cluster that is not the Machine's, whose every read and write fails with
    /// this cause. The Machine's own agent is still heard, since it is known by its Node's UID.
    pub fn unreachable(&self, cause: Error) -> Arc<Self> {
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
            recheck_secret: tokio::sync::Notify::new(),
            nodes: Mirror::default(),
            attachments: Mirror::default(),
            volumes: Mirror::default(),
            drivers: Mirror::default(),
            agent_pods: Mirror::default(),
            pending: Mirror::default(),
        })
    }
}
