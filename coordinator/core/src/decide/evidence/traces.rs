//! What a snapshot shows of one volume, and what that makes the guest say of it.

use unmoor_proto::{
    text::printable,
    v1::{Disk, GuestVolume, HoldKind, Holder, UseState},
};

use super::{
    footprint::Forgotten,
    guest::INSPECT,
    holders,
    stacks::{describe, removal, top_map},
};
use crate::model::{Finding, Pod, Testimony, View, Volume, drivers::is_csi, text::first_few};

#[derive(Default)]
pub struct Traces<'a> {
    /// As kubelet mounted it.
    pub mounted: Vec<&'a GuestVolume>,
    /// The disks under those mounts.
    pub under: Vec<&'a Disk>,
    /// Further disks that it was seen on, or that bear its serial, WWID or slot.
    pub recognised: Vec<&'a Disk>,
    /// What is built on those.
    pub above: Vec<&'a Disk>,
    /// A disk that bears its serial but that kubelet mounted as another volume.
    pub disputed: Option<&'a Disk>,
    /// Other volumes that kubelet mounted from its disk.
    pub sharers: Vec<&'a GuestVolume>,
    pub forgotten: Option<Forgotten>,
    /// The agent may be of an earlier release, which reports a disk with only an idle map as in use.
    pub maps_count_as_use: bool,
}

