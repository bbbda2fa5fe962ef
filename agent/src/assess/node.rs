//! How a node's devices stack, and whose they are.

use std::collections::{BTreeSet, HashMap};

use crate::{
    journal::{Journal, Record},
    kernel::{Backing, Device, Facts, Health, Instance, Kind, Number},
    rules::Rules,
};

/// How much effort goes into naming holders where the state is clear without them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only for what kubelet has let go of.
    Leaks,
    /// For every volume.
    Volumes,
    /// For the host's own disks too.
    Everything,
}

pub struct Node<'a> {
    pub facts: &'a Facts,
    pub journal: &'a Journal,
    pub rules: &'a Rules,
    pub depth: Depth,
    /// The devices built directly on each device or on a file of each filesystem.
    above: HashMap<Number, Vec<&'a Device>>,
    /// The same for vanished devices whose number is not known.
    above_unnumbered: HashMap<&'a str, Vec<&'a Device>>,
    in_volumes: BTreeSet<&'a str>,
    hosts: BTreeSet<&'a str>,
}

impl<'a> Node<'a> {
    pub fn new(facts: &'a Facts, journal: &'a Journal, rules: &'a Rules, depth: Depth) -> Self {
        let mut node = Self {
            facts,
            journal,
            rules,
            depth,
            above: HashMap::new(),
            above_unnumbered: HashMap::new(),
            in_volumes: BTreeSet::new(),
            hosts: BTreeSet::new(),
        };
        for device in facts.devices.iter() {
            for parent in facts.devices.parents(device) {
                if parent.number == Number::default() {
                    node.above_unnumbered
                        .entry(&parent.name)
                        .or_default()
                        .push(device);
                } else {
                    node.above.entry(parent.number).or_default().push(device);
                }
            }
            if let Some(Backing::File(number)) = device.backing {
                node.above.entry(number).or_default().push(device);
            }
        }
        let disks = journal
            .volumes
            .iter()
            .flat_map(|record| node.disks_of(record));
        node.in_volumes = disks.map(|device| device.name.as_str()).collect();

        let is_swap = |device: &Device| {
            let backing = Backing::Device(device.instance());
            facts.swaps.iter().any(|(_, swap)| *swap == backing)
        };
        let is_hosts = |device: &&Device| {
            facts.mounts.is_hosts(device.number)
                || facts.mounts.is_inline(device.number)
                || journal.kept.contains(&device.instance())
                || is_swap(device)
                || rules.host_devices.decide(&device.name) == Some(true)
        };
        let mut pending: Vec<_> = facts.devices.iter().filter(is_hosts).collect();
        while let Some(device) = pending.pop() {
            if !node.is_volumes(device) && node.hosts.insert(&device.name) {
                pending.extend(facts.devices.parents(device));
                pending.extend(facts.devices.members(device));
            }
        }
        node
    }

    pub fn is_hosts(&self, device: &Device) -> bool {
        self.hosts.contains(&*device.name)
    }

    pub fn is_volumes(&self, device: &Device) -> bool {
        self.in_volumes.contains(&*device.name)
    }

    pub fn built_on(&self, number: Number) -> &[&'a Device] {
        self.above.get(&number).map_or(&[], Vec::as_slice)
    }

    pub fn children(&self, device: &Device) -> &[&'a Device] {
        let unnumbered = self.above_unnumbered.get(&*device.name);
        unnumbered.map_or_else(|| self.built_on(device.number), Vec::as_slice)
    }

    /// `devices`, followed by all that is built on them.
    pub fn with_all_above(&self, devices: impl IntoIterator<Item = &'a Device>) -> Vec<&'a Device> {
        let mut seen = BTreeSet::new();
        let mut all: Vec<_> = devices
            .into_iter()
            .filter(|d| seen.insert(&d.name))
            .collect();
        let mut next = 0;
        while let Some(&device) = all.get(next) {
            all.extend(
                self.children(device)
                    .iter()
                    .filter(|d| seen.insert(&d.name)),
            );
            next += 1;
        }
        all
    }

    /// The disks that are this volume, then those built on them.
    pub fn disks_of(&self, record: &'a Record) -> Vec<&'a Device> {
        let own: Vec<_> = record
            .stacks
            .iter()
            .flat_map(|s| s.devices(self.facts))
            .collect();
        let is_base = |device: &&Device| !own.iter().any(|d| device.parents.contains(&d.name));
        self.with_all_above(
            own.iter()
                .copied()
                .filter(is_base)
                .chain(own.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    /// Devices that are neither the host's nor a volume's, and could be attached volumes.
    pub fn strays(&self) -> impl Iterator<Item = &'a Device> {
        self.facts.devices.iter().filter(|device| {
            let mut parents = self.facts.devices.parents(device);
            let is_spare_partition = device.kind == Kind::Partition
                && device.filesystem.is_none()
                && parents.any(|disk| self.is_hosts(disk));
            !self.is_hosts(device)
                && !self.is_volumes(device)
                && !is_spare_partition
                && (device.size_bytes > 0 || device.health == Health::Vanished)
        })
    }

    /// What a lost journal may have listed as volumes.
    pub fn suspects(&self) -> Vec<Instance> {
        let trees = self.journal.volumes.iter().flat_map(|record| &record.trees);
        let known: BTreeSet<_> = trees.map(|tree| tree.number).collect();
        let mounts = &self.facts.mounts;
        let remote = self.facts.remote.values().filter(|remote| {
            let number = remote.number;
            !(known.contains(&number) || mounts.is_hosts(number) || mounts.is_inline(number))
        });
        let remote = remote.map(|remote| Instance {
            name: format!("network filesystem {}", remote.number),
            generation: remote.generation,
        });
        self.strays().map(Device::instance).chain(remote).collect()
    }
}
