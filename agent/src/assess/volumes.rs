//! The state of each volume.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use unmoor_proto::v1::{Disk, FilesystemId, GuestVolume, HoldKind, Holder, UseState};

use super::{
    Node, State,
    holds::{Holds, host_holder, is_raw, ranked},
    trees::Share,
};
use crate::{
    journal::{Record, Tree},
    kernel::{Backlog, Device, Server, gives_signal, is_fuse, text},
    walk::{Demand, MAX_OF_A_KIND},
};

pub struct Volumes<'a, 'b> {
    node: &'b Node<'a>,
    holds: &'b Holds<'b>,
    demand: &'b Demand,
    disks: &'b BTreeMap<&'a str, Disk>,
    /// The volumes that kubelet has mounted from each device.
    mounted_from: HashMap<&'a str, Vec<&'a Record>>,
}

impl<'a, 'b> Volumes<'a, 'b> {
    pub fn new(
        node: &'b Node<'a>,
        holds: &'b Holds<'b>,
        demand: &'b Demand,
        disks: &'b BTreeMap<&'a str, Disk>,
    ) -> Self {
        let mut mounted_from = HashMap::<_, Vec<_>>::new();
        for record in node.journal.volumes.iter().filter(|r| !r.is_let_go()) {
            for top in record.tops(node.facts) {
                mounted_from.entry(&*top.name).or_default().push(record);
            }
        }
        Self {
            node,
            holds,
            demand,
            disks,
            mounted_from,
        }
    }

