//! The `Departure`: the record of one deletion, and the coordinator's durable memory of it.
//!
//! This module is the stored format. `clocks`, `delays`, `history` and `moves` change a record.

mod clocks;
mod delays;
mod history;
mod moves;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use delays::{Cause, Delay, PASSING};
pub use history::HOOK_EXPIRED;
pub(crate) use history::OPTED_OUT;
pub use moves::Move;

use super::{
    paced::PacedDrain,
    verdict::{Reason, Reattachment},
};
use crate::model::{Clocks, Setting, Time, Volume, Witnesses};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct DepartureStatus {
    pub phase: RecordedPhase,
    /// The Machine carried Unmoor's hook. Without it, Unmoor only records.
    pub hooked: bool,
    /// The Machine's controller waits for that hook only for a time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hook_expires: bool,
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
    /// A volume keeps the deletion from the hook stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Blockage>,
    /// The length of the blockages that have ended, if one was worth a Warning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_seconds: Option<u32>,
    /// What has held or blocked the deletion at any time, or would have held it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// The settings in force, and where each came from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Setting>,
    /// The agent has answered while the Node was down, so the VM may still be running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub answered_while_down: bool,
    /// An Event has said that the VM is being deleted despite the hook.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bypass_warned: bool,
    pub clocks: Clocks,
    /// When the hold ends if the evidence stays as it is. Absent if it has no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Time>,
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
    /// Who ended the controller's own drain or volume wait with `release --force`, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<Override>,
    /// When the Machine was found gone. The record's retention counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_gone_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RecordedPhase {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blockage {
    /// The gravest reason of any such volume.
    pub reason: Reason,
    /// An Event has said so.
    pub warned: bool,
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
    // The machine went while the hook still held it, since its controller waits only for a time.
    HookExpired,
}

crate::public_names!(Ending {
    Released => "Released",
    Overridden => "Overridden",
    OptedOut => "OptedOut",
    Observed => "Observed",
    Moved => "Moved",
    HookExpired => "HookExpired",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    pub by: String,
    pub reason: String,
    pub at: Time,
}
