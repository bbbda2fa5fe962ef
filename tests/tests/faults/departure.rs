//! The record of a deletion.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unmoor_tests::{
    faults::{Fault, Proxied},
    kubernetes::{
        api::{is_deleting, items, text},
        kinds::{DEPARTURE, NAMESPACE},
    },
    world::{Options, World},
};

use crate::support::{
    EXCLUDE_WAIT, FakeVolume, Scene, annotate, assert_mentions, time,
    worlds::{PATIENT, kubectl, metric, patient},
};

#[test]
fn a_departure_keeps_the_evidence_the_clocks_the_timeline_and_the_outcome() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "recorded")?;
    let held = scene.departure()?;
    assert_eq!(held["spec"]["formatVersion"], 1);
    assert_eq!(held["spec"]["node"], scene.node().name());
    assert_eq!(held["spec"]["providerID"], *scene.node().provider_id);
    let status = &held["status"];
    assert_eq!(status["phase"], "Held");
    assert_eq!(status["message"], *scene.verdict().message);
    assert_eq!(status["outcome"], Value::Null);
    let entry = &status["volumes"][0];
    assert_eq!(entry["claim"], *volume.claim);
    assert_eq!(entry["handle"], *volume.handle);
    assert_eq!(entry["devices"], json!([volume.device]));
    assert_eq!(entry["reason"], "InUseInGuest");
    let findings = ["guest", "kubernetes", "cloud"].map(|witness| text(&entry[witness]["finding"]));
    assert_eq!(findings, ["InUse", "Clear", "NotAsked"]);
    scene.stays_hooked()?;
    scene.finish()?;

    let gone = scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    assert_eq!(gone["metadata"]["ownerReferences"], Value::Null);
    let (last, outcome) = (&gone["status"], &gone["status"]["outcome"]);
    assert_eq!(last["volumes"][0]["reason"], "Detached");
    assert_eq!(last["clocks"]["heldSince"], status["clocks"]["heldSince"]);
    assert_eq!(outcome["kind"], "Released");
    let held_for = time(&outcome["at"])?.duration_since(time(&last["clocks"]["heldSince"])?);
    assert_eq!(outcome["heldSeconds"], held_for.as_secs());
    assert!(held_for.as_secs() >= 2);

    let timeline = items(&last["timeline"]);
    let times = timeline.iter().map(|entry| time(&entry["at"]));
    assert!(times.collect::<Result<Vec<_>>>()?.is_sorted());
    let mut steps = timeline.iter().map(|entry| text(&entry["what"]));
    for word in ["InUseInGuest", "Detached", "gone"] {
        assert!(steps.any(|what| what.contains(word)), "{word}: {last:#}");
    }
    Ok(())
}

