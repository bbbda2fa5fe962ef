//! What a volume was made of in the guest, so that an agent which forgets it clears nothing.

use unmoor_proto::v1::{Disk, FilesystemId, Snapshot};

use super::{
    ledger::{add, bounded},
    stacks::Stacks,
    traces::Traces,
};
use crate::model::{
    Footprint, KnownDisk, KnownFilesystem, Volume, drivers::unique_mark, text::differ,
};

const MAX_DISKS: usize = 16;
const MAX_FILESYSTEMS: usize = 8;
const MAX_MARKS: usize = 16;
const MAX_NAME_BYTES: usize = 128;

/// What is known of a volume with no disk that the agent may have forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgotten {
    /// Its filesystem lives on, and is no other volume's.
    Alive,
    /// Why nothing shows whether it has gone.
    Untraceable(&'static str),
}

/// Whether the agent's journal is the one that listed the volume.
#[derive(Clone, Copy, PartialEq)]
enum Journal {
    Same,
    Lost,
    /// Some agents do not say.
    Untold,
}

/// Finds what is left of a volume that the snapshot does not credit to it: disks, and filesystems.
/// Takes off the footprint whatever a `whole` snapshot shows to be gone, or to be another's.
pub fn recall<'a>(
    volume: &mut Volume,
    listed: &Traces<'_>,
    stacks: &Stacks<'a>,
    whole: bool,
) -> (Vec<&'a Disk>, Option<Forgotten>) {
    let snapshot = stacks.snapshot;
    let Some(mut print) = volume.footprint.take() else {
        return (Vec::new(), None);
    };
    if differ(&print.boot_id, &short(&snapshot.boot_id)) {
        volume.in_guest = None;
        return (Vec::new(), None);
    }
    let journal = match (&*print.journal_id, &*short(&snapshot.journal_id)) {
        ("", _) | (_, "") => Journal::Untold,
        (then, now) if then == now => Journal::Same,
        _ => Journal::Lost,
    };
    let forgotten = (listed.mounted.is_empty() && volume.in_guest != Some(false))
        .then(|| fate_of_filesystems(&print, journal, snapshot))
        .flatten();

    let (mut recalled, mut kept) = (Vec::new(), Vec::new());
    for known in &print.disks {
        let stays = match find(known, stacks) {
            None => false,
            Some(disk) if listed.under.iter().any(|it| it.name == disk.name) => true,
            Some(disk)
                if journal == Journal::Same || belongs_elsewhere(known, disk, &print, stacks) =>
            {
                if whole && known.lent_mark {
                    volume.marks.retain(|mark| *mark != known.mark);
                }
                false
            }
            Some(disk) => {
                recalled.push(disk);
                true
            }
        };
        kept.extend((stays || !whole).then(|| known.clone()));
    }
    print.disks = kept;
    let gone = whole && listed.mounted.is_empty() && print.disks.is_empty() && forgotten.is_none();
    volume.footprint = (!gone).then_some(print);
    (recalled, forgotten)
}

/// Notes what the agent lists for a volume.
pub fn remember(volume: &mut Volume, listed: &Traces<'_>, snapshot: &Snapshot, may_attach: bool) {
    if listed.mounted.is_empty() {
        return;
    }
    let print = volume.footprint.get_or_insert_default();
    print.boot_id = short(&snapshot.boot_id);
    // Take on a new journal's ID only once it lists every disk that the old one did.
    if (print.disks.iter()).all(|known| listed.under.iter().any(|disk| is_same(known, disk))) {
        print.journal_id = short(&snapshot.journal_id);
    }
    for (index, disk) in listed.under.iter().enumerate() {
        let at = print.disks.iter().position(|known| is_same(known, disk));
        if at.is_none() && print.disks.len() >= MAX_DISKS {
            continue;
        }
        let known = if let Some(at) = at {
            &mut print.disks[at]
        } else {
            print.disks.push_mut(KnownDisk {
                name: short(&disk.name),
                sequence: disk.sequence.cast_signed(),
                ..KnownDisk::default()
            })
        };
        known.lower |= (listed.under.iter()).any(|other| other.parents.contains(&disk.name));
        let Some(mark) = unique_mark(disk) else {
            continue;
        };
        // By this the disk is known again after a reboot.
        let wanted = index == 0 && may_attach && volume.marks.len() < MAX_MARKS;
        if wanted && !volume.marks.contains(&mark) {
            add(&mut volume.marks, [mark.clone()]);
            known.lent_mark = true;
        }
        known.mark = mark;
    }
    let filesystems = listed.mounted.iter().flat_map(|seen| &seen.filesystems);
    print.filesystems = (filesystems.take(MAX_FILESYSTEMS).map(filesystem)).collect();
}

