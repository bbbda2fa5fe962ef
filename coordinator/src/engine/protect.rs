//! A running Machine: put the hook on ahead of its deletion, and pin which VM it is.

use super::{Engine, Next};
use crate::{
    capi::{Cluster, Machine, Mode, writes},
    cloud::Pinning,
    names::MANAGER,
};

impl Engine {
    pub(super) async fn protect(&self, machine: &Machine, cluster: &Cluster) -> Next {
        if machine.paused || cluster.paused {
            return Ok(None);
        }
        let mode = if machine.skip {
            Mode::Off
        } else {
            cluster.mode
        };
        let hooked = match mode {
            Mode::Enforce => true,
            Mode::Invalid => machine.hook.is_some(),
            // A hook from a MachineDeployment's template would be put back at once. It comes off
            // when the deletion starts.
            Mode::Off | Mode::Observe => machine.hook.as_ref().is_some_and(|by| by != MANAGER),
        };
        let pin = (self.workloads.of(cluster).zip(machine.node.as_ref()))
            .filter(|_| mode != Mode::Off)
            .and_then(|(workload, node)| workload.cached_tenant(machine, node).pin(machine));
        let stored = writes::annotate(&self.background, machine, hooked, pin.as_ref()).await?;
        if hooked != machine.hook.is_some() {
            tracing::info!(mode = mode.as_str(), hooked, "hook changed");
        }
        if mode == Mode::Off || machine.cloud_scope.is_some() {
            return Ok(None);
        }
        match self.clouds.find_scope(&stored, cluster).await {
            Pinning::Found(scope) => {
                writes::pin_scope(&self.background, &stored, &scope).await?;
                self.clouds.forget(&machine.key);
                Ok(None)
            }
            Pinning::Retry(after) => Ok(Some(after)),
            Pinning::NotAsked => Ok(None),
        }
    }
}
