//! A paced drain's reads and writes. A pod's turn is stored before the pod is evicted, so that a
//! crash cannot forget a volume that is away.

use std::{mem::take, sync::Arc};

use super::{Engine, Next, Wake, depart::Case};
use crate::{
    departure::{DepartureStatus, Stored},
    k8s,
    machines::{Machine, Pace, writes},
    names,
    paced::{Handover, PacedDrain, Report, State},
    verdict::Verdict,
    workload::objects::Pod,
};

impl Engine {
    /// One pass over a deleting Machine that still has the pre-drain hook.
    pub(super) async fn pace(
        &self,
        case: &Case<'_>,
        mut verdict: Verdict,
        record: &mut Stored,
        mut status: DepartureStatus,
    ) -> Next {
        let (machine, evidence, now) = (case.machine, &case.inquiry.evidence, case.now);
        let mut drain = status.paced_drain.take().unwrap_or_default();
        let taken = drain.under_way().count();
        if machine.drain.due {
            verdict.clocks.paced_since.get_or_insert(now);
        }
        let obstructed = machine.drain.due && machine.drain.other_hook.is_some();
        drain.other_hook_since = obstructed.then(|| drain.other_hook_since.unwrap_or(now));
        let clocks = (&verdict.clocks, drain.other_hook_since);
        let end = Handover::next(machine, evidence, &case.policy, clocks);
        drain.handed_over = (drain.handed_over)
            .or((case.cluster.pace == Pace::Off).then_some(Handover::OptedOut))
            .or(end.filter(|(at, _)| now >= *at).map(|(_, why)| why));
        let mut report = Report::default();
        status.hooked = true;
        if drain.handed_over.is_none() && machine.drain.due {
            let pods = self.advance(case, &mut drain, &mut report).await;
            // A failed save keeps what `advance` changed, which would then not be reported again.
            self.publish(case, &mut report, &mut status).await;
            self.evict(case, &pods, &mut drain, (record, &mut status), &mut report)
                .await?;
        }

        self.publish(case, &mut report, &mut status).await;
        if !evidence.at_hook {
            status.record(evidence, &verdict, drain.message(&report), true, now);
        }
        let (handed_over, freed) = (drain.handed_over, drain.under_way().count() < taken);
        if let Some(why) = handed_over {
            status.note_once(why.note(), now);
        }
        status.paced_drain = Some(drain);
        self.save_moves(record, status).await?;
        if freed {
            for other in self.pacing_beside(machine) {
                self.waker.wake(Wake::Machine(other.key.clone()));
            }
        }
        let Some(why) = handed_over else {
            self.explain(case, &record.status).await?;
            report.review(end.map(|(at, _)| at));
            return Ok(case.next(report.review_at));
        };
        let (tone, note) = ((why.is_mishap(), "Drain"), why.note());
        self.tell(machine, tone, "PacedDrainEnded", &note).await;
        writes::annotate(&self.api, machine, &[names::HOOK], None).await?;
        Ok(case.next(None))
    }

    /// Takes the report's notes to the timeline and its warnings to Events.
    async fn publish(&self, case: &Case<'_>, report: &mut Report, status: &mut DepartureStatus) {
        for note in take(&mut report.notes) {
            status.note(note, case.now);
        }
        for (reason, note) in take(&mut report.warnings) {
            self.tell(case.machine, (true, "Drain"), &reason, &note)
                .await;
        }
    }

