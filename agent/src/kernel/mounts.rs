//! The host's mounts, each tied to its device and to what kubelet meant by it.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Backing, Device, Devices, Mount, Namespace, Number, Reader, mountinfo,
    reader::{cached_status, node_number},
};
use crate::kubelet::{self, Role};

#[derive(Clone, Debug)]
pub struct HostMount {
    pub mount: Mount,
    /// The process through which it was read.
    pub pid: u32,
    pub role: Role,
    /// The block device whose node this is a bind of.
    pub node: Option<String>,
}

/// The mounts of the host's namespaces, oldest first.
#[derive(Debug, Default)]
pub struct HostMounts {
    pub all: Vec<HostMount>,
    by_point: HashMap<PathBuf, usize>,
    by_number: HashMap<Number, Vec<usize>>,
}

impl HostMounts {
    /// Reads the tables, and tells whether they were within the limit.
    pub fn read(
        reader: &mut Reader,
        namespaces: &[Namespace],
        devices: &Devices,
        warnings: &mut Vec<String>,
    ) -> (Self, bool) {
        let mut mounts = Self::default();
        let mut whole = true;
        for &Namespace { pid, .. } in namespaces {
            let mut table = Vec::new();
            let read = |path: &Path| mountinfo::read(File::open(path)?, |m| table.push(m));
            let path = reader.roots.process(pid).join("mountinfo");
            whole &= reader.required(&path, read) != Some(false);
            if table.is_empty() && pid == 1 && reader.problems.is_empty() {
                reader
                    .problems
                    .push("the host's mount table is empty".into());
            }
            mountinfo::add_seats(&mut table, |_| true);
            for mut mount in table {
                if mount.filesystem == "btrfs" {
                    let device = device_at(reader, pid, &mount.source, devices);
                    // A device that vanished unseen has no number, and will take this mount's.
                    let number = device.map(|d| d.number).filter(|n| *n != Number::default());
                    mount.number = number.unwrap_or(mount.number);
                }
                if mounts.twin(&mount).is_none() {
                    let role = kubelet::role(reader, pid, &mount.point, warnings);
                    mounts.push(mount, pid, role);
                }
            }
        }
        for index in 0..mounts.all.len() {
            mounts.all[index].node = mounts.bound_device(reader, &mounts.all[index], devices);
        }
        (mounts, whole)
    }

    fn push(&mut self, mount: Mount, pid: u32, role: Role) {
        let index = self.all.len();
        self.by_point.insert(mount.point.clone(), index);
        self.by_number.entry(mount.number).or_default().push(index);
        self.all.push(HostMount {
            mount,
            pid,
            role,
            node: None,
        });
    }

    pub fn at(&self, point: &Path) -> Option<&HostMount> {
        self.by_point.get(point).map(|&index| &self.all[index])
    }

    fn twin(&self, mount: &Mount) -> Option<&HostMount> {
        self.at(&mount.point)
            .filter(|twin| twin.mount.number == mount.number && twin.mount.root == mount.root)
    }

    /// The mount that `path` lies on, judged by its spelling alone.
    pub fn under(&self, path: &Path) -> Option<&HostMount> {
        path.ancestors().find_map(|ancestor| self.at(ancestor))
    }

    /// The mounts of one filesystem, oldest first.
    pub fn of(&self, number: Number) -> impl Iterator<Item = &HostMount> {
        let indexes = self.by_number.get(&number).into_iter().flatten();
        indexes.map(|&index| &self.all[index])
    }

    /// Whether the host mounts this filesystem outside kubelet's volumes.
    pub fn is_hosts(&self, number: Number) -> bool {
        self.of(number).any(|mount| mount.role == Role::Host)
    }

    /// Whether another namespace's mount merely mirrors one that the host has.
    pub fn mirrors(&self, other: &Mount) -> Option<&HostMount> {
        self.of(other.number).find(|own| {
            let point = &own.mount.point;
            own.mount.root == other.root
                && (other
                    .point
                    .ends_with(point.strip_prefix("/").unwrap_or(point))
                    || (other.seat.is_some() && other.seat == own.mount.seat)
                    || kubelet::same_site(point, &other.point))
        })
    }

    fn bound_device(&self, reader: &Reader, bind: &HostMount, devices: &Devices) -> Option<String> {
        let mount = &bind.mount;
        let is_block = matches!(&bind.role, Role::Volume(claim) if claim.site.is_block());
        if !is_block && mount.filesystem != "devtmpfs" {
            return None;
        }
        match mount.bound_node() {
            Some((_, true)) => return None,
            Some((node, false)) if devices.at(&node).is_some() => {
                return devices.at(&node).map(|device| device.name.clone());
            }
            _ => {}
        }
        // A node that a driver made: look at the original, which is no mount point.
        let original = self.of(mount.number).find_map(|other| {
            let rest = mount.root.strip_prefix(&other.mount.root).ok()?;
            let path = other.mount.point.join(rest);
            (other.role == Role::Host && self.at(&path).is_none()).then_some((other.pid, path))
        });
        let (pid, path) = original?;
        let status = reader.optional(&reader.roots.inside(pid, &path), cached_status)?;
        Some(devices.numbered(node_number(&status)?)?.name.clone())
    }

    /// What the path of a loop device's backing file or of a swap area stands for.
    pub fn resolve(&self, reader: &Reader, path: &Path, devices: &Devices) -> Option<Backing> {
        let bind = self.at(path).and_then(|bind| bind.node.as_ref());
        let device = bind.and_then(|name| devices.get(name));
        if let Some(device) = device.or_else(|| device_at(reader, 1, path, devices)) {
            return Some(Backing::Device(device.instance()));
        }
        // A path that has lost its mount also reads as if it lay on the root filesystem.
        let mount = &self.under(path)?.mount;
        (mount.point != Path::new("/")).then_some(Backing::File(mount.number))
    }
}

fn device_at<'a>(
    reader: &Reader,
    pid: u32,
    path: &Path,
    devices: &'a Devices,
) -> Option<&'a Device> {
    devices.at(path).or_else(|| {
        let node = Some(path).filter(|path| path.starts_with("/dev"))?;
        let status = reader.optional(&reader.roots.inside(pid, node), cached_status)?;
        devices.numbered(node_number(&status)?)
    })
}
