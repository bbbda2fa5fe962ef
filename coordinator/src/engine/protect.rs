//! A running Machine: put the hook on ahead of its deletion, and pin which VM it is.

use super::{Engine, Next};
use crate::{
    cloud::Pinning,
    machines::{Cluster, Machine, Mode, Pace, writes},
    names::{MANAGER, PRE_DRAIN_HOOK},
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
        let hook = self.settings.hook(machine.dialect);
        let mut hooks = Vec::new();
        if mode == Mode::Enforce {
            hooks.push(hook.as_str());
            let paced = match cluster.pace {
                Pace::Off => false,
                Pace::Pods(_) => true,
                Pace::Invalid => machine.is_paced(),
            };
            hooks.extend(paced.then_some(PRE_DRAIN_HOOK));
        }
        // A hook from a MachineDeployment's template would be put back at once. It comes off when
        // the deletion starts.
        let kept = (machine.hooks.iter()).filter(|(_, by)| mode == Mode::Invalid || by != MANAGER);
        hooks.extend(kept.map(|(key, _)| key.as_str()));
        let pin = || {
            (self.workloads.of(cluster).zip(machine.node.as_ref()))
                .filter(|_| mode != Mode::Off)
                .and_then(|(it, node)| it.cached_tenant(machine, node).pin(machine, it.uid()))
        };
        let mut stored = machine.clone();
        if !writes::hook_changes(machine, &hooks).is_empty() || pin().is_some() {
            // By the time that its turn comes, the Node may be known, and one patch will do.
            let _turn = self.protecting.acquire().await;
            stored = writes::annotate(&self.background, machine, &hooks, pin().as_ref()).await?;
            self.machines.wrote(&machine.key, machine, stored.clone());
        }
        if stored.hooks != machine.hooks {
            let (hooked, paced) = (stored.is_hooked(), stored.is_paced());
            tracing::info!(mode = mode.as_str(), hooked, paced, "hook changed");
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
