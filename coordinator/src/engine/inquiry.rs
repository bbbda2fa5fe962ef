//! Gathering the evidence for one decision.
//!
//! At the hook stage the order is the guarantee: first live reads of the Node and of every known
//! VolumeAttachment, and only then a request for a new snapshot. No clocks are compared.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::timeout;
use unmoor_proto::v1::Snapshot;

use super::Engine;
use crate::{
    capi::{
        Cluster, Machine, Stage,
        surroundings::{Infrastructure, Surroundings},
    },
    departure::DepartureStatus,
    evidence::{self, Sources, memory::Memory},
    guest,
    verdict::{Evidence, Finding, Testimony, Vm, Volume, Witnesses},
    workload::{Tenant, View, Workload, attachment_names},
};

const RESCAN_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A Cluster that is being deleted may have lost its API server already.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// Each round can turn up volumes whose attachments the round before did not read.
const MAX_ROUNDS: usize = 3;

pub struct Inquiry {
    pub evidence: Evidence,
    pub infrastructure: Infrastructure,
    /// The boot that the guest's testimony is about.
    pub boot_id: String,
}

/// What has been read about one machine so far.
struct Hearing<'a> {
    engine: &'a Engine,
    workload: &'a Workload,
    machine: &'a Machine,
    node: &'a str,
    memory: Memory,
    view: View,
    snapshot: Result<Arc<Snapshot>, Testimony>,
    unanswered: bool,
}

impl<'a> Hearing<'a> {
    /// Opens with what the caches hold.
    fn open(
        engine: &'a Engine,
        workload: &'a Workload,
        (machine, node): (&'a Machine, &'a str),
        memory: Memory,
    ) -> Self {
        let view = workload.cached_view(machine, node);
        let witness = workload.agents.witness(machine, node, &view.tenant);
        Self {
            engine,
            workload,
            machine,
            node,
            memory,
            view,
            snapshot: witness.map(|(_, snapshot)| snapshot),
            unanswered: false,
        }
    }

    fn hear(&self) -> (Witnesses, Vec<Volume>) {
        evidence::hear(&Sources {
            view: &self.view,
            snapshot: self.snapshot.as_deref(),
            unanswered: self.unanswered,
            catalog: self.workload,
            risks: &self.engine.settings.risks(),
            memory: &self.memory,
        })
    }

    fn known_attachments(&self) -> BTreeSet<String> {
        let mut names = attachment_names(&self.hear().1, self.node);
        let cached = self.workload.cached_view(self.machine, self.node);
        names.extend(cached.attachments.into_iter().map(|a| a.name));
        names
    }

    async fn read_pods(&mut self, patience: Duration) {
        if matches!(self.view.tenant, Tenant::Stranger(_)) {
            self.view.pods_known = true;
            return;
        }
        let (workload, node) = (self.workload, self.node);
        let mounted = (self.snapshot.as_ref()).is_ok_and(|s| !s.volumes.is_empty());
        let plugins = async {
            if mounted {
                workload.node_plugins(node).await
            } else {
                None
            }
        };
        match timeout(
            patience,
            futures::future::join(workload.pods(node), plugins),
        )
        .await
        {
            Ok((Ok(pods), plugins)) => {
                self.view.pods = pods;
                self.view.node_plugins = plugins;
                self.view.pods_known = true;
            }
            Ok((Err(cause), _)) => self.doubt(cause),
            Err(_) => self.doubt("the workload cluster did not answer in time".into()),
        }
    }

    fn doubt(&mut self, cause: String) {
        self.view.doubt.get_or_insert(cause);
    }

    /// Reads the cloud side live and then asks the guest. Returns whether the snapshot is fresh.
    async fn confirm(&mut self, reads: Duration, rescan: Duration) -> bool {
        let mut names = self.known_attachments();
        for _ in 0..MAX_ROUNDS {
            let read = (self.workload).confirm(&mut self.view, (self.machine, self.node), &names);
            if timeout(reads, read).await.is_err() {
                self.view
                    .lose("the workload cluster did not answer in time".into());
            }
            let answered = self.rescan(rescan).await;
            let known = self.known_attachments();
            if known.is_subset(&names) || !self.view.current {
                return answered;
            }
            names.extend(known);
        }
        self.doubt("new volumes keep appearing".into());
        false
    }

