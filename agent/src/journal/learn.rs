//! Bringing the journal up to date with what kubelet has mounted.

use std::{collections::BTreeSet, path::Path, ptr};

use super::{Journal, Loop, Record, Stack, Tree, lower};
use crate::{
    kernel::{Backing, Device, Facts, HostMount, text},
    kubelet::{Claim, Purpose, Role, Site},
};

/// What one of kubelet's mounts stands on.
enum Ground<'a> {
    Disk(&'a Device),
    Tree(Tree),
}

impl Journal {
    /// Records the volumes in `facts`, and adds to them what is remembered about loop devices.
    pub fn learn(&mut self, facts: &mut Facts) {
        let whole = facts.problems.is_empty() && !facts.truncated;
        self.learn_loops(facts, whole);
        let facts = &*facts;
        self.volumes.retain(|record| !record.proves_inline(facts));
        for record in &mut self.volumes {
            record.mounts.clear();
            if whole {
                record.stacks.retain(|s| s.devices(facts).next().is_some());
                record.trees.retain(|tree| tree.is_current(facts));
            }
        }
        let mounts = facts.mounts.all.iter().enumerate();
        let mut claims: Vec<_> = mounts
            .filter_map(|(index, host)| Some((index, host, claim(facts, host)?)))
            .collect();
        // The fullest names first, so that the others find a record to join.
        claims.sort_by_key(|(_, _, claim)| (claim.name.handle.is_empty(), claim.site.purpose));
        for (index, host, claim) in claims {
            self.learn_mount(facts, index, host, claim);
        }
        self.drop_superseded(facts);
        lower::extend(&mut self.volumes, facts, whole);
        // Again, for the disks just found under a mounted volume.
        self.drop_superseded(facts);
    }

    fn learn_mount(&mut self, facts: &Facts, index: usize, host: &HostMount, claim: &Claim) {
        let ground = self.ground(facts, host, claim);
        let is_subpath = claim.site.purpose == Purpose::SubPath;
        let stands_on = |record: &Record| match &ground {
            Ground::Disk(device) => record.is_on(device),
            Ground::Tree(_) => record.trees.iter().any(|tree| tree.contains(&host.mount)),
        };
        let find = |test: &dyn Fn(&Record) -> bool| self.volumes.iter().position(test);
        // A subPath may be named after any of its pod's volumes, so the name alone proves nothing.
        let found = find(&|r| r.name.matches(&claim.name) && (!is_subpath || stands_on(r)))
            .or_else(|| find(&|r| stands_on(r) && r.name.fits(&claim.name)))
            .or_else(|| find(&|r| is_subpath && matches!(ground, Ground::Disk(_)) && stands_on(r)));
        if found.is_none() && is_subpath && facts.mounts.is_hosts(host.mount.number) {
            return;
        }
        let position = found.unwrap_or_else(|| {
            self.volumes.push(Record::default());
            self.volumes.len() - 1
        });
        let is_new = !stands_on(&self.volumes[position]);
        let record = &mut self.volumes[position];
        if record.mounts.is_empty() && !is_subpath && !claim.name.persistent_volume.is_empty() {
            record.name.persistent_volume.clear();
        }
        record.name.complete_from(&claim.name);
        record.mounts.push(index);
        if claim.site.purpose == Purpose::Global {
            record.staging.clone_from(&claim.site.key);
        }
        if is_new && !claim.site.is_block() {
            record.filesystem.clone_from(&host.mount.filesystem);
            record.source = text(&host.mount.source);
        }
        match ground {
            Ground::Disk(device) => {
                for member in facts.devices.members(device) {
                    if !record.is_on(member) {
                        record.stacks.push(Stack {
                            top: member.instance(),
                            lower: Vec::new(),
                            pooled: false,
                        });
                    }
                }
            }
            Ground::Tree(tree) if is_new => record.trees.push(tree),
            Ground::Tree(tree) => {
                let known = record.trees.iter_mut().filter(|t| t.number == tree.number);
                known.for_each(|known| known.generation = known.generation.max(tree.generation));
            }
        }
    }

