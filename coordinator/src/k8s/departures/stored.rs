//! One Departure as the API server has it.

#[cfg(test)]
mod tests;

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::json;
use unmoor_core::{
    decide::departure::DepartureStatus,
    model::{
        Key, Machine,
        names::{CLUSTER_LABEL, WATCH_FILTER_LABEL},
    },
};

use super::{DepartureSpec, FORMAT_VERSION, salvage};
use crate::k8s::{FromObject, Kind, Mirrored, key_of};

/// A Departure, with what it takes to write it back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub key: Key,
    pub spec: DepartureSpec,
    pub status: DepartureStatus,
    /// Another release wrote it. It is left as it is, and `status` starts with what can be read.
    pub foreign: bool,
    /// The field of a foreign record that may hold evidence, and cannot be read.
    pub lost: Option<String>,
    /// It has an annotation that the API server lacks.
    pub(super) annotated: bool,
    /// Kept whole, so that labels and annotations that others added survive.
    pub(super) metadata: kube::api::ObjectMeta,
}

impl Stored {
    pub fn kind() -> Kind {
        Kind::new("unmoor.dev/v1alpha1", "Departure", "departures")
    }

    pub(super) fn new(machine: &Machine) -> Self {
        let key = key_for(&machine.key, &machine.uid);
        let labels = (machine.labels.iter())
            .filter(|(label, _)| [CLUSTER_LABEL, WATCH_FILTER_LABEL].contains(&label.as_str()))
            .map(|(label, value)| (label.clone(), value.clone()));
        Self {
            metadata: kube::api::ObjectMeta {
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                labels: Some(labels.collect()),
                ..Default::default()
            },
            key,
            spec: DepartureSpec {
                format_version: FORMAT_VERSION,
                machine: machine.key.name.clone(),
                machine_uid: machine.uid.clone(),
                cluster: machine.cluster.name.clone(),
                node: machine.node.clone().unwrap_or_default(),
                provider_id: machine.provider_id.clone(),
            },
            ..Self::default()
        }
    }

    pub fn machine(&self) -> Key {
        Key::new(&self.key.namespace, &self.spec.machine)
    }

    pub fn cluster(&self) -> Key {
        Key::new(&self.key.namespace, &self.spec.cluster)
    }

    pub fn uid(&self) -> Option<String> {
        self.metadata.uid.clone()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(name)?)
    }

    /// Goes with the next save.
    pub fn annotate(&mut self, name: &str, value: String) {
        (self.metadata.annotations.get_or_insert_default()).insert(name.into(), value);
        self.annotated = true;
    }

    /// The index of records that follow a PersistentVolume.
    pub fn volume_index(cluster: &Key, volume: &str) -> String {
        format!("{cluster}/{volume}")
    }
}

/// Machine names are reused, so the record's name has part of the UID.
pub(super) fn key_for(machine: &Key, uid: &str) -> Key {
    let name: String = machine.name.chars().take(240).collect();
    let suffix: String = uid.chars().take(8).collect();
    let name = format!("{}-{suffix}", name.trim_end_matches('.'));
    Key::new(&machine.namespace, name)
}

impl FromObject for Stored {
    fn from_object(object: &DynamicObject) -> Self {
        let (spec, unread) = salvage::fields::<DepartureSpec>(&object.data["spec"]);
        let stored = (object.data.get("status").cloned()).unwrap_or_else(|| json!({}));
        let whole = (DepartureStatus::deserialize(&stored).ok())
            .filter(|_| unread.is_empty() && spec.format_version <= FORMAT_VERSION);
        let foreign = whole.is_none();
        let (status, lost) = whole.map_or_else(|| salvage::status(stored), |whole| (whole, None));
        Self {
            key: key_of(object),
            spec,
            status,
            foreign,
            lost,
            annotated: false,
            metadata: kube::api::ObjectMeta {
                managed_fields: None,
                ..object.metadata.clone()
            },
        }
    }
}

impl Mirrored for Stored {
    fn keys(&self) -> Vec<String> {
        let followed = (self.status.open_moves())
            .map(|it| Self::volume_index(&self.cluster(), &it.persistent_volume));
        followed.chain([self.machine().to_string()]).collect()
    }
}
