use serde_json::Value;

use super::*;

/// A record with every field of format 1. It must open whole in every later release.
fn version_1() -> Value {
    serde_json::from_str(include_str!("../v1.json")).unwrap()
}

fn open(record: Value) -> Stored {
    Stored::from_object(&serde_json::from_value(record).unwrap())
}

#[test]
fn format_1_opens_whole() {
    let (written, opened) = (version_1(), open(version_1()));
    assert_eq!(json!(opened.spec), written["spec"]);
    assert_eq!(json!(opened.status), written["status"]);
    assert_eq!(
        opened.key,
        key_for(&opened.machine(), &opened.spec.machine_uid)
    );
}

#[test]
fn a_later_format_is_left_alone() {
    let mut record = version_1();
    record["spec"]["formatVersion"] = (FORMAT_VERSION + 1).into();
    assert!(open(record).foreign);
}

fn edited(pointer: &str, value: Value) -> Stored {
    let mut record = version_1();
    *record.pointer_mut(pointer).unwrap() = value;
    open(record)
}

#[test]
fn evidence_outlives_whatever_else_cannot_be_read() {
    let whole = open(version_1()).status;
    for (pointer, value) in [
        ("/spec/formatVersion", json!(FORMAT_VERSION + 1)),
        ("/spec/node", json!({ "name": "node-1" })),
        ("/status/reason", json!("Later")),
        ("/status/phase", json!("Later")),
        ("/status/volumes/0/reason", json!("Later")),
        ("/status/witnesses/guest/finding", json!("Later")),
        ("/status/timeline", json!("none")),
    ] {
        let opened = edited(pointer, value);
        assert_eq!((opened.foreign, &opened.lost), (true, &None), "{pointer}");
        assert_eq!(opened.spec.machine, "worker-1", "{pointer}");
        assert_eq!(opened.status.volumes[0].volume, whole.volumes[0].volume);
        assert_eq!(opened.status.clocks, whole.clocks, "{pointer}");
        assert_eq!(opened.status.boot_id, whole.boot_id, "{pointer}");
    }
}

#[test]
fn evidence_that_cannot_be_read_is_named() {
    for (pointer, value, field) in [
        (
            "/status/volumes/0/guest/finding",
            json!("Later"),
            "status.volumes",
        ),
        ("/status/volumes", json!({ "pv-1": {} }), "status.volumes"),
        ("/status/clocks/heldSince", json!(17), "status.clocks"),
        ("/status", json!([1]), "status"),
        (
            "/status",
            json!({ "phase": "Later", "remainingVolumes": 1, "disks": [{}] }),
            "status.volumes",
        ),
    ] {
        assert_eq!(
            edited(pointer, value).lost.as_deref(),
            Some(field),
            "{pointer}"
        );
    }
}

/// Every field whose name ends in `Since`.
fn starts(value: &Value) -> Vec<i64> {
    match value {
        Value::Array(items) => items.iter().flat_map(starts).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, value)| match value.as_str() {
                Some(at) if name.ends_with("Since") => {
                    vec![at.parse::<unmoor_core::model::Time>().unwrap().millis()]
                }
                _ => starts(value),
            })
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn a_step_moves_every_stored_clock_and_leaves_none_in_the_future() {
    let record = version_1();
    let stepped = |millis, now: &str| {
        let mut status = open(record.clone()).status;
        status.step_clocks(millis, now.parse().unwrap());
        starts(&json!(status))
    };
    let before = stepped(0, "2027-01-01T00:00:00Z");
    assert_eq!(before.len(), 9);
    for millis in [3_600_000, -3_600_000] {
        let moved: Vec<_> = before.iter().map(|at| at + millis).collect();
        assert_eq!(stepped(millis, "2027-01-01T00:00:00Z"), moved);
    }
    assert_eq!(stepped(0, "1970-01-01T00:00:01Z"), [1000; 9]);
}
