//! A paced drain's decisions: which pod goes next, when it has moved, and when to hand over to
//! Cluster API. Pure, like the verdict, which judges each pod's volumes here too.
//!
//! ```text
//! Waiting ─evict─▶ Leaving ─verdict─▶ Arriving ─reattach wait─▶ Done
//! ```

mod handover;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use handover::Handover;
pub use report::Report;

use super::verdict::{Reason, Reattachment, Relocation, Wait, paragraph, verdict};
use crate::model::{Clocks, Evidence, Pod, Policy, Time, Treatment, Unreadable, Volume};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PacedDrain {
    /// The pods with volumes that were on the Node once it was cordoned.
    pub pods: Vec<Step>,
    /// Another pre-drain hook has been there since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_hook_since: Option<Time>,
    /// Why the rest of the drain is Cluster API's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handed_over: Option<Handover>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Step {
    /// NAMESPACE/NAME.
    pub name: String,
    pub uid: String,
    pub state: State,
    /// From its MachineDrainRule.
    pub order: i64,
    /// Its claims and inline volumes' handles, but for those that it left to another pod here.
    pub volumes: Vec<String>,
    /// The claims that its StatefulSet will ask for again, though perhaps only once another
    /// replica is ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub returns_for: Vec<String>,
    pub clocks: Clocks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Waiting,
    Leaving,
    Arriving,
    Done,
}

/// The pods to evict now.
#[derive(Debug, Default)]
pub struct Due<'a> {
    /// Those that need no free turn: they already hold one, or have no volume and a rule puts them first.
    pub at_once: Vec<&'a Pod>,
    pub in_turn: Vec<&'a Pod>,
}

impl Step {
    pub fn has(&self, volume: &Volume) -> bool {
        self.volumes.iter().any(|it| volume.id.goes_by(it))
    }

    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self.state, State::Leaving | State::Arriving)
    }

    /// A pod that never stops may stall its own Machine, but not every drain in the Cluster.
    fn terminate(&mut self, time_limit: Duration, now: Time, report: &mut Report) {
        self.clocks.resume(now);
        let (name, ends) = (
            &self.name,
            *self.clocks.paced_since.get_or_insert(now) + time_limit,
        );
        if now < ends {
            self.state = State::Leaving;
            report.culprits.push(format!("Pod {name} is terminating"));
            report.review(Some(ends));
        } else {
            self.state = State::Done;
            let advice = "* It is still terminating; check its finalizers, and kubelet's log";
            report.gives_up(name, "PodStuck", advice);
        }
    }

    fn pod<'a>(&self, pods: &'a [Pod]) -> Option<&'a Pod> {
        pods.iter().find(|pod| pod.uid == self.uid)
    }
}

/// In all of these, `pods` are those on the Node that have not finished.
impl PacedDrain {
    /// Adds pods to the list, but only until the first eviction. Otherwise a pod that tolerates the
    /// cordon would come back after each eviction, and the drain would never end.
    pub fn enrol(&mut self, pods: &[Pod]) {
        if self.pods.iter().any(|step| step.state != State::Waiting) {
            return;
        }
        for pod in pods.iter().filter(|pod| pod.has_volumes()) {
            if let Treatment::Evict(order) = pod.treatment
                && self.pods.iter().all(|step| step.uid != pod.uid)
            {
                self.pods.push(Step {
                    name: pod.name.clone(),
                    uid: pod.uid.clone(),
                    order,
                    volumes: pod.volumes().cloned().collect(),
                    returns_for: (pod.lasting_claims.iter().filter(|_| pod.in_stateful_set))
                        .cloned()
                        .collect(),
                    ..Step::default()
                });
            }
        }
        self.pods
            .sort_by(|a, b| (a.order, &a.name).cmp(&(b.order, &b.name)));
    }

    /// Moves on the pods that have gone and whose volumes the verdict lets go.
    pub fn leave(
        &mut self,
        pods: &[Pod],
        evidence: &Evidence,
        policy: &Policy,
        now: Time,
        report: &mut Report,
    ) {
        // A rule or label may have come since the list was made.
        self.pods.retain(|step| {
            let spared = |pod: &Pod| !pod.evicted && !matches!(pod.treatment, Treatment::Evict(_));
            !step.pod(pods).is_some_and(spared)
        });
        for step in &mut self.pods {
            match (step.state, step.pod(pods)) {
                (State::Arriving | State::Done, _) => continue,
                (_, Some(pod)) if !pod.evicted => continue,
                (_, Some(pod)) => {
                    step.terminate(pod.grace + policy.doubt_timeout, now, report);
                    continue;
                }
                (_, None) => step.state = State::Leaving,
            }
            (step.volumes).retain(|name| !pods.iter().flat_map(Pod::volumes).any(|it| it == name));
            let own = Evidence {
                at_hook: true,
                volumes: evidence
                    .volumes
                    .iter()
                    .filter(|it| step.has(it))
                    .cloned()
                    .collect(),
                ..evidence.clone()
            };
            let verdict = verdict(&own, policy, step.clocks, now);
            step.clocks = verdict.clocks;
            if !verdict.release {
                report.waits(&step.name, &verdict.message(&own));
                report.review(verdict.review_at);
                continue;
            }
            if verdict.reason != Reason::Detached {
                report.gives_up(
                    &step.name,
                    &verdict.reason.to_string(),
                    &verdict.message(&own),
                );
            }
            step.clocks.reattach_since = Some(now);
            step.state = match evidence.wait_excluded {
                Some(_) => State::Done,
                None => State::Arriving,
            };
        }
    }

