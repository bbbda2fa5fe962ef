//! Everything that holds each device and filesystem directly.

use std::collections::HashMap;

use unmoor_proto::v1::{HoldKind, Holder};

use super::{Depth, Node};
use crate::{
    journal::Record,
    kernel::{Backing, Device, HostMount, Kind, Mirrors, Mount, Number, gives_signal, text},
    kubelet::{Role, Site},
    walk::{Findings, MAX_OF_A_KIND, Sighting},
};

/// It keeps every path open to check on it, whether or not anything uses the disk.
pub const MULTIPATHD: &str = "multipathd";

pub struct Holds<'a> {
    node: &'a Node<'a>,
    pub findings: &'a Findings,
    sightings: HashMap<Number, Vec<&'a Sighting>>,
    /// Other namespaces' copies of the host's mounts.
    copies: HashMap<Number, Vec<&'a Mount>>,
    binds: HashMap<&'a str, Vec<&'a HostMount>>,
    /// Overlays, by the name of the volume directory that a layer was given under.
    overlays: HashMap<String, Vec<Holder>>,
}

impl<'a> Holds<'a> {
    pub fn new(node: &'a Node<'a>, findings: &'a Findings, mirrors: &Mirrors) -> Self {
        let mut holds = Self {
            node,
            findings,
            sightings: HashMap::new(),
            copies: HashMap::new(),
            binds: HashMap::new(),
            overlays: HashMap::new(),
        };
        for host in &node.facts.mounts.all {
            if let Some(name) = &host.node {
                holds.binds.entry(name).or_default().push(host);
            }
            holds.add_overlay(&host.mount, || at(HoldKind::Overlay, &host.mount.point));
        }
        for sighting in &findings.sightings {
            let Sighting { number, holder, .. } = sighting;
            let is_path =
                || (node.facts.devices.numbered(*number)).is_some_and(|d| d.kind == Kind::Disk);
            match (holder.kind(), &sighting.mount) {
                (HoldKind::Overlay, Some(mount)) => holds.add_overlay(mount, || holder.clone()),
                (_, Some(mount)) if mirrors.contains(mount) => {
                    holds.copies.entry(*number).or_default().push(mount);
                }
                (HoldKind::OpenDevice, _) if holder.process == MULTIPATHD && is_path() => {}
                _ => holds.sightings.entry(*number).or_default().push(sighting),
            }
        }
        holds
    }

    fn add_overlay(&mut self, mount: &Mount, holder: impl Fn() -> Holder) {
        for site in mount.layers.iter().filter_map(|layer| Site::of(layer)) {
            self.overlays.entry(site.key).or_default().push(holder());
        }
    }

