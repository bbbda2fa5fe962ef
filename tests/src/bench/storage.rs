//! Real disks, mounts and containers on a node, laid out as kubelet would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use serde_json::json;

use super::Scale;
use crate::{
    host::uuid,
    loops::{LoopDevice, LoopRange},
    node::{
        DRIVER, Guest, Holder, Node,
        guest::{KUBELET_ROOT, bind},
        kubelet::make_mount_point,
        volume::global_mount,
    },
};

const DISKS_IN_A_RANGE: usize = 100;

/// An ext4 disk, staged and bound into a pod.
pub struct Mounted {
    /// Its PersistentVolume's name, and its handle.
    pub name: String,
    pub disk: LoopDevice,
    /// The pod's, then the global one.
    points: [PathBuf; 2],
}

impl Mounted {
    pub fn new(guest: &Guest, loops: &LoopRange) -> Result<Self> {
        Self::on(guest, loops.ext4()?)
    }

    pub fn on(guest: &Guest, disk: LoopDevice) -> Result<Self> {
        let name = format!("pvc-{}", uuid());
        let own = pod_directory().join(format!("kubernetes.io~csi/{name}/mount"));
        let global = global_mount(&name);
        let mut data = json!({ "driverName": DRIVER, "volumeHandle": name });
        guest.inside(|| {
            make_mount_point(&global, &data)?;
            mount_new(&disk.path(), &global, "ext4")?;
            data["specVolID"] = name.as_str().into();
            data["volumeLifecycleMode"] = "Persistent".into();
            make_mount_point(&own, &data)?;
            bind(&global, &own)
        })?;
        let points = [own, global];
        Ok(Self { name, disk, points })
    }

    /// Where its pod has it.
    pub fn published(&self) -> &Path {
        &self.points[0]
    }

    /// The folder in which kubelet binds its subPaths for a container.
    pub fn subpaths(&self) -> Result<PathBuf> {
        let pod = self.published().ancestors().nth(4).context("no pod")?;
        Ok(pod.join(format!("volume-subpaths/{}/app", self.name)))
    }

    pub fn unmount(&self, guest: &Guest) -> Result<()> {
        guest.inside(|| {
            self.points.iter().try_for_each(|point| {
                umount(point)?;
                Ok(fs::remove_dir_all(point.parent().context("no parent")?)?)
            })
        })
    }
}

/// What a node has, besides the few mounts that it boots with.
#[derive(Clone, Copy)]
pub struct Load {
    pub disks: u32,
    /// Two for each disk. The rest are pods' projected volumes.
    pub mounts: u32,
    /// Each is a process in a mount namespace of its own, which has one of the volumes.
    pub containers: u32,
}

/// A running node under a [`Load`].
pub struct Loaded {
    // In the order in which they must go.
    pub containers: Vec<Holder>,
    pub node: Node,
    pub volumes: Vec<Mounted>,
}

impl Loaded {
    pub fn boot(node: Node, load: Load, scale: Scale, log: &Path) -> Result<Self> {
        node.boot()?;
        let mut loaded = Self {
            containers: Vec::new(),
            node,
            volumes: Vec::new(),
        };
        let guest = loaded.node.guest()?;
        let (disks, mut loops) = (scale.of(load.disks), guest.loops.clone());
        for index in 1..=disks {
            loaded.volumes.push(Mounted::new(&guest, &loops)?);
            if index % DISKS_IN_A_RANGE == 0 {
                loops = LoopRange::claim()?;
            }
        }
        for volume in loaded
            .volumes
            .iter()
            .cycle()
            .take(scale.of(load.containers))
        {
            let container = guest.hold(&volume.points[0], "app", log)?;
            loaded.containers.push(container);
        }
        guest
            .inside(|| (2 * disks..scale.of(load.mounts)).try_for_each(|_| project().map(drop)))?;
        Ok(loaded)
    }

    pub fn wait_journalled(&self) -> Result<()> {
        let names: Vec<_> = self.volumes.iter().map(|volume| &volume.name).collect();
        self.node.wait_journalled(&names)
    }
}

/// Mounts a new pod's token volume, and returns where. For a thread inside a node.
pub fn project() -> Result<PathBuf> {
    let point = pod_directory().join("kubernetes.io~projected/kube-api-access");
    fs::create_dir_all(&point)?;
    mount_new(Path::new("tmpfs"), &point, "tmpfs")?;
    Ok(point)
}

fn mount_new(source: &Path, point: &Path, filesystem: &str) -> Result<()> {
    let (flags, options) = (MsFlags::empty(), None::<&str>);
    mount(Some(source), point, Some(filesystem), flags, options)
        .with_context(|| format!("mounting {}", point.display()))
}

fn pod_directory() -> PathBuf {
    Path::new(KUBELET_ROOT).join(format!("pods/{}/volumes", uuid()))
}
