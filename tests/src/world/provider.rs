//! The infrastructure provider's part: delete the VM, and record what went down with it.

use std::sync::Arc;

use anyhow::Result;

use super::{
    Machine, Voice,
    machine::{DRAINING, VOLUME_WAIT, step},
};
use crate::{kubernetes::api::is_deleting, node::Volume};

/// The claims that a VM still had when it was deleted. The rig learns this from the kernel and the
/// API server, never from Unmoor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remains {
    /// The disk was in the guest.
    pub attached: Vec<String>,
    /// Its filesystem was alive.
    pub in_use: Vec<String>,
    /// Its VolumeAttachment existed.
    pub attachments: Vec<String>,
}

impl Remains {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn of(volumes: &[Arc<Volume>]) -> Self {
        let claims = |test: fn(&Volume) -> bool| {
            volumes
                .iter()
                .filter(|v| test(v))
                .map(|v| v.claim.clone())
                .collect()
        };
        Self {
            attached: claims(|volume| volume.device().is_some()),
            in_use: claims(Volume::is_in_use),
            attachments: claims(|volume| !volume.attachment.seen().is_null()),
        }
    }

    fn describe(&self) -> String {
        let mut lists = [
            (&self.in_use, "STILL IN USE"),
            (&self.attached, "STILL ATTACHED"),
            (&self.attachments, "STILL IN A VOLUMEATTACHMENT"),
        ]
        .into_iter();
        match lists.find(|(claims, _)| !claims.is_empty()) {
            Some((claims, state)) => format!("with {} {state}", claims.join(", ")),
            None => "with no disk left on it".into(),
        }
    }
}

impl Machine {
    /// One pass of the provider.
    pub(super) fn run_provider(&self) -> Result<()> {
        let doomed = self.remains.get().is_none() && is_deleting(&self.infra.seen());
        let remains = doomed.then(|| self.remains.get_or_init(|| Remains::of(&self.volumes())));
        // On this thread, so that the release is told before what follows from it.
        self.narrate();
        let Some(remains) = remains else {
            return Ok(());
        };
        let voice = if remains.is_empty() {
            Voice::Provider
        } else {
            Voice::Damage
        };
        self.timeline
            .say(voice, format!("deletes the VM {}", remains.describe()));
        if let Some(node) = &self.node {
            node.power_off();
        }
        self.infra.clear_finalizers()
    }

    /// Cluster API looks at a drain or volume wait only every 20 s, unless something changes. The
    /// change is made to the InfraMachine, so that it does not wake the coordinator as well.
    pub(super) fn hurry_cluster_api(&self) -> Result<()> {
        match step(&self.object.seen()) {
            DRAINING | VOLUME_WAIT => self.infra.nudge(),
            _ => Ok(()),
        }
    }
}
