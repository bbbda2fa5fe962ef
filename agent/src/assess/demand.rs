//! What the facts leave open, and only a walk of `/proc` can tell.

use std::collections::HashSet;

use super::{Depth, Node};
use crate::{
    journal::{Record, Tree},
    kernel::{Device, Kind, Mirrors, Number, gives_signal, is_fuse},
    kubelet::Role,
    walk::{Demand, Landmarks},
};

impl<'a> Node<'a> {
    pub fn demand(&self) -> Demand {
        let facts = self.facts;
        let mut demand = Demand {
            host: facts.namespaces.clone(),
            ..Demand::default()
        };
        for record in &self.journal.volumes {
            if record.is_let_go() || self.depth >= Depth::Volumes {
                self.want_volume(&mut demand, record);
            }
        }
        self.want_shared(&mut demand);
        for device in self.strays() {
            self.want(&mut demand, device, true);
            // What no process of the node holds is the outer host's.
            demand.decisive |= facts.is_container;
        }
        if self.depth == Depth::Everything {
            demand.leak = true;
            for device in facts.devices.iter() {
                self.want(&mut demand, device, !self.is_hosts(device));
            }
        }
        demand.landmarks = self.landmarks(&demand);
        demand
    }

    fn want_volume(&self, demand: &mut Demand, record: &'a Record) {
        let is_let_go = record.is_let_go();
        let filesystem = &record.filesystem;
        demand.leak |= is_let_go && !filesystem.is_empty() && !gives_signal(filesystem);
        for device in self.disks_of(record) {
            self.want(demand, device, is_let_go);
        }
        // Whether a first mount is all that holds it.
        let mut first = record.stacks.iter().filter_map(|s| s.first.as_ref());
        demand.decisive |= is_let_go && first.any(|mounts| !mounts.is_empty());
        for tree in &record.trees {
            demand.numbers.insert(tree.number);
            if let Some(device) = self.facts.devices.numbered(tree.number) {
                self.want(demand, device, false);
            }
            if self.needs_server_found(tree) {
                demand.fuse.insert((tree.number, tree.generation));
                demand.decisive = true;
            }
            demand.decisive |= is_let_go;
            demand.leak |= is_let_go;
        }
    }

    /// Where volumes share a network filesystem, only a mount that was seen while they were mounted
    /// can later tell whose file a process has open.
    fn want_shared(&self, demand: &mut Demand) {
        let mut seen = HashSet::new();
        for tree in self.journal.volumes.iter().flat_map(|record| &record.trees) {
            let number = tree.number;
            if !seen.insert(number) && number.is_anonymous() && !self.facts.mounts.is_hosts(number)
            {
                demand.numbers.insert(number);
                demand.decisive = true;
            }
        }
    }

    fn needs_server_found(&self, tree: &Tree) -> bool {
        let remote = self.facts.remote.get(&tree.number);
        is_fuse(&tree.filesystem) && remote.is_some_and(|remote| remote.server.is_none())
    }

    fn want(&self, demand: &mut Demand, device: &Device, is_open_question: bool) {
        if device.number == Number::default() {
            return;
        }
        let has_filesystem = device.filesystem.is_some();
        demand.numbers.insert(device.number);
        demand
            .nodes
            .extend(device.nodes().map(|node| (node, device.number)));
        demand
            .btrfs
            .extend(device.btrfs_id.clone().map(|id| (id, device.number)));
        demand.instances.insert((device.instance(), has_filesystem));
        // Whether the device itself is open too.
        demand.decisive |= device.shut_down && self.is_volumes(device);
        if is_open_question && !self.is_mounted_by_kubelet(device) {
            demand.decisive |= !has_filesystem && !self.is_stacked_on(device);
            demand.leak |= has_filesystem;
        }
    }

    /// Whether other devices use it. Its state then follows from theirs.
    fn is_stacked_on(&self, device: &Device) -> bool {
        let mut children = self.children(device).iter();
        children.any(|child| child.kind != Kind::Partition)
    }

    fn is_mounted_by_kubelet(&self, device: &Device) -> bool {
        let mut mounts = self.facts.mounts.of(device.number);
        mounts.any(|host| matches!(host.role, Role::Volume(_)))
    }

    fn landmarks(&self, demand: &Demand) -> Landmarks {
        let mounts = &self.facts.mounts;
        let wanted = || demand.numbers.iter().flat_map(|&number| mounts.of(number));
        let mut marks = Landmarks {
            mirrors: Mirrors::new(wanted().chain(mounts.all.iter().filter(|h| h.node.is_some()))),
            mounts: wanted().map(|h| (h.mount.id, h.mount.number)).collect(),
            ..Landmarks::default()
        };
        for record in &self.journal.volumes {
            for tree in (record.trees.iter()).filter(|t| demand.numbers.contains(&t.number)) {
                marks.paths.insert(tree.path.clone().into());
                marks.keys.extend(record.keys().map(str::to_owned));
            }
        }
        for host in wanted().filter(|_| !marks.paths.is_empty()) {
            let point = (host.mount.number, host.mount.point.clone());
            marks.points.insert(point);
            let site = host.role.site().filter(|site| !site.pod_uid.is_empty());
            let given = |pod| (pod, host.mount.number, host.mount.subtree());
            marks
                .pods
                .extend(site.map(|site| given(site.pod_uid.clone())));
        }
        marks
    }
}
