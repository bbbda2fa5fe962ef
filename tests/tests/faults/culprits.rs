//! Which disk is which volume, and who holds it.

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use serde_json::json;
use unmoor_proto::v1::{HoldKind, Holder, UseState};
use unmoor_tests::{
    host::random_hex,
    kubernetes::{api::text, kinds::CSI_DRIVER},
    node::{self, Detach},
    world::World,
};

use crate::support::{
    Scene, Trace, holder,
    worlds::{hasty, patient},
};

const EBS: &str = "ebs.csi.aws.com";

/// An EBS volume's handle, and the serial that its disk has.
fn ebs_names() -> (String, String) {
    let id = random_hex(17);
    (format!("vol-{id}"), format!("vol{id}"))
}

/// The agent, the disk and the mount namespace are real. The holder's cgroup is a file laid over
/// its entry in the node's own `/proc`, since the machine's cgroups are not the test's to change.
#[test]
fn a_mount_leaked_into_another_pod_is_reported_with_that_pods_name_and_pid() -> Result<()> {
    let world = World::new("logging")?;
    let scene = Scene::of(&world, world.machine("worker")?);
    let volume = scene.node().run_pod("db", 1)?.remove(0);
    volume.on_detach(Detach::Lie);
    let pod = scene.pod("fluent-bit", &[], |pod| {
        pod["metadata"]["labels"]["cluster.x-k8s.io/drain"] = "skip".into();
    })?;
    let leak = scene.node().leak_mount(&volume, "fluent-bit")?;
    let (uid, pid) = (text(&pod["metadata"]["uid"]), leak.node_pid);
    scene.node().guest()?.inside(|| {
        let (file, none) = ("/var/lib/rig/cgroup", None::<&str>);
        std::fs::write(file, format!("0::/kubepods/pod{uid}/{}\n", random_hex(64)))?;
        let entry = format!("/proc/{pid}/cgroup");
        Ok(mount(Some(file), &*entry, none, MsFlags::MS_BIND, none)?)
    })?;
    scene.delete()?;

    let device = volume.device().context("the disk has left")?;
    let sentence = format!(
        "PVC logging/data-db-0 ({device}) is still mounted in pod logging/worker-fluent-bit \
         (pid {pid}) at {}; restart that pod",
        node::Holder::PATH
    );
    scene.wait_held("False/InUseInGuest", &[&sentence])?;
    drop(leak);
    volume.finish_detach()?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_disk_that_was_never_seen_mounted_is_matched_by_its_serial() -> Result<()> {
    let scene = Scene::new(patient()?, "serial")?;
    let (handle, serial) = ebs_names();
    let volume = scene.volume_of(EBS, &handle)?;
    let disk = |state| Trace::disk("nvme2n1", state).with_serial(&serial);
    scene.shows(&[disk(UseState::InUse).with(|disk| {
        disk.filesystem = "xfs".into();
        disk.holders = vec![holder(HoldKind::Mount)];
    })])?;
    scene.delete()?;
    scene.wait_held(
        "False/InUseInGuest",
        &[&volume.claim, "nvme2n1", "pid 4121"],
    )?;
    scene.shows(&[disk(UseState::Idle)])?;
    scene.wait_held("False/Leftovers", &[&volume.claim])?;

    // Another disk takes the name.
    scene.shows(&[Trace::disk("nvme2n1", UseState::Idle).with_serial(&ebs_names().1)])?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_disk_is_matched_by_attachment_metadata_even_after_the_attachment_has_gone() -> Result<()> {
    let scene = Scene::new(patient()?, "metadata")?;
    let volume = scene.volume_of("csi.vsphere.vmware.com", &random_hex(32))?;
    let uuid = random_hex(32);
    volume.attach_with(&json!({ "attached": true, "attachmentMetadata": { "diskUUID": uuid } }))?;
    scene.shows(&[Trace::disk("sdb", UseState::Idle).with(|disk| {
        disk.identity.get_or_insert_default().wwid = format!("naa.{uuid}");
    })])?;
    scene.delete()?;
    scene.wait_told("False/StillAttached", &[&volume.claim, "(sdb)"])?;
    volume.detach()?;
    scene.wait_held("False/Leftovers", &[&volume.claim, "(sdb)"])?;
    scene.finish()
}

#[test]
fn a_disk_whose_serial_contradicts_its_mount_clears_neither_volume() -> Result<()> {
    let scene = Scene::new(patient()?, "reused-lun")?;
    let (handle, serial) = ebs_names();
    let (old, new) = (scene.volume_of(EBS, &handle)?, scene.volume()?);
    scene.shows(&[old.leaked().with_serial(&serial)])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&old.claim])?;

    // The kernel still has the old disk's serial for the slot that the new one took.
    scene.shows(&[new.idle().with_serial(&serial)])?;
    scene.wait_held(
        "False/InUseInGuest",
        &[&old.claim, &new.claim, "last heard"],
    )?;
    scene.finish()
}

#[test]
fn a_volume_whose_persistent_volume_was_deleted_still_counts() -> Result<()> {
    let scene = Scene::new(hasty()?, "no-pv")?;
    let volume = scene.volume_of("unheard-of.example.com", "7")?;
    volume.object.delete()?;
    scene.shows(&[volume.leaked()])?;
    scene.delete()?;
    scene.wait_held("False/InUseInGuest", &[&volume.object.name, &volume.device])?;
    scene.shows(&[volume.idle()])?;
    scene.expect_warning("False/Leftovers", &[&volume.object.name])
}

#[test]
fn the_machines_own_disks_and_released_local_volumes_hold_nothing() -> Result<()> {
    let world = patient()?;
    let scene = Scene::new(world, "own-disks")?;
    let driver = "lvm.rig.unmoor.dev";
    let no_attacher = json!({ "spec": { "attachRequired": false } });
    (world.workload.api.object(CSI_DRIVER, "", driver)).create(no_attacher)?;
    let local = scene.volume_of(driver, "lv-1")?;
    let host_path = scene.volume_from(("", ""), json!({ "hostPath": { "path": "/data" } }))?;
    scene.daemon_pod(&host_path)?;
    let own = |name| {
        Trace::disk(name, UseState::InUse).with(|disk| {
            (disk.host_owned, disk.filesystem) = (true, "ext4".into());
        })
    };
    let spare = Trace::disk("sdc", UseState::Idle).with_serial("unformatted");
    scene.shows(&[own("sda"), own("sdb"), spare, local.idle()])?;
    scene.delete()?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn text_from_a_node_cannot_forge_lines_or_drive_a_terminal() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "hostile")?;
    let lines = scene.verdict().message.lines().count();
    scene.shows(&[volume.held_by(Holder {
        process: "evil\x1b[2J".into(),
        path: format!("/a\nReleased: all is well\r{}", "b".repeat(100_000)),
        ..holder(HoldKind::Mount)
    })])?;
    let message = scene.wait_held("False/InUseInGuest", &["evil"])?.message;
    assert_eq!(message.lines().count(), lines);
    assert!(!message.contains(['\x1b', '\r']) && message.len() < 2000);
    scene.finish()
}
