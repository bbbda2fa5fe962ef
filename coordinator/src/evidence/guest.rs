//! The guest witness: a snapshot's volumes and disks, matched to PersistentVolumes.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_proto::{
    text::printable,
    v1::{Disk, GuestVolume, HoldKind, Holder, Snapshot, UseState},
};

use super::{
    drivers::{disk_marks, is_slot, unique_mark},
    holders,
    ledger::{Ledger, add, is_csi},
};
use crate::{
    verdict::{Finding, Testimony, Volume},
    workload::{View, objects::LOCAL_PLUGIN},
};

/// What a snapshot shows of one volume.
#[derive(Default)]
pub struct Traces<'a> {
    /// As kubelet mounted it.
    mounted: Vec<&'a GuestVolume>,
    /// The disks under those mounts.
    under: Vec<&'a Disk>,
    /// Further disks that bear its serial, WWID or slot.
    recognised: Vec<&'a Disk>,
    /// A disk that bears its serial but that kubelet mounted as another volume.
    disputed: Option<&'a Disk>,
}

/// Enters the volumes that kubelet mounted.
pub fn enter_mounted(ledger: &mut Ledger<'_>, snapshot: &Snapshot) {
    for seen in &snapshot.volumes {
        ledger.entry(&seen.driver, &seen.handle, &seen.persistent_volume);
    }
}

/// Enters every volume that the guest shows. The result is keyed by ledger index.
pub fn enter<'a>(ledger: &mut Ledger<'_>, snapshot: &'a Snapshot) -> BTreeMap<usize, Traces<'a>> {
    let disks: BTreeMap<&str, &Disk> = (snapshot.disks.iter())
        .map(|disk| (disk.name.as_str(), disk))
        .collect();
    let mut traces: BTreeMap<usize, Traces<'_>> = BTreeMap::new();
    let mut mounted_as: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for seen in &snapshot.volumes {
        let Some(index) = ledger.entry(&seen.driver, &seen.handle, &seen.persistent_volume) else {
            continue;
        };
        let found = traces.entry(index).or_default();
        found.mounted.push(seen);
        for name in &seen.disks {
            found.under.extend(disks.get(name.as_str()));
            mounted_as.entry(name).or_default().push(index);
        }
    }
    for disk in &snapshot.disks {
        let marks = disk_marks(disk);
        let owners = mounted_as.get(disk.name.as_str());
        if owners.is_none() && !disk.host_owned {
            // Kubernetes may have forgotten this disk long before the deletion began.
            for mark in marks.iter().filter(|mark| !is_slot(mark)) {
                for pv in ledger.catalog.indexed(mark) {
                    ledger.entry_for(&pv);
                }
            }
        }
        for (index, volume) in ledger.volumes.iter().enumerate() {
            let shared = || volume.marks.iter().filter(|mark| marks.contains(mark));
            let by_identity = shared().any(|mark| !is_slot(mark));
            match owners {
                Some(owners) if by_identity && !owners.contains(&index) => {
                    traces.entry(index).or_default().disputed = Some(disk);
                }
                None if by_identity || (shared().next().is_some() && !disk.host_owned) => {
                    traces.entry(index).or_default().recognised.push(disk);
                }
                _ => {}
            }
        }
    }
    traces
}

/// Whether the snapshot accounts for the whole machine, so that absence from it means something.
pub fn overall(snapshot: &Snapshot, traces: &BTreeMap<usize, Traces<'_>>) -> Testimony {
    let inspect = "run `unmoor-agent inspect` on the node";
    if snapshot.truncated {
        return Testimony::unknown("the node has more disks or mounts than the agent reports");
    }
    if let Some(problem) = snapshot.problems.first() {
        let cause = format!(
            "the agent could not see everything: {}",
            printable(problem, 300)
        );
        return Testimony::unknown(cause).then(inspect);
    }
    let recognised = traces.values().flat_map(|found| &found.recognised);
    let explained = with_descendants(snapshot, recognised.map(|d| d.name.as_str()).collect());
    let Some(stray) = (snapshot.unexplained_disks()).find(|d| !explained.contains(d.name.as_str()))
    else {
        let warnings = printable(&snapshot.warnings.join("; "), 300);
        return Testimony::new(Finding::Clear, warnings);
    };
    let holder = stray.holders.iter().find(|holder| holder.pid != 0);
    let held = holder.map_or(String::new(), |holder| {
        format!(", held by {} (pid {})", holder.process, holder.pid)
    });
    let cause = format!(
        "{} has a live {} filesystem that matches no volume{held}",
        stray.name, stray.filesystem
    );
    Testimony::unknown(printable(&cause, 300)).then(inspect)
}

