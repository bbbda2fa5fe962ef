//! The record of where each volume went, which needs no opt-in and holds nothing.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    host::wait::stays,
    kubernetes::api::items,
    scene::{Scene, time, worlds::metric},
    world::World,
};

use crate::support::{NEXT_NODE, PATIENT, QUIET, delete_and_detach, reattachment, wait_followed};

fn first_move(scene: &Scene, field: &str) -> Result<Value> {
    let recorded = |status: &Value| status["moves"][0][field].is_string();
    Ok(scene.wait_departure(field, recorded)?["status"]["moves"][0].take())
}

#[test]
fn a_volume_is_followed_after_its_machine_has_gone_and_across_a_restart() -> Result<()> {
    let world = World::new("follow")?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume()?;
    volume.want()?;
    delete_and_detach(&scene, &volume)?;
    scene.expect_released("True/Detached")?;
    let history = scene.object.history();
    assert!(history.iter().all(|version| reattachment(version) == "/"));
    scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    let left = first_move(&scene, "detachedAt")?;
    assert_eq!(left["persistentVolume"], *volume.object.name);
    assert_eq!(left["claim"], *volume.claim);

    world.coordinator.start(PATIENT)?;
    let attachment = volume.attach_to(NEXT_NODE, false)?;
    stays("an unfinished attach not to count", QUIET, || {
        first_move(&scene, "detachedAt").is_ok_and(|now| now == left)
    })?;
    attachment.patch_status(&json!({ "attached": true }))?;
    let arrived = first_move(&scene, "reattachedAt")?;
    assert_eq!(arrived["node"], NEXT_NODE);
    assert_eq!(arrived["detachedAt"], left["detachedAt"]);
    assert!(time(&arrived["reattachedAt"])? >= time(&left["detachedAt"])? + QUIET);

    let series = |name, labels| metric(&world.coordinator, name, labels);
    world.wait_until("the time away to be counted", || {
        Ok(series("unmoor_volume_away_seconds_count", &[])? == Some(1))
    })?;
    let page = world.coordinator.http_get("/metrics")?;
    let sum = page
        .lines()
        .find(|line| line.starts_with("unmoor_volume_away_seconds_sum"));
    let seconds: f64 = sum
        .and_then(|line| line.rsplit(' ').next())
        .unwrap()
        .parse()?;
    let recorded = time(&arrived["reattachedAt"])?.duration_since(time(&left["detachedAt"])?);
    assert!(
        (seconds - recorded.as_secs_f64()).abs() < 1.0,
        "{seconds} s, {arrived}"
    );
    Ok(())
}

#[test]
fn the_query_api_tells_where_a_volume_went_while_another_holds_the_machine() -> Result<()> {
    let world = World::new("follow-query")?;
    let scene = Scene::new(&world, "worker")?;
    let (moving, leaked) = (scene.volume()?, scene.volume()?);
    moving.attach()?;
    scene.shows(&[moving.idle(), leaked.leaked()])?;
    scene.delete()?;
    scene.wait_told("False/InUseInGuest", &[&moving.claim, &leaked.claim])?;
    wait_followed(&scene)?;
    scene.shows(&[leaked.leaked()])?;
    moving.detach()?;
    moving.attach_to(NEXT_NODE, true)?;
    scene.wait_departure("the move", |status| {
        let mut moves = items(&status["moves"]).iter();
        moves.any(|entry| entry["claim"] == *moving.claim && entry["node"] == NEXT_NODE)
    })?;

    let mut volumes = Value::Null;
    world.wait_until("the query API to know", || {
        volumes = world.coordinator.get_machine("worker")?["volumes"].take();
        Ok(volumes.to_string().contains(NEXT_NODE))
    })?;
    let volumes = volumes.as_array().unwrap();
    assert_eq!(volumes.len(), 2);
    for volume in volumes {
        let moved = volume["claim"] == *moving.claim;
        for field in ["nextNode", "detachedAt", "reattachedAt"] {
            assert_eq!(volume[field].is_string(), moved, "{field} of {volume}");
        }
    }
    scene.finish()
}
