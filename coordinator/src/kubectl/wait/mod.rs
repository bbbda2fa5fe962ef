//! `wait`: the second half of `kubectl drain`. It succeeds only once every witness that it can reach
//! says that the Node's volumes have left.

mod report;

use std::time::Duration;

use clap::Args;
use tokio::time::{Instant, sleep_until, timeout_at};
use unmoor_core::model::{Key, drivers::RiskList};
use unmoor_proto::v1::{CheckNodeRequest, CheckNodeResponse};

use self::report::{Progress, Report};
use super::{
    Error,
    cli::{Format, Invalid, name, object, qualified},
    fleet::Fleet,
    query,
    screen::{self, YELLOW},
};
use crate::{
    engine::{NodeCheck, check_node},
    flags,
    query::node::answer,
    witnesses::transport::direct::Direct,
};

const POLL: Duration = Duration::from_secs(2);

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// node/NAME, or NAME
    #[arg(value_name = "NODE", value_parser = node)]
    node: String,
    /// When to give up; 0s looks once
    #[arg(long, env = "UNMOOR_WAIT_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = time_limit, hide_env = true)]
    timeout: Duration,
    /// Ask the coordinator about a Node of this Cluster [default: the context's own cluster]
    #[arg(long, env = "UNMOOR_CLUSTER", value_name = "[NAMESPACE/]NAME", value_parser = qualified, hide_env = true)]
    cluster: Option<Key>,
    /// The agents, where no coordinator is asked
    #[arg(long, alias = "agent-daemonset", env = "UNMOOR_AGENT_DAEMON_SET", value_name = "NAMESPACE/NAME", default_value = "unmoor-system/unmoor-agent", value_parser = object, hide_env = true)]
    agent_daemon_set: Key,
}

fn node(text: &str) -> Result<String, Invalid> {
    match text.split_once('/') {
        None => name(text),
        Some(("node" | "nodes" | "no", rest)) => name(rest),
        Some(_) => Err(flags::Error::Expected("node/NAME").into()),
    }
}

fn time_limit(text: &str) -> Result<Duration, flags::Error> {
    match humantime::parse_duration(text)? {
        Duration::ZERO => Ok(Duration::ZERO),
        _ => flags::positive(text),
    }
}

/// False if the time ran out.
pub async fn run(fleet: &Fleet, options: &Options, format: Format) -> Result<bool, Error> {
    let (began, mut progress) = (Instant::now(), Progress::new());
    let deadline = began + options.timeout;
    let mut witnesses = Witnesses {
        fleet,
        options,
        direct: None,
        has_cloud: false,
    };
    // A mistake in the command shows here, and is no reason to wait.
    let mut said = Box::pin(witnesses.ask(Vec::new())).await?;
    if !said.cordoned {
        let text = "the Node is not cordoned, so new pods can bring volumes to it.";
        screen::aside("warning: ", YELLOW, text);
    }
    while !said.clear && Instant::now() < deadline {
        progress.show(&said, began.elapsed());
        sleep_until(deadline.min(Instant::now() + POLL)).await;
        match timeout_at(deadline, Box::pin(witnesses.ask(said.memory.clone()))).await {
            Ok(Ok(answer)) => said = answer,
            Ok(Err(error)) => said.obstacles = vec![format!("Cannot tell: {error}")],
            Err(_) => break,
        }
    }
    progress.erase();
    let report = Report::new(&options.node, said, began.elapsed());
    match format {
        Format::Data(encoding) => screen::data(encoding, "Wait", &report)?,
        Format::Text => report.render().print()?,
    }
    Ok(report.clear)
}

struct Witnesses<'a> {
    fleet: &'a Fleet,
    options: &'a Options,
    /// Opened when it is first needed.
    direct: Option<Direct>,
    /// A coordinator has asked the cloud, so nothing less will do from now on.
    has_cloud: bool,
}

impl Witnesses<'_> {
    async fn ask(&mut self, memory: Vec<u8>) -> Result<CheckNodeResponse, Error> {
        let fleet = self.fleet;
        if let Some(cluster) = &self.options.cluster {
            return self.ask_coordinator(fleet.locate(cluster), memory).await;
        }
        // The drain may have just evicted the cluster's own coordinator.
        if let Some(cluster) = fleet.own_cluster() {
            match self.ask_coordinator(cluster, memory.clone()).await {
                Err(error) if self.has_cloud => return Err(error),
                Err(error @ (Error::Query(_) | Error::Unwatched(_))) if self.direct.is_none() => {
                    let text = format!("asking with no coordinator, and so no cloud: {error}");
                    screen::aside("warning: ", YELLOW, &text);
                }
                Err(Error::Query(_) | Error::Unwatched(_)) => {}
                answer => return answer.inspect(|it| self.has_cloud |= it.asked_cloud),
            }
        }
        self.ask_directly(&memory).await
    }

    async fn ask_coordinator(
        &self,
        cluster: Key,
        memory: Vec<u8>,
    ) -> Result<CheckNodeResponse, Error> {
        let request = CheckNodeRequest {
            namespace: cluster.namespace.clone(),
            cluster: cluster.name.clone(),
            node: self.options.node.clone(),
            memory,
        };
        let answer = query::check_node(self.fleet, &request).await?;
        (answer.ok_or(Error::Unwatched(cluster))?).ok_or(Error::NoNode(request.node))
    }

    async fn ask_directly(&mut self, memory: &[u8]) -> Result<CheckNodeResponse, Error> {
        let (options, api) = (self.options, self.fleet.api.clone());
        let direct = match self.direct.take() {
            Some(direct) => direct,
            None => Direct::open(api, &options.agent_daemon_set).await?,
        };
        let direct = self.direct.insert(direct);
        if let Some(cause) = &direct.no_agents {
            return Err(Error::NoAgents(cause.to_string()));
        }
        let check = NodeCheck {
            workload: &direct.workload,
            cloud: None,
            risks: RiskList {
                profiles: direct.profiles.clone(),
                ..RiskList::default()
            },
            metrics: &direct.metrics,
        };
        let checked = check_node(check, &options.node, None, memory).await;
        (checked.map(answer)).ok_or_else(|| Error::NoNode(options.node.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_named_as_for_kubectl() {
        for good in ["a.b", "node/a.b", "nodes/a.b", "no/a.b"] {
            assert_eq!(node(good), Ok("a.b".into()));
        }
        for bad in ["", "node/", "pod/a", "node/a/b", "/a"] {
            assert!(node(bad).is_err(), "{bad}");
        }
    }
}
