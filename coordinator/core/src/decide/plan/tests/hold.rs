use Finding::{Attached, Clear, Idle};

use super::*;

fn leak(it: &mut Deletion) {
    it.leak(Clear);
}

fn powered_off(it: &mut Deletion) {
    it.volume(Finding::Unknown, Attached);
    it.cluster.out_of_service = true;
    it.node().readiness = Readiness::Unreachable;
    it.power(Power::Off);
}

fn awaited(it: &mut Deletion) {
    it.volume(Clear, Clear);
    it.cluster.reattach = Reattach::Awaited;
    it.relocations = Ok(vec![Relocation {
        claim: "db/a".into(),
        awaited: Some("its pod has no Node".into()),
        arrived_on: None,
    }]);
}

#[test]
fn the_departure_comes_first_then_the_condition_and_then_the_hook() {
    #[rustfmt::skip]
    let cases: [(Change, &str); 11] = [
        (|_| {}, "save, show Detached, release"),
        (leak, "save, show InUseInGuest, tell InUseInGuest"),
        (|it| it.volume(Idle, Clear), "save, show Leftovers, warn Leftovers"),
        (|it| it.observed.fresh = false, "save, show GuestUnknown, warn GuestUnknown"),
        (|it| it.observed.stage.reached = false, "save, show AwaitingHookStage"),
        (|it| it.observed.stage.undrained_pods = vec!["p".into()], "save, show DrainSkipped, warn DrainSkipped"),
        (|it| it.machine.node = None, "save, show NoNode, release"),
        (|it| it.lost_field = Some("status.volumes"), "save, show GuestUnknown, tell GuestUnknown"),
        (|it| it.conditions = ConditionTarget::Node, "save, show on Node Detached, release"),
        (|it| { leak(it); it.machine.hooks.clear(); }, "warn WouldHaveHeld, save"),
        (
            |it| { it.conditions = ConditionTarget::Node; it.observed.view.node_match = NodeMatch::Gone; },
            "save, release",
        ),
    ];
    for (change, expected) in cases {
        let mut deletion = Deletion::new();
        change(&mut deletion);
        assert_eq!(deletion.pass(), expected);
    }
}

#[test]
fn only_the_node_of_a_hooked_vm_that_is_proven_off_is_tainted() {
    let cases: [(Change, bool); 6] = [
        (|_| {}, true),
        (|it| it.observed.cloud = CloudReading::NotAsked, false),
        (|it| it.cluster.out_of_service = false, false),
        (|it| it.machine.hooks.clear(), false),
        (|it| it.node().readiness = Readiness::Ready, false),
        (|it| it.node().out_of_service = true, false),
    ];
    for (index, (change, tainted)) in cases.into_iter().enumerate() {
        let mut deletion = Deletion::new();
        powered_off(&mut deletion);
        change(&mut deletion);
        let steps = deletion.pass();
        assert_eq!(steps.contains("taint"), tainted, "{index}: {steps}");
    }
}

#[test]
fn a_hold_is_announced_once_and_again_if_its_condition_was_never_shown() {
    let mut deletion = Deletion::new();
    leak(&mut deletion);
    deletion.pass();
    let stored = deletion.departure.clone();
    assert_eq!(deletion.pass(), "save, show InUseInGuest");
    assert_eq!(deletion.departure, stored);

    deletion.observed.volumes[0].said.guest.detail = "otherwise".into();
    assert_eq!(deletion.pass(), "save, show InUseInGuest");
    deletion.machine.conditions.clear();
    assert_eq!(
        deletion.pass(),
        "save, show InUseInGuest, tell InUseInGuest"
    );
}

#[test]
fn doubt_ends_at_the_time_that_the_departure_gives() {
    let mut deletion = Deletion::new();
    deletion.volume(Idle, Clear);
    let ends = deletion.now + DOUBT;
    assert_eq!(
        deletion.plan(&Replies::default()).next,
        Next::Review(Some(ends))
    );
    deletion.pass();
    assert_eq!(deletion.departure.held_until, Some(ends));
    assert!(deletion.departure.last_verdict_held());

    deletion.now = ends;
    assert_eq!(deletion.pass(), "save, show Leftovers, release");
    assert_eq!(deletion.departure.held_until, None);
    assert!(!deletion.departure.last_verdict_held());
}

#[test]
fn a_vm_that_is_deleted_under_a_hold_is_warned_of_once() {
    let mut deletion = Deletion::new();
    leak(&mut deletion);
    deletion.observed.surroundings.infrastructure = Infrastructure::Deleting;
    assert_eq!(
        deletion.pass(),
        "warn InfrastructureDeleted, save, show NodeDown, warn NodeDown"
    );
    assert_eq!(deletion.pass(), "save, show NodeDown");
}

#[test]
fn only_a_release_waits_for_reattachment() {
    #[rustfmt::skip]
    let cases: [(Change, &str); 6] = [
        (|_| {}, "locate 1, save, show Detached+WaitingForReattach, tell WaitingForReattach"),
        (|it| it.relocations = Ok(Vec::new()), "locate 1, save, show Detached+NothingToReattach, release"),
        (
            |it| it.relocations = Err(Unreadable("down".into())),
            "locate 1, save, show Detached+ReattachUnknown, tell ReattachUnknown",
        ),
        (|it| it.cluster.deleting = true, "save, show Detached+NotAwaited, release"),
        (|it| it.cluster.reattach = Reattach::Invalid, "save, show Detached, release"),
        (leak, "save, show InUseInGuest, tell InUseInGuest"),
    ];
    for (change, expected) in cases {
        let mut deletion = Deletion::new();
        awaited(&mut deletion);
        change(&mut deletion);
        assert_eq!(deletion.pass(), expected);
    }
}

