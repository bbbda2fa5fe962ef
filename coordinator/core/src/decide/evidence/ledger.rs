//! The list of a machine's volumes, with one entry for each, whatever the witnesses call it.

use std::sync::Arc;

use crate::model::{
    Catalog, Finding, PersistentVolume, Testimony, Volume, VolumeId,
    drivers::{RiskList, handle_key, is_csi, volume_marks},
    text::sha256_hex,
};

/// Bounds the Departure and the work that one agent can cause. Above the agent's own disk limit.
pub const MAX_VOLUMES: usize = 1024;
const MAX_NAME_BYTES: usize = 512;
const MAX_HANDLE_BYTES: usize = 2048;

pub struct Ledger<'a> {
    pub catalog: &'a Catalog,
    pub risks: &'a RiskList,
    pub volumes: Vec<Volume>,
    /// A volume was left out because the list is full.
    pub overflowed: bool,
}

impl<'a> Ledger<'a> {
    /// Starts from the volumes already on record. While Kubernetes is unknown, one witness may have
    /// known a volume by its handle and another by its name. Those two become one here.
    pub fn new(catalog: &'a Catalog, risks: &'a RiskList, known: &[Volume]) -> Self {
        let mut ledger = Self {
            catalog,
            risks,
            volumes: Vec::with_capacity(known.len()),
            overflowed: false,
        };
        for mut volume in known.iter().cloned() {
            // The PV may have been created, rebound or given another reclaim policy since.
            if let Some(pv) = resolve(catalog, &volume.id) {
                adopt(&mut volume, &pv);
            }
            let VolumeId {
                handle,
                persistent_volume: name,
                ..
            } = &volume.id;
            // `same` allocates, and this runs for every pair, so most are ruled out first.
            let twin = (ledger.volumes.iter_mut())
                .filter(|it| {
                    it.id.handle == *handle
                        || (!name.is_empty() && it.id.persistent_volume == *name)
                })
                .find(|it| same(&it.id, &volume.id));
            match twin {
                Some(twin) => absorb(twin, volume),
                None => ledger.volumes.push(volume),
            }
        }
        ledger
    }

    /// The index of the volume known by this driver and handle, or by this PV name. Adds it if new.
    pub fn entry(&mut self, driver: &str, handle: &str, persistent_volume: &str) -> Option<usize> {
        let id = VolumeId {
            claim: String::new(),
            persistent_volume: bounded(persistent_volume, MAX_NAME_BYTES),
            driver: bounded(driver, MAX_NAME_BYTES),
            handle: handle.to_owned(),
        };
        let mut found = Volume {
            marks: volume_marks(&self.risks.profiles, &id.driver, &id.handle, |_| None),
            id,
            ..Volume::default()
        };
        let pv = resolve(self.catalog, &found.id);
        if let Some(pv) = &pv {
            adopt(&mut found, pv);
        }
        found.id.handle = bounded(&found.id.handle, MAX_HANDLE_BYTES);
        if let Some(index) = (self.volumes.iter()).position(|known| same(&known.id, &found.id)) {
            let known = &mut self.volumes[index];
            complete(&mut known.id, found.id);
            add(&mut known.marks, found.marks);
            return Some(index);
        }
        if self.volumes.len() >= MAX_VOLUMES {
            self.overflowed = true;
            return None;
        }
        self.volumes.push(found);
        Some(self.volumes.len() - 1)
    }

    pub fn entry_for(&mut self, pv: &PersistentVolume) -> Option<usize> {
        self.entry(&pv.id.driver, &pv.id.handle, &pv.id.persistent_volume)
    }
}

/// A name as it is or, if it is too long to store, its start and its digest. Different names stay
/// different, which is not so of text that was made fit to be shown.
pub fn bounded(name: &str, max_bytes: usize) -> String {
    if name.len() <= max_bytes {
        return name.to_owned();
    }
    let digest = format!("…{}", sha256_hex(name));
    let end = name.floor_char_boundary(max_bytes - digest.len());
    format!("{}{digest}", &name[..end])
}

