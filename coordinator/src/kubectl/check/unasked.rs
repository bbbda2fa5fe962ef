//! The Nodes that `check` can say nothing about, and why. Pure.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use unmoor_core::model::Machine;
use unmoor_proto::v1::{Contact, Forecast};

use super::{findings::Subject, group::Group};
use crate::kubectl::query;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Cause {
    AgentUnreachable,
    AgentSilent,
    NoAgent,
    OutOfTime,
    NoForecast,
}

unmoor_core::public_names!(Cause {
    AgentUnreachable => "AgentUnreachable",
    AgentSilent => "AgentSilent",
    NoAgent => "NoAgent",
    OutOfTime => "OutOfTime",
    NoForecast => "NoForecast",
});

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unasked {
    pub reason: Cause,
    pub subject: Subject,
    pub message: String,
    pub next_step: &'static str,
    pub machines: Vec<String>,
    pub nodes: Vec<String>,
    pub clusters: Vec<String>,
}

/// One forecast for each Machine that has a Node. Where no coordinator gave one, it has no contact,
/// and says why if that is known.
pub fn complete_forecasts<'a>(
    machines: impl Iterator<Item = &'a Machine>,
    answer: Result<Vec<Forecast>, query::Error>,
) -> Vec<Forecast> {
    let cause = answer
        .as_ref()
        .err()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut given: HashMap<_, _> = (answer.unwrap_or_default().into_iter())
        .map(|it| ((it.namespace.clone(), it.machine.clone()), it))
        .collect();
    let forecasts = machines.filter_map(|machine| {
        let key = (machine.key.namespace.clone(), machine.key.name.clone());
        let node = machine.node.clone()?;
        Some(given.remove(&key).unwrap_or_else(|| Forecast {
            namespace: key.0,
            machine: key.1,
            cluster: machine.cluster.name.clone(),
            node,
            detail: cause.clone(),
            ..Forecast::default()
        }))
    });
    forecasts.collect()
}

pub fn all(forecasts: &[Forecast]) -> Vec<Unasked> {
    let mut groups: BTreeMap<Cause, Group<'_>> = BTreeMap::new();
    for forecast in forecasts {
        let cause = match forecast.contact() {
            Contact::Answered => continue,
            Contact::Unreachable => Cause::AgentUnreachable,
            Contact::Silent => Cause::AgentSilent,
            Contact::NoAgent => Cause::NoAgent,
            Contact::OutOfTime => Cause::OutOfTime,
            Contact::Unspecified => Cause::NoForecast,
        };
        groups
            .entry(cause)
            .or_default()
            .add(forecast, &forecast.detail);
    }
    (groups.iter().map(|(cause, group)| tell(*cause, group))).collect()
}

fn tell(reason: Cause, group: &Group<'_>) -> Unasked {
    let (what, next_step) = match reason {
        Cause::AgentUnreachable => (
            "The coordinator cannot hear the agent on",
            "Until it can, a deletion there waits for the doubt timeout. Check the agent's pod, \
             and kubelet if the way is a tunnel.",
        ),
        Cause::AgentSilent => (
            "No new snapshot came from the agent on",
            "Until one does, a deletion there waits for the doubt timeout. Read the agent's log.",
        ),
        Cause::NoAgent => ("No agent runs on", "Install it, unless those run Windows."),
        Cause::OutOfTime => (
            "Time ran out before an answer from",
            "Give a longer --timeout, or check one namespace at a time.",
        ),
        Cause::NoForecast => (
            "No coordinator answered for",
            "Check that one watches them, and is as new as this plugin.",
        ),
    };
    let message = match group.examples().as_str() {
        "" => format!("{what} {}.", group.which()),
        examples => format!("{what} {}: {examples}.", group.which()),
    };
    Unasked {
        reason,
        subject: group.subject(),
        message,
        next_step,
        machines: group.machines(),
        nodes: group.nodes(),
        clusters: group.clusters(),
    }
}
