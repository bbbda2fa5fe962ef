use Finding::{Attached, Clear, Idle, InUse, Unknown};

use super::*;
use crate::model::Attachments;

/// In observe mode, just after the VM has died. The guest's last snapshot is at hand.
fn after_the_vm() -> Deletion {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    (it.machine.stage, it.machine.deleted_at) = (Stage::PastHook, Some(it.now.moved(-9000)));
    it.observed.surroundings.infrastructure = Infrastructure::Gone;
    it.observed.view.node_match = NodeMatch::Gone;
    (it.observed.fresh, it.observed.has_agent) = (false, false);
    it.observed.last_snapshot = true;
    it
}

fn never_heard(it: &mut Deletion) {
    it.lose_agent();
    it.observed.last_snapshot = false;
}

fn at_risk(it: &mut Deletion) {
    it.volume(Unknown, Attached);
    it.put_at_risk();
}

fn dead_for(it: &mut Deletion, seconds: u64) {
    never_heard(it);
    it.observed.view.node_match = NodeMatch::Own(Node::default());
    it.node_down_for(Duration::from_secs(seconds));
}

/// An earlier pass, during the drain, found no agent either.
fn agent_missing(it: &mut Deletion) {
    never_heard(it);
    it.departure.note("draining".into(), it.now.moved(-9000));
}

#[test]
fn a_vm_that_dies_at_once_raises_no_alarm_and_hides_no_finding() {
    use Reason::{DataAtRisk, Detached, GuestUnknown, InUseInGuest, NodeDown, StillAttached};
    #[rustfmt::skip]
    let cases: [(Change, Reason, bool); 16] = [
        (|_| {}, Detached, false),
        (|it| it.volume(Clear, Clear), Detached, false),
        (|it| it.volume(Idle, Clear), GuestUnknown, false),
        (|it| it.volume(InUse, Clear), GuestUnknown, false),
        (never_heard, GuestUnknown, false),
        (|it| dead_for(it, 1), GuestUnknown, false),
        (|it| dead_for(it, 300), NodeDown, false),
        (|it| dead_for(it, 30), NodeDown, true),
        (|it| { dead_for(it, 300); it.started = it.now; }, NodeDown, false),
        (|it| { dead_for(it, 30); it.started = it.now; }, NodeDown, true),
        (|it| { dead_for(it, 300); at_risk(it); }, DataAtRisk, true),
        (|it| it.leak(Clear), InUseInGuest, true),
        (|it| it.volume(Idle, Attached), StillAttached, true),
        (at_risk, DataAtRisk, true),
        (|it| it.observed.said.guest = Testimony::unknown("sdb matches no volume"), GuestUnknown, true),
        (agent_missing, GuestUnknown, true),
    ];
    for (index, (change, reason, alarm)) in cases.into_iter().enumerate() {
        let mut it = after_the_vm();
        change(&mut it);
        let steps = it.pass();
        assert_eq!(
            steps,
            if alarm {
                "warn WouldHaveHeld, save"
            } else {
                "save"
            },
            "{index}"
        );
        assert_eq!(it.departure.reason, Some(reason), "{index}");
        assert_eq!(it.departure.would_hold, alarm.then_some(reason), "{index}");
        assert_eq!(
            it.departure.outcome.unwrap().kind,
            Ending::Observed,
            "{index}"
        );
    }
}

#[test]
fn a_node_that_went_with_the_machine_was_down_if_an_attached_volume_was_not_waited_for() {
    use Reason::{NodeDown, StillAttached};
    let cases: [(Change, Reason); 4] = [
        (|_| {}, NodeDown),
        (
            |it| it.observed.view.attachments[0].attached = false,
            StillAttached,
        ),
        (|it| it.observed.view.pods_known = false, StillAttached),
        (|it| it.machine.detach_wait_since = None, StillAttached),
    ];
    for (index, (change, reason)) in cases.into_iter().enumerate() {
        let mut it = after_the_vm();
        never_heard(&mut it);
        it.volume(Unknown, Attached);
        it.observed.view.attachments = vec![crate::model::Attachment {
            name: "va".into(),
            attached: true,
            ..Default::default()
        }];
        let deleted_at = it.machine.deleted_at;
        (it.machine.node_gone_since, it.machine.detach_wait_since) = (deleted_at, deleted_at);
        change(&mut it);
        it.pass();
        assert_eq!(it.departure.would_hold, Some(reason), "{index}");
    }
}

