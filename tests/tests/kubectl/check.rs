//! `check`.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        api::{items, text},
        kinds::{CLUSTER, Kind, POD},
    },
    unmoor::MODE_LABEL,
    world::{Options, World},
};

use crate::plugin::Plugin;

const POOL: Kind = Kind::new(CLUSTER.api_version, "MachinePool", "machinepools");
const RESOURCE_SET: Kind = Kind::new(
    "addons.cluster.x-k8s.io/v1beta2",
    "ClusterResourceSet",
    "clusterresourcesets",
);

/// Waits for exactly these findings, each as `Severity Reason name`, and checks the exit code.
fn expect(world: &World, plugin: &Plugin, expected: &[&str]) -> Result<Value> {
    let mut report = Value::Null;
    let waited = world.wait_until(&format!("the findings {expected:?}"), || {
        let run = plugin.run("check -o json")?;
        report = run.json()?;
        let found: Vec<String> = (items(&report["findings"]).iter())
            .map(|it| {
                [&it["severity"], &it["reason"], &it["subject"]["name"]]
                    .map(text)
                    .join(" ")
            })
            .collect();
        let faulty = found.iter().any(|finding| finding.starts_with("Fault"));
        run.exits(faulty.into());
        assert_eq!(report["ok"], !faulty);
        Ok(found == expected)
    });
    waited.map_err(|error| error.context(format!("{report:#}")))?;
    Ok(report)
}

#[test]
fn check_names_each_gap_and_fails_only_on_faults() -> Result<()> {
    // With the tunnel on, a running pod counts as an agent.
    let options = Options {
        coordinator: Some(&[("--tunnel", "true")]),
        ..Options::default()
    };
    let world = World::with("gaps", &options)?;
    let plugin = Plugin::of(&world)?;
    let object = |kind, name| world.management.api.object(kind, "gaps", name);
    expect(&world, &plugin, &["Warning NamespaceNotCovered gaps"])?;

    let worker = world.machine_without_agent("worker")?;
    let agent = format!("unmoor-agent-{}", worker.node().name());
    let agent = world.workload.api.object(POD, "unmoor-system", &agent);
    agent.patch_status(&json!({ "phase": "Pending" }))?;
    let report = expect(
        &world,
        &plugin,
        &["Fault AgentMissing prod", "Fault NamespaceNotCovered gaps"],
    )?;
    assert_eq!(report["findings"][0]["nodes"], json!(["gaps-worker"]));

    agent.patch_status(&json!({ "phase": "Running" }))?;
    object(RESOURCE_SET, "agent").create(json!({
        "metadata": { "labels": { "app.kubernetes.io/part-of": "unmoor" } },
        "spec": {
            "clusterSelector": { "matchLabels": { MODE_LABEL: "enforce" } },
            "resources": [{ "kind": "ConfigMap", "name": "agent" }],
        },
    }))?;
    expect(&world, &plugin, &[])?;
    (plugin.run("check")?.exits(0)).says(&["0 faults, 0 warnings", "on 2 of 2 Machines"]);

    (worker.object).patch(&json!({ "metadata": { "annotations": { "unmoor.dev/skip": "" } } }))?;
    object(POOL, "spot").create(crate::uninstall::machine_group(&json!({})))?;
    for (name, mode) in [
        ("dev", None),
        ("trial", Some("observe")),
        ("typo", Some("enforced")),
    ] {
        object(CLUSTER, name).create(json!({
            "metadata": { "labels": mode.map(|mode| json!({ MODE_LABEL: mode })) },
            "spec": { "paused": false },
        }))?;
    }
    let all = [
        "Fault ClusterUnreachable trial",
        "Fault InvalidMode typo",
        "Fault ClusterUnreachable typo",
        "Warning NotOptedIn dev",
        "Warning Skipped prod",
        "Warning PoolWithoutMachines spot",
        "Warning ObserveMode trial",
    ];
    assert_eq!(
        expect(&world, &plugin, &all)?["findings"][4]["machines"],
        json!(["worker"])
    );
    world.wait_until("the missing Secret to be named", || {
        Ok(plugin
            .run("check")?
            .out
            .contains("Secret gaps/trial-kubeconfig does not exist"))
    })
}

#[test]
fn check_reports_bad_credentials_a_stopped_coordinator_and_missing_hooks() -> Result<()> {
    let world = World::new("outage")?;
    let plugin = Plugin::of(&world)?;
    let annotations = json!({ "unmoor.dev/cloud-credentials": "absent" });
    (world.cluster).patch(&json!({ "metadata": { "annotations": annotations } }))?;
    world.wait_until("the credentials to be blamed", || {
        let out = plugin.run("check")?.out;
        Ok(out.contains("CloudUnreachable") && out.contains("absent"))
    })?;

    let worker = world.machine_without_agent("worker")?;
    world.coordinator.kill();
    let annotations = json!({ unmoor_tests::unmoor::HOOK: null });
    (worker.object).patch(&json!({ "metadata": { "annotations": annotations } }))?;
    let expected = [
        "Fault CoordinatorUnreachable unmoor-coordinator",
        "Fault HookMissing prod",
        "Warning NamespaceNotCovered outage",
    ];
    assert_eq!(
        expect(&world, &plugin, &expected)?["findings"][1]["machines"],
        json!(["worker"])
    );
    Ok(())
}
