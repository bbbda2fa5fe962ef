//! Observe mode, over several passes.

use Finding::{Attached, Clear, Idle, Unknown};
use Reason::{DataAtRisk, GuestUnknown, Leftovers, NodeDown, StillAttached};

use super::*;

fn observing() -> Deletion {
    let mut it = Deletion::new();
    it.machine.hooks.clear();
    it.machine.deleted_at = Some(it.now);
    it
}

fn draining() -> Deletion {
    let mut it = observing();
    (it.machine.stage, it.observed.stage.reached) = (Stage::Draining, false);
    it.observed.attachments = Some(crate::model::Attachments::default());
    it
}

/// Nine seconds later, its VM is being deleted.
fn delete_vm(it: &mut Deletion) {
    (it.machine.stage, it.observed.stage.reached) = (Stage::PastHook, true);
    it.observed.surroundings.infrastructure = Infrastructure::Deleting;
    it.now = it.now + Duration::from_secs(9);
}

fn recorded(it: &mut Deletion) -> (Reason, Option<Reason>) {
    it.pass();
    (it.departure.reason.unwrap(), it.departure.would_hold)
}

#[test]
fn no_condition_is_written_during_the_drain() {
    assert_eq!(draining().pass(), "save");
}

#[test]
fn a_silent_agent_does_not_end_the_observation_while_the_vm_lives() {
    let mut it = observing();
    it.lose_agent();
    it.pass();
    assert_eq!(it.departure.outcome, None);
    it.now = it.now + Duration::from_secs(5);
    assert_eq!(recorded(&mut it), (GuestUnknown, Some(GuestUnknown)));
}

#[test]
fn an_agent_that_dies_with_its_vm_is_no_finding_and_hides_no_attachment() {
    for (kubernetes, expected) in [
        (Clear, (GuestUnknown, None)),
        (Attached, (StillAttached, Some(StillAttached))),
    ] {
        let mut it = draining();
        it.pass();
        delete_vm(&mut it);
        it.lose_agent();
        it.volume(Unknown, kubernetes);
        assert_eq!(recorded(&mut it), expected);
    }
}

#[test]
fn an_idle_disk_that_the_vm_takes_along_counts_only_if_it_was_at_risk() {
    for (dies_with_vm, expected) in [
        (true, (DataAtRisk, Some(DataAtRisk))),
        (false, (GuestUnknown, None)),
    ] {
        let mut it = draining();
        it.volume(Idle, Clear);
        let volume = &mut it.observed.volumes[0];
        (volume.dies_with_vm, volume.last_seen_attached) = (dies_with_vm, true);
        it.pass();
        delete_vm(&mut it);
        (it.observed.fresh, it.observed.last_snapshot) = (false, true);
        assert_eq!(recorded(&mut it), expected);
    }
}

#[test]
fn the_last_snapshot_of_an_agent_that_was_lost_earlier_shows_no_disk_that_lingers() {
    let mut it = draining();
    it.volume(Idle, Clear);
    it.put_at_risk();
    it.observed.volumes[0].said.guest.standing = true;
    it.pass();
    delete_vm(&mut it);
    (it.observed.fresh, it.observed.last_snapshot) = (false, true);
    it.observed.volumes[0].said.guest.standing = false;
    assert_eq!(recorded(&mut it), (GuestUnknown, None));
}

#[test]
fn an_idle_disk_that_lasts_is_a_finding_if_the_agent_still_answers_as_the_vm_goes() {
    let mut it = observing();
    it.volume(Idle, Clear);
    assert_eq!(recorded(&mut it), (Leftovers, None));
    delete_vm(&mut it);
    assert_eq!(recorded(&mut it), (Leftovers, Some(Leftovers)));
}

#[test]
fn a_dead_node_whose_vm_has_stopped_would_be_held_only_for_a_volume_at_risk() {
    for (power, dies_with_vm, expected) in [
        (Power::On, false, (NodeDown, Some(NodeDown))),
        (Power::Off, false, (NodeDown, None)),
        (Power::Off, true, (DataAtRisk, Some(DataAtRisk))),
        (Power::Gone, true, (DataAtRisk, Some(DataAtRisk))),
    ] {
        let mut it = observing();
        it.node_down_for(Duration::from_secs(30));
        it.volume(Unknown, Attached);
        let volume = &mut it.observed.volumes[0];
        (volume.dies_with_vm, volume.last_seen_attached) = (dies_with_vm, true);
        delete_vm(&mut it);
        it.power(power);
        assert_eq!(recorded(&mut it), expected, "{power:?}");
    }
}

#[test]
fn a_flush_that_reaches_the_hook_stage_is_a_finding_at_once() {
    let mut it = observing();
    it.leak(Clear);
    it.observed.volumes[0].only_kernel_holds = true;
    assert_eq!(recorded(&mut it).1, Some(Reason::InUseInGuest));
}

#[test]
fn no_pass_is_due_for_a_finding_that_is_made_or_a_leftover_that_has_gone() {
    let mut it = observing();
    it.leak(Clear);
    assert_eq!(it.review_at(), None);

    it.volume(Idle, Clear);
    it.pass();
    it.now = it.now + Duration::from_secs(5);
    it.volume(Clear, Clear);
    assert_eq!(it.review_at(), None);
}
