//! A Machine, as far as Unmoor cares.

use std::{collections::BTreeMap, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{API_VERSION, Reference, drain::DrainStatus};
use crate::{
    k8s::{Fields, Key, Kind, Mirrored},
    names,
    time::Time,
};

const VOLUME_WAIT: &str = "Cluster API's own volume wait is running";
const EXCLUDE_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";

/// How far Cluster API has come with the deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Running,
    Draining,
    /// It waits for pre-terminate hooks.
    Hook,
    /// It is deleting the infrastructure, or what comes after.
    PastHook,
}

/// Which VM a Machine is. Stored as JSON in an annotation, since Node objects get reused and
/// `clusterctl move` drops a Machine's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub version: u32,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub node: String,
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

impl Identity {
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub status: String,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Machine {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub cluster: Key,
    pub provider_id: String,
    pub node: Option<String>,
    pub identity: Option<Identity>,
    /// Where the cloud witness has seen its VM.
    pub cloud_scope: Option<crate::cloud::Pin>,
    pub infrastructure: Option<Reference>,
    /// The value of Unmoor's hook annotation, if it is there.
    pub hook: Option<String>,
    pub skip: bool,
    pub paused: bool,
    /// When Cluster API last noted the end of a pause.
    pub unpaused_at: Option<Time>,
    /// `clusterctl move` is deleting this copy. No VM goes with it.
    pub moving: bool,
    pub stage: Stage,
    /// What Cluster API is doing, in words.
    pub progress: String,
    pub drain: DrainStatus,
    pub wait_excluded: bool,
    pub detach_timeout: Option<Duration>,
    pub detach_wait_since: Option<Time>,
    /// Unmoor's own.
    pub condition: Option<Condition>,
}

impl Machine {
    /// What Cluster API is doing, for when nothing but Kubernetes' own records keeps it waiting.
    pub fn progress_with_way_out(&self) -> String {
        if self.progress != VOLUME_WAIT {
            return self.progress.clone();
        }
        format!(
            "{VOLUME_WAIT}; if the disks are really detached, the annotation {EXCLUDE_WAIT} skips \
             it, and Unmoor then holds only for data at risk"
        )
    }

    pub fn cluster_index(cluster: &Key) -> String {
        cluster.to_string()
    }

    pub fn node_index(cluster: &Key, node: &str) -> String {
        format!("{cluster}/{node}")
    }
}

impl Mirrored for Machine {
    fn kind() -> Kind {
        Kind::new(API_VERSION, "Machine", "machines")
    }

    fn from_object(object: &DynamicObject) -> Self {
        let (key, data, annotations) = (Key::of(object), &object.data, object.annotations());
        let has = |annotation: &str| annotations.contains_key(annotation);
        let condition = |kind: &str| data.condition("/status/conditions", kind);
        let seconds = |pointer: &str| {
            data.number(pointer)
                .filter(|s| *s > 0)
                .map(Duration::from_secs)
        };
        let provider_id = data.text("/spec/providerID").to_owned();
        let identity = (annotations.get(names::IDENTITY_ANNOTATION))
            .and_then(|json| serde_json::from_str::<Identity>(json).ok())
            // A copy of another Machine's manifest brings that Machine's pin along.
            .filter(|pin| pin.provider_id == provider_id && !pin.node.is_empty());
        let cloud_scope = (annotations.get(names::SCOPE_ANNOTATION))
            .and_then(|json| serde_json::from_str::<Value>(json).ok())
            .filter(|pin| pin.text("/providerID") == provider_id)
            .map(|pin| crate::cloud::Pin {
                scope: pin.text("/scope").into(),
                reference: pin.text("/reference").into(),
            });
        let deleting = object.metadata.deletion_timestamp.is_some();
        let (stage, progress) = stage(deleting, condition("Deleting"));
        let drained = data.condition("/status/deprecated/v1beta1/conditions", "DrainingSucceeded");
        let (ours, paused) = (condition(names::CONDITION), condition("Paused"));
        Self {
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation,
            labels: object.labels().clone(),
            cluster: Key::new(&key.namespace, data.text("/spec/clusterName")),
            key,
            provider_id,
            node: Some(data.text("/status/nodeRef/name").to_owned())
                .filter(|name| !name.is_empty())
                .or_else(|| identity.as_ref().map(|pin| pin.node.clone())),
            identity,
            cloud_scope,
            infrastructure: Reference::at(data, "/spec/infrastructureRef"),
            hook: annotations.get(names::HOOK).cloned(),
            skip: has(names::SKIP_ANNOTATION),
            paused: has("cluster.x-k8s.io/paused"),
            unpaused_at: (paused.time("/lastTransitionTime"))
                .filter(|_| paused.text("/status") == "False"),
            moving: has("clusterctl.cluster.x-k8s.io/delete-for-move"),
            stage,
            progress,
            drain: DrainStatus {
                excluded: has("machine.cluster.x-k8s.io/exclude-node-draining"),
                started: data.time("/status/deletion/nodeDrainStartTime"),
                timeout: seconds("/spec/deletion/nodeDrainTimeoutSeconds"),
                finished: (!drained.is_null()).then(|| drained.text("/status") == "True"),
            },
            wait_excluded: has(EXCLUDE_WAIT),
            detach_timeout: seconds("/spec/deletion/nodeVolumeDetachTimeoutSeconds"),
            detach_wait_since: data.time("/status/deletion/waitForNodeVolumeDetachStartTime"),
            condition: (!ours.is_null()).then(|| Condition {
                status: ours.text("/status").into(),
                reason: ours.text("/reason").into(),
                message: ours.text("/message").into(),
                since: ours.time("/lastTransitionTime"),
            }),
        }
    }

    fn keys(&self) -> Vec<String> {
        let node = (self.node.iter()).map(|node| Self::node_index(&self.cluster, node));
        node.chain([Self::cluster_index(&self.cluster)]).collect()
    }
}

fn stage(deleting: bool, condition: &Value) -> (Stage, String) {
    if !deleting {
        return (Stage::Running, String::new());
    }
    let reason = match condition.text("/status") {
        "True" => condition.text("/reason"),
        _ => "",
    };
    let (stage, progress) = match reason {
        "WaitingForPreTerminateHook" => (Stage::Hook, ""),
        "WaitingForInfrastructureDeletion"
        | "WaitingForBootstrapDeletion"
        | "DeletingNode"
        | "DeletionCompleted" => (Stage::PastHook, "Cluster API is past its hooks"),
        "WaitingForPreDrainHook" => (Stage::Draining, "Cluster API waits for pre-drain hooks"),
        "DrainingNode" => (
            Stage::Draining,
            "Cluster API is draining the Node; its Deleting condition names the pods",
        ),
        "WaitingForVolumeDetach" => (Stage::Draining, VOLUME_WAIT),
        "InternalError" => (Stage::Draining, "Cluster API reports an internal error"),
        _ => (Stage::Draining, "Cluster API is starting the deletion"),
    };
    (stage, progress.to_owned())
}
