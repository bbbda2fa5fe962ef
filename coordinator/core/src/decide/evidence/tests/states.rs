//! What the guest says of a volume, from the states of its mounts and disks and from its last answer.

use Finding::{Clear, Dead, Idle, InUse, Unknown};
use HoldKind::{KubeletMount, OpenDevice, StackedDevice};
use unmoor_proto::v1::Snapshot;

use super::*;
use crate::decide::evidence::memory::after_reboot;

/// A pod's ordinary use, which is no leak.
fn publish(scene: &mut Scene) {
    scene.mount(UseState::InUse).holders = vec![holder(KubeletMount, 0, "app")];
}

fn multipathd() -> Holder {
    Holder {
        process: "multipathd".into(),
        ..holder(OpenDevice, 9, "")
    }
}

/// A volume whose disk `sdb` is known only by its serial.
fn recognised(state: UseState) -> Scene {
    let mut scene = Scene::new(csi("example.com", UUID));
    scene.plug(state).identity = Some(identity("serial", UUID));
    scene
}

#[test]
fn only_the_kernel_holds_a_filesystem_with_no_mount_and_no_process() {
    use HoldKind::{Kernel, Mount};
    let mut scene = scene();
    for (state, kinds, expected) in [
        (UseState::InUse, &[Kernel][..], true),
        (UseState::InUse, &[Mount], false),
        (UseState::InUse, &[Kernel, OpenDevice], false),
        (UseState::InUse, &[], false),
        (UseState::InUse, &[StackedDevice], false),
        (UseState::InUse, &[StackedDevice, Kernel], true),
        (UseState::Idle, &[], false),
    ] {
        scene.snapshot = Ok(Snapshot::default());
        scene.mount(state).holders = kinds.iter().map(|kind| holder(*kind, 7, "")).collect();
        let volume = only(&mut scene);
        assert_eq!(volume.only_kernel_holds, expected, "{kinds:?}");
        // It counts as leaked all the same, so that its use stands if the agent falls silent.
        assert_eq!(volume.leaked, state == UseState::InUse, "{kinds:?}");
        silence(&mut scene);
        assert_eq!(only(&mut scene).only_kernel_holds, expected, "{kinds:?}");
    }
}

#[test]
fn a_node_has_rebooted_only_if_both_boot_ids_are_known_and_differ() {
    for (then, now, expected) in [
        ("a", "b", Idle),
        ("a", "a", InUse),
        ("", "b", InUse),
        ("a", "", InUse),
    ] {
        let mut scene = scene();
        publish(&mut scene);
        judge(&mut scene);
        silence(&mut scene);
        scene.memory.boot_id = then.into();
        scene.view.node_match = NodeMatch::Own(Node {
            boot_id: now.into(),
            ..Node::default()
        });
        assert_eq!(guest_says(&mut scene), expected, "{then:?} {now:?}");
    }
}

#[test]
fn a_reboot_leaves_only_a_disk_that_must_leave_or_the_doubt_about_one() {
    for (must_leave, said, left) in [
        (true, (InUse, false), Some((Idle, false))),
        (true, (Idle, true), Some((Idle, true))),
        (true, (Unknown, true), Some((Unknown, true))),
        (true, (Unknown, false), None),
        (true, (Dead, false), None),
        (true, (Clear, false), None),
        (false, (InUse, false), None),
    ] {
        let mut before = Testimony::default();
        (before.finding, before.standing) = said;
        let after = after_reboot(&before, must_leave);
        let found = (after != Testimony::default()).then_some((after.finding, after.standing));
        assert_eq!(found, left, "{must_leave} {said:?}");
    }
}

#[test]
fn the_use_of_a_volume_at_risk_stands_even_before_the_hook_stage() {
    let changes: [fn(&mut Scene); 2] = [silence, |it| _ = it.mount(UseState::Unknown)];
    for change in changes {
        let mut scene = vmdk();
        publish(&mut scene);
        scene.testify();
        change(&mut scene);
        assert_eq!(guest_says(&mut scene), InUse);
    }
}