    pub fn arriving(&self) -> impl Iterator<Item = &Step> {
        self.pods
            .iter()
            .filter(|step| step.state == State::Arriving)
    }

    /// Moves on the pods whose volumes are attached elsewhere, or have had their time.
    pub fn arrive(
        &mut self,
        relocations: Result<&[Relocation], &Unreadable>,
        limit: Duration,
        settled_at: Time,
        now: Time,
        report: &mut Report,
    ) {
        for step in self
            .pods
            .iter_mut()
            .filter(|step| step.state == State::Arriving)
        {
            step.clocks.resume(now);
            let expected = || format!("its StatefulSet has not made pod {} again yet", step.name);
            let expect = |it: &Relocation| Relocation {
                awaited: it
                    .awaited
                    .clone()
                    .or_else(|| step.returns_for.contains(&it.claim).then(expected)),
                ..it.clone()
            };
            let own: Result<Vec<_>, _> = relocations.map(|all| {
                (all.iter()
                    .filter(|it| step.volumes.contains(&it.claim))
                    .map(expect))
                .collect()
            });
            let wait = Wait {
                since: *step.clocks.reattach_since.get_or_insert(now),
                limit,
                settled_at,
            };
            let judged = Reattachment::judge(own.as_deref().map_err(|cause| *cause), wait, now);
            if judged.until.is_some() {
                report.waits(&step.name, &judged.message);
                report.review(judged.until);
                continue;
            }
            step.state = State::Done;
            if judged.gave_up() {
                report.gives_up(&step.name, &judged.reason.to_string(), &judged.message);
            }
        }
    }

    /// As in Cluster API's own drain, a pod goes only after all those of a lower order.
    pub fn due<'a>(&self, pods: &'a [Pod], report: &mut Report) -> Due<'a> {
        let mut due = Due::default();
        let open = || self.pods.iter().filter(|step| step.state != State::Done);
        let Some(order) = open().map(|step| step.order).min() else {
            return due;
        };
        let order_of = |pod: &Pod| match pod.treatment {
            _ if self.pods.iter().any(|step| step.uid == pod.uid) => None,
            Treatment::Skip => None,
            Treatment::WaitCompleted => Some(0),
            // It came too late for the list, and must not go without a turn.
            Treatment::Evict(_) if pod.has_volumes() => None,
            Treatment::Evict(order) => Some(order),
        };
        let first = pods
            .iter()
            .filter_map(order_of)
            .min()
            .filter(|it| *it < order);
        for pod in pods
            .iter()
            .filter(|pod| first.is_some() && order_of(pod) == first)
        {
            let must = match pod.treatment {
                Treatment::WaitCompleted => "complete",
                _ => "go",
            };
            due.at_once
                .extend((must == "go" && !pod.evicted).then_some(pod));
            (report.culprits).push(format!(
                "By the MachineDrainRules, pod {} must {must} first",
                pod.name
            ));
        }
        for step in open() {
            match (step.state, step.pod(pods).filter(|pod| !pod.evicted)) {
                (State::Leaving, Some(pod)) => due.at_once.push(pod),
                (State::Waiting, Some(pod)) if step.order == order && first.is_none() => {
                    due.in_turn.push(pod);
                }
                _ => {}
            }
        }
        due
    }

    pub fn set(&mut self, pod: &Pod, state: State) {
        for step in self.pods.iter_mut().filter(|step| step.uid == pod.uid) {
            step.state = state;
        }
    }

    /// The pods that take up a turn.
    pub fn under_way(&self) -> impl Iterator<Item = &Step> {
        (self.pods.iter()).filter(|step| self.handed_over.is_none() && step.is_under_way())
    }

    pub fn is_done(&self) -> bool {
        self.pods.iter().all(|step| step.state == State::Done)
    }

    pub fn message(&self, report: &Report) -> String {
        let done = self.pods.iter().filter(|step| step.state == State::Done);
        let headline = match self.pods.len() {
            0 => "Paced drain: no pod has been evicted yet.".into(),
            all => format!(
                "Paced drain: {} of {all} pods with volumes moved.",
                done.count()
            ),
        };
        paragraph(headline, report.culprits.clone())
    }
}
