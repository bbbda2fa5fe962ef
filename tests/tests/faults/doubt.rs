//! Rows 3, 5 and 8: the timeouts, leftovers and unknown witnesses, and the clocks behind them.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use unmoor_proto::v1::{Snapshot, Transport, UseState};
use unmoor_tests::world::World;

use crate::support::{
    HOOK_STAGE, Scene, Trace, annotate, label, time,
    worlds::{self, PATIENT, TIMEOUT, cut_off, hasty, impatient, patient},
};

#[test]
fn the_hold_timeout_releases_a_volume_in_use() -> Result<()> {
    let scene = Scene::new(impatient()?, "hold-timeout")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.leaked()])?;
    let start = Instant::now();
    scene.delete()?;
    scene.expect_warning("False/TimedOut", &[&volume.claim, "backup-agent"])?;
    assert!(start.elapsed() >= TIMEOUT);
    Ok(())
}

#[test]
fn the_machines_own_detach_timeout_ends_both_waits() -> Result<()> {
    let scene = Scene::with(patient()?, "detach-timeout", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = 2.into();
    })?;
    let volume = scene.volume()?;
    volume.attach()?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.expect_warning("False/TimedOut", &[&volume.claim])
}

#[test]
fn a_detach_timeout_of_zero_is_no_limit() -> Result<()> {
    let scene = Scene::with(patient()?, "zero-timeout", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = 0.into();
    })?;
    scene.hold()?;
    scene.stays_hooked()?;
    scene.finish()
}

#[test]
fn an_idle_disk_is_a_leftover() -> Result<()> {
    let scene = Scene::new(hasty()?, "idle")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.idle()])?;
    scene.delete_and_expect_doubt("False/Leftovers", &[&volume.claim, &volume.device])
}

#[test]
fn dead_maps_and_dead_mounts_are_leftovers() -> Result<()> {
    let scene = Scene::new(hasty()?, "dead")?;
    let (luks, multipath, nfs) = (scene.volume()?, scene.volume()?, scene.volume()?);
    let causes = [
        "its backing device is gone",
        "all paths are down",
        "the mount is stale",
    ];
    scene.shows(&[
        (luks.in_state(UseState::Dead, causes[0])).with(|map| map.kind = "crypt".into()),
        (multipath.in_state(UseState::Dead, causes[1])).with(|map| map.kind = "multipath".into()),
        nfs.in_state(UseState::Dead, causes[2]).over_nfs(),
    ])?;
    let claims = [&*luks.claim, &multipath.claim, &nfs.claim];
    scene.delete_and_expect_doubt("False/Leftovers", &[claims, causes].concat())
}

#[test]
fn an_orphan_volume_attachment_that_is_not_attached_is_a_leftover() -> Result<()> {
    let scene = Scene::new(hasty()?, "orphan")?;
    let volume = scene.volume()?;
    volume.leave_attachment()?;
    scene.shows(&[])?;
    scene.delete_and_expect_doubt("False/Leftovers", &[&volume.attachment.name])
}

#[test]
fn an_unattached_volume_attachment_holds_while_its_disk_is_in_the_guest() -> Result<()> {
    let scene = Scene::new(hasty()?, "half-attached")?;
    let volume = scene.volume()?;
    volume.leave_attachment()?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.outlasts_timeouts("False/StillAttached", &[&volume.claim])?;
    Ok(())
}

#[test]
fn a_network_disk_must_leave_the_guest_even_with_no_attacher() -> Result<()> {
    let scene = Scene::new(hasty()?, "iscsi-session")?;
    let iscsi = json!({ "targetPortal": "192.0.2.1", "iqn": "iqn.2020-01.example:logs", "lun": 0 });
    let volume = scene.volume_from(("kubernetes.io/iscsi", ""), json!({ "iscsi": iscsi }))?;
    scene.shows(&[(volume.idle()).with(|disk| disk.transport = Transport::Iscsi.into())])?;
    scene.delete_and_expect_doubt("False/Leftovers", &[&volume.claim])
}

#[test]
fn a_machine_with_no_agent_is_released_as_unknown() -> Result<()> {
    let scene = Scene::new(hasty()?, "no-agent")?;
    scene.delete_and_expect_doubt("Unknown/GuestUnknown", &["no agent"])
}

