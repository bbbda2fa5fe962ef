//! Reading one node's [`View`], from the mirrors or live.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::try_join_all;
use kube::api::ListParams;
use unmoor_core::{
    model::{
        Attachment, Attachments, Catalog, Key, Lookups, Machine, Node, NodeMatch, PersistentVolume,
        Pod, View, Volume, drivers::is_csi, slim::decode, text::sha256_hex,
    },
    slim,
};

use super::{
    AgentPod, Error, Link, PENDING, Workload,
    identity::identify,
    objects::{SCHEDULABLE, volume_key},
};
use crate::k8s::{self, FromObject, Kind};

slim! {
    struct CsiNodeSpec {
        drivers: Vec<CsiNodeDriver>,
    }

    struct CsiNodeDriver {
        name: String,
    }
}

/// The VolumeAttachments that these volumes have, had or would have on a node.
pub fn attachment_names(volumes: &[Volume], node: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for volume in volumes {
        names.extend(volume.attachments.iter().cloned());
        let (driver, handle) = (&volume.id.driver, &volume.id.handle);
        if volume.attachments.is_empty() && volume.attaches && is_csi(driver) {
            names.insert(format!(
                "csi-{}",
                sha256_hex(&format!("{handle}{driver}{node}"))
            ));
        }
    }
    names
}

