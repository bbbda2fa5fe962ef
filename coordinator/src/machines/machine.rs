//! A Machine, as far as Unmoor cares.

use std::{collections::BTreeMap, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Dialect};
use crate::{
    capi::{self, Reference, drain::DrainStatus},
    gardener,
    k8s::{Fields, Key, Mirrored},
    names,
    time::Time,
    workload::differ,
};

/// How far the Machine's controller has come with the deletion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    #[default]
    Running,
    Draining,
    /// All that is left is to delete the VM.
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
    /// The UID of the workload cluster's Namespace `kube-system`, where that is known.
    #[serde(rename = "clusterUID", skip_serializing_if = "String::is_empty")]
    pub cluster_uid: String,
}

impl Identity {
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Default, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Machine {
    pub dialect: Dialect,
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub cluster: Key,
    pub provider_id: String,
    pub node: Option<String>,
    /// `node` is only the name that its Node is expected to take.
    pub node_unconfirmed: bool,
    pub identity: Option<Identity>,
    /// Where the cloud witness has seen its VM.
    pub cloud_scope: Option<crate::cloud::Pin>,
    pub infrastructure: Option<Reference>,
    /// Unmoor's hook annotations, with their values.
    pub hooks: Vec<(String, String)>,
    pub skip: bool,
    pub paused: bool,
    /// When Cluster API last noted the end of a pause.
    pub unpaused_at: Option<Time>,
    pub deleted_at: Option<Time>,
    pub stage: Stage,
    /// What its controller is doing, in words.
    pub progress: &'static str,
    pub drain: DrainStatus,
    /// Why the user wants no wait for its volumes.
    pub wait_excluded: Option<&'static str>,
    pub detach_timeout: Option<Duration>,
    pub detach_wait_since: Option<Time>,
    /// Unmoor's own.
    pub conditions: Vec<Condition>,
}

impl Machine {
    /// Whether it has the hook that keeps its VM.
    pub fn is_hooked(&self) -> bool {
        (self.hooks.iter()).any(|(key, _)| key != names::PRE_DRAIN_HOOK)
    }

    /// Whether it has the hook for a paced drain.
    pub fn is_paced(&self) -> bool {
        (self.hooks.iter()).any(|(key, _)| key == names::PRE_DRAIN_HOOK)
    }

    /// Whether a Node with this providerID is known to be some other VM.
    pub fn is_other_vm(&self, provider_id: &str) -> bool {
        match self.dialect {
            Dialect::Gardener => differ(
                gardener::instance(&self.provider_id),
                gardener::instance(provider_id),
            ),
            _ => differ(&self.provider_id, provider_id),
        }
    }

    pub fn cluster_index(cluster: &Key) -> String {
        cluster.to_string()
    }

    pub fn node_index(cluster: &Key, node: &str) -> String {
        format!("{cluster}/{node}")
    }
}

impl Mirrored for Machine {
    fn from_object(object: &DynamicObject) -> Self {
        let annotations = object.annotations();
        let dialect = Dialect::of(object.types.as_ref().map_or("", |types| &types.api_version));
        let provider_id = object.data.text("/spec/providerID").to_owned();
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
        let is_hook = |key: &str| match dialect {
            Dialect::Gardener => gardener::is_hook(key),
            _ => names::CAPI_HOOKS.contains(&key),
        };
        let common = Self {
            dialect,
            key: Key::of(object),
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation,
            labels: object.labels().clone(),
            provider_id,
            node: identity.as_ref().map(|pin| pin.node.clone()),
            identity,
            cloud_scope,
            hooks: (annotations.iter().filter(|(key, _)| is_hook(key)))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            skip: annotations.contains_key(names::SKIP_ANNOTATION),
            deleted_at: (object.metadata.deletion_timestamp.as_ref()).map(|at| at.0.into()),
            ..Self::default()
        };
        match dialect {
            Dialect::Gardener => gardener::machine(object, common),
            _ => capi::machine::read(object, common),
        }
    }

    /// Unmoor's own conditions are no news, and nor is anything that it does not read.
    fn is_news(&self, old: &Self) -> bool {
        let echo = Self {
            resource_version: old.resource_version.clone(),
            conditions: old.conditions.clone(),
            ..self.clone()
        };
        echo != *old
    }

    fn keys(&self) -> Vec<String> {
        let node = (self.node.iter()).map(|node| Self::node_index(&self.cluster, node));
        node.chain([Self::cluster_index(&self.cluster)]).collect()
    }
}
