//! The list of adapters, and the flags that choose and configure them.

use clap::{Args, ValueEnum};

use super::{
    Adapter,
    capi::ClusterApi,
    gardener::{self, Gardener},
    nodes::Nodes,
};
use crate::k8s::{self, Api, Kind};

/// The choice that `--machine-api` offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MachineApi {
    /// Cluster API if it is installed, else Gardener
    #[default]
    Auto,
    ClusterApi,
    Gardener,
    /// No Machines: the Nodes of this very cluster. `auto` never chooses it
    None,
}

#[derive(Args, Clone, Debug)]
pub struct HookFlags {
    /// The hook annotation on Gardener's Machines is PREFIX/unmoor
    #[arg(long, env = "UNMOOR_GARDENER_HOOK_PREFIX", value_name = "PREFIX", default_value = "suspend-instance-deletion.node.machine.sapcloud.io", value_parser = gardener::hook_prefix)]
    pub(super) gardener_hook_prefix: String,
}

/// Every adapter, in the order in which `auto` tries them.
pub fn all() -> &'static [&'static dyn Adapter] {
    MachineApi::Auto.adapters()
}

impl MachineApi {
    /// Best first. The adapter for Nodes is not among them, since it needs a namespace.
    fn adapters(self) -> &'static [&'static dyn Adapter] {
        match self {
            Self::Auto => &[&ClusterApi::V1Beta2, &ClusterApi::V1Beta1, &Gardener],
            Self::ClusterApi => &[&ClusterApi::V1Beta2, &ClusterApi::V1Beta1],
            Self::Gardener => &[&Gardener],
            Self::None => &[],
        }
    }

    /// What to do if no Machines are served.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Auto => {
                "install Cluster API 1.9 or later, or machine-controller-manager; for a cluster \
                 that has no Machines, give --machine-api none"
            }
            Self::ClusterApi => "install Cluster API 1.9 or later",
            Self::Gardener => "install machine-controller-manager",
            Self::None => "check the kubeconfig",
        }
    }

    /// The best adapter whose Machines are served. `namespace` is the coordinator's.
    pub async fn served(
        self,
        api: &Api,
        namespace: &str,
    ) -> Result<Option<&'static dyn Adapter>, k8s::Error> {
        if self == Self::None {
            // A process chooses its adapter once.
            return Ok(Some(Box::leak(Box::new(Nodes::new(namespace)))));
        }
        for adapter in self.adapters() {
            if api.serves(&adapter.machines()).await? {
                return Ok(Some(*adapter));
            }
        }
        Ok(None)
    }

    /// Whether a coordinator with this flag may be running on that adapter.
    pub fn may_choose(self, adapter: &dyn Adapter) -> bool {
        let kind = adapter.machines();
        match self {
            Self::None => kind == Kind::nodes(),
            _ => self.adapters().iter().any(|it| it.machines() == kind),
        }
    }

    /// The adapter to go on with if none is served.
    pub fn likeliest(self) -> &'static dyn Adapter {
        self.adapters().first().copied().unwrap_or(all()[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_is_for_the_machines_that_its_flag_allows() {
        let adapters: [&dyn Adapter; 3] = [&ClusterApi::V1Beta1, &Gardener, &Nodes::new("ns")];
        for (flag, expected) in [
            (MachineApi::Auto, [true, true, false]),
            (MachineApi::ClusterApi, [true, false, false]),
            (MachineApi::Gardener, [false, true, false]),
            (MachineApi::None, [false, false, true]),
        ] {
            assert_eq!(adapters.map(|it| flag.may_choose(it)), expected, "{flag:?}");
        }
    }
}
