//! Probes, metrics and logs, and quiet while nothing changes.

use std::{fs, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use unmoor_tests::{
    faults::Proxied,
    kubernetes::{
        api::text,
        kinds::{DEPARTURE, EVENT, MACHINE},
    },
    unmoor::ScriptedAgent,
    world::World,
};

use crate::support::{
    Scene,
    worlds::{self, PATIENT, metric, set_kubeconfig},
};

#[test]
fn metrics_follow_holds_releases_coverage_and_witness_errors() -> Result<()> {
    let world = World::new("metrics")?;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(world.coordinator.http_get(probe)?, "ok");
    }
    let value = |name: &str, labels: &[&str]| metric(&world.coordinator, name, labels);
    let reaches = |name: &str, labels: &[&str], wanted: fn(Option<u64>) -> bool| {
        world.wait_until(name, || Ok(wanted(value(name, labels)?)))
    };
    let (scene, _) = Scene::held(&world, "worker")?;
    let hold = [
        r#"cluster="prod""#,
        r#"namespace="metrics""#,
        r#"reason="InUseInGuest""#,
    ];
    assert_eq!(value("unmoor_holds", &hold)?, Some(1));
    reaches("unmoor_oldest_hold_seconds", &hold, |age| age >= Some(2))?;
    assert_eq!(value("unmoor_machines_hooked", &[])?, Some(2));
    assert_eq!(value("unmoor_machines_with_node", &[])?, Some(2));
    assert_eq!(value("unmoor_machines_with_agent", &[])?, Some(1));

    let (errors, guest) = ("unmoor_witness_errors_total", [r#"witness="guest""#]);
    assert_eq!(value(errors, &guest)?, Some(0));
    let mut blind = scene.snapshot(&[]);
    blind.truncated = true;
    scene.reports(blind)?;
    reaches(errors, &guest, |count| count > Some(0))?;

    scene.finish()?;
    reaches("unmoor_releases_total", &[r#"outcome="Detached""#], |n| {
        n == Some(1)
    })?;
    reaches("unmoor_holds", &[], |holds| holds.is_none())?;
    reaches("unmoor_machines", &[], |machines| machines == Some(1))?;
    assert_eq!(value("unmoor_hold_duration_seconds_count", &[])?, Some(1));
    Ok(())
}

#[test]
fn logs_are_json_and_no_secret_reaches_them_or_the_api() -> Result<()> {
    let flags = [PATIENT[0], ("--log-level", "debug")];
    let world = worlds::with_flags("secrets", &flags)?;
    let (scene, volume) = Scene::held(&world, "worker")?;
    let (chap, refused, garbled) = ("chap-password-1", "refused-token-2", "garbled-token-3");
    let metadata = json!({ "iscsiInitiatorSecret": chap });
    volume.attach_with(&json!({ "attached": true, "attachmentMetadata": metadata }))?;
    scene.wait_departure("the attachment", |status| {
        status["volumes"][0]["kubernetes"]["finding"] == "Attached"
    })?;
    let (cluster, token) = (world.cluster_id(), scene.token()?);
    let dial = |token| {
        ScriptedAgent::dial(
            &world.coordinator,
            &cluster,
            token,
            scene.snapshot(&[volume.leaked()]),
        )
    };
    dial(&token)?.wait_accepted()?;
    dial(refused)?.wait_ended()?;
    let queried = world.coordinator.get_machine("worker")?;

    set_kubeconfig(&world, |_, user| *user = garbled.into())?;
    world.coordinator.start(&flags)?;
    scene.wait_held("False/InUseInGuest", &["not a valid kubeconfig"])?;

    let log = world.coordinator.output();
    let lines = log.lines().map(serde_json::from_str::<Value>);
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    for line in &lines {
        assert!(
            ["timestamp", "level", "message"]
                .iter()
                .all(|key| line[key].is_string())
        );
    }
    let mut holds = lines.iter().filter(|line| line["reason"] == "InUseInGuest");
    assert!(holds.any(|line| line.to_string().contains("secrets/worker")));

    let mut told = vec![
        log,
        queried.to_string(),
        world.coordinator.http_get("/metrics")?,
    ];
    for kind in [MACHINE, DEPARTURE, EVENT] {
        told.push(json!(world.management.api.list(kind, &world.namespace)?).to_string());
    }
    let admin: Value = serde_json::from_str(&world.workload.kubeconfig)?;
    let key = fs::read_to_string(&world.coordinator.certificate.key_file)?;
    let encoded = BASE64_STANDARD.encode(&world.workload.kubeconfig);
    let (admin, key) = (
        text(&admin["users"][0]["user"]["token"]),
        key.lines().nth(1),
    );
    for secret in [
        chap,
        refused,
        garbled,
        &token,
        admin,
        key.unwrap_or_default(),
        &encoded[..40],
    ] {
        assert!(
            !told.iter().any(|text| text.contains(secret)),
            "{secret} leaked"
        );
    }
    Ok(())
}

#[test]
fn nothing_is_written_while_nothing_changes() -> Result<()> {
    let world = World::new("quiet")?;
    let proxied = Proxied::start(&world, 0, &[PATIENT[0], ("--resync-interval", "2s")])?;
    let (held, used) = Scene::held(&world, "held")?;
    let doubted = Scene::new(&world, "doubted")?;
    doubted.shows(&[doubted.volume()?.idle()])?;
    doubted.delete()?;
    doubted.expect_held("False/Leftovers")?;

    // The proxy also catches a write that would change nothing.
    proxied.faults.crash_after_write(1);
    held.shows(&[used.leaked()])?;
    held.object.nudge()?;
    // Longer than the coordinator goes without a pass.
    held.stays_hooked_for(Duration::from_secs(7))?;
    assert_eq!(proxied.faults.crashed_on(), None);

    held.shows(&[used.idle()])?;
    world.wait_until("a write", || Ok(proxied.faults.crashed_on().is_some()))
}
