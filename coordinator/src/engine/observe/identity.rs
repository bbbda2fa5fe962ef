//! Observing only the cluster that a Machine belongs to, whatever its kubeconfig Secret leads to.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use unmoor_core::{
    decide::{departure::DepartureStatus, plan::Observation},
    model::{Cluster, Finding, Machine, Surroundings, View, names::CLUSTER_UID_ANNOTATION},
};

use crate::{
    engine::Engine,
    k8s::departures::Stored,
    witnesses::workload::{self, Workload},
};

const SIBLINGS_ASKED: usize = 64;
/// A hook waits for the proof that goes with its pin.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

impl Engine {
    /// Returns the workload cluster that the rest of the pass may use, what was observed, and when
    /// the cloud next wants asking. If the Secret leads to another cluster than the Machine's, the
    /// first is a stand-in that fails every request.
    pub(in crate::engine) async fn observe_own_cluster(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        around: Surroundings,
        workload: Arc<Workload>,
        record: &mut Stored,
    ) -> (Arc<Workload>, Observation, Option<Instant>) {
        let pinned = (machine.identity.as_ref()).map(|pin| pin.cluster_uid.as_str());
        let known = (pinned.filter(|uid| !uid.is_empty()))
            .or(record.annotation(CLUSTER_UID_ANNOTATION))
            .map(str::to_owned);
        let is_known = known.is_some();
        let expected = known.or_else(|| self.likely_cluster(machine, &workload));
        let (expected, swaps) = (expected.as_deref(), workload.swaps());
        let cause = if let Err(cause) = workload.check_cached_identity(machine, expected) {
            cause
        } else {
            let (observed, next_look) =
                (self.observe(machine, cluster, around, &workload, &record.status)).await;
            let checked = async {
                check(&workload, machine, expected, &observed).await?;
                check_absences(&workload, machine, &record.status, &observed).await
            };
            match checked.await {
                Ok(()) if workload.swaps() == swaps => {
                    if let Some(uid) = workload.uid().filter(|_| !is_known && answered(&observed)) {
                        record.annotate(CLUSTER_UID_ANNOTATION, uid);
                    }
                    return (workload, observed, next_look);
                }
                Ok(()) => workload::Error::Swapped,
                Err(cause) => cause,
            }
        };
        let stand_in = workload.unreachable(cause);
        let (observed, next_look) =
            (self.observe(machine, cluster, around, &stand_in, &record.status)).await;
        (stand_in, observed, next_look)
    }

    /// Whether a pin may name this UID. The mirrors can be filled from one cluster just after another
    /// gave its UID, so a UID that no sibling has yet takes a live read.
    pub(in crate::engine) async fn is_cluster_proven(&self, cluster: &Cluster, uid: &str) -> bool {
        let index = Machine::cluster_index(&cluster.key);
        let siblings = self.machines.first_indexed(&index, SIBLINGS_ASKED);
        let mut pins = siblings.iter().filter_map(|it| it.identity.as_ref());
        if uid.is_empty() || pins.any(|pin| pin.cluster_uid == uid) {
            return true;
        }
        let Some(workload) = self.workloads.of(cluster) else {
            return false;
        };
        let checked = timeout(PROOF_TIMEOUT, workload.check_identity(uid)).await;
        matches!(checked, Ok(Ok(())))
    }

    /// The UID of the cluster of a Machine that was never pinned: the one that answers if that has
    /// its Node or one of its siblings, or else the one that its siblings are pinned to.
    fn likely_cluster(&self, machine: &Machine, workload: &Workload) -> Option<String> {
        let current = workload.uid();
        let siblings = (self.machines).indexed(&Machine::cluster_index(&machine.cluster));
        let pins = siblings.iter().filter_map(|it| it.identity.as_ref());
        let mut uids = pins.map(|pin| &pin.cluster_uid).filter(|it| !it.is_empty());
        let other = uids.clone().min().cloned();
        if workload.has_node_of(machine) || uids.any(|uid| Some(uid) == current.as_ref()) {
            current
        } else {
            other.or(current)
        }
    }
}

fn answered(observed: &Observation) -> bool {
    observed.said.kubernetes.finding == Finding::Clear
}

/// Fails unless what was observed came from the cluster with the `expected` UID.
async fn check(
    workload: &Workload,
    machine: &Machine,
    expected: Option<&str>,
    observed: &Observation,
) -> Result<(), workload::Error> {
    let pin = machine.identity.as_ref();
    let has_own_node =
        (pin.zip(observed.current_node())).is_some_and(|(pin, node)| pin.node_uid == node.uid);
    match expected {
        Some(expected) if has_own_node => workload.check_mirrors(expected).await,
        None if has_own_node => Ok(()),
        // One address can come to serve another cluster, with no change to the Secret. What was read
        // of the Node counts even if other reads failed.
        Some(expected) if observed.view.current => workload.check_identity(expected).await,
        _ => workload.check_cached_identity(machine, expected),
    }
}

/// An address can come to serve another cluster between any two requests, and that cluster has
/// nothing of the Machine's. So its Node, or the VolumeAttachment of a volume at risk, has gone only
/// if a second read says so too, and the Node is the same after that.
async fn check_absences(
    workload: &Workload,
    machine: &Machine,
    record: &DepartureStatus,
    observed: &Observation,
) -> Result<(), workload::Error> {
    let at_risk = (record.volumes.iter().map(|it| &it.volume)).filter(|it| it.dies_with_vm);
    let listed = at_risk.filter(|it| it.said.kubernetes.finding != Finding::Clear);
    let mut gone: BTreeSet<String> = listed.flat_map(|it| it.attachments.clone()).collect();
    gone.retain(|name| !observed.view.attachments.iter().any(|it| it.name == *name));
    let is_missing = !gone.is_empty() || observed.view.own_node().is_none();
    let Some(node) = (machine.node.as_ref()).filter(|_| observed.view.current && is_missing) else {
        return Ok(());
    };
    let (mut first, mut second) = (View::default(), View::default());
    if !gone.is_empty() {
        workload.read_live(&mut first, machine, node, &gone).await?;
    }
    (workload.read_live(&mut second, machine, node, &BTreeSet::new())).await?;
    let uid = |view: &View| view.own_node().map(|node| node.uid.clone());
    if first.attachments.is_empty() && uid(&second) == uid(&observed.view) {
        Ok(())
    } else {
        Err(workload::Error::Inconsistent)
    }
}