#[test]
fn while_the_vm_lives_a_leftover_is_a_finding_only_if_it_lasts() {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    it.volume(Idle, Clear);
    let later = it.now + Duration::from_secs(5);
    assert_eq!(it.plan(&Replies::default()).next, Next::Review(Some(later)));
    assert_eq!(it.pass(), "save");
    it.now = later;
    assert_eq!(it.pass(), "warn WouldHaveHeld, save");
}

#[test]
fn a_verdict_from_before_the_vm_died_is_kept() {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    it.leak(Clear);
    it.pass();
    let mut later = after_the_vm();
    never_heard(&mut later);
    later.departure = it.departure.clone();
    assert_eq!(later.pass(), "save");
    assert_eq!(later.departure.message, it.departure.message);
    assert_eq!(later.departure.outcome.unwrap().kind, Ending::Observed);
}

/// The finding, if this state is seen for some seconds of the volume wait, and the VM dies a while later.
fn finding_after(before: Change, seconds: u64, last_heard: Finding) -> Option<Reason> {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    (it.machine.stage, it.observed.stage.reached) = (Stage::Draining, false);
    before(&mut it);
    it.observed.attachments = Some(Attachments::default());
    it.pass();
    it.now = it.now + Duration::from_secs(seconds);
    it.pass();
    let mut later = after_the_vm();
    later.volume(last_heard, Clear);
    later.observed.volumes[0].last_seen_attached = last_heard != Clear;
    (later.departure, later.now) = (it.departure, it.now + Duration::from_secs(9));
    later.pass();
    later.departure.would_hold
}

#[test]
fn what_outlasted_kubernetes_detach_is_a_finding_though_the_vm_takes_it_along() {
    use Reason::{DataAtRisk, InUseInGuest, StillAttached};
    let listed: Change = |it| {
        it.volume(Idle, Clear);
        it.observed.volumes[0].said.cloud = Testimony::new(Attached, "so");
    };
    let endangered: Change = |it| {
        it.volume(Idle, Clear);
        it.put_at_risk();
    };
    #[rustfmt::skip]
    let cases: [(Change, u64, Finding, Option<Reason>); 8] = [
        (listed, 9, Idle, Some(StillAttached)),
        (listed, 1, Idle, None),
        (endangered, 9, Idle, Some(DataAtRisk)),
        (endangered, 1, Unknown, None),
        (endangered, 1, Idle, Some(DataAtRisk)),
        (endangered, 9, Clear, None),
        (|it| it.leak(Clear), 1, Clear, Some(InUseInGuest)),
        (|it| it.leak(Attached), 9, Clear, None),
    ];
    for (index, (before, seconds, last_heard, finding)) in cases.into_iter().enumerate() {
        assert_eq!(
            finding_after(before, seconds, last_heard),
            finding,
            "{index}"
        );
    }
}

/// At the hook stage with its VM alive. The cloud last listed its volume, and is silent now.
fn last_heard_at_risk(kubernetes: Finding) -> Deletion {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    it.volume(Clear, kubernetes);
    it.observed.said.cloud = Testimony::unknown("throttled");
    it.put_at_risk();
    it.observed.volumes[0].said.cloud = Testimony {
        standing: true,
        ..Testimony::new(Attached, "attached in the cloud")
    };
    it
}

