//! What cannot be read is no answer.

use anyhow::Result;
use http::StatusCode;
use serde_json::{Value, json};
use unmoor_tests::{
    faults::{Breakage, Proxied},
    host::random_hex,
    kubernetes::{Object, api::text, kinds::DEPARTURE},
    soak::AT_RISK_DRIVER,
    world::World,
};

use crate::support::{
    Scene,
    worlds::{Flags, PATIENT, with_flags},
};

const HASTY: Flags = &[("--doubt-timeout", "3s"), ("--reconnect-grace", "0s")];

fn record_of(scene: &Scene) -> Result<Object> {
    let name = scene.departure()?["metadata"]["name"].take();
    Ok((scene.world.management.api).object(DEPARTURE, &scene.world.namespace, text(&name)))
}

/// Restarts the coordinator on a Departure of a later format, with no agent to hear.
fn roll_back(scene: &Scene, status: &Value) -> Result<(Object, Value)> {
    scene.world.coordinator.kill();
    scene.silence();
    let record = record_of(scene)?;
    let later = record.patch(&json!({ "spec": { "formatVersion": 99 }, "status": status }))?;
    scene.world.coordinator.start(HASTY)?;
    Ok((record, later))
}

#[test]
fn the_evidence_in_a_later_releases_departure_stands_after_a_rollback() -> Result<()> {
    let world = with_flags("rollback", HASTY)?;
    let (scene, volume) = Scene::held(&world, "worker")?;
    let (record, later) = roll_back(&scene, &json!({}))?;
    scene.outlasts_timeouts("False/InUseInGuest", &["last heard", &volume.claim])?;
    scene.finish()?;
    assert_eq!(record.get()?, later);
    Ok(())
}

#[test]
fn a_departure_whose_evidence_cannot_be_read_holds_until_it_is_deleted() -> Result<()> {
    let world = with_flags("unreadable", HASTY)?;
    let (scene, _) = Scene::held(&world, "worker")?;
    let (record, later) = roll_back(&scene, &json!({ "volumes": null }))?;
    let words = ["cannot read status.volumes", &record.name, "delete it"];
    scene.outlasts_timeouts("Unknown/GuestUnknown", &words)?;
    scene.shows(&[])?;
    scene.outlasts_timeouts("Unknown/GuestUnknown", &words)?;
    assert_eq!(record.get()?, later);
    record.delete()?;
    scene.finish()
}

#[test]
fn a_refused_read_of_a_departure_is_not_a_blank_one() -> Result<()> {
    let world = World::new("refused-record")?;
    let proxied = Proxied::start(&world, 0, HASTY)?;
    let (scene, volume) = Scene::held(&world, "worker")?;
    let refused = Breakage::Fails(StatusCode::FORBIDDEN);
    (proxied.faults).break_reads(&record_of(&scene)?.name, refused);
    world.coordinator.kill();
    scene.silence();
    proxied.restart()?;
    scene.outlasts_timeouts("False/InUseInGuest", &["last heard", &volume.claim])?;
    scene.finish()
}

fn an_unread_policy_holds(name: &str, how: Breakage) -> Result<()> {
    let world = World::new(name)?;
    let proxied = Proxied::start(&world, 0, PATIENT)?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume_of(AT_RISK_DRIVER, &random_hex(32))?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_held("False/DataAtRisk", &[&volume.claim])?;
    proxied.faults.break_reads(&volume.object.name, how);
    world.cluster.delete()?;
    scene.wait_departure("the policy to be in doubt", |status| {
        status["volumes"][0]["disposable"] == false || status["outcome"].is_object()
    })?;
    scene.outlasts_timeouts("False/DataAtRisk", &[&volume.claim])?;
    proxied.faults.stop();
    scene.expect_warning("False/ClusterDeleting", &[&volume.claim])
}

#[test]
fn a_reclaim_policy_whose_read_fails_counts_as_retain() -> Result<()> {
    an_unread_policy_holds(
        "policy-fails",
        Breakage::Fails(StatusCode::INTERNAL_SERVER_ERROR),
    )
}

#[test]
fn a_reclaim_policy_whose_read_hangs_counts_as_retain() -> Result<()> {
    an_unread_policy_holds("policy-hangs", Breakage::Hangs)
}
