//! Block devices as plain values.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use unmoor_proto::v1::{DiskIdentity, Transport};

use super::{Number, wire};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Disk,
    Partition,
    Loop,
    Lvm,
    Crypt,
    Multipath,
    Dm,
    Md,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Disk => "disk",
            Self::Partition => "partition",
            Self::Loop => "loop",
            Self::Lvm => "lvm",
            Self::Crypt => "crypt",
            Self::Multipath => "multipath",
            Self::Dm => "dm",
            Self::Md => "md",
        }
    }

    pub fn is_map(self) -> bool {
        matches!(self, Self::Lvm | Self::Crypt | Self::Multipath | Self::Dm)
    }
}

/// What a device says about its own storage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Live,
    /// In trouble, but writes may still arrive.
    Impaired(String),
    Dead(String),
    /// No longer in sysfs, though something still refers to it.
    Vanished,
}

/// One life of a block device within a boot. A later device of the same name is another instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub name: String,
    pub generation: u64,
}

/// What a loop device or a swap area is built on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    Device(Instance),
    /// A file on this filesystem.
    File(Number),
}

/// What a stacked device has accepted and not yet passed down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backlog {
    #[default]
    None,
    /// Writes are under way. They may be a replica's, which a device on top is receiving.
    InFlight,
    /// It is suspended, or caches data that the device under it lacks.
    Held,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    pub number: Number,
    pub sequence: u64,
    /// The sequence number or, where the kernel has none, the inode number of its sysfs entry.
    pub generation: u64,
    pub size_bytes: u64,
    pub kind: Kind,
    #[serde(with = "wire::transport")]
    pub transport: Transport,
    #[serde(with = "wire::Identity")]
    pub identity: DiskIdentity,
    pub parents: Vec<String>,
    pub health: Health,
    pub backlog: Backlog,
    /// The type of the filesystem that sysfs or the host's mounts show on it.
    pub filesystem: Option<String>,
    /// That filesystem has shut down: it reads and writes nothing any more.
    pub shut_down: bool,
    /// The UUID of its live btrfs filesystem, which may span several devices.
    pub btrfs_id: Option<String>,
    pub backing_file: Option<PathBuf>,
    pub backing: Option<Backing>,
}

impl Device {
    pub fn vanished(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            health: Health::Vanished,
            ..Self::default()
        }
    }

    pub fn instance(&self) -> Instance {
        Instance {
            name: self.name.clone(),
            generation: self.generation,
        }
    }

    /// Whether it is a loop device that is built on a file, and not on a device.
    pub fn is_on_file(&self) -> bool {
        matches!(self.backing, Some(Backing::File(_)))
    }

    /// The paths by which the kernel's tables may name it.
    pub fn nodes(&self) -> impl Iterator<Item = PathBuf> {
        let map = Some(&self.identity.map_name).filter(|name| !name.is_empty());
        let map = map.map(|name| format!("/dev/mapper/{name}"));
        let node = format!("/dev/{}", self.name.replace('!', "/"));
        map.into_iter().chain([node]).map(PathBuf::from)
    }
}

/// All block devices, by name, number and node.
#[derive(Clone, Debug, Default)]
#[allow(clippy::struct_field_names)]
pub struct Devices {
    by_name: BTreeMap<String, Device>,
    by_number: HashMap<Number, String>,
    by_node: HashMap<PathBuf, String>,
}

impl Devices {
    pub fn insert(&mut self, device: Device) {
        if device.number != Number::default() {
            let name = self.by_number.entry(device.number);
            name.or_insert_with(|| device.name.clone());
        }
        let nodes = device.nodes().map(|node| (node, device.name.clone()));
        self.by_node.extend(nodes);
        self.by_name.insert(device.name.clone(), device);
    }

    pub fn get(&self, name: &str) -> Option<&Device> {
        self.by_name.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Device> {
        self.by_name.get_mut(name)
    }

    pub fn numbered(&self, number: Number) -> Option<&Device> {
        self.get(self.by_number.get(&number)?)
    }

    pub fn at(&self, node: &std::path::Path) -> Option<&Device> {
        self.get(self.by_node.get(node)?)
    }

    /// That very instance. A device that vanished unseen has no generation left to compare.
    pub fn find(&self, instance: &Instance) -> Option<&Device> {
        self.get(&instance.name)
            .filter(|device| device.generation == instance.generation || device.generation == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Device> {
        self.by_name.values()
    }

    pub fn parents<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Device> {
        device.parents.iter().filter_map(|name| self.get(name))
    }

    /// Whether the device `name` is one of `tops`, or lies anywhere under one.
    pub fn is_under<'a>(&'a self, name: &str, tops: impl Iterator<Item = &'a Device>) -> bool {
        let (mut pending, mut seen) = (tops.collect::<Vec<_>>(), HashSet::new());
        while let Some(device) = pending.pop() {
            if seen.insert(device.name.as_str()) {
                pending.extend(self.parents(device));
            }
        }
        seen.contains(name)
    }

    /// Every device of the filesystem that is on `device`, beginning with that one.
    pub fn members<'a>(&'a self, device: &'a Device) -> Vec<&'a Device> {
        let mut members = vec![device];
        if device.btrfs_id.is_some() {
            let others = self.iter().filter(|other| other.name != device.name);
            members.extend(others.filter(|other| other.btrfs_id == device.btrfs_id));
        }
        members
    }
}

impl FromIterator<Device> for Devices {
    fn from_iter<I: IntoIterator<Item = Device>>(all: I) -> Self {
        let mut devices = Self::default();
        all.into_iter().for_each(|device| devices.insert(device));
        devices
    }
}
