//! Reading all that one decision rests on. Nothing here writes to a cluster.

mod check;
mod identity;
mod reader;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use unmoor_core::{
    decide::{departure::DepartureStatus, evidence::memory::Memory, plan::Observation},
    model::{
        Cluster, Finding, HookStage, Infrastructure, Machine, Pod, Step, Surroundings, Testimony,
        Volume, Witnesses,
        platform::{CloudReading, Power},
    },
};

pub use check::{Checked, NodeCheck, check_node};

use self::reader::NodeReader;
use super::Engine;
use crate::{
    adapters::Drain,
    k8s::clock,
    metrics::Metrics,
    witnesses::{transport::tunnel, workload::Workload},
};

const RESCAN_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A Cluster that is being deleted may have lost its API server already.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

impl Engine {
    /// Also returns when the cloud next wants asking.
    async fn observe(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        mut surroundings: Surroundings,
        workload: &Arc<Workload>,
        record: &DepartureStatus,
    ) -> (Observation, Option<Instant>) {
        let (adapter, api) = (self.adapter, &self.api);
        let cluster_deleting = cluster.deleting || surroundings.teardown;
        let mut stage = HookStage {
            reached: adapter.is_at_hook(machine, cluster_deleting, clock::now()),
            progress: machine.progress.into(),
            ..HookStage::default()
        };
        let Some(node) = &machine.node else {
            return (without_node(surroundings, stage), None);
        };
        let (reads, rescan) = if cluster_deleting {
            (TEARDOWN_TIMEOUT, TEARDOWN_TIMEOUT)
        } else {
            (READ_TIMEOUT, RESCAN_TIMEOUT)
        };
        workload.wait_for_first_contact(reads * 2).await;
        reach_agent(workload, node, self.tunnel_ahead(), &self.metrics).await;
        let mut reader = self.reader(workload, machine, node, memory(record));

        let judging_drain = machine.is_pacing() || adapter.judges_stage_by_pods();
        let matters =
            |pods: &[Pod]| judging_drain || (stage.reached && !pods.iter().all(Pod::is_irrelevant));
        reader.read_pods(reads, matters).await;
        // These stand until the pods can be judged again.
        stage.undrained_pods.clone_from(&record.undrained_pods);
        let drain = Drain {
            api,
            workload,
            machine,
            cluster,
            surroundings,
            cluster_deleting,
        };
        if let Err(cause) = adapter
            .judge_drain(&drain, &mut reader.view, &mut stage)
            .await
        {
            reader.view.pods_known = false;
            reader.doubt(cause.to_string());
        }

        if stage.passed {
            surroundings.infrastructure = Infrastructure::Deleting;
        }

        let mut fresh = false;
        let confirms = stage.reached || machine.is_pacing();
        let may_warn = record.may_warn_of_blockage(clock::now());
        if confirms {
            fresh = reader.confirm(cluster, reads, rescan).await;
        } else {
            // An old snapshot may miss a holder, or show a flush that has ended as a leak.
            let checks_faults = stage.step.unwrap_or(machine.step) == Step::VolumeWait
                && !record.blocked.is_some_and(|it| it.warned);
            if reader.has_agent() && (may_warn || (checks_faults && reader.shows_fault())) {
                reader.rescan(rescan).await;
            }
            reader.ask_cloud(cluster).await;
        }
        let (has_agent, cloud) = (reader.has_agent(), reader.cloud.clone());
        let mut last_snapshot = false;
        if stage.reached && machine.is_losing_vm(surroundings) {
            last_snapshot = !fresh && reader.use_last_snapshot();
            // A VM that has gone has no disks, which says nothing of those that it had.
            if !matches!(cloud.power(), Power::On | Power::Off) {
                reader.cloud = CloudReading::NotAsked;
            }
        }
        let (said, mut volumes) = reader.testimony_with_advice().await;
        if cluster_deleting {
            confirm_disposable(workload, &mut volumes).await;
        }
        let followed = (volumes.iter().map(|it| &it.id.persistent_volume))
            .chain(record.open_moves().map(|it| &it.persistent_volume));
        let observed = Observation {
            attachments: (workload.sync_error().is_none())
                .then(|| workload.attachments_of(followed)),
            surroundings,
            stage,
            has_agent,
            last_snapshot,
            view: reader.view,
            cloud,
            fresh,
            rescanned: confirms || may_warn,
            said,
            volumes,
        };
        (observed, reader.next_look)
    }

