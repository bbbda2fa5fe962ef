//! An agent that says whatever a test tells it to.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, bail};
use tokio::{sync::watch, task::JoinHandle};
use tokio_stream::wrappers::WatchStream;
use tonic::Status;
use unmoor_proto::v1::{ReportRequest, Snapshot, agent_service_client::AgentServiceClient};

use super::{Coordinator, credentials::introduce};
use crate::host::{
    RUNTIME,
    wait::{wait_for, wait_until},
};

const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(10);

/// One `Report` stream. It answers every rescan request with its current snapshot, and never
/// reconnects. Dropping it cuts the stream.
pub struct ScriptedAgent {
    stream: Arc<Stream>,
    task: JoinHandle<()>,
}

struct Stream {
    report: watch::Sender<ReportRequest>,
    accepted: AtomicBool,
    end: OnceLock<Status>,
}

impl ScriptedAgent {
    /// Dials as an agent of `cluster`, which is `NAMESPACE/NAME`.
    pub fn dial(
        coordinator: &Coordinator,
        cluster: &str,
        token: &str,
        snapshot: Snapshot,
    ) -> Result<Self> {
        let (report, reports) = watch::channel(ReportRequest {
            snapshot: Some(snapshot),
            ..Default::default()
        });
        let request = introduce(WatchStream::new(reports), cluster, token)?;
        let endpoint = coordinator.endpoint()?;
        let mut client = AgentServiceClient::new(RUNTIME.block_on(endpoint.connect())?);

        let stream = Arc::new(Stream {
            report,
            accepted: AtomicBool::default(),
            end: OnceLock::new(),
        });
        let shared = stream.clone();
        let task = RUNTIME.spawn(async move {
            let conversation = async {
                let mut rescans = client.report(request).await?.into_inner();
                shared.accepted.store(true, Ordering::Release);
                loop {
                    match tokio::time::timeout(HEARTBEAT, rescans.message()).await {
                        Ok(message) => {
                            let Some(rescan) = message? else {
                                return Ok(());
                            };
                            shared
                                .report
                                .send_modify(|r| r.answers_rescan_id = rescan.rescan_id);
                        }
                        Err(_) => shared.report.send_modify(|_| {}),
                    }
                }
            };
            let end = conversation.await.err().unwrap_or_else(|| Status::ok(""));
            shared.end.get_or_init(|| end);
        });
        Ok(Self { stream, task })
    }

    /// Sends a new snapshot, which also answers later rescans.
    pub fn report(&self, snapshot: Snapshot) {
        self.stream
            .report
            .send_modify(|report| report.snapshot = Some(snapshot));
    }

    /// Waits for the coordinator to take the stream. Fails if the stream has ended.
    pub fn wait_accepted(&self) -> Result<()> {
        wait_until("the stream to be accepted", || {
            match self.stream.end.get() {
                Some(status) => bail!("it ended with {status}"),
                None => Ok(self.stream.accepted.load(Ordering::Acquire)),
            }
        })
    }

    /// Waits for the coordinator to refuse or end the stream.
    pub fn wait_ended(&self) -> Result<Status> {
        wait_for("the stream to end", || Ok(self.stream.end.get().cloned()))
    }
}

impl Drop for ScriptedAgent {
    fn drop(&mut self) {
        self.task.abort();
    }
}
