//! A `Report` stream that does nothing by itself, for tests of the protocol.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use unmoor_proto::{
    CLUSTER_METADATA,
    v1::{ReportRequest, Snapshot, agent_service_client::AgentServiceClient},
};
use unmoor_tests::{
    host::{RUNTIME, lock, wait::wait_for},
    unmoor::Coordinator,
};

use super::Scene;

/// Opens a connection, trusting only this CA.
pub fn connect(coordinator: &Coordinator, ca: &str) -> Result<Channel> {
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
    let endpoint = Endpoint::from_shared(coordinator.url())?.tls_config(tls)?;
    Ok(RUNTIME.block_on(endpoint.connect())?)
}

#[derive(Clone, Default)]
struct Heard {
    accepted: bool,
    rescan_id: u64,
    end: Option<Status>,
}

/// Dropping it cuts the stream.
pub struct RawStream {
    reports: mpsc::Sender<ReportRequest>,
    heard: Arc<Mutex<Heard>>,
    _task: AbortOnDropHandle<()>,
}

impl RawStream {
    /// An accepted stream of the scene's node, on a connection of its own.
    pub fn dial(scene: &Scene) -> Result<Self> {
        let channel = connect(scene.coordinator, &scene.coordinator.certificate.ca)?;
        let line = Self::open(&channel, &scene.world.cluster_id(), &scene.token()?)?;
        line.wait_accepted()?;
        Ok(line)
    }

    pub fn open(channel: &Channel, cluster: &str, token: &str) -> Result<Self> {
        let (reports, outgoing) = mpsc::channel(1);
        let mut request = Request::new(ReceiverStream::new(outgoing));
        let metadata = request.metadata_mut();
        metadata.insert("authorization", format!("Bearer {token}").parse()?);
        metadata.insert(CLUSTER_METADATA, cluster.parse()?);
        let mut client = AgentServiceClient::new(channel.clone());
        let heard = Arc::<Mutex<Heard>>::default();
        let notes = heard.clone();
        let task = RUNTIME.spawn(async move {
            let listen = async {
                let mut rescans = client.report(request).await?.into_inner();
                lock(&notes).accepted = true;
                while let Some(rescan) = rescans.message().await? {
                    lock(&notes).rescan_id = rescan.rescan_id;
                }
                Ok(())
            };
            let end = listen.await.err().unwrap_or_else(|| Status::ok(""));
            lock(&notes).end = Some(end);
        });
        Ok(Self {
            reports,
            heard,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Returns false once the stream has ended.
    pub fn send(&self, snapshot: &Snapshot, answers_rescan_id: u64) -> bool {
        let report = ReportRequest {
            snapshot: Some(snapshot.clone()),
            answers_rescan_id,
        };
        lock(&self.heard).end.is_none() && self.reports.blocking_send(report).is_ok()
    }

    pub fn is_open(&self) -> bool {
        let heard = lock(&self.heard);
        heard.accepted && heard.end.is_none()
    }

    /// The newest rescan request, or 0.
    pub fn rescan_id(&self) -> u64 {
        lock(&self.heard).rescan_id
    }

    fn wait<T>(&self, what: &str, probe: impl Fn(&Heard) -> Option<T>) -> Result<T> {
        wait_for(what, || {
            let heard = lock(&self.heard).clone();
            match (probe(&heard), heard.end) {
                (None, Some(status)) => bail!("the stream ended with {status}"),
                (found, _) => Ok(found),
            }
        })
    }

    pub fn wait_accepted(&self) -> Result<()> {
        self.wait("the stream to be accepted", |h| h.accepted.then_some(()))
    }

    /// Waits for a rescan request later than this one.
    pub fn wait_rescan_after(&self, id: u64) -> Result<u64> {
        self.wait("a rescan request", |h| {
            Some(h.rescan_id).filter(|new| *new > id)
        })
    }

    pub fn wait_ended(&self) -> Result<Status> {
        self.wait("the stream to end", |heard| heard.end.clone())
    }

    /// Answers every rescan request with this snapshot until `done`.
    pub fn answer_until(&self, snapshot: &Snapshot, done: impl Fn() -> bool) -> Result<()> {
        let answered = std::cell::Cell::new(0);
        self.wait("an answer to have its effect", |heard| {
            if answered.replace(heard.rescan_id) != heard.rescan_id {
                self.send(snapshot, heard.rescan_id);
            }
            done().then_some(())
        })
    }
}