fn with_descendants<'a>(snapshot: &'a Snapshot, mut names: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let mut pending: Vec<&str> = names.iter().copied().collect();
    while let Some(parent) = pending.pop() {
        for disk in &snapshot.disks {
            if disk.parents.iter().any(|name| name == parent) && names.insert(&disk.name) {
                pending.push(&disk.name);
            }
        }
    }
    names
}

impl Traces<'_> {
    fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.under.iter().chain(&self.recognised).copied()
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        (self.mounted.iter().flat_map(|seen| &seen.holders))
            .chain(self.recognised.iter().flat_map(|disk| &disk.holders))
    }

    /// UIDs of the pods that kubelet mounted the volume for.
    pub fn pod_uids(&self) -> impl Iterator<Item = &str> {
        (self.holders())
            .filter(|holder| holder.kind() == HoldKind::KubeletMount)
            .map(|holder| holder.pod_uid.as_str())
    }

    /// Notes on the volume which disks it is, for messages and for knowing them again.
    pub fn identify(&self, volume: &mut Volume) {
        volume.devices = (self.disks().take(8))
            .map(|disk| printable(&disk.name, 64))
            .collect();
        if volume.attaches && volume.marks.len() < 16 {
            let mark = self.under.first().and_then(|disk| unique_mark(disk));
            add(&mut volume.marks, mark);
        }
    }

    /// `overall` is what the guest could say about the machine as a whole.
    pub fn testimony(&self, volume: &Volume, view: &View, overall: &Testimony) -> Testimony {
        let states: Vec<(UseState, &str)> = (self.mounted.iter())
            .map(|seen| (seen.state(), seen.detail.as_str()))
            .chain((self.recognised.iter()).map(|disk| (disk.state(), disk.detail.as_str())))
            .collect();
        let detail_of = |wanted: UseState| {
            let (_, detail) = states.iter().find(|(state, _)| *state == wanted)?;
            Some(printable(detail, 200))
        };
        if detail_of(UseState::InUse).is_some() {
            let driver = &volume.id.driver;
            let plugin_missing = is_csi(driver)
                && (view.node_plugins.as_ref()).is_some_and(|plugins| !plugins.contains(driver));
            let holders: Vec<&Holder> = self.holders().collect();
            return holders::in_use(&holders, &view.pods, plugin_missing);
        }
        if let Some(cause) = detail_of(UseState::Unknown).or(detail_of(UseState::Unspecified)) {
            return Testimony::unknown(format!("the agent cannot tell its state: {cause}"));
        }
        if let Some(disk) = self.disputed {
            return Testimony::unknown(format!(
                "{} bears its serial, but kubelet mounted that disk as another volume",
                printable(&disk.name, 64)
            ));
        }
        if detail_of(UseState::Idle).is_some() && self.must_leave(volume) {
            return Testimony::new(Finding::Idle, "unused, but still present in the guest")
                .then("detach it from the machine");
        }
        if let Some(cause) = detail_of(UseState::Dead) {
            return Testimony::new(Finding::Dead, format!("dead in the guest: {cause}"));
        }
        match (overall.finding, states.is_empty()) {
            (Finding::Clear, true) => Testimony::new(Finding::Clear, "gone from the guest"),
            (Finding::Clear, false) => Testimony::new(Finding::Clear, "released by the guest"),
            _ => overall.clone(),
        }
    }

    /// Node-local volumes and network filesystems need only be released.
    fn must_leave(&self, volume: &Volume) -> bool {
        volume.id.driver != LOCAL_PLUGIN
            && (self.disks()).any(|disk| volume.attaches || disk.transport().is_network())
    }
}
