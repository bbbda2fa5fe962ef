//! A deleting Machine: judge it, then write the Departure, the condition and the hook, in that
//! order. Each write may be the last before a crash, and the next pass starts from the top.

use std::time::Duration;

use tokio::time::Instant;

use super::{Engine, Next};
use crate::{
    capi::{Cluster, Machine, Mode, Stage, surroundings::Infrastructure, writes},
    departure::{DepartureStatus, Ending, Phase, Stored},
    k8s::{self, events::Event},
    time::Time,
    verdict::{Clocks, Effect, Evidence, Finding, Policy, Reason, Verdict, verdict},
};

/// Pods, the InfraMachine and whatever a watch has lost wake nothing, so a timer does.
const RECHECK: Duration = Duration::from_secs(5);
/// A Cluster that is being deleted may never answer again, so it gets only a few tries.
const TEARDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long a workload API server may fail before that counts as its answer.
const HICCUP: Duration = Duration::from_secs(10);
const INFRASTRUCTURE_DELETED: &str = "The infrastructure is being deleted despite Unmoor's hook.";

impl Engine {
    pub(super) async fn depart(&self, machine: &Machine, cluster: &Cluster) -> Next {
        if machine.paused || cluster.paused {
            return self.pause(machine).await;
        }
        let hooked = machine.hook.is_some();
        if machine.skip || cluster.mode == Mode::Off || (hooked && cluster.mode == Mode::Observe) {
            return self.opt_out(machine).await;
        }
        let mut record = self.departures.load_or_begin(machine).await?;
        if record.status.hooked && !hooked {
            self.conclude(&mut record, Phase::Released).await?;
            return Ok(None);
        }
        if !hooked && record.status.outcome.is_some() {
            return Ok(None);
        }
        let Some(workload) = self.workloads.of(cluster) else {
            // The Cluster's watch has yet to deliver what the live read showed.
            return Ok(Some(RECHECK));
        };

        let mut status = record.status.clone();
        let inquiry = self.inquire(machine, cluster, &workload, &status).await;
        let machine = &match inquiry
            .cloud_scope
            .filter(|_| machine.cloud_scope.is_none())
        {
            Some(scope) => writes::pin_scope(&self.api, machine, &scope).await?,
            None => machine.clone(),
        };
        let (evidence, now) = (&inquiry.evidence, Time::now());
        let clocks = clocks(&status, machine, evidence, now);
        let verdict = verdict(
            evidence,
            &self.policy(machine, evidence, &clocks),
            clocks,
            now,
        );
        self.metrics.count_silences(&evidence.said);
        status.record(evidence, &verdict, hooked, now);
        status.boot_id = inquiry.boot_id;
        if let Some(node) = &machine.node {
            record.spec.node.clone_from(node);
        }
        let bypassed = hooked
            && inquiry.infrastructure != Infrastructure::Present
            && (status.remaining_volumes > 0 || record.status.phase == Phase::Held)
            && verdict.reason != Reason::Detached;
        if bypassed {
            self.warn_of_bypass(machine, &mut status, now).await;
        }
        if !hooked {
            self.observe(machine, &record, &status).await?;
        }
        self.departures.save(&mut record, status).await?;

        if hooked && self.act(machine, evidence, &verdict, &record).await? {
            self.conclude(&mut record, Phase::Released).await?;
            return Ok(None);
        }
        let review = verdict.review_at.map(|at| at.since(Time::now()));
        let look = inquiry.next_look.map(|at| at - Instant::now());
        Ok([review, look, Some(RECHECK)].into_iter().flatten().min())
    }

    /// Explains the verdict on the Machine, and returns whether the hook came off.
    async fn act(
        &self,
        machine: &Machine,
        evidence: &Evidence,
        verdict: &Verdict,
        record: &Stored,
    ) -> Result<bool, k8s::Error> {
        let (reason, message) = (verdict.reason, &record.status.message);
        let explained = match writes::set_condition(&self.api, machine, reason, message).await {
            // A Machine has room for only 32 conditions, for one. The Departure says the same.
            Err(error) if error.is_refusal() && !error.is_stale() => {
                tracing::warn!(%error, "going on without the condition");
                machine.clone()
            }
            result => result?,
        };
        if verdict.release {
            let unhooked = writes::annotate(&self.api, &explained, false, None).await;
            if let Some(error) = unhooked.as_ref().err().filter(|error| !error.is_stale()) {
                let note = format!("Unmoor cannot remove its hook, and keeps trying: {error}");
                self.warn(machine, "ReleaseFailed", &note).await;
            }
            return unhooked.map(|_| true);
        }
        let said_before = (machine.condition.as_ref())
            .is_some_and(|old| old.reason == reason.to_string() && old.message.starts_with("Held"));
        if evidence.at_hook && !said_before {
            tracing::info!(%reason, explanation = message, "holding");
            let event = Event {
                warning: verdict.effect == Effect::Doubt || reason <= Reason::DrainSkipped,
                action: "Hold",
                reason: &reason.to_string(),
                note: message,
            };
            self.try_to_post(machine, &event).await;
        }
        Ok(false)
    }

