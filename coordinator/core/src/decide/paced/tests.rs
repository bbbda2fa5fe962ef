use super::*;
use crate::model::{Finding, Testimony, Witnesses};

fn pod(name: &str, claims: &[&str], treatment: Treatment) -> Pod {
    Pod {
        name: name.into(),
        uid: name.into(),
        claims: claims.iter().map(|&claim| claim.into()).collect(),
        lasting_claims: claims.iter().map(|&claim| claim.into()).collect(),
        treatment,
        ..Pod::default()
    }
}

fn drain_of(pods: &[Pod]) -> PacedDrain {
    let mut drain = PacedDrain::default();
    drain.enrol(pods);
    drain
}

/// The state of the first pod, once only `pods` are left and the guest says this of claim `data`.
fn after_leaving(drain: &mut PacedDrain, pods: &[Pod], guest: Finding, fresh: bool) -> State {
    let said = |guest| Witnesses {
        guest: Testimony::new(guest, ""),
        kubernetes: Testimony::new(Finding::Clear, ""),
        cloud: Testimony::new(Finding::NotAsked, ""),
    };
    let mut volume = Volume {
        said: said(guest),
        ..Volume::default()
    };
    volume.id.claim = "data".into();
    let evidence = Evidence {
        node: Some("node".into()),
        fresh,
        said: said(Finding::Clear),
        volumes: vec![volume],
        ..Evidence::default()
    };
    let policy = Policy {
        doubt_timeout: Duration::from_mins(2),
        ..Policy::default()
    };
    drain.leave(
        pods,
        &evidence,
        &policy,
        Time::default(),
        &mut Report::default(),
    );
    drain.pods[0].state
}

#[test]
fn a_pod_has_left_only_when_a_fresh_snapshot_clears_its_volumes() {
    let pods = [pod("db", &["data"], Treatment::Evict(0))];
    let mut drain = drain_of(&pods);
    assert_eq!(
        after_leaving(&mut drain, &pods, Finding::Clear, true),
        State::Waiting
    );
    assert_eq!(
        after_leaving(&mut drain, &[], Finding::InUse, true),
        State::Leaving
    );
    assert_eq!(
        after_leaving(&mut drain, &[], Finding::Clear, false),
        State::Leaving
    );
    assert_eq!(
        after_leaving(&mut drain, &[], Finding::Clear, true),
        State::Arriving
    );
}

#[test]
fn a_shared_volume_is_left_to_the_last_pod_that_uses_it() {
    let pods = ["a", "b"].map(|name| pod(name, &["data"], Treatment::Evict(0)));
    let mut drain = drain_of(&pods);
    assert_eq!(
        after_leaving(&mut drain, &pods[1..], Finding::InUse, true),
        State::Arriving
    );
    after_leaving(&mut drain, &[], Finding::InUse, true);
    assert_eq!(drain.pods[1].state, State::Leaving);
}

#[test]
fn a_stateful_sets_volume_is_awaited_before_its_pod_is_made_again() {
    let lasting = || vec!["data".to_owned()];
    for (in_stateful_set, lasting_claims, expected) in [
        (true, lasting(), State::Arriving),
        (false, lasting(), State::Done),
        (true, vec![], State::Done),
    ] {
        let mut drain = drain_of(&[Pod {
            in_stateful_set,
            lasting_claims,
            ..pod("db", &["data"], Treatment::Evict(0))
        }]);
        after_leaving(&mut drain, &[], Finding::Clear, true);
        let unwanted = [Relocation {
            claim: "data".into(),
            ..Relocation::default()
        }];
        let (limit, now) = (Duration::from_secs(90), Time::from_millis(60_000));
        drain.arrive(
            Ok(&unwanted),
            limit,
            Time::default(),
            now,
            &mut Report::default(),
        );
        assert_eq!(drain.pods[0].state, expected);
    }
}

#[test]
fn pods_of_a_lower_order_go_first_even_without_volumes() {
    let mut pods = vec![
        pod("early", &[], Treatment::Evict(-1)),
        pod("job", &["scratch"], Treatment::WaitCompleted),
        pod("db", &["data"], Treatment::Evict(5)),
        pod("late", &["logs"], Treatment::Evict(9)),
        pod("storage", &[], Treatment::Evict(100)),
        pod("skipped", &["cache"], Treatment::Skip),
    ];
    let drain = drain_of(&pods);
    for expected in [["early", ""], ["", ""], ["", "db"]] {
        let due = drain.due(&pods, &mut Report::default());
        let names = |pods: Vec<&Pod>| pods.iter().map(|pod| &*pod.name).collect::<String>();
        assert_eq!([names(due.at_once), names(due.in_turn)], expected);
        pods.remove(0);
    }
}

#[test]
fn a_pod_that_keeps_coming_back_cannot_prolong_the_drain() {
    let mut drain = drain_of(&[pod("a", &["data"], Treatment::Evict(0))]);
    after_leaving(&mut drain, &[], Finding::Clear, true);
    drain.enrol(&[pod("b", &["data"], Treatment::Evict(0))]);
    assert_eq!(drain.pods.len(), 1);
    let late = [pod("b", &["data"], Treatment::Evict(-1))];
    assert!(drain.due(&late, &mut Report::default()).at_once.is_empty());
}
