//! Reading and writing Departures.
//!
//! The record of a deletion under way has a working copy here. If the API server refuses to store
//! it, as it does in a namespace that is being deleted, the deletion goes on from that copy.

use std::{collections::HashMap, sync::Mutex};

use kube::api::DynamicObject;
use serde_json::json;

use super::{DepartureSpec, DepartureStatus, FORMAT_VERSION};
use crate::{
    Lock,
    capi::Machine,
    k8s::{self, Api, Key, Kind, Mirror, Mirrored},
    names::{CLUSTER_LABEL, WATCH_FILTER_LABEL},
};

/// A Departure, with what it takes to write it back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub key: Key,
    pub spec: DepartureSpec,
    pub status: DepartureStatus,
    /// A later release wrote it. It is left as it is, and `status` starts blank.
    pub foreign: bool,
    /// Kept whole, so that labels and annotations that others added survive.
    metadata: kube::api::ObjectMeta,
}

impl Stored {
    fn new(machine: &Machine) -> Self {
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
}

/// Machine names are reused, so the record's name has part of the UID.
fn key_for(machine: &Key, uid: &str) -> Key {
    let name: String = machine.name.chars().take(240).collect();
    let suffix: String = uid.chars().take(8).collect();
    let name = format!("{}-{suffix}", name.trim_end_matches('.'));
    Key::new(&machine.namespace, name)
}

impl Mirrored for Stored {
    fn kind() -> Kind {
        Kind::new("unmoor.dev/v1alpha1", "Departure", "departures")
    }

    fn from_object(object: &DynamicObject) -> Self {
        let spec: DepartureSpec =
            serde_json::from_value(object.data["spec"].clone()).unwrap_or_default();
        let status = (object.data.get("status").cloned()).unwrap_or_else(|| json!({}));
        let status =
            (serde_json::from_value(status).ok()).filter(|_| spec.format_version <= FORMAT_VERSION);
        Self {
            key: Key::of(object),
            spec,
            foreign: status.is_none(),
            status: status.unwrap_or_default(),
            metadata: kube::api::ObjectMeta {
                managed_fields: None,
                ..object.metadata.clone()
            },
        }
    }

    fn keys(&self) -> Vec<String> {
        vec![self.machine().to_string()]
    }
}

struct Working {
    record: Stored,
    /// The last write failed in a way that may pass.
    owed: bool,
}

pub struct Store {
    api: Api,
    pub mirror: Mirror<Stored>,
    working: Mutex<HashMap<Key, Working>>,
}

impl Store {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            mirror: Mirror::default(),
            working: Mutex::default(),
        }
    }

    /// Without a request: the records of all Machines that have had this name, newest last.
    pub fn known(&self, machine: &Key) -> Vec<Stored> {
        let working = (self.working.locked().get(machine)).map(|working| working.record.clone());
        let mut records: Vec<Stored> = (self.mirror.indexed(&machine.to_string()).iter())
            .filter(|record| working.as_ref().is_none_or(|w| w.key != record.key))
            .map(|record| Stored::clone(record))
            .collect();
        records.sort_by_key(|record| record.status.timeline.first().map(|entry| entry.at));
        records.extend(working);
        records
    }

    /// The working copy, else a live read.
    pub async fn load(&self, machine: &Key, uid: &str) -> Result<Option<Stored>, k8s::Error> {
        let key = key_for(machine, uid);
        if let Some(working) = (self.working.locked().get(machine)).filter(|w| w.record.key == key)
        {
            return Ok(Some(working.record.clone()));
        }
        match self.api.get(&Stored::kind(), &key).await {
            Err(error) if error.is_refusal() => Ok(None),
            found => Ok(found?.as_ref().map(Stored::from_object)),
        }
    }

    pub async fn load_or_begin(&self, machine: &Machine) -> Result<Stored, k8s::Error> {
        let found = self.load(&machine.key, &machine.uid).await?;
        Ok(found.unwrap_or_else(|| Stored::new(machine)))
    }

    /// Gives `record` a new status. Makes no request if nothing would change.
    pub async fn save(
        &self,
        record: &mut Stored,
        status: DepartureStatus,
    ) -> Result<(), k8s::Error> {
        let machine = record.machine();
        let owed = (self.working.locked().get(&machine)).is_some_and(|working| working.owed);
        let due = (owed || record.status != status) && !record.foreign;
        record.status = status;
        let result = if due {
            self.write(record).await
        } else {
            Ok(())
        };
        let result = match result {
            Err(error) if error.is_stale() => {
                self.forget(&machine);
                return Err(error);
            }
            Err(error) if error.is_refusal() => {
                tracing::warn!(%error, "keeping this Departure in memory only");
                Ok(())
            }
            result => result,
        };
        let working = Working {
            record: record.clone(),
            owed: result.is_err(),
        };
        self.working.locked().insert(machine, working);
        result
    }

    async fn write(&self, record: &mut Stored) -> Result<(), k8s::Error> {
        let kind = Stored::kind();
        let body =
            |r: &Stored| json!({ "metadata": r.metadata, "spec": r.spec, "status": r.status });
        let mut stored = None;
        if record.metadata.resource_version.is_some() {
            match self.api.replace(&kind, body(record)).await {
                Ok(object) => stored = Some(object),
                // Deleting the record must not erase the evidence, so it is made again.
                Err(error)
                    if error.is_stale() && self.api.get(&kind, &record.key).await?.is_none() =>
                {
                    record.metadata.resource_version = None;
                    record.metadata.uid = None;
                }
                Err(error) => return Err(error),
            }
        }
        let stored = match stored {
            Some(stored) => stored,
            None => self.api.create(&kind, body(record)).await?,
        };
        record.metadata = Stored::from_object(&stored).metadata;
        Ok(())
    }

    /// `kubectl unmoor release` writes to the record behind the working copy's back.
    pub async fn read_override(&self, record: &mut Stored) -> Result<(), k8s::Error> {
        match self.api.get(&Stored::kind(), &record.key).await {
            Ok(Some(live)) => {
                record.status.overridden = Stored::from_object(&live).status.overridden;
            }
            Err(error) if !error.is_refusal() => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Drops the working copy.
    pub fn forget(&self, machine: &Key) {
        self.working.locked().remove(machine);
    }

    pub async fn delete(&self, record: &Stored) -> Result<(), k8s::Error> {
        let uid = record.metadata.uid.clone();
        self.api.delete(&Stored::kind(), &record.key, uid).await
    }

    /// Looks at each deletion under way.
    pub fn each_working(&self, mut look: impl FnMut(&Stored)) {
        (self.working.locked().values()).for_each(|working| look(&working.record));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// A record with every field of format 1. It must open whole in every later release.
    fn version_1() -> Value {
        serde_json::from_str(include_str!("v1.json")).unwrap()
    }

    fn open(record: Value) -> Stored {
        Stored::from_object(&serde_json::from_value(record).unwrap())
    }

    #[test]
    fn format_1_opens_whole() {
        let (written, opened) = (version_1(), open(version_1()));
        assert_eq!(json!(opened.spec), written["spec"]);
        assert_eq!(json!(opened.status), written["status"]);
        assert_eq!(
            opened.key,
            key_for(&opened.machine(), &opened.spec.machine_uid)
        );
    }

    #[test]
    fn a_later_format_is_left_alone() {
        let mut record = version_1();
        record["spec"]["formatVersion"] = (FORMAT_VERSION + 1).into();
        assert!(open(record).foreign);
    }
}
