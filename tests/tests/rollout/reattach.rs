//! The opt-in wait for volumes to be attached on another node.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;
use unmoor_tests::{
    assert_mentions,
    host::wait::wait_until,
    kubernetes::{
        api::text,
        kinds::{CSI_DRIVER, EVENT},
    },
    scene::{EXCLUDE_WAIT, FakeVolume, Scene, annotate, time},
    world::World,
};

use crate::support::{
    NEXT_NODE, PATIENT, QUIET, WAIT_FOR_REATTACH, delete_and_detach, delete_with,
    expect_reattachment, kubectl_unmoor, reattachment, wait_reattachment, world_with,
};

const WAITING: &str = "False/WaitingForReattach";
const TIMED_OUT: &str = "False/ReattachTimedOut";
/// The wait of the [`hurried`] world.
const WAIT: Duration = Duration::from_secs(5);

fn shared(
    slot: &'static OnceLock<Result<World>>,
    name: &str,
    wait: &str,
) -> Result<&'static World> {
    let world = slot.get_or_init(|| world_with(name, WAIT_FOR_REATTACH, wait));
    world.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// The wait never runs out here.
fn waiting() -> Result<&'static World> {
    static WORLD: OnceLock<Result<World>> = OnceLock::new();
    shared(&WORLD, "waiting", "true")
}

fn hurried() -> Result<&'static World> {
    static WORLD: OnceLock<Result<World>> = OnceLock::new();
    shared(&WORLD, "hurried", "5s")
}

/// A Machine that is held only because its detached volume has yet to arrive.
fn awaiting<'a>(world: &'a World, name: &str) -> Result<(Scene<'a>, FakeVolume)> {
    let scene = Scene::new(world, name)?;
    let volume = scene.volume()?;
    volume.want()?;
    delete_and_detach(&scene, &volume)?;
    assert_mentions(&wait_reattachment(&scene, WAITING)?, &[&volume.claim]);
    Ok((scene, volume))
}

fn arrive(scene: &Scene, volume: &FakeVolume) -> Result<()> {
    volume.attach_to(NEXT_NODE, true)?;
    scene.expect_released("True/Detached")?;
    expect_reattachment(scene, "True/Reattached")
}

fn reattach_since(scene: &Scene) -> Result<Timestamp> {
    time(&scene.departure()?["status"]["clocks"]["reattachSince"])
}

/// Checks that the wait ran out, no earlier than [`WAIT`] after `start`.
fn expect_whole_wait(scene: &Scene, volume: &FakeVolume, start: Timestamp) -> Result<()> {
    expect_reattachment(scene, TIMED_OUT)?;
    let status = &scene.departure()?["status"];
    let since = reattach_since(scene)?;
    assert!(start <= since, "{start} {status:#}");
    assert!(
        since + WAIT <= time(&status["outcome"]["at"])?,
        "{status:#}"
    );
    scene
        .world
        .wait_until("a Warning that names the volume", || {
            Ok(scene.events()?.iter().any(|event| {
                (event["reason"] == "ReattachTimedOut" && event["type"] == "Warning")
                    && text(&event["note"]).contains(&volume.claim)
            }))
        })
}

#[test]
fn the_hook_stays_after_the_detach_until_the_volume_is_attached_elsewhere() -> Result<()> {
    let (scene, volume) = awaiting(waiting()?, "wanted")?;
    scene.wait_told("True/Detached", &[])?;
    let attachment = volume.attach_to(NEXT_NODE, false)?;
    scene.stays_hooked_for(QUIET)?;
    assert_eq!(scene.verdict().summary(), "True/Detached");
    let (_, printed) = kubectl_unmoor(scene.world, &["explain", "wanted"])?;
    assert_mentions(&printed.to_lowercase(), &["reattach", &volume.claim]);

    attachment.patch_status(&json!({ "attached": true }))?;
    scene.expect_released("True/Detached")?;
    expect_reattachment(&scene, "True/Reattached")?;
    assert_eq!(scene.departure()?["status"]["moves"][0]["node"], NEXT_NODE);
    Ok(())
}

#[test]
fn a_volume_that_nobody_wants_is_not_waited_for() -> Result<()> {
    let scene = Scene::new(waiting()?, "unwanted")?;
    // A Pending pod with another claim changes nothing.
    scene.volume()?.want()?;
    delete_and_detach(&scene, &scene.volume()?)?;
    scene.expect_released("True/Detached")?;
    expect_reattachment(&scene, "True/NothingToReattach")
}

#[test]
fn the_wait_ends_when_the_waiting_pod_is_deleted() -> Result<()> {
    let scene = Scene::new(waiting()?, "scaled-down")?;
    let volume = scene.volume()?;
    let pod = volume.want()?;
    delete_and_detach(&scene, &volume)?;
    wait_reattachment(&scene, WAITING)?;
    pod.delete()?;
    expect_reattachment(&scene, "True/NothingToReattach")
}

#[test]
fn a_volume_that_needs_no_attachment_is_not_waited_for() -> Result<()> {
    let scene = Scene::new(waiting()?, "nfs")?;
    let driver = "nfs.rig.unmoor.dev";
    let no_attacher = json!({ "spec": { "attachRequired": false } });
    (scene.world.workload.api.object(CSI_DRIVER, "", driver)).create(no_attacher)?;
    let volume = scene.volume_of(driver, "export-1")?;
    volume.want()?;
    scene.shows(&[volume.leaked().over_nfs()])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim])?;
    scene.finish()?;
    expect_reattachment(&scene, "True/NothingToReattach")
}

