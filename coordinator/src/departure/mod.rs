//! The `Departure`: the record of one deletion, and the coordinator's durable memory of it.
//!
//! This module is the stored format. `history` and `moves` change a record, and `store` reads and
//! writes it.

mod history;
mod moves;
mod salvage;
mod store;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use moves::Move;
pub use store::{Store, Stored};

use crate::{
    paced::PacedDrain,
    time::Time,
    verdict::{Clocks, Reason, Reattachment, Volume, Witnesses},
};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DepartureStatus {
    pub phase: Phase,
    /// The Machine carried Unmoor's hook. Without it, Unmoor only records.
    pub hooked: bool,
    /// The reason of the latest verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    pub message: String,
    /// Whether each witness could speak for the machine as a whole. Clear means that it could.
    pub witnesses: Witnesses,
    /// The boot that the guest's testimony is about.
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// Every volume seen on the machine during the deletion.
    pub volumes: Vec<JudgedVolume>,
    /// How many volumes were last seen on the machine in any form.
    pub remaining_volumes: u32,
    /// Drainable pods that remain because the drain was skipped for no known cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undrained_pods: Vec<String>,
    /// Where each attached volume went, and when.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// The `VolumesReattached` condition, in a Cluster that waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reattachment: Option<Reattachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paced_drain: Option<PacedDrain>,
    pub clocks: Clocks,
    pub timeline: Vec<Entry>,
    /// With no hook: the gravest reason for which Unmoor would have held the Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_hold: Option<Reason>,
    /// How it ended. While the phase is still Held, the hook is about to be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Who removed the hook with `kubectl unmoor release`, and why.
    #[serde(rename = "override", skip_serializing_if = "Option::is_none")]
    pub overridden: Option<Override>,
    /// When the Machine was found gone. The record's retention counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_gone_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Draining,
    Held,
    Observed,
    Released,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JudgedVolume {
    #[serde(flatten)]
    pub volume: Volume,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub at: Time,
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub kind: Ending,
    pub at: Time,
    /// How long the hook held the Machine or, with no hook, would have held it at least.
    pub held_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Ending {
    // Unmoor removed the hook, for the recorded reason.
    Released,
    // Someone else removed it.
    Overridden,
    // The Machine or its Cluster opted out.
    OptedOut,
    // There was no hook.
    Observed,
    // The Machine went away while paused, as it does in `clusterctl move`.
    Moved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    pub by: String,
    pub reason: String,
    pub at: Time,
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
