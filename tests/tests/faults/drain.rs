//! Row 4's `NotDrained`, and `DrainSkipped`: every way in which a pod outlasts Cluster API's drain.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        Object,
        kinds::{Kind, MACHINE},
    },
    world::World,
};

use crate::support::{
    EXCLUDE_DRAIN, EXCLUDE_WAIT, FakeVolume, Scene, annotate, label,
    worlds::{PATIENT, TIMEOUT, add_control_plane, hasty, kubectl, patient},
};

const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
const DRAIN_LABEL: &str = "cluster.x-k8s.io/drain";

/// Checks that a pod which drain skips holds nothing, in Cluster API's wait or in Unmoor's.
fn is_exempt(
    name: &str,
    run: impl FnOnce(&Scene<'static>, &FakeVolume) -> Result<Value>,
) -> Result<()> {
    let scene = Scene::new(patient()?, name)?;
    let volume = scene.volume()?;
    let pod = run(&scene, &volume)?;
    volume.attach()?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.delete()?;
    let pod_name = pod["metadata"]["name"].as_str().context("no name")?;
    scene.expect_warning("False/NotDrained", &[&volume.claim, pod_name])
}

fn drain_rule(scene: &Scene, behavior: &str, machines: &Value) -> Result<()> {
    let kind = Kind::new(MACHINE.api_version, "MachineDrainRule", "machinedrainrules");
    let world = scene.world;
    let rule = (world.management.api).object(kind, &world.namespace, scene.name());
    rule.create(json!({ "spec": {
        "drain": { "behavior": behavior },
        "machines": [{ "selector": { "matchLabels": machines } }],
        "pods": [{ "selector": { "matchLabels": { "app": scene.name() } } }],
    }}))?;
    Ok(())
}

fn labelled_pod(scene: &Scene, volume: &FakeVolume) -> Result<Value> {
    scene.pod("db", &[volume], |pod| {
        pod["metadata"]["labels"]["app"] = scene.name().into();
    })
}

fn control_plane(world: &World) -> Object {
    (world.management.api).object(MACHINE, &world.namespace, "control-plane")
}

#[test]
fn a_daemon_set_pods_volume_is_not_waited_for() -> Result<()> {
    is_exempt("daemon", Scene::daemon_pod)
}

#[test]
fn the_volume_of_a_pod_with_the_skip_label_is_not_waited_for() -> Result<()> {
    is_exempt("skip-label", |scene, volume| {
        scene.pod("db", &[volume], |pod| {
            pod["metadata"]["labels"][DRAIN_LABEL] = "skip".into();
        })
    })
}

#[test]
fn the_volume_of_a_pod_that_a_drain_rule_skips_is_not_waited_for() -> Result<()> {
    is_exempt("skip-rule", |scene, volume| {
        drain_rule(scene, "Skip", &json!({}))?;
        labelled_pod(scene, volume)
    })
}

/// A mirror pod can have no claim, and the node knows it by its static pod's UID.
#[test]
fn a_mirror_pods_volume_is_not_waited_for() -> Result<()> {
    let scene = Scene::new(patient()?, "mirror")?;
    let volume = scene.volume()?;
    let static_uid = "0123456789abcdef0123456789abcdef";
    scene.pod("etcd", &[], |pod| {
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = static_uid.into();
    })?;
    scene.shows(&[volume.mounted_for(&json!({ "metadata": { "uid": static_uid } }))])?;
    scene.delete()?;
    scene.expect_warning("False/NotDrained", &[&volume.claim, "mirror-etcd"])
}

#[test]
fn a_drain_rule_for_other_machines_exempts_nothing() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "other-rule")?;
    drain_rule(&scene, "Skip", &json!({ "pool": "elsewhere" }))?;
    let pod = labelled_pod(&scene, &volume)?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.wait_held("False/NotDrained", &["arrived after the drain"])?;
    scene.stays_hooked()
}

#[test]
fn a_daemon_set_that_is_gone_exempts_nothing() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "orphan")?;
    let pod = scene.pod("logs", &[&volume], |pod| {
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "name": "gone",
            "uid": "00000000-0000-0000-0000-000000000000",
            "controller": true,
        }]);
    })?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.wait_held("False/NotDrained", &["arrived after the drain"])?;
    scene.stays_hooked()
}

#[test]
fn an_exempt_pod_does_not_excuse_an_evicted_pods_volume() -> Result<()> {
    let scene = Scene::new(hasty()?, "mixed")?;
    let (exempt, evicted) = (scene.volume()?, scene.volume()?);
    let daemon = scene.daemon_pod(&exempt)?;
    scene.pod("db", &[&evicted], |_| {})?;
    scene.shows(&[exempt.mounted_for(&daemon), evicted.leaked()])?;
    scene.delete()?;
    scene.outlasts_timeouts("False/InUseInGuest", &[&evicted.claim])?;

    scene.shows(&[exempt.mounted_for(&daemon)])?;
    scene.expect_warning("False/NotDrained", &[&exempt.claim])
}

#[test]
fn an_excluded_drain_does_not_wait_for_the_pods_that_it_leaves() -> Result<()> {
    let scene = Scene::new(patient()?, "no-drain")?;
    let volume = scene.volume()?;
    let pod = scene.pod("db", &[&volume], |_| {})?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    annotate(&scene.object, EXCLUDE_DRAIN, Some(""))?;
    scene.delete()?;
    scene.expect_warning("False/NotDrained", &[&volume.claim, "excluded"])
}

