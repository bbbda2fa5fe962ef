use super::*;
use crate::decide::paced::State;

/// A paced drain, one pod at a time, with pods `a` and `b` to move.
fn draining() -> Deletion {
    let mut it = Deletion::new();
    (it.machine.hooks).push((names::PRE_DRAIN_HOOK.into(), names::MANAGER.into()));
    (it.machine.stage, it.machine.drain.due) = (Stage::Draining, true);
    it.observed.stage.reached = false;
    it.cluster.drain_pacing = DrainPacing::Pods(1);
    let pod = |name: &str| Pod {
        name: name.into(),
        uid: name.into(),
        claims: vec![format!("db/{name}")],
        treatment: Treatment::Evict(0),
        ..Pod::default()
    };
    it.observed.view.pods = vec![pod("a"), pod("b")];
    it
}

fn refuse(it: &mut Deletion, pod: &'static str, dry_run: bool) {
    (it.failing_evictions).push((pod, dry_run, EvictionError::Refused("no".into())));
}

#[test]
fn a_turn_is_stored_under_the_lock_before_its_pod_is_evicted() {
    #[rustfmt::skip]
    let cases: [(Change, &str); 9] = [
        (|_| {}, "locate 0, lock, try a, save, unlock, evict a, "),
        (
            |it| it.cluster.drain_pacing = DrainPacing::Pods(2),
            "locate 0, lock, try a, try b, save, unlock, evict a, evict b, ",
        ),
        (|it| refuse(it, "a", true), "locate 0, lock, try a, try b, save, unlock, evict b, "),
        (
            |it| { refuse(it, "a", true); refuse(it, "b", true); refuse(it, "a", false); },
            "locate 0, lock, try a, try b, evict a, unlock, ",
        ),
        (|it| it.other_turns = vec!["another".into()], "locate 0, lock, unlock, "),
        (|it| it.node().cordoned = false, "cordon, "),
        (|it| it.observed.view.pods_known = false, ""),
        (|it| it.machine.drain.other_hook = Some("other".into()), ""),
        (|it| it.machine.drain.due = false, ""),
    ];
    for (change, expected) in cases {
        let mut deletion = draining();
        change(&mut deletion);
        assert_eq!(
            deletion.pass(),
            format!("{expected}save, show AwaitingHookStage")
        );
    }
}

#[test]
fn a_pods_volumes_are_stored_with_its_turn() {
    let mut deletion = draining();
    deletion.volume(Finding::InUse, Finding::Attached);
    let replies = Replies {
        relocations: Some(Ok(Vec::new())),
        other_turns: Some(Vec::new()),
        evictions: [(("a".into(), true), Ok(()))].into(),
        ..Replies::default()
    };
    let plan = deletion.plan(&replies);
    assert!(matches!(
        plan.next,
        Next::Ask(Request::Evict { dry_run: false, .. })
    ));
    let [Write::SaveDeparture(stored), Write::UnlockTurns] = &plan.writes[..] else {
        panic!("{plan:?}");
    };
    let claims: Vec<_> = stored
        .volumes
        .iter()
        .map(|it| &it.volume.id.claim)
        .collect();
    assert_eq!(claims, ["db/a"]);
}

#[test]
fn only_a_refusal_takes_a_turn_back() {
    for (error, expected) in [
        (EvictionError::Refused("no".into()), State::Waiting),
        (EvictionError::Unanswered("timeout".into()), State::Leaving),
    ] {
        let mut deletion = draining();
        deletion.failing_evictions = vec![("a", false, error)];
        deletion.pass();
        assert_eq!(
            deletion.departure.paced_drain.unwrap().pods[0].state,
            expected
        );
    }
}

#[test]
fn the_next_pod_goes_once_the_last_ones_volume_has_left() {
    let mut deletion = draining();
    deletion.pass();
    deletion.observed.view.pods.remove(0);
    deletion.volume(Finding::InUse, Finding::Clear);
    assert!(!deletion.pass().contains("evict"));

    deletion.volume(Finding::Clear, Finding::Clear);
    assert!(
        deletion
            .pass()
            .starts_with("locate 1, lock, try b, save, unlock, evict b")
    );
    deletion.observed.view.pods.clear();
    assert_eq!(
        deletion.pass(),
        "locate 0, save, wake, tell PacedDrainEnded, hand over"
    );
}

#[test]
fn a_drain_that_cannot_be_paced_is_handed_over_and_never_released() {
    let cases: [(Change, &str); 4] = [
        (|it| it.cluster.drain_pacing = DrainPacing::Off, "tell"),
        (|it| it.cluster.deleting = true, "tell"),
        (|it| it.node().readiness = Readiness::Unreachable, "warn"),
        (
            |it| (it.machine.stage, it.observed.stage.reached) = (Stage::Hook, true),
            "tell",
        ),
    ];
    for (change, tone) in cases {
        let mut deletion = draining();
        change(&mut deletion);
        assert_eq!(
            deletion.pass(),
            format!("save, {tone} PacedDrainEnded, hand over")
        );
    }
}
