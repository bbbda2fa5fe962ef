//! The state of each volume.

use std::collections::BTreeMap;

use unmoor_proto::v1::{Disk, GuestVolume, Holder, UseState};

use super::{
    Node, gravity,
    holds::{Holds, host_holder, ranked},
};
use crate::{
    journal::{Record, Tree},
    kernel::gives_signal,
    kubelet::{Role, Site},
    walk::Sighting,
};

/// Nothing, if the volume has left no trace.
pub fn assess<'a>(
    node: &Node<'a>,
    holds: &Holds<'_>,
    disks: &BTreeMap<&str, Disk>,
    record: &'a Record,
) -> Option<GuestVolume> {
    let own: Vec<_> = node
        .disks_of(record)
        .iter()
        .map(|d| &disks[&*d.name])
        .collect();
    let mut parts: Vec<_> = own.iter().map(|d| (d.state(), d.detail.as_str())).collect();
    let mut holders: Vec<_> = own.iter().flat_map(|disk| disk.holders.clone()).collect();
    for tree in &record.trees {
        let found = tree_holders(node, holds, record, tree);
        if found.is_empty() {
            continue;
        }
        holders.extend(found);
        let device = node
            .facts
            .devices
            .numbered(tree.number)
            .map(|d| &disks[&*d.name]);
        parts.push(match device {
            Some(disk) if disk.state() == UseState::Dead => (UseState::Dead, &disk.detail),
            _ if is_node_of_gone_device(node, tree) => (UseState::Dead, "the device has gone"),
            _ => (UseState::InUse, ""),
        });
    }
    if parts.is_empty() && !record.mounts.is_empty() {
        parts.push((UseState::InUse, ""));
    }
    // The lowest disk comes first, and tells the cause.
    let graveness = |(state, detail): &(UseState, &str)| (gravity(*state), !detail.is_empty());
    let (state, detail) = parts.into_iter().rev().max_by_key(graveness)?;
    let mut detail = detail.to_owned();
    let filesystem = &record.filesystem;
    if state == UseState::Idle && !filesystem.is_empty() && !gives_signal(filesystem) {
        detail =
            format!("{filesystem} gives no kernel signal: judged by mounts and open files alone");
    }
    let mounts = record.mounts.iter();
    holders.extend(mounts.map(|&index| host_holder(&node.facts.mounts.all[index])));
    Some(GuestVolume {
        driver: record.name.driver.clone(),
        handle: record.name.handle.clone(),
        persistent_volume: record.name.persistent_volume.clone(),
        state: state.into(),
        detail,
        disks: own.iter().map(|disk| disk.name.clone()).collect(),
        filesystem: filesystem.clone(),
        source: if own.is_empty() {
            record.source.clone()
        } else {
            String::new()
        },
        holders: ranked(holders),
        remembered: record.mounts.is_empty(),
        ..GuestVolume::default()
    })
}

/// Whether this is a raw block volume's bind of a node that the kernel has deleted.
fn is_node_of_gone_device(node: &Node<'_>, tree: &Tree) -> bool {
    let mounts = &node.facts.mounts;
    tree.filesystem == "devtmpfs"
        && tree.path.ends_with("//deleted")
        && !node.built_on(tree.number).iter().any(|device| {
            let bind = device
                .backing_file
                .as_ref()
                .and_then(|path| mounts.at(path));
            bind.is_some_and(|bind| tree.contains(&bind.mount)) && device.filesystem.is_some()
        })
}

fn tree_holders(node: &Node<'_>, holds: &Holds<'_>, record: &Record, tree: &Tree) -> Vec<Holder> {
    let facts = node.facts;
    let mounts = record.mounts.iter().map(|&index| &facts.mounts.all[index]);
    let mounts = mounts.filter(|host| tree.contains(&host.mount));
    let mut holders: Vec<_> = mounts.map(host_holder).collect();
    let is_reused = holds.sighted(tree.number).any(|sighting| {
        let mount = sighting.mount.as_ref();
        mount.is_some_and(|mount| mount.filesystem != tree.filesystem)
    });
    if is_reused {
        return holders;
    }
    if node.is_shared(record, tree) {
        let sightings = holds.sighted(tree.number);
        let own = sightings.filter(|sighting| is_mount_of(node, record, tree, sighting));
        holders.extend(own.map(|sighting| sighting.holder.clone()));
    } else {
        holders.extend(holds.on_number(tree.number));
        holders.extend(holds.overlays_on(record));
        if holders.is_empty() && facts.remote.get(&tree.number) == Some(&tree.generation) {
            holders = holds.kernel();
        }
    }
    holders
}

/// Whether a container's mount of a shared filesystem is of this volume, and not of another that
/// kubelet has mounted from the same place.
fn is_mount_of(node: &Node<'_>, record: &Record, tree: &Tree, sighting: &Sighting) -> bool {
    let Some(mount) = sighting.mount.as_ref().filter(|mount| tree.contains(mount)) else {
        return false;
    };
    let is_own =
        |site: &Site| site.key == record.name.persistent_volume || site.key == record.staging;
    if let Some(site) = Site::of(&mount.point) {
        return is_own(&site);
    }
    let pod = &sighting.holder.pod_uid;
    let is_pods_other_volume = node.facts.mounts.of(tree.number).any(|host| {
        matches!(&host.role, Role::Volume(claim)
            if !pod.is_empty() && claim.site.pod_uid == *pod && !is_own(&claim.site))
            && host.mount.subtree() == mount.subtree()
    });
    !is_pods_other_volume
}
