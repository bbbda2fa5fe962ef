//! A deletion that a volume keeps from reaching the hook stage: the controller's own drain or volume
//! wait hangs on it. Unmoor holds nothing then, but it knows the culprit.

use super::{Planner, Request};
use crate::{
    decide::{
        departure::{Blockage, Cause, Delay, PASSING},
        verdict::Reason,
    },
    model::{Event, Finding, Step, Time, Volume},
};

impl Planner<'_> {
    /// Brings the Departure's `blocked` up to date. Its volumes must be this pass's.
    pub(super) fn note_blockage(&mut self) {
        let Some(reason) = self.blocking().map(|(reason, _)| reason).min() else {
            return self.status.unblock(self.now);
        };
        let warned = self.status.blocked.is_some_and(|it| it.warned);
        self.status.clocks.blocked_since.get_or_insert(self.now);
        self.set_blockage(Blockage { reason, warned });
    }

    fn set_blockage(&mut self, blockage: Blockage) {
        self.status.blocked = Some(blockage);
        let causes = (self.blamed().filter(|_| blockage.warned))
            .map(|(reason, volume)| Cause::of_volume(Delay::Blocked, reason, volume));
        self.status.note_causes(causes.collect(), self.now);
    }

    /// When the Warning may first be due, if that is still ahead.
    pub(super) fn blockage_review_at(&self) -> Option<Time> {
        (self
            .status
            .clocks
            .blocked_since
            .map(|since| since + PASSING))
        .filter(|at| *at > self.now)
    }

    /// The Warning is posted once, so the agent is asked for the holders first.
    pub(super) fn warn_of_blockage(&mut self) -> Result<(), Request> {
        let is_due = self.input.observed.rescanned
            && self.status.may_warn_of_blockage(self.now)
            && self.blamed().next().is_some();
        let Some(blockage) = self.status.blocked.filter(|_| is_due) else {
            return Ok(());
        };
        let event = Event::warning("Delete", "DeletionBlocked", &self.status.message);
        let warned = self.post(event)?;
        self.set_blockage(Blockage { warned, ..blockage });
        self.save();
        Ok(())
    }

    /// Every healthy deletion waits for its volumes to flush and detach. So until the doubt timeout,
    /// a volume is blamed only for a leak that is no flush, or for a failed detach.
    fn blamed(&self) -> impl Iterator<Item = (Reason, &Volume)> {
        let overdue = (self.status.clocks.blocked_since)
            .is_some_and(|since| self.now >= since + self.policy.doubt_timeout);
        let attachments = &self.input.observed.view.attachments;
        self.blocking().filter(move |(_, volume)| {
            let has_failed = (attachments.iter())
                .any(|it| it.detach_error.is_some() && volume.attachments.contains(&it.name));
            overdue || has_failed || (volume.leaked && !volume.only_kernel_holds)
        })
    }

    fn blocking(&self) -> impl Iterator<Item = (Reason, &Volume)> {
        let pods = &self.input.observed.view.pods;
        let step = (self.input.observed.stage.step).unwrap_or(self.input.machine.step);
        let blocks = move |volume: &Volume| {
            let mut users = pods
                .iter()
                .filter(|pod| pod.volumes().any(|it| volume.id.goes_by(it)));
            match step {
                _ if self.evidence.at_hook => false,
                Step::Other => false,
                // The volumes of pods that a drain leaves alone are not waited for.
                Step::VolumeWait => {
                    volume.said.kubernetes.finding.sees_volume()
                        && users.all(|pod| pod.evicted || pod.finished)
                }
                // Kubelet keeps a pod until it has unmounted the pod's volumes.
                Step::Drain => {
                    volume.said.guest.finding == Finding::InUse
                        && users.any(|pod| pod.grace_ends.is_some_and(|at| self.now > at))
                }
            }
        };
        (self.status.volumes.iter())
            .filter(move |it| blocks(&it.volume))
            .map(|it| (it.reason, &it.volume))
    }
}
