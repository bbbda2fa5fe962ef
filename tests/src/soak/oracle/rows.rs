//! The verdict table, applied to the truth as far as some of the witnesses can tell it.

use super::{Cloud, Truth, VolumeTruth, Witnesses};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Release,
    AfterDoubt,
    Hold,
}

type Row = (Hook, &'static str);

impl Truth {
    /// Each set of witnesses that the coordinator may have heard during the last doubt timeout.
    pub(super) fn hearings(&self) -> Vec<Witnesses> {
        let unless = |cut_off| if cut_off { &[false, true][..] } else { &[true] };
        // A snapshot counts only if it can be checked against the Node.
        let guest = unless(self.cut_off.guest || self.cut_off.kubernetes);
        self.combinations([
            if self.guest_heard { guest } else { &[false] },
            unless(self.cut_off.kubernetes),
            match self.cloud {
                Cloud::Absent | Cloud::Down => &[false],
                Cloud::Answers => unless(self.cut_off.cloud),
                Cloud::Erratic => unless(true),
            },
        ])
    }

    /// The same, and with a guest that is not heard in full but has told the truth.
    pub(super) fn hearings_or_last_words(&self) -> Vec<Witnesses> {
        (self.hearings().into_iter())
            .flat_map(|heard| {
                [
                    heard,
                    Witnesses {
                        guest: true,
                        ..heard
                    },
                ]
            })
            .collect()
    }

    pub(super) fn combinations(&self, [guest, kubernetes, cloud]: [&[bool]; 3]) -> Vec<Witnesses> {
        let mut all = Vec::new();
        for &guest in guest {
            for &kubernetes in kubernetes {
                all.extend(cloud.iter().map(|&cloud| Witnesses {
                    guest,
                    kubernetes,
                    cloud: cloud && self.cloud != Cloud::Absent,
                }));
            }
        }
        all
    }

    /// The row of each volume, then that of the machine, which needs an answer even with none.
    pub(super) fn rows(&self, heard: Witnesses) -> Vec<Row> {
        if self.no_node {
            return vec![(Hook::Release, "NoNode")];
        }
        (self.volumes.iter().chain([&VolumeTruth::default()]))
            .map(|volume| self.row(volume, heard))
            .collect()
    }

    pub(super) fn row(&self, volume: &VolumeTruth, heard: Witnesses) -> Row {
        let cloud_side = heard.kubernetes && (heard.cloud || self.cloud == Cloud::Absent);
        if volume.is_clear() && heard.guest && cloud_side {
            return (Hook::Release, "Detached");
        }
        if self.is_known_at_risk(volume, heard) {
            return (Hook::Hold, "DataAtRisk");
        }
        let cause = self.cause(volume, heard);
        cause.unwrap_or_else(|| self.remainder(volume, heard, cloud_side))
    }

    /// Row 2. What a witness has said of such a volume stands, at whatever stage it was said.
    fn is_known_at_risk(&self, volume: &VolumeTruth, heard: Witnesses) -> bool {
        let quoted = volume.quoted;
        let listed = volume.attachment.is_some() && (heard.kubernetes || quoted.kubernetes);
        let seen = heard.guest || quoted.guest || heard.cloud || quoted.cloud;
        self.is_protected(volume)
            && volume.dies_with_vm
            && (!volume.risk_in_cloud || heard.cloud || volume.risk_named)
            && ((listed && !is_denied(volume, heard)) || (volume.disk && seen))
    }

    fn is_protected(&self, volume: &VolumeTruth) -> bool {
        !(self.cluster_deleting && volume.disposable)
    }

    /// A silent cloud may be the only witness to know that an attached disk is at risk.
    pub(super) fn risk_is_unknown(&self, volume: &VolumeTruth, heard: Witnesses) -> bool {
        let unasked = self.cloud != Cloud::Absent && !heard.cloud && volume.is_cloud_disk();
        unasked && volume.attachment.is_some() && self.is_protected(volume)
    }

    /// Rows 3 and 4.
    fn cause(&self, volume: &VolumeTruth, heard: Witnesses) -> Option<Row> {
        let at_once = if self.risk_is_unknown(volume, heard) {
            Hook::AfterDoubt
        } else {
            Hook::Release
        };
        // No agent is to be expected, so a wait could only be for Kubernetes, and that has nothing
        // more to say of a disk that it has detached.
        let settled = self.node_gone_unheard && volume.attachment.is_none() && !volume.share;
        let causes = [
            (self.timed_out, at_once, "TimedOut"),
            (self.cluster_deleting, at_once, "ClusterDeleting"),
            (
                self.wait_excluded || volume.pod_stays,
                at_once,
                "NotDrained",
            ),
            (self.node_down && settled, Hook::Release, "NodeDown"),
            (self.node_down, Hook::AfterDoubt, "NodeDown"),
            (volume.pod_late, Hook::AfterDoubt, "NotDrained"),
        ];
        (causes.into_iter()).find_map(|(applies, hook, reason)| applies.then_some((hook, reason)))
    }

    /// Rows 5 to 8. What a witness has said at the hook stage stands, and so does any leak.
    fn remainder(&self, volume: &VolumeTruth, heard: Witnesses, cloud_side: bool) -> Row {
        let (quoted, denied) = (volume.quoted_at_hook, is_denied(volume, heard));
        let leftover = volume.attachment.is_none_or(|attached| {
            let lacks_it = !volume.disk || volume.device_stays || (volume.dead && volume.leaked);
            let awaits_cloud =
                volume.is_cloud_disk() && self.cloud != Cloud::Absent && !heard.cloud;
            denied || (!attached && lacks_it && !awaits_cloud)
        });
        let shows_dead_mount = self.guest_partial && denied && volume.leaked;
        if volume.in_use() && (heard.guest || volume.leak_named || quoted.guest) {
            (Hook::Hold, "InUseInGuest")
        } else if volume.is_cloud_disk() && volume.disk && (heard.cloud || quoted.cloud) {
            (Hook::Hold, "StillAttached")
        } else if (heard.guest && leftover && !volume.is_clear()) || shows_dead_mount {
            (Hook::AfterDoubt, "Leftovers")
        } else if volume.attachment.is_some() && (heard.kubernetes || quoted.kubernetes) {
            (Hook::Hold, "StillAttached")
        } else if !cloud_side {
            (Hook::AfterDoubt, "CloudUnknown")
        } else if self.windows {
            (Hook::Release, "GuestUnknown")
        } else {
            (Hook::AfterDoubt, "GuestUnknown")
        }
    }
}

/// The cloud says that its disk has left.
fn is_denied(volume: &VolumeTruth, heard: Witnesses) -> bool {
    heard.cloud && volume.is_cloud_disk() && !volume.disk
}
