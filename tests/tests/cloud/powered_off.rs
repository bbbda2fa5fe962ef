//! VMs that are stopped or gone. A stopped VM keeps its disks, and nothing detaches them.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::kubernetes::{
    api::{is_deleting, items},
    kinds::POD,
};

use crate::site::{OnVsphere, annotate, assert_mentions};

const OPT_IN: &str = "unmoor.dev/out-of-service";

fn was_tainted(site: &OnVsphere) -> bool {
    site.machine.node().object.history().iter().any(|node| {
        (items(&node["spec"]["taints"]).iter())
            .any(|t| t["key"] == "node.kubernetes.io/out-of-service")
    })
}

#[test]
fn a_stopped_vm_is_released_at_once_and_its_disks_are_reported() -> Result<()> {
    let mut site = OnVsphere::new("off", &[])?;
    site.add_volume()?;
    site.vcenter.apply("power-off", &site.vm)?;
    site.worker.fall_silent()?;
    site.machine.delete()?;
    site.machine.expect_released("False/NodeDown")?;
    assert_mentions(
        &site.machine.verdict().message,
        &["off/data", "its disks stay attached"],
    );
    assert!(!was_tainted(&site));
    Ok(())
}

#[test]
fn a_stopped_vms_disks_are_reported_after_its_node_and_the_coordinator_have_gone() -> Result<()> {
    let site = OnVsphere::new("off-restart", &[])?;
    let (_, attachment) = site.add_volume()?;
    site.world.coordinator.kill();
    site.vcenter.apply("power-off", &site.vm)?;
    site.machine.node().object.delete()?;
    (site.world.workload.api.object(POD, "off-restart", "data")).delete()?;
    site.world
        .wait_until("Kubernetes to forget the volume", || {
            Ok(attachment.is_gone())
        })?;
    site.machine.delete()?;
    site.world.coordinator.start(&[("--doubt-timeout", "1h")])?;
    site.machine.expect_released("False/NodeDown")?;
    assert_mentions(
        &site.machine.verdict().message,
        &["off-restart/data", "attached in the cloud"],
    );
    Ok(())
}

#[test]
fn only_proof_of_power_off_puts_a_node_out_of_service_and_the_detach_is_awaited() -> Result<()> {
    let mut site = OnVsphere::new("off-taint", &[])?;
    annotate(&site.world.cluster, OPT_IN, "true")?;
    let (handle, attachment) = site.add_volume()?;
    attachment.patch(&json!({ "metadata": { "finalizers": ["rig.unmoor.dev/attacher"] } }))?;
    site.vcenter.apply("suspend", &site.vm)?;
    site.worker.fall_silent()?;
    site.machine.delete()?;
    site.machine.wait_for_step("WaitingForPreTerminateHook")?;
    // The pod garbage collector's part. The volume is still listed as in use.
    (site.world.workload.api.object(POD, "off-taint", "data")).delete()?;
    site.machine.expect_held("False/NodeDown")?;
    assert!(!was_tainted(&site) && !is_deleting(&attachment.seen()));

    site.vcenter.apply("power-off", &site.vm)?;
    site.world.wait_until("the controller to detach", || {
        Ok(is_deleting(&attachment.seen()))
    })?;
    assert!(was_tainted(&site));
    attachment.clear_finalizers()?;
    site.machine.stays_hooked()?;

    site.vcenter.detach(&site.vm, &handle)?;
    site.machine.expect_released("False/NodeDown")?;
    Ok(())
}

#[test]
fn a_vmdk_on_a_stopped_vm_is_at_risk_until_the_vm_is_gone() -> Result<()> {
    let mut site = OnVsphere::new("off-gone", &[])?;
    (site.vcenter).change("attach", &site.vm, json!({ "File": "static.vmdk" }))?;
    let volume = (crate::site::VSPHERE, "[LocalDS_0] static.vmdk");
    site.worker.use_volume(&site.world, "data", volume)?;
    site.vcenter.apply("power-off", &site.vm)?;
    site.worker.fall_silent()?;
    site.machine.delete()?;
    let verdict = site.machine.expect_held("False/DataAtRisk")?;
    assert_mentions(&verdict.message, &["off-gone/data"]);

    site.vcenter.apply("destroy", &site.vm)?;
    site.machine.expect_released("False/NodeDown")?;
    Ok(())
}

#[test]
fn a_vm_whose_agent_answers_is_not_off_whatever_the_platform_says() -> Result<()> {
    let site = OnVsphere::new("off-alive", &[])?;
    annotate(&site.world.cluster, OPT_IN, "true")?;
    site.vcenter.apply("power-off", &site.vm)?;
    site.machine.delete()?;
    let verdict = site.machine.expect_held("Unknown/CloudUnknown")?;
    assert_mentions(&verdict.message, &["its agent answers"]);
    assert!(!was_tainted(&site));
    Ok(())
}
