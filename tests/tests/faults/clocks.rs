//! A doubt lasts one doubt timeout, whatever the time of day does.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use unmoor_tests::{
    faults::Proxied,
    kubernetes::{api::text, kinds::DEPARTURE},
    world::World,
};

use crate::support::{Scene, time, worlds::Flags};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const DOUBT: Duration = Duration::from_secs(15);
const FLAGS: Flags = &[("--doubt-timeout", "15s"), ("--reconnect-grace", "1s")];

/// Deletes a Machine that has no agent, and does `meanwhile` once its doubt clock is stored. A wait
/// that an hour was added to outlasts the rig's patience.
fn lasts_one_timeout(
    world: &World,
    name: &str,
    meanwhile: impl FnOnce(&Scene) -> Result<()>,
) -> Result<()> {
    let scene = Scene::new(world, name)?;
    let start = Instant::now();
    scene.delete()?;
    scene.wait_held("Unknown/GuestUnknown", &[])?;
    meanwhile(&scene)?;
    scene.wait_departure("the release", |status| status["outcome"].is_object())?;
    assert!(start.elapsed() >= DOUBT, "doubt ran out early");
    scene.expect_released("Unknown/GuestUnknown").map(drop)
}

/// Waits until the stored doubt clock is by a clock that is this far ahead.
fn wait_stored(scene: &Scene, ahead: SignedDuration) -> Result<()> {
    let stored = scene.wait_departure("the doubt clock to follow", |status| {
        time(&status["clocks"]["doubtSince"])
            .is_ok_and(|since| (Timestamp::now() + ahead).duration_since(since).abs() < HOUR / 2)
    });
    stored.map(drop)
}

#[test]
fn a_clock_that_steps_ahead_releases_nothing_early_even_after_a_restart() -> Result<()> {
    let world = World::new("step-ahead")?;
    let proxied = Proxied::start(&world, 0, FLAGS)?;
    lasts_one_timeout(&world, "worker", |scene| {
        proxied.faults.set_clock(HOUR);
        wait_stored(scene, HOUR)?;
        proxied.restart()
    })
}

#[test]
fn a_clock_that_steps_back_lengthens_neither_this_doubt_nor_later_ones() -> Result<()> {
    let world = World::new("step-back")?;
    let proxied = Proxied::start(&world, 0, FLAGS)?;
    lasts_one_timeout(&world, "during", |scene| {
        proxied.faults.set_clock(-HOUR);
        wait_stored(scene, -HOUR)
    })?;
    lasts_one_timeout(&world, "after", |_| Ok(()))
}

#[test]
fn a_clock_that_was_stored_in_the_future_starts_now() -> Result<()> {
    let world = World::new("step-unseen")?;
    world.coordinator.start(FLAGS)?;
    lasts_one_timeout(&world, "worker", |scene| {
        world.coordinator.kill();
        let name = scene.departure()?["metadata"]["name"].take();
        let ahead = (Timestamp::now() + HOUR).to_string();
        let clocks = json!({ "doubtSince": ahead, "heldSince": ahead });
        (world.management.api)
            .object(DEPARTURE, &world.namespace, text(&name))
            .patch(&json!({ "status": { "clocks": clocks } }))?;
        world.coordinator.start(FLAGS)
    })
}
