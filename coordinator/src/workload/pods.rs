//! A workload cluster's pods, as far as Unmoor cares.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{objects::created, sources};
use crate::{
    k8s::{Fields, Key, Mirrored},
    time::Time,
    verdict::Stay,
};

/// A pod in the agent's namespace. Indexed by node if a tunnel may lead to it.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentPod {
    pub key: Key,
    pub uid: String,
    pub node: String,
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

impl Mirrored for AgentPod {
    fn from_object(object: &DynamicObject) -> Self {
        let owner = controller(object, "DaemonSet").cloned().unwrap_or_default();
        Self {
            key: Key::of(object),
            uid: object.uid().unwrap_or_default(),
            node: object.data.text("/spec/nodeName").into(),
            controller: owner.name,
            controller_uid: owner.uid,
            reachable: object.data.text("/status/phase") == "Running"
                && object.data.flag("/spec/hostNetwork") != Some(true),
        }
    }

    fn keys(&self) -> Vec<String> {
        self.reachable
            .then(|| self.node.clone())
            .into_iter()
            .collect()
    }
}

/// What Cluster API's drain does with a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Treatment {
    #[default]
    Skip,
    WaitCompleted,
    /// Once the pods of every lower order have gone.
    Evict(i64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub key: Key,
    pub uid: String,
    pub created: Time,
    /// Empty until it is scheduled.
    pub node: String,
    pub labels: BTreeMap<String, String>,
    /// For a mirror pod, the UID by which the node knows its static pod.
    pub mirror: Option<String>,
    pub daemon_set: Option<String>,
    pub in_stateful_set: bool,
    pub evicted: bool,
    /// How long it was given to stop, once evicted.
    pub grace: Duration,
    pub finished: bool,
    /// `NAMESPACE/NAME` of each claim, those of generic ephemeral volumes included.
    pub claims: Vec<String>,
    /// The claims that outlive it.
    pub lasting_claims: Vec<String>,
    /// Driver and handle of each disk that its spec names directly.
    pub inline_volumes: Vec<(String, String)>,
    /// Worked out only for a paced drain, and at the hook stage.
    pub treatment: Treatment,
    /// Why it will not leave. Worked out only at the hook stage.
    pub stays: Option<Stay>,
}

impl Pod {
    pub fn from_object(object: &DynamicObject) -> Self {
        let key = Key::of(object);
        let volumes = object.data.items("/spec/volumes");
        let claim = |volume: &Value| match volume.text("/persistentVolumeClaim/claimName") {
            "" if volume.get("ephemeral").is_some() => {
                Some(format!("{key}-{}", volume.text("/name")))
            }
            "" => None,
            claim => Some(format!("{}/{claim}", key.namespace)),
        };
        Self {
            name: key.to_string(),
            uid: object.uid().unwrap_or_default(),
            created: created(object),
            node: object.data.text("/spec/nodeName").into(),
            labels: object.labels().clone(),
            in_stateful_set: controller(object, "StatefulSet").is_some(),
            mirror: (object.annotations().get("kubernetes.io/config.mirror")).cloned(),
            daemon_set: controller(object, "DaemonSet").map(|owner| owner.name.clone()),
            evicted: object.metadata.deletion_timestamp.is_some(),
            grace: Duration::from_secs(
                (object.metadata.deletion_grace_period_seconds).map_or(0, i64::unsigned_abs),
            ),
            lasting_claims: (volumes.iter().filter(|it| it.get("ephemeral").is_none()))
                .filter_map(claim)
                .collect(),
            finished: matches!(object.data.text("/status/phase"), "Succeeded" | "Failed"),
            claims: volumes.iter().filter_map(claim).collect(),
            inline_volumes: volumes.iter().filter_map(sources::disk).collect(),
            treatment: Treatment::default(),
            stays: None,
            key,
        }
    }

    /// It has no volume, and no drain would evict it while its owner exists.
    pub fn is_bystander(&self) -> bool {
        self.finished
            || (!self.has_volumes() && (self.daemon_set.is_some() || self.mirror.is_some()))
    }

    pub fn has_volumes(&self) -> bool {
        self.volumes().next().is_some()
    }

    /// Its claims, and the handles of the disks that it names directly.
    pub fn volumes(&self) -> impl Iterator<Item = &String> {
        (self.claims.iter()).chain(self.inline_volumes.iter().map(|(_, handle)| handle))
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        !uid.is_empty() && (self.uid == uid || self.mirror.as_deref() == Some(uid))
    }
}
