//! The cloud witness: the platform's disks, matched to PersistentVolumes.

use std::collections::BTreeMap;

use unmoor_proto::text::printable;

use super::ledger::{Ledger, add};
use crate::model::{
    Finding, Testimony, Volume,
    drivers::{RiskList, disk_key, same_disk, serial_marks},
    platform::{CloudReading, Disk, Doubt, Power},
};

#[derive(Default)]
pub struct Listed<'a> {
    /// By ledger index.
    pub volumes: BTreeMap<usize, &'a Disk>,
    /// The handle of a disk that may be a volume or the machine's own.
    unexplained: Option<&'a str>,
}

impl Listed<'_> {
    /// An unexplained disk leaves the machine in doubt, but none of its volumes.
    pub fn qualify(&self, overall: &mut Testimony) {
        if let Some(handle) = self.unexplained
            && overall.finding == Finding::Clear
        {
            let handle = printable(handle, 120);
            *overall = Testimony::unknown(format!(
                "disk {handle} has no PersistentVolume, and the platform does not say whose it is"
            ))
            .then("detach it if it is a volume, or let the witness read the disk's own record");
        }
    }
}

/// Enters every volume that the cloud lists.
pub fn enter<'a>(ledger: &mut Ledger<'_>, reading: &'a CloudReading) -> Listed<'a> {
    let mut listed = Listed::default();
    let CloudReading::Seen { vm, drivers, .. } = reading else {
        return listed;
    };
    for disk in &vm.disks {
        let marks: Vec<String> = disk.serials.iter().flat_map(|s| serial_marks(s)).collect();
        // Missing a match would call an attached volume detached, so any one sign is enough.
        let is_it = |volume: &Volume| {
            drivers.contains(&volume.id.driver)
                && (disk
                    .handles
                    .iter()
                    .any(|handle| same_disk(&volume.id, handle))
                    || marks.iter().any(|mark| volume.marks.contains(mark)))
        };
        let mut found: Vec<usize> = (0..ledger.volumes.len())
            .filter(|index| is_it(&ledger.volumes[*index]))
            .collect();
        if found.is_empty() {
            let keys = (drivers.iter()).flat_map(|d| disk.handles.iter().map(|h| disk_key(d, h)));
            let pv = keys.flat_map(|key| ledger.catalog.indexed(&key)).next();
            found.extend(match (pv, disk.handles.first()) {
                (Some(pv), _) => ledger.entry_for(&pv),
                // One that the VM would take along is protected as a volume, whoever's it is.
                (None, Some(handle))
                    if disk.doubt == Some(Doubt::Owner) && disk.dies_with_vm != Some(true) =>
                {
                    listed.unexplained.get_or_insert(handle);
                    None
                }
                (None, Some(handle)) if !disk.machines_own => {
                    ledger.entry(&disk.driver, handle, "")
                }
                _ => None,
            });
        }
        for index in found {
            ledger.volumes[index].attaches = true;
            add(
                &mut ledger.volumes[index].marks,
                marks.iter().take(8).cloned(),
            );
            listed.volumes.insert(index, disk);
        }
    }
    listed
}

pub fn overall(reading: &CloudReading) -> Testimony {
    match reading {
        CloudReading::NotAsked => {
            Testimony::new(Finding::NotAsked, "no cloud witness is configured")
        }
        CloudReading::Unknown { cause, .. } => {
            Testimony::unknown(cause).then("check the platform and the Cluster's cloud credentials")
        }
        CloudReading::Seen { settled: false, .. } => {
            Testimony::unknown("its last answer may be out of date, and counts once it is repeated")
        }
        CloudReading::Seen { vm, .. } => Testimony::new(
            Finding::Clear,
            match vm.power {
                Power::On => "the VM is on",
                Power::Off => "the VM is powered off",
                Power::Gone => "the VM is gone",
            },
        ),
    }
}

/// For a volume that the platform would not list even if it were attached.
pub fn unlistable() -> Testimony {
    Testimony::new(Finding::NotAsked, "the platform cannot see this volume")
}

/// `overall` is what the cloud could say about the machine as a whole.
pub fn testimony(
    volume: &Volume,
    disk: Option<&Disk>,
    reading: &CloudReading,
    risks: &RiskList,
    overall: &Testimony,
) -> Testimony {
    if disk.is_some_and(|disk| disk.doubt == Some(Doubt::Presence)) {
        let detail = "the VM's record lists it, but its own record says that it has left";
        return Testimony::new(Finding::Unconfirmed, detail)
            .then("the stale record goes with the VM, or the platform's operator can remove it");
    }
    if let Some(disk) = disk {
        let state = printable(&disk.state, 40);
        let forgotten = match volume.said.kubernetes.finding {
            Finding::Clear => ", unknown to Kubernetes",
            _ => "",
        };
        return Testimony::new(
            Finding::Attached,
            format!("{state} in the cloud{forgotten}"),
        )
        .then("if nothing is detaching it, detach it on the platform");
    }
    let drivers = reading.drivers();
    let never_answered = drivers.is_empty() && overall.finding == Finding::Unknown;
    let listable = risks.is_disk(&volume.id)
        && (drivers.contains(&volume.id.driver) || (never_answered && volume.attaches));
    match overall.finding {
        Finding::NotAsked => overall.clone(),
        _ if !listable => unlistable(),
        Finding::Clear => Testimony::new(Finding::Clear, "not among the VM's disks"),
        _ => overall.clone(),
    }
}
