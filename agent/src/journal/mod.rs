//! Which device is which volume. Kubelet erases that link just when a leak makes it matter.

mod first;
mod ground;
mod learn;
mod loops;
mod lower;
#[cfg(test)]
mod released;
mod store;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::Path};

use serde::{Deserialize, Serialize};
pub use store::Store;

use self::first::FirstMount;
use crate::{
    kernel::{Backing, Device, Facts, Instance, Mount, Number},
    kubelet::Name,
};

/// All that the agent remembers within one boot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// Differs for each journal that is begun. Empty where none is kept.
    #[serde(default)]
    pub id: String,
    pub volumes: Vec<Record>,
    /// Sysfs stops naming what a loop device is built on once that path is unmounted.
    pub loops: Vec<Loop>,
    /// Devices that a driver keeps mounted by design.
    #[serde(default)]
    pub kept: BTreeSet<Instance>,
    pub gap: Option<Gap>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub name: Name,
    /// The name of its global mount's directory.
    pub staging: String,
    /// Empty for a raw block volume.
    pub filesystem: String,
    pub source: String,
    pub stacks: Vec<Stack>,
    pub trees: Vec<Tree>,
    /// Its mounts in kubelet's directories, as indexes into the current scan's.
    #[serde(skip)]
    pub mounts: Vec<usize>,
    /// The last scan found no trace of it.
    #[serde(skip)]
    missed: bool,
}

/// Block devices that are wholly one volume's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    /// The device that kubelet mounted.
    pub top: Instance,
    /// What it is built on, as far as that serves this volume alone.
    pub lower: Vec<Instance>,
    /// Something under it once served others too, so it is not the volume's to take away.
    pub pooled: bool,
    /// Not known until kubelet has mounted the filesystem that is on it now.
    pub first: Option<Vec<FirstMount>>,
}

/// A network or FUSE filesystem, or a directory of a filesystem that others use too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    pub number: Number,
    /// Tells the filesystem from a later one of that number, or is 0 where nothing does.
    pub generation: u64,
    pub filesystem: String,
    pub path: String,
    /// Missing only in a journal that an earlier release wrote.
    pub first: Option<Vec<FirstMount>>,
    /// Its latest mounts. After a lazy unmount, only the mount's ID ties an open file to a volume.
    #[serde(default)]
    pub mount_ids: Vec<u64>,
    /// The guesses of the last scan.
    #[serde(skip)]
    pub guessed: BTreeSet<(u64, usize)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loop {
    pub device: Instance,
    pub backing: Backing,
}

/// A part of the journal was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub cause: String,
    /// What may have been a volume then. Not yet known before the first whole scan.
    pub suspects: Option<Vec<Instance>>,
}

/// What a scan found of one volume.
pub struct Trace {
    pub is_left: bool,
    /// Its mounts of each filesystem that is not a disk of its own.
    pub mounts: Vec<(Number, MountsFound)>,
}

/// The IDs of one volume's mounts of one filesystem.
#[derive(Default)]
pub struct MountsFound {
    pub known: BTreeSet<u64>,
    /// Detached mounts that nobody saw before, each with how many volumes it could be of.
    pub guessed: BTreeSet<(u64, usize)>,
}

impl Stack {
    fn instances(&self) -> impl Iterator<Item = &Instance> {
        [&self.top].into_iter().chain(&self.lower)
    }

    /// Those of its devices that are left.
    pub fn devices<'a>(&'a self, facts: &'a Facts) -> impl Iterator<Item = &'a Device> {
        self.instances()
            .filter_map(|instance| facts.devices.find(instance))
    }
}

impl Tree {
    /// The most mounts that are remembered.
    const MAX_MOUNT_IDS: usize = 64;

    fn of(facts: &Facts, mount: &Mount) -> Self {
        Self {
            number: mount.number,
            generation: Self::generation(facts, mount.number),
            filesystem: mount.filesystem.clone(),
            path: mount.subtree(),
            first: None,
            mount_ids: Vec::new(),
            guessed: BTreeSet::new(),
        }
    }

