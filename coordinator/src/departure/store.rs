//! Reading and writing Departures.
//!
//! The record of a deletion under way has a working copy here. If the API server refuses to store
//! it, as it does in a namespace that is being deleted, the deletion goes on from that copy.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::json;

use super::{DepartureSpec, DepartureStatus, FORMAT_VERSION, salvage};
use crate::{
    Lock,
    k8s::{self, Api, Key, Kind, Mirror, Mirrored},
    machines::Machine,
    names::{CLUSTER_LABEL, WATCH_FILTER_LABEL},
};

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
    annotated: bool,
    /// Kept whole, so that labels and annotations that others added survive.
    metadata: kube::api::ObjectMeta,
}

impl Stored {
    pub fn kind() -> Kind {
        Kind::new("unmoor.dev/v1alpha1", "Departure", "departures")
    }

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

    pub fn cluster(&self) -> Key {
        Key::new(&self.key.namespace, &self.spec.cluster)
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
fn key_for(machine: &Key, uid: &str) -> Key {
    let name: String = machine.name.chars().take(240).collect();
    let suffix: String = uid.chars().take(8).collect();
    let name = format!("{}-{suffix}", name.trim_end_matches('.'));
    Key::new(&machine.namespace, name)
}

impl Mirrored for Stored {
    fn from_object(object: &DynamicObject) -> Self {
        let (spec, unread) = salvage::fields::<DepartureSpec>(&object.data["spec"]);
        let stored = (object.data.get("status").cloned()).unwrap_or_else(|| json!({}));
        let whole = (DepartureStatus::deserialize(&stored).ok())
            .filter(|_| unread.is_empty() && spec.format_version <= FORMAT_VERSION);
        let foreign = whole.is_none();
        let (status, lost) = whole.map_or_else(|| salvage::status(stored), |whole| (whole, None));
        Self {
            key: Key::of(object),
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

    fn keys(&self) -> Vec<String> {
        let followed = (self.status.open_moves())
            .map(|it| Self::volume_index(&self.cluster(), &it.persistent_volume));
        followed.chain([self.machine().to_string()]).collect()
    }
}

/// After this long a write that keeps failing no longer holds the deletion up.
const MAX_OWED: Duration = Duration::from_secs(30);

struct Working {
    record: Stored,
    /// Since when the API server has lacked this version.
    owed: Option<Instant>,
}

pub struct Store {
    api: Api,
    pub mirror: Mirror<Stored>,
    working: Mutex<BTreeMap<(Key, String), Working>>,
}

fn id(machine: &Key, uid: &str) -> (Key, String) {
    (machine.clone(), uid.to_owned())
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
        let mut records = self.map_working(machine, |working| working.record.clone());
        for stored in self.mirror.indexed(&machine.to_string()) {
            if records.iter().all(|record| record.key != stored.key) {
                records.push(Stored::clone(&stored));
            }
        }
        records.sort_by_key(|record| record.status.timeline.first().map(|entry| entry.at));
        records
    }

    /// For how long writes of those records have been failing.
    pub fn owed_for(&self, machine: &Key) -> Duration {
        let since = self.map_working(machine, |working| working.owed);
        (since.into_iter().flatten().min()).map_or(Duration::ZERO, |at| at.elapsed())
    }

    fn map_working<T>(&self, machine: &Key, pick: impl Fn(&Working) -> T) -> Vec<T> {
        (self.working.locked().range(id(machine, "")..))
            .take_while(|((key, _), _)| key == machine)
            .map(|(_, working)| pick(working))
            .collect()
    }

    /// The working copy, else a live read. A record whose evidence is lost is read each time, since
    /// mending or deleting it is the way out.
    pub async fn load(&self, machine: &Key, uid: &str) -> Result<Option<Stored>, k8s::Error> {
        let key = key_for(machine, uid);
        if let Some(working) = self.working.locked().get(&id(machine, uid))
            && working.record.lost.is_none()
        {
            return Ok(Some(working.record.clone()));
        }
        let mut found = match self.api.get(&Stored::kind(), &key).await {
            // A refusal does not say that there is none.
            Err(error) if error.is_refusal() => self.mirror.get(&key).as_deref().cloned(),
            found => found?.as_ref().map(Stored::from_object),
        };
        if let Some(record) = found.as_mut().filter(|record| record.foreign) {
            record.spec.machine.clone_from(&machine.name);
            uid.clone_into(&mut record.spec.machine_uid);
        }
        Ok(found)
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
        self.save_within(MAX_OWED, record, status).await
    }

    /// Stores the working copy if the API server lacks it. For a deletion that has ended, so
    /// every failure but a refusal is an error, however long it has lasted.
    pub async fn settle(&self, machine: &Key, uid: &str) -> Result<(), k8s::Error> {
        let owed = (self.working.locked().get(&id(machine, uid)))
            .and_then(|working| working.owed.map(|_| working.record.clone()));
        let Some(mut record) = owed else {
            return Ok(());
        };
        let status = record.status.clone();
        self.save_within(Duration::MAX, &mut record, status).await
    }

    async fn save_within(
        &self,
        patience: Duration,
        record: &mut Stored,
        status: DepartureStatus,
    ) -> Result<(), k8s::Error> {
        let id = id(&record.machine(), &record.spec.machine_uid);
        let owed = self
            .working
            .locked()
            .get(&id)
            .and_then(|working| working.owed);
        let due =
            (owed.is_some() || record.annotated || record.status != status) && !record.foreign;
        record.status = status;
        let result = if due {
            self.write(record).await
        } else {
            Ok(())
        };
        if result.as_ref().is_err_and(k8s::Error::is_stale) {
            self.working.locked().remove(&id);
            return result;
        }
        let working = Working {
            record: record.clone(),
            owed: result.is_err().then(|| owed.unwrap_or_else(Instant::now)),
        };
        self.working.locked().insert(id, working);
        match result {
            Err(error) if error.is_refusal() || owed.is_some_and(|at| at.elapsed() > patience) => {
                tracing::warn!(%error, "keeping this Departure in memory only");
                Ok(())
            }
            result => result,
        }
    }

    /// Has the next save make a record again that someone has deleted.
    pub fn restore_if_deleted(&self, record: &Stored) {
        let id = id(&record.machine(), &record.spec.machine_uid);
        if self.mirror.get(&record.key).is_none()
            && let Some(working) = self.working.locked().get_mut(&id)
        {
            working.owed.get_or_insert_with(Instant::now);
        }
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
        record.annotated = false;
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
    pub fn forget(&self, machine: &Key, uid: &str) {
        self.working.locked().remove(&id(machine, uid));
    }

    pub async fn delete(&self, record: &Stored) -> Result<(), k8s::Error> {
        let uid = record.metadata.uid.clone();
        self.api.delete(&Stored::kind(), &record.key, uid).await
    }

    /// How many deletions are under way.
    pub fn working(&self) -> usize {
        self.working.locked().len()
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

    fn edited(pointer: &str, value: Value) -> Stored {
        let mut record = version_1();
        *record.pointer_mut(pointer).unwrap() = value;
        open(record)
    }

    #[test]
    fn evidence_outlives_whatever_else_cannot_be_read() {
        let whole = open(version_1()).status;
        for (pointer, value) in [
            ("/spec/formatVersion", json!(FORMAT_VERSION + 1)),
            ("/spec/node", json!({ "name": "node-1" })),
            ("/status/reason", json!("Later")),
            ("/status/phase", json!("Later")),
            ("/status/volumes/0/reason", json!("Later")),
            ("/status/witnesses/guest/finding", json!("Later")),
            ("/status/timeline", json!("none")),
        ] {
            let opened = edited(pointer, value);
            assert_eq!((opened.foreign, &opened.lost), (true, &None), "{pointer}");
            assert_eq!(opened.spec.machine, "worker-1", "{pointer}");
            assert_eq!(opened.status.volumes[0].volume, whole.volumes[0].volume);
            assert_eq!(opened.status.clocks, whole.clocks, "{pointer}");
            assert_eq!(opened.status.boot_id, whole.boot_id, "{pointer}");
        }
    }

    #[test]
    fn evidence_that_cannot_be_read_is_named() {
        for (pointer, value, field) in [
            (
                "/status/volumes/0/guest/finding",
                json!("Later"),
                "status.volumes",
            ),
            ("/status/volumes", json!({ "pv-1": {} }), "status.volumes"),
            ("/status/clocks/heldSince", json!(17), "status.clocks"),
            ("/status", json!([1]), "status"),
            (
                "/status",
                json!({ "phase": "Later", "remainingVolumes": 1, "disks": [{}] }),
                "status.volumes",
            ),
        ] {
            assert_eq!(
                edited(pointer, value).lost.as_deref(),
                Some(field),
                "{pointer}"
            );
        }
    }
}
