//! The host's mounts, each tied to its device and to what kubelet meant by it.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Backing, Device, Devices, Mount, Namespace, Number, Reader, mountinfo};
use crate::{
    kubelet::{self, Metadata, Role, Site},
    reader::{cached_status, node_number},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostMount {
    #[serde(flatten)]
    pub mount: Mount,
    /// The process through which it was read.
    #[serde(skip)]
    pub pid: u32,
    #[serde(rename = "vol_data")]
    pub metadata: Metadata,
    /// Worked out by [`HostMounts::new`].
    #[serde(skip)]
    pub role: Role,
    /// The block device whose node this is a bind of.
    pub node: Option<String>,
}

/// The mounts of the host's namespaces, oldest first.
#[derive(Clone, Debug, Default)]
pub struct HostMounts {
    pub all: Vec<HostMount>,
    by_point: HashMap<PathBuf, usize>,
    by_number: HashMap<Number, Vec<usize>>,
    /// The same, without the mounts at kubelet's sites.
    off_site: HashMap<Number, Vec<usize>>,
    hosts: HashSet<Number>,
    inline: HashSet<Number>,
    system: HashSet<Number>,
}

/// The mounts whose `vol_data.json` named a persistent volume in the last pass, by their IDs.
#[derive(Default)]
pub struct Described(HashMap<u64, (Mount, Metadata)>);

impl Described {
    /// Moves a mount's metadata here from `earlier`, or else reads it.
    fn metadata(
        &mut self,
        earlier: &mut Self,
        mount: &Mount,
        read: impl FnOnce() -> Metadata,
    ) -> Metadata {
        let known = earlier.0.remove(&mount.id);
        let known = known.filter(|(before, _)| before == mount);
        let (mount, metadata) = known.unwrap_or_else(|| (mount.clone(), read()));
        if !metadata.volume_handle.is_empty() && !metadata.is_inline() {
            self.0.insert(mount.id, (mount, metadata.clone()));
        }
        metadata
    }
}

impl HostMounts {
    /// Indexes the mounts, and gives each its role.
    pub fn new(all: Vec<HostMount>) -> Self {
        let sites = all.iter().map(|host| Site::of(&host.mount.point)).collect();
        Self::at_sites(all, sites)
    }

    fn at_sites(all: Vec<HostMount>, sites: Vec<Option<Site>>) -> Self {
        let mut mounts = Self::default();
        let roots: HashSet<_> = sites.iter().flatten().map(|s| s.root.clone()).collect();
        let points = all.iter().map(|host| host.mount.point.clone());
        mounts.by_point = points.zip(0..).collect();
        for (index, (mut host, site)) in all.into_iter().zip(sites).enumerate() {
            let Mount { point, number, .. } = &host.mount;
            host.role = match site {
                Some(site) if mounts.is_nested(point, &site) => Role::Kubelet,
                Some(site) => Role::at(site, &host.metadata),
                None if kubelet::is_in_folders(point, &roots) => Role::Kubelet,
                None => Role::Host,
            };
            mounts.by_number.entry(*number).or_default().push(index);
            if host.role.site().is_none() {
                mounts.off_site.entry(*number).or_default().push(index);
            }
            match host.role {
                Role::Host => mounts.hosts.insert(*number),
                Role::Inline(_) => mounts.inline.insert(*number),
                _ => false,
            };
            mounts.all.push(host);
        }
        let system = roots.iter().map(PathBuf::as_path).chain([Path::new("/")]);
        let system = system.filter_map(|path| Some(mounts.under(path)?.mount.number));
        mounts.system = system.collect();
        mounts
    }

    /// Some drivers mount one level below their site. Anything mounted inside a mounted site is the
    /// workload's.
    fn is_nested(&self, point: &Path, site: &Site) -> bool {
        let outer = point.ancestors().skip(1);
        let mut outer = outer.take_while(|path| path.starts_with(&site.directory));
        outer.any(|path| self.by_point.contains_key(path))
    }

    /// Reads the tables, and tells whether they were within the limit.
    pub fn read(
        reader: &mut Reader,
        namespaces: &[Namespace],
        devices: &Devices,
        described: &mut Described,
        warnings: &mut Vec<String>,
    ) -> (Self, bool) {
        let (mut all, mut sites) = (Vec::<HostMount>::new(), Vec::new());
        let mut earlier = std::mem::take(described);
        let mut whole = true;
        for &Namespace { pid, .. } in namespaces {
            let mut table = Vec::new();
            let read = |path: &Path| mountinfo::read(File::open(path)?, |_| true, &mut table);
            let path = reader.roots.process(pid).join("mountinfo");
            whole &= reader.required(&path, read) != Some(false);
            if table.is_empty() && pid == 1 && reader.problems.is_empty() {
                reader
                    .problems
                    .push("the host's mount table is empty".into());
            }
            for mount in table.iter_mut().filter(|m| m.filesystem == "btrfs") {
                let device = device_at(reader, pid, &mount.source, devices);
                // A device that vanished unseen has no number, and will take this mount's.
                let number = device.map(|d| d.number).filter(|n| *n != Number::default());
                mount.number = number.unwrap_or(mount.number);
            }
            // Kubelet's namespace repeats most of PID 1's.
            let known: HashSet<_> = all.iter().map(|host| host.mount.place()).collect();
            table.retain(|mount| !known.contains(&mount.place()));
            all.reserve(table.len());
            for mount in table {
                let site = Site::of(&mount.point);
                let file = site.as_ref().and_then(|site| site.metadata.as_ref());
                let metadata = file.map(|file| {
                    let read = || Metadata::read(reader, pid, file, warnings);
                    described.metadata(&mut earlier, &mount, read)
                });
                sites.push(site);
                all.push(HostMount {
                    metadata: metadata.unwrap_or_default(),
                    mount,
                    pid,
                    ..HostMount::default()
                });
            }
        }
        let mut mounts = Self::at_sites(all, sites);
        for index in 0..mounts.all.len() {
            mounts.all[index].node = mounts.bound_device(reader, &mounts.all[index], devices);
        }
        (mounts, whole)
    }

    pub fn at(&self, point: &Path) -> Option<&HostMount> {
        self.by_point.get(point).map(|&index| &self.all[index])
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

    /// Those of them that are not at one of kubelet's sites, each with its index.
    pub fn off_site(&self, number: Number) -> impl Iterator<Item = (usize, &HostMount)> {
        let indexes = self.off_site.get(&number).into_iter().flatten();
        indexes.map(|&index| (index, &self.all[index]))
    }

    /// Whether the host mounts this filesystem outside kubelet's folders.
    pub fn is_hosts(&self, number: Number) -> bool {
        self.hosts.contains(&number)
    }

    /// Whether an inline volume is mounted from this filesystem.
    pub fn is_inline(&self, number: Number) -> bool {
        self.inline.contains(&number)
    }

    /// Whether `/` or kubelet's directory is on this filesystem.
    pub fn is_system(&self, number: Number) -> bool {
        self.system.contains(&number)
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
        let original = self.off_site(mount.number).find_map(|(_, other)| {
            let rest = mount.root.strip_prefix(&other.mount.root).ok()?;
            let path = other.mount.point.join(rest);
            self.at(&path).is_none().then_some((other.pid, path))
        });
        let (pid, path) = original?;
        Some(devices.numbered(node_at(reader, pid, &path)?)?.name.clone())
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
        devices.numbered(node_at(reader, pid, node)?)
    })
}

/// The block device that `path` is a node for, as process `pid` sees it.
fn node_at(reader: &Reader, pid: u32, path: &Path) -> Option<Number> {
    node_number(&reader.optional(&reader.roots.inside(pid, path), cached_status)?)
}
