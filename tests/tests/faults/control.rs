//! What an operator can switch: the mode, opting out, the hook itself, pause and move.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    host::wait::stays,
    kubernetes::api::{condition, is_deleting, text},
    unmoor::{HOOK, MODE_LABEL},
    world::{Options, Verdict, World},
};

use crate::support::{
    Scene, annotate, assert_mentions, label, time,
    worlds::{PATIENT, kubectl, patient},
};

const SKIP: &str = "unmoor.dev/skip";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const MOVING: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
const IDENTITY: &str = "unmoor.dev/identity";

fn wait_hooked(scene: &Scene, hooked: bool) -> Result<()> {
    (scene.world).wait_until("the hook to change", || Ok(scene.has_hook() == hooked))
}

/// Checks that a held Machine went with no verdict, and that this was told and recorded.
fn expect_ending(scene: &Scene, ending: &str, claim: &str) -> Result<()> {
    scene.wait_deleted()?;
    assert_eq!(scene.verdict().summary(), "False/InUseInGuest");
    let event = scene.event("Release", ending)?;
    assert_eq!(event["type"], "Warning");
    assert_mentions(text(&event["note"]), &[claim]);
    let record = scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    assert_eq!(record["status"]["outcome"]["kind"], ending);
    Ok(())
}

fn pause_cluster(world: &World, paused: bool) -> Result<()> {
    (world.cluster).patch(&json!({ "spec": { "paused": paused } }))?;
    Ok(())
}

fn wait_paused(scene: &Scene) -> Result<Value> {
    scene.wait_departure("the pause", |s| s["clocks"]["pausedSince"].is_string())
}

#[test]
fn observe_mode_records_what_would_have_been_held_and_holds_nothing() -> Result<()> {
    let options = Options {
        mode: Some("observe"),
        ..Options::default()
    };
    let world = World::with("observed", &options)?;
    let (scene, infra) = Scene::with_slow_provider(&world, "worker")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.leaked()])?;
    scene.delete()?;
    let event = scene.event("Observe", "WouldHaveHeld")?;
    assert_mentions(text(&event["note"]), &[&volume.claim, "backup-agent"]);
    world.wait_until("the VM's deletion", || Ok(is_deleting(&infra.seen())))?;
    stays(
        "the Machine to wait for its VM",
        Duration::from_secs(2),
        || !scene.object.is_gone(),
    )?;
    infra.clear_finalizers()?;

    let record = scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    let status = &record["status"];
    assert_eq!(status["wouldHold"], "InUseInGuest");
    assert_eq!(status["outcome"]["kind"], "Observed");
    assert!(
        status["outcome"]["heldSeconds"].as_u64() >= Some(1),
        "{status:#}"
    );
    for version in scene.object.history() {
        assert!(version["metadata"]["annotations"][HOOK].is_null());
    }
    Ok(())
}

#[test]
fn the_skip_annotation_takes_the_hook_off_until_it_is_removed() -> Result<()> {
    let scene = Scene::new(patient()?, "skipping")?;
    annotate(&scene.object, SKIP, Some(""))?;
    wait_hooked(&scene, false)?;
    annotate(&scene.object, SKIP, None)?;
    wait_hooked(&scene, true)?;

    let volume = scene.hold()?;
    annotate(&scene.object, SKIP, Some("true"))?;
    expect_ending(&scene, "OptedOut", &volume.claim)
}

fn leaving_enforce_takes_every_hook_off(name: &str, mode: Option<&str>) -> Result<()> {
    let world = World::new(name)?;
    let running = Scene::new(&world, "running")?;
    let (held, volume) = Scene::held(&world, "held")?;
    label(&world.cluster, MODE_LABEL, mode)?;
    wait_hooked(&running, false)?;
    expect_ending(&held, "OptedOut", &volume.claim)
}

#[test]
fn removing_the_mode_label_takes_every_hook_off() -> Result<()> {
    leaving_enforce_takes_every_hook_off("opted-out", None)
}

#[test]
fn switching_to_observe_takes_every_hook_off() -> Result<()> {
    leaving_enforce_takes_every_hook_off("demoted", Some("observe"))
}

#[test]
fn a_mistyped_mode_is_reported_and_takes_no_protection_away() -> Result<()> {
    let world = World::new("mistyped")?;
    let scene = Scene::new(&world, "worker")?;
    label(&world.cluster, MODE_LABEL, Some("enforced"))?;
    world.wait_until("a Warning on the Cluster", || {
        let events = kubectl(&world, &["events", "--types=Warning"])?;
        Ok(["InvalidMode", "Cluster/prod", "\"enforced\""]
            .iter()
            .all(|w| events.contains(w)))
    })?;
    scene.hold()?;
    scene.stays_hooked()?;
    scene.finish()
}

#[test]
fn a_hook_removed_from_a_running_machine_is_put_back() -> Result<()> {
    let scene = Scene::new(patient()?, "rehooked")?;
    annotate(&scene.object, HOOK, None)?;
    scene.world.wait_until("the hook to return", || {
        Ok(scene.object.get()?["metadata"]["annotations"][HOOK].is_string())
    })
}

#[test]
fn removing_the_hook_by_hand_releases_and_is_recorded() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "by-hand")?;
    annotate(&scene.object, HOOK, None)?;
    expect_ending(&scene, "Overridden", &volume.claim)
}

