//! The agent's side of the stream, against a scripted coordinator.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, Sender},
    },
};

use anyhow::{Context, Result};
use tokio::{net::TcpListener, sync::mpsc as queue, time::timeout};
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::{
    Request, Response, Status, Streaming,
    metadata::MetadataMap,
    transport::{Identity, Server, ServerTlsConfig},
};
use unmoor_proto::v1::{
    ReportRequest, ReportResponse, Snapshot, UseState,
    agent_service_server::{AgentService, AgentServiceServer},
};
use unmoor_tests::{
    host::{RUNTIME, pki::ServingCertificate, wait::DEADLINE},
    vm::Shell,
};

use crate::node::{Node, POD_CAPABILITIES, SYSTEM_UUID};

type Answer = Result<ReportResponse, Status>;

pub struct Stream {
    metadata: MetadataMap,
    first: Option<ReportRequest>,
    reports: Streaming<ReportRequest>,
    requests: queue::UnboundedSender<Answer>,
    asked: u64,
}

struct Service(Sender<Stream>);

#[tonic::async_trait]
impl AgentService for Service {
    type ReportStream = UnboundedReceiverStream<Answer>;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let (metadata, _, mut reports) = request.into_parts();
        // An agent that waited for the response headers would wait for ever.
        let first = reports.message().await?;
        let (requests, outgoing) = queue::unbounded_channel();
        let stream = Stream {
            metadata,
            first,
            reports,
            requests,
            asked: 0,
        };
        self.0
            .send(stream)
            .map_err(|_| Status::unavailable("standby"))?;
        Ok(Response::new(outgoing.into()))
    }
}

pub struct Coordinator {
    streams: Receiver<Stream>,
    agent: String,
}

impl Coordinator {
    /// Also starts the node's agent, with only a pod's capabilities.
    pub fn start(node: &Node) -> Result<Self> {
        let certificate = ServingCertificate::create(&node.directory)?;
        let (cert, key) = (
            fs::read(certificate.cert_file)?,
            fs::read(certificate.key_file)?,
        );
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(cert, key));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (address, (accepted, streams)) = (listener.local_addr()?, mpsc::channel());
        let service = AgentServiceServer::new(Service(accepted));
        let server = Server::builder().tls_config(tls)?.add_service(service);
        RUNTIME.spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
        let agent = node.sh(&format!(
            "cd /var/lib; echo '{}' >ca; echo first >token
            (
                {POD_CAPABILITIES} unmoor-agent run --coordinator https://{address} --ca-file ca \
                    --token-file token --cluster team/prod >log 2>&1 &
                echo $! >pid; wait $!; echo status $? >>log
            ) &
            await test -s pid; cat pid",
            certificate.ca
        ))?;
        Ok(Self { streams, agent })
    }

    pub fn accept(&self) -> Result<Stream> {
        self.streams
            .recv_timeout(DEADLINE)
            .context("the agent did not connect")
    }
}

impl Stream {
    fn next(&mut self) -> Result<ReportRequest> {
        match self.first.take() {
            Some(first) => Ok(first),
            None => RUNTIME
                .block_on(async { timeout(DEADLINE, self.reports.message()).await })??
                .context("the stream ended"),
        }
    }

    pub fn until(&mut self, wanted: impl Fn(&Snapshot) -> bool) -> Result<Snapshot> {
        let began = std::time::Instant::now();
        loop {
            let snapshot = self.next()?.snapshot.context("no snapshot")?;
            if wanted(&snapshot) {
                return Ok(snapshot);
            }
            anyhow::ensure!(began.elapsed() < DEADLINE, "still {snapshot:#?}");
        }
    }

    pub fn rescan(&mut self) -> Result<Snapshot> {
        self.asked += 1;
        self.requests.send(Ok(ReportResponse {
            rescan_id: self.asked,
        }))?;
        loop {
            let report = self.next()?;
            if report.answers_rescan_id == self.asked {
                return report.snapshot.context("no snapshot");
            }
        }
    }

    /// Keeps the agent scanning for as long as it lives. The result counts its answers.
    pub fn ask_without_pause(mut self) -> impl Fn() -> u64 {
        let count = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&count);
        std::thread::spawn(move || {
            while self.rescan().is_ok() {
                counter.fetch_add(1, Ordering::Relaxed);
            }
        });
        move || count.load(Ordering::Relaxed)
    }
}

fn state(snapshot: &Snapshot) -> Option<UseState> {
    snapshot
        .volumes
        .first()
        .map(unmoor_proto::v1::GuestVolume::state)
}

#[test]
fn each_step_of_a_leak_and_its_end_is_streamed_unasked() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let mut stream = Coordinator::start(&node)?.accept()?;
    assert_eq!(stream.until(|_| true)?.system_uuid, SYSTEM_UUID);

    node.sh(&format!("stage data /dev/{disk}"))?;
    stream.until(|snapshot| state(snapshot) == Some(UseState::InUse))?;
    let pid = node.sh("hold 'mount -o bind $(published data) /mnt' unshare -m; unstage data")?;
    stream.until(|snapshot| {
        let mut holders = snapshot.volumes[0].holders.iter();
        snapshot.volumes[0].remembered && holders.any(|holder| holder.pid.to_string() == pid)
    })?;
    node.sh(&format!("kill -9 {pid}"))?;
    stream.until(|snapshot| state(snapshot) == Some(UseState::Idle))?;
    node.detach(&disk)?;
    stream
        .until(|snapshot| snapshot.volumes.is_empty())
        .map(drop)
}

#[test]
fn an_answer_to_a_rescan_shows_what_no_event_announced() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let mut stream = Coordinator::start(&node)?.accept()?;
    let mut rescanned = || {
        let mut disks = stream.rescan()?.disks.into_iter();
        anyhow::Ok(
            disks
                .find(|d| d.name == disk)
                .context("not listed")?
                .state(),
        )
    };
    for _ in 0..5 {
        assert_eq!(rescanned()?, UseState::Idle);
        let pid = node.sh(&format!("hold 'exec 3</dev/{disk}'"))?;
        assert_eq!(rescanned()?, UseState::InUse);
        node.sh(&format!("kill -9 {pid}; await test ! -e /proc/{pid}/fd/3"))?;
    }
    Ok(())
}

#[test]
fn every_new_stream_has_the_current_token_and_starts_afresh() -> Result<()> {
    let node = Node::boot()?;
    let coordinator = Coordinator::start(&node)?;
    let mut stream = coordinator.accept()?;
    assert_eq!(stream.metadata.get("unmoor-cluster").unwrap(), "team/prod");
    assert_eq!(
        stream.metadata.get("authorization").unwrap(),
        "Bearer first"
    );
    let refusals = [
        Status::unavailable("standby"),
        Status::unauthenticated("expired"),
    ];
    for (round, end) in refusals.map(Some).into_iter().chain([None]).enumerate() {
        stream.rescan()?;
        node.sh(&format!("echo secret-{round} >/var/lib/token"))?;
        if let Some(status) = end {
            stream.requests.send(Err(status))?;
        }
        drop(stream);
        stream = coordinator.accept()?;
        let expected = format!("Bearer secret-{round}");
        assert_eq!(stream.metadata.get("authorization").unwrap(), &expected);
        assert_eq!(stream.next()?.answers_rescan_id, 0);
    }
    let agent = coordinator.agent;
    node.sh(&format!(
        "kill {agent}; await grep -q 'status 0' /var/lib/log"
    ))?;
    assert!(!node.sh("cat /var/lib/log")?.contains("secret"));
    Ok(())
}
