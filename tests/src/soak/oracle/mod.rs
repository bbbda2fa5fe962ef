//! The ground truth about a Machine, and what the verdict table allows on that truth.
//!
//! This module imports nothing. The product judges by what witnesses tell it; the oracle is told by
//! the simulation, and reads only what the product publishes.

mod rows;
pub mod stuck;
#[cfg(test)]
mod tests;
mod truth;

pub use truth::{Cloud, Truth, VolumeTruth, Witnesses};

use self::rows::Hook;

/// A release, as the Machine showed it.
#[derive(Clone, Copy, Debug)]
pub struct Release<'a> {
    /// The condition that was stored when the hook went.
    pub status: &'a str,
    pub reason: &'a str,
    pub at_hook_stage: bool,
    /// The doubt timeout has passed since the hook stage began, the last hold or pause ended, or a
    /// silent Node went down.
    pub doubt_passed: bool,
    /// Every one of [`Truth::reasons`] since the deletion began. Things may get better between a
    /// decision and its write.
    pub reasons_so_far: &'a [&'static str],
}

/// Whether a reason says only that a witness gave no answer.
pub fn is_silence(reason: &str) -> bool {
    matches!(reason, "GuestUnknown" | "CloudUnknown")
}

/// Whether only short faults can explain a silence, since nothing that was so starts the doubt timeout.
pub fn is_unexplained(reason: &str, true_reasons: &[&str]) -> bool {
    is_silence(reason) && true_reasons.iter().all(|it| *it == "Detached")
}

impl Truth {
    pub fn is_clear(&self) -> bool {
        self.volumes.iter().all(VolumeTruth::is_clear)
    }

    fn may_be_unheard(&self) -> bool {
        self.hearings().iter().any(|heard| !heard.guest)
    }

    /// Whether the time that the Node has been down may count towards the doubt timeout. It does not
    /// once its agent has answered, or while a disk's risk is unknown.
    pub fn downtime_may_count(&self) -> bool {
        let has_answered = self.volumes.iter().any(|it| it.quoted_at_hook.guest);
        let counts = |heard: &Witnesses| {
            !heard.guest && !(self.volumes.iter()).any(|it| self.risk_is_unknown(it, *heard))
        };
        !has_answered && self.hearings().iter().any(counts)
    }