#[test]
fn a_failed_write_of_how_a_deletion_ended_is_made_again() -> Result<()> {
    let world = World::new("retried")?;
    let proxied = Proxied::start(&world, 0, PATIENT)?;
    let (scene, infra) = Scene::with_slow_provider(&world, "worker")?;
    scene.hold()?;

    proxied.faults.throttle_next(r#""phase":"Released""#);
    scene.shows(&[])?;
    scene.wait_departure("the release", |status| status["phase"] == "Released")?;

    proxied.faults.throttle_next(r#""phase":"Gone""#);
    world.wait_until("the VM's deletion", || Ok(is_deleting(&infra.seen())))?;
    infra.clear_finalizers()?;
    scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    assert_eq!(proxied.faults.struck(Fault::Throttled), 2);
    let releases = metric(&world.coordinator, "unmoor_releases_total", &["Detached"])?;
    assert_eq!(releases, Some(1));
    Ok(())
}

#[test]
fn a_failed_write_of_what_was_observed_is_made_again() -> Result<()> {
    let options = Options {
        mode: Some("observe"),
        ..Options::default()
    };
    let world = World::with("retried-observed", &options)?;
    let proxied = Proxied::start(&world, 0, PATIENT)?;
    let (scene, _infra) = Scene::with_slow_provider(&world, "worker")?;
    proxied.faults.throttle_next(r#""kind":"Observed""#);
    scene.shows(&[])?;
    scene.delete()?;
    scene.wait_departure("the outcome", |it| it["outcome"]["kind"] == "Observed")?;
    assert_eq!(proxied.faults.struck(Fault::Throttled), 1);
    Ok(())
}

#[test]
fn kubectl_get_departures_shows_what_holds_and_how_it_ended() -> Result<()> {
    let world = patient()?;
    let (scene, _) = Scene::held(world, "tabled")?;
    let name = scene.departure()?["metadata"]["name"].take();
    let table = |output| -> Result<[Vec<String>; 2]> {
        let printed = kubectl(world, &["get", "departures", text(&name), output])?;
        let (head, row) = printed.split_once('\n').context("no row")?;
        Ok([head, row].map(|line| line.split_whitespace().map(Into::into).collect()))
    };
    let [head, row] = table("--output=")?;
    assert_eq!(
        head.join(" "),
        "NAME CLUSTER MACHINE PHASE REASON REMAINING OUTCOME AGE"
    );
    assert_eq!(row[1..6], ["prod", "tabled", "Held", "InUseInGuest", "1"]);

    scene.finish()?;
    scene.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    let [_, row] = table("--output=wide")?;
    assert_eq!(row[3..7], ["Gone", "Detached", "0", "Released"]);
    assert_eq!(row[8], scene.node().name());
    Ok(())
}

#[test]
fn a_departure_is_removed_after_its_retention_and_not_while_its_machine_lives() -> Result<()> {
    let world = World::new("expiry")?;
    let (old, _) = Scene::held(&world, "old")?;
    let (held, _) = Scene::held(&world, "held")?;
    old.finish()?;
    old.wait_departure("the record to close", |status| status["phase"] == "Gone")?;
    let uid = held.departure()?["metadata"]["uid"].take();

    (world.coordinator).start(&[PATIENT[0], ("--departure-retention", "2s")])?;
    world.wait_until("the record to expire", || Ok(old.departures()?.is_empty()))?;
    assert_eq!(held.departure()?["metadata"]["uid"], uid);

    // This one expires with no restart to prompt it.
    held.silence();
    held.finish()?;
    world.wait_until("the record to expire", || Ok(held.departures()?.is_empty()))
}

#[test]
fn a_deletion_is_explained_while_cluster_apis_drain_is_the_blocker() -> Result<()> {
    let scene = Scene::new(patient()?, "slow-drain")?;
    let volume = scene.volume()?;
    let pod = scene.pod("db", &[&volume], |pod| {
        pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    })?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.delete()?;
    scene.wait_told(
        "False/InUseInGuest",
        &["draining", &volume.claim, "slow-drain-db"],
    )?;
    assert_eq!(scene.departure()?["status"]["phase"], "Draining");

    scene.shows(&[])?;
    scene.pod_object("db").delete()?;
    scene.finish()
}

#[test]
fn cluster_apis_own_volume_wait_is_explained_with_the_way_out() -> Result<()> {
    let scene = Scene::new(patient()?, "slow-wait")?;
    let volume = scene.volume()?;
    let error = "the volume does not exist";
    volume.attach_with(&json!({ "attached": true, "detachError": { "message": error } }))?;
    scene.shows(&[])?;
    scene.delete()?;
    let words = ["volume wait", EXCLUDE_WAIT, &volume.attachment.name, error];
    scene.wait_told("False/StillAttached", &words)?;
    assert_eq!(
        scene.departure()?["status"]["clocks"]["heldSince"],
        Value::Null
    );

    annotate(&scene.object, EXCLUDE_WAIT, Some(""))?;
    scene.expect_warning("False/NotDrained", &[&volume.attachment.name])
}

/// The API server takes no new Departure or Event there.
#[test]
fn a_namespace_that_is_being_deleted_neither_wedges_nor_loses_a_hold() -> Result<()> {
    let world = World::new("terminating")?;
    let scene = Scene::new(&world, "worker")?;
    scene.shows(&[])?;
    let api = &world.management.api;
    api.object(NAMESPACE, "", &world.namespace).delete()?;
    world.wait_until("the namespace to refuse new objects", || {
        let probe = api.object(DEPARTURE, &world.namespace, "probe");
        let created = probe.create(json!({ "spec": {} }));
        probe.delete()?;
        Ok(created.is_err_and(|error| format!("{error:#}").contains("terminated")))
    })?;
    scene.hold()?;
    scene.stays_hooked()?;
    assert!(scene.departures()?.is_empty());

    scene.shows(&[])?;
    scene.wait_deleted()?;
    assert_eq!(scene.verdict().summary(), "True/Detached");
    Ok(())
}

#[test]
fn a_crowded_machine_gets_a_capped_message_and_a_whole_record() -> Result<()> {
    let scene = Scene::new(patient()?, "crowded")?;
    let volumes = (0..25).map(|_| scene.volume());
    let volumes = volumes.collect::<Result<Vec<_>>>()?;
    let mut traces: Vec<_> = volumes.iter().map(FakeVolume::leaked).collect();
    scene.shows(&traces)?;
    scene.delete()?;
    let verdict = scene.wait_held("False/InUseInGuest", &["25 volumes", "more"])?;
    assert!(verdict.message.lines().count() < 20);
    let record = scene.departure()?.to_string();
    let claims: Vec<_> = volumes.iter().map(|volume| &*volume.claim).collect();
    assert_mentions(&record, &claims);
    scene.event("Hold", "InUseInGuest")?;

    traces.reverse();
    scene.shows(&traces)?;
    scene.stays_hooked()?;
    assert_eq!(scene.verdict(), verdict);
    scene.finish()
}