#[test]
fn an_excluded_volume_wait_excludes_this_one_too() -> Result<()> {
    let scene = Scene::new(waiting()?, "excluded")?;
    let volume = scene.volume()?;
    volume.want()?;
    volume.attach()?;
    annotate(&scene.object, EXCLUDE_WAIT, Some(""))?;
    delete_with(&scene, &volume)?;
    scene.expect_released("False/NotDrained")?;
    expect_reattachment(&scene, "Unknown/NotAwaited")
}

#[test]
fn a_volume_that_never_arrives_times_out_with_a_warning() -> Result<()> {
    let scene = Scene::new(hurried()?, "stranded")?;
    let volume = scene.volume()?;
    volume.want()?;
    let start = Timestamp::now();
    delete_and_detach(&scene, &volume)?;
    scene.expect_released("True/Detached")?;
    expect_whole_wait(&scene, &volume, start)
}

/// The VolumeAttachment that the detach gave up on still says `attached: true`.
#[test]
fn a_detach_that_used_all_its_time_leaves_the_wait_whole() -> Result<()> {
    let scene = Scene::with(hurried()?, "slow-detach", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = WAIT.as_secs().into();
    })?;
    let volume = scene.volume()?;
    volume.want()?;
    volume.attach()?;
    delete_with(&scene, &volume)?;
    scene.expect_released("False/TimedOut")?;
    let detach_since = time(&scene.departure()?["status"]["clocks"]["detachWaitSince"])?;
    expect_whole_wait(&scene, &volume, detach_since + WAIT)
}

#[test]
fn an_old_attachment_on_the_same_node_does_not_count() -> Result<()> {
    let scene = Scene::with(waiting()?, "same-node", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = 1.into();
    })?;
    let volume = scene.volume()?;
    volume.want()?;
    volume.attach()?;
    delete_with(&scene, &volume)?;
    wait_reattachment(&scene, WAITING)?;
    scene.stays_hooked_for(QUIET)?;
    assert_eq!(volume.attachment.get()?["status"]["attached"], true);
    assert!(scene.departure()?["status"]["moves"][0]["node"].is_null());

    volume.attach_to(NEXT_NODE, true)?;
    scene.expect_released("False/TimedOut")?;
    expect_reattachment(&scene, "True/Reattached")
}

#[test]
fn a_shutdown_or_a_crash_is_not_a_timeout_and_keeps_the_clock() -> Result<()> {
    let world = world_with("restarted", WAIT_FOR_REATTACH, "true")?;
    let (scene, volume) = awaiting(&world, "worker")?;
    let since = reattach_since(&scene)?;
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        world.coordinator.signal(signal);
        wait_until("its exit", || {
            Ok(world.coordinator.check_running().is_err())
        })?;
        scene.silence();
        world.coordinator.start(PATIENT)?;
        scene.shows(&[])?;
        scene.stays_hooked()?;
        wait_reattachment(&scene, WAITING)?;
        assert_eq!(reattach_since(&scene)?, since);
    }
    arrive(&scene, &volume)?;
    let history = scene.object.history();
    assert!(
        history
            .iter()
            .all(|version| reattachment(version) != TIMED_OUT)
    );
    let events = scene.events()?;
    assert!(
        events
            .iter()
            .all(|event| event["reason"] != "ReattachTimedOut")
    );
    Ok(())
}

#[test]
fn a_volume_that_arrived_while_no_coordinator_ran_has_not_timed_out() -> Result<()> {
    let world = world_with("absent", WAIT_FOR_REATTACH, "true")?;
    let (scene, volume) = awaiting(&world, "worker")?;
    world.coordinator.kill();
    scene.silence();
    volume.attach_to(NEXT_NODE, true)?;
    let expired = [("--doubt-timeout", "1h"), ("--reattach-timeout", "1s")];
    scene.stays_hooked()?;
    world.coordinator.start(&expired)?;
    scene.shows(&[])?;
    scene.expect_released("True/Detached")?;
    expect_reattachment(&scene, "True/Reattached")
}

#[test]
fn deleting_the_cluster_ends_the_wait() -> Result<()> {
    let world = world_with("wait-teardown", WAIT_FOR_REATTACH, "true")?;
    let (scene, _volume) = awaiting(&world, "worker")?;
    world.cluster.delete()?;
    expect_reattachment(&scene, "Unknown/NotAwaited")
}

#[test]
fn a_bad_annotation_holds_nothing_and_is_reported() -> Result<()> {
    let world = world_with("misspelt", WAIT_FOR_REATTACH, "soon")?;
    let scene = Scene::new(&world, "worker")?;
    let (succeeded, printed) = kubectl_unmoor(&world, &["check"])?;
    assert!(!succeeded, "{printed}");
    assert_mentions(&printed, &[WAIT_FOR_REATTACH, "soon"]);

    let volume = scene.volume()?;
    volume.want()?;
    delete_and_detach(&scene, &volume)?;
    scene.expect_released("True/Detached")?;
    world.wait_until("a Warning", || {
        let events = world.management.api.list(EVENT, &world.namespace)?;
        Ok((events.iter()).any(|e| e["reason"] == "InvalidAnnotation" && e["type"] == "Warning"))
    })
}
