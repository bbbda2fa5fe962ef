//! Row 2: volumes that die with their VM. No timeout and no cause releases them.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{host::random_hex, node::DRIVER, world::World};

use crate::support::{
    EXCLUDE_WAIT, FakeVolume, Scene, annotate,
    worlds::{self, hasty, impatient, patient},
};

const CLOUDSTACK: &str = "csi.cloudstack.apache.org";
const ELF: &str = "com.smartx.elf-csi-driver";
const VSPHERE: &str = "csi.vsphere.vmware.com";

fn doomed(scene: &Scene) -> Result<FakeVolume> {
    scene.volume_of(CLOUDSTACK, &random_hex(32))
}

fn destroys(volume: &FakeVolume) -> String {
    format!("releasing destroys PVC {}", volume.claim)
}

#[test]
fn an_unmounted_disk_that_would_be_destroyed_outlasts_every_timeout() -> Result<()> {
    let scene = Scene::with(impatient()?, "doomed", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = 1.into();
    })?;
    let path = "[datastore1] kubevols/db.vmdk";
    let in_tree = json!({ "vsphereVolume": { "volumePath": path } });
    let volumes = [
        doomed(&scene)?,
        scene.volume_of(ELF, &random_hex(32))?,
        scene.volume_from((VSPHERE, path), in_tree)?,
    ];
    scene.shows(&volumes.each_ref().map(FakeVolume::idle))?;
    scene.delete()?;
    let warnings = volumes.each_ref().map(destroys);
    scene.outlasts_timeouts("False/DataAtRisk", &warnings.each_ref().map(String::as_str))?;
    assert_eq!(scene.event("Hold", "DataAtRisk")?["type"], "Warning");
    scene.finish()
}

#[test]
fn a_disk_that_the_vsphere_csi_driver_made_survives_its_vm() -> Result<()> {
    let scene = Scene::new(hasty()?, "first-class")?;
    let volume = scene.volume_of(VSPHERE, "5f3b1c0e-7a42-4d0b-9c55-0e6a1d2b3c4d")?;
    scene.shows(&[volume.idle()])?;
    scene.delete_and_expect_doubt("False/Leftovers", &[&volume.claim])
}

#[test]
fn a_daemon_sets_disk_at_risk_holds_and_its_pod_is_named() -> Result<()> {
    let scene = Scene::new(patient()?, "doomed-daemon")?;
    let volume = doomed(&scene)?;
    let pod = scene.daemon_pod(&volume)?;
    volume.attach()?;
    scene.shows(&[volume.mounted_for(&pod)])?;
    scene.delete()?;
    scene.wait_held(
        "False/DataAtRisk",
        &[&destroys(&volume), "doomed-daemon-logs"],
    )?;
    scene.stays_hooked()?;

    scene.pod_object("logs").delete()?;
    volume.detach()?;
    scene.finish()
}

#[test]
fn a_disk_at_risk_holds_a_dead_node_whose_volume_wait_is_excluded() -> Result<()> {
    let scene = Scene::new(impatient()?, "doomed-dead")?;
    let volume = doomed(&scene)?;
    volume.attach()?;
    scene.set_ready("Unknown")?;
    annotate(&scene.object, EXCLUDE_WAIT, Some(""))?;
    scene.delete()?;
    scene.outlasts_timeouts("False/DataAtRisk", &[&destroys(&volume)])?;
    Ok(())
}

#[test]
fn a_disk_at_risk_is_not_forgotten_when_its_agent_falls_silent() -> Result<()> {
    let scene = Scene::new(impatient()?, "doomed-silent")?;
    let volume = doomed(&scene)?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_held("False/DataAtRisk", &[])?;
    scene.silence();
    scene.wait_held("False/DataAtRisk", &["no agent"])?;
    scene.stays_hooked()?;
    scene.finish()
}

#[test]
fn a_disk_at_risk_is_remembered_from_before_the_hook_stage() -> Result<()> {
    let scene = Scene::new(impatient()?, "doomed-early")?;
    let volume = doomed(&scene)?;
    volume.attach()?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_told("False/DataAtRisk", &[&volume.device])?;
    scene.silence();
    scene.wait_told("False/DataAtRisk", &["no agent"])?;
    // The attacher lies.
    volume.detach()?;
    scene.outlasts_timeouts("False/DataAtRisk", &[&destroys(&volume)])?;
    scene.finish()
}

#[test]
fn a_disk_at_risk_no_longer_holds_once_the_vm_is_gone() -> Result<()> {
    let scene = Scene::new(patient()?, "doomed-gone")?;
    let volume = doomed(&scene)?;
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    scene.wait_held("False/DataAtRisk", &[])?;
    scene.infra.delete()?;
    scene.expect_warning("False/NodeDown", &[&volume.claim])
}

#[test]
fn a_deleting_cluster_protects_only_disks_that_are_to_be_retained() -> Result<()> {
    let world = World::new("retain")?;
    let [disposable, retained, unknown] =
        ["disposable", "retained", "unknown"].map(|name| -> Result<_> {
            let scene = Scene::new(&world, name)?;
            let volume = doomed(&scene)?;
            scene.shows(&[volume.idle()])?;
            Ok((scene, volume))
        });
    let (disposable, retained, unknown) = (disposable?, retained?, unknown?);
    let retain = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
    retained.1.object.patch(&retain)?;
    unknown.1.object.delete()?;
    world.wait_until("the coordinator to lose the PersistentVolume", || {
        let volume = &world.coordinator.get_machine("unknown")?["volumes"][0];
        Ok(volume["handle"].is_string() && volume["claim"].is_null())
    })?;
    world.cluster.delete()?;

    (disposable.0).expect_warning("False/ClusterDeleting", &[&disposable.1.claim])?;
    (retained.0).wait_held("False/DataAtRisk", &[&destroys(&retained.1)])?;
    (unknown.0).wait_held("False/DataAtRisk", &[&unknown.1.object.name])?;
    retained.0.stays_hooked()?;
    retained.0.finish()?;
    unknown.0.finish()
}

#[test]
fn operators_can_add_drivers_to_the_list_and_take_them_off() -> Result<()> {
    let flags = [
        ("--doubt-timeout", "1h"),
        ("--at-risk-drivers", &format!("other.example.com,{DRIVER}")),
        ("--not-at-risk-drivers", CLOUDSTACK),
    ];
    let world = worlds::with_flags("risk-flags", &flags)?;
    let scene = Scene::new(&world, "worker")?;
    let (added, removed) = (scene.volume()?, doomed(&scene)?);
    scene.shows(&[added.idle(), removed.idle()])?;
    scene.delete()?;
    let verdict = scene.wait_held("False/DataAtRisk", &[&destroys(&added)])?;
    assert!(!verdict.message.contains(&destroys(&removed)));

    scene.shows(&[removed.idle()])?;
    scene.wait_held("False/Leftovers", &[&removed.claim])?;
    scene.finish()
}
