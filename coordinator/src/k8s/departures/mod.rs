//! The `Departure` resource: its CRD, and reading and writing it. Its status is in `unmoor-core`.

mod kept;
mod salvage;
mod store;
mod stored;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unmoor_core::decide::departure::DepartureStatus;

pub use kept::{Finished, Kept};
pub use store::Store;
pub use stored::Stored;

/// The format that this release writes. A later one is never overwritten.
pub const FORMAT_VERSION: u32 = 1;

/// The Machine whose deletion this records.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "unmoor.dev",
    version = "v1alpha1",
    kind = "Departure",
    namespaced,
    status = "DepartureStatus",
    derive = "PartialEq",
    doc = "The record of one Machine's deletion: what each witness said, and how it ended.",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster"}"#,
    printcolumn = r#"{"name":"Machine","type":"string","jsonPath":".spec.machine"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Remaining","type":"integer","jsonPath":".status.remainingVolumes"}"#,
    printcolumn = r#"{"name":"Outcome","type":"string","jsonPath":".status.outcome.kind"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node","priority":1}"#,
    printcolumn = r#"{"name":"Held-Seconds","type":"integer","jsonPath":".status.outcome.heldSeconds","priority":1}"#,
    printcolumn = r#"{"name":"Would-Hold","type":"string","jsonPath":".status.wouldHold","priority":1}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct DepartureSpec {
    /// The version of this record's format.
    pub format_version: u32,
    pub machine: String,
    #[serde(rename = "machineUID")]
    pub machine_uid: String,
    pub cluster: String,
    pub node: String,
    #[serde(rename = "providerID")]
    pub provider_id: String,
}

/// The CRD as YAML.
pub fn crd_yaml() -> Result<String, impl std::error::Error + Send + Sync + 'static> {
    use kube::CustomResourceExt;
    let mut crd = Departure::crd();
    // With no status subresource a record is created whole, in one write.
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    serde_saphyr::to_string(&crd)
}
