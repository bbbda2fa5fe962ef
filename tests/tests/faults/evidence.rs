//! True needs a fresh snapshot, and silence erases nothing.

use anyhow::Result;
use serde_json::Value;
use unmoor_tests::{kubernetes::kinds::DEPARTURE, world::World};

use crate::support::{
    RawStream, Scene,
    worlds::{cut_off, hasty, patient},
};

#[test]
fn a_clean_snapshot_that_answers_no_request_releases_nothing() -> Result<()> {
    let scene = Scene::new(patient()?, "unasked")?;
    let (line, clean) = (RawStream::dial(&scene)?, scene.snapshot(&[]));
    line.send(&clean, 0);
    scene.delete()?;
    line.wait_rescan_after(0)?;
    line.send(&clean, 0);
    scene.wait_held("Unknown/GuestUnknown", &["rescan"])?;

    line.answer_until(&clean, || !scene.has_hook())?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_snapshot_requested_before_the_cloud_side_cleared_releases_nothing() -> Result<()> {
    let scene = Scene::new(patient()?, "stale")?;
    let volume = scene.volume()?;
    volume.leave_attachment()?;
    let (line, clean) = (RawStream::dial(&scene)?, scene.snapshot(&[]));
    line.send(&clean, 0);
    scene.delete()?;
    line.answer_until(&clean, || scene.verdict().reason == "Leftovers")?;

    // The attach completes while this answer is on its way, and someone removes the attachment.
    let early = line.rescan_id();
    line.send(&clean, early);
    scene.object.nudge()?;
    let early = line.wait_rescan_after(early)?;
    volume.detach()?;
    line.send(&clean, early);
    line.wait_rescan_after(early)?;
    scene.stays_hooked()?;

    let leaked = scene.snapshot(&[volume.leaked()]);
    line.answer_until(&leaked, || scene.verdict().reason == "InUseInGuest")?;
    drop(line);
    scene.finish()
}

#[test]
fn a_hold_stands_when_its_agent_falls_silent() -> Result<()> {
    let (scene, volume) = Scene::held(hasty()?, "silent")?;
    scene.silence();
    let words = ["last heard", &volume.claim, "backup-agent", "no agent"];
    scene.outlasts_timeouts("False/InUseInGuest", &words)?;
    scene.finish()
}

#[test]
fn a_hold_stands_when_its_agent_goes_blind() -> Result<()> {
    let (scene, volume) = Scene::held(hasty()?, "blind")?;
    let mut blind = scene.snapshot(&[]);
    blind.problems.push("/proc is not readable".into());
    scene.reports(blind)?;
    scene.outlasts_timeouts("False/InUseInGuest", &[&volume.claim, "not readable"])?;
    scene.finish()
}

#[test]
fn ordinary_use_last_heard_before_the_hook_stage_is_doubt_and_is_named() -> Result<()> {
    let scene = Scene::new(hasty()?, "hearsay")?;
    let volume = scene.volume()?;
    volume.attach()?;
    scene.shows(&[volume.mounted_for(&Value::Null)])?;
    scene.delete()?;
    scene.wait_told("False/InUseInGuest", &["volume wait"])?;
    scene.silence();
    scene.wait_told("False/StillAttached", &["no agent"])?;
    volume.detach()?;
    scene.expect_warning(
        "Unknown/GuestUnknown",
        &["no agent", "last heard", &volume.claim],
    )
}

#[test]
fn all_testimony_stands_across_a_restart_that_finds_every_witness_silent() -> Result<()> {
    let world = World::new("blackout")?;
    let (scene, used) = Scene::held(&world, "worker")?;
    let attached = scene.volume()?;
    attached.attach()?;
    scene.wait_held("False/InUseInGuest", &[&attached.claim])?;

    cut_off(&world)?;
    (world.coordinator).start(&[("--doubt-timeout", "1ms"), ("--reconnect-grace", "0s")])?;
    let words = [
        &used.claim,
        &attached.claim,
        "Kubernetes, last heard",
        "Guest, last heard",
    ];
    scene.wait_held("False/InUseInGuest", &words)?;
    scene.stays_hooked()
}

#[test]
fn deleting_the_departure_erases_no_evidence() -> Result<()> {
    let world = hasty()?;
    let (scene, volume) = Scene::held(world, "shredded")?;
    let name = scene.departure()?["metadata"]["name"].take();
    let name = name.as_str().unwrap_or_default();
    (world
        .management
        .api
        .object(DEPARTURE, &world.namespace, name))
    .delete()?;
    scene.silence();
    scene.wait_held("False/InUseInGuest", &["last heard", &volume.claim])?;
    scene.wait_departure("a new record", |status| status["reason"] == "InUseInGuest")?;
    scene.finish()
}