    async fn rescan(&mut self, patience: Duration) -> bool {
        let (machine, tenant) = (self.machine, &self.view.tenant);
        self.unanswered = false;
        let (session, latest) = match self.workload.agents.witness(machine, self.node, tenant) {
            Ok(witness) => witness,
            Err(silence) => {
                self.snapshot = Err(silence);
                return false;
            }
        };
        let Ok(Some(answer)) = timeout(patience, session.rescan()).await else {
            self.snapshot = Ok(session.snapshot().unwrap_or(latest));
            self.unanswered = true;
            return false;
        };
        self.snapshot =
            guest::speaks_for(&session.speaker, &answer, machine, tenant).map(|()| answer);
        self.snapshot.is_ok()
    }
}

impl Engine {
    pub(super) async fn inquire(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        workload: &Workload,
        record: &DepartureStatus,
    ) -> Inquiry {
        let hooked = machine.hook.is_some();
        let around = Surroundings::read(&self.api, machine, cluster).await;
        let mut inquiry = Inquiry {
            evidence: Evidence {
                node: machine.node.clone(),
                // With no hook, Cluster API passes the hook stage without a stop.
                at_hook: machine.stage == Stage::Hook || (machine.stage > Stage::Hook && !hooked),
                progress: machine.progress.clone(),
                cluster_deleting: cluster.deleting || around.control_plane_deleting,
                wait_excluded: machine.wait_excluded,
                ..Evidence::default()
            },
            infrastructure: around.infrastructure,
            boot_id: record.boot_id.clone(),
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
        futures::join!(workload.contacted(), workload.agents.reconnected(node));

        let (reads, rescan) = if evidence.cluster_deleting {
            (TEARDOWN_TIMEOUT, TEARDOWN_TIMEOUT)
        } else {
            (READ_TIMEOUT, RESCAN_TIMEOUT)
        };
        let mut hearing = Hearing::open(self, workload, (machine, node), memory(record));
        hearing.read_pods(reads).await;
        evidence.undrained_pods.clone_from(&record.undrained_pods);
        if evidence.at_hook && hearing.view.pods_known && !evidence.cluster_deleting {
            let pods = &mut hearing.view.pods;
            match self
                .sort_pods(pods, machine, cluster, workload, around)
                .await
            {
                Ok(undrained) => evidence.undrained_pods = undrained,
                Err(cause) => {
                    hearing.view.pods_known = false;
                    hearing.doubt(cause);
                }
            }
        }
        if evidence.at_hook {
            evidence.fresh = hearing.confirm(reads, rescan).await;
        }
        (evidence.said, evidence.volumes) = hearing.hear();

        let own_node = hearing.view.own_node();
        evidence.windows = own_node.is_some_and(|node| node.windows);
        evidence.node_down = match around.infrastructure {
            Infrastructure::Gone => Some("the InfraMachine is gone"),
            // With no hook, that is the very deletion that would have been held.
            Infrastructure::Deleting if hooked => Some("the InfraMachine is being deleted"),
            _ => hearing.view.tenant.down(),
        }
        .map(str::to_owned);
        if around.infrastructure == Infrastructure::Gone {
            evidence.vm = Vm::Gone;
        }
        if let Some(node) = own_node {
            inquiry.boot_id.clone_from(&node.boot_id);
        }
        inquiry
    }

    /// What the witnesses say about a Machine that has no Departure. It decides nothing, so the
    /// caches will do. `with_pods` costs a request, and gives holders their names.
    pub async fn survey(
        &self,
        machine: &Machine,
        with_pods: bool,
    ) -> Option<(Witnesses, Vec<Volume>)> {
        let workload = self.workloads.get(&machine.cluster)?;
        let node = machine.node.as_ref()?;
        let mut hearing = Hearing::open(self, &workload, (machine, node), Memory::default());
        if with_pods {
            hearing.read_pods(TEARDOWN_TIMEOUT).await;
        }
        Some(hearing.hear())
    }
}

fn memory(record: &DepartureStatus) -> Memory {
    Memory {
        volumes: record.volumes.iter().map(|v| v.volume.clone()).collect(),
        binding: record.clocks.held_since.is_some(),
        boot_id: record.boot_id.clone(),
    }
}
