//! What differs between the two versions of Cluster API's own API.

use serde_json::{Value, json};

use super::kinds::{INFRA_GROUP, INFRA_MACHINE, Kind};

/// The newest version that a management cluster serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1beta1,
    V1beta2,
}

impl Contract {
    /// One of Cluster API's kinds, in this version.
    pub fn kind(self, kind: Kind) -> Kind {
        match self {
            Self::V1beta1 => Kind::new("cluster.x-k8s.io/v1beta1", kind.name, kind.plural),
            Self::V1beta2 => kind,
        }
    }

    /// A Machine's `infrastructureRef`.
    pub fn infrastructure_ref(self, namespace: &str, name: &str) -> Value {
        let Kind {
            api_version,
            name: kind,
            ..
        } = INFRA_MACHINE;
        match self {
            Self::V1beta1 => {
                json!({ "apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name })
            }
            Self::V1beta2 => json!({ "apiGroup": INFRA_GROUP, "kind": kind, "name": name }),
        }
    }

    /// The status of an InfraMachine whose VM runs.
    pub fn provisioned(self) -> Value {
        match self {
            Self::V1beta1 => json!({ "ready": true }),
            Self::V1beta2 => json!({ "initialization": { "provisioned": true } }),
        }
    }
}
