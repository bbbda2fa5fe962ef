//! A hooked deletion that is not in a paced drain. The Departure is written first, then the conditions,
//! and only then is the hook removed.

use super::{LostEvidence, Next, Planner, Request, Write, conditions};
use crate::{
    decide::{
        departure::{Delay, Ending, RecordedPhase},
        verdict::{Effect, Reason, Verdict, bullets_of},
    },
    model::{Condition, ConditionTarget, Event, Evidence, Infrastructure, Vm},
};

const INFRASTRUCTURE_DELETED: &str = "The infrastructure is being deleted despite Unmoor's hook.";

impl Planner<'_> {
    pub(super) fn hold_or_release(&mut self, mut verdict: Verdict) -> Result<Next, Request> {
        let evidence = self.evidence;
        let protects = evidence.at_hook && evidence.vm != Vm::Gone;
        let lost = (self.input.lost.filter(|_| protects))
            .map(|lost| hold_for_lost_evidence(lost, evidence, &mut verdict));
        self.await_reattach(&mut verdict)?;
        let mut message = lost.unwrap_or_else(|| verdict.message(evidence));
        let is_unlimited = evidence.at_hook && verdict.effect == Effect::Hold;
        if let Some(cost) = self.input.machine.hold_cost.filter(|_| is_unlimited) {
            message = format!("{message}\n{cost}");
        }
        (self.status).record(evidence, &verdict, message, true, self.now);
        self.note_expiry(&verdict);
        self.note_reattachment();
        let holds = self.status.is_holding();
        let reason = Some(verdict.reason_to_wait());
        let causes = holds.then(|| self.status.causes_at_hook(Delay::Held, reason));
        self.status
            .note_causes(causes.unwrap_or_default(), self.now);
        self.note_blockage();
        self.warn_of_bypass(&verdict)?;
        self.save();
        self.set_conditions();
        if verdict.release {
            if let Some(it) = self.status.reattachment.as_ref().filter(|it| it.gave_up()) {
                let event = Event::warning("Release", &it.reason.to_string(), &it.message);
                self.writes.push(Write::OptionalEvent(event));
            }
            self.writes.push(Write::Release);
            return Ok(Next::Done);
        }
        if evidence.at_hook {
            self.announce_hold(&verdict);
        }
        self.warn_of_blockage()?;
        let reviews = [verdict.review_at, self.blockage_review_at()];
        Ok(Next::Review(reviews.into_iter().flatten().min()))
    }

    /// Where the hook expires, a machine that goes down in mid-hold was taken by its controller.
    fn note_expiry(&mut self, verdict: &Verdict) {
        let before = self.input.departure;
        let was_up = (before.clocks.held_since)
            .is_some_and(|held| verdict.clocks.down_since.is_none_or(|down| held < down));
        let went_down = verdict.release && verdict.reason == Reason::NodeDown && was_up;
        if self.status.hook_expires && before.is_holding() && went_down {
            self.status.outcome = None;
            self.status.end(Ending::HookExpired, self.now);
        }
    }

    /// Someone has deleted the VM, or its InfraMachine, while the hook was protecting something.
    fn warn_of_bypass(&mut self, verdict: &Verdict) -> Result<(), Request> {
        let bypassed = self.input.observed.surroundings.infrastructure != Infrastructure::Present
            && (self.status.remaining_volumes > 0
                || self.input.departure.phase == RecordedPhase::Held)
            && verdict.reason != Reason::Detached;
        if !bypassed || self.status.bypass_warned {
            return Ok(());
        }
        let note = format!("{INFRASTRUCTURE_DELETED} {}", self.status.message);
        if self.post(Event::warning("Hold", "InfrastructureDeleted", &note))? {
            self.status.bypass_warned = true;
            self.status.note(INFRASTRUCTURE_DELETED.into(), self.now);
        }
        Ok(())
    }

    fn announce_hold(&mut self, verdict: &Verdict) {
        let (reason, message) = match self.status.reattachment.as_ref() {
            Some(wait) if verdict.deferred => (wait.reason.to_string(), &wait.message),
            _ => (verdict.reason.to_string(), &self.status.message),
        };
        if !self.was_announced(&reason) {
            let grave = verdict.effect == Effect::Doubt || verdict.reason <= Reason::DrainSkipped;
            let event =
                Event::warning("Hold", &reason, message).warning_if(grave && !verdict.deferred);
            self.writes.push(Write::AnnounceHold(event));
        }
    }

    /// Whether the pass before held for this reason, and got as far as showing it. Posting an Event
    /// again does no harm, so this only saves a request and a line in the log.
    fn was_announced(&self, reason: &str) -> bool {
        let before = self.input.departure;
        let shown = match (self.input.conditions, self.input.observed.current_node()) {
            (ConditionTarget::Machine(_), _) => &self.input.machine.conditions,
            (ConditionTarget::Node, Some(node)) => &node.conditions,
            (ConditionTarget::Node, None) => return before.message == self.status.message,
        };
        let is_shown = |it: &Condition| {
            (shown.iter()).any(|old| (&old.reason, &old.message) == (&it.reason, &it.message))
        };
        before.is_holding()
            && before
                .hold()
                .is_some_and(|(held_for, _)| held_for == reason)
            && conditions(before).iter().all(is_shown)
    }
}

/// What cannot be read may name a volume at risk, so any verdict becomes a hold. Returns its message.
fn hold_for_lost_evidence(
    lost: LostEvidence<'_>,
    evidence: &Evidence,
    verdict: &mut Verdict,
) -> String {
    let LostEvidence { departure, field } = lost;
    let usual = verdict.message(evidence);
    if verdict.effect != Effect::Hold {
        (verdict.reason, verdict.effect) = (Reason::GuestUnknown, Effect::Hold);
    }
    (verdict.release, verdict.review_at) = (false, None);
    let headline = format!(
        "Held: this release of Unmoor cannot read {field} of Departure {departure}, which may name \
         volumes that no witness sees now. Run the release that wrote it; or check the volumes that \
         it names, then delete it to have the Machine judged afresh."
    );
    let lines: Vec<_> = [&*headline].into_iter().chain(bullets_of(&usual)).collect();
    lines.join("\n* ")
}