impl Workload {
    /// From the mirror.
    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(&Key::global(name))
    }

    pub fn cached_node(&self, machine: &Machine, node: &str) -> NodeMatch {
        match self.node(node) {
            None if self.sync_error().is_some() => NodeMatch::Unknown,
            found => NodeMatch::of(machine, found.as_deref().cloned()),
        }
    }

    /// From the mirrors alone, with no pods.
    pub fn cached_view(&self, machine: &Machine, node: &str) -> View {
        let node_match = self.cached_node(machine, node);
        let doubt = self.sync_error().map(|error| error.to_string());
        View {
            attachments: (self.attachments.indexed(node).iter())
                .filter(|attachment| node_match.owns(attachment))
                .map(|attachment| Attachment::clone(attachment))
                .collect(),
            node_match,
            current: doubt.is_none(),
            doubt,
            others_schedulable: (self.nodes.first_indexed(SCHEDULABLE, 2).iter())
                .any(|other| other.name != node),
            ..View::default()
        }
    }

    /// Whether the mirrors show any volume on a node.
    pub fn lists_volumes(&self, node: &str) -> bool {
        let listed =
            |it: Arc<Node>| !(it.volumes_attached.is_empty() && it.volumes_in_use.is_empty());
        !self.attachments.first_indexed(node, 1).is_empty() || self.node(node).is_some_and(listed)
    }

    /// Replaces the view's Node, and its attachments with those of these names, by live reads.
    pub async fn confirm(
        &self,
        view: &mut View,
        machine: &Machine,
        node: &str,
        names: &BTreeSet<String>,
    ) {
        if let Err(cause) = self.read_live(view, machine, node, names).await {
            view.lose(cause.to_string());
        }
    }

    /// As [`Self::confirm`], but a failure leaves the view as it was.
    pub async fn read_live(
        &self,
        view: &mut View,
        machine: &Machine,
        node: &str,
        names: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let (nodes, attachments) = (Kind::nodes(), Kind::volume_attachments());
        let (api, attachments, key) = (&self.api()?, &attachments, Key::global(node));
        let gets = (names.iter())
            .map(|name| async move { api.get(attachments, &Key::global(name)).await });
        let read = futures::try_join!(api.get(&nodes, &key), try_join_all(gets));
        let (found, attachments) = read.map_err(|error| self.failed(&error))?;
        view.current = true;
        view.node_match = NodeMatch::of(machine, found.as_ref().map(Node::from_object));
        view.attachments = (attachments.iter().flatten())
            .map(|object| self.attachments.read(object))
            .filter(|attachment| attachment.node == node && view.node_match.owns(attachment))
            .collect();
        Ok(())
    }

    /// A live list has some API servers read every Pod from etcd. So this asks the server's cache,
    /// which kubelet reads too, and goes on to a live list only if `matters` is true of the answer.
    pub async fn pods(
        &self,
        node: &str,
        matters: impl Fn(&[Pod]) -> bool,
    ) -> Result<Vec<Pod>, Error> {
        let live = ListParams::default().fields(&format!("spec.nodeName={node}"));
        // If even an empty list would matter, a live one is needed whatever the cache says.
        if !matters(&[]) {
            let cached = self.list_pods("", live.clone().match_any()).await?;
            if !matters(&cached) {
                return Ok(cached);
            }
        }
        self.list_pods("", live).await
    }

    /// A pod stays Pending until its volumes are attached and mounted.
    pub async fn pending_pods(&self, namespace: &str) -> Result<Vec<Pod>, Error> {
        self.list_pods(namespace, ListParams::default().fields(PENDING))
            .await
    }

    async fn list_pods(&self, namespace: &str, params: ListParams) -> Result<Vec<Pod>, Error> {
        let listed = self.api()?.list(&Kind::pods(), namespace, &params).await;
        let pods = listed.map_err(|error| self.failed(&error))?;
        Ok(pods.iter().map(Pod::from_object).collect())
    }

    /// These PersistentVolumes' attachments on any node, from the mirror.
    pub fn attachments_of<'a>(&self, volumes: impl Iterator<Item = &'a String>) -> Attachments {
        let of = |name: &String| (name.clone(), self.attachments.indexed(&volume_key(name)));
        volumes.map(of).collect()
    }

    /// Copies some PersistentVolumes, and every CSIDriver, out of the mirrors.
    pub fn catalog(&self, wanted: &Lookups) -> Catalog {
        let named = (wanted.names.iter()).filter_map(|name| self.persistent_volume(name));
        let indexed = wanted.keys.iter().flat_map(|key| self.volumes.indexed(key));
        Catalog::new(named.chain(indexed), self.drivers.all())
    }

    /// The drivers in the node's CSINode. This only improves advice, so a failure is no doubt.
    pub async fn node_plugins(&self, node: &str) -> Option<Vec<String>> {
        let kind = Kind::new("storage.k8s.io/v1", "CSINode", "csinodes");
        let found = self
            .api()
            .ok()?
            .get(&kind, &Key::global(node))
            .await
            .ok()??;
        let spec: CsiNodeSpec = decode(&found.data["spec"]);
        Some(spec.drivers.into_iter().map(|it| it.name).collect())
    }

    pub async fn daemon_set_exists(&self, key: &Key) -> Result<bool, Error> {
        Ok(self.object(&Kind::daemon_sets(), key).await?.is_some())
    }

    pub async fn namespace_labels(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        let found = self.object(&Kind::namespaces(), &Key::global(name)).await?;
        Ok(found.and_then(|n| n.metadata.labels).unwrap_or_default())
    }

    /// Whether the PersistentVolume's reclaim policy may be Retain. It is taken not to be only if a
    /// live read shows another policy, or if the API server has gone and answers nothing at all.
    pub async fn is_retained(&self, name: &str) -> bool {
        let Ok(api) = self.api() else {
            return matches!(*self.link.borrow(), Link::Down { answers: true, .. });
        };
        let (kind, key) = (Kind::persistent_volumes(), Key::global(name));
        match futures::join!(api.get(&kind, &key), identify(&api)) {
            (Ok(found), _) => found.is_none_or(|pv| !PersistentVolume::from_object(&pv).disposable),
            (Err(error), other) => {
                error.was_answered() || other.err().is_none_or(|it| it.was_answered())
            }
        }
    }

    /// The running pods on a node that claim to be of the agent's DaemonSet.
    pub fn agent_pods(&self, node: &str) -> Vec<Arc<AgentPod>> {
        let name = self.tunnel.as_ref().map(|tunnel| &tunnel.daemon_set.name);
        let mut pods = self.agent_pods.indexed(node);
        pods.retain(|pod| Some(&pod.controller) == name);
        pods
    }

    /// Whether the node's agent is connected, or has a pod that a tunnel could lead to.
    pub fn has_agent(&self, node: &str) -> bool {
        self.agents.is_connected(node) || !self.agent_pods(node).is_empty()
    }

    pub fn is_windows(&self, node: &str) -> bool {
        self.node(node).is_some_and(|node| node.windows)
    }

    /// Has the kubeconfig Secret reread, in case it was rotated.
    pub fn failed(&self, error: &k8s::Error) -> Error {
        self.recheck_secret.notify_one();
        error.clone().into()
    }
}