    fn reader<'a>(
        &'a self,
        workload: &'a Workload,
        machine: &'a Machine,
        node: &'a str,
        memory: Memory,
    ) -> NodeReader<'a> {
        let (clouds, risks) = (Some(&self.clouds), self.settings.risks());
        NodeReader::open(clouds, risks, workload, machine, node, memory)
    }

    /// How long it may be until a tunnel is next wanted.
    fn tunnel_ahead(&self) -> Duration {
        self.recheck_spread() * 2
    }

    pub(super) fn open_tunnel(&self, workload: &Arc<Workload>, node: &str) {
        if !workload.is_windows(node) {
            tunnel::want(workload, node, self.tunnel_ahead(), &self.metrics);
        }
    }

    /// What the witnesses say about a Machine that has no Departure. It decides nothing, so the
    /// caches will do. `thorough` also opens a tunnel, and gives holders their pods' names.
    pub async fn survey(
        &self,
        machine: &Machine,
        thorough: bool,
    ) -> Option<(Witnesses, Vec<Volume>)> {
        let workload = self.workloads.get(&machine.cluster)?;
        let node = machine.node.as_ref()?;
        if thorough {
            reach_agent(&workload, node, self.tunnel_ahead(), &self.metrics).await;
        }
        let mut reader = self.reader(&workload, machine, node, Memory::default());
        if thorough {
            reader.read_pods(TEARDOWN_TIMEOUT, |_| false).await;
        }
        let (mut said, mut volumes) = reader.testimony();
        if self.cloud_health(&machine.cluster).finding != Finding::NotAsked {
            said.cloud.detail = "the cloud is asked only during a deletion".into();
            for volume in &mut volumes {
                volume.said.cloud = said.cloud.clone();
            }
        }
        Some((said, volumes))
    }
}

/// Opens a tunnel if the node needs one, and waits for an agent that is about to connect.
async fn reach_agent(
    workload: &Arc<Workload>,
    node: &str,
    ahead: Duration,
    metrics: &Arc<Metrics>,
) {
    if !workload.is_windows(node) {
        tunnel::want(workload, node, ahead, metrics);
        workload.agents.reconnected(node).await;
    }
}

fn without_node(surroundings: Surroundings, stage: HookStage) -> Observation {
    let unasked = Testimony::new(Finding::NotAsked, "the Machine has no Node");
    Observation {
        surroundings,
        stage,
        said: Witnesses {
            guest: unasked.clone(),
            kubernetes: unasked.clone(),
            cloud: unasked,
        },
        ..Observation::default()
    }
}

fn memory(record: &DepartureStatus) -> Memory {
    Memory {
        volumes: record.volumes.iter().map(|v| v.volume.clone()).collect(),
        binding: record.clocks.held_since.is_some(),
        boot_id: record.boot_id.clone(),
    }
}

/// A last-minute change to Retain is how operators save a volume from a Cluster's deletion, so a
/// cached reclaim policy decides only if the API server is gone.
async fn confirm_disposable(workload: &Workload, volumes: &mut [Volume]) {
    let doomed = (volumes.iter_mut()).filter(|volume| volume.dies_with_vm && volume.disposable);
    futures::future::join_all(doomed.map(|volume| async move {
        volume.disposable = !workload.is_retained(&volume.id.persistent_volume).await;
    }))
    .await;
}
