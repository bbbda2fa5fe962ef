//! A made-up kernel: devices, filesystems, mounts and open files, each with the volume it is of.

use std::collections::BTreeMap;

use unmoor_proto::v1::{HoldKind, Holder};

use crate::{
    kernel::{Device, Facts, HostMount, HostMounts, Mount, Number, Remote, gives_signal},
    kubelet::Metadata,
    walk::{Demand, Findings, Quota, Sighting},
};

#[derive(Clone, Default)]
pub struct Mounted {
    /// The volume whose data it keeps alive, if any.
    pub owner: Option<usize>,
    pub mount: Mount,
    pub metadata: Metadata,
    /// The process whose namespace it is in, or none for the host's.
    pub process: Option<Holder>,
    /// It is in no table any more, and lives on through `file`.
    pub is_detached: bool,
    /// Who has a file open through it. A descriptor in flight has PID 0.
    pub file: Option<Holder>,
}

#[derive(Default)]
pub struct Kernel {
    pub devices: Vec<Device>,
    pub mounts: Vec<Mounted>,
    pub open_devices: Vec<(Number, Holder)>,
    /// The generation of each NFS and FUSE filesystem.
    generations: BTreeMap<Number, u64>,
    counter: u64,
}

impl Kernel {
    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Like Linux, it takes the lowest free ID. Returns that.
    pub fn mount(&mut self, mut new: Mounted) -> u64 {
        let is_free = |id: &u64| self.mounts.iter().all(|m| m.mount.id != *id);
        let id = (1..1000).find(is_free).unwrap();
        new.mount.id = id;
        let number = new.mount.number;
        if !self.is_alive(number) && number.is_anonymous() && gives_signal(&new.mount.filesystem) {
            let generation = self.next();
            self.generations.insert(number, generation);
        }
        self.mounts.push(new);
        id
    }

    pub fn is_alive(&self, number: Number) -> bool {
        self.mounts.iter().any(|m| m.mount.number == number)
    }

    fn hosts(&self) -> impl Iterator<Item = &Mounted> {
        self.mounts
            .iter()
            .filter(|m| m.process.is_none() && !m.is_detached)
    }

    pub fn facts(&self) -> Facts {
        let devices = self.devices.iter().map(|device| {
            let mounts = self
                .mounts
                .iter()
                .filter(|m| m.mount.number == device.number);
            let mut shown = mounts.filter(|m| {
                gives_signal(&m.mount.filesystem) || (m.process.is_none() && !m.is_detached)
            });
            Device {
                filesystem: shown.next().map(|m| m.mount.filesystem.clone()),
                ..device.clone()
            }
        });
        let mounts = self.hosts().map(|m| HostMount {
            mount: m.mount.clone(),
            metadata: m.metadata.clone(),
            ..HostMount::default()
        });
        let remote = self
            .generations
            .iter()
            .filter(|(number, _)| self.is_alive(**number));
        let remote = remote.map(|(&number, &generation)| {
            let server = Some(crate::kernel::Server::Connected);
            (
                number,
                Remote {
                    number,
                    generation,
                    server,
                },
            )
        });
        Facts {
            boot_id: "boot".into(),
            devices: devices.collect(),
            mounts: HostMounts::new(mounts.collect()),
            remote: remote.collect(),
            ..Facts::default()
        }
    }

    /// What a walk would find. Every host mount has a copy under `/host` in a monitoring pod.
    pub fn walk(&self, demand: &Demand) -> Findings {
        let copies = self.hosts().map(|m| {
            let mut copy = m.clone();
            copy.mount.id += 1000;
            copy.mount.point = format!("/host{}", m.mount.point.display()).into();
            copy.process = Some(process("monitor", 2, "monitoring"));
            copy.file = None;
            copy
        });
        let (mut quota, mut sightings) = (Quota::default(), Vec::new());
        for mounted in copies.chain(self.mounts.iter().cloned()) {
            let Mounted {
                mount,
                process,
                is_detached,
                file,
                ..
            } = mounted;
            let number = mount.number;
            if let Some(holder) = file.filter(|holder| holder.pid != 0) {
                sightings.push(Sighting {
                    number,
                    holder: Holder {
                        kind: HoldKind::OpenFile.into(),
                        ..holder
                    },
                    via: Some(mount.id),
                    detached: is_detached,
                    mount: None,
                });
            }
            let Some(mut holder) = process.filter(|_| !is_detached) else {
                continue;
            };
            holder.set_kind(HoldKind::Mount);
            holder.path = mount.point.display().to_string();
            if quota.admits_mount(&demand.landmarks, &holder, &mount) {
                let mount = Some(Box::new(mount));
                sightings.push(Sighting {
                    number,
                    holder,
                    mount,
                    ..Sighting::default()
                });
            }
        }
        sightings.extend(self.open_devices.iter().map(|(number, holder)| Sighting {
            number: *number,
            holder: Holder {
                kind: HoldKind::OpenDevice.into(),
                ..holder.clone()
            },
            ..Sighting::default()
        }));
        sightings.retain(|sighting| demand.numbers.contains(&sighting.number));
        Findings {
            sightings,
            ..Findings::default()
        }
    }
}

pub fn process(name: &str, pid: u32, pod: &str) -> Holder {
    Holder {
        process: name.into(),
        pid,
        pod_uid: pod.into(),
        ..Holder::default()
    }
}
