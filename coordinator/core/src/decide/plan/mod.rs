//! From what one pass observed to what it writes: [`plan`].
//!
//! Some decisions need a reply first, such as whether a pod's budget allows its eviction. The plan
//! then ends in a [`Request`]. The engine makes the writes so far, adds the reply to [`Replies`] and
//! calls [`plan`] again with the same input. That plan has only the writes that follow the reply.
//!
//! `lifecycle` has the smaller decisions: which hooks a running Machine gets, whether a deletion is
//! judged at all, and how its record is closed.

mod blocked;
mod drain;
mod hindsight;
mod hold;
pub mod lifecycle;
mod observation;
mod reattach;
#[cfg(test)]
mod tests;
mod unhooked;
mod writes;

use std::time::Duration;

pub use observation::Observation;
pub use writes::{EvictionError, Next, Plan, Replies, Request, Write};

use super::{departure::DepartureStatus, paced::Handover};
use crate::{
    decide::verdict::verdict,
    model::{
        Clocks, Cluster, Condition, ConditionTarget, Event, Evidence, Key, Machine, Policy,
        Settings, Time, Timeouts, names,
    },
};

/// A Cluster that is being deleted may never answer again, so its witnesses get little time.
const TEARDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long a workload API server may fail before a clock that has run out is acted on anyway.
const OUTAGE_GRACE: Duration = Duration::from_secs(10);

/// Everything that one pass over a deleting Machine decides on.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub machine: &'a Machine,
    pub cluster: &'a Cluster,
    pub observed: &'a Observation,
    /// The Departure's status as the last pass left it.
    pub departure: &'a DepartureStatus,
    pub lost: Option<LostEvidence<'a>>,
    pub conditions: ConditionTarget,
    /// The flags, which the Cluster and the Machine may overrule.
    pub timeouts: Timeouts,
    pub times: Times,
}

impl<'a> Input<'a> {
    fn settings(&self) -> Settings<'a> {
        let (machine, cluster) = (self.machine, self.cluster);
        Settings { machine, cluster }
    }
}

/// A field of a Departure that may hold evidence, and that this release cannot read.
#[derive(Clone, Copy)]
pub struct LostEvidence<'a> {
    pub departure: &'a Key,
    pub field: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub now: Time,
    /// When this coordinator began to decide.
    pub started: Time,
    /// By how many milliseconds the time of day has stepped since the Departure was stored.
    pub step: i64,
}

pub fn plan(input: &Input<'_>, replies: &Replies) -> Plan {
    let Input {
        machine, observed, ..
    } = *input;
    let now = input.times.now;
    let mut evidence = observed.evidence(machine, input.cluster);
    let mut status = input.departure.clone();
    status.step_clocks(input.times.step, now);
    status.settings = input.settings().describe(Some(input.timeouts));
    status.hook_expires |= machine.hook_expires && machine.is_hooked();
    let mut clocks = status.clocks_for(machine, &evidence, now);
    clocks.down_since = observed.down_since(machine, clocks.down_since, now);
    status.answered_while_down |= clocks.down_since.is_some() && observed.has_agent;
    let losing_vm = machine.is_losing_vm(observed.surroundings);
    if !machine.is_hooked() {
        hindsight::correct(input, &clocks, &mut evidence);
    }
    let policy = Policy {
        counts_downtime: !status.answered_while_down,
        ..policy(input, &evidence, &clocks)
    };
    let verdict = verdict(&evidence, &policy, clocks, now);

    let mut writes = Vec::new();
    if let Some(node) = observed.view.own_node() {
        status.boot_id.clone_from(&node.boot_id);
        if evidence.out_of_service && !node.out_of_service {
            writes.push(Write::TaintOutOfService(Box::new(node.clone())));
        }
    }
    let new_scope = (observed.cloud.pin()).filter(|_| machine.cloud_scope.is_none() && !losing_vm);
    writes.extend(new_scope.map(Write::PinScope));
    if let Some((node, attachments)) = machine.node.as_ref().zip(observed.attachments.as_ref()) {
        status.follow(node, &evidence.volumes, attachments, now);
    }

    let mut planner = Planner {
        input,
        replies,
        evidence: &evidence,
        policy,
        now,
        status,
        writes,
    };
    let next = if machine.is_paced() {
        planner.paced_drain(verdict)
    } else {
        if let Some(drain) = &mut planner.status.paced_drain {
            drain.handed_over.get_or_insert(Handover::OptedOut);
        }
        if machine.is_hooked() {
            planner.hold_or_release(verdict)
        } else {
            planner.only_record(&verdict)
        }
    };
    Plan {
        writes: planner.writes,
        next: next.unwrap_or_else(Next::Ask),
    }
}

fn policy(input: &Input<'_>, evidence: &Evidence, clocks: &Clocks) -> Policy {
    let timeouts = input.settings().timeouts(input.timeouts);
    let mut grace = timeouts.reconnect_grace;
    // One failed read must not turn an expired clock into a release.
    let outage = OUTAGE_GRACE.min(timeouts.doubt);
    let mut outage_ends = clocks.silent_since.map(|since| since + outage);
    if evidence.cluster_deleting {
        (grace, outage_ends) = (grace.min(TEARDOWN_GRACE), None);
    }
    Policy {
        doubt_timeout: timeouts.doubt,
        hold_timeout: timeouts.hold,
        detach_timeout: input.machine.detach_timeout,
        settled_at: (input.times.started + grace).max(outage_ends.unwrap_or_default()),
        counts_downtime: false,
    }
}

/// A plan in the making.
struct Planner<'a> {
    input: &'a Input<'a>,
    replies: &'a Replies,
    evidence: &'a Evidence,
    policy: Policy,
    now: Time,
    /// The Departure's next status.
    status: DepartureStatus,
    writes: Vec<Write>,
}

impl Planner<'_> {
    /// Ends the plan with `request` unless it has its reply. If it has, the writes before it were
    /// made in an earlier round, and are dropped.
    fn ask<T>(&mut self, reply: Option<T>, request: Request) -> Result<T, Request> {
        let reply = reply.ok_or(request)?;
        self.writes.clear();
        Ok(reply)
    }

    /// Posts an Event after the writes so far, and says whether that worked.
    fn post(&mut self, event: Event) -> Result<bool, Request> {
        let reply = self.replies.posted.get(&event.reason).copied();
        self.ask(reply, Request::Post(Box::new(event)))
    }

    fn save(&mut self) {
        (self.writes).push(Write::SaveDeparture(Box::new(self.status.clone())));
    }

    /// Shows the Departure's verdict as conditions. With no Node to put them on, it stands alone.
    fn set_conditions(&mut self) {
        let wanted = conditions(&self.status);
        self.writes.extend(match self.input.conditions {
            ConditionTarget::Machine(path) => Some(Write::SetMachineConditions { path, wanted }),
            ConditionTarget::Node => (self.input.observed.current_node())
                .map(|node| Write::SetNodeConditions(Box::new(node.clone()), wanted)),
        });
    }
}

fn conditions(status: &DepartureStatus) -> Vec<Condition> {
    let detached = (status.reason).map(|it| {
        Condition::new(
            names::CONDITION,
            it.status(),
            it.to_string(),
            &status.message,
        )
    });
    let reattached = status.reattachment.as_ref().map(|it| {
        let reason = it.reason.to_string();
        Condition::new(names::REATTACH_CONDITION, &it.status, reason, &it.message)
    });
    detached.into_iter().chain(reattached).collect()
}
