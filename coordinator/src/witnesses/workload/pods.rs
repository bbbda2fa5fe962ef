//! Reading pods into the model.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, api::DynamicObject};
use serde::de::IgnoredAny;
use unmoor_core::{
    model::{ClaimingPod, Key, Pod, PodPhase, Treatment, slim::decode, source::VolumeSource},
    slim,
};

use super::objects::{created, deleted_at};
use crate::k8s::{FromObject, Mirrored, key_of, pods};

slim! {
    struct PodSpec {
        node_name: String,
        host_network: bool,
        volumes: Vec<PodVolume>,
    }

    struct PodVolume {
        name: String,
        persistent_volume_claim: ClaimSource,
        ephemeral: Option<IgnoredAny>,
        #[serde(flatten)]
        source: VolumeSource,
    }

    struct ClaimSource {
        claim_name: String,
    }
}

/// A pod in the agent's namespace. Indexed by node if a tunnel may lead to it.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentPod {
    pub key: Key,
    pub uid: String,
    pub node: String,
    pub image: String,
    /// The name and UID of the DaemonSet that controls it, or empty.
    pub controller: String,
    pub controller_uid: String,
    /// It runs, on a loopback of its own. On the host's, any process could take the agent's port.
    reachable: bool,
}

fn controller<'a>(pod: &'a DynamicObject, kind: &str) -> Option<&'a OwnerReference> {
    (pod.owner_references().iter())
        .find(|owner| owner.controller == Some(true) && owner.kind == kind)
}

impl FromObject for AgentPod {
    fn from_object(object: &DynamicObject) -> Self {
        let spec: PodSpec = decode(&object.data["spec"]);
        let owner = controller(object, "DaemonSet").cloned().unwrap_or_default();
        Self {
            key: key_of(object),
            uid: object.uid().unwrap_or_default(),
            node: spec.node_name,
            image: pods::main_container(object).image,
            controller: owner.name,
            controller_uid: owner.uid,
            reachable: pods::phase(object) == "Running" && !spec.host_network,
        }
    }
}

impl Mirrored for AgentPod {
    fn keys(&self) -> Vec<String> {
        self.reachable
            .then(|| self.node.clone())
            .into_iter()
            .collect()
    }
}

impl FromObject for Pod {
    fn from_object(object: &DynamicObject) -> Self {
        let key = key_of(object);
        let spec: PodSpec = decode(&object.data["spec"]);
        let volumes = &spec.volumes;
        let claim = |volume: &PodVolume| match &*volume.persistent_volume_claim.claim_name {
            "" => (volume.ephemeral).map(|_| format!("{key}-{}", volume.name)),
            claim => Some(format!("{}/{claim}", key.namespace)),
        };
        Self {
            name: key.to_string(),
            uid: object.uid().unwrap_or_default(),
            created: created(object),
            node: spec.node_name,
            labels: object.labels().clone(),
            in_stateful_set: controller(object, "StatefulSet").is_some(),
            mirror: (object.annotations().get("kubernetes.io/config.mirror")).cloned(),
            daemon_set: controller(object, "DaemonSet").map(|owner| owner.name.clone()),
            evicted: object.metadata.deletion_timestamp.is_some(),
            grace: Duration::from_secs(
                (object.metadata.deletion_grace_period_seconds).map_or(0, i64::unsigned_abs),
            ),
            grace_ends: deleted_at(object),
            lasting_claims: (volumes.iter().filter(|it| it.ephemeral.is_none()))
                .filter_map(claim)
                .collect(),
            finished: matches!(&*pods::phase(object), "Succeeded" | "Failed"),
            claims: volumes.iter().filter_map(claim).collect(),
            inline_volumes: volumes.iter().filter_map(|it| it.source.disk()).collect(),
            treatment: Treatment::default(),
            stays: None,
            key,
        }
    }
}

impl FromObject for ClaimingPod {
    fn from_object(object: &DynamicObject) -> Self {
        let pod = Pod::from_object(object);
        // A Deployment names each ReplicaSet after itself and its template's hash.
        let deployment = (controller(object, "ReplicaSet")
            .zip(pod.labels.get("pod-template-hash")))
        .and_then(|(owner, hash)| {
            let name = owner.name.strip_suffix(hash)?.strip_suffix('-')?;
            Some((name.to_owned(), hash.clone()))
        });
        Self {
            phase: match &*pods::phase(object) {
                _ if pod.finished => PodPhase::Finished,
                "Pending" | "" => PodPhase::Pending,
                _ => PodPhase::Running,
            },
            stop_by: deleted_at(object),
            deployment,
            key: pod.key,
            uid: pod.uid,
            created: pod.created,
            node: pod.node,
            claims: pod.claims,
        }
    }
}

impl Mirrored for ClaimingPod {
    /// By claim and by node. Only a claim has a slash in it.
    fn keys(&self) -> Vec<String> {
        let node = (!self.claims.is_empty()).then(|| self.node.clone());
        self.claims.iter().cloned().chain(node).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use serde_json::json;

    use super::*;
    use crate::witnesses::workload::as_served;

    #[test]
    fn a_pod_has_claims_ephemeral_claims_and_inline_disks() {
        let object = as_served::<core::Pod>(json!({
            "metadata": { "namespace": "db", "name": "p" },
            "spec": { "nodeName": "n", "hostNetwork": true, "containers": [], "volumes": [
                { "name": "a", "persistentVolumeClaim": { "claimName": "data" } },
                { "name": "b", "ephemeral": {} },
                { "name": "c", "cinder": { "volumeID": "h" } },
                { "name": "d", "emptyDir": {} },
            ] },
            "status": { "phase": "Running" },
        }));
        let pod = Pod::from_object(&object);
        assert_eq!(
            pod.volumes().collect::<Vec<_>>(),
            ["db/data", "db/p-b", "h"]
        );
        assert_eq!(
            (&*pod.node, pod.lasting_claims),
            ("n", vec!["db/data".into()])
        );
        assert!(!AgentPod::from_object(&object).reachable);
    }
}
