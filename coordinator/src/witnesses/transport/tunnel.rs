//! The tunnel: the coordinator port-forwards to an agent's pod and serves `AgentService` on that
//! socket. The speaker is the node of the pod that was dialled.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::Either, stream};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use unmoor_core::model::Key;
use unmoor_proto::{
    text::printable,
    v1::{ReportRequest, agent_service_server::AgentService},
};

use super::service::{self, ResponseStream};
use crate::{
    Lock,
    k8s::{Api, FromObject, Kind},
    metrics::Metrics,
    witnesses::{
        guest::{Speaker, Tunnel},
        workload::{self, AgentPod, Destination, Workload},
    },
};

/// A tunnel closes this long after it was last wanted.
pub const LINGER: Duration = Duration::from_secs(45);
/// An agent that accepts the connection must open its stream within this time.
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);
const MIN_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(5);

/// Why a tunnel ended, or could not begin.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error(transparent)]
    Workload(#[from] workload::Error),
    #[error(transparent)]
    Api(#[from] crate::k8s::Error),
    #[error("DaemonSet {0} does not exist")]
    NoDaemonSet(Key),
    #[error("the Node is gone")]
    NodeGone,
    #[error("DaemonSet {0} has no running pod on the Node")]
    NoPod(Key),
    #[error("pod {0} was replaced")]
    PodReplaced(Key),
    #[error("the port-forward to pod {0} {1}")]
    Broken(Key, String),
    #[error("pod {0} did not speak on port {1}")]
    NoGreeting(Key, u16),
    #[error("the stream from pod {0} ended")]
    StreamEnded(Key),
    #[error("the stream from pod {0} failed")]
    StreamFailed(Key),
}

/// Opens a tunnel to the node's agent or keeps it open, unless that agent has dialled in.
/// `ahead` is how long it may be until the next call.
pub fn want(workload: &Arc<Workload>, node: &str, ahead: Duration, metrics: &Arc<Metrics>) {
    let until = Instant::now() + ahead + LINGER;
    open(workload, node, metrics, |tunnel| {
        tunnel.wanted_until = tunnel.wanted_until.max(until);
    });
}

/// Like [`want`], but only until the result is dropped. A look at a whole fleet would otherwise
/// leave a tunnel open to every node at once.
pub fn visit<'a>(
    workload: &'a Arc<Workload>,
    node: &'a str,
    metrics: &Arc<Metrics>,
) -> Option<Visit<'a>> {
    open(workload, node, metrics, |tunnel| {
        tunnel.visits += 1;
        Visit { workload, node }
    })
}

pub struct Visit<'a> {
    workload: &'a Workload,
    node: &'a str,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(tunnel) = self.workload.agents.tunnels.locked().get_mut(self.node) {
            tunnel.visits -= 1;
            tunnel.visit_ended.notify_one();
        }
    }
}

/// Lets `claim` say for how long the tunnel is needed, unless none is.
fn open<T>(
    workload: &Arc<Workload>,
    node: &str,
    metrics: &Arc<Metrics>,
    claim: impl FnOnce(&mut Tunnel) -> T,
) -> Option<T> {
    let destination = workload.tunnel.clone()?;
    let mut tunnels = workload.agents.tunnels.locked();
    if !tunnels.contains_key(node) && !workload.agents.is_connected(node) {
        let tunnel = Tunnel {
            wanted_until: Instant::now(),
            visits: 0,
            visit_ended: Arc::default(),
            failure: None,
        };
        tunnels.insert(node.to_owned(), tunnel);
        let task = keep(
            workload.clone(),
            node.to_owned(),
            destination,
            metrics.clone(),
        );
        tokio::spawn(workload.closed.clone().run_until_cancelled_owned(task));
    }
    tunnels.get_mut(node).map(claim)
}

