//! What the witnesses say, and what else a verdict rests on. The serialisable types are also stored
//! in Departures.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

/// What one witness says about one volume.
// Plain comments here: documented variants would turn the CRD's enum into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Finding {
    // The guest uses it, and its storage is live.
    InUse,
    // The guest still has a disk that must go, with nothing on it.
    Idle,
    // The guest has a device or mount whose storage is gone.
    Dead,
    // Kubernetes or the cloud lists it.
    Attached,
    // Kubernetes has nothing but a VolumeAttachment with `attached: false`, which the attacher has
    // finished with or never took up. Or the cloud's records of the VM and of the volume disagree.
    Unconfirmed,
    Clear,
    #[default]
    Unknown,
    // No such witness is configured, or it cannot see this kind of volume.
    NotAsked,
}

impl Finding {
    /// Whether the witness sees the volume on the machine in any form.
    pub fn sees_volume(self) -> bool {
        !matches!(self, Self::Clear | Self::Unknown | Self::NotAsked)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Testimony {
    pub finding: Finding,
    /// What the witness sees, or why it cannot tell.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Who holds it, in words that are the same on every node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub culprit: String,
    /// What an operator can do about it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub next_step: String,
    /// The witness has gone silent, and this is the last thing it said. With the finding Unknown,
    /// that is only cause for doubt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standing: bool,
    /// Why the witness is silent, if it is so about this volume alone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub silence: String,
}

impl Testimony {
    pub fn new(finding: Finding, detail: impl Into<String>) -> Self {
        Self {
            finding,
            detail: detail.into(),
            ..Self::default()
        }
    }

    pub fn unknown(cause: impl Into<String>) -> Self {
        Self::new(Finding::Unknown, cause)
    }

    #[must_use]
    pub fn then(mut self, next_step: impl Into<String>) -> Self {
        self.next_step = next_step.into();
        self
    }
}

/// What all three witnesses say about one volume, or about the machine as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Witnesses {
    pub guest: Testimony,
    pub kubernetes: Testimony,
    pub cloud: Testimony,
}

impl Witnesses {
    /// Each testimony, with the name that messages give its witness.
    pub fn each(&self) -> [(&'static str, &Testimony); 3] {
        [
            ("Guest", &self.guest),
            ("Kubernetes", &self.kubernetes),
            ("Cloud", &self.cloud),
        ]
    }

    /// Kubernetes is clear, and so is the cloud witness if it was asked.
    pub fn cloud_side_clear(&self) -> bool {
        self.kubernetes.finding == Finding::Clear
            && matches!(self.cloud.finding, Finding::Clear | Finding::NotAsked)
    }

    pub fn any(&self, test: impl Fn(Finding) -> bool) -> bool {
        self.each().iter().any(|(_, said)| test(said.finding))
    }
}

/// Why a pod that uses a volume is still running at the hook stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Stay {
    DrainSkipsPod,
    DrainExcluded,
    DrainTimedOut,
    NoControlPlaneMachine,
    #[default]
    ArrivedAfterDrain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StayingPod {
    /// NAMESPACE/NAME.
    pub name: String,
    pub why: Stay,
}

/// How a volume is known. Any part may be empty.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeId {
    /// NAMESPACE/NAME of the PersistentVolumeClaim.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claim: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub persistent_volume: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub driver: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub handle: String,
}

impl VolumeId {
    /// Whether an entry of [`Pod::volumes`](super::Pod::volumes) means this volume.
    pub(crate) fn goes_by(&self, name: &str) -> bool {
        self.claim == name || self.handle == name
    }
}

/// All that is known about one volume on one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Volume {
    #[serde(flatten)]
    pub id: VolumeId,
    /// Kernel names of its disks in the guest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    #[serde(flatten)]
    pub said: Witnesses,
    /// Deleting the VM would destroy it.
    #[serde(rename = "diesWithVM")]
    pub dies_with_vm: bool,
    /// Its reclaim policy is known to be other than Retain.
    pub disposable: bool,
    /// The last witness that could tell saw it attached.
    pub last_seen_attached: bool,
    /// Its driver attaches it, so its disk must leave the guest.
    pub attaches: bool,
    /// A pod that will not leave and keeps it in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<StayingPod>,
    /// Its VolumeAttachments, past or present.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<String>,
    /// Serials, WWIDs and slots by which its disk can be recognised.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// Whether the guest still had it at its last answer. Unset if the guest has not seen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_guest: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
    /// The guest's use of it is not one that ends with its pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leaked: bool,
    /// No mount or process is known to hold its filesystem, as while an unmount flushes it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_kernel_holds: bool,
    /// With no hook: it was seen on the VM for longer after Kubernetes' detach than a healthy volume is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lingers: bool,
    /// Its disk left or failed while it was in use.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The UID of the Node whose status is all that Kubernetes has on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_by: Option<String>,
    /// Nothing on the Node needs its VolumeAttachment, and nobody has asked for the detach.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unattended: bool,
    /// Its driver has no profile, and nothing else says whether it survives its VM.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub assumed: bool,
}

impl Volume {
    /// Deleting the VM would destroy it, for all that is known.
    pub(crate) fn is_at_risk(&self) -> bool {
        self.dies_with_vm && self.last_seen_attached
    }
}

/// What the agent listed a volume as. It is judged by this if the agent forgets it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Footprint {
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    #[serde(rename = "journalID", skip_serializing_if = "String::is_empty")]
    pub journal_id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<KnownDisk>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filesystems: Vec<KnownFilesystem>,
}

