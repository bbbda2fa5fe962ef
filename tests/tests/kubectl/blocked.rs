//! A leak makes the detach fail, so Cluster API's own volume wait hangs short of the hook.

use anyhow::Result;
use serde_json::Value;
use unmoor_tests::{
    assert_mentions,
    kubernetes::api::text,
    node::Detach,
    scene::worlds::metric,
    world::{Machine, World},
};

use crate::{HOLDER, leaky_machine, plugin::Plugin, risky_world};

/// Deletes the Machine, and returns the note of the Warning that says it is blocked.
fn block(world: &World, machine: &Machine) -> Result<String> {
    machine.delete()?;
    machine.wait_for_step("WaitingForVolumeDetach")?;
    let mut note = String::new();
    world.wait_until("the Warning", || {
        let is_it = |it: &Value| it["reason"] == "DeletionBlocked" && it["type"] == "Warning";
        let found = machine.events()?.into_iter().find(is_it);
        note = found.map_or_else(String::new, |it| text(&it["note"]).to_owned());
        Ok(!note.is_empty())
    })?;
    Ok(note)
}

fn wait_blocked(world: &World, count: Option<u64>) -> Result<()> {
    world.wait_until("the metric", || {
        let labels = [r#"reason="InUseInGuest""#];
        Ok(metric(&world.coordinator, "unmoor_blocked_deletions", &labels)? == count)
    })
}

fn closed_record(world: &World, plugin: &Plugin) -> Result<Value> {
    world.wait_until("the record to close", || {
        Ok(plugin.json("explain worker")?["phase"] == "Gone")
    })?;
    plugin.json("explain worker")
}

#[test]
fn the_culprit_is_named_and_recording_outlasts_a_release() -> Result<()> {
    let world = World::new("blocked")?;
    let plugin = Plugin::of(&world)?;
    let (machine, leaked, holder) = leaky_machine(&world)?;
    leaked.on_detach(Detach::Stuck("device is busy".into()));
    assert_mentions(&block(&world, &machine)?, &[&leaked.claim, HOLDER]);
    wait_blocked(&world, Some(1))?;
    (plugin.run("status")?.exits(0)).says(&["Draining", &leaked.claim, HOLDER]);
    (plugin.run("explain worker")?.exits(0)).says(&[HOLDER, "--force --reason"]);

    let release = plugin.run("release worker --reason impatient")?.exits(0);
    assert!(!release.out.contains("Released"), "{release:?}");
    release.says(&["cannot go yet", HOLDER, "--force"]);
    (plugin.run("status")?.exits(0)).says(&[HOLDER]);
    wait_blocked(&world, Some(1))?;

    drop(holder);
    // With no hook, the VM could go before the agent has told of the leak's end.
    world.wait_until("the leak's end to be recorded", || {
        Ok(plugin.json("explain worker")?["reason"] == "StillAttached")
    })?;
    leaked.on_detach(Detach::After(std::time::Duration::ZERO));
    assert!(machine.wait_deleted()?.is_empty());
    wait_blocked(&world, None)?;
    let record = closed_record(&world, &plugin)?;
    assert_eq!(record["outcome"], "Overridden");
    assert_ne!(record["reason"], "InUseInGuest", "{record:#}");
    Ok(())
}

#[test]
fn force_ends_the_wait_and_takes_a_confirmation_for_data_at_risk() -> Result<()> {
    let world = risky_world("forced")?;
    let plugin = Plugin::of(&world)?;
    let (machine, leaked, _holder) = leaky_machine(&world)?;
    leaked.on_detach(Detach::Stuck("device is busy".into()));
    block(&world, &machine)?;
    let first = plugin.json("release worker --reason scrap --yes")?;
    assert_eq!(first["forced"], false);
    assert_mentions(text(&first["stillWaiting"][0]), &["Cluster API"]);

    let force = "release worker --reason hurry --force";
    (plugin.run(force)?.exits(1)).says(&["destroys", &leaked.claim, "--yes"]);
    assert!(!machine.object.get()?.to_string().contains("exclude-wait"));
    (plugin.on_terminal(force, "worker\n")?.exits(0))
        .says(&["Released Machine forced/worker", "did so: hurry"]);
    assert_eq!(machine.wait_deleted()?.in_use, [&*leaked.claim]);
    let record = closed_record(&world, &plugin)?;
    assert_eq!(record["reason"], "DataAtRisk", "{record:#}");
    assert_eq!(
        [&record["override"]["reason"], &record["force"]["reason"]],
        ["scrap", "hurry"]
    );
    Ok(())
}

#[test]
fn a_pause_is_named_as_what_still_keeps_a_released_machine() -> Result<()> {
    let world = World::new("release-paused")?;
    let plugin = Plugin::of(&world)?;
    let (machine, _leaked, _holder) = leaky_machine(&world)?;
    crate::hold(&machine, "False/InUseInGuest")?;
    let pause =
        serde_json::json!({ "metadata": { "annotations": { "cluster.x-k8s.io/paused": "" } } });
    machine.object.patch(&pause)?;
    (plugin.run("release worker --reason scrap")?.exits(0)).says(&["cannot go yet", "paused"]);
    Ok(())
}
