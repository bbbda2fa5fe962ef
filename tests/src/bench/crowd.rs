//! Simulated agents by the thousand. Each has a TLS connection and a token of its own, and keeps
//! the real agent's times for heartbeats and for dialling again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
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
use tonic::{
    Code, Status,
    transport::{ClientTlsConfig, Endpoint},
};
use unmoor_proto::v1::{
    Disk, DiskIdentity, GuestVolume, HoldKind, Holder, ReportRequest, Snapshot, Transport,
    UseState, agent_service_client::AgentServiceClient,
};

use super::fleet::Member;
use crate::{
    host::{RUNTIME, random_hex, uuid},
    node::{DRIVER, guest::KUBELET_ROOT, volume::sha256},
    unmoor::{Coordinator, credentials::introduce},
};

const HEARTBEAT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);
const LONGEST_PAUSE_AFTER_STANDBY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Has this process offer the key exchange that the real agent does. Call it before any use of TLS.
#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn prefer_x25519() -> Result<()> {
    let mut provider = rustls::crypto::ring::default_provider();
    (provider.kx_groups).sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    (provider.install_default().ok()).context("TLS is already in use")
}

/// Dropping it ends them all.
pub struct Crowd {
    connected: Arc<AtomicUsize>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

struct Agent {
    endpoint: Endpoint,
    trust: ClientTlsConfig,
    cluster: String,
    token: String,
    snapshot: watch::Receiver<Snapshot>,
    connected: Arc<AtomicUsize>,
    is_connected: bool,
}

impl Crowd {
    /// Each reports its member's snapshot, and every change to that.
    pub fn start(coordinator: &Coordinator, cluster: &str, members: &[Member]) -> Result<Self> {
        let endpoint = coordinator.endpoint()?.connect_timeout(CONNECT_TIMEOUT);
        let connected = Arc::<AtomicUsize>::default();
        let tasks = members.iter().map(|member| {
            let agent = Agent {
                endpoint: endpoint.clone(),
                trust: coordinator.trust(),
                cluster: cluster.into(),
                token: member.token.clone(),
                snapshot: member.snapshot.subscribe(),
                connected: connected.clone(),
                is_connected: false,
            };
            AbortOnDropHandle::new(RUNTIME.spawn(agent.keep_reporting()))
        });
        Ok(Self {
            _tasks: tasks.collect(),
            connected,
        })
    }

    /// How many have a stream that the coordinator has accepted.
    pub fn connected(&self) -> usize {
        self.connected.load(Ordering::Relaxed)
    }
}

impl Agent {
    async fn keep_reporting(mut self) {
        let mut base = FIRST_PAUSE;
        loop {
            let end = self.report().await.err();
            if std::mem::take(&mut self.is_connected) {
                self.connected.fetch_sub(1, Ordering::Relaxed);
                base = FIRST_PAUSE;
            }
            let mut pause = base.mul_f64(1.0 + fastrand::f64());
            let status = end.as_ref().and_then(anyhow::Error::downcast_ref::<Status>);
            let is_standby = status.is_some_and(|status| {
                status.code() == Code::Unavailable && std::error::Error::source(status).is_none()
            });
            if is_standby && pause > LONGEST_PAUSE_AFTER_STANDBY {
                pause /= 5;
            }
            sleep(pause).await;
            base = LONGEST_PAUSE.min(base * 2);
        }
    }

    async fn report(&mut self) -> Result<()> {
        let (reports, stream) = mpsc::unbounded_channel();
        let stream = UnboundedReceiverStream::new(stream);
        let request = introduce(stream, &self.cluster, &self.token)?;
        // Made anew, as the real agent's is, so that no session is resumed.
        let endpoint = self.endpoint.clone().tls_config(self.trust.clone())?;
        let mut client = AgentServiceClient::new(endpoint.connect().await?);
        let mut rescans = client.report(request).await?.into_inner();
        self.is_connected = true;
        self.connected.fetch_add(1, Ordering::Relaxed);
        let mut answers_rescan_id = 0;
        loop {
            reports.send(ReportRequest {
                snapshot: Some(self.snapshot.borrow_and_update().clone()),
                answers_rescan_id,
            })?;
            tokio::select! {
                rescan = rescans.message() => {
                    answers_rescan_id = rescan?.context("the stream ended")?.rescan_id;
                }
                changed = self.snapshot.changed() => changed?,
                () = sleep(HEARTBEAT) => {}
            }
        }
    }
}

/// Adds a root disk, and a disk for each volume with kubelet's two mounts of it.
pub fn furnish(mut snapshot: Snapshot, volumes: &[String]) -> Snapshot {
    let disk = |index: usize, holders: &[Holder]| Disk {
        name: format!("nvme{index}n1"),
        device_number: format!("259:{index}"),
        kind: "disk".into(),
        transport: Transport::Nvme.into(),
        identity: Some(DiskIdentity {
            serial: random_hex(20),
            wwid: format!("eui.{}", random_hex(32)),
            device_path: format!("pci0000:00/0000:00:0{index}.0/nvme/nvme{index}/nvme{index}n1"),
            ..DiskIdentity::default()
        }),
        state: UseState::InUse.into(),
        filesystem: "ext4".into(),
        host_owned: holders.is_empty(),
        holders: holders.to_vec(),
        ..Disk::default()
    };
    snapshot.disks.push(disk(0, &[]));
    for (name, index) in volumes.iter().zip(1..) {
        let (pod, digest) = (uuid(), sha256(name));
        let own = format!("pods/{pod}/volumes/kubernetes.io~csi/{name}/mount");
        let global = format!("plugins/kubernetes.io/csi/{DRIVER}/{digest}/globalmount");
        let holders = [(own, pod), (global, String::new())].map(|(path, pod_uid)| Holder {
            kind: HoldKind::KubeletMount.into(),
            path: format!("{KUBELET_ROOT}/{path}"),
            pod_uid,
            ..Holder::default()
        });
        let disk = disk(index, &holders);
        snapshot.volumes.push(GuestVolume {
            driver: DRIVER.into(),
            handle: name.clone(),
            persistent_volume: name.clone(),
            state: disk.state,
            disks: vec![disk.name.clone()],
            filesystem: disk.filesystem.clone(),
            holders: holders.into(),
            ..GuestVolume::default()
        });
        snapshot.disks.push(disk);
    }
    snapshot
}