#[test]
fn a_snapshot_with_a_gap_in_it_is_unknown_and_never_empty() -> Result<()> {
    let scene = Scene::new(patient()?, "gaps")?;
    let volume = scene.volume()?;
    let torn = Snapshot {
        problems: vec!["mountinfo changed while it was read".into()],
        ..scene.snapshot(&[])
    };
    let truncated = Snapshot {
        truncated: true,
        ..scene.snapshot(&[])
    };
    let stray = Trace::disk("sdq", UseState::InUse).with(|disk| disk.filesystem = "xfs".into());
    let unreadable = volume.in_state(UseState::Unknown, "sysfs did not answer");
    let from_a_later_agent = volume.in_state(UseState::Unspecified, "a new state");
    scene.reports(torn.clone())?;
    scene.delete()?;
    for (snapshot, cause) in [
        (torn, "mountinfo changed"),
        (truncated, "more disks or mounts"),
        (scene.snapshot(&[stray]), "sdq"),
        (scene.snapshot(&[unreadable]), "sysfs did not answer"),
        (scene.snapshot(&[from_a_later_agent]), "a new state"),
    ] {
        scene.reports(snapshot)?;
        scene.wait_held("Unknown/GuestUnknown", &[cause])?;
    }
    scene.finish()
}

#[test]
fn an_unreachable_workload_cluster_is_released_as_unknown() -> Result<()> {
    let world = World::new("unreachable")?;
    let scene = Scene::new(&world, "worker")?;
    cut_off(&world)?;
    (world.coordinator).start(&[("--doubt-timeout", "3s"), ("--reconnect-grace", "0s")])?;
    scene.delete_and_expect_doubt("Unknown/CloudUnknown", &["Kubernetes unknown"])
}

#[test]
fn a_windows_node_is_released_as_soon_as_the_cloud_side_is_clear() -> Result<()> {
    let scene = Scene::new(patient()?, "windows")?;
    let node = &scene.node().object;
    label(node, "kubernetes.io/os", Some("windows"))?;
    let volume = scene.volume()?;
    node.patch_status(&json!({
        "nodeInfo": { "operatingSystem": "windows" },
        "volumesInUse": [volume.unique_name()],
    }))?;
    scene.delete()?;
    scene.expect_held("False/StillAttached")?;

    node.patch_status(&json!({ "volumesInUse": null }))?;
    scene.expect_warning("Unknown/GuestUnknown", &["Windows"])
}

#[test]
fn no_clock_runs_before_the_hook_stage() -> Result<()> {
    const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/other";
    let scene = Scene::new(impatient()?, "early")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.idle()])?;
    annotate(&scene.object, PRE_DRAIN, Some(""))?;
    scene.delete()?;
    scene.wait_told("Unknown/AwaitingHookStage", &["pre-drain"])?;
    scene.stays_hooked_for(TIMEOUT)?;

    let start = Instant::now();
    annotate(&scene.object, PRE_DRAIN, None)?;
    scene.expect_released("False/TimedOut")?;
    assert!(start.elapsed() >= TIMEOUT);
    Ok(())
}

#[test]
fn doubt_runs_only_while_nothing_holds_and_then_starts_afresh() -> Result<()> {
    let scene = Scene::new(patient()?, "afresh")?;
    let (idle, used) = (scene.volume()?, scene.volume()?);
    let doubt_since = || {
        let found = scene.wait_departure("doubt", |s| s["clocks"]["doubtSince"].is_string())?;
        time(&found["status"]["clocks"]["doubtSince"])
    };
    scene.shows(&[idle.idle()])?;
    scene.delete()?;
    let first = doubt_since()?;

    scene.shows(&[idle.idle(), used.leaked()])?;
    let held = scene.wait_departure("a hold", |status| status["reason"] == "InUseInGuest")?;
    assert!(held["status"]["clocks"]["doubtSince"].is_null());
    scene.shows(&[idle.idle()])?;
    assert!(doubt_since()? > first);
    scene.finish()
}

#[test]
fn a_restart_keeps_the_clocks_and_waits_for_witnesses_before_acting_on_them() -> Result<()> {
    let world = worlds::with_flags("restart", PATIENT)?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_for_step(HOOK_STAGE)?;
    scene.wait_held("False/Leftovers", &[])?;
    let clocks = scene.departure()?["status"]["clocks"].take();

    world.coordinator.kill();
    scene.silence();
    (world.coordinator).start(&[("--doubt-timeout", "1ms"), ("--reconnect-grace", "1h")])?;
    scene.wait_held("False/Leftovers", &["last heard"])?;
    scene.stays_hooked_for(Duration::from_secs(1))?;
    assert_eq!(scene.departure()?["status"]["clocks"], clocks);

    // The leftover was not one after all.
    scene.shows(&[volume.leaked()])?;
    scene.wait_held("False/InUseInGuest", &[])?;
    scene.finish()
}
