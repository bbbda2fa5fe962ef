//! The evidence about a Machine with no hook. A hook can wait for a witness to speak again, but here
//! the VM goes first. So nothing counts that only followed from the VM's deletion, or that a healthy
//! detach has probably overtaken.

use super::Input;
use crate::{
    decide::{
        departure::{JudgedVolume, PASSING},
        verdict::Reason,
    },
    model::{Clocks, Evidence, Finding, Testimony, Vm, Volume, platform::Power},
};

pub(super) fn correct(input: &Input<'_>, clocks: &Clocks, evidence: &mut Evidence) {
    let Input {
        machine, observed, ..
    } = *input;
    let losing_vm = machine.is_losing_vm(observed.surroundings);
    let guest_is_current = observed.fresh || !losing_vm;
    let timeout_at = (machine.detach_wait_since.zip(machine.detach_timeout))
        .map(|(since, timeout)| since + timeout);
    let wait_was_skipped = clocks.down_since.is_some()
        || evidence.cluster_deleting
        || evidence.wait_excluded.is_some()
        || timeout_at.is_some_and(|at| input.times.now >= at);
    // It had a hook, so someone removed that, and nothing else waited for the detach.
    let was_forced = input.departure.hooked && wait_was_skipped;

    for volume in &mut evidence.volumes {
        let before = (input.departure.volumes.iter()).find(|it| it.volume.id == volume.id);
        // The cloud can no longer be asked.
        volume.dies_with_vm |= losing_vm && before.is_some_and(|it| it.volume.dies_with_vm);
        // An agent that no pass has missed was streaming until its VM went.
        let was_heard = before.is_some_and(|it| sees(&it.volume.said.guest));
        note_lingering(input, volume, guest_is_current || was_heard);
        if let Some(before) = before
            && !guest_is_current
            && stands(&before.volume, volume, was_forced)
        {
            volume.clone_from(&before.volume);
            continue;
        }
        let was_detached = volume.said.kubernetes.finding == Finding::Clear || !wait_was_skipped;
        let was_held = input.departure.clocks.held_since.is_some() && before.is_some_and(is_held);
        let is_known = volume.leaked || volume.lingers || volume.pod.is_some() || was_held;
        if evidence.at_hook && was_detached && !is_known && !is_seen(volume, guest_is_current) {
            doubt(volume);
        }
    }
    if losing_vm {
        revive_vm(input, clocks, evidence);
    }
}

fn is_held(volume: &JudgedVolume) -> bool {
    use Reason::{DataAtRisk, InUseInGuest, StillAttached};
    matches!(volume.reason, DataAtRisk | InUseInGuest | StillAttached)
}

fn sees(said: &Testimony) -> bool {
    said.finding.sees_volume() && !said.standing
}

/// Whether any witness sees the volume now, and was not just last heard to.
fn is_seen(volume: &Volume, guest_is_current: bool) -> bool {
    let said = &volume.said;
    sees(&said.kubernetes) || sees(&said.cloud) || (guest_is_current && sees(&said.guest))
}

/// A volume lingers from when it is seen too long after Kubernetes' detach until it is seen to leave.
fn note_lingering(input: &Input<'_>, volume: &mut Volume, guest_is_current: bool) {
    let (departure, said) = (input.departure, &volume.said);
    let name = &volume.id.persistent_volume;
    let detached_at = match (departure.moves.iter()).find(|it| it.persistent_volume == *name) {
        Some(it) => it.detached_at,
        // It had no VolumeAttachment when the deletion began.
        None if volume.attachments.is_empty() => departure.timeline.first().map(|it| it.at),
        None => None,
    };
    let is_overdue = said.kubernetes.finding == Finding::Clear
        && detached_at.is_some_and(|at| input.times.now >= at + PASSING);
    let is_there =
        sees(&said.cloud) || (volume.is_at_risk() && guest_is_current && sees(&said.guest));
    let may_be_there = volume.last_seen_attached || said.cloud.standing;
    volume.lingers = (is_overdue && is_there) || (volume.lingers && may_be_there);
}

/// Whether the volume was still there after Kubernetes had finished with it, or when the deletion was
/// forced. The VM's end takes the holder, the attachment and the cloud's listing with it, so the
/// stored evidence is then the last that counts.
fn stands(stored: &Volume, current: &Volume, was_forced: bool) -> bool {
    let is_clear = |it: &Volume| it.said.guest.finding == Finding::Clear;
    let has_left_since = is_clear(current) && !is_clear(stored);
    let was_stuck = stored.lingers || (was_forced && stored.is_at_risk());
    (was_forced || stored.said.kubernetes.finding == Finding::Clear)
        && (stored.leaked || (was_stuck && !has_left_since))
}

/// What was last heard of the volume stays in the message, but only as a cause for doubt.
fn doubt(volume: &mut Volume) {
    let said = &mut volume.said;
    for it in [&mut said.guest, &mut said.kubernetes, &mut said.cloud] {
        if it.finding.sees_volume() && it.finding != Finding::Dead {
            (it.finding, it.standing) = (Finding::Unknown, true);
        }
    }
    volume.last_seen_attached = false;
}

/// Puts the VM and its Node back as they were before the VM's deletion.
fn revive_vm(input: &Input<'_>, clocks: &Clocks, evidence: &mut Evidence) {
    let observed = input.observed;
    evidence.fresh |= observed.last_snapshot;
    let was_down = clocks.down_since.is_some();
    let has_risk = evidence.volumes.iter().any(Volume::is_at_risk);
    // A dead node's VM may well have stopped before the deletion.
    if was_down && observed.cloud.power() != Power::On && !has_risk {
        return;
    }
    evidence.vm = Vm::MayBeRunning;
    evidence.node_down = was_down.then(|| "the Node was down before its VM was deleted".into());
}