#[test]
fn an_excluded_volume_wait_is_not_brought_back() -> Result<()> {
    let scene = Scene::new(patient()?, "no-wait")?;
    let volume = scene.volume()?;
    volume.attach()?;
    scene.shows(&[volume.leaked()])?;
    annotate(&scene.object, EXCLUDE_WAIT, Some("false"))?;
    scene.delete()?;
    scene.expect_warning("False/NotDrained", &[&volume.claim])
}

#[test]
fn a_drain_that_timed_out_waits_only_for_the_pods_that_it_evicted() -> Result<()> {
    let world = patient()?;
    let scene = Scene::with(world, "drain-timeout", |machine| {
        machine["spec"]["deletion"]["nodeDrainTimeoutSeconds"] = 3.into();
    })?;
    let (stuck, evicted) = (scene.volume()?, scene.volume()?);
    let pod = labelled_pod(&scene, &stuck)?;
    // Its eviction begins and never ends.
    let terminating = scene.pod("cache", &[&evicted], |pod| {
        pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    })?;
    let kind = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    let budget = (world.workload.api).object(kind, &world.namespace, scene.name());
    let selector = json!({ "matchLabels": { "app": scene.name() } });
    budget.create(json!({ "spec": { "minAvailable": 1, "selector": selector } }))?;
    budget.patch_status(&json!({ "observedGeneration": 1, "desiredHealthy": 1 }))?;
    scene.shows(&[stuck.mounted_for(&pod), evicted.mounted_for(&terminating)])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&evicted.claim])?;
    scene.stays_hooked()?;

    scene.shows(&[stuck.mounted_for(&pod)])?;
    scene.expect_warning("False/NotDrained", &[&stuck.claim, "timed out"])
}

#[test]
fn a_drain_skipped_for_want_of_a_control_plane_machine_is_not_waited_for() -> Result<()> {
    let world = World::new("headless")?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume()?;
    let pod = scene.pod("db", &[&volume], |_| {})?;
    volume.attach()?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    control_plane(&world).delete()?;
    scene.delete()?;
    scene.expect_warning(
        "False/NotDrained",
        &[&volume.claim, "no control plane Machine"],
    )
}

#[test]
fn a_managed_control_plane_needs_no_machine_for_the_drain_to_count() -> Result<()> {
    let world = World::new("managed")?;
    add_control_plane(&world, true)?;
    label(&control_plane(&world), CONTROL_PLANE_LABEL, None)?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume()?;
    let pod = scene.pod("db", &[&volume], |_| {})?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.delete()?;
    scene.expect_held("False/InUseInGuest")?;
    assert!(scene.pod_object("db").get().is_err());
    scene.finish()
}

/// From v1.14, Cluster API never drains again once it has reached the hook.
#[test]
fn a_pod_that_lands_after_the_drain_is_given_the_doubt_timeout() -> Result<()> {
    let (scene, volume) = Scene::held(hasty()?, "latecomer")?;
    let start = Instant::now();
    let pod = scene.pod("db", &[&volume], |_| {})?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.expect_warning("False/NotDrained", &["latecomer-db", "after the drain"])?;
    assert!(start.elapsed() >= TIMEOUT);
    Ok(())
}

/// In v1.14, one pass with no control plane Machine, or with a failed read of the InfraMachine,
/// skips the drain for good. Up to v1.13, a control plane Machine without the `kcp-cleanup` hook
/// skips it too. v1.14 cannot produce that, but it leaves the same Machine as this: at the hook,
/// with no `nodeDrainStartTime` and no cause to be seen.
#[test]
fn a_drain_skipped_for_no_known_cause_holds_until_the_printed_command_is_run() -> Result<()> {
    let world = World::new("skipped")?;
    let scene = Scene::new(&world, "worker")?;
    scene.pod("web", &[], |pod| {
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true,
        }]);
    })?;
    world.coordinator.kill();
    label(&control_plane(&world), CONTROL_PLANE_LABEL, None)?;
    scene.delete()?;
    world.wait_until("Cluster API to give the drain up for good", || {
        let deletion = &scene.object.seen()["status"]["deletion"];
        Ok(deletion["waitForPreTerminateHookStartTime"].is_string())
    })?;
    // Until its own cache has that time too, it would still drain.
    let touch = json!({ "spec": { "deletion": { "nodeDeletionTimeoutSeconds": 11 } } });
    scene.object.patch(&touch)?;
    let generation = scene.object.get()?["metadata"]["generation"].take();
    world.wait_until("Cluster API to read its own write", || {
        Ok(scene.object.seen()["status"]["observedGeneration"] == generation)
    })?;
    label(&control_plane(&world), CONTROL_PLANE_LABEL, Some(""))?;
    world.coordinator.start(PATIENT)?;
    scene.shows(&[])?;
    let verdict = scene.wait_held("False/DrainSkipped", &["skipped/worker-web"])?;
    scene.stays_hooked()?;
    assert!(scene.departure()?["status"]["clocks"]["doubtSince"].is_null());

    let mut lines = verdict.message.lines();
    let printed = lines.find_map(|line| line.split_once("kubectl "));
    let words: Vec<_> = printed.context("no command")?.1.split(' ').collect();
    assert_eq!(words[..2], ["drain", scene.node().name()]);
    kubectl(&world, &words)?;
    scene.finish()
}
