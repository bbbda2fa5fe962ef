//! An agent that reports a simulated guest over a real stream, and redials when that ends.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use unmoor_proto::v1::{ReportRequest, Snapshot, agent_service_client::AgentServiceClient};

use super::{guest, oracle::Truth, plan::AgentFate};
use crate::{
    host::RUNTIME,
    node::Node,
    unmoor::credentials::{AUDIENCE, introduce},
    world::World,
};

const HEARTBEAT: Duration = Duration::from_secs(20);
const REDIAL: Duration = Duration::from_millis(500);

/// Dropping it ends it.
pub struct Agent {
    _task: AbortOnDropHandle<()>,
}

struct Script {
    endpoint: Endpoint,
    token: String,
    cluster: String,
    blank: Snapshot,
    fate: AgentFate,
    truth: watch::Receiver<Truth>,
    rescanned: Arc<AtomicBool>,
}

impl Agent {
    /// It sets `rescanned` once it gives a full answer to a request that finds nothing left.
    pub fn start(
        world: &World,
        node: &Node,
        fate: AgentFate,
        truth: watch::Receiver<Truth>,
        rescanned: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut script = Script {
            endpoint: world.coordinator.endpoint()?,
            token: node.agent_pod.token(AUDIENCE)?,
            cluster: world.cluster_id(),
            blank: node.empty_snapshot(),
            fate,
            truth,
            rescanned,
        };
        let task = RUNTIME.spawn(async move {
            loop {
                // Ending its streams is what the soak is for.
                script.converse().await.ok();
                sleep(REDIAL).await;
            }
        });
        Ok(Self {
            _task: AbortOnDropHandle::new(task),
        })
    }
}

impl Script {
    async fn converse(&mut self) -> Result<()> {
        let (reports, stream) = mpsc::unbounded_channel();
        let stream = UnboundedReceiverStream::new(stream);
        let request = introduce(stream, &self.cluster, &self.token)?;
        let mut client = AgentServiceClient::new(self.endpoint.connect().await?);
        let mut rescans = client.report(request).await?.into_inner();
        let mut answers_rescan_id = 0;
        loop {
            reports.send(ReportRequest {
                snapshot: Some(self.scan()),
                answers_rescan_id,
            })?;
            tokio::select! {
                rescan = rescans.message() => {
                    let rescan = rescan?.context("the stream ended")?;
                    if self.fate != AgentFate::Deaf {
                        answers_rescan_id = rescan.rescan_id;
                        let whole = self.fate != AgentFate::Blind;
                        let clear = self.truth.borrow().is_clear();
                        self.rescanned.fetch_or(whole && clear, Ordering::AcqRel);
                    }
                }
                changed = self.truth.changed() => changed?,
                () = sleep(HEARTBEAT) => {}
            }
        }
    }

    fn scan(&mut self) -> Snapshot {
        let mut snapshot = self.blank.clone();
        if self.fate == AgentFate::Blind {
            (snapshot.problems).push("reading /proc/77/mountinfo hung".into());
        }
        guest::show(&self.truth.borrow_and_update(), &mut snapshot);
        snapshot
    }
}
