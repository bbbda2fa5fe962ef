//! The mounts of a volume that were there before kubelet's. A driver may have made them to bind
//! from, or the host for its own use. A mount that comes later is a leak.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Journal, Record, Tree};
use crate::{
    kernel::{Device, Facts, HostMount, Number, is_fuse, text},
    kubelet::{Name, Role},
    rules::Rules,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstMount {
    pub point: String,
    /// It is inside kubelet's folders and is of nothing but the volume, so it is the driver's.
    pub is_drivers: bool,
}

impl FirstMount {
    pub fn find<'a>(&self, facts: &'a Facts, number: Number) -> Option<&'a HostMount> {
        let mounts = &facts.mounts;
        let top = mounts.at(Path::new(&self.point));
        // It may be covered by another mount, or have bytes in its path that are not text.
        let any = || {
            mounts
                .of(number)
                .find(|h| text(&h.mount.point) == self.point)
        };
        top.filter(|host| host.mount.number == number).or_else(any)
    }
}

/// The mounts that reach `published` and come before the mount at `index`. The host's mount of a
/// directory above the volume is not one of them: that makes the filesystem the host's, unless it
/// is named after the volume, or is FUSE, which drivers mount there to share among volumes.
pub fn before(facts: &Facts, name: &Name, published: &Tree, index: usize) -> Vec<FirstMount> {
    let mounts = &facts.mounts;
    let is_hosts = mounts.is_hosts(published.number) && !is_fuse(&published.filesystem);
    let older = mounts.off_site(published.number);
    let older = older.take_while(|(other, _)| *other < index);
    let first = older.filter_map(|(_, HostMount { mount, role, .. })| {
        let is_within = published.contains(mount);
        let is_above = || Path::new(&published.path).starts_with(mount.subtree());
        (is_within || ((!is_hosts || name.is_in(&mount.point)) && is_above())).then(|| FirstMount {
            point: text(&mount.point),
            is_drivers: is_within && *role == Role::Kubelet,
        })
    });
    first.collect()
}

impl Journal {
    /// Drops the first mounts that have gone, since a new mount in that place is not first.
    pub(super) fn prune_first_mounts(&mut self, facts: &Facts) {
        let prune = |first: &mut Option<Vec<FirstMount>>, number| {
            if let Some(first) = first {
                first.retain(|mount| mount.find(facts, number).is_some());
            }
        };
        for record in &mut self.volumes {
            for stack in &mut record.stacks {
                match facts.devices.find(&stack.top) {
                    Some(top) if top.filesystem.is_some() => prune(&mut stack.first, top.number),
                    _ => stack.first = None,
                }
            }
            for tree in &mut record.trees {
                prune(&mut tree.first, tree.number);
            }
        }
        let is_mounted = |kept: &_| {
            let device = facts.devices.find(kept);
            device.is_some_and(|device| device.filesystem.is_some())
        };
        self.kept.retain(is_mounted);
    }

    /// Settles what learning left open: a journal of an earlier release, or a changed profile.
    pub(super) fn settle_first_mounts(&mut self, facts: &Facts, rules: &Rules) {
        for record in &mut self.volumes {
            for tree in record.trees.iter_mut().filter(|tree| tree.first.is_none()) {
                tree.first = Some(before(facts, &record.name, tree, usize::MAX));
            }
            if !rules.mount_stays(&record.name) {
                continue;
            }
            record.leave_disks_to_first_mounts(facts);
            let kept = record.trees.iter();
            let kept = kept.filter(|tree| tree.first.as_ref().is_some_and(|all| !all.is_empty()));
            let kept = kept.filter_map(|tree| facts.devices.numbered(tree.number));
            self.kept.extend(kept.map(Device::instance));
        }
    }
}

impl Record {
    /// A disk whose first mount stays is not the volume's to take away. Only mounts of it count.
    fn leave_disks_to_first_mounts(&mut self, facts: &Facts) {
        let trees = &mut self.trees;
        self.stacks.retain(|stack| {
            let top = facts.devices.find(&stack.top);
            let first = stack.first.iter().flatten().next();
            let host = top
                .zip(first)
                .and_then(|(top, f)| f.find(facts, top.number));
            trees.extend(host.map(|host| Tree {
                first: stack.first.clone(),
                ..Tree::of(facts, &host.mount)
            }));
            host.is_none()
        });
    }
}