/// Adds to a sorted set.
pub fn add(set: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    set.extend(more);
    set.sort();
    set.dedup();
}

/// A PV's name can be given to another disk, so a CSI handle overrules it.
fn same(a: &VolumeId, b: &VolumeId) -> bool {
    let both_have_handles = !a.handle.is_empty() && !b.handle.is_empty();
    if both_have_handles && a.driver == b.driver {
        let key = |id: &VolumeId| handle_key(&id.driver, &bounded(&id.handle, MAX_HANDLE_BYTES));
        let equal = a.handle == b.handle || key(a) == key(b);
        if equal || is_csi(&a.driver) {
            return equal;
        }
    } else if both_have_handles && is_csi(&a.driver) && is_csi(&b.driver) {
        return false;
    }
    a == b || (!a.persistent_volume.is_empty() && a.persistent_volume == b.persistent_volume)
}

fn resolve(catalog: &Catalog, id: &VolumeId) -> Option<Arc<PersistentVolume>> {
    let by_handle = || {
        let key = handle_key(&id.driver, &id.handle);
        catalog.indexed(&key).into_iter().next()
    };
    (catalog.named(&id.persistent_volume))
        .filter(|pv| same(&pv.id, id))
        .or_else(by_handle)
}

fn adopt(volume: &mut Volume, pv: &PersistentVolume) {
    volume.id = pv.id.clone();
    volume.id.handle = bounded(&pv.id.handle, MAX_HANDLE_BYTES);
    volume.disposable = pv.disposable;
    add(&mut volume.marks, pv.marks.iter().cloned());
}

fn complete(id: &mut VolumeId, other: VolumeId) {
    if id.handle.is_empty() && !other.handle.is_empty() {
        (id.driver, id.handle) = (other.driver, other.handle);
    }
    if id.persistent_volume.is_empty() {
        id.persistent_volume = other.persistent_volume;
    }
}

/// Takes in another record of the same volume. Whatever either has seen is kept.
fn absorb(volume: &mut Volume, other: Volume) {
    let weight = |it: &Testimony| {
        let sure = matches!(it.finding, Finding::InUse | Finding::Attached);
        (sure, it.finding.sees_volume(), it.standing)
    };
    for (own, theirs) in [
        (&mut volume.said.guest, other.said.guest),
        (&mut volume.said.kubernetes, other.said.kubernetes),
        (&mut volume.said.cloud, other.said.cloud),
    ] {
        if weight(&theirs) > weight(own) {
            *own = theirs;
        }
    }
    complete(&mut volume.id, other.id);
    add(&mut volume.attachments, other.attachments);
    add(&mut volume.marks, other.marks);
    if volume.devices.is_empty() {
        volume.devices = other.devices;
    }
    volume.dies_with_vm |= other.dies_with_vm;
    volume.last_seen_attached |= other.last_seen_attached;
    volume.attaches |= other.attaches;
    volume.leaked |= other.leaked;
    volume.cut_off |= other.cut_off;
    volume.in_guest = volume.in_guest.max(other.in_guest);
    volume.pod = volume.pod.take().or(other.pod);
    volume.footprint = volume.footprint.take().or(other.footprint);
    volume.listed_by = volume.listed_by.take().or(other.listed_by);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_either_record_of_a_volume_has_seen_is_kept() {
        let mut seen = Volume::default();
        (seen.dies_with_vm, seen.last_seen_attached) = (true, true);
        (seen.attaches, seen.leaked, seen.cut_off) = (true, true, true);
        seen.said.guest = Testimony::new(Finding::Idle, "vdb");
        let mut as_grave = Volume::default();
        as_grave.said.guest = Testimony::new(Finding::Dead, "vdb");
        for (first, second) in [(&Volume::default(), &seen), (&seen, &as_grave)] {
            let mut both = first.clone();
            absorb(&mut both, second.clone());
            assert_eq!(both, seen);
        }
    }
}
