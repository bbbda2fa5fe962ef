use super::*;

const LONG: Duration = Duration::from_mins(5);

fn at_risk(it: &mut Deletion) {
    it.put_at_risk();
}

fn cloud_silent(it: &mut Deletion) {
    let volume = &mut it.observed.volumes[0];
    (volume.said.cloud, volume.last_seen_attached) = (Testimony::unknown("down"), true);
    it.observed.said.cloud = Testimony::unknown("down");
}

fn answered_once(it: &mut Deletion) {
    it.observed.has_agent = true;
    it.pass();
    it.observed.has_agent = false;
}

#[test]
fn time_that_a_node_has_been_down_counts_unless_data_is_at_risk_or_its_agent_answers() {
    #[rustfmt::skip]
    let cases: [(Change, Option<u64>); 9] = [
        (|_| {}, Some(0)),
        (|it| it.node_down_for(Duration::from_secs(30)), Some(90)),
        (|it| it.node().unreachable_since = None, Some(120)),
        (|it| it.node().unreachable_since = Some(it.now + LONG), Some(120)),
        (|it| it.machine.unpaused_at = Some(it.now.moved(-20_000)), Some(100)),
        (|it| it.observed.has_agent = true, Some(120)),
        (answered_once, Some(120)),
        (cloud_silent, Some(120)),
        (at_risk, None),
    ];
    for (index, (change, expected)) in cases.into_iter().enumerate() {
        let mut it = Deletion::new();
        it.volume(Finding::Unknown, Finding::Attached);
        it.node_down_for(LONG);
        change(&mut it);
        let released = it.pass().ends_with("release");
        let until = released.then_some(it.now).or(it.departure.held_until);
        let wait = until.map(|at| at.since(it.now).as_secs());
        assert_eq!(wait, expected, "{index}");
    }
}

#[test]
fn a_node_that_comes_back_starts_from_zero_when_it_dies_again() {
    let mut it = Deletion::new();
    it.volume(Finding::Unknown, Finding::Attached);
    it.node_down_for(Duration::from_secs(100));
    it.pass();
    it.node().readiness = Readiness::Ready;
    it.pass();
    it.now = it.now + LONG;
    it.node_down_for(Duration::ZERO);
    it.pass();
    assert_eq!(it.departure.held_until, Some(it.now + DOUBT));
}

#[test]
fn a_node_that_was_up_in_between_earns_only_its_latest_downtime() {
    let mut it = Deletion::new();
    it.node_down_for(Duration::from_secs(1));
    it.departure.clocks.down_since = Some(it.now.moved(-600_000));
    assert!(!it.pass().contains("release"));
    assert_eq!(it.departure.clocks.down_since, Some(it.now.moved(-1000)));
}

#[test]
fn where_the_hook_expires_a_node_that_dies_in_mid_hold_was_taken_by_its_controller() {
    for (hook_expires, was_held, expected) in [
        (true, true, Ending::HookExpired),
        (true, false, Ending::Released),
        (false, true, Ending::Released),
    ] {
        let mut it = Deletion::new();
        it.machine.hook_expires = hook_expires;
        it.leak(Finding::Clear);
        if was_held {
            it.pass();
        }
        it.now = it.now + DOUBT;
        it.node_down_for(Duration::ZERO);
        it.pass();
        it.now = it.now + DOUBT;
        assert!(it.pass().ends_with("release"));
        assert_eq!(it.departure.outcome.unwrap().kind, expected);
    }
}

#[test]
fn deleting_an_unreachable_node_does_not_restart_its_downtime() {
    let mut it = Deletion::new();
    it.volume(Finding::Unknown, Finding::Attached);
    it.node_down_for(Duration::from_secs(100));
    it.pass();
    (it.observed.view.node_match, it.machine.node_gone_since) = (NodeMatch::Gone, Some(it.now));
    it.pass();
    assert_eq!(it.departure.held_until, Some(it.now.moved(20_000)));
}

#[test]
fn a_node_that_has_gone_is_waited_for_only_while_its_agent_may_answer() {
    for has_agent in [true, false] {
        let mut it = Deletion::new();
        it.lose_agent();
        (it.observed.view.node_match, it.observed.has_agent) = (NodeMatch::Gone, has_agent);
        assert_eq!(it.pass().ends_with("release"), !has_agent);
        assert_eq!(it.departure.reason, Some(Reason::NodeDown));
    }
}

#[test]
fn a_hook_that_can_expire_has_not_if_the_volumes_leave_or_the_hold_goes_on() {
    #[rustfmt::skip]
    let cases: [(Change, Option<Ending>); 2] = [
        (|it| it.volume(Finding::Clear, Finding::Clear), Some(Ending::Released)),
        (|it| it.node_down_for(Duration::ZERO), None),
    ];
    for (change, expected) in cases {
        let mut it = Deletion::new();
        it.machine.hook_expires = true;
        it.leak(Finding::Clear);
        it.pass();
        it.now = it.now + LONG;
        change(&mut it);
        it.pass();
        assert_eq!(it.departure.outcome.map(|it| it.kind), expected);
    }
}