    /// The reason of each row that the coordinator could be in, if it does this to the hook.
    fn row_reasons(&self, wanted: impl Fn(Hook) -> bool) -> Vec<&'static str> {
        let rows = (self.hearings_or_last_words().into_iter()).flat_map(|heard| self.rows(heard));
        (rows.filter(|(hook, _)| wanted(*hook)))
            .map(|(_, reason)| reason)
            .collect()
    }

    /// The reasons that a release could truthfully give now.
    pub fn reasons(&self) -> Vec<&'static str> {
        // If this is the guest's last word, it will stand once the VolumeAttachment has gone.
        let idle = (self.volumes.iter()).any(|volume| volume.is_idle() || volume.was_idle);
        // Any last word is a leftover once the cloud finds the disk gone.
        let overruled = self.cloud != Cloud::Absent
            && (self.volumes.iter()).any(|it| it.quoted.guest && it.is_cloud_disk() && !it.disk);
        // So is Kubernetes' last word, once the disk has left. A hold for a leak does not quote that word.
        let outdated =
            self.cut_off.kubernetes && (self.volumes.iter()).any(|it| !it.share && !it.in_guest());
        // These are true of the whole machine, whatever its volumes' rows are.
        let causes = [
            (self.timed_out, "TimedOut"),
            (self.cluster_deleting, "ClusterDeleting"),
            (self.node_down, "NodeDown"),
            (self.wait_excluded, "NotDrained"),
            ((idle || overruled) && self.may_be_unheard(), "Leftovers"),
            (outdated, "Leftovers"),
        ];
        let mut reasons = self.row_reasons(|hook| hook != Hook::Hold);
        reasons.extend(
            causes
                .into_iter()
                .filter_map(|(applies, reason)| applies.then_some(reason)),
        );
        reasons
    }

    /// The reasons for which a hook would keep the Machine now, for good or for a while.
    pub fn reasons_to_wait(&self) -> Vec<&'static str> {
        let mut reasons = self.row_reasons(|hook| hook != Hook::Release);
        // A pod that stays allows a release at once, but the Node's row comes first.
        reasons.extend((self.node_down && !self.wait_excluded).then_some("NodeDown"));
        // In such a wait, a moment's silence can hide what excuses a volume that is really there.
        if !reasons.is_empty() {
            let is_so = |reason: &&str| self.volumes.iter().any(|it| self.is_so(reason, it));
            reasons.extend(["StillAttached", "InUseInGuest"].into_iter().filter(is_so));
        }
        reasons
    }

    /// Why the condition must not be True now. `rescanned` says that the agent has answered a
    /// request that reached it after everything had left.
    pub fn objection_to_true(&self, at_hook_stage: bool, rescanned: bool) -> Option<String> {
        if let Some(volume) = self.volumes.iter().find(|volume| !volume.is_clear()) {
            Some(format!("True while {} is attached or in use", volume.claim))
        } else if !at_hook_stage {
            Some("True before the hook stage".into())
        } else if !rescanned {
            Some("True with no fresh snapshot".into())
        } else {
            None
        }
    }

    /// Why this release is wrong, if it is so whichever witnesses the coordinator could hear.
    pub fn objection_to(&self, release: &Release<'_>) -> Option<String> {
        let objections = (self.hearings().into_iter()).map(|heard| self.objection(release, heard));
        objections.collect::<Option<Vec<_>>>()?.pop()
    }

    fn objection(&self, release: &Release<'_>, heard: Witnesses) -> Option<String> {
        let Release { status, reason, .. } = *release;
        let rows = self.rows(heard);
        // A short fault can silence any witness, but never for as long as the doubt timeout.
        let unknown = is_silence(reason);
        let must_wait = rows.iter().any(|(hook, _)| *hook == Hook::AfterDoubt)
            || (unknown && !self.windows)
            || reason == "Leftovers";
        let held = (self.volumes.iter().zip(&rows)).find(|(_, (hook, _))| *hook == Hook::Hold);
        let objection = if let Some((volume, (_, row))) = held {
            format!("{} is {row}", volume.claim)
        } else if !release.at_hook_stage {
            "the hook stage had not begun".into()
        } else if (status == "True") != (reason == "Detached") {
            "only Detached is True".into()
        } else if !unknown && !release.reasons_so_far.contains(&reason) {
            "that reason was never so".into()
        } else if must_wait && !release.doubt_passed {
            "the doubt timeout had not passed".into()
        } else {
            return None;
        };
        Some(format!("released as {status}/{reason}, but {objection}"))
    }

    /// The volumes that a row may hold.
    fn holding(&self) -> impl Iterator<Item = &VolumeTruth> {
        let hearings = self.hearings_or_last_words();
        (self.volumes.iter()).filter(move |it| {
            hearings
                .iter()
                .any(|heard| self.row(it, *heard).0 == Hook::Hold)
        })
    }

    pub fn may_be_held(&self) -> bool {
        self.holding().next().is_some()
    }

    fn is_held(&self, heard: Witnesses) -> bool {
        self.rows(heard).iter().any(|(hook, _)| *hook == Hook::Hold)
    }

    /// Whether the witnesses that can be heard are sure to show a hold.
    pub fn must_be_held(&self) -> bool {
        self.hearings().into_iter().all(|heard| self.is_held(heard))
    }

    /// Whether it is held whoever is heard, even for a moment, so that no doubt timeout can be running.
    pub fn stops_the_doubt_clock(&self) -> bool {
        let all = self.combinations([&[true, false]; 3]);
        // Time that a Node has been down counts, though the Machine was held meanwhile.
        !self.node_down && all.into_iter().all(|heard| self.is_held(heard))
    }

    /// Whether a condition holds on the last word of a witness that can no longer give a full answer:
    /// for a disk that dies with the VM, one of the claims that have `leaked`, or one that the cloud
    /// listed at the hook stage. That word stands though the volume may have left since.
    pub fn leaves_standing(&self, reason: &str, message: &str, leaked: &[String]) -> bool {
        let cloud_is_unheard = self.hearings().iter().any(|heard| !heard.cloud);
        self.volumes.iter().any(|volume| {
            let accuses = |witness: &str| {
                let start = format!("* {witness}, last heard");
                (message.lines()).any(|it| it.starts_with(&start) && it.contains(&volume.claim))
            };
            let guest = self.may_be_unheard() && accuses("Guest");
            let cloud = cloud_is_unheard && accuses("Cloud");
            match reason {
                "DataAtRisk" => volume.dies_with_vm && (guest || cloud),
                "InUseInGuest" => guest && leaked.contains(&volume.claim),
                "StillAttached" => cloud && volume.quoted_at_hook.cloud,
                _ => false,
            }
        })
    }

    /// Whether a condition names a volume that holds the Machine, and gives a reason that is true
    /// of a volume it names.
    pub fn bears_out(&self, reason: &str, message: &str) -> bool {
        let named = |volume: &&VolumeTruth| message.contains(&volume.claim);
        self.holding().any(|volume| named(&volume))
            && (self.volumes.iter().filter(named)).any(|volume| self.is_so(reason, volume))
    }

    fn is_so(&self, reason: &str, volume: &VolumeTruth) -> bool {
        match reason {
            "DataAtRisk" => volume.at_risk(),
            "InUseInGuest" => volume.in_use(),
            "StillAttached" => {
                volume.attachment.is_some()
                    || (self.cloud != Cloud::Absent && volume.is_cloud_disk() && volume.disk)
            }
            _ => false,
        }
    }
}
