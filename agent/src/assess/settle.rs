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

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};

    use super::*;

    fn scan() -> impl Strategy<Value = Snapshot> {
        let entries = btree_map("[a-c]", (1..=4_i32, 1..3_u64), 0..4);
        (entries, any::<bool>()).prop_map(|(entries, failed)| {
            let mut snapshot = Snapshot::default();
            for (name, (state, sequence)) in entries {
                let (handle, disks) = (name.clone(), vec![sequence.to_string()]);
                snapshot.volumes.push(GuestVolume {
                    handle,
                    state,
                    disks,
                    ..GuestVolume::default()
                });
                snapshot.disks.push(Disk {
                    name,
                    sequence,
                    state,
                    ..Disk::default()
                });
            }
            cast_doubt(&mut snapshot, failed.then(|| "denied".to_owned()));
            snapshot
        })
    }

    fn check<T: Entry>(scans: [&[T]; 2], both: &[T]) {
        let listed = |list: &[T], entry: &T| list.iter().find(|e| e.key() == entry.key()).cloned();
        for (scan, may_have_left) in scans.into_iter().zip([false, true]) {
            for entry in scan {
                let reported = listed(both, entry).expect("absence is seen twice");
                assert!(gravity(reported.use_state()) >= gravity(entry.use_state()));
            }
            for idle in both.iter().filter(|e| e.use_state() == UseState::Idle) {
                assert!(listed(scan, idle).map_or(may_have_left, |seen| seen.is_same(idle)));
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn nothing_is_idle_or_gone_on_the_word_of_one_scan(earlier in scan(), latest in scan()) {
            let both = confirmed(&earlier, &latest);
            check([&earlier.disks, &latest.disks], &both.disks);
            check([&earlier.volumes, &latest.volumes], &both.volumes);
            let is_whole = earlier.problems.is_empty() && latest.problems.is_empty();
            prop_assert_eq!(both.problems.is_empty(), is_whole);
            prop_assert_eq!(confirmed(&latest, &latest), latest);
        }
    }
}
