//! Reading and writing Departures.
//!
//! The record of a deletion under way has a working copy here. If the API server refuses to store
//! it, as it does in a namespace that is being deleted, the deletion goes on from that copy.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use serde_json::json;
use unmoor_core::{
    decide::departure::{DepartureStatus, Ending},
    model::{Key, Machine},
};

use super::{Kept, Stored, stored::key_for};
use crate::{
    Lock,
    k8s::{self, Api, FromObject, Mirror},
};

/// After this long a write that keeps failing no longer holds the deletion up.
const MAX_UNSAVED: Duration = Duration::from_secs(30);

struct Working {
    record: Stored,
    /// When the first of the saves that are still failing was tried.
    unsaved_since: Option<Instant>,
    /// When its status last changed.
    changed: Instant,
}

pub struct Store {
    api: Api,
    pub mirror: Mirror<Kept>,
    working: Mutex<BTreeMap<(Key, String), Working>>,
}

fn id(machine: &Key, uid: &str) -> (Key, String) {
    (machine.clone(), uid.to_owned())
}

fn is_stale(result: &Result<(), k8s::Error>) -> bool {
    result.as_ref().is_err_and(k8s::Error::is_stale)
}

impl Store {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            mirror: Mirror::default(),
            working: Mutex::default(),
        }
    }

    /// Without a request: the records of Machines that have had this name, newest last. It leaves out
    /// those that are [`Kept::Finished`].
    pub fn known(&self, machine: &Key) -> Vec<Stored> {
        let mut records = self.map_working(machine, |working| working.record.clone());
        let kept = self.mirror.indexed(&machine.to_string());
        for stored in kept.iter().filter_map(|it| it.whole()) {
            if records.iter().all(|record| record.key != stored.key) {
                records.push(stored.clone());
            }
        }
        records.sort_by_key(|record| record.status.timeline.first().map(|entry| entry.at));
        records
    }

    /// The newest record of a Machine by this name. One that is finished takes a request.
    pub async fn newest(&self, machine: &Key) -> Result<Option<Stored>, k8s::Error> {
        if let Some(record) = self.known(machine).pop() {
            return Ok(Some(record));
        }
        let all = self.mirror.all();
        let newest = (all.iter().filter_map(|it| it.finished()))
            .filter(|it| it.key.namespace == machine.namespace && it.machine == machine.name)
            .max_by_key(|it| it.gone_at);
        let Some(record) = newest else {
            return Ok(None);
        };
        let found = self.api.get(&Stored::kind(), &record.key).await?;
        Ok(found.as_ref().map(Stored::from_object))
    }

    pub fn has_working_copy(&self, machine: &Machine) -> bool {
        (self.working.locked()).contains_key(&id(&machine.key, &machine.uid))
    }

    /// Whether the working copy says that the hook holds this Machine at the hook stage.
    pub fn is_holding(&self, machine: &Machine) -> bool {
        (self.working.locked().get(&id(&machine.key, &machine.uid)))
            .is_some_and(|it| it.record.status.is_holding())
    }

    /// For how long the working copy's status has stayed the same.
    pub fn unchanged_for(&self, machine: &Machine) -> Duration {
        (self.working.locked().get(&id(&machine.key, &machine.uid)))
            .map_or(Duration::ZERO, |it| it.changed.elapsed())
    }

    /// For how long writes of those records have been failing.
    pub fn unsaved_for(&self, machine: &Key) -> Duration {
        let since = self.map_working(machine, |working| working.unsaved_since);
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
            Err(error) if error.is_refusal() => {
                self.mirror.get(&key).and_then(|it| it.whole().cloned())
            }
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
        self.save_within(MAX_UNSAVED, record, status).await
    }

    /// Stores the working copy if the API server lacks it. For a deletion that has ended, so
    /// every failure but a refusal is an error, however long it has lasted.
    pub async fn flush(&self, machine: &Key, uid: &str) -> Result<(), k8s::Error> {
        let unsaved = (self.working.locked().get(&id(machine, uid)))
            .and_then(|working| working.unsaved_since.map(|_| working.record.clone()));
        let Some(mut record) = unsaved else {
            return Ok(());
        };
        let status = record.status.clone();
        self.save_within(Duration::MAX, &mut record, status).await
    }

    async fn save_within(
        &self,
        time_limit: Duration,
        record: &mut Stored,
        status: DepartureStatus,
    ) -> Result<(), k8s::Error> {
        let id = id(&record.machine(), &record.spec.machine_uid);
        let (unsaved_since, changed) = (self.working.locked().get(&id))
            .map_or((None, None), |it| (it.unsaved_since, Some(it.changed)));
        let changed = changed.filter(|_| record.status == status);
        let due = (unsaved_since.is_some() || record.annotated || record.status != status)
            && !record.foreign;
        record.status = status;
        let mut result = if due {
            self.write(record).await
        } else {
            Ok(())
        };
        // Only whoever removed the hook knows that it was a release, whatever was stored meanwhile.
        let is_released = record.status.is_over()
            && (record.status.outcome).is_some_and(|it| it.kind == Ending::Released);
        if is_released && is_stale(&result) && self.rebase(record).await {
            result = self.write(record).await;
        }
        // A conflict drops the working copy, unless that has evidence from passes that were never stored.
        if is_stale(&result) && !(unsaved_since.is_some() && self.rebase(record).await) {
            self.working.locked().remove(&id);
            return result;
        }
        let working = Working {
            record: record.clone(),
            unsaved_since: result
                .is_err()
                .then(|| unsaved_since.unwrap_or_else(Instant::now)),
            changed: changed.unwrap_or_else(Instant::now),
        };
        self.working.locked().insert(id, working);
        match result {
            Err(error)
                if error.is_refusal()
                    || (!error.is_stale()
                        && unsaved_since.is_some_and(|at| at.elapsed() > time_limit)) =>
            {
                tracing::warn!(%error, "keeping this Departure in memory only");
                Ok(())
            }
            result => result,
        }
    }

    /// Merges the stored record into this one, so that the next save can succeed. Returns whether this
    /// one is still worth keeping, as it is if the stored one cannot be read now.
    async fn rebase(&self, record: &mut Stored) -> bool {
        let Ok(found) = self.api.get(&Stored::kind(), &record.key).await else {
            return true;
        };
        let live = found.as_ref().map(Stored::from_object);
        let Some(live) = live.filter(|it| !it.foreign && it.status.outcome.is_none()) else {
            return false;
        };
        let own = std::mem::replace(&mut record.metadata, live.metadata);
        for (name, value) in own.annotations.into_iter().flatten() {
            record.annotate(&name, value);
        }
        record.status.merge(live.status);
        true
    }

    /// Has the next save make a record again that someone has deleted.
    pub fn restore_if_deleted(&self, record: &Stored) {
        let id = id(&record.machine(), &record.spec.machine_uid);
        if self.mirror.get(&record.key).is_none()
            && let Some(working) = self.working.locked().get_mut(&id)
        {
            working.unsaved_since.get_or_insert_with(Instant::now);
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
        record.metadata = stored.metadata;
        record.metadata.managed_fields = None;
        record.annotated = false;
        Ok(())
    }

    /// Takes in an override. `kubectl unmoor release` stores it directly, so the working copy lacks it.
    /// If another leader has recorded how the deletion ended, its record takes this one's place.
    pub async fn read_override(&self, record: &mut Stored) -> Result<(), k8s::Error> {
        match self.api.get(&Stored::kind(), &record.key).await {
            Ok(Some(live)) => {
                let live = Stored::from_object(&live);
                let is_newer = live.metadata.resource_version != record.metadata.resource_version;
                if is_newer && live.status.outcome.is_some() && !live.foreign {
                    *record = live;
                } else {
                    let live = live.status;
                    (record.status.overridden, record.status.force) = (live.overridden, live.force);
                }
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
        self.api
            .delete(&Stored::kind(), &record.key, record.uid())
            .await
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
