//! Gathering the evidence for one decision: the witnesses' word, and the circumstances.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Engine, hearing::Hearing, pods::is_pacing};
use crate::{
    capi,
    cloud::{Pin, witness::Power},
    departure::DepartureStatus,
    evidence::memory::Memory,
    guest::tunnel,
    machines::{Cluster, Dialect, Infrastructure, Machine, Stage, Surroundings},
    time::Time,
    verdict::{Evidence, Finding, Testimony, Vm, Volume, Witnesses},
    workload::{
        Tenant, Workload,
        objects::{Node, Pod, Readiness},
    },
};

const RESCAN_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A Cluster that is being deleted may have lost its API server already.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long machine-controller-manager gets to name a Node. With no target cluster it never does,
/// and never drains.
const NODE_LOOKUP: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Inquiry {
    pub evidence: Evidence,
    pub infrastructure: Infrastructure,
    /// The Machine's own Node, if it could be read.
    pub node: Option<Node>,
    /// For a paced drain: all of that Node's pods, if they could be read.
    pub pods: Option<Vec<Pod>>,
    /// The boot that the guest's testimony is about.
    pub boot_id: String,
    /// Where the cloud witness saw the VM.
    pub cloud_scope: Option<Pin>,
    /// When the cloud next wants asking.
    pub next_look: Option<Instant>,
}

impl Engine {
    pub(super) async fn inquire(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        workload: &Arc<Workload>,
        record: &DepartureStatus,
    ) -> Inquiry {
        let around = Surroundings::read(&self.api, machine, cluster).await;
        let cluster_deleting = cluster.deleting || around.teardown;
        let mut inquiry = Inquiry {
            evidence: Evidence {
                node: machine.node.clone(),
                at_hook: is_at_hook(machine, cluster_deleting),
                progress: machine.progress.into(),
                cluster_deleting,
                wait_excluded: machine.wait_excluded,
                ..Evidence::default()
            },
            infrastructure: around.infrastructure,
            boot_id: record.boot_id.clone(),
            ..Inquiry::default()
        };
        let evidence = &mut inquiry.evidence;
        let Some(node) = &machine.node else {
            let unasked = Testimony::new(Finding::NotAsked, "the Machine has no Node");
            evidence.said = Witnesses {
                guest: unasked.clone(),
                kubernetes: unasked.clone(),
                cloud: unasked,
            };
            return inquiry;
        };

        let (reads, rescan) = if evidence.cluster_deleting {
            (TEARDOWN_TIMEOUT, TEARDOWN_TIMEOUT)
        } else {
            (READ_TIMEOUT, RESCAN_TIMEOUT)
        };
        workload.contacted(reads * 2).await;
        self.reach_agent(workload, node).await;
        let mut hearing = Hearing::open(self, workload, (machine, node), memory(record));
        let hooked = machine.is_hooked();
        let pacing = is_pacing(machine);
        evidence.undrained_pods.clone_from(&record.undrained_pods);
        self.hear_pods(&mut hearing, evidence, (cluster, around), reads)
            .await;
        if evidence.at_hook || pacing {
            evidence.fresh = hearing.confirm(cluster, reads, rescan).await;
        } else {
            hearing.ask_cloud(cluster).await;
        }
        (evidence.said, evidence.volumes) = hearing.hear_out().await;

        if only_kubernetes_objects(evidence) {
            evidence.progress.extend(capi::machine::way_out(machine));
        }
        if evidence.cluster_deleting {
            confirm_disposable(workload, &mut evidence.volumes).await;
        }
        circumstances(evidence, &hearing, around.infrastructure, machine);
        if machine.node_unconfirmed
            && hearing.view.tenant == Tenant::Gone
            && evidence.volumes.is_empty()
        {
            evidence.node = None;
        }
        if let Some(node) = hearing.view.own_node() {
            inquiry.boot_id.clone_from(&node.boot_id);
            inquiry.node = hearing.view.current.then(|| node.clone());
            if hooked && cluster.out_of_service {
                take_out_of_service(evidence, workload, node).await;
            }
        }
        inquiry.pods = (pacing && hearing.view.pods_known).then_some(hearing.view.pods);
        inquiry.cloud_scope = hearing.cloud.pin();
        inquiry.next_look = hearing.next_look;
        inquiry
    }

