//! When a paced drain ends, and Cluster API's own takes over.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Clocks, Evidence, Machine, Policy, Stage, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Handover {
    Done,
    Excluded,
    TimedOut,
    NodeDown,
    ClusterDeleting,
    OtherHook,
    Unreadable,
    Skipped,
    OptedOut,
}

impl Handover {
    /// Why the drain must end early, and when, unless something changes before that.
    pub fn next(
        machine: &Machine,
        evidence: &Evidence,
        policy: &Policy,
        clocks: &Clocks,
        other_hook_since: Option<Time>,
    ) -> Option<(Time, Self)> {
        let (drain, since) = (&machine.drain, clocks.paced_since);
        let at_once = |applies: bool| applies.then(Time::default);
        let doubted = |since: Time| since + policy.doubt_timeout;
        let ends = [
            (at_once(evidence.cluster_deleting), Self::ClusterDeleting),
            (at_once(drain.excluded), Self::Excluded),
            (
                at_once(machine.node.is_none() || machine.stage > Stage::Draining),
                Self::Skipped,
            ),
            (at_once(evidence.node_down.is_some()), Self::NodeDown),
            (
                since.zip(drain.timeout).map(|(since, limit)| since + limit),
                Self::TimedOut,
            ),
            // The other hook's owner may itself be waiting for Unmoor's hook to go.
            (other_hook_since.map(doubted), Self::OtherHook),
            (
                clocks
                    .silent_since
                    .map(|since| doubted(since).max(policy.settled_at)),
                Self::Unreadable,
            ),
        ];
        (ends.into_iter().filter_map(|(at, why)| Some((at?, why)))).min_by_key(|(at, _)| *at)
    }

    /// Pods with volumes may now be evicted all at once, and nobody asked for that.
    pub fn is_warning(self) -> bool {
        matches!(
            self,
            Self::TimedOut | Self::NodeDown | Self::OtherHook | Self::Unreadable
        )
    }

    pub fn note(self) -> String {
        let why = match self {
            Self::Done => "no pod with volumes is left to move",
            Self::Excluded => "the Machine is annotated to skip the drain",
            Self::TimedOut => "the Machine's drain timeout has passed",
            Self::NodeDown => "the Node is down",
            Self::ClusterDeleting => "the Cluster or its control plane is being deleted",
            Self::OtherHook => "another pre-drain hook has stayed for the whole doubt timeout",
            Self::Unreadable => "the clusters could not be read for the whole doubt timeout",
            Self::Skipped => "Cluster API does not drain this Machine",
            Self::OptedOut => "it was turned off",
        };
        format!("The paced drain hands over to Cluster API: {why}.")
    }
}
