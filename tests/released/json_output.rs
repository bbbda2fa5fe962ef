//! `-o json`: each field's place and type, and the values of those that are names.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use unmoor_tests::{
    binaries,
    host::process::{Process, command},
    kubernetes::api::text,
};

use crate::{
    baseline::{Facts, check_in_time},
    fleet::{Fleet, data, ended_departures},
    here,
    mock_api::merge,
};

/// Fields whose values programs compare.
const NAMES: [&str; 12] = [
    ".answer",
    ".apiVersion",
    ".kind",
    ".outcome",
    ".phase",
    ".reason",
    ".severity",
    ".state",
    ".status",
    ".transport",
    ".version",
    ".waitingFor",
];
/// An operator's own words.
const FREE_TEXT: &str = ".override.reason";

fn describe(value: &Value, path: &str, facts: &mut Facts) {
    let kind = match value {
        // A field that is null here may get a value later, but it may not go.
        Value::Null => return facts.add(path, "present"),
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "fraction",
        Value::Number(_) => "integer",
        Value::String(text) if text.parse::<k8s_openapi::jiff::Timestamp>().is_ok() => "time",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                describe(item, &format!("{path}[]"), facts);
            }
            "array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                describe(field, &format!("{path}.{name}"), facts);
            }
            "object"
        }
    };
    facts.add(path, "present");
    facts.add(path, kind);
    if NAMES.iter().any(|name| path.ends_with(name)) && !path.ends_with(FREE_TEXT) {
        facts.add(path, format!("can be {value}"));
    }
}

/// The exit code is left alone, since `check` and `disarm` fail for what they find here.
fn printed(mut command: Command) -> Result<Value> {
    let output = command.output()?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("{command:?}: {output:?}"))
}

#[test]
fn the_agent_keeps_its_json() -> Result<()> {
    let mut capture: Value = fs::read_to_string(here("data/capture.json"))?.parse()?;
    let (file, mut facts) = (NamedTempFile::new()?, Facts::default());
    // With a problem, no disk is idle.
    for problems in [json!([]), json!(["a problem"])] {
        capture["problems"] = problems;
        fs::write(&file, capture.to_string())?;
        let mut inspect = command(binaries::agent()?);
        inspect
            .args(["inspect", "-o", "json", "--from"])
            .arg(file.path());
        describe(&printed(inspect)?, "inspect", &mut facts);
    }
    facts.check("json-unmoor-agent")
}

/// Departures of Machines in `data/fleet.yaml`, which between them have every phase and wait.
fn open_departures() -> Result<Vec<Value>> {
    let full = data("departures.yaml")?.remove(0);
    let details = ["guest", "kubernetes", "cloud"].map(|it| (it, json!({ "detail": "why" })));
    let details = Value::from_iter(details);
    let mut volume = full["status"]["volumes"][0].clone();
    merge(&mut volume, &details);
    let detached = "The wait for detaching is over: 1 volume left the machine, and none remains.";
    let changes = [
        ("held", json!({ "witnesses": details, "volumes": [volume] })),
        (
            "pacing",
            json!({ "phase": "Draining", "pacedDrain": { "handedOver": null } }),
        ),
        (
            "locked",
            json!({ "reason": "Detached", "message": detached, "outcome": null }),
        ),
        ("unhooked", json!({ "phase": "Observed", "hooked": false })),
    ];
    let departures = changes.map(|(machine, status)| {
        let mut departure = full.clone();
        let uid = format!("uid-{machine}");
        let change = json!({
            "metadata": { "name": format!("{machine}-{}", &uid[..8]) },
            "spec": { "machine": machine, "machineUID": uid },
            "status": status,
        });
        merge(&mut departure, &change);
        departure
    });
    Ok(departures.into())
}

#[test]
fn the_plugin_keeps_its_json() -> Result<()> {
    let departures = [ended_departures()?, open_departures()?].concat();
    let machines = departures.iter().map(|it| text(&it["spec"]["machine"]));
    let mut lines = machines
        .map(|name| format!("explain {name}"))
        .collect::<Vec<_>>();
    let fleet = Fleet::start(departures)?;
    let address = fleet.coordinator.query_address;
    lines.extend([
        format!("explain running --query-address={address}"),
        "status".into(),
        format!("check -A --query-address={address}"),
        "check".into(),
        "check --machine-api=gardener".into(),
        "release held --reason=test --yes".into(),
        "disarm -A --agents --yes".into(),
        "disarm --coordinator=missing/missing --dry-run".into(),
    ]);
    let log = fleet.dir.path().join("watch.log");
    let watch = Process::start(fleet.plugin("status --watch")?, &log)?;
    watch.wait_ready("a line of JSON", || watch.output().contains('\n'))?;
    let first = watch.output().lines().next().map(serde_json::from_str);
    let first: Value = first.context("no line")??;
    check_in_time("json-kubectl-unmoor", || {
        let mut facts = Facts::default();
        for line in &lines {
            let name = line.split(' ').next().unwrap_or_default();
            describe(&printed(fleet.plugin(line)?)?, name, &mut facts);
        }
        for field in ["apiVersion", "kind", "phase"] {
            let path = format!("status --watch.{field}");
            describe(&first[field], &path, &mut facts);
        }
        Ok(facts)
    })
}
