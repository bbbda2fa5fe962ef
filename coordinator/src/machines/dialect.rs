//! Which Machine API a management cluster speaks.

use clap::ValueEnum;

use crate::k8s::{self, Api, Kind};

/// The choice that `--machine-api` offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum MachineApi {
    /// Cluster API if it is installed, else Gardener
    #[default]
    Auto,
    ClusterApi,
    Gardener,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Cluster API 1.11 and later.
    #[default]
    V1Beta2,
    /// Cluster API 1.9 and 1.10.
    V1Beta1,
    Gardener,
}

impl MachineApi {
    /// Best first.
    fn dialects(self) -> &'static [Dialect] {
        match self {
            Self::Auto => &[Dialect::V1Beta2, Dialect::V1Beta1, Dialect::Gardener],
            Self::ClusterApi => &[Dialect::V1Beta2, Dialect::V1Beta1],
            Self::Gardener => &[Dialect::Gardener],
        }
    }

    /// The best dialect whose Machines are served.
    pub async fn discover(self, api: &Api) -> Result<Option<Dialect>, k8s::Error> {
        for dialect in self.dialects() {
            if api.serves(&dialect.machines()).await? {
                return Ok(Some(*dialect));
            }
        }
        Ok(None)
    }

    /// What to assume where no Machines are served.
    pub fn preferred(self) -> Dialect {
        self.dialects()[0]
    }
}

impl Dialect {
    pub fn of(api_version: &str) -> Self {
        ([Self::V1Beta1, Self::Gardener].into_iter())
            .find(|dialect| dialect.api_version() == api_version)
            .unwrap_or_default()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::V1Beta2 => "cluster.x-k8s.io/v1beta2",
            Self::V1Beta1 => "cluster.x-k8s.io/v1beta1",
            Self::Gardener => "machine.sapcloud.io/v1alpha1",
        }
    }

    /// A kind in the same group and version as Machines.
    pub fn kind(self, kind: &str, plural: &str) -> Kind {
        Kind::new(self.api_version(), kind, plural)
    }

    pub fn machines(self) -> Kind {
        self.kind("Machine", "machines")
    }

    /// In a Gardener seed, each shoot's Namespace stands for its Cluster.
    pub fn clusters(self) -> Kind {
        match self {
            Self::Gardener => Kind::namespaces(),
            _ => self.kind("Cluster", "clusters"),
        }
    }

    pub fn drain_rules(self) -> Kind {
        self.kind("MachineDrainRule", "machinedrainrules")
    }

    /// Where a Machine keeps its `metav1` conditions.
    pub fn conditions(self) -> &'static str {
        match self {
            Self::V1Beta1 => "/status/v1beta2/conditions",
            _ => "/status/conditions",
        }
    }
}
