//! What a release stored in a cluster opens whole: Departures, and the pins on Machines.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unmoor_tests::{host::wait::wait_within, kubernetes::api::text};

use crate::{
    baseline::DEADLINE,
    fleet::{Fleet, data},
    mock_api::merge,
};

const IDENTITY: &str = "unmoor.dev/identity";
const SCOPE: &str = "unmoor.dev/cloud-scope";

/// The fields of `old` that `new` lacks, or has with another value.
fn lost(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match old {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, field)| lost(field, &new[name], &format!("{path}.{name}")))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| lost(item, &new[index], &format!("{path}[{index}]")))
            .collect(),
        _ if old == new => Vec::new(),
        _ => vec![format!("{path} was {old} and is {new}")],
    }
}

#[track_caller]
fn assert_kept(old: &Value, new: &Value, what: &str) {
    let lost = lost(old, new, what);
    assert!(lost.is_empty(), "{}", lost.join("\n"));
}

/// The first Departure that the coordinator writes for a Machine, of those that `wanted` picks.
fn written(fleet: &Fleet, machine: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    wait_within(DEADLINE, &format!("the Departure of {machine}"), || {
        let mut bodies = fleet.api.writes().into_iter().map(|write| write.body);
        Ok(bodies.find(|body| body["spec"]["machine"] == machine && wanted(&body["status"])))
    })
}

/// Their Machines have gone, so the coordinator opens each, closes it and writes it back.
#[test]
fn departures_are_written_back_whole() -> Result<()> {
    let departures = data("departures.yaml")?;
    let fleet = Fleet::start(departures.clone())?;
    for mut old in departures {
        let machine = text(&old["spec"]["machine"]).to_owned();
        let new = written(&fleet, &machine, |status| status["phase"] == "Gone")
            .context("a released Departure in data/departures.yaml no longer opens")?;
        old["status"]["phase"] = "Gone".into();
        assert_kept(&old, &new, &machine);
    }
    Ok(())
}

#[test]
fn pins_are_read_and_left_as_they_are() -> Result<()> {
    let fleet = Fleet::start(data("pinned.yaml")?)?;
    let departure = written(&fleet, "pinned", |status| {
        status["witnesses"]["cloud"]["finding"] == "Unknown"
            && text(&status["witnesses"]["cloud"]["detail"]).contains("site-b")
    })
    .with_context(|| format!("the scope in {SCOPE} went unread"))?;
    assert_eq!(departure["spec"]["node"], "node-9", "node in {IDENTITY}");

    let mut questions = fleet.cloud.questions().into_iter();
    let question = questions.find(|it| it.provider_id == "mock://pinned");
    let question = question.context("the cloud was not asked")?;
    assert_eq!(question.system_uuid, "uuid-9", "systemUUID in {IDENTITY}");
    assert_eq!(question.reference, "vm-9", "reference in {SCOPE}");

    for write in fleet.api.writes().iter().filter(|it| it.name == "pinned") {
        let annotations = &write.body["metadata"]["annotations"];
        assert_eq!(annotations.get(IDENTITY).or(annotations.get(SCOPE)), None);
    }
    Ok(())
}

/// This covers the fields that show nowhere when read, and a return to the release before.
#[test]
fn pins_are_written_with_every_released_field() -> Result<()> {
    let released = data("pinned.yaml")?.remove(0);
    let fleet = Fleet::start(Vec::new())?;
    for (key, values) in [
        (
            IDENTITY,
            json!({ "node": "node-1", "nodeUID": "uid-node-1", "systemUUID": "uuid-1" }),
        ),
        (SCOPE, json!({ "scope": "site-a", "reference": "vm-17" })),
    ] {
        let pin = |object: &Value| text(&object["metadata"]["annotations"][key]).parse::<Value>();
        let new = wait_within(DEADLINE, key, || {
            let writes = fleet.api.writes();
            let mut own = writes.iter().filter(|it| it.name == "running");
            Ok(own.find_map(|write| pin(&write.body).ok()))
        })?;
        let mut expected = pin(&released)?;
        merge(&mut expected, &values);
        expected["providerID"] = "mock://running".into();
        assert_kept(&expected, &new, key);
    }
    Ok(())
}
