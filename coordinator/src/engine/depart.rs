//! A deleting Machine: judge it, then write the Departure, the condition and the hook, in that
//! order. Each write may be the last before a crash, and the next pass starts from the top.

use std::time::Duration;

use tokio::time::Instant;

use super::{Engine, Next, clocks, inquiry::Inquiry, unread};
use crate::{
    departure::{DepartureStatus, Ending, Phase, Stored},
    k8s,
    machines::{Cluster, Infrastructure, Machine, Mode, writes},
    paced::Handover,
    time::Time,
    verdict::{Clocks, Evidence, Policy, Reason, Verdict, verdict},
    workload::Workload,
};

/// Pods, the InfraMachine and whatever a watch has lost wake nothing, so a timer does.
const RECHECK: Duration = Duration::from_secs(5);
/// With many deletions under way that timer slows down, so that together they make this many passes.
const RECHECKS_PER_SECOND: u32 = 10;
/// A Cluster that is being deleted may never answer again, so it gets only a few tries.
const TEARDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long a workload API server may fail before that counts as its answer.
const HICCUP: Duration = Duration::from_secs(10);

/// All that one pass knows.
pub(super) struct Case<'a> {
    pub machine: &'a Machine,
    pub cluster: &'a Cluster,
    pub workload: &'a Workload,
    pub inquiry: &'a Inquiry,
    pub policy: Policy,
    pub now: Time,
    recheck: Duration,
}

impl Case<'_> {
    /// When to look again, given when a clock next matters.
    pub fn next(&self, review_at: Option<Time>) -> Option<Duration> {
        let review = review_at.map(|at| at.since(Time::now()));
        let look = self.inquiry.next_look.map(|at| at - Instant::now());
        [review, look, Some(self.recheck)]
            .into_iter()
            .flatten()
            .min()
    }
}

impl Engine {
    pub(super) async fn depart(&self, machine: &Machine, cluster: &Cluster) -> Next {
        if machine.paused || cluster.paused {
            return self.pause(machine).await;
        }
        let hooked = machine.is_hooked();
        if machine.skip || cluster.mode == Mode::Off || (hooked && cluster.mode == Mode::Observe) {
            return self.opt_out(machine).await;
        }
        if !hooked && machine.is_paced() {
            // Removing the one hook that the docs name must be enough.
            writes::unhook(&self.api, machine).await?;
            return Ok(Some(Duration::ZERO));
        }
        let mut record = self.departures.load_or_begin(machine).await?;
        if record.status.hooked && !hooked {
            self.conclude(&mut record, Phase::Released).await?;
            return Ok(None);
        }
        if !hooked && record.status.outcome.is_some() {
            self.departures.settle(&machine.key, &machine.uid).await?;
            return Ok(None);
        }
        let Some(workload) = self.workloads.of(cluster) else {
            // The Cluster's watch has yet to deliver what the live read showed.
            return Ok(Some(RECHECK));
        };

        let asking = self.inquire_at_home((machine, cluster), workload, &mut record);
        let (workload, inquiry) = Box::pin(asking).await;
        let machine = &match &inquiry.cloud_scope {
            Some(scope) if machine.cloud_scope.is_none() => {
                writes::pin_scope(&self.api, machine, scope).await?
            }
            _ => machine.clone(),
        };
        let mut status = record.status.clone();
        let (evidence, now) = (&inquiry.evidence, self.now_for(&mut record, &mut status));
        let clocks = clocks::wound(status.clocks, machine, evidence, now);
        let case = Case {
            machine,
            cluster,
            workload: &workload,
            inquiry: &inquiry,
            policy: self.policy(machine, evidence, &clocks),
            now,
            // Machines that were deleted together must not come due together.
            recheck: RECHECK.max(self.recheck_spread().mul_f64(0.5 + fastrand::f64())),
        };
        let verdict = verdict(evidence, &case.policy, clocks, now);
        self.metrics.count_silences(&evidence.said);
        status.boot_id.clone_from(&inquiry.boot_id);
        if let Some(node) = &machine.node {
            record.spec.node.clone_from(node);
            if workload.trouble().is_none() {
                status.follow(
                    node,
                    &evidence.volumes,
                    |pv| workload.attachments_of(pv),
                    now,
                );
            }
        }
        if machine.is_paced() {
            Box::pin(self.pace(&case, verdict, &mut record, status)).await
        } else {
            self.act(&case, verdict, &mut record, status).await
        }
    }

