//! Replays every capture under `tests/captures`, whose README tells how to add one.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use unmoor_proto::v1::{GuestVolume, Snapshot};

use super::Capture;
use crate::{commands::words, journal::Journal, rules::Rules, testing::outline};

#[derive(Deserialize)]
struct Labelled {
    expect: Expectation,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expectation {
    volumes: BTreeMap<String, String>,
    holders: BTreeMap<String, String>,
    unexplained: Vec<String>,
    problems: bool,
}

impl Expectation {
    fn check(&self, snapshot: &Snapshot, what: &str) {
        let state = |volume: &GuestVolume| {
            let state = words::state(volume.state());
            if volume.only_first_mount {
                "first-mount"
            } else {
                state
            }
        };
        let volumes = snapshot.volumes.iter();
        let holders = self.holders.iter().filter(|&(name, wanted)| {
            let named = snapshot
                .volumes
                .iter()
                .filter(|v| words::volume(v) == *name);
            let mut holders = named.flat_map(|volume| &volume.holders);
            holders.any(|h| [&h.process, &h.path, &h.device].contains(&wanted))
        });
        let found = Self {
            volumes: volumes
                .map(|v| (words::volume(v), state(v).into()))
                .collect(),
            holders: holders.map(|(a, b)| (a.clone(), b.clone())).collect(),
            unexplained: snapshot
                .unexplained_disks()
                .map(|d| d.name.clone())
                .collect(),
            problems: !snapshot.problems.is_empty(),
        };
        assert_eq!(found, *self, "{what}: {:#?}", snapshot.volumes);
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|e| e.unwrap().path())
        .collect();
    paths.sort();
    paths
}

/// Returns how many captures are in `folder` and below it.
fn replay(folder: &Path, is_story: bool) -> usize {
    let (mut count, mut journal) = (0, Journal::default());
    for path in entries(folder) {
        if path.is_dir() {
            count += replay(&path, true);
        }
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        let (text, name) = (fs::read_to_string(&path).unwrap(), path.display());
        let labelled = serde_json::from_str(&text).map(|Labelled { expect }| expect);
        let expect = labelled.unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut capture = Capture::parse(&text).unwrap_or_else(|error| panic!("{name}: {error}"));
        let rules = capture.rules();
        let snapshot = capture.judge(&rules);
        expect.check(&snapshot, &format!("{name}, with its own journal"));
        if is_story {
            let rules = Rules {
                captured: Vec::new(),
                ..rules
            };
            // A volume is forgotten in the second scan that misses it.
            capture.judge_with(&mut journal, &rules);
            let snapshot = capture.judge_with(&mut journal, &rules);
            expect.check(&snapshot, &format!("{name}, after the steps before it"));
        }
        capture.redact();
        let redacted = Capture::parse(&capture.to_json().unwrap()).unwrap();
        let redacted = redacted.judge(&redacted.rules());
        assert_eq!(outline(&redacted), outline(&snapshot), "{name}, redacted");
        count += 1;
    }
    count
}

#[test]
fn every_capture_is_judged_as_it_expects() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/captures");
    assert!(replay(&corpus, false) > 0, "the corpus is empty");
}
