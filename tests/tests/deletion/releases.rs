//! What goes straight through. No timeout can be the cause: they are all an hour or more.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    kubernetes::{api::text, kinds::DEPARTURE},
    unmoor::{CONDITION, HOOK, MODE_LABEL},
    world::{Options, World},
};

use crate::{assert_mentions, leak_a_volume, new_world, usual};

#[test]
fn a_machine_with_no_volumes_is_released() -> Result<()> {
    let world = new_world("no-volumes")?;
    let machine = world.machine("worker")?;
    machine.delete()?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_machine_with_no_node_is_released() -> Result<()> {
    let world = new_world("no-node")?;
    let machine = world.machine_with("worker", None, |_| {})?;
    machine.delete()?;
    machine.expect_released("Unknown/NoNode")?;
    Ok(())
}

#[test]
fn a_deleting_cluster_is_released_with_a_warning_about_its_volumes() -> Result<()> {
    let world = new_world("teardown")?;
    let machine = world.machine("worker")?;
    let volume = machine.node().run_pod("db", 1)?.remove(0);
    world.wait_until("the coordinator to know of the volume", || {
        Ok(world.coordinator.get_machine(machine.name())?["volumes"][0]["devices"].is_array())
    })?;
    world.cluster.delete()?;

    let remains = machine.expect_released("False/ClusterDeleting")?;
    assert_eq!(remains.in_use, [volume.claim.as_str()]);
    let events = machine.events()?;
    let warning = events
        .iter()
        .rfind(|event| event["reason"] == "ClusterDeleting")
        .unwrap();
    assert_mentions(text(&warning["note"]), &[&volume.claim]);
    // The control plane Machine, which has no agent, must go too.
    world.wait_until("the Cluster to go", || {
        world.cluster.nudge()?;
        Ok(world.cluster.is_gone())
    })
}

#[test]
fn another_controllers_hook_is_neither_awaited_nor_removed() -> Result<()> {
    const OTHER: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/other";
    let world = new_world("other-hook")?;
    let machine = world.machine("worker")?;
    let other_hook = |value| {
        machine
            .object
            .patch(&json!({ "metadata": { "annotations": { OTHER: value } } }))
    };
    other_hook(Some("other"))?;
    machine.delete()?;
    world.wait_until("Unmoor's hook to go", || Ok(!machine.has_hook()))?;
    assert_eq!(
        machine.object.get()?["metadata"]["annotations"][OTHER],
        "other"
    );

    other_hook(None)?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_cluster_is_never_touched_until_it_opts_in() -> Result<()> {
    let world = World::with(
        "not-opted-in",
        &Options {
            mode: None,
            ..usual()
        },
    )?;
    let machine = world.machine("worker")?;
    let bystander = world.machine_without_agent("bystander")?;
    let (leaked, _holder) = leak_a_volume(&machine)?;
    machine.delete()?;
    assert_eq!(machine.wait_deleted()?.in_use, [leaked.claim.as_str()]);

    for version in [machine.object.history(), bystander.object.history()].concat() {
        let json = version.to_string();
        for trace in [HOOK, CONDITION, "\"unmoor.dev/"] {
            assert!(!json.contains(trace), "{trace} is in {json}");
        }
    }
    for event in machine.events()? {
        assert_eq!(
            event["reportingController"], "machine-controller",
            "{event}"
        );
    }
    assert!(
        world
            .management
            .api
            .list(DEPARTURE, &world.namespace)?
            .is_empty()
    );

    // The coordinator was watching all along.
    world
        .cluster
        .patch(&json!({ "metadata": { "labels": { MODE_LABEL: "enforce" } } }))?;
    world.wait_until("the hook to be placed", || Ok(bystander.has_hook()))
}
