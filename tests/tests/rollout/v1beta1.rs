//! Under Cluster API v1.10's own controllers, which serve only v1beta1.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    assert_mentions,
    binaries::tool,
    host::{process::Process, scratch, wait::wait_for},
    kubernetes::{
        Contract, ControlPlane,
        api::{condition, items},
        kinds::{CLUSTER, MACHINE},
    },
    node::Detach,
    scene::{PACING_HOOK, Scene, annotate, time},
    unmoor::{CONDITION, Coordinator},
    world::{Verdict, World},
};

use crate::support::{
    PACED_DRAIN, PATIENT, Paced, WAIT_FOR_REATTACH, expect_reattachment, has_annotation,
    kubectl_unmoor, wait_pacing_hook, world_under,
};

fn older(name: &str) -> Result<World> {
    let world = world_under(name, Contract::V1beta1)?;
    assert!(!world.management.api.serves(&MACHINE.path("")));
    Ok(world)
}

fn lists(conditions: &Value, kind: &str) -> bool {
    items(conditions).iter().any(|entry| entry["type"] == kind)
}

#[test]
fn a_leaked_mount_holds_with_a_condition_that_survives_cluster_apis_writes() -> Result<()> {
    let world = older("older-hold")?;
    let machine = world.machine("worker")?;
    let volume = machine.node().run_pod("db", 1)?.remove(0);
    volume.on_detach(Detach::Lie);
    let holder = machine.node().leak_mount(&volume, "backup-agent")?;
    machine.delete()?;
    let held = machine.expect_held("False/InUseInGuest")?;
    assert_mentions(&held.message, &[&volume.claim, "backup-agent"]);

    // With no coordinator to put it back, Cluster API rewrites every condition of its own.
    world.coordinator.kill();
    let before = Verdict::of(&machine.object.get()?);
    let touched = (machine.object).patch(&json!({ "spec": { "nodeDeletionTimeout": "11s" } }))?;
    world.wait_until("Cluster API to write its conditions", || {
        let seen = machine.object.seen();
        let deleting = condition(&seen, "Deleting");
        Ok(deleting["observedGeneration"] == touched["metadata"]["generation"])
    })?;
    let stored = machine.object.get()?;
    assert_eq!(Verdict::of(&stored), before);
    assert!(lists(&stored["status"]["v1beta2"]["conditions"], CONDITION));
    assert!(lists(&stored["status"]["conditions"], "Ready"));
    assert!(!lists(&stored["status"]["conditions"], CONDITION));

    world.coordinator.start(PATIENT)?;
    drop(holder);
    volume.finish_detach()?;
    machine.expect_released("True/Detached").map(drop)
}

#[test]
fn the_detach_timeout_is_read_as_a_go_duration() -> Result<()> {
    let world = older("older-timeout")?;
    let limited = |name, timeout: &str| {
        Scene::with(&world, name, |machine| {
            machine["spec"]["nodeVolumeDetachTimeout"] = timeout.into();
        })
    };
    let (long, short) = (limited("long", "1h0m1s")?, limited("short", "0h0m4.5s")?);
    let (unlimited, volume) = (limited("unlimited", "0s")?, short.volume()?);
    long.hold()?;
    unlimited.hold()?;
    short.shows(&[volume.leaked()])?;
    short.delete()?;
    short.expect_warning("False/TimedOut", &[&volume.claim])?;
    let status = &short.departure()?["status"];
    let waited =
        time(&status["outcome"]["at"])?.duration_since(time(&status["clocks"]["detachWaitSince"])?);
    assert!(waited.as_secs() >= 4, "{status:#}");
    assert!(long.has_hook() && unlimited.has_hook());
    Ok(())
}

#[test]
fn the_plugin_shows_a_hold_and_disarms() -> Result<()> {
    let world = older("older-plugin")?;
    let (held, volume) = Scene::held(&world, "held")?;
    let running = Scene::new(&world, "running")?;
    annotate(&world.cluster, PACED_DRAIN, Some("true"))?;
    wait_pacing_hook(&world, &running)?;
    world.coordinator.kill();
    for words in [&["status"][..], &["explain", "held"]] {
        let (succeeded, printed) = kubectl_unmoor(&world, words)?;
        assert!(succeeded, "{printed}");
        assert_mentions(&printed, &["Held", "InUseInGuest", &volume.claim]);
    }

    let (succeeded, printed) = kubectl_unmoor(&world, &["disarm", "--yes"])?;
    assert!(succeeded, "{printed}");
    held.wait_deleted()?;
    world.wait_until("both hooks to go", || {
        Ok(!running.has_hook() && !has_annotation(&running, PACING_HOOK))
    })
}

#[test]
fn a_paced_drain_follows_drain_rules_and_ends_in_a_reattachment() -> Result<()> {
    let world = older("older-paced")?;
    annotate(&world.cluster, PACED_DRAIN, Some("true"))?;
    annotate(&world.cluster, WAIT_FOR_REATTACH, Some("true"))?;
    let paced = Paced::new(&world, "worker", 2)?;
    paced.stateful_pods[0].rule(&world, &json!({ "behavior": "Drain", "order": 10 }))?;
    paced.scene.delete()?;
    assert_eq!(paced.wait_evicted(1)?, [1]);
    paced.stays_at(1)?;
    paced.relocate(1)?;
    paced.relocate(0)?;
    paced.expect_handover("Done")?;
    paced.scene.finish()?;
    expect_reattachment(&paced.scene, "True/Reattached")
}

#[test]
fn a_release_from_before_drain_rules_is_refused_in_one_line() -> Result<()> {
    let plane = ControlPlane::start_bare("too-old", None)?;
    let crds = tool("capi-v1beta1-crds")?;
    for kind in [CLUSTER, MACHINE] {
        let file = crds.join(format!("cluster.x-k8s.io_{}.yaml", kind.plural));
        plane.api.install_crds(&fs::read_to_string(file)?)?;
    }
    let dir = scratch::directory("too-old-coordinator")?;
    let coordinator = Coordinator::new(&dir, &plane.kubeconfig_file, "default")?;
    let run = Process::start(coordinator.command(&[])?, &dir.join("coordinator.log"))?;
    let status = wait_for("its exit", || Ok(run.exit_status()))?;
    let output = run.output();
    assert!(!status.success() && output.lines().count() == 1, "{output}");
    assert_mentions(&output, &["older than 1.9"]);
    Ok(())
}