    fn generation(facts: &Facts, number: Number) -> u64 {
        let device = facts.devices.numbered(number).map(|d| d.generation);
        let remote = || facts.remote.get(&number).map(|remote| remote.generation);
        device.or_else(remote).unwrap_or(0)
    }

    /// Whether its number still means the same filesystem, as far as can be told.
    pub fn is_current(&self, facts: &Facts) -> bool {
        self.generation == 0 || self.generation == Self::generation(facts, self.number)
    }

    pub fn contains(&self, mount: &Mount) -> bool {
        mount.number == self.number
            && mount.filesystem == self.filesystem
            && Path::new(&mount.subtree()).starts_with(&self.path)
    }

    fn remember_mount(&mut self, id: u64) {
        if !self.mount_ids.contains(&id) {
            if self.mount_ids.len() >= Self::MAX_MOUNT_IDS {
                self.mount_ids.remove(0);
            }
            self.mount_ids.push(id);
        }
    }
}

impl Record {
    /// Whether kubelet has no mount of it any more.
    pub fn is_let_go(&self) -> bool {
        self.mounts.is_empty()
    }

    /// The names of its sites' directories.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let keys = [&*self.name.persistent_volume, &self.staging].into_iter();
        keys.filter(|key| !key.is_empty())
    }

    /// The devices that kubelet mounted, as far as they are left.
    pub fn tops<'a>(&self, facts: &'a Facts) -> impl Iterator<Item = &'a Device> {
        let stacks = self.stacks.iter();
        stacks.filter_map(|stack| facts.devices.find(&stack.top))
    }

    pub fn is_on(&self, device: &Device) -> bool {
        self.stacks.iter().any(|Stack { top, .. }| {
            top.name == device.name && [0, top.generation].contains(&device.generation)
        })
    }
}

impl Journal {
    /// Notes that volumes may be missing from it.
    fn lose(&mut self, cause: String) {
        self.id.clear();
        let suspects = None;
        self.gap = Some(Gap { cause, suspects });
    }

    /// Remembers the mounts that each volume was found to have. After a whole scan, a volume that
    /// kubelet has let go of keeps no others, since the kernel reuses their IDs.
    pub fn remember(&mut self, traces: &[Trace], is_whole: bool) {
        for (record, trace) in self.volumes.iter_mut().zip(traces) {
            let is_final = is_whole && record.is_let_go();
            for tree in &mut record.trees {
                let own = trace.mounts.iter().filter(|(n, _)| *n == tree.number);
                let own = own.map(|(_, found)| found);
                let guessed = own.clone().flat_map(|found| &found.guessed).copied();
                let earlier = std::mem::replace(&mut tree.guessed, guessed.collect());
                // The walk comes after the facts, so it may see the mount of a volume that they
                // still show as mounted. Only a guess that the next facts repeat is worth keeping.
                let repeated = tree.guessed.intersection(&earlier).map(|(id, _)| id);
                let found = own.flat_map(|found| &found.known).chain(repeated);
                let found: Vec<_> = found.copied().take(Tree::MAX_MOUNT_IDS).collect();
                tree.mount_ids.retain(|id| !is_final || found.contains(id));
                for id in found {
                    tree.remember_mount(id);
                }
            }
        }
    }

    /// Forgets each volume that has left no trace in two whole scans in a row.
    pub fn forget(&mut self, traces: &[Trace]) {
        let mut traces = traces.iter();
        self.volumes.retain_mut(|record| {
            let missed = traces.next().is_some_and(|trace| !trace.is_left);
            !(std::mem::replace(&mut record.missed, missed) && missed)
        });
    }

    /// Narrows the gap to the suspects among `strays`, and says what doubt remains.
    pub fn doubt(&mut self, strays: &[Instance]) -> Option<String> {
        let gap = self.gap.as_mut()?;
        let suspects = gap.suspects.get_or_insert_with(|| strays.to_vec());
        suspects.retain(|suspect| strays.contains(suspect));
        let names: Vec<_> = suspects.iter().take(8).map(|s| s.name.as_str()).collect();
        let (cause, names) = (&gap.cause, names.join(", "));
        (!names.is_empty()).then(|| format!("{cause}, so these may be volumes: {names}"))
    }
}