    async fn act(
        &self,
        case: &Case<'_>,
        mut verdict: Verdict,
        record: &mut Stored,
        mut status: DepartureStatus,
    ) -> Next {
        let (machine, evidence, now) = (case.machine, &case.inquiry.evidence, case.now);
        let (hooked, before) = (machine.is_hooked(), record.status.clone());
        if let Some(drain) = &mut status.paced_drain {
            drain.handed_over.get_or_insert(Handover::OptedOut);
        }
        let unread = unread::hold(record, evidence, &mut verdict, hooked);
        if hooked {
            status.reattachment =
                (self.await_reattach(case, &mut verdict, status.reattachment.take())).await;
        }
        let message = unread.unwrap_or_else(|| verdict.message(evidence));
        status.record(evidence, &verdict, message, hooked, now);
        if let Some(it) = status.reattachment.as_ref().filter(|it| {
            before
                .reattachment
                .as_ref()
                .is_none_or(|old| old.reason != it.reason)
        }) {
            status.note(
                format!("{:?}: {}", it.reason, it.message.replace("\n*", "")),
                now,
            );
        }
        let bypassed = hooked
            && case.inquiry.infrastructure != Infrastructure::Present
            && (status.remaining_volumes > 0 || before.phase == Phase::Held)
            && verdict.reason != Reason::Detached;
        if bypassed {
            self.warn_of_bypass(machine, &mut status, now).await;
        }
        if !hooked {
            self.observe(machine, record, &status).await?;
        }
        self.save_moves(record, status).await?;
        if hooked {
            let explained = self.explain(case, &record.status).await?;
            if verdict.release {
                self.release(&explained, record).await?;
                return Ok(None);
            }
            if evidence.at_hook {
                self.announce_hold(case, &verdict, (&before, &record.status))
                    .await;
            }
        }
        Ok(case.next(verdict.review_at))
    }

    async fn release(&self, machine: &Machine, record: &mut Stored) -> Result<(), k8s::Error> {
        if let Some(it) = record
            .status
            .reattachment
            .as_ref()
            .filter(|it| it.gave_up())
        {
            self.tell(
                machine,
                (true, "Release"),
                &format!("{:?}", it.reason),
                &it.message,
            )
            .await;
        }
        let unhooked = writes::unhook(&self.api, machine).await;
        if let Some(error) = unhooked.as_ref().err().filter(|error| !error.is_stale()) {
            let note = format!("Unmoor cannot remove its hook, and keeps trying: {error}");
            self.tell(machine, (true, "Hold"), "ReleaseFailed", &note)
                .await;
        }
        unhooked?;
        self.conclude(record, Phase::Released).await
    }

    /// How far apart one Machine's rechecks must be on average.
    pub(super) fn recheck_spread(&self) -> Duration {
        let deletions = u32::try_from(self.departures.working()).unwrap_or(u32::MAX);
        Duration::from_secs(1) / RECHECKS_PER_SECOND * deletions
    }

    fn policy(&self, machine: &Machine, evidence: &Evidence, clocks: &Clocks) -> Policy {
        let mut grace = self.settings.reconnect_grace();
        // A clock that ran out on good evidence is not cashed in on one failed read.
        let hiccup = HICCUP.min(self.settings.doubt_timeout);
        let mut hiccup_ends = clocks.silent_since.map(|since| since + hiccup);
        if evidence.cluster_deleting {
            (grace, hiccup_ends) = (grace.min(TEARDOWN_GRACE), None);
        }
        Policy {
            doubt_timeout: self.settings.doubt_timeout,
            hold_timeout: self.settings.hold_timeout,
            detach_timeout: machine.detach_timeout,
            settled_at: (self.started() + grace).max(hiccup_ends.unwrap_or_default()),
        }
    }

    /// Stops the clocks, and leaves the Machine alone.
    async fn pause(&self, machine: &Machine) -> Next {
        let found = self.departures.load(&machine.key, &machine.uid).await?;
        if let Some(mut record) = found.filter(|record| !record.status.is_over()) {
            let mut status = record.status.clone();
            let now = self.now_for(&mut record, &mut status);
            status.pause(now);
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
        writes::unhook(&self.api, machine).await?;
        if let Some(record) = &mut open {
            self.conclude(record, Phase::Released).await?;
        }
        Ok(None)
    }
}
