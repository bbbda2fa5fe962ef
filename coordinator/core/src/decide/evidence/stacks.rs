//! A guest's disks as stacks: what is built on what, and how each kind is taken down.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_proto::{
    text::printable,
    v1::{Disk, Snapshot, Transport},
};

/// A snapshot, with its disks indexed.
pub struct Stacks<'a> {
    pub snapshot: &'a Snapshot,
    disks: BTreeMap<&'a str, &'a Disk>,
    children: BTreeMap<&'a str, Vec<&'a Disk>>,
    in_volumes: BTreeSet<&'a str>,
}

impl<'a> Stacks<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut children: BTreeMap<&str, Vec<&Disk>> = BTreeMap::new();
        for disk in &snapshot.disks {
            for parent in &disk.parents {
                children.entry(parent).or_default().push(disk);
            }
        }
        let in_volumes = snapshot.volumes.iter().flat_map(|seen| &seen.disks);
        Self {
            snapshot,
            disks: snapshot.disks.iter().map(|d| (&*d.name, d)).collect(),
            children,
            in_volumes: in_volumes.map(String::as_str).collect(),
        }
    }

    pub fn named(&self, name: &str) -> Option<&'a Disk> {
        self.disks.get(name).copied()
    }

    /// Whether the snapshot lists it under some volume.
    pub fn belongs_to_volume(&self, disk: &Disk) -> bool {
        self.in_volumes.contains(&*disk.name)
    }

    /// The other disks that are built on these, lowest first.
    pub fn above(&self, bases: impl IntoIterator<Item = &'a Disk>) -> Vec<&'a Disk> {
        let mut all: Vec<&Disk> = bases.into_iter().collect();
        let mut names: BTreeSet<&str> = all.iter().map(|disk| &*disk.name).collect();
        let (bases, mut next) = (all.len(), 0);
        while let Some(disk) = all.get(next) {
            let children = self.children.get(&*disk.name).into_iter().flatten();
            all.extend(children.filter(|child| names.insert(&child.name)));
            next += 1;
        }
        all.split_off(bases)
    }
}

/// Whether the guest built it on other devices, and so has to take it down itself.
fn is_map(disk: &Disk) -> bool {
    !matches!(&*disk.kind, "disk" | "partition" | "")
}

/// The one of these that has to be taken down first.
pub fn top_map<'a>(disks: &[&'a Disk]) -> Option<&'a Disk> {
    let maps = || disks.iter().copied().filter(|disk| is_map(disk));
    maps().rfind(|map| !maps().any(|other| other.parents.contains(&map.name)))
}

/// Such as "the multipath map mpatha (dm-3)" or "the iSCSI disk sdb".
pub fn describe(disk: &Disk) -> String {
    let what = match (&*disk.kind, disk.transport()) {
        ("multipath", _) => "multipath map",
        ("crypt", _) => "open LUKS map",
        ("lvm", _) => "logical volume",
        ("dm", _) => "device-mapper map",
        ("md", _) => "RAID array",
        ("loop", _) => "loop device",
        (_, Transport::Iscsi) => "iSCSI disk",
        (_, Transport::Fc) => "Fibre Channel disk",
        (_, Transport::NvmeOf) => "NVMe-oF disk",
        (_, Transport::Rbd) => "RBD device",
        (_, Transport::Nbd) => "NBD device",
        _ => "device",
    };
    let name = printable(&disk.name, 64);
    let identity = disk.identity.as_ref();
    match identity.map_or(("", ""), |it| (&*it.map_name, &*it.target)) {
        ("", "") => format!("the {what} {name}"),
        ("", target) => format!("the {what} {name} of {}", printable(target, 128)),
        (map, _) => format!("the {what} {} ({name})", printable(map, 128)),
    }
}

/// How to take an unused map or network disk off the node.
pub fn removal(disk: &Disk) -> Option<String> {
    let identity = disk.identity.clone().unwrap_or_default();
    let device = format!("/dev/{}", word(&disk.name, "DEVICE"));
    let (map, target) = (
        word(&identity.map_name, "NAME"),
        word(&identity.target, "TARGET"),
    );
    let (verb, command) = match (&*disk.kind, disk.transport()) {
        ("multipath", _) => {
            let map = word(&identity.map_name, &device);
            ("flush it", format!("multipath -f {map}"))
        }
        ("crypt", _) => ("close it", format!("cryptsetup close {map}")),
        ("lvm", _) => ("deactivate it", format!("lvchange -an /dev/mapper/{map}")),
        ("dm", _) => ("remove it", format!("dmsetup remove {map}")),
        ("md", _) => ("stop it", format!("mdadm --stop {device}")),
        ("loop", _) => ("remove it", format!("losetup -d {device}")),
        (_, Transport::Rbd) => ("unmap it", format!("rbd unmap {device}")),
        // One target can serve many volumes.
        (_, Transport::Iscsi) => (
            "log out, if no other disk has its target,",
            format!("iscsiadm -m node -T {target} -u"),
        ),
        (_, Transport::NvmeOf) => (
            "disconnect, if no other disk has its target,",
            format!("nvme disconnect -n {target}"),
        ),
        _ => return None,
    };
    Some(format!("{verb} on the node with `{command}`"))
}

/// A name from a node goes into a command only if no shell or program would read more into it.
fn word<'a>(name: &'a str, otherwise: &'a str) -> &'a str {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._:+-".contains(c);
    let fits = name.len() <= 223 && name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if fits && name.chars().all(plain) {
        name
    } else {
        otherwise
    }
}
