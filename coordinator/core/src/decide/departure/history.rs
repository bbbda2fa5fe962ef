//! How a record changes as a deletion goes on. Pure, like the verdict.

use unmoor_proto::text::printable;

use super::{DepartureStatus, Ending, Entry, JudgedVolume, Outcome, Override, RecordedPhase};
use crate::{
    decide::{
        paced::{PacedDrain, Step},
        verdict::{Reason, Reattachment, Verdict, bullets_of},
    },
    model::{Evidence, Finding, Time, Volume},
};

/// A flapping witness must not grow the record without end. The oldest entries after the first go.
const MAX_TIMELINE: usize = 100;

pub const HOOK_EXPIRED: &str = "The machine went while the hook still held it, as it does once \
    cluster-autoscaler stops waiting.";
pub(crate) const OPTED_OUT: &str = "The Machine or its Cluster opted out.";

impl DepartureStatus {
    /// Takes in a verdict and what it was reached on.
    pub fn record(
        &mut self,
        evidence: &Evidence,
        verdict: &Verdict,
        message: String,
        hooked: bool,
        now: Time,
    ) {
        let before = self.headline();
        self.hooked = hooked;
        let resumed = self.clocks.paused_since.is_some();
        self.phase = RecordedPhase::of(evidence.at_hook, hooked);
        self.held_until = (verdict.held_until()).filter(|_| self.phase == RecordedPhase::Held);
        self.reason = Some(verdict.reason);
        self.message = message;
        if !hooked {
            self.message = format!("No hook, so only observed. {}", self.message);
        }
        self.witnesses = evidence.said.clone();
        self.undrained_pods.clone_from(&evidence.undrained_pods);
        self.clocks = verdict.clocks;
        self.record_volumes(evidence, verdict);

        let what = self.headline();
        if what != before || resumed {
            self.note(what, now);
        }
        if !verdict.release {
            self.outcome = None;
        } else if hooked {
            self.end(Ending::Released, now);
        } else {
            self.end(Ending::Observed, now);
        }
    }

    /// The part of [`Self::record`] that later passes need in order to remember each volume.
    pub fn record_volumes(&mut self, evidence: &Evidence, verdict: &Verdict) {
        self.volumes = (evidence.volumes.iter().zip(&verdict.volumes))
            .map(|(volume, ruling)| JudgedVolume {
                volume: volume.clone(),
                reason: ruling.reason,
            })
            .collect();
        let remaining = (evidence.volumes.iter())
            .filter(|volume| volume.last_seen_attached || volume.said.any(Finding::sees_volume))
            .count();
        self.remaining_volumes = u32::try_from(remaining).unwrap_or(u32::MAX);
    }

    /// Takes in what someone else has stored while this version could not be. Nobody can tell which is
    /// the later, so no volume is cleared and no wait is shortened.
    pub fn merge(&mut self, stored: Self) {
        (self.overridden, self.force) = (stored.overridden, stored.force);
        if self.is_over() {
            return;
        }
        let gravity = |it: &Volume| (it.is_at_risk(), it.leaked, it.last_seen_attached);
        for theirs in stored.volumes {
            match (self.volumes.iter_mut()).find(|it| it.volume.id == theirs.volume.id) {
                Some(own) if gravity(&own.volume) >= gravity(&theirs.volume) => {}
                Some(own) => *own = theirs,
                None => self.volumes.push(theirs),
            }
        }
        if let Some(reason) = stored.would_hold {
            self.note_would_hold(reason);
        }
        self.clocks.held_since = self.clocks.held_since.or(stored.clocks.held_since);
        let doubts = self.clocks.doubt_since.zip(stored.clocks.doubt_since);
        self.clocks.doubt_since = doubts.map(|(own, theirs)| own.max(theirs));
    }

    /// The latest verdict, for the timeline. Events last an hour, so it keeps the first culprit.
    fn headline(&self) -> String {
        let headline = self.message.lines().next().unwrap_or_default();
        match self.reason.filter(|_| self.clocks.held_since.is_some()) {
            None => headline.to_owned(),
            Some(reason) => {
                let culprit = bullets_of(&self.message).next().unwrap_or_default();
                format!("{reason}: {headline} {culprit}")
                    .trim_end()
                    .to_owned()
            }
        }
    }

    /// Stops the clocks.
    pub fn pause(&mut self, now: Time) {
        if self.clocks.paused_since.is_none() {
            self.note("Paused; the clocks are stopped.".into(), now);
        }
        self.clocks.pause(now);
        if let Some(drain) = &mut self.paced_drain {
            drain.other_hook_since = None;
            for step in drain.pods.iter_mut().filter(|step| step.is_under_way()) {
                step.clocks.pause(now);
            }
        }
    }

    /// What a hook is kept for, when that is not the verdict.
    pub fn waiting_for(&self) -> Option<String> {
        match self.pacing() {
            Some(_) => Some("PacedDrain".into()),
            None => self.awaiting_reattach().map(|it| it.reason.to_string()),
        }
    }

