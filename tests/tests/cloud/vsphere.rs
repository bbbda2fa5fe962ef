//! Deletions against govmomi's simulator.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{host::uuid, kubernetes::api::items};

use crate::{
    simulators::Vcenter,
    site::{
        CREDENTIALS, OnVsphere, VSPHERE, Worker, annotate, assert_mentions, use_secret,
        wait_cloud_unknown, world,
    },
};

#[test]
fn a_disk_that_outlives_its_volume_attachment_holds_through_every_error() -> Result<()> {
    let site = OnVsphere::new("vsphere-lie", &[])?;
    let (handle, attachment) = site.add_volume()?;
    site.machine.delete()?;
    let verdict = site.machine.expect_held("False/StillAttached")?;
    assert!(attachment.is_gone());
    assert_mentions(
        &verdict.message,
        &["vsphere-lie/data", "attached in the cloud"],
    );

    // The next look meets an expired session, and must log in again to learn of the host.
    site.vcenter.apply("end-sessions", "")?;
    site.set_connection("disconnected")?;
    wait_cloud_unknown(&site.world, &site.machine, "disconnected")?;
    site.machine.expect_held("False/StillAttached")?;

    site.vcenter.detach(&site.vm, &handle)?;
    site.set_connection("connected")?;
    site.machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_forgotten_vmdk_outlasts_the_hold_timeout_and_the_wrong_vcenter() -> Result<()> {
    let site = OnVsphere::new(
        "vsphere-risk",
        &[("--hold-timeout", "1s"), ("--doubt-timeout", "1s")],
    )?;
    let disk = "kubernetes-dynamic-pvc-5d0c7f2e-1b3a-4c6d-8e9f-0a1b2c3d4e5f";
    (site.vcenter).change(
        "attach",
        &site.vm,
        json!({ "File": format!("{disk}.vmdk") }),
    )?;
    site.machine.delete()?;
    let verdict = site.machine.expect_held("False/DataAtRisk")?;
    assert_mentions(&verdict.message, &[disk, "unknown to Kubernetes"]);

    let other = Vcenter::start(&site.world.dir, "8.0.3.0")?;
    use_secret(&site.world, "other", &other.secret())?;
    wait_cloud_unknown(&site.world, &site.machine, "but the VM was seen in")?;
    site.machine.expect_held("False/DataAtRisk")?;

    site.vcenter.detach(&site.vm, disk)?;
    annotate(&site.world.cluster, CREDENTIALS, "vcenter")?;
    site.machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_machines_own_disks_and_its_file_shares_do_not_hold_it() -> Result<()> {
    let world = world("vsphere-own", &[])?;
    let vcenter = Vcenter::start(&world.dir, "7.0.3.0")?;
    let vm = "420a1b2c-3d4e-5f60-7182-93a4b5c6d7e8";
    vcenter.apply("create", vm)?;
    vcenter.change("attach", vm, json!({ "File": "etcd.vmdk" }))?;
    let mut secret = vcenter.secret();
    (secret["ca.crt"], secret["thumbprint"]) = ("".into(), vcenter.thumbprint()?.into());
    use_secret(&world, "vcenter", &secret)?;
    // The other byte order.
    let worker = Worker::join(&world, "vsphere://2C1B0A42-4E3D-605F-7182-93A4B5C6D7E8")?;
    let shares = [
        ("share", (VSPHERE, "file:1")),
        ("lun", ("csi.trident.netapp.io", "lun-1")),
    ];
    let mut attachments = Vec::new();
    for (claim, volume) in shares {
        let attachment = worker.use_volume(&world, claim, volume)?;
        attachment.patch(&json!({ "metadata": { "finalizers": ["rig.unmoor.dev/attacher"] } }))?;
        attachments.push(attachment);
    }
    worker.machine.delete()?;
    world.wait_until("the cloud to say nothing of either", || {
        let machine = world.coordinator.get_machine(worker.machine.name())?;
        let answers = items(&machine["volumes"])
            .iter()
            .map(|v| &v["cloud"]["answer"]);
        Ok(machine["cloud"]["answer"] == "ANSWER_CLEAR"
            && answers.eq(["ANSWER_NOT_ASKED"; 2].iter()))
    })?;
    attachments
        .iter()
        .try_for_each(unmoor_tests::kubernetes::Object::clear_finalizers)?;
    worker.machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_vm_that_was_never_seen_is_unknown_until_the_doubt_timeout() -> Result<()> {
    let world = world("vsphere-unseen", &[("--doubt-timeout", "3s")])?;
    let vcenter = Vcenter::start(&world.dir, "8.0.3.0")?;
    use_secret(&world, "vcenter", &vcenter.secret())?;
    let worker = Worker::join_unseen(&world, &format!("vsphere://{}", uuid()))?;
    worker.machine.delete()?;
    worker.machine.expect_released("Unknown/CloudUnknown")?;
    assert_mentions(&worker.machine.verdict().message, &["never seen there"]);
    Ok(())
}