impl<'a> Traces<'a> {
    pub fn disks(&self) -> impl Iterator<Item = &'a Disk> {
        (self.under.iter().chain(&self.recognised).chain(&self.above)).copied()
    }

    pub fn holders(&self) -> impl Iterator<Item = &'a Holder> {
        (self.mounted.iter().flat_map(|seen| &seen.holders))
            .chain(self.recognised.iter().flat_map(|disk| &disk.holders))
    }

    /// Kubelet's mounts of it, and of any volume that shares its disk.
    fn kubelets_mounts(&self) -> impl Iterator<Item = &'a Holder> {
        (self.holders())
            .chain(self.sharers.iter().flat_map(|seen| &seen.holders))
            .filter(|holder| holder.kind() == HoldKind::KubeletMount)
    }

    /// UIDs of the pods that kubelet mounted the volume for.
    pub fn pod_uids(&self) -> impl Iterator<Item = &'a str> {
        self.kubelets_mounts().map(|holder| &*holder.pod_uid)
    }

    /// Kernel names of its disks, to be shown.
    pub fn devices(&self) -> Vec<String> {
        (self.under.iter().chain(&self.recognised).take(8))
            .map(|disk| printable(&disk.name, 64))
            .collect()
    }

    pub fn is_seen(&self) -> bool {
        !self.mounted.is_empty() || !self.recognised.is_empty()
    }

    /// Whether a disk of its is still in the guest, in whatever state. One that has gone from under
    /// a mount is listed too, but with no size.
    pub fn has_disk(&self) -> bool {
        let is_there = |disk: &Disk| disk.state() != UseState::Dead || disk.size_bytes > 0;
        (self.disks()).any(|disk| disk.kind == "disk" && is_there(disk))
    }

    /// Whether it was mounted from disks that have all left the guest since.
    pub fn has_lost_its_disks(&self) -> bool {
        self.is_dead() && self.disks().any(|disk| disk.kind == "disk") && !self.has_disk()
    }

    /// Whether all of its storage is dead. A disk that has lost some of its paths is not.
    pub fn is_dead(&self) -> bool {
        if self.mounted.is_empty() {
            self.is_seen() && (self.recognised.iter()).all(|disk| disk.state() == UseState::Dead)
        } else {
            (self.mounted.iter()).any(|seen| seen.state() == UseState::Dead)
        }
    }

    /// Whether something is mounted from one of its disks, or has one open.
    pub fn has_disk_in_use(&self) -> bool {
        let on_top = self.mounted.iter().any(|seen| !seen.remembered)
            || !self.holders().all(is_map)
            || self.disks().any(|disk| !disk.filesystem.is_empty());
        on_top && self.disks().next().is_some()
    }

    /// For a volume in use: whether that would outlast the pods in `users`, and kubelet's teardown.
    pub fn is_leaked(&self, users: &[&Pod]) -> bool {
        self.kubelets_mounts().next().is_none()
            || self.only_first_mount()
            || self.holders().any(|it| self.is_foreign(it, users))
    }

    /// Whether its filesystem lives, and nothing else holds it but the maps under that filesystem.
    pub fn only_kernel_holds(&self) -> bool {
        let is_kernel = |it: &Holder| it.kind() == HoldKind::Kernel;
        self.holders().any(is_kernel) && self.holders().all(|it| is_kernel(it) || is_map(it))
    }

    /// A private copy of the mount in a process that has no business with the volume. The agent
    /// leaves out copies that go when kubelet's mount does. Once only the staging mount is left,
    /// so is whatever else keeps kubelet from unmounting that.
    pub fn is_foreign(&self, holder: &Holder, users: &[&Pod]) -> bool {
        let uid = &*holder.pod_uid;
        let is_users = (!uid.is_empty() && self.pod_uids().any(|it| it == uid))
            || users.iter().any(|pod| pod.has_uid(uid));
        let is_foreign = match holder.kind() {
            HoldKind::Mount | HoldKind::DeviceBind if holder.pid > 1 => true,
            // A mount among kubelet's plugins is the driver's, and goes with the staging mount.
            HoldKind::Mount => (self.plugins_folder_if_only_staged())
                .is_some_and(|folder| !holder.path.starts_with(folder)),
            HoldKind::OpenFile | HoldKind::Directory | HoldKind::MemoryMap => {
                self.plugins_folder_if_only_staged().is_some()
            }
            _ => false,
        };
        is_foreign && !is_users
    }

    /// Kubelet's `plugins/` folder, if it has the volume mounted there and in no pod.
    fn plugins_folder_if_only_staged(&self) -> Option<&'a str> {
        const PLUGINS: &str = "/plugins/";
        let staged = self.kubelets_mounts().next()?;
        let end = staged.path.find(PLUGINS)? + PLUGINS.len();
        self.pod_uids()
            .all(str::is_empty)
            .then(|| &staged.path[..end])
    }

    /// Whether it is in use by nothing but a mount that was there before kubelet's.
    pub fn only_first_mount(&self) -> bool {
        let mut used = self
            .mounted
            .iter()
            .filter(|it| it.state() == UseState::InUse);
        used.clone().next().is_some()
            && used.all(|seen| seen.only_first_mount)
            && (self.recognised.iter()).all(|disk| self.state_of(disk) != UseState::InUse)
    }

    /// `users` are the pods that claim it, `must_leave` says that an idle disk is not yet clear, and
    /// `overall` is what the guest could say about the machine as a whole.
    pub fn testimony(
        &self,
        volume: &Volume,
        view: &View,
        users: &[&Pod],
        must_leave: bool,
        overall: &Testimony,
    ) -> Testimony {
        let mut said = self.finding(volume, view, users, must_leave, overall);
        let sharers: Vec<String> = (self.mounted.iter().flat_map(|it| &it.shares_disk_with))
            .map(|name| printable(name, 100))
            .collect();
        if said.finding.sees_volume() && !sharers.is_empty() {
            let sharers = first_few(&sharers, 2);
            said.detail = format!("{}, and shares its disk with {sharers}", said.detail);
        }
        said
    }

    fn finding(
        &self,
        volume: &Volume,
        view: &View,
        users: &[&Pod],
        must_leave: bool,
        overall: &Testimony,
    ) -> Testimony {
        let states: Vec<(UseState, &str)> = (self.mounted.iter())
            .map(|seen| (seen.state(), &*seen.detail))
            .chain((self.recognised.iter()).map(|disk| (self.state_of(disk), &*disk.detail)))
            .collect();
        let detail_of = |wanted: UseState| {
            let (_, detail) = states.iter().find(|(state, _)| *state == wanted)?;
            Some(printable(detail, 200))
        };
        if self.only_first_mount() {
            return self.first_mount(volume);
        }
        if detail_of(UseState::InUse).is_some() {
            return self.in_use(volume, view, users);
        }
        if let Some(cause) = detail_of(UseState::Unknown).or(detail_of(UseState::Unspecified)) {
            let cause = format!("the agent cannot tell its state: {cause}");
            return Testimony::unknown(cause).then(INSPECT);
        }
        if let Some(disk) = self.disputed {
            return Testimony::unknown(format!(
                "{} bears its serial, but kubelet mounted that disk as another volume",
                printable(&disk.name, 64)
            ));
        }
        let lost = match self.forgotten {
            Some(Forgotten::Untraceable(cause)) => Some(cause),
            Some(Forgotten::Alive) => {
                Some("the agent has lost its journal, and the filesystem is still alive")
            }
            None => None,
        };
        if let Some(cause) = lost {
            return Testimony::unknown(cause).then("look for its mounts on the node, and end them");
        }
        let dead = detail_of(UseState::Dead).map(|cause| self.dead(&cause));
        if detail_of(UseState::Idle).is_some() && must_leave {
            let finding = Finding::Idle;
            return dead.map_or_else(|| self.idle(), |dead| Testimony { finding, ..dead });
        }
        dead.unwrap_or_else(|| match (overall.finding, states.is_empty()) {
            (Finding::Clear, true) => Testimony::new(Finding::Clear, "gone from the guest"),
            (Finding::Clear, false) => Testimony::new(Finding::Clear, "released by the guest"),
            _ => overall.clone(),
        })
    }

    fn in_use(&self, volume: &Volume, view: &View, users: &[&Pod]) -> Testimony {
        let driver = &volume.id.driver;
        let plugin_missing = is_csi(driver)
            && (view.node_plugins.as_ref()).is_some_and(|plugins| !plugins.contains(driver));
        // The agent names no holders for a disk that it takes for the host's own.
        let hosts: Vec<Holder> = (self.disks().flat_map(|disk| &disk.host_mounts))
            .map(|path| Holder {
                kind: HoldKind::Mount.into(),
                path: path.clone(),
                ..Holder::default()
            })
            .collect();
        let mut holders: Vec<&Holder> = self.holders().chain(&hosts).collect();
        holders.sort_by_key(|it| (!self.is_foreign(it, users), is_path_checker(it)));
        let map = (holders.first())
            .filter(|first| first.kind() == HoldKind::StackedDevice)
            .and_then(|first| self.disks().find(|disk| disk.name == first.device));
        let said = holders::in_use(&holders, &view.pods, plugin_missing);
        match map.and_then(removal) {
            Some(step) => said.then(step),
            None if !holders.is_empty() => said,
            None if self
                .mounted
                .iter()
                .any(|it| !it.shares_disk_with.is_empty()) =>
            {
                Testimony::new(Finding::InUse, "unmounted, but its disk is still in use").then(
                    "unmount that volume too, and check that the two are meant to share a disk",
                )
            }
            None if self.disks().any(|disk| disk.host_owned) => {
                Testimony::new(Finding::InUse, "still in use by the host itself")
                    .then("find where with `lsblk` on the node, and unmount it")
            }
            None => said,
        }
    }

    /// With a driver that attaches, such a mount is in the way of the detach, whoever's it is.
    fn first_mount(&self, volume: &Volume) -> Testimony {
        let holder = self.holders().find(|holder| !holder.path.is_empty());
        let at = holder.map_or(String::new(), |it| {
            format!(" at {}", printable(&it.path, 200))
        });
        let detail = format!("still mounted{at}, as it was before kubelet mounted it");
        if volume.attaches {
            return Testimony::new(Finding::InUse, detail)
                .then("read the CSI node plugin's log, and unmount it on the node");
        }
        let driver = printable(&volume.id.driver, 100);
        Testimony::unknown(format!(
            "it is {detail}; if that mount stays by design, set `mountStays` in the profile of {driver}"
        ))
        .then("otherwise unmount it on the node")
    }

    fn idle(&self) -> Testimony {
        let unused = "unused, but still present in the guest";
        let disks: Vec<&Disk> = self.disks().collect();
        let map = top_map(&disks);
        let detail = map.map_or(unused.into(), |map| {
            format!("{unused} as {}", describe(map))
        });
        let step = map.or(disks.first().copied()).and_then(removal);
        Testimony::new(Finding::Idle, detail)
            .then(step.unwrap_or_else(|| "detach it from the machine".into()))
    }

    fn dead(&self, cause: &str) -> Testimony {
        let said = Testimony::new(Finding::Dead, format!("dead in the guest: {cause}"));
        let is_mount = |it: &&Holder| matches!(it.kind(), HoldKind::KubeletMount | HoldKind::Mount);
        if let Some(mount) = self.holders().find(is_mount) {
            let path = printable(&mount.path, 200);
            return said.then(format!(
                "its mount at {path} serves nothing, and can be unmounted"
            ));
        }
        match self.leftover_map() {
            Some(step) => said.then(step),
            None => said,
        }
    }

    /// The map that has to be taken down first, and how.
    pub fn leftover_map(&self) -> Option<String> {
        let map = top_map(&self.disks().collect::<Vec<_>>())?;
        Some(format!("{} is left: {}", describe(map), removal(map)?))
    }

    fn state_of(&self, disk: &Disk) -> UseState {
        let only_maps = !disk.holders.is_empty() && disk.holders.iter().all(is_map);
        let bare = only_maps && disk.filesystem.is_empty() && !disk.host_owned;
        match disk.state() {
            UseState::InUse if bare && self.maps_count_as_use => UseState::Idle,
            state => state,
        }
    }
}

fn is_map(holder: &Holder) -> bool {
    holder.kind() == HoldKind::StackedDevice || is_path_checker(holder)
}

/// multipathd keeps every path open, which is no use of the volume and not what to stop.
pub fn is_path_checker(holder: &Holder) -> bool {
    holder.kind() == HoldKind::OpenDevice && holder.process == "multipathd"
}
