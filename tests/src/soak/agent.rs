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
use unmoor_proto::v1::{
    Disk, GuestVolume, HoldKind, Holder, ReportRequest, Snapshot, Transport, UseState,
    agent_service_client::AgentServiceClient,
};

use super::{
    oracle::{Truth, VolumeTruth},
    plan::AgentFate,
    storage::driver,
};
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
        let truth = self.truth.borrow_and_update();
        for (volume, letter) in truth.volumes.iter().zip('b'..) {
            if volume.in_guest() {
                show(volume, format!("vd{letter}"), &mut snapshot);
            }
        }
        snapshot
    }
}

fn show(volume: &VolumeTruth, device: String, snapshot: &mut Snapshot) {
    let state = match (volume.in_use(), volume.disk) {
        (true, _) => UseState::InUse,
        (false, true) => UseState::Idle,
        (false, false) => UseState::Dead,
    };
    let holds = [
        (volume.mounted, HoldKind::KubeletMount, "systemd", 1),
        (volume.leaked, HoldKind::Mount, "backup-agent", 4242),
    ];
    let holders = (holds.into_iter().filter(|(holds, ..)| *holds))
        .map(|(_, kind, process, pid)| Holder {
            kind: kind.into(),
            pid,
            process: process.into(),
            path: "/data".into(),
            ..Holder::default()
        })
        .collect();
    let mut seen = GuestVolume {
        driver: driver(volume).into(),
        handle: volume.claim.clone(),
        persistent_volume: volume.claim.clone(),
        state: state.into(),
        holders,
        remembered: !volume.mounted,
        ..GuestVolume::default()
    };
    if !volume.share {
        seen.disks.push(device.clone());
        snapshot.disks.push(Disk {
            name: device,
            kind: "disk".into(),
            transport: Transport::Virtio.into(),
            state: state.into(),
            filesystem: if volume.in_use() { "ext4" } else { "" }.into(),
            ..Disk::default()
        });
    }
    snapshot.volumes.push(seen);
}
