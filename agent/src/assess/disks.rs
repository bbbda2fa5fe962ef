//! The state of each block device.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use unmoor_proto::v1::{Disk, Holder, UseState};

use super::{
    Depth, Node,
    holds::{Holds, ranked},
};
use crate::kernel::{Device, Devices, Health, Kind};

pub fn all<'a>(node: &Node<'a>, holds: &Holds<'_>) -> BTreeMap<&'a str, Disk> {
    let devices = &node.facts.devices;
    let direct: HashMap<&str, Vec<Holder>> = devices
        .iter()
        .map(|d| (&*d.name, ranked(holds.on_device(d))))
        .collect();
    // All that sysfs says of a loop device on a lazily unmounted bind is its size.
    let is_adrift =
        |d: &&Device| d.backing.is_none() && d.backing_file.as_deref() == Some(Path::new("/"));
    let adrift: Vec<_> = devices.iter().filter(is_adrift).collect();

    let disks = devices.iter().map(|device| {
        let partitions = node
            .children(device)
            .iter()
            .filter(|c| c.kind == Kind::Partition);
        let is_held = partitions
            .chain([&device])
            .any(|d| !direct[&*d.name].is_empty());
        let twin = adrift
            .iter()
            .find(|l| l.size_bytes == device.size_bytes && l.name != device.name);
        let (state, detail) = match (health(devices, device), twin) {
            (Health::Vanished, _) => (UseState::Dead, "the device has gone".into()),
            (Health::Dead(why), _) => (UseState::Dead, why),
            (Health::Impaired(why), _) if is_held => (UseState::InUse, why),
            (Health::Live, _) if is_held => (UseState::InUse, String::new()),
            (_, Some(twin)) => {
                let detail = format!("{} has its size, and may be built on it", twin.name);
                (UseState::Unknown, detail)
            }
            (Health::Impaired(why), None) => (UseState::Idle, why),
            (Health::Live, None) => (UseState::Idle, String::new()),
        };
        let filesystem = device
            .filesystem
            .clone()
            .or_else(|| holds.sighted_filesystem(device));
        let filesystem = filesystem.unwrap_or_default();
        // Snaps and system images stay mounted out of the host's sight, and cannot be written to.
        let is_image = device.kind == Kind::Loop && matches!(&*filesystem, "squashfs" | "erofs");
        let host_owned = node.is_hosts(device) || (is_image && !node.is_volumes(device));
        let mut holders = Vec::new();
        if !host_owned || node.depth == Depth::Everything {
            for above in node.with_all_above([device]) {
                holders.extend_from_slice(&direct[&*above.name]);
            }
        }

        let disk = Disk {
            name: device.name.clone(),
            device_number: device.number.to_string(),
            sequence: device.sequence,
            size_bytes: device.size_bytes,
            kind: device.kind.name().into(),
            transport: device.transport.into(),
            identity: Some(device.identity.clone()),
            state: state.into(),
            detail,
            filesystem,
            host_owned,
            parents: device.parents.clone(),
            holders: ranked(holders),
            ..Disk::default()
        };
        (&*device.name, disk)
    });
    disks.collect()
}

/// A stacked device is dead only when everything under it is: writes to the rest still arrive.
fn health(devices: &Devices, device: &Device) -> Health {
    if matches!(device.health, Health::Dead(_) | Health::Vanished) {
        return device.health.clone();
    }
    let is_dead = |d: &&Device| matches!(health(devices, d), Health::Dead(_) | Health::Vanished);
    let dead: Vec<_> = devices
        .parents(device)
        .filter(is_dead)
        .map(|d| &*d.name)
        .collect();
    let told = format!("gone or offline under it: {}", dead.join(", "));
    match dead.len() {
        0 => device.health.clone(),
        count if count == device.parents.len() => Health::Dead(told),
        _ => Health::Impaired(told),
    }
}
