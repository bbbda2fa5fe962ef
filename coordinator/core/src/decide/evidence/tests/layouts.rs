//! What real drivers leave in a guest, and the names that they give their volumes.

use Effect::{Doubt, Hold, Release};
use Reason::{GuestUnknown, InUseInGuest, Leftovers, NotDrained, StillAttached};

use super::*;

#[test]
fn an_idle_device_that_stays_by_design_is_clear_but_its_use_is_not() {
    for (driver, handle) in [
        ("linstor.csi.linbit.com", "pvc-1"),
        (EBS, "local-ebs://dev/xvdb"),
    ] {
        let mut scene = Scene::new(csi(driver, handle));
        scene.mount(UseState::InUse);
        judge(&mut scene).is(InUseInGuest, Hold, &[]);
        scene.mount(UseState::Idle);
        judge(&mut scene).is_true();
    }
    let mut scene = scene();
    scene.mount(UseState::Idle);
    judge(&mut scene).is(
        Leftovers,
        Doubt,
        &["no profile for example.com", "deviceStays"],
    );
}

#[test]
fn a_mount_that_came_first_holds_only_if_the_driver_attaches() {
    for attaches in [true, false] {
        let mut scene = scene();
        scene.attach_required = Some(attaches);
        scene.mount(UseState::InUse).holders = vec![holder(HoldKind::KubeletMount, 0, "app")];
        judge(&mut scene).is(InUseInGuest, Hold, &[]);
        let seen = scene.mount(UseState::InUse);
        (seen.only_first_mount, seen.holders) = (true, vec![holder(HoldKind::Mount, 0, "")]);
        let (reason, effect, words) = if attaches {
            (InUseInGuest, Hold, &["/mnt/data"][..])
        } else {
            (GuestUnknown, Doubt, &["/mnt/data", "mountStays"][..])
        };
        judge(&mut scene).is(reason, effect, words);
        silence(&mut scene);
        judge(&mut scene).is(reason, effect, &["PVC db/data"]);
    }
}

#[test]
fn a_dead_mount_is_a_leftover_and_its_cause_is_told_whoever_else_objects() {
    let cause = "its FUSE server has exited";
    let mut scene = scene();
    let seen = scene.mount(UseState::Dead);
    seen.holders = vec![holder(HoldKind::KubeletMount, 0, "app")];
    (seen.detail, seen.disks) = (cause.into(), Vec::new());
    scene.attach(&json!({}));
    judge(&mut scene).is(StillAttached, Hold, &[cause]);
    scene.view.attachments.clear();
    (judge(&mut scene).is(Leftovers, Doubt, &[cause])).omits("check its filesystem");
}

#[test]
fn an_unclaimed_disk_is_described_and_is_a_volumes_if_it_bears_its_clue() {
    let mut scene = Scene::new(csi(CINDER, UUID));
    let disk = scene.plug(UseState::Idle);
    (disk.unclaimed, disk.transport) = (true, Transport::Iscsi.into());
    disk.identity = Some(identity("target", "iqn.2020-01.example:a"));
    let words = [
        "the iSCSI disk sdb of iqn.2020-01.example:a matches no volume",
        "iscsiadm",
    ];
    judge(&mut scene).is(GuestUnknown, Doubt, &words);

    scene.guest().disks.push(Disk {
        unclaimed: true,
        ..map("dm-0", "crypt", "luks-a", "sdb")
    });
    (judge(&mut scene).is(GuestUnknown, Doubt, &["cryptsetup close luks-a"])).omits("filesystem");
    scene.guest().disks[0].identity = Some(identity("serial", UUID));
    (judge(&mut scene).is(Leftovers, Doubt, &["PVC db/data", "luks-a"])).omits("no volume");
}

#[test]
fn a_handle_is_one_volume_however_it_would_be_shown() {
    for handle in [
        "h".repeat(513),
        "h".repeat(9000),
        "a\u{200b}b".into(),
        "a\nb".into(),
    ] {
        let mut scene = Scene::new(csi("example.com", &handle));
        let name = format!("kubernetes.io/csi/example.com^{handle}");
        scene.view.node_match = node("first", &[], &[&name]);
        scene.attach(&json!({}));
        scene.mount(UseState::InUse);
        scene.view.pods = vec![pod("logs", "n")];
        scene.view.pods[0].stays = Some(Stay::DrainSkipsPod);
        judge(&mut scene).is(NotDrained, Release, &[]);
        scene.volumes.clear();
        assert!(only(&mut scene).id.handle.len() <= 2048);
    }
}

#[test]
fn handles_that_would_be_shown_alike_are_two_volumes() {
    let long = "h".repeat(9000);
    for handles in [
        [format!("{long}1"), format!("{long}2")],
        ["a\nb".into(), r"a\nb".into()],
    ] {
        let mut scene = scene();
        let names = handles.map(|it| format!("kubernetes.io/csi/example.com^{it}"));
        scene.view.node_match = node(
            "first",
            &[],
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        judge(&mut scene).is(StillAttached, Hold, &["2 volumes", "volumesInUse"]);
    }
}

#[test]
fn an_attach_that_was_begun_may_have_succeeded_whatever_its_status_says() {
    for (finalizer, reason, effect) in [(true, StillAttached, Hold), (false, Leftovers, Doubt)] {
        let mut scene = scene();
        scene.attach(&json!({}));
        let attachment = &mut scene.view.attachments[0];
        (attachment.attached, attachment.has_attacher_finalizer) = (false, finalizer);
        attachment.attach_error = Some("the reply was lost".into());
        judge(&mut scene).is(reason, effect, &["PVC db/data", "the reply was lost"]);
    }
}

#[test]
fn a_disk_that_its_driver_sets_offline_after_the_unmount_has_left_cleanly() {
    let mut scene = Scene::new(csi("csi.proxmox.sinextra.dev", "r/z/s/d"));
    scene.attach(&json!({}));
    scene.mount(UseState::InUse).holders = vec![holder(HoldKind::KubeletMount, 0, "app")];
    scene.guest().disks[0].filesystem = "ext4".into();
    judge(&mut scene).is(InUseInGuest, Hold, &[]);

    let seen = scene.mount(UseState::Dead);
    (seen.remembered, seen.filesystem) = (true, "ext4".into());
    seen.detail = "the SCSI device is offline".into();
    scene.guest().disks[0].size_bytes = 1 << 30;
    (judge(&mut scene).is(StillAttached, Hold, &[])).omits("check its filesystem");

    scene.view.attachments.clear();
    scene.snapshot = Ok(unmoor_proto::v1::Snapshot::default());
    judge(&mut scene).is_true();
    assert!(!only(&mut scene).cut_off);
}