    /// Nothing, if the volume has left no trace.
    pub fn assess(&self, record: &'a Record, shares: &[Share<'_>]) -> Option<GuestVolume> {
        let facts = self.node.facts;
        let devices = self.node.disks_of(record);
        let own: Vec<_> = devices.iter().map(|d| &self.disks[&*d.name]).collect();
        // A dead path of a map that has others is no part of its state.
        let is_bypassed = |device: &Device, disk: &Disk| {
            let is_alive = |child: &&Device| self.disks[&*child.name].state() != UseState::Dead;
            disk.state() == UseState::Dead && self.node.children(device).iter().any(is_alive)
        };
        let parts = devices
            .iter()
            .zip(&own)
            .filter(|(d, disk)| !is_bypassed(d, disk));
        let parts = parts.map(|(_, disk)| State::new(disk.state(), &*disk.detail));
        let held = || {
            shares
                .iter()
                .filter(|s| !(s.holders.is_empty() && s.first.is_empty()))
        };
        // The lowest disk comes first, and tells the cause.
        let parts = parts.chain(held().map(|share| self.tree_state(share.tree)));
        let mounted = (!record.is_let_go()).then(|| State::new(UseState::InUse, ""));
        let State { state, mut detail } = parts.reduce(State::graver).or(mounted)?;
        let filesystem = &record.filesystem;
        if state == UseState::Idle && !filesystem.is_empty() && !gives_signal(filesystem) {
            detail = format!(
                "{filesystem} gives no kernel signal: judged by mounts and open files alone"
            );
        }

        let neighbours = self.neighbours(record);
        let mut holders: Vec<_> = own.iter().flat_map(|disk| disk.holders.clone()).collect();
        self.drop_neighbours(&mut holders, record, &neighbours);
        holders.extend(
            held()
                .flat_map(|s| s.holders.iter().chain(&s.first))
                .cloned(),
        );
        let mounts = record.mounts.iter();
        holders.extend(mounts.map(|&index| host_holder(&facts.mounts.all[index])));
        let only_first_mount = state == UseState::InUse
            && record.is_let_go()
            && shares.iter().all(|share| share.holders.is_empty())
            && self.has_only_first_mounts(record, &devices);
        let filesystems = held().filter(|share| !share.is_kept);
        let name = |other: &&Record| other.name.ids().next().cloned();
        let names: BTreeSet<_> = neighbours.iter().filter_map(name).collect();
        Some(GuestVolume {
            driver: record.name.driver.clone(),
            handle: record.name.handle.clone(),
            persistent_volume: record.name.persistent_volume.clone(),
            state: state.into(),
            detail,
            disks: own.iter().map(|disk| disk.name.clone()).collect(),
            filesystem: filesystem.clone(),
            source: if own.is_empty() {
                record.source.clone()
            } else {
                String::new()
            },
            holders: ranked(holders),
            remembered: record.is_let_go(),
            only_first_mount,
            filesystems: filesystems.map(|share| filesystem_id(share.tree)).collect(),
            shares_disk_with: names.into_iter().collect(),
        })
    }

    /// The state of a tree that something holds.
    fn tree_state(&self, tree: &Tree) -> State {
        let facts = self.node.facts;
        let disk = facts
            .devices
            .numbered(tree.number)
            .map(|d| &self.disks[&*d.name]);
        let mut mounts = facts.mounts.of(tree.number).take(1);
        let cause = match disk {
            Some(disk) if disk.state() == UseState::Dead => disk.detail.clone(),
            None if self.is_node_of_gone_device(tree) => "the device has gone".into(),
            None if self.has_lost_its_server(tree) => "its FUSE server has exited".into(),
            None if mounts.any(|host| host.mount.shut_down && tree.contains(&host.mount)) => {
                format!("its {} filesystem has shut down", tree.filesystem)
            }
            _ => return State::new(UseState::InUse, ""),
        };
        State::new(UseState::Dead, cause)
    }

    /// Whether this is a raw block volume's bind of a node that the kernel has deleted.
    fn is_node_of_gone_device(&self, tree: &Tree) -> bool {
        let mounts = &self.node.facts.mounts;
        let is_in_use = |device: &&Device| {
            let bind = device
                .backing_file
                .as_ref()
                .and_then(|path| mounts.at(path));
            bind.is_some_and(|bind| tree.contains(&bind.mount)) && device.filesystem.is_some()
        };
        tree.filesystem == "devtmpfs"
            && tree.path.ends_with("//deleted")
            && !self.node.built_on(tree.number).iter().any(is_in_use)
    }

    /// The kernel may say so. Otherwise no process may have a descriptor that could be its server's.
    fn has_lost_its_server(&self, tree: &Tree) -> bool {
        let remote = self.node.facts.remote.get(&tree.number);
        let findings = self.holds.findings;
        let mut servers = findings.fuse_servers.iter();
        is_fuse(&tree.filesystem)
            && (remote.is_some_and(|remote| remote.server == Some(Server::Gone))
                || (self.demand.fuse.contains(&(tree.number, tree.generation))
                    && findings.problems.is_empty()
                    && !servers.any(|server| server.serves.is_none_or(|n| n == tree.number))))
    }

    /// A few of the other volumes that kubelet has mounted from this one's disks.
    fn neighbours(&self, record: &Record) -> Vec<&'a Record> {
        let tops = record.stacks.iter();
        let all = tops.filter_map(|stack| self.mounted_from.get(&*stack.top.name));
        let others = all.flatten().filter(|other| !std::ptr::eq(**other, record));
        others.copied().take(MAX_OF_A_KIND).collect()
    }

    /// Leaves out kubelet's mounts for other volumes, and what those volumes' pods do.
    fn drop_neighbours(&self, holders: &mut Vec<Holder>, own: &Record, neighbours: &[&Record]) {
        if neighbours.is_empty() {
            return;
        }
        let mounts = &self.node.facts.mounts.all;
        let pods = |record: &Record| -> Vec<&str> {
            let sites = record.mounts.iter().filter_map(|&i| mounts[i].role.site());
            sites.map(|site| &*site.pod_uid).collect()
        };
        let mut theirs: HashSet<_> = neighbours.iter().flat_map(|other| pods(other)).collect();
        for pod in pods(own).into_iter().chain([""]) {
            theirs.remove(pod);
        }
        holders.retain(|h| h.kind() != HoldKind::KubeletMount && !theirs.contains(&*h.pod_uid));
    }

    /// Whether nothing holds its disks but first mounts that may be the host's to keep, and files
    /// that are open through them.
    fn has_only_first_mounts(&self, record: &Record, devices: &[&Device]) -> bool {
        let facts = self.node.facts;
        let first = record.stacks.iter().flat_map(|s| s.first.iter().flatten());
        let first: HashSet<_> = first.filter(|f| !f.is_drivers).map(|f| &*f.point).collect();
        let is_otherwise_free = |device: &&Device| {
            let children = self.node.children(device);
            let mut mounts = facts.mounts.of(device.number);
            let mut sightings = self.holds.sighted(device.number);
            let holders = &self.disks[&*device.name].holders;
            let is_foreign = |holder: &Holder| {
                is_raw(holder) || matches!(holder.kind(), HoldKind::Swap | HoldKind::Overlay)
            };
            !device.transport.is_network()
                && device.backlog != Backlog::Held
                && (device.filesystem.is_none() || record.is_on(device))
                && mounts.all(|host| first.contains(&*text(&host.mount.point)))
                && sightings.all(|sighting| sighting.mount.is_none() && !sighting.detached)
                && !children.iter().any(|child| child.is_on_file())
                && !holders.iter().any(is_foreign)
        };
        devices.is_empty() || (!first.is_empty() && devices.iter().all(is_otherwise_free))
    }
}

fn filesystem_id(tree: &Tree) -> FilesystemId {
    FilesystemId {
        device_number: tree.number.to_string(),
        generation: tree.generation,
    }
}
