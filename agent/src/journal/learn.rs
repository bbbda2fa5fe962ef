//! Bringing the journal up to date with what kubelet has mounted.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Journal, Record, Stack, Tree, first, ground, lower};
use crate::{
    kernel::{Device, Facts, Instance, Mount, text},
    kubelet::{Claim, Purpose, Role},
    rules::Rules,
};

/// What one round of learning looks things up in.
struct Lesson<'a> {
    facts: &'a Facts,
    rules: &'a Rules,
    /// The positions of records, by handle and by PersistentVolume.
    named: HashMap<String, BTreeSet<usize>>,
    tops: HashSet<Instance>,
}

impl Lesson<'_> {
    fn index(&mut self, position: usize, record: &Record) {
        for key in record.name.ids() {
            self.named.entry(key.clone()).or_default().insert(position);
        }
        let tops = record.stacks.iter().map(|stack| stack.top.clone());
        self.tops.extend(tops);
    }
}

impl Journal {
    /// Records the volumes in `facts`, and adds to them what is remembered about loop devices.
    pub fn learn(&mut self, facts: &mut Facts, rules: &Rules) {
        self.learn_loops(facts);
        let facts = &*facts;
        self.volumes.retain(|record| !record.proves_inline(facts));
        for record in &mut self.volumes {
            record.mounts.clear();
            if facts.is_whole() {
                record.stacks.retain(|s| s.devices(facts).next().is_some());
                record.trees.retain(|tree| tree.is_current(facts));
            }
        }
        if facts.is_whole() {
            self.prune_first_mounts(facts);
        }
        let mut lesson = Lesson {
            facts,
            rules,
            named: HashMap::new(),
            tops: HashSet::new(),
        };
        for (position, record) in self.volumes.iter().enumerate() {
            lesson.index(position, record);
        }
        let mounts = facts.mounts.all.iter().enumerate();
        let claims = mounts.filter_map(|(index, host)| match &host.role {
            Role::Volume(claim) => Some((index, &**claim)),
            _ => None,
        });
        let mut claims: Vec<_> = claims.collect();
        // The fullest names first, so that the others find a record to join. Of those a global
        // mount, since what comes after that is not first.
        claims.sort_by_key(|(_, claim)| {
            let purpose = claim.site.purpose;
            (
                claim.name.handle.is_empty(),
                purpose != Purpose::Global,
                purpose,
            )
        });
        for (index, claim) in claims {
            self.learn_mount(&mut lesson, index, claim);
        }
        self.settle_first_mounts(facts, rules);
        self.drop_superseded(facts);
        lower::extend(&mut self.volumes, facts);
        // Again, for the disks just found under a mounted volume.
        self.drop_superseded(facts);
    }

    fn learn_mount(&mut self, lesson: &mut Lesson<'_>, index: usize, claim: &Claim) {
        let facts = lesson.facts;
        let mount = &facts.mounts.all[index].mount;
        let disk = ground::disk(facts, lesson.rules, &lesson.tops, index, claim);
        let is_subpath = claim.site.purpose == Purpose::SubPath;
        let found = self.record_of(lesson, claim, disk, mount);
        // Such as a subPath of a Secret, an inline volume or a hostPath.
        let is_others = || {
            facts.mounts.off_site(mount.number).next().is_some()
                || facts.mounts.is_inline(mount.number)
        };
        if found.is_none() && is_subpath && is_others() {
            return;
        }
        let position = found.unwrap_or_else(|| {
            self.volumes.push(Record::default());
            self.volumes.len() - 1
        });
        let record = &mut self.volumes[position];
        if !record.stands_on(disk, mount) && !claim.site.is_block() {
            record.filesystem.clone_from(&mount.filesystem);
            record.source = text(&mount.source);
        }
        // A volume that is mounted anew may have another PersistentVolume.
        if record.is_let_go() && !is_subpath && !claim.name.persistent_volume.is_empty() {
            record.name.persistent_volume.clear();
        }
        record.name.complete_from(&claim.name);
        record.mounts.push(index);
        if claim.site.purpose == Purpose::Global {
            record.staging.clone_from(&claim.site.key);
        }
        match disk {
            Some(device) => record.add_disk(facts, device, index),
            None => record.add_tree(facts, index),
        }
        lesson.index(position, record);
    }