    /// Moves on the pods that are under way. Returns the Node's pods, if any may be evicted.
    async fn advance(
        &self,
        case: &Case<'_>,
        drain: &mut PacedDrain,
        report: &mut Report,
    ) -> Vec<Pod> {
        let (inquiry, now) = (case.inquiry, case.now);
        let obstacle = match (&case.machine.drain.other_hook, &inquiry.node, &inquiry.pods) {
            (Some(hook), ..) => format!("Pre-drain hook {hook} has yet to go"),
            (_, Some(node), Some(pods)) if node.cordoned => {
                let pods: Vec<Pod> = pods.iter().filter(|pod| !pod.finished).cloned().collect();
                drain.enrol(&pods);
                drain.leave(&pods, (&inquiry.evidence, &case.policy), now, report);
                let found = case
                    .travellers(|it| drain.arriving().any(|step| step.has(it)))
                    .await;
                let wait = (self.reattach_limit(case.cluster), case.policy.settled_at);
                drain.arrive(found.as_deref().map_err(String::as_str), wait, now, report);
                drain.handed_over = drain.is_done().then_some(Handover::Done);
                return pods;
            }
            (_, Some(node), Some(_)) => match case.workload.cordon(node).await {
                Ok(()) => return Vec::new(),
                Err(error) => format!("The Node must be cordoned first: {error}"),
            },
            _ => format!(
                "Kubernetes unknown: {}",
                inquiry.evidence.said.kubernetes.detail
            ),
        };
        report.culprits.push(obstacle);
        Vec::new()
    }

    async fn evict(
        &self,
        case: &Case<'_>,
        pods: &[Pod],
        drain: &mut PacedDrain,
        (record, status): (&mut Stored, &mut DepartureStatus),
        report: &mut Report,
    ) -> Result<(), k8s::Error> {
        let (workload, due) = (case.workload, drain.due(pods, report));
        let mut chosen = due.at_once;
        let mut lock = None;
        if !due.in_turn.is_empty() {
            lock = Some(workload.turns.lock().await);
            let others = self.turns_beside(case.machine);
            let free = case.cluster.pace.turns().saturating_sub(others.len());
            let mut refused = None;
            for pod in due.in_turn {
                if drain.under_way().count() >= free {
                    report.culprits.extend(others);
                    break;
                }
                // A pod that its budget protects must not take the turn of one that could go.
                match workload.evict(pod, true).await {
                    Ok(()) => {
                        drain.set(pod, State::Leaving);
                        chosen.push(pod);
                    }
                    Err(error) => {
                        report.culprits.push(refusal(&error));
                        refused.get_or_insert(pod);
                    }
                }
            }
            // Operators such as KubeVirt and Strimzi refuse an eviction and then move the pod
            // themselves, but not for a dry run. Once the pod is terminating, it has a turn.
            if let Some(pod) = refused.filter(|_| drain.under_way().count() < free)
                && workload.evict(pod, false).await.is_ok()
            {
                drain.set(pod, State::Leaving);
            }
        }
        // A turn from an earlier pass may be only in the working copy.
        if (lock.is_some() || !chosen.is_empty()) && drain.under_way().count() > 0 {
            status.paced_drain = Some(drain.clone());
            self.save_moves(record, status.clone()).await?;
        }
        drop(lock);
        for pod in chosen {
            match workload.evict(pod, false).await {
                Ok(()) => report
                    .notes
                    .push(format!("The paced drain evicted pod {}.", pod.name)),
                Err(error) => {
                    report.culprits.push(refusal(&error));
                    // With no answer, the eviction may yet happen.
                    if error.is_refusal() || error.code == 429 {
                        drain.set(pod, State::Waiting);
                    }
                }
            }
        }
        Ok(())
    }

    fn pacing_beside(&self, machine: &Machine) -> impl Iterator<Item = Arc<Machine>> {
        let all = self
            .machines
            .indexed(&Machine::cluster_index(&machine.cluster));
        (all.into_iter())
            .filter(|it| it.deleted_at.is_some() && it.is_paced() && it.uid != machine.uid)
    }

    /// One line for each turn that another Machine of the Cluster has.
    fn turns_beside(&self, machine: &Machine) -> Vec<String> {
        let mut turns = Vec::new();
        for other in self.pacing_beside(machine) {
            let records = self.departures.known(&other.key);
            let own = records.iter().filter(|it| it.spec.machine_uid == other.uid);
            let steps = own
                .flat_map(|it| &it.status.paced_drain)
                .flat_map(PacedDrain::under_way);
            let (name, paused) = (
                &other.key.name,
                if other.paused {
                    ", which is paused,"
                } else {
                    ""
                },
            );
            turns.extend(
                steps.map(|step| {
                    format!("Pod {} of Machine {name}{paused} has the turn", step.name)
                }),
            );
        }
        turns
    }
}

fn refusal(error: &k8s::Error) -> String {
    format!("Unmoor {error}")
}