// The kernel's numbers are unsigned, but an API server keeps only signed ones whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownDisk {
    pub name: String,
    /// The kernel's disk sequence number, or 0.
    pub sequence: i64,
    /// Its own serial or WWID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub mark: String,
    /// The volume has that mark from this disk alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lent_mark: bool,
    /// Another of the volume's disks was built on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lower: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownFilesystem {
    pub device_number: String,
    /// Tells it from a later filesystem of that number, or is 0 if the kernel gives no signal.
    pub generation: i64,
}

/// What is known of the VM itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Vm {
    #[default]
    MayBeRunning,
    Off,
    Gone,
}

/// Everything that one decision rests on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Evidence {
    /// The Node's name, if the Machine ever had one.
    pub node: Option<String>,
    /// The Machine's controller has finished or skipped its drain and volume wait.
    pub at_hook: bool,
    /// What that controller is doing, before the hook stage.
    pub progress: String,
    /// The snapshot answers a request sent after live reads of the cloud side.
    pub fresh: bool,
    /// Whether each witness could speak for the machine as a whole. Clear means that it could.
    pub said: Witnesses,
    pub volumes: Vec<Volume>,
    pub vm: Vm,
    pub cluster_deleting: bool,
    /// Why the Node will never unmount or detach anything.
    pub node_down: Option<String>,
    /// The Node object has been deleted.
    pub node_gone: bool,
    /// No agent speaks for the machine.
    pub no_agent: bool,
    /// The Node has the out-of-service taint, so Kubernetes will detach its volumes after all.
    pub out_of_service: bool,
    /// Why the user wants no wait for volumes.
    pub wait_excluded: Option<&'static str>,
    pub windows: bool,
    /// Drainable pods that remain because the drain was skipped for no known cause.
    pub undrained_pods: Vec<String>,
}

impl Evidence {
    /// Why no volume can be expected on another node before this VM goes, if that is so.
    pub fn why_no_reattach(&self) -> Option<&str> {
        match self.node {
            None => Some("the Machine never had a Node"),
            _ if self.cluster_deleting => Some("the Cluster is being deleted"),
            _ => self.node_down.as_deref().or(self.wait_excluded),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    pub doubt_timeout: Duration,
    /// Counted from the hook stage.
    pub hold_timeout: Option<Duration>,
    /// The Machine's own limit, counted from the start of Cluster API's volume wait.
    pub detach_timeout: Option<Duration>,
    /// Until then, a silent witness may just not have reconnected to this coordinator yet.
    pub settled_at: Time,
    /// Time that the Node has already been down counts towards the doubt timeout.
    pub counts_downtime: bool,
}

/// When each wait began. Stored in the Departure, so that a restart neither resets nor skips one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[allow(clippy::struct_field_names, reason = "they are the stored names")]
pub struct Clocks {
    /// Cluster API began its own volume wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detach_wait_since: Option<Time>,
    /// The deletion reached the hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_since: Option<Time>,
    /// No volume has been in a row that holds since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_since: Option<Time>,
    /// Kubernetes has been unknown since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Time>,
    /// The wait for detaching ended, and that for reattachment began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reattach_since: Option<Time>,
    /// Cluster API began to wait for the paced drain or, for one of its pods, that began to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paced_since: Option<Time>,
    /// A volume has kept the deletion from the hook stage since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_since: Option<Time>,
    /// The Node has been unreachable or gone since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Time>,
}

impl Clocks {
    pub fn pause(&mut self, now: Time) {
        self.paused_since.get_or_insert(now);
    }

    /// Ends a pause, if any. The doubt clock starts afresh, and the others move on by its length.
    pub fn resume(&mut self, now: Time) {
        let Some(paused) = self.paused_since.take() else {
            return;
        };
        self.doubt_since = None;
        self.down_since = self.down_since.map(|_| now);
        for clock in [
            &mut self.detach_wait_since,
            &mut self.held_since,
            &mut self.reattach_since,
            &mut self.paced_since,
            &mut self.blocked_since,
        ] {
            *clock = clock.map(|since| since + now.since(paused));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_looked_for_in_each_witness() {
        let [guest, kubernetes, cloud] =
            [Finding::Idle, Finding::Attached, Finding::Clear].map(|it| Testimony::new(it, ""));
        let said = Witnesses {
            guest,
            kubernetes,
            cloud,
        };
        for (finding, expected) in [
            (Finding::Idle, true),
            (Finding::Attached, true),
            (Finding::Clear, true),
            (Finding::Unknown, false),
        ] {
            assert_eq!(said.any(|it| it == finding), expected, "{finding:?}");
        }
    }

    #[test]
    fn reattachment_is_not_awaited_where_no_volume_can_move_before_the_vm_goes() {
        let is_awaited = |change: fn(&mut Evidence)| {
            let mut evidence = Evidence {
                node: Some("n".into()),
                ..Evidence::default()
            };
            change(&mut evidence);
            evidence.why_no_reattach().is_none()
        };
        assert!(is_awaited(|_| {}));
        assert!(!is_awaited(|it| it.node = None));
        assert!(!is_awaited(|it| it.cluster_deleting = true));
        assert!(!is_awaited(|it| it.node_down = Some("gone".into())));
        assert!(!is_awaited(|it| it.wait_excluded = Some("excluded")));
    }
}
