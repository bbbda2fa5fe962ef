//! Which PersistentVolumes the evidence can come to ask for.

use std::collections::BTreeSet;

use unmoor_proto::v1::Snapshot;

use super::memory::Memory;
use crate::model::{
    Lookups, View, claim_key,
    drivers::{disk_key, disk_marks, handle_key},
    platform::CloudReading,
};

/// A [`Catalog`](crate::model::Catalog) with these volumes answers every look-up that
/// [`testify`](super::testify) makes for the same sources.
pub fn lookups(
    view: &View,
    snapshot: Option<&Snapshot>,
    cloud: &CloudReading,
    memory: &Memory,
) -> Lookups {
    let (mut names, mut keys) = (BTreeSet::new(), BTreeSet::new());
    let remembered = memory.volumes.iter().map(|it| &it.id);
    for id in remembered.chain(view.attachments.iter().map(|it| &it.source)) {
        names.insert(id.persistent_volume.clone());
        keys.insert(handle_key(&id.driver, &id.handle));
    }
    let listed = (view.own_node().into_iter())
        .flat_map(|node| node.volumes_attached.iter().chain(&node.volumes_in_use));
    let inline = view.pods.iter().flat_map(|pod| &pod.inline_volumes);
    keys.extend((listed.chain(inline)).map(|(driver, handle)| handle_key(driver, handle)));
    keys.extend((view.pods.iter().flat_map(|pod| &pod.claims)).map(|claim| claim_key(claim)));
    if let Some(snapshot) = snapshot {
        for seen in &snapshot.volumes {
            names.insert(seen.persistent_volume.clone());
            keys.insert(handle_key(&seen.driver, &seen.handle));
        }
        keys.extend(snapshot.disks.iter().flat_map(disk_marks));
    }
    if let CloudReading::Seen { vm, drivers, .. } = cloud {
        for disk in &vm.disks {
            for handle in &disk.handles {
                keys.insert(handle_key(&disk.driver, handle));
                keys.extend(drivers.iter().map(|driver| disk_key(driver, handle)));
            }
        }
    }
    Lookups { names, keys }
}
