//! The life of one made-up volume, step by step.

use proptest::{collection::vec, prelude::*, sample::select};
use unmoor_proto::v1::Transport;

use super::kernel::{Kernel, Mounted, process};
use crate::{
    assess::MULTIPATHD,
    kernel::{Device, Kind, Mount, Number},
    kubelet::Metadata,
};

pub const ROOT: Number = Number(254, 0);
pub const EXPORT: Number = Number(0, 50);
const KUBELET: &str = "/var/lib/kubelet";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Disk(Transport, &'static str),
    /// A folder of the NFS export that all such volumes share.
    Export,
    /// A filesystem of its own with no disk.
    Remote(&'static str),
    /// A folder of the root disk.
    Directory,
}

/// Where the driver mounts it first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Pod,
    Staging,
    BelowStaging,
    Plugins,
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Leak {
    HostBind,
    Container,
    ContainerSubfolder,
    /// A file stays open through kubelet's mount, which is unmounted lazily.
    File,
    /// The same through a container's mount.
    ContainerFile,
    InFlight,
    OpenDevice(usize),
    SubPath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Attach,
    MountFirst,
    Publish,
    Leak,
    Unpublish,
    UnmountFirst,
    Mend,
    Detach,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub storage: Storage,
    layers: Vec<Kind>,
    layout: Layout,
    leak: Option<Leak>,
    /// The driver's profile says that its own mount stays, and it does.
    pub stays: bool,
}

impl Plan {
    /// A folder of the export, as the NFS driver mounts it.
    pub fn export(leaks: bool) -> Self {
        Self {
            storage: Storage::Export,
            layers: Vec::new(),
            layout: Layout::Pod,
            leak: leaks.then_some(Leak::ContainerFile),
            stays: false,
        }
    }
}

pub fn plan() -> impl Strategy<Value = Plan> {
    use {Kind::*, Layout::*, Leak::*, Storage::*};
    let storage = select(vec![
        Storage::Disk(Transport::Virtio, "ext4"),
        Storage::Disk(Transport::Iscsi, "xfs"),
        Storage::Disk(Transport::Scsi, "vfat"),
        Export,
        Export,
        Export,
        Remote("fuse.bucket"),
        Remote("cifs"),
        Directory,
    ]);
    // A stacked `Disk` is what DRBD looks like.
    let layers = vec(
        select(vec![Partition, Crypt, Lvm, Multipath, Md, Kind::Disk]),
        0..4,
    );
    let layout = select(vec![Pod, Staging, BelowStaging, Plugins, Outside]);
    let leaks = [
        HostBind,
        Container,
        ContainerSubfolder,
        File,
        ContainerFile,
        InFlight,
        SubPath,
    ];
    let leak = prop_oneof![4 => select(leaks.to_vec()), 1 => (0..4_usize).prop_map(OpenDevice)];
    let parts = (
        storage,
        layers,
        layout,
        prop::option::weighted(0.7, leak),
        any::<bool>(),
    );
    parts.prop_map(|(storage, layers, layout, leak, stays)| {
        let stays = stays && matches!(layout, Plugins | Outside);
        let is_own = !stays && !matches!(storage, Export | Directory);
        // Without the leaks that docs/agent.md says cannot be seen.
        let leak = leak.filter(|leak| match (leak, storage) {
            (OpenDevice(_), _) => is_own && matches!(storage, Storage::Disk(..)),
            (InFlight, Storage::Disk(_, kind) | Remote(kind)) => {
                is_own && crate::kernel::gives_signal(kind)
            }
            (InFlight, _) => false,
            (ContainerFile, _) => !stays && storage != Directory,
            _ => true,
        });
        Plan {
            storage,
            layers,
            layout,
            leak,
            stays,
        }
    })
}

pub struct Volume {
    pub plan: Plan,
    index: usize,
    /// Its devices, from the bottom up.
    devices: Vec<Number>,
    first: Option<u64>,
    published: Vec<u64>,
    leaked: Option<u64>,
    is_leaking: bool,
}

impl Volume {
    pub fn new(index: usize, plan: Plan) -> Self {
        Self {
            plan,
            index,
            devices: Vec::new(),
            first: None,
            published: Vec::new(),
            leaked: None,
            is_leaking: false,
        }
    }

    pub fn handle(&self) -> String {
        format!("vol-{}", self.index)
    }

    /// Whether anything but a mount that stays by design keeps its data in use.
    pub fn is_live(&self, kernel: &Kernel) -> bool {
        self.is_leaking || kernel.mounts.iter().any(|m| m.owner == Some(self.index))
    }

    /// Whether a file is open on the shared export through a mount that is in no table.
    pub fn is_vague(&self) -> bool {
        let Plan { storage, leak, .. } = self.plan;
        self.is_leaking
            && storage == Storage::Export
            && matches!(leak, Some(Leak::ContainerFile | Leak::File))
    }

    pub fn take(&mut self, step: Step, kernel: &mut Kernel) {
        let unmount = |kernel: &mut Kernel, id: u64| {
            kernel.mounts.retain_mut(|m| {
                m.is_detached |= m.mount.id == id;
                !m.is_detached || m.file.is_some()
            });
        };
        match step {
            Step::Attach => self.attach(kernel),
            Step::MountFirst => self.mount_first(kernel),
            Step::Publish => {
                let index = self.index;
                let site = self.site(format!(
                    "pods/pod-{index}/volumes/kubernetes.io~csi/pv-{index}/mount"
                ));
                let app = Some(process("app", self.pid(), &format!("pod-{index}")));
                let container = Mounted {
                    process: app.clone(),
                    file: app,
                    ..self.at("/data")
                };
                self.published = vec![kernel.mount(site), kernel.mount(container)];
            }
            Step::Leak => self.leak(kernel),
            Step::Unpublish => {
                kernel.mounts.retain(|m| m.mount.id != self.published[1]);
                unmount(kernel, self.published[0]);
                // Removing the mount point detaches its copies in other namespaces.
                if self.plan.leak == Some(Leak::ContainerFile) {
                    self.leaked.into_iter().for_each(|id| unmount(kernel, id));
                }
            }
            Step::UnmountFirst => {
                if let Some(id) = self.first.filter(|_| !self.plan.stays) {
                    unmount(kernel, id);
                }
            }
            Step::Mend => {
                kernel.mounts.retain(|m| Some(m.mount.id) != self.leaked);
                kernel
                    .open_devices
                    .retain(|(_, holder)| holder.pid != self.pid() + 1);
                self.is_leaking = false;
            }
            Step::Detach if self.plan.stays => {}
            Step::Detach => kernel.devices.retain(|d| !self.devices.contains(&d.number)),
        }
    }

    /// Its workload's. The next is that of the process that it leaks to.
    pub fn pid(&self) -> u32 {
        100 + 10 * u32::try_from(self.index).unwrap()
    }

    fn attach(&mut self, kernel: &mut Kernel) {
        let Storage::Disk(transport, _) = self.plan.storage else {
            return;
        };
        let mut parents = Vec::new();
        for (level, &kind) in (0..).zip([Kind::Disk].iter().chain(&self.plan.layers)) {
            let (name, number) = (
                format!("sd{}x{level}", self.index),
                Number(8, self.pid() + level),
            );
            let below = std::mem::replace(&mut parents, vec![name.clone()]);
            if kind == Kind::Multipath && level == 1 {
                kernel
                    .open_devices
                    .push((self.devices[0], process(MULTIPATHD, 3, "")));
            }
            let generation = kernel.next();
            kernel.devices.push(Device {
                name,
                number,
                generation,
                size_bytes: 1 << 20,
                kind,
                transport: if level == 0 {
                    transport
                } else {
                    Transport::Virtual
                },
                parents: below,
                ..Device::default()
            });
            self.devices.push(number);
        }
    }

    fn mount_first(&mut self, kernel: &mut Kernel) {
        let index = self.index;
        let staging = format!(
            "plugins/kubernetes.io/csi/{}/hash{index}/globalmount",
            self.driver()
        );
        let mut first = match self.plan.layout {
            Layout::Pod => return,
            Layout::Staging => self.site(staging),
            Layout::BelowStaging => self.site(format!("{staging}/{}", self.handle())),
            Layout::Plugins => self.at(&format!("{KUBELET}/plugins/array.example/mounts/{index}")),
            Layout::Outside => self.at(&format!("/var/lib/array/{index}")),
        };
        first.owner = first.owner.filter(|_| !self.plan.stays);
        self.first = Some(kernel.mount(first));
    }

    fn leak(&mut self, kernel: &mut Kernel) {
        let Some(leak) = self.plan.leak else { return };
        self.is_leaking = true;
        let (index, shipper) = (self.index, process("shipper", self.pid() + 1, "logging"));
        let contained = |point| Mounted {
            process: Some(shipper.clone()),
            ..self.at(point)
        };
        let mounted = match leak {
            Leak::HostBind => self.at(&format!("/mnt/backup{index}")),
            Leak::Container => contained("/logs"),
            Leak::ContainerSubfolder => subfolder(contained("/logs")),
            Leak::ContainerFile => Mounted {
                file: Some(shipper.clone()),
                ..contained("/")
            },
            Leak::SubPath => subfolder(self.at(&format!(
                "{KUBELET}/pods/pod-{index}/volume-subpaths/pv-{index}/app/0"
            ))),
            Leak::OpenDevice(level) => {
                let number = self.devices[level % self.devices.len()];
                return kernel.open_devices.push((number, shipper));
            }
            Leak::File | Leak::InFlight => {
                self.leaked = Some(self.published[0]);
                let site = kernel
                    .mounts
                    .iter_mut()
                    .find(|m| Some(m.mount.id) == self.leaked);
                site.unwrap().file = Some(if leak == Leak::File {
                    shipper
                } else {
                    process("", 0, "")
                });
                return;
            }
        };
        self.leaked = Some(kernel.mount(mounted));
    }

    fn driver(&self) -> &'static str {
        if self.plan.stays {
            "stays.example"
        } else {
            "csi.example"
        }
    }

    fn site(&self, path: impl AsRef<str>) -> Mounted {
        let metadata = Metadata {
            driver_name: self.driver().into(),
            volume_handle: self.handle(),
            ..Metadata::default()
        };
        Mounted {
            metadata,
            ..self.at(&format!("{KUBELET}/{}", path.as_ref()))
        }
    }

    /// A mount of the whole volume in the host.
    fn at(&self, point: &str) -> Mounted {
        let index = self.index;
        let (number, filesystem, root, source) = match self.plan.storage {
            Storage::Disk(_, kind) => (
                self.devices[self.devices.len() - 1],
                kind,
                "/".into(),
                "/dev/top".into(),
            ),
            Storage::Export => (
                EXPORT,
                "nfs4",
                "/".into(),
                format!("10.0.0.1:/export/{index}"),
            ),
            Storage::Remote(kind) => (
                Number(0, self.pid()),
                kind,
                "/".into(),
                format!("//server/{index}"),
            ),
            Storage::Directory => (ROOT, "ext4", format!("/srv/{index}"), "/dev/vda".into()),
        };
        let mount = Mount {
            number,
            root: root.into(),
            point: point.into(),
            filesystem: filesystem.into(),
            source: source.into(),
            ..Mount::default()
        };
        Mounted {
            owner: Some(index),
            mount,
            ..Mounted::default()
        }
    }
}

fn subfolder(mut mounted: Mounted) -> Mounted {
    let mount = &mut mounted.mount;
    let path = if mount.number == EXPORT {
        &mut mount.source
    } else {
        &mut mount.root
    };
    path.push("logs");
    mounted
}
