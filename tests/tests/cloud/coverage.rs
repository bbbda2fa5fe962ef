//! Machines whose VMs the witness does not see: by mistake, or because they have none.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    binaries::built,
    host::process::command,
    kubernetes::{
        api::text,
        kinds::{CLUSTER, EVENT, MACHINE},
    },
    world::World,
};

use crate::{
    canned::Canned,
    site::{Worker, annotate, assert_mentions, expect_valid, use_secret, wait_pinned, world},
};

/// The rig's control plane is on no platform, so it is left out.
fn workers_only(name: &str) -> Result<World> {
    let world = world(name, &[])?;
    let machine = (world.management.api).object(MACHINE, &world.namespace, "control-plane");
    annotate(&machine, "unmoor.dev/skip", "true")?;
    Ok(world)
}

/// What `kubectl unmoor check` prints, on one line.
fn check(world: &World) -> Result<String> {
    check_with(world, &[])
}

fn check_with(world: &World, flags: &[&str]) -> Result<String> {
    let kubeconfig = world.dir.join("check.kubeconfig");
    std::fs::write(&kubeconfig, &world.management.kubeconfig)?;
    let mut run = command(built("kubectl-unmoor")?);
    run.args(["check", "-n", &world.namespace])
        .args(flags)
        .env("KUBECONFIG", kubeconfig)
        .env(
            "UNMOOR_QUERY_ADDRESS",
            world.coordinator.query_address.to_string(),
        );
    let printed = String::from_utf8(run.output()?.stdout)?;
    Ok(printed.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn credentials_that_log_in_and_see_no_vm_are_a_warning_and_a_fault() -> Result<()> {
    let (world, cloud) = (workers_only("unseen")?, Canned::start("gce")?);
    cloud.arrange("wrong-scope")?;
    use_secret(&world, "cloud", &cloud.secret())?;
    let worker = Worker::join_unseen(&world, &format!("{}-unseen", cloud.replies.provider_id))?;
    world.wait_until("a warning", || {
        let events = world.management.api.list(EVENT, &world.namespace)?;
        Ok(events.iter().any(|event| {
            event["reason"] == "CloudVMUnseen"
                && event["type"] == "Warning"
                && text(&event["note"]).contains("compute.instances.get")
        }))
    })?;
    let fault = format!("fault Cluster {}: CloudVMUnseen", world.cluster_id());
    assert_mentions(
        &check(&world)?,
        &[&fault, "Machine worker", "sees 0 of 1 VM"],
    );
    let sibling = (world.management.api).object(CLUSTER, &world.namespace, "sibling");
    sibling.create(json!({ "spec": { "paused": true } }))?;
    let report = check_with(&world, &["--cluster", "sibling"])?;
    assert!(
        report.contains("sibling") && !report.contains("VM"),
        "{report}"
    );

    cloud.arrange("attached")?;
    wait_pinned(&world, &worker.machine)?;
    world.wait_until("the fault to end", || {
        let report = check(&world)?;
        Ok(report.contains("sees 1 of 1 VM") && !report.contains("CloudVMUnseen"))
    })
}

#[test]
fn bare_metal_among_vms_is_released_with_no_wait_and_no_request() -> Result<()> {
    let (world, cloud) = (workers_only("metal")?, Canned::start("hcloud")?);
    use_secret(&world, "cloud", &cloud.secret())?;
    let worker = Worker::join_unseen(&world, "hcloud://bm-42")?;
    expect_valid(&world)?;
    world.wait_until("the Machine to be left out", || {
        Ok(check(&world)?.contains("0 of 0 VMs, and leaves out 1 Machine"))
    })?;
    worker.machine.delete()?;
    worker.machine.expect_released("True/Detached")?;
    assert_eq!(cloud.count("/servers/"), 0);
    Ok(())
}
