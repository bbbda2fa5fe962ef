//! Every way in which a paced drain gives way to Cluster API's own before it is done.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    scene::{
        EXCLUDE_DRAIN, PACING_HOOK, Scene, annotate, label,
        worlds::{cut_off, with_flags},
    },
    unmoor::{HOOK, MODE_LABEL},
    world::World,
};

use crate::support::{
    PACED_DRAIN, Paced, has_annotation, kubectl_unmoor, wait_pacing_hook, world_with,
};

fn pacing(name: &str) -> Result<World> {
    world_with(name, PACED_DRAIN, "true")
}

/// A drain that would wait for ever: the first of its two volumes does not detach.
fn stalled<'a>(world: &'a World, name: &str) -> Result<Paced<'a>> {
    let paced = Paced::new(world, name, 2)?;
    paced.scene.delete()?;
    paced.wait_evicted(1)?;
    Ok(paced)
}

fn wait_unhooked(scene: &Scene) -> Result<()> {
    scene.world.wait_until("both hooks to go", || {
        Ok(!scene.has_hook() && !has_annotation(scene, PACING_HOOK))
    })
}

/// Checks that nothing of Unmoor's is in the way of the rest of the deletion.
fn expect_let_go(paced: &Paced) -> Result<()> {
    wait_unhooked(&paced.scene)?;
    paced.wait_evicted(2)?;
    (paced.stateful_pods.iter()).try_for_each(|stateful_pod| stateful_pod.volume.detach())?;
    paced.scene.wait_deleted().map(drop)
}

#[test]
fn an_excluded_drain_evicts_nothing_and_does_not_cordon() -> Result<()> {
    let world = pacing("drain-excluded")?;
    let paced = Paced::new(&world, "worker", 1)?;
    annotate(&paced.scene.object, EXCLUDE_DRAIN, Some(""))?;
    paced.scene.delete()?;
    paced.expect_handover("Excluded")?;
    paced.scene.wait_for_step("WaitingForVolumeDetach")?;
    assert!(paced.evicted().is_empty());
    assert!(paced.scene.node().object.get()?["spec"]["unschedulable"].is_null());
    Ok(())
}

#[test]
fn the_drain_timeout_ends_it() -> Result<()> {
    let timeout = Duration::from_secs(5);
    let world = pacing("drain-timeout")?;
    let scene = Scene::with(&world, "worker", |machine| {
        machine["spec"]["deletion"]["nodeDrainTimeoutSeconds"] = timeout.as_secs().into();
    })?;
    let paced = Paced::of(scene, 2)?;
    let start = Instant::now();
    paced.scene.delete()?;
    paced.expect_handover("TimedOut")?;
    // Cluster API's times are in whole seconds.
    assert!(start.elapsed() + Duration::from_secs(1) >= timeout);
    paced.finish_unpaced()
}

#[test]
fn an_unreachable_node_ends_it() -> Result<()> {
    let world = pacing("unreachable")?;
    let paced = stalled(&world, "worker")?;
    let ready = json!({ "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown" });
    (paced.scene.node().object).patch_status(&json!({ "conditions": [ready] }))?;
    paced.expect_handover("NodeDown")?;
    paced.wait_evicted(2).map(drop)
}

#[test]
fn a_workload_cluster_that_cannot_be_read_ends_it_after_the_doubt_timeout() -> Result<()> {
    let world = pacing("unreadable")?;
    let paced = stalled(&world, "worker")?;
    cut_off(&world)?;
    (world.coordinator).start(&[("--doubt-timeout", "3s"), ("--reconnect-grace", "0s")])?;
    paced.expect_handover("Unreadable")?;
    let event = paced.scene.event("Drain", "PacedDrainEnded")?;
    assert_eq!(event["type"], "Warning");
    Ok(())
}

#[test]
fn deleting_the_cluster_ends_it() -> Result<()> {
    let world = pacing("paced-teardown")?;
    let paced = stalled(&world, "worker")?;
    world.cluster.delete()?;
    paced.scene.expect_released("False/ClusterDeleting")?;
    paced.expect_handover("ClusterDeleting")?;
    assert_eq!(paced.evicted().len(), 1);
    Ok(())
}

#[test]
fn turning_pacing_off_removes_only_its_hook() -> Result<()> {
    let world = pacing("pacing-off")?;
    let running = Scene::new(&world, "running")?;
    wait_pacing_hook(&world, &running)?;
    let paced = stalled(&world, "worker")?;
    annotate(&world.cluster, PACED_DRAIN, None)?;
    paced.expect_handover("OptedOut")?;
    world.wait_until("the running Machine's pre-drain hook to go", || {
        Ok(!has_annotation(&running, PACING_HOOK))
    })?;
    assert!(running.has_hook());
    paced.finish_unpaced()
}

#[test]
fn opting_the_cluster_out_removes_both_hooks() -> Result<()> {
    let world = pacing("cluster-out")?;
    let running = Scene::new(&world, "running")?;
    wait_pacing_hook(&world, &running)?;
    let paced = stalled(&world, "worker")?;
    label(&world.cluster, MODE_LABEL, None)?;
    wait_unhooked(&running)?;
    expect_let_go(&paced)
}

/// Each Machine also shows that the one before has given its turn back.
#[test]
fn letting_one_machine_go_removes_both_hooks() -> Result<()> {
    let world = pacing("machine-out")?;
    let skipped = stalled(&world, "skipped")?;
    annotate(&skipped.scene.object, "unmoor.dev/skip", Some(""))?;
    expect_let_go(&skipped)?;

    let by_hand = stalled(&world, "by-hand")?;
    annotate(&by_hand.scene.object, HOOK, None)?;
    expect_let_go(&by_hand)?;

    let released = stalled(&world, "released")?;
    world.coordinator.kill();
    let words = ["release", "released", "--reason", "urgent", "--yes"];
    let (succeeded, printed) = kubectl_unmoor(&world, &words)?;
    assert!(succeeded, "{printed}");
    expect_let_go(&released)
}

#[test]
fn disarm_removes_both_hooks_with_no_coordinator() -> Result<()> {
    let world = pacing("paced-disarm")?;
    let running = Scene::new(&world, "running")?;
    wait_pacing_hook(&world, &running)?;
    let paced = stalled(&world, "worker")?;
    world.coordinator.kill();
    let (succeeded, printed) = kubectl_unmoor(&world, &["disarm", "--yes"])?;
    assert!(succeeded, "{printed}");
    wait_unhooked(&running)?;
    expect_let_go(&paced)
}

#[test]
fn a_pre_drain_hook_that_waits_for_ours_is_given_the_doubt_timeout() -> Result<()> {
    let world = with_flags("stand-off", &[("--doubt-timeout", "3s")])?;
    annotate(&world.cluster, PACED_DRAIN, Some("true"))?;
    let paced = Paced::new(&world, "worker", 1)?;
    let other = "pre-drain.delete.hook.machine.cluster.x-k8s.io/wants-to-be-last";
    annotate(&paced.scene.object, other, Some(""))?;
    paced.scene.delete()?;
    paced.expect_handover("OtherHook")?;
    assert!(paced.evicted().is_empty());
    annotate(&paced.scene.object, other, None)?;
    paced.wait_evicted(1).map(drop)
}
