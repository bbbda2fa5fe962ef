use Finding::{Attached, Clear, InUse};

use super::*;
use crate::{
    decide::{departure::PASSING, plan::lifecycle::conclude},
    model::{Attachment, Step},
};

fn waiting(step: Step) -> Deletion {
    let mut it = Deletion::new();
    (it.machine.stage, it.machine.step) = (Stage::Draining, step);
    it.observed.stage.reached = false;
    it
}

/// A pod that uses the volume, and whose time to stop ends after so many milliseconds.
fn pod(it: &mut Deletion, grace: Option<i64>) {
    it.observed.view.pods = vec![Pod {
        claims: vec!["db/a".into()],
        evicted: grace.is_some(),
        grace_ends: grace.map(|millis| it.now.moved(millis)),
        ..Pod::default()
    }];
}

fn fail_detach(it: &mut Deletion) {
    it.volume(Clear, Attached);
    it.observed.view.attachments = vec![Attachment {
        name: "va".into(),
        detach_error: Some("busy".into()),
        ..Attachment::default()
    }];
}

fn flush(it: &mut Deletion) {
    it.leak(Attached);
    it.observed.volumes[0].only_kernel_holds = true;
}

/// Whether the next pass, which comes after `time`, posts the Warning.
fn warns_after(it: &mut Deletion, time: Duration) -> bool {
    it.now = it.now + time;
    it.pass().contains("warn DeletionBlocked")
}

fn blamed(it: &Deletion) -> Vec<&str> {
    it.departure.causes.iter().map(|it| &*it.volume).collect()
}

#[test]
fn a_deletion_is_blocked_only_by_a_volume_that_its_controller_waits_for() {
    use Reason::{InUseInGuest, StillAttached};
    #[rustfmt::skip]
    let cases: [(Step, Change, Option<Reason>, bool); 17] = [
        (Step::VolumeWait, |it| it.leak(Attached), Some(InUseInGuest), true),
        (Step::VolumeWait, |it| { it.leak(Attached); it.machine.hooks.clear(); }, Some(InUseInGuest), true),
        (Step::VolumeWait, fail_detach, Some(StillAttached), true),
        (Step::VolumeWait, |it| it.volume(Clear, Attached), Some(StillAttached), false),
        (Step::VolumeWait, |it| it.leak(Clear), None, false),
        (Step::VolumeWait, |it| { it.volume(InUse, Attached); pod(it, None); }, None, false),
        (Step::Drain, |it| { it.volume(InUse, Attached); pod(it, None); }, None, false),
        (Step::Drain, |it| { it.volume(InUse, Attached); pod(it, Some(1)); }, None, false),
        (Step::Drain, |it| { it.leak(Attached); pod(it, Some(-1)); }, Some(InUseInGuest), true),
        (Step::Drain, |it| { it.leak(Attached); pod(it, Some(0)); }, None, false),
        (Step::VolumeWait, |it| { it.leak(Attached); pod(it, Some(1)); }, Some(InUseInGuest), true),
        (Step::VolumeWait, |it| { it.leak(Attached); pod(it, None); it.observed.view.pods[0].claims[0] = "db/b".into(); }, Some(InUseInGuest), true),
        (Step::VolumeWait, |it| { fail_detach(it); it.observed.view.attachments[0].detach_error = None; }, Some(StillAttached), false),
        (Step::VolumeWait, flush, Some(InUseInGuest), false),
        (Step::Drain, |it| { flush(it); pod(it, Some(-1)); }, Some(InUseInGuest), false),
        (Step::VolumeWait, |it| { fail_detach(it); flush(it); }, Some(InUseInGuest), true),
        (Step::Other, |it| it.leak(Attached), None, false),
    ];
    for (index, (step, change, reason, warned)) in cases.into_iter().enumerate() {
        let mut it = waiting(step);
        change(&mut it);
        let steps = it.pass();
        assert_eq!(it.departure.blockage().map(|it| it.0), reason, "{index}");
        assert!(steps.starts_with("save"), "{index}: {steps}");
        assert!(!steps.contains("DeletionBlocked"), "{index}");
        assert_eq!(warns_after(&mut it, PASSING), warned, "{index}");
        assert!(!warns_after(&mut it, Duration::ZERO), "{index}");
    }
}

#[test]
fn a_fault_that_passes_is_neither_warned_of_nor_recorded() {
    let faults: [Change; 2] = [|it| it.leak(Attached), fail_detach];
    for fault in faults {
        let mut it = waiting(Step::VolumeWait);
        fault(&mut it);
        it.pass();
        assert!(!warns_after(&mut it, Duration::from_millis(4_999)));
        it.volume(Clear, Attached);
        it.observed.view.attachments.clear();
        assert!(!warns_after(&mut it, PASSING));
        assert_eq!(blamed(&it), [""; 0]);
    }
}

#[test]
fn a_pass_is_due_when_the_warning_is() {
    for is_hooked in [true, false] {
        let mut it = waiting(Step::VolumeWait);
        it.machine.hooks.retain(|_| is_hooked);
        it.leak(Attached);
        assert_eq!(it.review_at(), Some(it.now + PASSING));
        it.pass();
        it.now = it.now + PASSING;
        assert_eq!(it.review_at(), None);
    }
}