#[test]
fn doubt_interrupts_the_wait_for_reattachment_but_does_not_restart_it() {
    let mut deletion = Deletion::new();
    awaited(&mut deletion);
    deletion.pass();
    assert_eq!(
        deletion.departure.waiting_for().unwrap(),
        "WaitingForReattach"
    );
    assert_eq!(
        deletion.pass(),
        "locate 1, save, show Detached+WaitingForReattach"
    );

    deletion.observed.fresh = false;
    deletion.pass();
    assert_eq!(deletion.departure.waiting_for(), None);
    assert!(deletion.departure.last_verdict_held());

    (deletion.observed.fresh, deletion.now) = (true, deletion.now + Duration::from_secs(90));
    assert_eq!(
        deletion.pass(),
        "locate 1, save, show Detached+ReattachTimedOut, warn ReattachTimedOut, release"
    );
}

#[test]
fn only_a_hold_whose_end_would_wake_a_pass_may_be_rechecked_slowly() {
    fn doomed(it: &mut Deletion) {
        leak(it);
        it.put_at_risk();
    }
    #[rustfmt::skip]
    let cases: [(Change, bool); 10] = [
        (leak, true),
        (doomed, true),
        (|it| { doomed(it); it.cluster.deleting = true; }, false),
        (|it| { doomed(it); it.observed.surroundings.infrastructure = Infrastructure::Deleting; }, false),
        (|it| { leak(it); it.lose_agent(); }, true),
        (|it| { leak(it); it.observed.fresh = false; }, false),
        (|it| { leak(it); it.observed.view.doubt = Some("no answer".into()); }, false),
        (|it| { leak(it); it.observed.view.pods = vec![Pod::default()]; }, false),
        (|it| { leak(it); it.observed.stage.reached = false; }, false),
        (awaited, false),
    ];
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        let mut deletion = Deletion::new();
        change(&mut deletion);
        deletion.pass();
        let is_watched =
            (deletion.observed).is_watched_hold(&deletion.cluster, &deletion.departure);
        assert_eq!(is_watched, expected, "case {index}");
    }
}

#[test]
fn a_leak_is_released_at_once_if_the_vm_is_off_or_gone_or_the_wait_is_excluded() {
    #[rustfmt::skip]
    let cases: [(Change, &str); 4] = [
        (|it| it.power(Power::Off), "NodeDown"),
        (|it| it.power(Power::Gone), "NodeDown"),
        (|it| it.observed.surroundings.infrastructure = Infrastructure::Gone, "NodeDown"),
        (|it| it.machine.wait_excluded = Some("excluded"), "NotDrained"),
    ];
    for (index, (change, reason)) in cases.into_iter().enumerate() {
        let mut deletion = Deletion::new();
        leak(&mut deletion);
        change(&mut deletion);
        let steps = deletion.pass();
        assert!(
            steps.ends_with(&format!("show {reason}, release")),
            "{index}: {steps}"
        );
    }
}

#[test]
fn an_unreadable_departure_holds_only_at_the_hook_stage_and_while_the_vm_exists() {
    use Reason::{AwaitingHookStage, Detached, GuestUnknown};
    let cases: [(Change, Reason, bool); 3] = [
        (|it| it.power(Power::Off), GuestUnknown, false),
        (|it| it.power(Power::Gone), Detached, true),
        (
            |it| it.observed.stage.reached = false,
            AwaitingHookStage,
            false,
        ),
    ];
    for (change, reason, released) in cases {
        let mut deletion = Deletion::new();
        deletion.lost_field = Some("status.volumes");
        change(&mut deletion);
        assert_eq!(deletion.pass().ends_with("release"), released, "{reason}");
        assert_eq!(deletion.departure.reason, Some(reason));
    }
}

#[test]
fn the_vms_scope_is_pinned_once_and_not_while_the_vm_is_being_deleted() {
    #[rustfmt::skip]
    let cases: [(Change, bool); 3] = [
        (|_| {}, true),
        (|it| it.machine.cloud_scope = it.observed.cloud.pin(), false),
        (|it| { it.machine.hooks.clear(); it.machine.stage = Stage::PastHook; }, false),
    ];
    for (index, (change, pinned)) in cases.into_iter().enumerate() {
        let mut deletion = Deletion::new();
        deletion.power(Power::On);
        change(&mut deletion);
        assert_eq!(deletion.pass().starts_with("pin"), pinned, "{index}");
    }
}

#[test]
fn the_departure_says_whether_a_hook_holds_and_whether_a_clock_will_end_that() {
    #[rustfmt::skip]
    let cases: [(Change, Option<bool>); 4] = [
        (leak, Some(false)),
        (|it| it.volume(Idle, Clear), Some(true)),
        (|it| { leak(it); it.machine.hooks.clear(); }, None),
        (|it| { leak(it); it.observed.stage.reached = false; }, None),
    ];
    for (index, (change, limited)) in cases.into_iter().enumerate() {
        let mut deletion = Deletion::new();
        change(&mut deletion);
        deletion.pass();
        let status = deletion.departure;
        let found = status.last_verdict_held().then(|| status.is_hold_limited());
        assert_eq!(found, limited, "{index}");
    }
}

#[test]
fn a_vm_that_is_deleted_with_no_volume_known_is_warned_of_only_in_mid_hold() {
    for was_held in [true, false] {
        let mut deletion = Deletion::new();
        deletion.lose_agent();
        if was_held {
            deletion.pass();
        }
        deletion.observed.surroundings.infrastructure = Infrastructure::Deleting;
        assert_eq!(deletion.pass().contains("InfrastructureDeleted"), was_held);
    }
}