    /// The position of the volume that a mount is of, if it is known.
    fn record_of(
        &self,
        lesson: &Lesson<'_>,
        claim: &Claim,
        disk: Option<&Device>,
        mount: &Mount,
    ) -> Option<usize> {
        let is_subpath = claim.site.purpose == Purpose::SubPath;
        let stands = |record: &Record| record.stands_on(disk, mount);
        let named = claim.name.ids().filter_map(|key| lesson.named.get(key));
        // A subPath may be named after any of its pod's volumes, so the name alone proves nothing.
        let named = named.flatten().copied().filter(|&position| {
            let record = &self.volumes[position];
            record.name.matches(&claim.name) && (!is_subpath || stands(record))
        });
        let find = |test: &dyn Fn(&Record) -> bool| self.volumes.iter().position(test);
        (named.min())
            .or_else(|| find(&|record| record.name.fits(&claim.name) && stands(record)))
            .or_else(|| find(&|record| is_subpath && disk.is_some() && stands(record)))
    }

    /// A disk that stays on the node may go on to serve another volume.
    fn drop_superseded(&mut self, facts: &Facts) {
        let (remembered, mounted): (Vec<_>, Vec<_>) =
            self.volumes.iter_mut().partition(|r| r.is_let_go());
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
}

impl Record {
    fn stands_on(&self, disk: Option<&Device>, mount: &Mount) -> bool {
        match disk {
            Some(device) => self.is_on(device),
            None => self.trees.iter().any(|tree| tree.contains(mount)),
        }
    }

    fn add_disk(&mut self, facts: &Facts, device: &Device, index: usize) {
        let host = &facts.mounts.all[index];
        self.trees.retain(|tree| tree.number != device.number);
        for member in facts.devices.members(device) {
            if !self.is_on(member) {
                self.stacks.push(Stack {
                    top: member.instance(),
                    lower: Vec::new(),
                    pooled: false,
                    first: None,
                });
            }
        }
        let own = self.stacks.iter_mut().filter(|s| s.top.name == device.name);
        for stack in own.filter(|stack| stack.first.is_none() && host.node.is_none()) {
            stack.first = Some(first::before(
                facts,
                &self.name,
                &Tree::of(facts, &host.mount),
                index,
            ));
        }
    }

    fn add_tree(&mut self, facts: &Facts, index: usize) {
        let mount = &facts.mounts.all[index].mount;
        if !self.stands_on(None, mount) {
            self.trees.push(Tree::of(facts, mount));
        }
        for tree in self.trees.iter_mut().filter(|tree| tree.contains(mount)) {
            tree.generation = tree.generation.max(Tree::generation(facts, tree.number));
            if tree.first.is_none() {
                tree.first = Some(first::before(facts, &self.name, tree, index));
            }
        }
    }

    /// Kubelet rewrites `vol_data.json` in place, so an inline volume can be taken for a persistent
    /// one until its metadata is whole again.
    fn proves_inline(&self, facts: &Facts) -> bool {
        let numbers = self.tops(facts).map(|disk| disk.number);
        let numbers = numbers.chain(self.trees.iter().map(|tree| tree.number));
        let numbers = numbers.filter(|&number| facts.mounts.is_inline(number));
        let name = &self.name.persistent_volume;
        self.name.handle.is_empty()
            && numbers
                .flat_map(|number| facts.mounts.of(number))
                .any(|host| matches!(&host.role, Role::Inline(site) if site.key == *name))
    }
}
