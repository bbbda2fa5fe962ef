//! A deletion with no hook, as in observe mode. It is judged as if Unmoor had held the Machine.

use super::{Input, Next, Planner, Request, Write};
use crate::{
    decide::{
        departure::{Delay, Ending, PASSING, RecordedPhase},
        verdict::{self, Effect, Reason, Ruling, Verdict},
    },
    model::{Event, Finding, Policy, Stage, Time, Volume},
};

const CUT_SHORT: &str = "Judged on the last evidence from before the VM's deletion.";

impl Planner<'_> {
    /// All that can be done is to record the verdict, and to say that there would have been a hold.
    pub(super) fn only_record(&mut self, verdict: &Verdict) -> Result<Next, Request> {
        let Input {
            machine,
            observed,
            departure: before,
            ..
        } = *self.input;
        let cut_short =
            self.evidence.at_hook && machine.is_losing_vm(observed.surroundings) && !observed.fresh;
        let has_verdict = before.phase == RecordedPhase::Observed
            && before.witnesses.guest.finding != Finding::Unknown;
        if cut_short && has_verdict && !observed.last_snapshot {
            self.status.end(Ending::Observed, self.now);
            self.save();
            return Ok(Next::Done);
        }
        let mut message = verdict.message(self.evidence);
        if cut_short {
            message = format!("{message}\n{CUT_SHORT}");
        }
        if let Some(why) = machine.unholdable {
            message = format!("{message}\n{why}");
        }
        (self.status).record(self.evidence, verdict, message, false, self.now);
        if before.hooked {
            // The override stays the outcome. Only the evidence goes on.
            (self.status.hooked, self.status.phase) = (true, before.phase);
            self.status.outcome = before.outcome;
            self.status.clocks.held_since = None;
        } else if self.evidence.at_hook && self.would_hold(verdict) && self.is_finding(verdict) {
            let reason = verdict.reason_to_wait();
            self.status.note_would_hold(reason);
            let causes = self.status.causes_at_hook(Delay::WouldHold, Some(reason));
            self.status.note_causes(causes, self.now);
        }
        if cut_short {
            self.status.end(Ending::Observed, self.now);
        }
        let is_due = machine.stage >= Stage::Hook || observed.stage.passed;
        if self.status.would_hold != before.would_hold && is_due {
            let event = Event::warning("Observe", "WouldHaveHeld", &self.status.message);
            self.writes.push(Write::Event(event));
        }
        self.note_blockage();
        self.save();
        // True needs a hook to rest on, so the condition ends with the controller's own wait.
        if before.hooked && !self.evidence.at_hook {
            self.set_conditions();
        }
        self.warn_of_blockage()?;
        let becomes_finding = (verdict.clocks.held_since.map(|since| since + PASSING))
            .filter(|at| *at > self.now && self.status.would_hold.is_none());
        let reviews = [
            verdict.review_at,
            becomes_finding,
            self.blockage_review_at(),
        ];
        Ok(Next::Review(reviews.into_iter().flatten().min()))
    }

    /// The moments that witnesses get to reconnect, as after a restart, say nothing of this Machine.
    fn would_hold(&self, verdict: &Verdict) -> bool {
        let settled = Policy {
            settled_at: Time::default(),
            ..self.policy
        };
        !verdict::verdict(self.evidence, &settled, verdict.clocks, self.now).release
    }

    /// Whether a verdict that holds is more than a moment of a healthy deletion, or of the VM's end.
    fn is_finding(&self, verdict: &Verdict) -> bool {
        let (observed, evidence, before) =
            (self.input.observed, self.evidence, self.input.departure);
        let lasted = |since| self.now >= since + PASSING;
        let holds = |(ruling, volume): (&Ruling, &Volume)| {
            ruling.effect == Effect::Hold
                && (volume.leaked || ruling.reason != Reason::InUseInGuest)
                && !cloud_may_lag(volume)
        };
        let is_plain = verdict.volumes.iter().zip(&evidence.volumes).any(holds)
            || verdict.machine.effect == Effect::Hold
            || evidence.node_down.is_some()
            // The agent spoke, and could not account for everything.
            || (evidence.fresh && evidence.said.guest.finding == Finding::Unknown);
        if is_plain || observed.fresh || !self.input.machine.is_losing_vm(observed.surroundings) {
            return is_plain || verdict.clocks.held_since.is_some_and(lasted);
        }
        // An agent that was missing all along, and did not just die with its VM.
        !observed.last_snapshot
            && before.witnesses.guest.finding == Finding::Unknown
            && before
                .timeline
                .first()
                .is_some_and(|first| lasted(first.at))
    }
}

/// The guest saw it go and Kubernetes has detached it, as in the moments before a cloud catches up.
fn cloud_may_lag(volume: &Volume) -> bool {
    let said = &volume.said;
    !volume.lingers
        && volume.in_guest == Some(false)
        && (said.guest.finding, said.kubernetes.finding) == (Finding::Clear, Finding::Clear)
}
