//! Which device is which volume. Kubelet erases that link just when a leak makes it matter.

mod learn;
mod lower;
mod store;

use serde::{Deserialize, Serialize};
pub use store::Store;

use crate::{
    kernel::{Backing, Device, Facts, Instance, Number},
    kubelet::Name,
};

/// All that the agent remembers within one boot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub volumes: Vec<Record>,
    /// Sysfs stops naming what a loop device is built on once that path is unmounted.
    pub loops: Vec<Loop>,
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
}

/// A network filesystem, or a directory of one that the host mounts for itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub number: Number,
    /// Tells the filesystem from a later one of that number, or is 0 where nothing does.
    pub generation: u64,
    pub filesystem: String,
    pub path: String,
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
    fn generation(facts: &Facts, number: Number) -> u64 {
        let device = facts
            .devices
            .numbered(number)
            .map(|device| device.generation);
        device.or(facts.remote.get(&number).copied()).unwrap_or(0)
    }

    /// Whether its number still means the same filesystem, as far as can be told.
    pub fn is_current(&self, facts: &Facts) -> bool {
        self.generation == 0 || self.generation == Self::generation(facts, self.number)
    }

    pub fn contains(&self, mount: &crate::kernel::Mount) -> bool {
        mount.number == self.number
            && mount.filesystem == self.filesystem
            && std::path::Path::new(&mount.subtree()).starts_with(&self.path)
    }
}

impl Journal {
    /// Forgets each volume that has left no trace in two whole scans in a row.
    pub fn forget(&mut self, has_trace: &[bool]) {
        let mut has_trace = has_trace.iter();
        self.volumes.retain_mut(|record| {
            let missed = has_trace.next() == Some(&false);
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
