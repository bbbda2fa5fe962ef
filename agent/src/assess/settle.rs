//! The rule that good news must be seen twice.

use std::collections::BTreeMap;

use unmoor_proto::v1::{Disk, GuestVolume, Snapshot, UseState};

use super::{cast_doubt, gravity};

/// What two scans in a row support. It equals `latest` once that has been confirmed.
pub fn confirmed(earlier: &Snapshot, latest: &Snapshot) -> Snapshot {
    let mut both = Snapshot {
        disks: merge(&earlier.disks, &latest.disks),
        volumes: merge(&earlier.volumes, &latest.volumes),
        truncated: earlier.truncated || latest.truncated,
        ..latest.clone()
    };
    let doubts = earlier
        .problems
        .iter()
        .filter(|_| latest.problems.is_empty());
    cast_doubt(&mut both, doubts.cloned());
    both
}

trait Entry: Clone {
    fn key(&self) -> [&str; 3];
    fn is_same(&self, other: &Self) -> bool;
    fn use_state(&self) -> UseState;
    fn doubt(&mut self, detail: String);
}

fn merge<T: Entry>(earlier: &[T], latest: &[T]) -> Vec<T> {
    let mut unmatched: BTreeMap<_, Vec<&T>> = BTreeMap::new();
    for entry in earlier {
        unmatched.entry(entry.key()).or_default().push(entry);
    }
    let mut merged = Vec::with_capacity(latest.len());
    for entry in latest {
        let before = unmatched
            .get_mut(&entry.key())
            .filter(|all| !all.is_empty());
        let before = before.map(|all| all.remove(0));
        merged.push(match before {
            Some(before) if gravity(before.use_state()) > gravity(entry.use_state()) => {
                before.clone()
            }
            Some(before) if before.is_same(entry) => entry.clone(),
            _ => {
                let mut entry = entry.clone();
                if matches!(entry.use_state(), UseState::Idle | UseState::Dead) {
                    entry.doubt("it has only just appeared".into());
                }
                entry
            }
        });
    }
    merged.extend(unmatched.into_values().flatten().cloned());
    merged.sort_by(|a, b| a.key().cmp(&b.key()));
    merged
}

impl Entry for Disk {
    fn key(&self) -> [&str; 3] {
        [&self.name, "", ""]
    }

    fn is_same(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }

    fn use_state(&self) -> UseState {
        self.state()
    }

    fn doubt(&mut self, detail: String) {
        (self.state, self.detail) = (UseState::Unknown.into(), detail);
    }
}

impl Entry for GuestVolume {
    fn key(&self) -> [&str; 3] {
        [&self.driver, &self.handle, &self.persistent_volume]
    }

    fn is_same(&self, other: &Self) -> bool {
        self.disks == other.disks
    }

    fn use_state(&self) -> UseState {
        self.state()
    }

    fn doubt(&mut self, detail: String) {
        (self.state, self.detail) = (UseState::Unknown.into(), detail);
    }
}