#[test]
fn a_last_word_that_the_detach_may_have_overtaken_is_only_doubt() {
    use Reason::{CloudUnknown, DataAtRisk};
    #[rustfmt::skip]
    let cases: [(Finding, Change, Reason); 10] = [
        (Clear, |_| {}, CloudUnknown),
        (Unknown, |_| {}, CloudUnknown),
        (Attached, |_| {}, DataAtRisk),
        (Clear, |it| it.observed.volumes[0].lingers = true, DataAtRisk),
        (Clear, |it| it.observed.volumes[0].said.guest.finding = Idle, DataAtRisk),
        (Unknown, |it| it.node_down_for(Duration::from_secs(1)), DataAtRisk),
        (Unknown, |it| it.cluster.deleting = true, DataAtRisk),
        (Unknown, |it| it.machine.wait_excluded = Some("excluded"), DataAtRisk),
        (Unknown, |it| (it.machine.detach_wait_since, it.machine.detach_timeout) = (Some(it.started), Some(DOUBT)), DataAtRisk),
        (Clear, |it| it.machine.hooks = Deletion::new().machine.hooks, DataAtRisk),
    ];
    for (index, (kubernetes, change, reason)) in cases.into_iter().enumerate() {
        let mut it = last_heard_at_risk(kubernetes);
        change(&mut it);
        it.pass();
        assert_eq!(it.departure.reason, Some(reason), "{index}");
        let is_finding = reason == DataAtRisk && !it.machine.is_hooked();
        let finding = is_finding.then_some(reason);
        assert_eq!(it.departure.would_hold, finding, "{index}");
    }
}

#[test]
fn what_was_seen_at_the_hook_stage_stands_through_a_silence() {
    let mut it = last_heard_at_risk(Attached);
    it.pass();
    it.observed = last_heard_at_risk(Unknown).observed;
    it.pass();
    assert_eq!(it.departure.reason, Some(Reason::DataAtRisk));
}

#[test]
fn a_cloud_that_alone_lists_a_disk_which_the_guest_saw_go_gets_a_moment_to_catch_up() {
    for (saw_it_go, at_once) in [(true, None), (false, Some(Reason::StillAttached))] {
        let mut it = Deletion::new();
        it.machine.hooks.clear();
        it.volume(Clear, Clear);
        let volume = &mut it.observed.volumes[0];
        volume.said.cloud = Testimony::new(Attached, "so");
        volume.in_guest = saw_it_go.then_some(false);
        it.pass();
        assert_eq!(it.departure.would_hold, at_once);
        it.now = it.now + Duration::from_secs(5);
        it.pass();
        assert_eq!(it.departure.would_hold, Some(Reason::StillAttached));
    }
}

#[test]
fn a_timeout_that_waits_for_the_cloud_is_blamed_on_the_cloud() {
    let mut it = last_heard_at_risk(Attached);
    it.observed.volumes[0].dies_with_vm = false;
    it.observed.volumes[0].said.cloud.finding = Unknown;
    (it.machine.detach_wait_since, it.machine.detach_timeout) = (Some(it.started), Some(DOUBT));
    it.pass();
    it.now = it.now + Duration::from_secs(5);
    it.pass();
    assert_eq!(it.departure.reason, Some(Reason::TimedOut));
    assert_eq!(it.departure.would_hold, Some(Reason::CloudUnknown));
}

#[test]
fn a_last_word_that_was_only_doubt_at_the_hook_stage_stays_so() {
    let mut it = last_heard_at_risk(Clear);
    it.pass();
    it.pass();
    assert_eq!(it.departure.reason, Some(Reason::CloudUnknown));
}

#[test]
fn a_disk_that_never_had_an_attachment_lingers_from_the_start_of_the_deletion() {
    for (attachments, lingers) in [(vec![], true), (vec!["csi-1".to_owned()], false)] {
        let mut it = last_heard_at_risk(Clear);
        let volume = &mut it.observed.volumes[0];
        (volume.said.cloud.standing, volume.attachments) = (false, attachments);
        it.pass();
        it.now = it.now + Duration::from_secs(5);
        it.pass();
        assert_eq!(it.departure.volumes[0].volume.lingers, lingers);
    }
}

#[test]
fn a_disk_lingers_until_it_is_seen_to_leave() {
    for last_seen_attached in [true, false] {
        let mut it = last_heard_at_risk(Clear);
        let volume = &mut it.observed.volumes[0];
        (volume.lingers, volume.last_seen_attached) = (true, last_seen_attached);
        volume.said.cloud = Testimony::unknown("throttled");
        it.pass();
        assert_eq!(it.departure.volumes[0].volume.lingers, last_seen_attached);
    }
}
