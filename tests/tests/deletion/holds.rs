//! What keeps a Machine alive.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use unmoor_tests::{
    kubernetes::api::{condition, items},
    node::{Detach, Holder, Volume},
    world::{Machine, Options, World},
};

use crate::{HOLDER, assert_mentions, leak_a_volume, new_world, usual};

/// Deletes a Machine whose disks do not leave, up to the state of Cluster API's issue 8507: the
/// Node lists no volume, and every disk is still there.
fn delete_mid_detach(
    world: &World,
    count: usize,
    detach: &Detach,
) -> Result<(Arc<Machine>, Vec<Arc<Volume>>)> {
    let machine = world.machine("worker")?;
    let volumes = machine.node().run_pod("db", count)?;
    for volume in &volumes {
        volume.on_detach(detach.clone());
    }
    machine.delete()?;
    world.wait_until("volumesAttached to be empty", || {
        Ok(items(&machine.node().object.seen()["status"]["volumesAttached"]).is_empty())
    })?;
    assert!(volumes.iter().all(|volume| volume.device().is_some()));
    Ok((machine, volumes))
}

#[test]
fn the_vm_outlives_detaches_that_volumes_attached_no_longer_shows() -> Result<()> {
    let world = new_world("slow-detach")?;
    let (machine, volumes) =
        delete_mid_detach(&world, 10, &Detach::Stuck("the array is busy".into()))?;
    let (last, others) = volumes.split_last().unwrap();
    others
        .iter()
        .try_for_each(|volume| volume.finish_detach())?;

    machine.wait_for_verdict("the last detach to be blamed", |verdict| {
        verdict.summary() == "False/StillAttached"
            && verdict.message.contains(&last.claim)
            && verdict.message.contains("the array is busy")
    })?;
    machine.stays_hooked()?;

    last.finish_detach()?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn the_vm_outlives_disks_that_outlive_their_volume_attachments() -> Result<()> {
    let world = new_world("late-disks")?;
    let (machine, volumes) = delete_mid_detach(&world, 3, &Detach::Lie)?;
    let (last, others) = volumes.split_last().unwrap();
    machine.wait_for_step("WaitingForPreTerminateHook")?;
    others
        .iter()
        .try_for_each(|volume| volume.finish_detach())?;

    let verdict = machine.expect_held("False/Leftovers")?;
    assert_mentions(&verdict.message, &[&last.claim, &last.device().unwrap()]);

    last.finish_detach()?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

/// The control for the other tests: nothing but Unmoor protects this disk.
#[test]
fn without_unmoor_the_vm_is_deleted_with_a_disk_in_use() -> Result<()> {
    let options = Options {
        coordinator: None,
        ..usual()
    };
    let world = World::with("unprotected", &options)?;
    let machine = world.machine("worker")?;
    let (leaked, _holder) = leak_a_volume(&machine)?;
    machine.delete()?;
    assert_eq!(machine.wait_deleted()?.in_use, [leaked.claim.as_str()]);
    Ok(())
}

/// Ends the leak and detaches its disk, which must release the Machine.
fn stop_leak(machine: &Machine, leaked: &Volume, holder: Holder) -> Result<()> {
    drop(holder);
    leaked.finish_detach()?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

fn holds_for_a_leaked_mount(world: &World) -> Result<()> {
    let machine = world.machine("worker")?;
    let (leaked, holder) = leak_a_volume(&machine)?;
    machine.delete()?;

    let verdict = machine.expect_held("False/InUseInGuest")?;
    assert!(leaked.attachment.is_gone());
    assert_mentions(
        &verdict.message,
        &[
            &leaked.claim,
            &leaked.device().context("the disk has left")?,
            HOLDER,
        ],
    );

    stop_leak(&machine, &leaked, holder)
}

#[test]
fn a_mount_in_another_namespace_holds_though_the_cloud_side_is_clear() -> Result<()> {
    holds_for_a_leaked_mount(&new_world("leaked-mount")?)
}

#[test]
fn a_workload_cluster_is_reached_through_its_kubeconfig_secret() -> Result<()> {
    let options = Options {
        separate_workload_cluster: true,
        ..usual()
    };
    holds_for_a_leaked_mount(&World::with("remote", &options)?)
}

#[test]
fn a_volume_attachment_holds_though_the_guest_is_clear() -> Result<()> {
    let world = new_world("stale-attachment")?;
    let machine = world.machine("worker")?;
    let volume = machine.node().run_pod("db", 1)?.remove(0);
    // Another controller's finalizer keeps it after the attacher has set `attached: false`, and
    // Cluster API's own wait ignores it then.
    let mut finalizers = items(&volume.attachment.get()?["metadata"]["finalizers"]).to_vec();
    finalizers.push("example.com/audit".into());
    let kept = json!({ "metadata": { "finalizers": finalizers } });
    volume.attachment.patch(&kept)?;
    machine.delete()?;

    let verdict = machine.expect_held("False/Leftovers")?;
    assert_eq!(volume.device(), None);
    assert_mentions(&verdict.message, &[&volume.claim, "VolumeAttachment"]);

    volume.attachment.clear_finalizers()?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn an_undrained_machine_keeps_its_hook_even_with_no_volumes() -> Result<()> {
    let world = new_world("undrained")?;
    let machine = world.machine("worker")?;
    let pre_drain = |value| {
        let hook = json!({ "pre-drain.delete.hook.machine.cluster.x-k8s.io/other": value });
        machine
            .object
            .patch(&json!({ "metadata": { "annotations": hook } }))
    };
    pre_drain(Some("other"))?;
    machine.delete()?;
    machine.wait_for_step("WaitingForPreDrainHook")?;
    machine.wait_for_verdict("AwaitingHookStage", |v| {
        v.summary() == "Unknown/AwaitingHookStage"
    })?;
    machine.stays_hooked()?;

    // This is why: a pod can still land.
    let (leaked, holder) = leak_a_volume(&machine)?;
    pre_drain(None)?;
    machine.expect_held("False/InUseInGuest")?;
    stop_leak(&machine, &leaked, holder)
}

#[test]
fn a_hold_survives_the_death_of_coordinator_and_agent() -> Result<()> {
    let world = new_world("crashes")?;
    let machine = world.machine("worker")?;
    let (leaked, holder) = leak_a_volume(&machine)?;
    machine.delete()?;
    machine.expect_held("False/InUseInGuest")?;

    world.coordinator.kill();
    machine.node().kill_agent();
    world.coordinator.start(&[])?;
    machine.stays_hooked()?;
    machine
        .node()
        .start_agent(&world.coordinator, &world.cluster_id())?;
    world.wait_until("the agent to reconnect", || {
        Ok(world.coordinator.get_machine(machine.name())?["agentConnected"] == true)
    })?;
    let verdict = machine.expect_held("False/InUseInGuest")?;
    assert_mentions(&verdict.message, &[&leaked.claim, HOLDER]);

    stop_leak(&machine, &leaked, holder)
}

#[test]
fn a_hold_disturbs_no_other_condition_and_keeps_its_own_stable() -> Result<()> {
    let world = new_world("conditions")?;
    let machine = world.machine("worker")?;
    let (leaked, holder) = leak_a_volume(&machine)?;
    let foreign = json!({
        "type": "BackedUp",
        "status": "True",
        "reason": "Nightly",
        "message": "set by another controller",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    machine
        .object
        .apply_status("backup", &json!({ "conditions": [foreign] }))?;
    machine.delete()?;
    machine.expect_held("False/InUseInGuest")?;

    let settled = machine.object.seen();
    machine.stays_hooked()?;
    assert_eq!(
        condition(&machine.object.seen(), "VolumesDetached"),
        condition(&settled, "VolumesDetached")
    );

    stop_leak(&machine, &leaked, holder)?;
    let history = machine.object.history();
    let judged = history
        .iter()
        .filter(|version| !condition(version, "VolumesDetached").is_null());
    for version in judged {
        assert_eq!(condition(version, "BackedUp"), &foreign);
        for own in ["Ready", "Available", "Deleting", "InfrastructureReady"] {
            assert!(!condition(version, own).is_null(), "{own} was lost");
        }
    }
    Ok(())
}
