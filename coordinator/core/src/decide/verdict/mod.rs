//! The decision: `verdict(evidence, policy, clocks, now)`. No I/O, and no clock but `now`.
//!
//! `rows` judges each volume and the machine itself, this module sums the rulings up and runs the
//! clocks, and `message` puts the result into words. `docs/verdict.md` has the table.
//! `reattach` is the wait that can follow.

mod message;
#[cfg(test)]
mod model_check;
mod reattach;
mod rows;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use message::{bullet, bullets_of, cut_off_warning, label, next_step, paragraph, some_of};
pub use reattach::{Arrival, Reattachment, Relocation, Wait};

use crate::model::{Clocks, Evidence, Finding, Policy, Time, Vm};

/// The condition's reason, gravest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Reason {
    DataAtRisk,
    DrainSkipped,
    InUseInGuest,
    StillAttached,
    TimedOut,
    ClusterDeleting,
    NodeDown,
    NotDrained,
    Leftovers,
    CloudUnknown,
    GuestUnknown,
    NoNode,
    AwaitingHookStage,
    Detached,
}

crate::public_names!(Reason {
    DataAtRisk => "DataAtRisk",
    DrainSkipped => "DrainSkipped",
    InUseInGuest => "InUseInGuest",
    StillAttached => "StillAttached",
    TimedOut => "TimedOut",
    ClusterDeleting => "ClusterDeleting",
    NodeDown => "NodeDown",
    NotDrained => "NotDrained",
    Leftovers => "Leftovers",
    CloudUnknown => "CloudUnknown",
    GuestUnknown => "GuestUnknown",
    NoNode => "NoNode",
    AwaitingHookStage => "AwaitingHookStage",
    Detached => "Detached",
});

impl Reason {
    /// The condition status that goes with it.
    pub fn status(self) -> &'static str {
        match self {
            Self::Detached => "True",
            Self::CloudUnknown | Self::GuestUnknown | Self::NoNode | Self::AwaitingHookStage => {
                "Unknown"
            }
            _ => "False",
        }
    }
}

/// What a ruling does to the hook, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    Hold,
    /// Release after the doubt timeout.
    Doubt,
    Release,
}

/// The row that one volume, or the machine itself, falls in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ruling {
    pub reason: Reason,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The gravest reason of any ruling.
    pub reason: Reason,
    /// The strongest effect of any ruling.
    pub effect: Effect,
    /// The hook may go now.
    pub release: bool,
    /// Only the wait for reattachment keeps the hook.
    pub deferred: bool,
    pub machine: Ruling,
    /// One for each of the evidence's volumes, in order.
    pub volumes: Vec<Ruling>,
    /// To be stored, and passed to the next decision.
    pub clocks: Clocks,
    /// When a clock next changes the verdict, if the evidence stays as it is.
    pub review_at: Option<Time>,
}

impl Verdict {
    /// When a hold will end if the evidence stays as it is, as far as that can be promised.
    pub fn held_until(&self) -> Option<Time> {
        let holds = !self.release && !self.deferred;
        (self.review_at).filter(|_| holds && self.reason != Reason::DataAtRisk)
    }

    /// The gravest reason among the rulings that keep the hook, if any does.
    pub fn reason_to_wait(&self) -> Reason {
        let rulings = self.volumes.iter().chain([&self.machine]);
        let waiting = rulings.filter(|it| it.effect != Effect::Release);
        // Doubt that no ruling has comes from a risk that only the silent cloud could tell of.
        let unknown_risk = (self.effect == Effect::Doubt).then_some(Reason::CloudUnknown);
        (waiting.map(|it| it.reason).min().or(unknown_risk)).unwrap_or(self.reason)
    }

    /// Puts a release off for the wait for reattachment.
    pub fn defer(&mut self, until: Time) {
        (self.release, self.deferred, self.review_at) = (false, true, Some(until));
    }
}

pub fn verdict(evidence: &Evidence, policy: &Policy, mut clocks: Clocks, now: Time) -> Verdict {
    clocks.resume(now);
    clocks.held_since = evidence.at_hook.then(|| clocks.held_since.unwrap_or(now));

    // A clock that ran out while the coordinator was away waits for the witnesses to come back.
    let silent = evidence.said.any(|finding| finding == Finding::Unknown);
    let ends = |at: Time| {
        if silent {
            at.max(policy.settled_at)
        } else {
            at
        }
    };
    let timeout_at = timeout_at(policy, &clocks).map(ends);
    let timed_out = timeout_at.is_some_and(|at| now >= at);

    let machine = rows::judge_machine(evidence, timed_out);
    let volumes: Vec<Ruling> = (evidence.volumes.iter())
        .map(|volume| rows::judge_volume(volume, evidence, timed_out))
        .collect();
    let reason = (volumes.iter().map(|ruling| ruling.reason)).fold(machine.reason, Ord::min);
    let mut effect = (volumes.iter().map(|ruling| ruling.effect)).fold(machine.effect, Ord::min);
    if rows::risk_is_unknown(evidence) {
        effect = effect.min(Effect::Doubt);
    }

    clocks.doubt_since = (effect == Effect::Doubt).then(|| clocks.doubt_since.unwrap_or(now));
    // With the taint, the wait is for detaches that have only just been allowed.
    let counts = policy.counts_downtime && !evidence.out_of_service;
    let down_since = (clocks.down_since).filter(|_| counts && !rows::risk_is_unknown(evidence));
    let doubt_ends = (clocks.doubt_since)
        .map(|since| down_since.map_or(since, |down| down.min(since)))
        .map(|since| ends(since + policy.doubt_timeout));
    // While Kubernetes is unknown there may be a volume at risk that no witness has listed yet, so
    // even an immediate release waits until the witnesses have had time to reconnect.
    let blind = evidence.node.is_some() && evidence.said.kubernetes.finding == Finding::Unknown;
    let only_for_silence = reason == Reason::NodeDown
        && (evidence.vm, evidence.wait_excluded) == (Vm::MayBeRunning, None);
    let release_at = match effect {
        Effect::Hold => None,
        Effect::Doubt => doubt_ends,
        Effect::Release if blind || only_for_silence => Some(policy.settled_at),
        Effect::Release => Some(now),
    };
    let release = release_at.is_some_and(|at| now >= at);
    let review_at = ([timeout_at, release_at].into_iter().flatten())
        .filter(|at| *at > now)
        .min();
    Verdict {
        reason,
        effect,
        release,
        deferred: false,
        machine,
        volumes,
        clocks,
        review_at,
    }
}

fn timeout_at(policy: &Policy, clocks: &Clocks) -> Option<Time> {
    let held = clocks.held_since?;
    let waiting = clocks.detach_wait_since.unwrap_or(held);
    let limits = [
        policy.hold_timeout.map(|limit| held + limit),
        policy.detach_timeout.map(|limit| waiting + limit),
    ];
    limits.into_iter().flatten().min()
}
