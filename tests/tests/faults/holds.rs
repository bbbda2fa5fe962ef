//! Rows 6 and 7: a guest that uses a volume, and a cloud side that lists it. Doubt ends neither.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_proto::v1::{HoldKind, Holder, Transport};
use unmoor_tests::{
    kubernetes::kinds::{Kind, NODE},
    world::{Options, World},
};

use crate::support::{
    Scene, holder,
    worlds::{hasty, patient},
};

#[test]
fn a_machine_is_held_through_unstage_and_detach_and_then_let_go() -> Result<()> {
    let scene = Scene::new(patient()?, "stages")?;
    let volume = scene.volume()?;
    scene.shows(&[volume.mounted_for(&Value::Null)])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim, "kubelet"])?;

    volume.attach()?;
    scene.shows(&[volume.idle()])?;
    scene.wait_held("False/StillAttached", &[&volume.attachment.name])?;

    // Someone strips the finalizer, which detaches nothing.
    volume.detach()?;
    scene.wait_held("False/Leftovers", &[&volume.claim, &volume.device])?;
    scene.stays_hooked()?;
    scene.finish()
}

#[test]
fn a_mount_that_a_restarted_kubelet_forgot_holds_though_the_api_is_clean() -> Result<()> {
    let scene = Scene::new(hasty()?, "forgotten")?;
    let iscsi =
        json!({ "targetPortal": "192.0.2.1:3260", "iqn": "iqn.2020-01.example:db", "lun": 1 });
    let directory = "192.0.2.1:3260-iqn.2020-01.example:db-lun-1";
    let volume = scene.volume_from(
        ("kubernetes.io/iscsi", directory),
        json!({ "iscsi": iscsi }),
    )?;
    let mut trace = volume.mounted_for(&Value::Null);
    trace.disks[0].transport = Transport::Iscsi.into();
    // A global mount does not name its PersistentVolume.
    trace.volumes[0].persistent_volume.clear();
    scene.shows(&[trace])?;
    scene.delete()?;
    scene.outlasts_timeouts("False/InUseInGuest", &[&volume.claim, &volume.device])?;
    scene.finish()
}

#[test]
fn a_network_filesystem_holds_until_it_is_unmounted() -> Result<()> {
    let scene = Scene::new(patient()?, "nfs")?;
    let source = json!({ "nfs": { "server": "filer", "path": "/export" } });
    let volume = scene.volume_from(("kubernetes.io/nfs", ""), source)?;
    scene.shows(&[volume.leaked().over_nfs()])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim, "backup-agent"])?;
    scene.finish()
}

#[test]
fn every_kind_of_holder_holds_and_is_named() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "holders")?;
    let ownerless = |kind: HoldKind| Holder {
        kind: kind.into(),
        ..Holder::default()
    };
    let unattended = Holder {
        detail: "kept alive by /run/ns".into(),
        ..ownerless(HoldKind::Mount)
    };
    let luks = Holder {
        device: "dm-3".into(),
        ..ownerless(HoldKind::StackedDevice)
    };
    for (holder, words) in [
        (
            ownerless(HoldKind::Kernel),
            &["kernel still holds the filesystem"][..],
        ),
        (ownerless(HoldKind::Mount), &["the host's own namespace"]),
        (unattended, &["namespace with no process", "/run/ns"]),
        (luks, &["dm-3"]),
        (ownerless(HoldKind::Swap), &["swap"]),
        (
            holder(HoldKind::OpenFile),
            &["open", "pid 4121", "/host/data"],
        ),
        (holder(HoldKind::OpenDevice), &["raw device", "pid 4121"]),
    ] {
        scene.shows(&[volume.held_by(holder)])?;
        scene.wait_held("False/InUseInGuest", words)?;
    }
    scene.finish()
}

