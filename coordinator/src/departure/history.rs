//! How a record changes as a deletion goes on. Pure, like the verdict.

use unmoor_proto::text::printable;

use super::{DepartureStatus, Ending, Entry, JudgedVolume, Outcome, Override, Phase};
use crate::{
    time::Time,
    verdict::{Evidence, Finding, Verdict},
};

/// A flapping witness must not grow the record without end. The oldest entries after the first go.
const MAX_TIMELINE: usize = 100;

impl DepartureStatus {
    /// Takes in a verdict and what it was reached on.
    pub fn record(&mut self, evidence: &Evidence, verdict: &Verdict, hooked: bool, now: Time) {
        self.hooked = hooked;
        self.phase = match (evidence.at_hook, hooked) {
            (false, _) => Phase::Draining,
            (true, true) => Phase::Held,
            (true, false) => Phase::Observed,
        };
        self.reason = Some(verdict.reason);
        self.message = verdict.message(evidence);
        if !hooked {
            self.message = format!("No hook, so only observed. {}", self.message);
        }
        self.witnesses = evidence.said.clone();
        self.undrained_pods.clone_from(&evidence.undrained_pods);
        self.clocks = verdict.clocks;
        self.volumes = (evidence.volumes.iter().zip(&verdict.volumes))
            .map(|(volume, ruling)| JudgedVolume {
                volume: volume.clone(),
                reason: ruling.reason,
            })
            .collect();
        let remaining = (evidence.volumes.iter())
            .filter(|volume| volume.last_seen_attached || volume.said.any(Finding::objects))
            .count();
        self.remaining_volumes = u32::try_from(remaining).unwrap_or(u32::MAX);

        // Events last an hour, so at the hook the timeline also keeps the first culprit.
        let mut lines = self.message.lines();
        let headline = lines.next().unwrap_or_default();
        let culprit = lines
            .next()
            .and_then(|line| line.strip_prefix('*'))
            .filter(|_| evidence.at_hook);
        let what = format!(
            "{}: {headline}{}",
            verdict.reason,
            culprit.unwrap_or_default()
        );
        self.note(what, now);
        if !verdict.release {
            self.outcome = None;
            if self.phase == Phase::Observed {
                let reason = verdict.reason;
                self.would_hold = Some(self.would_hold.map_or(reason, |r| r.min(reason)));
            }
        } else if hooked {
            self.end(Ending::Released, now);
        } else {
            self.end(Ending::Observed, now);
        }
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
            Ending::OptedOut => "The Machine or its Cluster opted out.",
            Ending::Moved => "The Machine was removed while paused, as in clusterctl move.",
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
        matches!(self.phase, Phase::Released | Phase::Gone)
    }
}