#[test]
fn the_warning_waits_for_a_pass_that_rescans() {
    let mut it = waiting(Step::VolumeWait);
    it.leak(Attached);
    it.observed.rescanned = false;
    it.pass();
    assert!(!warns_after(&mut it, DOUBT));
    it.observed.rescanned = true;
    assert!(warns_after(&mut it, Duration::ZERO));
}

#[test]
fn a_flush_beside_a_leak_is_blamed_only_after_the_doubt_timeout() {
    let mut it = waiting(Step::VolumeWait);
    flush(&mut it);
    it.pass();
    assert!(!warns_after(&mut it, PASSING));
    let mut leaked = it.observed.volumes[0].clone();
    (leaked.id.claim, leaked.only_kernel_holds) = ("db/b".into(), false);
    it.observed.volumes.push(leaked);
    assert!(warns_after(&mut it, Duration::ZERO));
    assert_eq!(blamed(&it), ["db/b"]);
    assert!(!warns_after(&mut it, DOUBT));
    assert_eq!(blamed(&it), ["db/a", "db/b"]);
}

#[test]
fn a_slow_detach_is_warned_of_after_the_doubt_timeout_and_ends_at_the_hook() {
    let mut it = waiting(Step::VolumeWait);
    it.volume(Clear, Attached);
    it.pass();
    assert!(warns_after(&mut it, DOUBT));
    it.observed.stage.reached = true;
    it.pass();
    assert_eq!(it.departure.blockage(), None);
}

#[test]
fn an_override_before_the_hook_stays_the_outcome_while_the_evidence_goes_on() {
    let mut it = waiting(Step::VolumeWait);
    it.leak(Attached);
    it.pass();
    it.machine.hooks.clear();
    it.departure = conclude(it.departure.clone(), false, it.now).status;
    let outcome = it.departure.outcome;

    it.volume(Clear, Attached);
    assert_eq!(it.pass(), "save, show StillAttached");
    assert_eq!(it.departure.blockage().unwrap().0, Reason::StillAttached);
    it.volume(Clear, Clear);
    (it.machine.stage, it.observed.stage.reached) = (Stage::PastHook, true);
    it.pass();
    assert_eq!(it.departure.reason, Some(Reason::Detached));
    assert_eq!(it.departure.outcome, outcome);
    assert_eq!(
        (it.departure.phase, it.departure.blockage()),
        (RecordedPhase::Released, None)
    );
}

#[test]
fn what_a_forced_deletion_cut_off_stays_on_record_when_the_vm_takes_it_along() {
    use Finding::{Idle, Unknown};
    fn at_risk(it: &mut Deletion, kubernetes: Finding) {
        it.volume(Idle, kubernetes);
        it.put_at_risk();
    }
    #[rustfmt::skip]
    let cases: [(Change, bool, Finding, bool); 8] = [
        (|it| at_risk(it, Attached), true, Idle, true),
        (|it| at_risk(it, Attached), true, Unknown, true),
        (|it| at_risk(it, Clear), true, Unknown, true),
        (|it| it.leak(Attached), true, Idle, true),
        // The guest saw the disk leave, Cluster API waited for the detach, or there never was a hook.
        (|it| at_risk(it, Attached), true, Clear, false),
        (|it| at_risk(it, Attached), false, Unknown, false),
        (|it| it.leak(Attached), false, Idle, false),
        (|it| { it.machine.hooks.clear(); at_risk(it, Attached); }, true, Unknown, false),
    ];
    for (index, (before, forced, last_heard, stays)) in cases.into_iter().enumerate() {
        let mut it = waiting(Step::VolumeWait);
        before(&mut it);
        it.pass();
        it.machine.hooks.clear();
        it.machine.wait_excluded = forced.then_some("excluded");
        it.departure = conclude(it.departure.clone(), false, it.now).status;

        (it.machine.stage, it.observed.stage.reached) = (Stage::PastHook, true);
        (it.observed.fresh, it.observed.has_agent) = (false, false);
        it.observed.last_snapshot = last_heard != Unknown;
        it.volume(last_heard, Clear);
        it.observed.volumes[0].last_seen_attached = last_heard != Clear;
        it.pass();
        let has_leak = it.departure.volumes.iter().any(|it| it.volume.leaked);
        let has_risk = it.departure.reason == Some(Reason::DataAtRisk);
        assert_eq!(has_leak || has_risk, stays, "{index}");
    }
}

#[test]
fn a_closed_record_is_not_opened_again() {
    let mut it = waiting(Step::VolumeWait);
    it.pass();
    let closed = conclude(it.departure, true, it.now).status;
    assert_eq!(conclude(closed.clone(), false, it.now).status, closed);
}

#[test]
fn recording_goes_on_only_after_an_override_before_the_hook_and_until_the_machine_has_gone() {
    let cases: [(Change, bool, bool); 4] = [
        (|_| {}, false, true),
        (|_| {}, true, false),
        (|it| it.observed.stage.reached = true, false, false),
        (|it| it.machine.hooks.clear(), false, false),
    ];
    for (index, (change, gone, goes_on)) in cases.into_iter().enumerate() {
        let mut it = waiting(Step::VolumeWait);
        it.leak(Attached);
        change(&mut it);
        it.pass();
        let status = conclude(it.departure, gone, it.now).status;
        assert_eq!(status.was_overridden_early(), goes_on, "{index}");
        assert_eq!(status.blocked.is_some(), goes_on, "{index}");
    }
}
