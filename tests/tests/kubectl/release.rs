//! `release`.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        api::text,
        kinds::{DEPARTURE, Kind, SERVICE_ACCOUNT},
    },
    world::{Machine, World},
};

use crate::{hold, leaky_machine, plugin::Plugin, risky_world, silent_machine};

fn recorded_override(world: &World) -> Result<Value> {
    let mut departures = world.management.api.list(DEPARTURE, &world.namespace)?;
    Ok(departures[0]["status"]["override"].take())
}

fn wait_for_event(world: &World, machine: &Machine, words: &str) -> Result<()> {
    world.wait_until("an Event that quotes the override", || {
        let tells = |e: &Value| e["reason"] == "Overridden" && text(&e["note"]).contains(words);
        Ok(machine.events()?.iter().any(tells))
    })
}

/// The plugin as a user who may read, and may patch only `writable`.
fn restricted(world: &World, name: &str, writable: &str) -> Result<Plugin> {
    let object = |kind| world.management.api.object(kind, &world.namespace, name);
    let rbac = |kind, plural| object(Kind::new("rbac.authorization.k8s.io/v1", kind, plural));
    object(SERVICE_ACCOUNT).create(json!({}))?;
    rbac("Role", "roles").create(json!({ "rules": [
        { "apiGroups": ["*"], "resources": ["machines", "departures"], "verbs": ["get", "list"] },
        { "apiGroups": ["*"], "resources": [writable], "verbs": ["patch"] },
    ]}))?;
    rbac("RoleBinding", "rolebindings").create(json!({
        "roleRef": { "kind": "Role", "name": name },
        "subjects": [{ "kind": "ServiceAccount", "name": name }],
    }))?;
    let mut config: Value = serde_json::from_str(&world.management.kubeconfig)?;
    let mut issued = object(SERVICE_ACCOUNT).post("token", &json!({}))?;
    config["users"][0]["user"]["token"] = issued["status"]["token"].take();
    let plugin = Plugin::install(&world.dir, &config.to_string(), &world.namespace)?;
    world.wait_until("the Role to apply", || {
        Ok(plugin.run("status")?.code == Some(0))
    })?;
    Ok(plugin)
}

#[test]
fn a_release_records_who_and_why() -> Result<()> {
    let world = World::new("override")?;
    let plugin = Plugin::of(&world)?;
    let machine = world.machine_without_agent("worker")?;
    (plugin.run("release worker --reason early --yes")?.exits(1)).says(&["is not being deleted"]);

    hold(&machine, "Unknown/GuestUnknown")?;
    let release = plugin.json("release worker --reason 'the node is scrap'")?;
    assert_eq!(release["released"], true);
    assert_eq!(release["machine"]["override"]["by"], "admin");
    machine.wait_deleted()?;
    wait_for_event(
        &world,
        &machine,
        "admin removed the hook: the node is scrap",
    )?;
    (plugin.run("explain worker")?.exits(0)).says(&["Overridden by admin", "the node is scrap"]);
    Ok(())
}

#[test]
fn data_at_risk_takes_a_confirmation() -> Result<()> {
    let world = risky_world("confirm")?;
    let plugin = Plugin::of(&world)?;
    let (machine, leaked, _holder) = leaky_machine(&world)?;
    hold(&machine, "False/DataAtRisk")?;
    let release = "release worker --reason 'restored elsewhere'";

    (plugin.run(release)?.exits(1)).says(&["destroys", &leaked.claim, "--yes"]);
    (plugin.script(&format!("echo worker | kubectl unmoor {release}"))?).exits(1);
    for answer in ["\n", "y\n"] {
        (plugin.on_terminal(release, answer)?.exits(1)).says(&["nothing was changed"]);
    }
    machine.stays_hooked()?;
    assert!(recorded_override(&world)?.is_null());

    (plugin.on_terminal(release, "worker\n")?.exits(0)).says(&["Released Machine confirm/worker"]);
    machine.wait_deleted()?;
    assert_eq!(recorded_override(&world)?["reason"], "restored elsewhere");
    Ok(())
}

#[test]
fn with_the_coordinator_down_the_override_is_still_recorded() -> Result<()> {
    let world = World::new("alone")?;
    let plugin = Plugin::of(&world)?;
    let machine = world.machine_without_agent("worker")?;
    world.coordinator.kill();
    machine.delete()?;
    machine.wait_for_step("WaitingForPreTerminateHook")?;

    (plugin.run("release worker --reason outage")?.exits(1)).says(&["no verdict", "--yes"]);
    plugin.run("release worker --reason outage --yes")?.exits(0);
    machine.wait_deleted()?;
    (plugin.run("explain worker")?.exits(0)).says(&["Gone", "Overridden by admin", "outage"]);

    world.coordinator.start(&[])?;
    wait_for_event(&world, &machine, "admin removed the hook: outage")
}

#[test]
fn a_release_that_is_refused_halfway_leaves_neither_half() -> Result<()> {
    let world = World::new("halfway")?;
    let machine = silent_machine(&world, "worker")?;
    for (user, writable, complaint) in [
        (
            "no-record",
            "machines",
            "cannot be recorded, so the hook stays",
        ),
        (
            "no-release",
            "departures",
            "cannot patch Machine halfway/worker",
        ),
    ] {
        let run = restricted(&world, user, writable)?.run("release worker --reason x")?;
        run.exits(1).says(&[complaint]);
        assert!(recorded_override(&world)?.is_null());
    }
    machine.stays_hooked()
}
