//! Keeping a snapshot within what the coordinator accepts.

use prost::Message;
use unmoor_proto::{MAX_REPORT_BYTES, v1::Snapshot};

use super::cast_doubt;

/// Leaves room for the request around the snapshot, and for a problem added later.
const BUDGET: usize = MAX_REPORT_BYTES - 16 * 1024;
const MAX_NOTES: usize = 16;

/// Sheds holders first, which loses no state. Only then are lists cut and the snapshot marked.
pub fn fit(snapshot: &mut Snapshot) {
    for notes in [&mut snapshot.problems, &mut snapshot.warnings] {
        notes.sort();
        notes.dedup();
        notes.truncate(MAX_NOTES);
    }
    for keep in [2, 1, 0] {
        if snapshot.encoded_len() <= BUDGET {
            return;
        }
        let disks = snapshot.disks.iter_mut().map(|disk| &mut disk.holders);
        for holders in disks.chain(snapshot.volumes.iter_mut().map(|v| &mut v.holders)) {
            holders.truncate(keep);
        }
    }
    while snapshot.encoded_len() > BUDGET {
        snapshot.truncated = true;
        cast_doubt(snapshot, []);
        let filesystems = &mut snapshot.filesystems;
        filesystems.truncate(filesystems.len() * 3 / 4);
        snapshot.disks.truncate(snapshot.disks.len() * 3 / 4);
        snapshot.volumes.truncate(snapshot.volumes.len() * 3 / 4);
    }
}

#[cfg(test)]
mod tests {
    use unmoor_proto::v1::{GuestVolume, Holder};

    use super::*;

    #[test]
    fn holders_are_shed_before_any_volume_is() {
        for (handle_bytes, is_cut) in [(10, false), (4000, true)] {
            let holder = Holder {
                path: "p".repeat(1000),
                ..Holder::default()
            };
            let volume = GuestVolume {
                handle: "h".repeat(handle_bytes),
                holders: vec![holder; 8],
                ..GuestVolume::default()
            };
            let mut snapshot = Snapshot {
                volumes: vec![volume; 1000],
                ..Snapshot::default()
            };
            fit(&mut snapshot);
            assert!(snapshot.encoded_len() < MAX_REPORT_BYTES);
            assert_eq!(
                (snapshot.truncated, snapshot.volumes.len() < 1000),
                (is_cut, is_cut)
            );
        }
    }
}
