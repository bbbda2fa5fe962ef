//! What the drain does with each pod, and why one is still on the Node at the hook stage.

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

use super::{Engine, hearing::Hearing};
use crate::{
    capi::{drain::treatment, rules::Rules, surroundings::has_control_plane_machine},
    gardener,
    k8s::Key,
    machines::{Cluster, Dialect, Machine, Surroundings},
    time::Time,
    verdict::{Evidence, Stay},
    workload::{
        Workload,
        objects::{Pod, Treatment},
    },
};

/// Whether the drain is Unmoor's to do now.
pub(super) fn is_pacing(machine: &Machine) -> bool {
    machine.is_paced() && machine.drain.due
}

impl Engine {
    /// Reads the Node's pods, and works out what they say of the drain.
    pub(super) async fn hear_pods(
        &self,
        hearing: &mut Hearing<'_>,
        evidence: &mut Evidence,
        (cluster, around): (&Cluster, Surroundings),
        patience: Duration,
    ) {
        let (machine, workload) = (hearing.machine, hearing.workload);
        // Unmoor judges these two kinds of drain by the pods alone.
        let judging_drain = is_pacing(machine) || machine.dialect == Dialect::Gardener;
        let matters = |pods: &[Pod]| {
            judging_drain || (evidence.at_hook && !pods.iter().all(Pod::is_bystander))
        };
        hearing.read_pods(patience, matters).await;
        let (readable, pods) = (
            hearing.view.pods_known && !evidence.cluster_deleting,
            &mut hearing.view.pods,
        );
        let sorted = match machine.dialect {
            Dialect::Gardener => {
                match gardener::drain_left(machine, &hearing.view) {
                    Some(left) => evidence.progress = left,
                    None => evidence.at_hook |= machine.is_hooked(),
                }
                if evidence.at_hook {
                    gardener::sort_pods(&mut hearing.view.pods);
                }
                Ok(())
            }
            _ if readable && evidence.at_hook => (self
                .sort_pods(pods, (machine, cluster), workload, around)
                .await)
                .map(|undrained| evidence.undrained_pods = undrained),
            _ if readable && is_pacing(machine) => {
                self.treat_pods(pods.iter_mut().collect(), (machine, cluster), workload)
                    .await
            }
            _ => Ok(()),
        };
        if let Err(cause) = sorted {
            hearing.view.pods_known = false;
            hearing.doubt(cause);
        }
    }

    /// Fills in each pod's treatment. It reads only what these pods make necessary, which after an
    /// ordinary drain is nothing.
    async fn treat_pods(
        &self,
        pods: Vec<&mut Pod>,
        (machine, cluster): (&Machine, &Cluster),
        workload: &Workload,
    ) -> Result<(), String> {
        let excused = machine.is_paced() || machine.drain.excuse(Time::now()).is_some();
        let mut rules = None;
        let mut namespaces = HashMap::new();
        for pod in pods {
            // Drain evicts the pods of a DaemonSet that no longer exists.
            let owned = match &pod.daemon_set {
                Some(name) if !excused || !pod.claims.is_empty() => {
                    let owner = Key::new(&pod.key.namespace, name);
                    workload.daemon_set_exists(&owner).await?
                }
                _ => true,
            };
            if let Some(outright) = treatment(pod, owned) {
                pod.treatment = outright;
                continue;
            }
            let rules = match &mut rules {
                Some(rules) => rules,
                unread => {
                    let read = Rules::read(&self.api, machine, cluster).await;
                    unread.insert(read.map_err(|error| error.to_string())?)
                }
            };
            let namespace = match namespaces.entry(pod.key.namespace.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) if rules.is_empty() => new.insert([].into()),
                Entry::Vacant(new) => {
                    new.insert(workload.namespace_labels(&pod.key.namespace).await?)
                }
            };
            pod.treatment = rules.treatment(&pod.labels, namespace);
        }
        Ok(())
    }

    /// Marks the pods that will not leave, and returns those that nothing excuses.
    async fn sort_pods(
        &self,
        pods: &mut [Pod],
        (machine, cluster): (&Machine, &Cluster),
        workload: &Workload,
        around: Surroundings,
    ) -> Result<Vec<String>, String> {
        let remains = |pod: &&mut Pod| !pod.evicted && !pod.finished;
        self.treat_pods(
            pods.iter_mut().filter(remains).collect(),
            (machine, cluster),
            workload,
        )
        .await?;
        let (skipped, drainable): (Vec<_>, Vec<_>) =
            (pods.iter_mut().filter(remains)).partition(|pod| pod.treatment == Treatment::Skip);
        for pod in skipped {
            pod.stays = Some(Stay::DrainSkipsPod);
        }
        let mut excuse = machine.drain.excuse(Time::now());
        if excuse.is_none() && !drainable.is_empty() && !around.control_plane_may_be_external {
            let found = has_control_plane_machine(&self.api, machine).await;
            if !found.map_err(|error| error.to_string())? {
                excuse = Some(Stay::NoControlPlaneMachine);
            }
        }
        let mut undrained = Vec::new();
        for pod in drainable {
            pod.stays = excuse;
            undrained.extend(excuse.is_none().then(|| pod.name.clone()));
        }
        undrained.sort();
        Ok(undrained)
    }
}