    /// The reason for which a hook holds the Machine, and since when.
    pub fn hold(&self) -> Option<(String, Time)> {
        let Some(drain) = self.pacing() else {
            let reason = self.waiting_for().or(self.reason.map(|it| it.to_string()));
            return reason
                .zip(self.clocks.held_since)
                .filter(|_| self.phase == RecordedPhase::Held);
        };
        let at_risk = |step: &&Step| {
            let mut own = self.volumes.iter().filter(|it| step.has(&it.volume));
            own.any(|it| it.reason == Reason::DataAtRisk)
        };
        match drain
            .under_way()
            .filter(at_risk)
            .find_map(|step| step.clocks.held_since)
        {
            Some(since) => Some((Reason::DataAtRisk.to_string(), since)),
            None => self.waiting_for().zip(self.clocks.paced_since),
        }
    }

    /// The paced drain, while it runs.
    pub fn pacing(&self) -> Option<&PacedDrain> {
        let begun = self.phase == RecordedPhase::Draining && self.clocks.paced_since.is_some();
        (self.paced_drain.as_ref()).filter(|drain| begun && drain.handed_over.is_none())
    }

    /// The wait for reattachment, while that is all that keeps the hook.
    pub fn awaiting_reattach(&self) -> Option<&Reattachment> {
        // If doubt returns, the last word on reattachment stays, and the doubt clock sets the limit.
        let detaching = self.phase != RecordedPhase::Held || self.held_until.is_some();
        (self.reattachment.as_ref()).filter(|it| it.until.is_some() && !detaching)
    }

    /// Whether the hook holds the Machine at the hook stage, for detaching or for reattachment.
    pub fn is_holding(&self) -> bool {
        self.phase == RecordedPhase::Held && self.outcome.is_none()
    }

    /// Whether the latest verdict was a hold for detaching, even if the hook has since been removed.
    pub fn last_verdict_held(&self) -> bool {
        let released = self.outcome.is_some_and(|it| it.kind == Ending::Released);
        let deferred = self.held_until.is_none()
            && (self.reattachment.as_ref()).is_some_and(|it| it.until.is_some());
        self.hooked && self.clocks.held_since.is_some() && !released && !deferred
    }

    /// Whether a clock will end that hold. An earlier release stores no `heldUntil`, but its doubt
    /// clock shows the same.
    pub fn is_hold_limited(&self) -> bool {
        self.held_until.or(self.clocks.doubt_since).is_some()
    }

    /// The reason for which a volume keeps the deletion from the hook stage, and since when.
    pub fn blockage(&self) -> Option<(Reason, Time)> {
        let running = self.clocks.paused_since.is_none() && self.phase != RecordedPhase::Gone;
        (self.blocked.map(|it| it.reason))
            .zip(self.clocks.blocked_since)
            .filter(|_| running)
    }

    /// Whether the hook was removed before the deletion reached it, so that there is more to record.
    pub fn was_overridden_early(&self) -> bool {
        self.phase == RecordedPhase::Released
            && self.outcome.is_some_and(|it| it.kind == Ending::Overridden)
            && self.clocks.held_since.is_none()
    }

    pub fn note_would_hold(&mut self, reason: Reason) {
        self.would_hold = Some(self.would_hold.map_or(reason, |it| it.min(reason)));
    }

    /// Adds to the timeline, unless that is already its last entry.
    pub fn note(&mut self, what: String, at: Time) {
        if self.timeline.last().is_some_and(|last| last.what == what) {
            return;
        }
        if self.timeline.len() >= MAX_TIMELINE {
            self.timeline.remove(1);
        }
        self.timeline.push(Entry { at, what });
    }

    /// Records the outcome, unless there is one already.
    pub fn end(&mut self, kind: Ending, now: Time) {
        if self.outcome.is_some() {
            return;
        }
        let held = self.clocks.held_since.map(|since| now.since(since));
        self.outcome = Some(Outcome {
            kind,
            at: now,
            held_seconds: u32::try_from(held.unwrap_or_default().as_secs()).unwrap_or(u32::MAX),
        });
        let what = match kind {
            Ending::Overridden => return self.note(self.override_note(), now),
            Ending::OptedOut => OPTED_OUT,
            Ending::Moved => "The Machine was removed while paused, as in clusterctl move.",
            Ending::HookExpired => HOOK_EXPIRED,
            Ending::Released | Ending::Observed => return,
        };
        self.note(what.into(), now);
    }

    pub fn override_note(&self) -> String {
        match &self.overridden {
            Some(Override { by, reason, .. }) => {
                printable(&format!("{by} removed the hook: {reason}"), 400)
            }
            None => "Someone else removed the hook.".into(),
        }
    }

    /// Whether nothing more is to be judged.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, RecordedPhase::Released | RecordedPhase::Gone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each volume by its handle, and whether it has leaked.
    fn record(volumes: &[(&str, bool)], doubt_since: Option<i64>) -> DepartureStatus {
        let mut status = DepartureStatus::default();
        for (handle, leaked) in volumes {
            let mut volume = Volume::default();
            (volume.id.handle, volume.leaked) = ((*handle).into(), *leaked);
            let reason = Reason::GuestUnknown;
            status.volumes.push(JudgedVolume { volume, reason });
        }
        status.clocks.doubt_since = doubt_since.map(Time::from_millis);
        status
    }

    #[test]
    fn merging_two_versions_clears_no_volume_and_shortens_no_wait() {
        for (stored, merged) in [(Some(2), Some(2)), (Some(0), Some(1)), (None, None)] {
            let mut own = record(&[("a", true), ("b", false)], Some(1));
            own.merge(record(&[("a", false), ("b", true), ("c", false)], stored));
            let all = [("a", true), ("b", true), ("c", false)];
            assert_eq!(own, record(&all, merged));
        }
    }
}