    /// A disk is the volume unless the host had it mounted first, or kubelet mounts only a
    /// directory of the host's. A mount that the host adds later is a leak like any other.
    fn ground<'a>(&self, facts: &'a Facts, host: &HostMount, claim: &Claim) -> Ground<'a> {
        let mount = &host.mount;
        if let Some(device) = host.node.as_ref().and_then(|name| facts.devices.get(name)) {
            return Ground::Disk(device);
        }
        let is_volume = |device: &&Device| {
            let mut older = facts
                .mounts
                .of(mount.number)
                .take_while(|m| !ptr::eq(*m, host));
            let is_whole = mount.root == Path::new("/");
            !facts.mounts.is_hosts(mount.number)
                || (is_whole && claim.site.purpose == Purpose::Global)
                || (is_whole && older.all(|older| older.role != Role::Host))
                || self.volumes.iter().any(|record| record.is_on(device))
        };
        let device = facts.devices.numbered(mount.number).filter(is_volume);
        device.map_or_else(
            || {
                Ground::Tree(Tree {
                    number: mount.number,
                    generation: Tree::generation(facts, mount.number),
                    filesystem: mount.filesystem.clone(),
                    path: mount.subtree(),
                })
            },
            Ground::Disk,
        )
    }

    /// A disk that stays on the node may go on to serve another volume.
    fn drop_superseded(&mut self, facts: &Facts) {
        let (mounted, remembered): (Vec<_>, Vec<_>) =
            self.volumes.iter_mut().partition(|r| !r.mounts.is_empty());
        let taken: BTreeSet<_> = mounted
            .iter()
            .flat_map(|r| &r.stacks)
            .flat_map(Stack::instances)
            .collect();
        for record in remembered {
            record.stacks.retain(|stack| {
                let is_live = facts.devices.find(&stack.top).is_some();
                let mut own = stack.instances().take(if is_live { 1 } else { usize::MAX });
                !own.any(|instance| taken.contains(instance))
            });
        }
    }

    fn learn_loops(&mut self, facts: &mut Facts, whole: bool) {
        let devices = &mut facts.devices;
        self.loops
            .retain(|known| !whole || devices.find(&known.device).is_some());
        let known: BTreeSet<_> = self.loops.iter().map(|l| l.device.clone()).collect();
        self.loops.extend(devices.iter().filter_map(|device| {
            let (backing, device) = (device.backing.clone()?, device.instance());
            (!known.contains(&device)).then_some(Loop { device, backing })
        }));
        for Loop { device, backing } in &self.loops {
            if devices.find(device).is_none() {
                continue;
            }
            let mut parents = Vec::new();
            if let Backing::Device(parent) = backing {
                if devices.get(&parent.name).is_none() {
                    devices.insert(Device::vanished(&parent.name));
                }
                parents.extend(devices.find(parent).map(|parent| parent.name.clone()));
            }
            if let Some(device) = devices.get_mut(&device.name) {
                (device.backing, device.parents) = (Some(backing.clone()), parents);
            }
        }
    }
}

impl Record {
    /// Kubelet rewrites `vol_data.json` in place, so an inline volume can be taken for a persistent
    /// one until its metadata is whole again.
    fn proves_inline(&self, facts: &Facts) -> bool {
        let disks = self
            .stacks
            .iter()
            .filter_map(|s| facts.devices.find(&s.top));
        let numbers = disks.map(|disk| disk.number);
        let numbers = numbers.chain(self.trees.iter().map(|tree| tree.number));
        let is_own =
            |site: Site| site.metadata.is_some() && site.key == self.name.persistent_volume;
        self.name.handle.is_empty()
            && numbers
                .flat_map(|number| facts.mounts.of(number))
                .any(|host| {
                    host.role == Role::Host && Site::of(&host.mount.point).is_some_and(is_own)
                })
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        self.stacks.iter().any(|Stack { top, .. }| {
            top.name == device.name && [0, top.generation].contains(&device.generation)
        })
    }
}

/// Some drivers mount one level below their site. Anything mounted inside a mounted site is the
/// workload's.
fn claim<'a>(facts: &Facts, host: &'a HostMount) -> Option<&'a Claim> {
    let Role::Volume(claim) = &host.role else {
        return None;
    };
    let site = &claim.site.directory;
    let outer = host.mount.point.ancestors().skip(1);
    let mut outer = outer.take_while(|path| path.starts_with(site));
    outer
        .all(|path| facts.mounts.at(path).is_none())
        .then_some(claim)
}
