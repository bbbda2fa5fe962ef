//! A journal that a release wrote opens whole, and is saved with all that it had.

use std::fs;

use serde_json::Value;

use super::Store;
use crate::kernel::Progress;

const VERSION_1: &str = include_str!("v1-every-field.json");

fn assert_kept(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (name, field) in fields {
                assert_kept(field, &new[name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_kept(item, &new[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path} of a released journal"),
    }
}

#[test]
fn version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("journal-b.json");
    fs::write(&file, VERSION_1).unwrap();
    let mut store = Store::new(folder.path(), "b", Progress::default());
    let journal = store.load();
    assert!(!journal.volumes.is_empty(), "{:?}", journal.gap);

    fs::remove_file(&file).unwrap();
    store.save(&journal).unwrap();
    let saved: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    assert_kept(&VERSION_1.parse().unwrap(), &saved, "");
}

#[test]
fn the_mark_of_a_journal_that_is_behind_is_still_found() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("journal-b.stale"), "").unwrap();
    let store = Store::new(folder.path(), "b", Progress::default());
    assert!(store.load().gap.is_some());
}
