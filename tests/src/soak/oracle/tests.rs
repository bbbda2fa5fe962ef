use super::*;

fn truth(edit: impl FnOnce(&mut VolumeTruth)) -> Truth {
    let mut volume = VolumeTruth {
        claim: "data".into(),
        ..VolumeTruth::default()
    };
    edit(&mut volume);
    Truth {
        volumes: vec![volume],
        guest_heard: true,
        ..Truth::default()
    }
}

fn allows(truth: &Truth, reason: &str, doubt_passed: bool) -> bool {
    let release = Release {
        status: if reason == "Detached" {
            "True"
        } else {
            "False"
        },
        reason,
        at_hook_stage: true,
        doubt_passed,
        reasons_so_far: &truth.reasons(),
    };
    truth.objection_to(&release).is_none()
}

#[test]
fn true_needs_nothing_left_the_hook_stage_and_a_rescan() {
    let clear = truth(|_| {});
    assert_eq!(clear.objection_to_true(true, true), None);
    assert!(clear.objection_to_true(false, true).is_some());
    assert!(clear.objection_to_true(true, false).is_some());
    for left in [
        truth(|v| v.disk = true),
        truth(|v| v.leaked = true),
        truth(|v| v.attachment = Some(false)),
    ] {
        assert!(left.objection_to_true(true, true).is_some(), "{left:?}");
    }
}

#[test]
fn a_timeout_excuses_any_volume_but_one_at_risk() {
    let mut truth = truth(|v| (v.disk, v.leaked) = (true, true));
    assert!(!allows(&truth, "TimedOut", true));
    truth.timed_out = true;
    assert!(allows(&truth, "TimedOut", false));
    truth.volumes[0].dies_with_vm = true;
    assert!(!allows(&truth, "TimedOut", true));
}

#[test]
fn leftovers_wait_for_the_doubt_timeout_and_keep_their_name() {
    let idle = truth(|v| v.disk = true);
    assert!(allows(&idle, "Leftovers", true));
    assert!(!allows(&idle, "Leftovers", false));
    assert!(!allows(&idle, "NodeDown", true));
}

#[test]
fn a_leak_that_was_named_outlasts_the_guests_silence() {
    let mut leak = truth(|v| (v.disk, v.leaked) = (true, true));
    leak.guest_heard = false;
    assert!(allows(&leak, "GuestUnknown", true));
    leak.volumes[0].leak_named = true;
    assert!(!allows(&leak, "GuestUnknown", true));
}

#[test]
fn a_drivers_own_mount_holds_a_disk_and_puts_a_share_in_doubt() {
    let disk = truth(|v| (v.disk, v.leaked, v.own_mount) = (true, true, true));
    assert!(!allows(&disk, "Leftovers", true));
    let share = truth(|v| (v.share, v.leaked, v.own_mount) = (true, true, true));
    let dead = truth(|v| (v.disk, v.leaked, v.dead) = (true, true, true));
    for doubt in [share, dead] {
        assert!(doubt.objection_to_true(true, true).is_some());
        assert!(!doubt.may_be_held());
        assert!(allows(&doubt, "Leftovers", true));
        assert!(!allows(&doubt, "Leftovers", false));
    }
}

#[test]
fn a_device_that_stays_is_no_leftover() {
    let stays = truth(|v| (v.disk, v.device_stays) = (true, true));
    assert_eq!(stays.objection_to_true(true, true), None);
    assert!(!allows(&stays, "Leftovers", true));
}

#[test]
fn a_hold_must_name_its_volume_and_give_a_true_reason() {
    let leak = truth(|v| (v.disk, v.leaked) = (true, true));
    assert!(leak.bears_out("InUseInGuest", "PVC data is mounted"));
    assert!(!leak.bears_out("InUseInGuest", "something is mounted"));
    assert!(!leak.bears_out("StillAttached", "PVC data is attached"));
    assert!(!truth(|_| {}).bears_out("InUseInGuest", "PVC data is mounted"));
}

#[test]
fn a_last_word_stands_only_if_it_was_true_and_the_guest_is_still_unheard() {
    let (mut clear, leaked) = (truth(|_| {}), ["data".to_owned()]);
    let message = "* Guest, last heard: PVC data is mounted";
    assert!(!clear.leaves_standing("InUseInGuest", message, &leaked));
    clear.guest_heard = false;
    assert!(clear.leaves_standing("InUseInGuest", message, &leaked));
    assert!(!clear.leaves_standing("InUseInGuest", message, &[]));
    assert!(!clear.leaves_standing("DataAtRisk", message, &leaked));
}

#[test]
fn so_does_the_clouds_while_it_cannot_be_heard() {
    let mut left = truth(|v| v.dies_with_vm = true);
    let message = "* Cloud, last heard: PVC data is attached in the cloud";
    for (cloud, stands) in [(Cloud::Answers, false), (Cloud::Down, true)] {
        left.cloud = cloud;
        assert_eq!(left.leaves_standing("DataAtRisk", message, &[]), stands);
        assert!(!left.leaves_standing("StillAttached", message, &[]));
    }
}

#[test]
fn an_idle_disk_can_outlast_its_attachment_only_in_an_unheard_guests_last_word() {
    let mut idle = truth(|v| (v.disk, v.attachment) = (true, Some(true)));
    assert!(!idle.reasons().contains(&"Leftovers"));
    idle.guest_heard = false;
    assert!(idle.reasons().contains(&"Leftovers"));

    let mut left = truth(|v| v.was_idle = true);
    assert!(!left.reasons().contains(&"Leftovers"));
    left.cut_off.guest = true;
    assert!(left.reasons().contains(&"Leftovers"));
}

