//! The state of each block device.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use unmoor_proto::v1::{Disk, HoldKind, Holder, UseState};

use super::{
    Depth, Node, State,
    holds::{Holds, is_raw, ranked},
};
use crate::kernel::{Backlog, Device, Devices, Health, Kind, text};

/// The most mount points that are listed for one of the host's own disks.
const MAX_HOST_MOUNTS: usize = 3;

struct Disks<'a, 'b> {
    node: &'b Node<'a>,
    holds: &'b Holds<'b>,
    direct: HashMap<&'a str, Vec<Holder>>,
    /// Loop devices on a lazily unmounted bind, of which sysfs tells only the size.
    adrift: Vec<&'a Device>,
}

pub fn all<'a>(node: &Node<'a>, holds: &Holds<'_>) -> BTreeMap<&'a str, Disk> {
    let devices = &node.facts.devices;
    let direct = devices
        .iter()
        .map(|d| (&*d.name, ranked(holds.on_device(d))));
    let is_adrift =
        |d: &&Device| d.backing.is_none() && d.backing_file.as_deref() == Some(Path::new("/"));
    let disks = Disks {
        node,
        holds,
        direct: direct.collect(),
        adrift: devices.iter().filter(is_adrift).collect(),
    };
    devices.iter().map(|d| (&*d.name, disks.disk(d))).collect()
}

impl<'a> Disks<'a, '_> {
    fn disk(&self, device: &'a Device) -> Disk {
        let node = self.node;
        let State { state, detail } = self.state(device);
        let filesystem = (device.filesystem.clone())
            .or_else(|| self.holds.sighted_filesystem(device))
            .unwrap_or_default();
        // Snaps and system images stay mounted out of the host's sight, and cannot be written to.
        let is_image = device.kind == Kind::Loop && matches!(&*filesystem, "squashfs" | "erofs");
        let is_stray = !node.is_hosts(device) && !node.is_volumes(device);
        let is_unclaimed = is_stray && self.may_be_half_published(device, state);
        let would_puzzle = is_unclaimed || (is_stray && !filesystem.is_empty());
        let host_owned =
            node.is_hosts(device) || (would_puzzle && (is_image || self.is_outer_hosts(device)));
        let mut holders = Vec::new();
        if !host_owned || node.depth == Depth::Everything {
            for above in node.with_all_above([device]) {
                holders.extend_from_slice(&self.direct[&*above.name]);
            }
        }
        let host_mounts = self.holds.host_mounts(device).filter(|_| host_owned);
        let host_mounts = host_mounts.take(MAX_HOST_MOUNTS);
        Disk {
            name: device.name.clone(),
            device_number: device.number.to_string(),
            sequence: device.sequence,
            size_bytes: device.size_bytes,
            kind: device.kind.name().into(),
            transport: device.transport.into(),
            identity: Some(device.identity.clone()),
            state: state.into(),
            detail,
            filesystem,
            host_owned,
            parents: device.parents.clone(),
            holders: ranked(holders),
            unclaimed: is_unclaimed && !host_owned,
            host_mounts: host_mounts.map(|host| text(&host.mount.point)).collect(),
        }
    }

    /// A device is as busy as the busiest thing on it, so a stack with nothing on top is idle.
    fn state(&self, device: &'a Device) -> State {
        let trouble = match health(&self.node.facts.devices, device) {
            Health::Vanished => return State::new(UseState::Dead, "the device has gone"),
            Health::Dead(why) => return State::new(UseState::Dead, why),
            Health::Impaired(why) => why,
            Health::Live => String::new(),
        };
        // Whatever is built on a file ends with the filesystem.
        let children = self.node.children(device).iter();
        let children = children.filter(|child| !child.is_on_file());
        let above = children.map(|child| self.state(child));
        let mut state = above.fold(self.own_state(device), State::graver);
        if !trouble.is_empty() && matches!(state.state, UseState::Idle | UseState::InUse) {
            state.detail = trouble;
        }
        state
    }

    fn own_state(&self, device: &Device) -> State {
        let holders = &self.direct[&*device.name];
        let children = self.node.children(device);
        if device.shut_down && !holders.iter().any(is_raw) {
            let filesystem = device.filesystem.as_deref().unwrap_or_default();
            let detail = format!("its {filesystem} filesystem has shut down");
            return State::new(UseState::Dead, detail);
        }
        if device.filesystem.is_some()
            || holders.iter().any(|h| h.kind() != HoldKind::StackedDevice)
            || children.iter().any(|child| child.is_on_file())
        {
            return State::new(UseState::InUse, "");
        }
        let is_top = children.iter().all(|child| child.kind == Kind::Partition);
        if device.backlog == Backlog::Held || (device.backlog == Backlog::InFlight && is_top) {
            let detail = format!("{} may have data left to write", device.name);
            return State::new(UseState::InUse, detail);
        }
        let mut adrift = self.adrift.iter();
        match adrift.find(|l| l.size_bytes == device.size_bytes && l.name != device.name) {
            Some(twin) => {
                let detail = format!("{} has its size, and may be built on it", twin.name);
                State::new(UseState::Unknown, detail)
            }
            None => State::new(UseState::Idle, ""),
        }
    }

    /// Whether a stray looks like what a driver sets up before kubelet mounts: a login or an open
    /// LUKS map. Under a pool, an array or a replica it does not.
    fn may_be_half_published(&self, device: &'a Device, state: UseState) -> bool {
        let is_candidate = match device.kind {
            Kind::Disk => device.transport.is_network() && device.size_bytes > 0,
            Kind::Crypt => state == UseState::Idle,
            _ => false,
        };
        let is_plain = |above: &&Device| {
            matches!(above.kind, Kind::Partition | Kind::Multipath | Kind::Crypt)
                && !self.node.is_volumes(above)
        };
        is_candidate
            && state != UseState::Dead
            && self.node.with_all_above([device])[1..].iter().all(is_plain)
    }

    /// In a node that is a container, what none of its own processes holds is the outer host's.
    fn is_outer_hosts(&self, device: &'a Device) -> bool {
        let node = self.node;
        let kernel_wide = [HoldKind::Kernel, HoldKind::StackedDevice, HoldKind::Swap];
        let is_inner = |holder: &Holder| !kernel_wide.contains(&holder.kind());
        let is_held_inside = |above: &&Device| self.direct[&*above.name].iter().any(is_inner);
        node.facts.is_container
            && self.holds.findings.problems.is_empty()
            && node.rules.host_devices.decide(&device.name) != Some(false)
            && !node.with_all_above([device]).iter().any(is_held_inside)
    }
}

/// A stacked device is dead only when everything under it is: writes to the rest still arrive.
fn health(devices: &Devices, device: &Device) -> Health {
    if matches!(device.health, Health::Dead(_) | Health::Vanished) {
        return device.health.clone();
    }
    let is_dead = |d: &&Device| matches!(health(devices, d), Health::Dead(_) | Health::Vanished);
    let dead: Vec<_> = devices
        .parents(device)
        .filter(is_dead)
        .map(|d| &*d.name)
        .collect();
    let told = format!("gone or offline under it: {}", dead.join(", "));
    match dead.len() {
        0 => device.health.clone(),
        count if count == device.parents.len() => Health::Dead(told),
        _ => Health::Impaired(told),
    }
}
