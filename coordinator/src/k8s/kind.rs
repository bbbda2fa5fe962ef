//! A kind of object, and where it is served.

use kube::{api::ApiResource, core::GroupVersionKind};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind(pub(super) ApiResource);

impl Kind {
    pub fn new(api_version: &str, kind: &str, plural: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let gvk = GroupVersionKind::gvk(group, version, kind);
        Self(ApiResource::from_gvk_with_plural(&gvk, plural))
    }

    pub fn namespaces() -> Self {
        Self::new("v1", "Namespace", "namespaces")
    }

    pub fn pods() -> Self {
        Self::new("v1", "Pod", "pods")
    }

    pub fn daemon_sets() -> Self {
        Self::new("apps/v1", "DaemonSet", "daemonsets")
    }

    pub fn nodes() -> Self {
        Self::new("v1", "Node", "nodes")
    }

    pub fn persistent_volumes() -> Self {
        Self::new("v1", "PersistentVolume", "persistentvolumes")
    }

    pub fn claims() -> Self {
        Self::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    }

    pub fn volume_attachments() -> Self {
        Self::new("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
    }

    pub fn csi_drivers() -> Self {
        Self::new("storage.k8s.io/v1", "CSIDriver", "csidrivers")
    }

    pub fn is_namespace(&self) -> bool {
        self.0.api_version == "v1" && self.0.kind == "Namespace"
    }

    pub fn is_node(&self) -> bool {
        self.0.api_version == "v1" && self.0.kind == "Node"
    }

    /// The field selector that confines a list to a namespace, where the path cannot. Namespaces are
    /// cluster-scoped, so for them it selects the one of that name.
    pub(super) fn narrowed_to(&self, namespace: &str) -> Option<String> {
        (self.is_namespace() && !namespace.is_empty()).then(|| format!("metadata.name={namespace}"))
    }

    pub fn name(&self) -> &str {
        &self.0.kind
    }

    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// The name by which kubectl knows it, which is also its CRD's.
    pub fn resource(&self) -> String {
        let full = format!("{}.{}", self.0.plural, self.0.group);
        full.trim_end_matches('.').to_owned()
    }

    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// Adds `apiVersion` and `kind` to a body.
    pub fn stamp(&self, mut body: Value) -> Value {
        body["apiVersion"] = self.0.api_version.as_str().into();
        body["kind"] = self.0.kind.as_str().into();
        body
    }
}
