//! Why each pod is still on the Node at the hook stage.

use std::collections::{HashMap, hash_map::Entry};

use super::Engine;
use crate::{
    capi::{
        Cluster, Machine,
        drain::skipped_outright,
        rules::Rules,
        surroundings::{Surroundings, has_control_plane_machine},
    },
    k8s::Key,
    time::Time,
    verdict::Stay,
    workload::{Workload, objects::Pod},
};

impl Engine {
    /// Marks the pods that will not leave, and returns those that nothing excuses. It reads only
    /// what a remaining pod makes necessary, which after an ordinary drain is nothing.
    pub(super) async fn sort_pods(
        &self,
        pods: &mut [Pod],
        machine: &Machine,
        cluster: &Cluster,
        workload: &Workload,
        around: Surroundings,
    ) -> Result<Vec<String>, String> {
        let mut excuse = machine.drain.excuse(Time::now());
        let mut rules = None;
        let mut namespaces = HashMap::new();
        let mut drainable = Vec::new();
        for pod in pods.iter_mut().filter(|pod| !pod.evicted && !pod.finished) {
            // Drain evicts the pods of a DaemonSet that no longer exists.
            let owned = match &pod.daemon_set {
                Some(name) if excuse.is_none() || !pod.claims.is_empty() => {
                    let owner = Key::new(&pod.key.namespace, name);
                    workload.daemon_set_exists(&owner).await?
                }
                _ => true,
            };
            let mut skipped = skipped_outright(pod, owned);
            if skipped.is_none() && rules.is_none() {
                let read = Rules::read(&self.api, machine, cluster).await;
                rules = Some(read.map_err(|error| error.to_string())?);
            }
            if let Some(rules) = rules
                .as_ref()
                .filter(|r| skipped.is_none() && !r.is_empty())
            {
                let namespace = match namespaces.entry(pod.key.namespace.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(workload.namespace_labels(&pod.key.namespace).await?)
                    }
                };
                skipped = Some(rules.skip(&pod.labels, namespace));
            }
            match skipped {
                Some(true) => pod.stays = Some(Stay::DrainSkipsPod),
                _ => drainable.push(pod),
            }
        }
        if excuse.is_none() && !drainable.is_empty() && !around.control_plane_may_be_external {
            let found = has_control_plane_machine(&self.api, &cluster.key).await;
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
