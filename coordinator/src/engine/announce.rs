//! Saying what was decided: conditions and Events.

use super::{Engine, depart::Case};
use crate::{
    departure::{DepartureStatus, Stored},
    k8s::{self, events::Event},
    machines::{Condition, Dialect, Machine, Stage, writes},
    names,
    time::Time,
    verdict::{Effect, Reason, Verdict},
};

const INFRASTRUCTURE_DELETED: &str = "The infrastructure is being deleted despite Unmoor's hook.";

impl Engine {
    /// Shows the record's conditions, and returns the Machine as that leaves it.
    pub(super) async fn explain(
        &self,
        case: &Case<'_>,
        status: &DepartureStatus,
    ) -> Result<Machine, k8s::Error> {
        let machine = case.machine;
        let detached = (status.reason).map(|it| {
            Condition::new(
                names::CONDITION,
                it.status(),
                it.to_string(),
                &status.message,
            )
        });
        let reattached = status.reattachment.as_ref().map(|it| {
            let reason = format!("{:?}", it.reason);
            Condition::new(names::REATTACH_CONDITION, &it.status, reason, &it.message)
        });
        let wanted: Vec<Condition> = detached.into_iter().chain(reattached).collect();
        // The Departure says the same, so a condition with nowhere to go holds nothing up.
        let failure = match (machine.dialect, &case.inquiry.node) {
            (Dialect::Gardener, None) => None,
            (Dialect::Gardener, Some(node)) => {
                case.workload.set_conditions(node, &wanted).await.err()
            }
            _ => match writes::set_conditions(&self.api, machine, &wanted).await {
                // A Machine has room for only 32 conditions, for one.
                Err(error) if error.is_refusal() && !error.is_stale() => Some(error.to_string()),
                result => return result,
            },
        };
        if let Some(error) = failure {
            tracing::warn!(error, "going on without the condition");
        }
        Ok(machine.clone())
    }

    /// Posts the Event for a hold at the hook stage, unless the pass before has.
    pub(super) async fn announce_hold(
        &self,
        case: &Case<'_>,
        verdict: &Verdict,
        (before, status): (&DepartureStatus, &DepartureStatus),
    ) {
        let (reason, message) = match status.reattachment.as_ref().filter(|_| verdict.deferred) {
            Some(waiting) => (format!("{:?}", waiting.reason), &waiting.message),
            None => (verdict.reason.to_string(), &status.message),
        };
        let shown = match (case.machine.dialect, &case.inquiry.node) {
            (Dialect::Gardener, None) if before.message == status.message => return,
            (Dialect::Gardener, Some(node)) => &node.conditions,
            _ => &case.machine.conditions,
        };
        if !(shown.iter()).any(|old| old.reason == reason && old.message.starts_with("Held")) {
            tracing::info!(reason, explanation = message, "holding");
            let grave = verdict.effect == Effect::Doubt || verdict.reason <= Reason::DrainSkipped;
            self.tell(
                case.machine,
                (grave && !verdict.deferred, "Hold"),
                &reason,
                message,
            )
            .await;
        }
    }

    /// For Events that must not stand in a deletion's way. Returns whether it was posted.
    pub(super) async fn tell(
        &self,
        machine: &Machine,
        (warning, action): (bool, &str),
        reason: &str,
        note: &str,
    ) -> bool {
        let event = Event {
            warning,
            action,
            reason,
            note,
        };
        let posted = self.post(&machine.key, &machine.uid, &event).await;
        (posted.inspect_err(|error| tracing::warn!(%error, "cannot post an Event"))).is_ok()
    }

    pub(super) async fn warn_of_bypass(
        &self,
        machine: &Machine,
        status: &mut DepartureStatus,
        now: Time,
    ) {
        let warned = (status.timeline.iter()).any(|entry| entry.what == INFRASTRUCTURE_DELETED);
        let note = format!("{INFRASTRUCTURE_DELETED} {}", status.message);
        if !warned
            && self
                .tell(machine, (true, "Hold"), "InfrastructureDeleted", &note)
                .await
        {
            status.note(INFRASTRUCTURE_DELETED.into(), now);
        }
    }

    /// With no hook, all that can be done is to say that there would have been a hold.
    pub(super) async fn observe(
        &self,
        machine: &Machine,
        before: &Stored,
        status: &DepartureStatus,
    ) -> Result<(), k8s::Error> {
        if machine.stage < Stage::Hook || status.would_hold == before.status.would_hold {
            return Ok(());
        }
        let event = Event {
            warning: true,
            action: "Observe",
            reason: "WouldHaveHeld",
            note: &status.message,
        };
        self.post(&machine.key, &machine.uid, &event).await
    }
}