    /// What the walk found, but for mounts that will go when the host's own do.
    pub fn sighted(&self, number: Number) -> impl Iterator<Item = &'a Sighting> {
        self.sightings.get(&number).into_iter().flatten().copied()
    }

    /// The mounts that [`Self::sighted`] leaves out.
    pub fn copies(&self, number: Number) -> impl Iterator<Item = &'a Mount> {
        self.copies.get(&number).into_iter().flatten().copied()
    }

    /// The type of a filesystem that only the walk shows on a device.
    pub fn sighted_filesystem(&self, device: &Device) -> Option<String> {
        let mut found = None;
        for sighting in self.sighted(device.number) {
            match (sighting.holder.kind(), &sighting.mount) {
                (HoldKind::Mount, Some(mount)) => return Some(mount.filesystem.clone()),
                (HoldKind::OpenDevice | HoldKind::DeviceBind, _) => {}
                _ => found = Some("unknown".into()),
            }
        }
        found
    }

    /// The devices and swap areas on a device, or on files of a filesystem.
    pub fn built_on(&self, number: Number) -> Vec<Holder> {
        let facts = self.node.facts;
        let above = self.node.built_on(number).iter();
        let mut holders: Vec<_> = above.filter_map(|d| stacked(d)).collect();
        let swaps = facts.swaps.iter().filter(|(_, swap)| match swap {
            Backing::File(filesystem) => *filesystem == number,
            Backing::Device(device) => facts
                .devices
                .find(device)
                .is_some_and(|d| d.number == number),
        });
        holders.extend(swaps.map(|(path, _)| at(HoldKind::Swap, path)));
        holders
    }

    pub fn on_device(&self, device: &Device) -> Vec<Holder> {
        let node = self.node;
        let mut holders: Vec<_> = node
            .children(device)
            .iter()
            .filter_map(|d| stacked(d))
            .collect();
        // Of the host's own mounts, which can be thousands, one shows that it is in use.
        let is_brief = node.is_hosts(device) && node.depth < Depth::Everything;
        for member in node.facts.devices.members(device) {
            let mounts =
                node.facts
                    .mounts
                    .of(member.number)
                    .take(if is_brief { 1 } else { usize::MAX });
            holders.extend(mounts.filter(|host| host.node.is_none()).map(host_holder));
            holders.extend(self.sighted(member.number).map(|s| s.holder.clone()));
            holders.extend(self.built_on(member.number));
        }
        let binds = self.binds.get(&*device.name).into_iter().flatten();
        holders.extend(binds.map(|host| host_holder(host)));
        // An overlay keeps its layer's filesystem alive, whether or not the kernel shows that.
        let may_live = |record: &Record| {
            device.filesystem.is_some()
                || !(record.filesystem.is_empty() || gives_signal(&record.filesystem))
        };
        for record in (node.journal.volumes.iter()).filter(|_| !self.overlays.is_empty()) {
            if record.is_on(device) && may_live(record) {
                holders.extend(self.overlays_on(record));
            }
        }
        if device.filesystem.is_some() && holders.iter().all(is_raw) {
            holders.extend(self.kernel());
        }
        holders
    }

    /// The host's mounts of a device and binds of its node.
    pub fn host_mounts(&self, device: &Device) -> impl Iterator<Item = &'a HostMount> {
        let mounts = self.node.facts.mounts.off_site(device.number);
        let binds = self.binds.get(&*device.name).into_iter().flatten();
        mounts.map(|(_, host)| host).chain(binds.copied())
    }

    pub fn overlays_on(&self, record: &Record) -> impl Iterator<Item = Holder> {
        let found = record.keys().filter_map(|key| self.overlays.get(key));
        found.flatten().cloned()
    }

    /// For a live filesystem that nothing explains: the kernel, then the places not looked into.
    pub fn kernel(&self) -> Vec<Holder> {
        let kernel = Holder {
            detail: "an unmount may still be flushing, or an overlay, a loop device or a \
                     descriptor in flight may use it"
                .into(),
            ..Holder::default()
        };
        let unexamined = self.findings.unexamined.iter().map(|keeper| Holder {
            detail: format!("perhaps in {}", keeper.detail),
            ..keeper.clone()
        });
        let mut holders: Vec<_> = unexamined.chain([kernel]).collect();
        for holder in &mut holders {
            holder.set_kind(HoldKind::Kernel);
        }
        holders
    }
}

fn at(kind: HoldKind, path: &std::path::Path) -> Holder {
    Holder {
        kind: kind.into(),
        path: text(path),
        ..Holder::default()
    }
}

fn stacked(device: &Device) -> Option<Holder> {
    (device.kind != Kind::Partition).then(|| Holder {
        kind: HoldKind::StackedDevice.into(),
        device: device.name.clone(),
        path: device.backing_file.as_ref().map(text).unwrap_or_default(),
        detail: format!("{} {}", device.kind.name(), device.identity.map_name)
            .trim_end()
            .into(),
        ..Holder::default()
    })
}

pub fn host_holder(host: &HostMount) -> Holder {
    let point = &host.mount.point;
    match &host.role {
        Role::Volume(claim) => Holder {
            pod_uid: claim.site.pod_uid.clone(),
            ..at(HoldKind::KubeletMount, point)
        },
        _ if host.node.is_some() => at(HoldKind::DeviceBind, point),
        _ => at(HoldKind::Mount, point),
    }
}

/// Whether it holds the device itself, and not a filesystem on it.
pub fn is_raw(holder: &Holder) -> bool {
    matches!(holder.kind(), HoldKind::OpenDevice | HoldKind::DeviceBind)
}

/// Sorts holders with the most useful first, and drops repeats and excess.
pub fn ranked(mut holders: Vec<Holder>) -> Vec<Holder> {
    fn key(h: &Holder) -> impl Ord {
        (
            h.kind,
            h.pod_uid.is_empty(),
            h.pid,
            &h.path,
            &h.device,
            &h.detail,
        )
    }
    holders.sort_by(|a, b| key(a).cmp(&key(b)));
    holders.dedup();
    let kinds = holders.chunk_by(|a, b| a.kind == b.kind);
    kinds
        .flat_map(|kind| kind.iter().take(MAX_OF_A_KIND))
        .cloned()
        .collect()
}
