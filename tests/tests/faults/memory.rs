//! What was seen during a deletion outlasts a silent agent, a lost journal and a deleted record.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_proto::v1::{Snapshot, UseState};
use unmoor_tests::{kubernetes::api::text, world::World};

use crate::support::{
    EXCLUDE_WAIT, Scene, annotate, assert_mentions,
    worlds::{self, hasty, patient},
};

#[test]
fn a_leak_seen_before_the_hook_stage_stands() -> Result<()> {
    let scene = Scene::new(hasty()?, "early-leak")?;
    let volume = scene.volume()?;
    volume.attach()?;
    scene.shows(&[volume.leaked()])?;
    scene.delete()?;
    scene.wait_told("False/InUseInGuest", &["volume wait"])?;
    scene.silence();
    scene.wait_told("False/InUseInGuest", &["no agent"])?;
    volume.detach()?;
    let words = ["last heard", &volume.claim, "backup-agent"];
    scene.outlasts_timeouts("False/InUseInGuest", &words)?;
    scene.finish()
}

#[test]
fn an_agent_that_lost_its_journal_clears_nothing_for_a_new_coordinator() -> Result<()> {
    let world = World::new("amnesia")?;
    let scene = Scene::new(&world, "worker")?;
    let volume = scene.volume()?;
    let mut trace = volume.leaked().with(|disk| disk.sequence = u64::MAX);
    let report = |journal: &str, trace| {
        scene.reports(Snapshot {
            journal_id: journal.into(),
            ..scene.snapshot(&[trace])
        })
    };
    report("first", trace.clone())?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim])?;

    world.coordinator.kill();
    scene.silence();
    world.coordinator.start(worlds::PATIENT)?;
    trace.volumes.clear();
    let trace = trace.with(|disk| {
        (disk.host_owned, disk.holders) = (true, Vec::new());
        disk.host_mounts = vec!["/srv/copy".into()];
    });
    report("second", trace)?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim, "/srv/copy"])?;
    scene.finish()
}

#[test]
fn a_disk_at_risk_outlasts_the_node_that_listed_it() -> Result<()> {
    let scene = Scene::new(hasty()?, "unlisted")?;
    let path = "[datastore1] kubevols/unlisted.vmdk";
    let source = json!({ "vsphereVolume": { "volumePath": path } });
    let volume = scene.volume_from(("csi.vsphere.vmware.com", path), source)?;
    let attached = json!([{ "name": volume.unique_name(), "devicePath": "" }]);
    (scene.node().object).patch_status(&json!({ "volumesAttached": attached }))?;
    scene.set_ready("Unknown")?;
    annotate(&scene.object, EXCLUDE_WAIT, Some(""))?;
    scene.delete()?;
    scene.wait_held("False/DataAtRisk", &[&volume.claim])?;
    scene.node().object.delete()?;
    scene.outlasts_timeouts("False/DataAtRisk", &[&volume.claim, "Node was deleted"])?;
    Ok(())
}

#[test]
fn a_disk_that_left_under_a_mount_leaves_a_warning() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "forced")?;
    let mut dead = volume.mounted_for(&Value::Null);
    dead.volumes[0].state = UseState::Dead.into();
    dead.disks[0].state = UseState::Dead.into();
    scene.shows(&[dead])?;
    scene.wait_held("False/Leftovers", &[])?;
    scene.finish()?;
    let words = [&volume.claim, "check its filesystem"];
    assert_mentions(&scene.verdict().message, &words);
    let event = scene.event("Check", "DetachedWhileMounted")?;
    assert_eq!(event["type"], "Warning");
    assert_mentions(text(&event["note"]), &words);
    Ok(())
}

/// As Talos's control plane provider does.
#[test]
fn a_node_that_is_deleted_with_its_machine_costs_no_wait() -> Result<()> {
    let flags = [("--doubt-timeout", "1h"), ("--reconnect-grace", "0s")];
    let world = worlds::with_flags("talos", &flags)?;
    for (name, answers) in [("answers", true), ("cut-off", false)] {
        let scene = Scene::new(&world, name)?;
        scene.pod("dns", &[], |_| {})?;
        if answers {
            scene.shows(&[])?;
        }
        scene.node().object.delete()?;
        scene.delete()?;
        scene.expect_released(if answers {
            "True/Detached"
        } else {
            "False/NodeDown"
        })?;
    }
    Ok(())
}

#[test]
fn a_volume_attachment_that_nobody_detaches_names_the_pod_that_waits() -> Result<()> {
    let scene = Scene::new(patient()?, "unattended")?;
    let volume = scene.volume()?;
    volume.attach()?;
    let pod = volume.want()?;
    scene.shows(&[])?;
    scene.delete()?;
    scene.wait_told(
        "False/StillAttached",
        &["nobody is detaching it", &pod.name],
    )?;
    volume.detach()?;
    scene.finish()
}