#[test]
fn kubernetes_last_word_is_a_leftover_only_while_it_is_cut_off() {
    let mut left = truth(|_| {});
    assert!(!allows(&left, "Leftovers", true));
    left.cut_off.kubernetes = true;
    assert!(allows(&left, "Leftovers", true));
    assert!(!allows(&left, "Leftovers", false));
    left.volumes[0].share = true;
    assert!(!allows(&left, "Leftovers", true));
}

#[test]
fn a_silence_is_unexplained_only_if_nothing_else_was_in_doubt() {
    assert!(is_unexplained("GuestUnknown", &["Detached"]));
    assert!(is_unexplained("CloudUnknown", &[]));
    assert!(!is_unexplained("GuestUnknown", &["Detached", "Leftovers"]));
    assert!(!is_unexplained("Detached", &["Detached"]));
}

#[test]
fn a_blackout_excuses_only_what_was_never_said_and_only_after_the_doubt_timeout() {
    let mut attached = truth(|v| (v.disk, v.attachment) = (true, Some(true)));
    assert!(!allows(&attached, "CloudUnknown", true));
    attached.cut_off.kubernetes = true;
    assert!(allows(&attached, "CloudUnknown", true));
    assert!(!allows(&attached, "CloudUnknown", false));
    attached.volumes[0].quoted.kubernetes = true;
    assert!(!attached.stops_the_doubt_clock());
    attached.volumes[0].quoted_at_hook.kubernetes = true;
    assert!(!allows(&attached, "CloudUnknown", true));
    assert!(attached.stops_the_doubt_clock());
}

#[test]
fn a_disk_at_risk_that_was_named_at_any_stage_outlasts_a_blackout() {
    let mut at_risk = truth(|v| (v.disk, v.dies_with_vm) = (true, true));
    at_risk.cut_off.guest = true;
    assert!(allows(&at_risk, "GuestUnknown", true));
    at_risk.volumes[0].quoted.guest = true;
    assert!(!allows(&at_risk, "GuestUnknown", true));
}

#[test]
fn the_cloud_holds_an_idle_disk_and_makes_a_leftover_of_a_record() {
    let mut idle = truth(|v| v.disk = true);
    idle.cloud = Cloud::Answers;
    assert!(!allows(&idle, "Leftovers", true));
    assert!(idle.bears_out("StillAttached", "PVC data is attached in the cloud"));
    idle.cloud = Cloud::Erratic;
    assert!(allows(&idle, "CloudUnknown", true));
    idle.volumes[0].quoted_at_hook.cloud = true;
    assert!(!allows(&idle, "CloudUnknown", true));

    let mut record = truth(|v| v.attachment = Some(true));
    assert!(!allows(&record, "Leftovers", true));
    record.cloud = Cloud::Answers;
    assert!(allows(&record, "Leftovers", true));
    assert!(!allows(&record, "Leftovers", false));
}

#[test]
fn a_silent_cloud_delays_the_release_of_an_attached_disk_and_takes_no_risk_back() {
    let mut excluded = truth(|v| (v.disk, v.attachment) = (true, Some(true)));
    (excluded.wait_excluded, excluded.cloud) = (true, Cloud::Down);
    (
        excluded.volumes[0].dies_with_vm,
        excluded.volumes[0].risk_in_cloud,
    ) = (true, true);
    assert!(!allows(&excluded, "NotDrained", false));
    assert!(allows(&excluded, "NotDrained", true));
    excluded.volumes[0].risk_named = true;
    assert!(!allows(&excluded, "NotDrained", true));
}

#[test]
fn a_clusters_deletion_excuses_all_but_a_disk_at_risk_that_is_to_be_retained() {
    let mut truth = truth(|v| (v.disk, v.mounted, v.disposable) = (true, true, true));
    assert!(!allows(&truth, "ClusterDeleting", true));
    (truth.cluster_deleting, truth.volumes[0].dies_with_vm) = (true, true);
    assert!(allows(&truth, "ClusterDeleting", false));
    truth.volumes[0].disposable = false;
    assert!(!allows(&truth, "ClusterDeleting", true));
}

#[test]
fn a_late_pod_is_given_the_doubt_timeout() {
    let late = truth(|v| (v.disk, v.mounted, v.pod_late) = (true, true, true));
    assert!(allows(&late, "NotDrained", true));
    assert!(!allows(&late, "NotDrained", false));
}

#[test]
fn a_stuck_volume_must_have_been_so_for_long_enough() {
    let (leak, second) = (
        truth(|v| (v.disk, v.leaked) = (true, true)),
        std::time::Duration::from_secs(1),
    );
    let moment = stuck::Moment {
        volume: &leak.volumes[0],
        unwanted: true,
        detaching: false,
        node_gone: false,
        attached_elsewhere: false,
    };
    let mut record = stuck::Record::default();
    record.note(moment, second);
    assert!(!record.bears_out("data", "Leaked", second * 2));
    record.note(moment, second);
    assert!(record.bears_out("data", "Leaked", second * 2));
    assert!(!record.bears_out("other", "Leaked", second));
    assert!(!record.bears_out("data", "DetachedWhileMounted", second));
}
