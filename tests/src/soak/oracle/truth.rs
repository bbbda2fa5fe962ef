//! The facts that the oracle goes by.

/// Something that is so, or not, of each witness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Witnesses {
    pub guest: bool,
    pub kubernetes: bool,
    pub cloud: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cloud {
    #[default]
    Absent,
    Answers,
    /// The coordinator may or may not have an answer.
    Erratic,
    /// It has given no answer since the deletion began.
    Down,
}

/// What is really so. The simulation writes it, and the agent's snapshots are drawn from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Truth {
    pub volumes: Vec<VolumeTruth>,
    pub no_node: bool,
    pub windows: bool,
    /// The Node is, or during the deletion was, unreachable or gone.
    pub node_down: bool,
    /// The Node object was deleted before any agent had been heard.
    pub node_gone_unheard: bool,
    pub wait_excluded: bool,
    pub timed_out: bool,
    /// The agent gives full answers, or had given one at the hook stage before it died.
    pub guest_heard: bool,
    /// The agent shows what it sees, but gives no answer that could clear a volume.
    pub guest_partial: bool,
    /// How often the agent has begun its journal anew.
    pub journals_lost: u32,
    pub rebooted: bool,
    pub cluster_deleting: bool,
    pub cloud: Cloud,
    /// Those that a lasting fault keeps from the coordinator, or did until a moment ago.
    pub cut_off: Witnesses,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct VolumeTruth {
    pub claim: String,
    pub dies_with_vm: bool,
    /// Its driver's profile does not say so, and only the cloud does.
    pub risk_in_cloud: bool,
    /// Its reclaim policy is `Delete`.
    pub disposable: bool,
    /// A network filesystem, which never has a disk.
    pub share: bool,
    /// Its device stays on the node after a detach, by its driver's design.
    pub device_stays: bool,
    /// Drain skips its pod.
    pub pod_stays: bool,
    /// Its pod arrived after the drain.
    pub pod_late: bool,
    /// Kubelet has it mounted.
    pub mounted: bool,
    /// Some other process has it mounted.
    pub leaked: bool,
    /// That mount is the driver's, and came before kubelet's.
    pub own_mount: bool,
    /// Its filesystem has shut down, or its server has exited.
    pub dead: bool,
    /// It has been in the guest unused, which may be the last that the coordinator heard of it.
    pub was_idle: bool,
    /// The condition has named its leak, so no silence excuses a release.
    pub leak_named: bool,
    /// The condition has said that a release would destroy it.
    pub risk_named: bool,
    /// The witnesses that the condition has quoted about it, at any stage.
    pub quoted: Witnesses,
    /// Those that it has quoted at the hook stage, where an answer outlasts any silence.
    pub quoted_at_hook: Witnesses,
    /// The agent no longer knows which disk or filesystem it is. No row depends on that.
    pub forgotten: bool,
    /// Its disk has a serial number, which is all that outlasts a reboot.
    pub has_serial: bool,
    /// Its disk is on the VM.
    pub disk: bool,
    /// The `attached` field of its VolumeAttachment, while there is one.
    pub attachment: Option<bool>,
}

impl VolumeTruth {
    pub fn is_live(&self) -> bool {
        (self.mounted || self.leaked) && (self.disk || self.share) && !self.dead
    }

    /// A driver that attaches nothing may keep its own mount on purpose, so that is only doubt.
    pub fn in_use(&self) -> bool {
        self.is_live() && (self.mounted || !(self.share && self.own_mount))
    }

    pub fn in_guest(&self) -> bool {
        self.mounted || self.leaked || (self.disk && !self.device_stays)
    }

    pub fn is_idle(&self) -> bool {
        self.in_guest() && !self.in_use()
    }

    pub fn is_clear(&self) -> bool {
        !self.in_guest() && self.attachment.is_none()
    }

    /// Whether a hypervisor would list it.
    pub fn is_cloud_disk(&self) -> bool {
        !self.share && !self.device_stays
    }

    pub(super) fn at_risk(&self) -> bool {
        self.dies_with_vm && (self.disk || self.attachment.is_some())
    }
}