#[test]
fn plain_kubectl_releases_a_machine_whose_coordinator_is_gone() -> Result<()> {
    let world = World::new("uninstalled")?;
    let (scene, volume) = Scene::held(&world, "worker")?;
    world.coordinator.kill();
    kubectl(
        &world,
        &["annotate", "machines", "--all", &format!("{HOOK}-")],
    )?;
    scene.wait_deleted()?;

    world.coordinator.start(PATIENT)?;
    expect_ending(&scene, "Overridden", &volume.claim)
}

#[test]
fn a_machine_that_is_already_deleting_never_gets_the_hook() -> Result<()> {
    let options = Options {
        mode: None,
        ..Options::default()
    };
    let world = World::with("late-opt-in", &options)?;
    let (late, infra) = Scene::with_slow_provider(&world, "late")?;
    let running = Scene::new(&world, "running")?;
    late.delete()?;
    late.wait_for_step("WaitingForInfrastructureDeletion")?;
    label(&world.cluster, MODE_LABEL, Some("enforce"))?;
    wait_hooked(&running, true)?;
    late.departure()?;

    infra.clear_finalizers()?;
    world.wait_until("the Machine to go", || Ok(late.object.is_gone()))?;
    let history = late.object.history();
    assert!(
        history
            .iter()
            .all(|v| v["metadata"]["annotations"][HOOK].is_null())
    );
    Ok(())
}

#[test]
fn a_paused_cluster_is_left_alone() -> Result<()> {
    let world = World::new("paused")?;
    let running = Scene::new(&world, "running")?;
    let (held, _) = Scene::held(&world, "held")?;
    pause_cluster(&world, true)?;
    wait_paused(&held)?;
    let before = held.verdict();
    held.shows(&[])?;
    annotate(&running.object, SKIP, Some(""))?;
    held.stays_hooked()?;
    assert!(running.has_hook());
    assert_eq!(held.verdict(), before);

    pause_cluster(&world, false)?;
    wait_hooked(&running, false)?;
    held.finish()
}

#[test]
fn a_paused_machines_clocks_stop() -> Result<()> {
    let scene = Scene::new(patient()?, "frozen")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_held("False/Leftovers", &[])?;
    annotate(&scene.object, PAUSED, Some(""))?;
    let before = wait_paused(&scene)?["status"]["clocks"].take();
    let start = Instant::now();
    scene.stays_hooked()?;
    let pause = start.elapsed();

    annotate(&scene.object, PAUSED, None)?;
    let after = scene.wait_departure("the end of the pause", |s| {
        s["clocks"]["pausedSince"].is_null()
    })?;
    for clock in ["heldSince", "doubtSince"] {
        let moved = &after["status"]["clocks"][clock];
        assert!(
            time(moved)? >= time(&before[clock])? + pause,
            "{before} {after:#}"
        );
    }
    scene.finish()
}

/// Does to a Machine what `clusterctl move` does in the source cluster, and returns the copy that
/// it would create in the target: the same annotations, with no UID and no status.
fn move_away(scene: &Scene) -> Result<Value> {
    pause_cluster(scene.world, true)?;
    scene.world.wait_until("Cluster API to pause", || {
        Ok(condition(&scene.object.seen(), "Paused")["status"] == "True")
    })?;
    let old = scene.object.get()?;
    annotate(&scene.object, MOVING, Some(""))?;
    scene.object.delete()?;
    scene.object.clear_finalizers()?;
    (scene.world).wait_until("the Machine to go", || Ok(scene.object.is_gone()))?;
    let (labels, annotations) = (&old["metadata"]["labels"], &old["metadata"]["annotations"]);
    Ok(json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": old["spec"] }))
}

#[test]
fn a_moved_machine_is_no_departure_and_its_copy_is_protected() -> Result<()> {
    let world = World::new("moved")?;
    let scene = Scene::new(&world, "worker")?;
    world.wait_until("the pin", || {
        Ok(scene.object.seen()["metadata"]["annotations"][IDENTITY].is_string())
    })?;
    let copy = move_away(&scene)?;
    let pin = copy["metadata"]["annotations"][IDENTITY].clone();
    assert_mentions(text(&pin), &[&scene.node().system_uuid]);
    scene.object.create(copy)?;
    pause_cluster(&world, false)?;
    world.wait_until("the copy to run", || {
        Ok(scene.object.seen()["status"]["phase"] == "Running")
    })?;
    assert!(scene.departures()?.is_empty());
    assert!(
        scene
            .object
            .history()
            .iter()
            .all(|v| Verdict::of(v).reason.is_empty())
    );

    scene.hold()?;
    assert_eq!(
        scene.object.seen()["metadata"]["annotations"][IDENTITY],
        pin
    );
    scene.shows(&[])?;
    scene.wait_deleted()?;
    assert_eq!(scene.verdict().summary(), "True/Detached");
    Ok(())
}

#[test]
fn the_mark_of_a_move_means_nothing_on_a_machine_that_is_not_paused() -> Result<()> {
    let scene = Scene::with(patient()?, "marked", |machine| {
        machine["metadata"]["annotations"][MOVING] = "".into();
    })?;
    scene.hold()?;
    scene.finish()
}

#[test]
fn a_machine_moved_in_the_middle_of_a_hold_is_not_called_released() -> Result<()> {
    let world = World::new("moved-held")?;
    let (scene, _) = Scene::held(&world, "worker")?;
    move_away(&scene)?;
    let record = scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    assert_eq!(record["status"]["outcome"]["kind"], "Moved");
    assert!(
        scene
            .events()?
            .iter()
            .all(|event| event["action"] != "Release")
    );
    assert!(!is_deleting(&scene.infra.get()?));
    Ok(())
}
