//! The guest witness: a snapshot's volumes and disks, matched to PersistentVolumes.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_proto::{
    text::printable,
    v1::{Disk, GuestVolume, Snapshot},
};

use super::{
    footprint,
    ledger::Ledger,
    stacks::{self, Stacks},
    traces::Traces,
};
use crate::model::{
    Finding, Testimony,
    drivers::{disk_marks, is_slot},
};

pub const INSPECT: &str = "run `unmoor-agent inspect` on the node";

/// No read failed and no list was cut.
pub fn is_whole(snapshot: &Snapshot) -> bool {
    !snapshot.truncated && snapshot.problems.is_empty()
}

/// Enters the volumes that kubelet mounted.
pub fn enter_mounted(ledger: &mut Ledger<'_>, snapshot: &Snapshot) {
    for seen in &snapshot.volumes {
        ledger.entry(&seen.driver, &seen.handle, &seen.persistent_volume);
    }
}

/// Enters every volume that the guest shows. The result is keyed by ledger index. Only a `whole`
/// snapshot can show that something has gone.
pub fn enter<'a>(
    ledger: &mut Ledger<'_>,
    stacks: &Stacks<'a>,
    whole: bool,
) -> BTreeMap<usize, Traces<'a>> {
    let snapshot = stacks.snapshot;
    let mut traces: BTreeMap<usize, Traces<'_>> = BTreeMap::new();
    for seen in &snapshot.volumes {
        let Some(index) = ledger.entry(&seen.driver, &seen.handle, &seen.persistent_volume) else {
            continue;
        };
        let found = traces.entry(index).or_default();
        found.mounted.push(seen);
        (found.under).extend(seen.disks.iter().filter_map(|name| stacks.named(name)));
        found.sharers.extend(sharers(snapshot, seen));
    }
    for (index, volume) in ledger.volumes.iter_mut().enumerate() {
        let found = traces.entry(index).or_default();
        (found.recognised, found.forgotten) = footprint::recall(volume, found, stacks, whole);
    }
    for disk in &snapshot.disks {
        recognise(ledger, &mut traces, disk, stacks.belongs_to_volume(disk));
    }
    for found in traces.values_mut() {
        found.maps_count_as_use = snapshot.journal_id.is_empty();
        found.above = stacks.above(found.recognised.iter().copied());
    }
    traces
}

fn sharers<'a>(
    snapshot: &'a Snapshot,
    seen: &'a GuestVolume,
) -> impl Iterator<Item = &'a GuestVolume> {
    seen.shares_disk_with.iter().take(8).filter_map(|name| {
        (snapshot.volumes.iter()).find(|it| it.persistent_volume == *name || it.handle == *name)
    })
}

/// Gives a disk to each volume whose serial, WWID or slot it bears. `taken` says that kubelet
/// mounted some volume from it.
fn recognise<'a>(
    ledger: &mut Ledger<'_>,
    traces: &mut BTreeMap<usize, Traces<'a>>,
    disk: &'a Disk,
    taken: bool,
) {
    let marks = disk_marks(disk);
    // The agent takes a leaked mount for the host's own if it never saw kubelet's. So a
    // host-owned disk can still be a volume, if it is remote or its driver attaches.
    let remote = disk.transport().is_network();
    if !taken {
        // Kubernetes may have forgotten this disk long before the deletion began.
        for mark in marks.iter().filter(|mark| !is_slot(mark)) {
            for pv in ledger.catalog.indexed(mark) {
                if !disk.host_owned || remote || ledger.catalog.attaches(&pv.id.driver) {
                    ledger.entry_for(&pv);
                }
            }
        }
    }
    for (index, volume) in ledger.volumes.iter().enumerate() {
        let shared = || volume.marks.iter().filter(|mark| marks.contains(mark));
        if shared().next().is_none() {
            continue;
        }
        let by_identity = shared().any(|mark| !is_slot(mark));
        let visits = remote || volume.attaches || ledger.catalog.attaches(&volume.id.driver);
        let found = traces.entry(index).or_default();
        if found.disks().any(|known| known.name == disk.name) {
            continue;
        }
        if taken {
            found.disputed = found.disputed.or(by_identity.then_some(disk));
        } else if !disk.host_owned || (by_identity && visits) {
            found.recognised.push(disk);
        }
    }
}

/// Whether the snapshot accounts for the whole machine, so that absence from it means something.
pub fn overall(snapshot: &Snapshot, traces: &BTreeMap<usize, Traces<'_>>) -> Testimony {
    if snapshot.truncated {
        return Testimony::unknown("the node has more disks or mounts than the agent reports");
    }
    if let Some(problem) = snapshot.problems.first() {
        let cause = format!(
            "the agent could not see everything: {}",
            printable(problem, 300)
        );
        return Testimony::unknown(cause).then(INSPECT);
    }
    let explained: BTreeSet<&str> = (traces.values().flat_map(Traces::disks))
        .map(|disk| disk.name.as_str())
        .collect();
    let strays = (snapshot.unexplained_disks()).filter(|d| !explained.contains(d.name.as_str()));
    // What is on top has to go first.
    let Some(stray) = strays.min_by_key(|d| (d.filesystem.is_empty(), d.parents.is_empty())) else {
        let warnings = printable(&snapshot.warnings.join("; "), 300);
        return Testimony::new(Finding::Clear, warnings);
    };
    let holder = stray.holders.iter().find(|holder| holder.pid != 0);
    let held = holder.map_or(String::new(), |holder| {
        format!(", held by {} (pid {})", holder.process, holder.pid)
    });
    let (what, step) = if stray.filesystem.is_empty() {
        let step = stacks::removal(stray).unwrap_or_else(|| INSPECT.into());
        let step = format!("a failed publish can leave one; if it is not the host's own, {step}");
        (format!("{} matches", stacks::describe(stray)), step)
    } else {
        let (name, filesystem) = (&stray.name, &stray.filesystem);
        let what = format!("{name} has a live {filesystem} filesystem that matches");
        (what, INSPECT.into())
    };
    Testimony::unknown(printable(&format!("{what} no volume{held}"), 300)).then(step)
}