#[test]
fn a_deleted_volume_attachment_holds_until_it_is_gone_and_its_error_is_quoted() -> Result<()> {
    let (scene, volume) = Scene::held(hasty()?, "detach-error")?;
    let error = "rpc error: the VM was not found";
    volume.attach_with(&json!({ "attached": true, "detachError": { "message": error } }))?;
    volume.attachment.delete()?;
    scene.wait_departure("the attachment", |status| {
        status.to_string().contains(error)
    })?;
    scene.shows(&[])?;
    scene.outlasts_timeouts("False/StillAttached", &[&volume.claim, error])?;

    volume.detach()?;
    scene.finish()
}

#[test]
fn a_volume_that_only_the_node_lists_holds() -> Result<()> {
    let scene = Scene::new(hasty()?, "listed")?;
    let volume = scene.volume()?;
    let node = &scene.node().object;
    node.patch_status(&json!({ "volumesInUse": [volume.unique_name()] }))?;
    scene.shows(&[])?;
    scene.delete()?;
    scene.outlasts_timeouts("False/StillAttached", &[&volume.claim, "volumesInUse"])?;

    node.patch_status(&json!({ "volumesInUse": null }))?;
    scene.finish()
}

#[test]
fn the_gravest_reason_shows_and_each_volume_reports_its_own_progress() -> Result<()> {
    let (scene, used) = Scene::held(patient()?, "progress")?;
    let (attached, idle) = (scene.volume()?, scene.volume()?);
    attached.attach()?;
    scene.shows(&[used.leaked(), attached.idle(), idle.idle()])?;
    let expect = |summary, remaining: u64, gone: &[&str]| -> Result<()> {
        scene.wait_departure("progress", |s| s["remainingVolumes"] == remaining)?;
        let verdict = scene.wait_held(summary, &[&idle.claim])?;
        assert!(!gone.iter().any(|claim| verdict.message.contains(claim)));
        Ok(())
    };
    expect("False/InUseInGuest", 3, &[])?;
    scene.shows(&[attached.idle(), idle.idle()])?;
    expect("False/StillAttached", 2, &[&used.claim])?;
    scene.shows(&[idle.idle()])?;
    attached.detach()?;
    expect("False/Leftovers", 1, &[&used.claim, &attached.claim])?;
    scene.finish()
}

#[test]
fn a_hold_says_when_no_csi_node_plugin_is_running() -> Result<()> {
    let world = patient()?;
    let scene = Scene::new(world, "no-plugin")?;
    let volume = scene.volume()?;
    let kind = Kind::new("storage.k8s.io/v1", "CSINode", "csinodes");
    let plugins = world.workload.api.object(kind, "", scene.node().name());
    plugins.create(json!({ "spec": { "drivers": [] } }))?;
    scene.shows(&[volume.mounted_for(&Value::Null)])?;
    scene.delete()?;
    scene.wait_held(
        "False/InUseInGuest",
        &["no CSI node plugin is running here"],
    )?;
    scene.finish()
}

#[test]
fn a_hold_says_when_the_attacher_has_nowhere_to_run() -> Result<()> {
    let options = Options {
        separate_workload_cluster: true,
        ..Options::default()
    };
    let world = World::with("last-worker", &options)?;
    let (scene, volume) = Scene::held(&world, "worker")?;
    volume.attach()?;
    volume.attachment.delete()?;
    scene.shows(&[volume.idle()])?;
    let api = &world.workload.api;
    // Other tests add Nodes to this cluster, and none of them schedules anything.
    world.wait_until("the hold to blame the lack of Nodes", || {
        for node in api.list(NODE, "")? {
            let name = node["metadata"]["name"].as_str().unwrap_or_default();
            if node["spec"]["unschedulable"] != true {
                let cordon = json!({ "spec": { "unschedulable": true } });
                api.object(NODE, "", name).patch(&cordon).ok();
            }
        }
        let message = scene.verdict().message;
        Ok(message.contains("no other Node is schedulable") && message.contains("attacher"))
    })?;
    volume.detach()?;
    scene.finish()
}
