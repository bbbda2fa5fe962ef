//! `ForecastWaits`: asks the agents of running Machines for a snapshot, a few at a time.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};
use unmoor_core::{
    decide::obstacles,
    model::{Machine, slim::decode},
};
use unmoor_proto::{
    text::printable,
    v1::{self, Contact, Snapshot},
};

use crate::{
    engine::Engine,
    k8s::{Kind, pods::ControllerSpec},
    witnesses::{transport::tunnel, workload::Workload},
};

/// Over all requests. It leaves room in a workload cluster's queue for the reads behind a verdict.
pub const MAX_AT_ONCE: usize = 16;
/// As long as a deletion gives an agent to answer.
const RESCAN_TIMEOUT: Duration = Duration::from_secs(10);
/// Every stream ends within an hour, so one that ends during a rescan is tried once more.
const ATTEMPTS: usize = 2;

/// Why there is no snapshot.
type Silence = (Contact, String);

/// One forecast for each of these Machines that is running and has a Node, in their order.
pub async fn all(
    engine: &Engine,
    turns: &Semaphore,
    machines: Vec<Arc<Machine>>,
    time_limit: Duration,
) -> Vec<v1::Forecast> {
    let deadline = Instant::now() + time_limit;
    let asked: Vec<_> = (machines.iter().enumerate())
        .map(|(at, machine)| async move {
            let forecast = Box::pin(one(engine, turns, machine, deadline)).await?;
            Some((at, forecast))
        })
        .collect();
    // Unordered, or one slow node would keep the others from their turns.
    let answers = stream::iter(asked).buffer_unordered(MAX_AT_ONCE);
    let mut answers: Vec<_> = answers.filter_map(std::future::ready).collect().await;
    answers.sort_by_key(|(at, _)| *at);
    answers.into_iter().map(|(_, forecast)| forecast).collect()
}

async fn one(
    engine: &Engine,
    turns: &Semaphore,
    machine: &Machine,
    deadline: Instant,
) -> Option<v1::Forecast> {
    let node = (machine.node.as_ref()).filter(|_| machine.deleted_at.is_none())?;
    let workload = engine.workloads.get(&machine.cluster)?;
    let visit = async {
        let _turn = turns.acquire().await;
        let _tunnel = tunnel::visit(&workload, node, &engine.metrics);
        let snapshot = ask(&workload, machine, node).await?;
        // The evidence reads the stream, so the tunnel must still be open.
        let heard = engine.survey(machine, false).await;
        let troubled = !(snapshot.problems.is_empty() && snapshot.warnings.is_empty());
        let unprivileged = troubled && is_unprivileged(engine, &workload).await;
        Ok((snapshot, heard.unwrap_or_default(), unprivileged))
    };
    let out_of_time = || Err((Contact::OutOfTime, String::new()));
    let visited = match workload.sync_error() {
        Some(cause) => Err((Contact::Unreachable, cause.to_string())),
        None if workload.is_windows(node) || !workload.has_agent(node) => {
            Err((Contact::NoAgent, String::new()))
        }
        None if Instant::now() >= deadline => out_of_time(),
        None => (timeout_at(deadline, visit).await).unwrap_or_else(|_| out_of_time()),
    };
    let mut forecast = v1::Forecast {
        namespace: machine.key.namespace.clone(),
        machine: machine.key.name.clone(),
        cluster: machine.cluster.name.clone(),
        node: node.clone(),
        ..v1::Forecast::default()
    };
    let volumes = match visited {
        Ok((snapshot, (said, volumes), unprivileged)) => {
            forecast.set_contact(Contact::Answered);
            forecast.obstacles = obstacles::in_guest(&snapshot, &said.guest, &volumes);
            forecast.agent_unprivileged = unprivileged;
            volumes
        }
        Err((contact, detail)) => {
            forecast.set_contact(contact);
            forecast.detail = printable(&detail, 400);
            // Kubernetes still knows which drivers attach volumes there.
            engine.survey(machine, false).await.unwrap_or_default().1
        }
    };
    (forecast.obstacles).extend(obstacles::assumptions(&volumes, &engine.settings.risks()));
    Some(forecast)
}

async fn ask(workload: &Workload, machine: &Machine, node: &str) -> Result<Arc<Snapshot>, Silence> {
    for _ in 0..ATTEMPTS {
        workload.agents.reconnected(node).await;
        let node_match = workload.cached_node(machine, node);
        let (session, _) = (workload.agents.witness(machine, node, &node_match))
            .map_err(|silence| (Contact::Unreachable, silence.detail))?;
        match timeout(RESCAN_TIMEOUT, session.rescan()).await {
            Ok(Some(snapshot)) => return Ok(snapshot),
            Ok(None) => {}
            Err(_) => return Err((Contact::Silent, String::new())),
        }
    }
    Err((Contact::Unreachable, "its stream keeps ending".into()))
}

/// This only improves advice, so a failed read is a no.
async fn is_unprivileged(engine: &Engine, workload: &Workload) -> bool {
    // The charts give the DaemonSet the name of its ServiceAccount.
    let by_account = &engine.settings.agent_service_account;
    let key = (workload.tunnel.as_ref()).map_or(by_account, |to| &to.daemon_set);
    let Ok(api) = workload.api() else {
        return false;
    };
    let kind = Kind::daemon_sets();
    let Ok(Some(set)) = api.get(&kind, key).await else {
        return false;
    };
    let spec: ControllerSpec = decode(&set.data["spec"]);
    (spec.template.spec.containers.iter()).all(|it| !it.security_context.privileged)
}