async fn keep(workload: Arc<Workload>, node: String, to: Destination, metrics: Arc<Metrics>) {
    let agents = &workload.agents;
    let unwanted = async {
        loop {
            let next_look = {
                let mut tunnels = agents.tunnels.locked();
                match tunnels.get(&node) {
                    Some(it) if it.wanted_until > Instant::now() => {
                        Either::Left(sleep_until(it.wanted_until))
                    }
                    Some(it) if it.visits > 0 => {
                        Either::Right(it.visit_ended.clone().notified_owned())
                    }
                    _ => return drop(tunnels.remove(&node)),
                }
            };
            next_look.await;
        }
    };
    let attempts = async {
        let mut retry = MIN_RETRY;
        loop {
            let began = Instant::now();
            let (Ok(end) | Err(end)) = carry(&workload, &node, &to, &metrics).await;
            let cause = end.to_string();
            let news = (agents.tunnels.locked().get_mut(&node)).is_some_and(|tunnel| {
                tunnel.failure.replace(cause.clone()).as_ref() != Some(&cause)
            });
            if news {
                tracing::info!(cluster = %workload.cluster, node, cause, "no tunnel to the agent");
                agents.announce(&node);
            }
            if began.elapsed() > GREETING_TIMEOUT * 2 {
                retry = MIN_RETRY;
            }
            sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            // Every deletion ends so, long before its tunnel is no longer wanted.
            while matches!(end, End::NodeGone) && workload.node(&node).is_none() {
                sleep(MIN_RETRY).await;
            }
            retry = (retry * 2).min(MAX_RETRY);
        }
    };
    tokio::select! {
        () = unwanted => {}
        () = attempts => {}
    }
}

/// Carries one stream. Returns why it ended, or why it could not begin.
async fn carry(
    workload: &Arc<Workload>,
    node: &str,
    to: &Destination,
    metrics: &Arc<Metrics>,
) -> Result<End, End> {
    let api = workload.api()?;
    let (pod, speaker) = find_agent(workload, &api, node, &to.daemon_set).await?;
    let mut forward = api.port_forward(&pod.key, to.port).await?;
    // A port-forward goes by name, which another pod could have taken meanwhile.
    let again = api.get(&Kind::pods(), &pod.key).await?;
    if again.is_none_or(|again| AgentPod::from_object(&again).uid != pod.uid) {
        return Err(End::PodReplaced(pod.key.clone()));
    }

    let tunnelled = Tunnelled {
        workload: workload.clone(),
        metrics: metrics.clone(),
        speaker,
        opened: CancellationToken::new(),
        ended: CancellationToken::new(),
        closed: workload.closed.child_token(),
    };
    // The session goes with its tunnel, so that the next visit does not count on it.
    let _closing = tunnelled.closed.clone().drop_guard();
    let (opened, ended) = (tunnelled.opened.clone(), tunnelled.ended.clone());
    let incoming = stream::iter(forward.take_stream().map(Ok::<_, std::io::Error>));
    let serve = (service::server().add_service(service::limited(tunnelled)))
        .serve_with_incoming(incoming.chain(stream::pending()));
    let ungreeted = async {
        sleep(GREETING_TIMEOUT).await;
        if opened.is_cancelled() {
            std::future::pending::<()>().await;
        }
    };
    let pod = pod.key.clone();
    Ok(tokio::select! {
        biased;
        cause = forward.broken() => End::Broken(pod, printable(&cause, 300)),
        () = ended.cancelled() => End::StreamEnded(pod),
        () = ungreeted => End::NoGreeting(pod, to.port),
        _ = serve => End::StreamFailed(pod),
    })
}

/// The pod on this node that the agent's own DaemonSet controls.
async fn find_agent(
    workload: &Workload,
    api: &Api,
    node: &str,
    daemon_set: &Key,
) -> Result<(Arc<AgentPod>, Speaker), End> {
    let (daemon_sets, nodes) = (Kind::daemon_sets(), Kind::nodes());
    let key = Key::global(node);
    let found = futures::try_join!(api.get(&daemon_sets, daemon_set), api.get(&nodes, &key));
    let (owner, found) = found?;
    let owner = (owner.and_then(|owner| owner.metadata.uid))
        .ok_or_else(|| End::NoDaemonSet(daemon_set.clone()))?;
    let node_uid = (found.and_then(|node| node.metadata.uid)).ok_or(End::NodeGone)?;
    let pod = (workload.agent_pods(node).into_iter())
        .find(|pod| pod.controller_uid == owner)
        .ok_or_else(|| End::NoPod(daemon_set.clone()))?;
    let node = node.to_owned();
    Ok((pod, Speaker { node, node_uid }))
}

struct Tunnelled {
    workload: Arc<Workload>,
    metrics: Arc<Metrics>,
    speaker: Speaker,
    opened: CancellationToken,
    ended: CancellationToken,
    closed: CancellationToken,
}

#[tonic::async_trait]
impl AgentService for Tunnelled {
    type ReportStream = ResponseStream;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<ResponseStream>, Status> {
        self.opened.cancel();
        Ok(service::start(
            self.workload.clone(),
            self.closed.clone(),
            self.speaker.clone(),
            request.into_inner(),
            self.metrics.clone(),
            self.ended.clone().drop_guard(),
        ))
    }
}