#[test]
fn an_answer_from_the_hook_stage_goes_on_standing_if_the_drain_begins_again() {
    let mut scene = scene();
    publish(&mut scene);
    judge(&mut scene);
    silence(&mut scene);
    judge(&mut scene);
    scene.memory.binding = false;
    assert_eq!(guest_says(&mut scene), InUse);
}

#[test]
fn use_stands_while_the_agent_cannot_tell_its_state_though_the_driver_does_not_attach() {
    let mut scene = scene();
    scene.attach_required = Some(false);
    publish(&mut scene);
    judge(&mut scene);
    scene.mount(UseState::Unknown);
    judge(&mut scene).is(Reason::InUseInGuest, Effect::Hold, &["last heard"]);
}

#[test]
fn a_second_disk_with_its_serial_counts_beside_a_first_mount_or_a_dead_one() {
    for (mount, second, expected) in [
        (UseState::InUse, UseState::InUse, InUse),
        (UseState::InUse, UseState::Idle, Unknown),
        (UseState::Dead, UseState::Idle, Idle),
        (UseState::Dead, UseState::Dead, Dead),
    ] {
        let mut scene = recognised(second);
        let mut disk = scene.guest().disks.remove(0);
        disk.name = "sdc".into();
        let first_mount = mount == UseState::InUse;
        scene.attach_required = Some(!first_mount);
        scene.mount(mount).only_first_mount = first_mount;
        scene.guest().disks.push(disk);
        assert_eq!(guest_says(&mut scene), expected, "{mount:?} {second:?}");
    }
}

#[test]
fn a_disk_with_only_a_map_on_it_is_idle_though_an_earlier_agent_calls_that_use() {
    let says = |change: fn(&mut Scene)| {
        let mut scene = recognised(UseState::InUse);
        scene.guest().disks[0].holders = vec![holder(StackedDevice, 0, ""), multipathd()];
        change(&mut scene);
        guest_says(&mut scene)
    };
    assert_eq!(says(|_| {}), Idle);
    let uses: [fn(&mut Scene); 4] = [
        |it| it.guest().journal_id = "first".into(),
        |it| it.guest().disks[0].host_owned = true,
        |it| it.guest().disks[0].filesystem = "ext4".into(),
        |it| it.guest().disks[0].holders[1].process = "dd".into(),
    ];
    assert_eq!(uses.map(says), [InUse; 4]);
}

#[test]
fn a_disk_is_cut_off_only_if_it_fails_under_a_real_user() {
    for (state, holder, expected) in [
        (UseState::Dead, holder(OpenDevice, 7, ""), true),
        (UseState::InUse, holder(OpenDevice, 7, ""), false),
        (UseState::Dead, holder(StackedDevice, 0, ""), false),
        (UseState::Dead, multipathd(), false),
    ] {
        let mut scene = recognised(state);
        scene.guest().disks[0].holders = vec![holder.clone()];
        assert_eq!(only(&mut scene).cut_off, expected, "{state:?} {holder:?}");
    }
}

#[test]
fn a_disk_is_cut_off_if_a_new_snapshot_shows_use_after_both_other_witnesses_saw_it_go() {
    let is_cut_off = |change: fn(&mut Scene)| {
        let mut scene = scene();
        publish(&mut scene);
        scene.cloud = cloud_listing("example.com", Vec::new());
        scene.memory.binding = true;
        change(&mut scene);
        only(&mut scene).cut_off
    };
    assert!(is_cut_off(|_| {}));
    let excuses: [fn(&mut Scene); 5] = [
        |it| it.memory.binding = false,
        |it| it.unanswered = true,
        |it| _ = it.mount(UseState::Idle),
        |it| it.attach(&json!({})),
        |it| it.cloud = platform::CloudReading::NotAsked,
    ];
    assert_eq!(excuses.map(is_cut_off), [false; 5]);
}
