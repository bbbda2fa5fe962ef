//! The kinds of object that the rig handles.

/// A kind of API object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            name,
            plural,
        }
    }

    /// The URL path of its objects in a namespace or, if that is empty, in the whole cluster.
    pub fn path(&self, namespace: &str) -> String {
        let Self {
            api_version,
            plural,
            ..
        } = self;
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        match namespace {
            "" => format!("/{root}/{api_version}/{plural}"),
            _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
        }
    }
}

const CAPI: &str = "cluster.x-k8s.io/v1beta2";
const STORAGE: &str = "storage.k8s.io/v1";

/// The API group of the rig's own infrastructure provider.
pub const INFRA_GROUP: &str = "infrastructure.rig.unmoor.dev";

pub const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CLUSTER: Kind = Kind::new(CAPI, "Cluster", "clusters");
pub const CRD: Kind = Kind::new(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
);
pub const CSI_DRIVER: Kind = Kind::new(STORAGE, "CSIDriver", "csidrivers");
pub const CSI_NODE: Kind = Kind::new(STORAGE, "CSINode", "csinodes");
pub const DAEMON_SET: Kind = Kind::new("apps/v1", "DaemonSet", "daemonsets");
pub const DEPARTURE: Kind = Kind::new("unmoor.dev/v1alpha1", "Departure", "departures");
pub const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
pub const DISRUPTION_BUDGET: Kind =
    Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const DRAIN_RULE: Kind = Kind::new(CAPI, "MachineDrainRule", "machinedrainrules");
pub const EVENT: Kind = Kind::new("events.k8s.io/v1", "Event", "events");
pub const INFRA_CLUSTER: Kind = Kind::new(INFRA_MACHINE.api_version, "RigCluster", "rigclusters");
pub const INFRA_TEMPLATE: Kind = Kind::new(
    INFRA_MACHINE.api_version,
    "RigMachineTemplate",
    "rigmachinetemplates",
);
pub const INFRA_MACHINE: Kind = Kind::new(
    "infrastructure.rig.unmoor.dev/v1",
    "RigMachine",
    "rigmachines",
);
pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");
pub const MACHINE: Kind = Kind::new(CAPI, "Machine", "machines");
pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");
pub const NODE: Kind = Kind::new("v1", "Node", "nodes");
pub const PERSISTENT_VOLUME: Kind = Kind::new("v1", "PersistentVolume", "persistentvolumes");
pub const POD: Kind = Kind::new("v1", "Pod", "pods");
pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");
pub const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");
pub const VOLUME_ATTACHMENT: Kind = Kind::new(STORAGE, "VolumeAttachment", "volumeattachments");