    async fn reach_agent(&self, workload: &Arc<Workload>, node: &str) {
        if !workload.is_windows(node) {
            tunnel::want(workload, node, self.recheck_spread() * 2, &self.metrics);
            workload.agents.reconnected(node).await;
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
            self.reach_agent(&workload, node).await;
        }
        let mut hearing = Hearing::open(self, &workload, (machine, node), Memory::default());
        if thorough {
            hearing.read_pods(TEARDOWN_TIMEOUT, |_| false).await;
        }
        let (mut said, mut volumes) = hearing.hear();
        if self.cloud_health(&machine.cluster).finding != Finding::NotAsked {
            said.cloud.detail = "the cloud is asked only during a deletion".into();
            for volume in &mut volumes {
                volume.said.cloud = said.cloud.clone();
            }
        }
        Some((said, volumes))
    }
}

/// As far as the Machine alone tells.
fn is_at_hook(machine: &Machine, cluster_deleting: bool) -> bool {
    match (machine.dialect, machine.stage) {
        (_, Stage::Hook) | (Dialect::Gardener, Stage::PastHook) => true,
        // With no hook, Cluster API passes the hook stage without a stop.
        (_, Stage::PastHook) => !machine.is_hooked(),
        // In these cases there is no drain to wait for.
        (Dialect::Gardener, _) => {
            let overdue = (machine.deleted_at).is_some_and(|at| Time::now() > at + NODE_LOOKUP);
            cluster_deleting || (machine.node.is_none() && (machine.drain.due || overdue))
        }
        _ => false,
    }
}

/// Never on silence alone: the node may be alive behind a partition, and still writing.
async fn take_out_of_service(evidence: &mut Evidence, workload: &Workload, node: &Node) {
    evidence.out_of_service = evidence.vm == Vm::Off && node.readiness != Readiness::Ready;
    if evidence.out_of_service && !node.out_of_service {
        match workload.taint_out_of_service(node).await {
            Ok(()) => tracing::info!("the VM is off, so its Node is out of service"),
            Err(cause) => tracing::warn!(cause, "cannot taint the Node"),
        }
    }
}

fn memory(record: &DepartureStatus) -> Memory {
    Memory {
        volumes: record.volumes.iter().map(|v| v.volume.clone()).collect(),
        binding: record.clocks.held_since.is_some(),
        boot_id: record.boot_id.clone(),
    }
}

fn only_kubernetes_objects(evidence: &Evidence) -> bool {
    let all = || evidence.volumes.iter().map(|volume| &volume.said);
    all().any(|said| said.kubernetes.finding.objects())
        && all().all(|said| said.guest.finding == Finding::Clear && !said.cloud.finding.objects())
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

/// Fills in what is known of the Node and the VM.
fn circumstances(
    evidence: &mut Evidence,
    hearing: &Hearing<'_>,
    infrastructure: Infrastructure,
    machine: &Machine,
) {
    evidence.windows = hearing.view.own_node().is_some_and(|node| node.windows);
    evidence.node_gone = hearing.view.tenant == Tenant::Gone;
    evidence.no_agent = !hearing.has_agent();
    let attached = (evidence.volumes.iter()).any(|v| v.said.cloud.finding == Finding::Attached);
    let (vm, down) = match (infrastructure, hearing.cloud.power()) {
        (Infrastructure::Gone, _) if machine.infrastructure.is_some() => {
            (Vm::Gone, Some("the InfraMachine is gone"))
        }
        (Infrastructure::Gone, _) | (_, Power::Gone) => (Vm::Gone, Some("the VM is gone")),
        (_, Power::Off) if attached => (
            Vm::Off,
            Some("the VM is powered off, and its disks stay attached to it"),
        ),
        (_, Power::Off) => (Vm::Off, Some("the VM is powered off")),
        // With no hook, that is the very deletion that would have been held.
        (Infrastructure::Deleting, _) if machine.is_hooked() => {
            (Vm::MayBeRunning, Some("the InfraMachine is being deleted"))
        }
        _ => (Vm::MayBeRunning, hearing.view.tenant.down()),
    };
    evidence.vm = vm;
    evidence.node_down = down.map(str::to_owned);
}