fn fate_of_filesystems(
    print: &Footprint,
    journal: Journal,
    snapshot: &Snapshot,
) -> Option<Forgotten> {
    let is_its = |id: &FilesystemId| print.filesystems.contains(&filesystem(id));
    let others = || snapshot.volumes.iter().flat_map(|seen| &seen.filesystems);
    let alive = || snapshot.filesystems.iter().filter(|id| is_its(id));
    let lives_alone = || alive().any(|id| !others().any(|other| other == id));
    let silent = print.filesystems.iter().any(|it| it.generation == 0)
        || (print.filesystems.is_empty() && print.disks.is_empty());
    let cause = match journal {
        Journal::Lost if lives_alone() => {
            return Some(Forgotten::Alive);
        }
        Journal::Lost if alive().next().is_some() => {
            "the agent has lost its journal, and the filesystem lives on for another volume too"
        }
        Journal::Lost if silent => {
            "the agent has lost its journal, and the kernel does not show whether it has gone"
        }
        Journal::Untold if lives_alone() => {
            "its filesystem lives on, and the agent may have forgotten whose it is"
        }
        _ => return None,
    };
    Some(Forgotten::Untraceable(cause))
}

fn find<'a>(known: &KnownDisk, stacks: &Stacks<'a>) -> Option<&'a Disk> {
    stacks.named(&known.name).filter(|it| is_same(known, it))
}

/// Names are reused at once. Where the kernel has no sequence numbers, only a serial can tell.
fn is_same(known: &KnownDisk, disk: &Disk) -> bool {
    known.name == disk.name
        && known.sequence == disk.sequence.cast_signed()
        && (known.sequence != 0 || !unique_mark(disk).is_some_and(|it| differ(&known.mark, &it)))
}

/// Whether the disk has passed to another volume, or has turned out to be a pool that others share.
fn belongs_elsewhere<'a>(
    known: &KnownDisk,
    disk: &'a Disk,
    print: &Footprint,
    stacks: &Stacks<'a>,
) -> bool {
    let tops = print.disks.iter().filter(|it| !it.lower);
    let on_its_own = stacks.above(tops.filter_map(|it| find(it, stacks)));
    let is_neighbour = |other: &Disk| {
        let its_own = print.disks.iter().any(|it| is_same(it, other))
            || on_its_own.iter().any(|it| it.name == other.name);
        // The other kinds take the whole of what is under them.
        let takes_a_part = match &*other.kind {
            "partition" => other.host_owned,
            kind => !matches!(kind, "multipath" | "crypt" | "md"),
        };
        known.lower && !its_own && takes_a_part
    };
    let is_listed_elsewhere = |other: &Disk| {
        stacks.belongs_to_volume(other) && !print.disks.iter().any(|it| is_same(it, other))
    };
    stacks.belongs_to_volume(disk)
        || (stacks.above([disk]).into_iter()).any(|it| is_listed_elsewhere(it) || is_neighbour(it))
}

fn filesystem(id: &FilesystemId) -> KnownFilesystem {
    KnownFilesystem {
        device_number: short(&id.device_number),
        generation: id.generation.cast_signed(),
    }
}

fn short(name: &str) -> String {
    bounded(name, MAX_NAME_BYTES)
}