    /// For Events that must not stand in a deletion's way. Returns whether it was posted.
    async fn try_to_post(&self, machine: &Machine, event: &Event<'_>) -> bool {
        let posted = self.post(&machine.key, &machine.uid, event).await;
        posted
            .inspect_err(|error| tracing::warn!(%error, "cannot post an Event"))
            .is_ok()
    }

    async fn warn(&self, machine: &Machine, reason: &str, note: &str) -> bool {
        let event = Event {
            warning: true,
            action: "Hold",
            reason,
            note,
        };
        self.try_to_post(machine, &event).await
    }

    fn policy(&self, machine: &Machine, evidence: &Evidence, clocks: &Clocks) -> Policy {
        let mut grace = self.settings.reconnect_grace();
        // A clock that ran out on good evidence is not cashed in on one failed read.
        let hiccup = HICCUP.min(self.settings.doubt_timeout);
        let mut hiccup_ends = clocks.silent_since.map(|since| since + hiccup);
        if evidence.cluster_deleting {
            (grace, hiccup_ends) = (grace.min(TEARDOWN_GRACE), None);
        }
        let active_since = self.active_since.get().copied().unwrap_or_else(Time::now);
        Policy {
            doubt_timeout: self.settings.doubt_timeout,
            hold_timeout: self.settings.hold_timeout,
            detach_timeout: machine.detach_timeout,
            settled_at: (active_since + grace).max(hiccup_ends.unwrap_or_default()),
        }
    }

    /// Stops the clocks, and leaves the Machine alone.
    async fn pause(&self, machine: &Machine) -> Next {
        let found = self.departures.load(&machine.key, &machine.uid).await?;
        if let Some(mut record) = found.filter(|record| !record.status.is_over()) {
            let mut status = record.status.clone();
            status.clocks.pause(Time::now());
            status.note("Paused; the clocks are stopped.".into(), Time::now());
            self.departures.save(&mut record, status).await?;
        }
        Ok(Some(RECHECK * 6))
    }

    /// Takes the hook off a deleting Machine that is no longer Unmoor's to hold.
    pub(super) async fn opt_out(&self, machine: &Machine) -> Next {
        let found = self.departures.load(&machine.key, &machine.uid).await?;
        let mut open = found.filter(|record| !record.status.is_over());
        if let Some(record) = &mut open {
            let mut status = record.status.clone();
            status.end(Ending::OptedOut, Time::now());
            self.departures.save(record, status).await?;
        }
        writes::annotate(&self.api, machine, false, None).await?;
        if let Some(record) = &mut open {
            self.conclude(record, Phase::Released).await?;
        }
        Ok(None)
    }

    async fn warn_of_bypass(&self, machine: &Machine, status: &mut DepartureStatus, now: Time) {
        let warned = (status.timeline.iter()).any(|entry| entry.what == INFRASTRUCTURE_DELETED);
        let note = format!("{INFRASTRUCTURE_DELETED} {}", status.message);
        if !warned && self.warn(machine, "InfrastructureDeleted", &note).await {
            status.note(INFRASTRUCTURE_DELETED.into(), now);
        }
    }

    /// With no hook, all that can be done is to say that there would have been a hold.
    async fn observe(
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

fn clocks(status: &DepartureStatus, machine: &Machine, evidence: &Evidence, now: Time) -> Clocks {
    let mut clocks = status.clocks;
    let silent = evidence.said.kubernetes.finding == Finding::Unknown;
    clocks.silent_since = silent.then(|| clocks.silent_since.unwrap_or(now));
    clocks.detach_wait_since = clocks.detach_wait_since.or(machine.detach_wait_since);
    // A pause that began and ended while no coordinator ran shows only in Cluster API's condition.
    clocks.doubt_since = (clocks.doubt_since).max(clocks.doubt_since.and(machine.unpaused_at));
    clocks
}
