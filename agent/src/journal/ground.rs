//! Whether a volume is a disk, or only a directory of a filesystem that is not its own.

use std::collections::HashSet;

use super::Tree;
use crate::{
    kernel::{Device, Facts, Instance},
    kubelet::{Claim, Purpose, Role},
    rules::Rules,
};

/// The disk that kubelet's mount at `index` makes a volume's, if there is one. `tops` are the disks
/// that are volumes' already, which nothing that the host mounts later can change.
pub fn disk<'a>(
    facts: &'a Facts,
    rules: &Rules,
    tops: &HashSet<Instance>,
    index: usize,
    claim: &Claim,
) -> Option<&'a Device> {
    let mounts = &facts.mounts;
    let host = &mounts.all[index];
    if let Some(device) = host.node.as_ref().and_then(|name| facts.devices.get(name)) {
        return Some(device);
    }
    let number = host.mount.number;
    let device = facts.devices.numbered(number)?;
    if tops.contains(&device.instance()) {
        return Some(device);
    }
    if mounts.is_system(number) {
        return None;
    }
    let off_site = || mounts.off_site(number);
    // A subPath follows its volume, which is then a directory, or there is nothing else to go by.
    if claim.site.purpose == Purpose::SubPath {
        return off_site().next().is_none().then_some(device);
    }
    let is_second = off_site().next().is_some_and(|(other, _)| other < index);
    if is_second && rules.mount_stays(&claim.name) {
        return None;
    }
    let published = Tree::of(facts, &host.mount);
    let mut hosts = off_site()
        .filter(|(_, other)| other.role == Role::Host && !claim.name.is_in(&other.mount.point));
    // It is published whole if the host mounts no part of the disk that the volume lacks.
    let is_whole = hosts.all(|(_, other)| published.contains(&other.mount));
    is_whole.then_some(device)
}
