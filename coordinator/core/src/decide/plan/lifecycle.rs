//! The decisions before and after a deletion is judged.

use std::time::Duration;

use crate::{
    decide::{
        departure::{DepartureStatus, Ending, HOOK_EXPIRED, OPTED_OUT, RecordedPhase},
        verdict::{Reason, cut_off_warning},
    },
    model::{Cluster, DrainPacing, Event, Machine, Mode, Settings, Time, names::MANAGER},
};

/// Enough for the two writes that follow a release's Departure.
const RELEASE_TIME: Duration = Duration::from_secs(3);

/// The Cluster's mode, unless the Machine has opted out.
pub fn mode(machine: &Machine, cluster: &Cluster) -> Mode {
    if machine.skip {
        Mode::Off
    } else {
        cluster.mode
    }
}

/// The hooks that a running Machine should have. `hook` is the one that keeps its VM.
pub fn wanted_hooks<'a>(machine: &'a Machine, cluster: &Cluster, hook: &'a str) -> Vec<&'a str> {
    let mode = mode(machine, cluster);
    let mut hooks = Vec::new();
    if mode == Mode::Enforce {
        let paced = match (Settings { machine, cluster }).drain_pacing() {
            DrainPacing::Off => false,
            DrainPacing::Pods(_) => true,
            DrainPacing::Invalid => machine.is_paced(),
        };
        hooks.push(hook);
        hooks.extend(machine.pacing_hook.filter(|_| paced));
    }
    // A hook from a MachineDeployment's template would be put back at once. It comes off when the
    // deletion starts.
    let kept = (machine.hooks.iter()).filter(|(_, by)| mode == Mode::Invalid || by != MANAGER);
    hooks.extend(kept.map(|(key, _)| key.as_str()));
    hooks
}

/// What to do with a deleting Machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Stop the clocks, and leave the Machine alone.
    Pause,
    /// It is no longer Unmoor's to hold, so its hooks come off.
    OptOut,
    /// Someone has removed the hook that the docs name, and that must be enough to let it go.
    RemovePacingHook,
    Judge,
}

pub fn route(machine: &Machine, cluster: &Cluster) -> Route {
    match (mode(machine, cluster), machine.is_hooked()) {
        _ if machine.paused || cluster.paused => Route::Pause,
        (Mode::Off, _) | (Mode::Observe, true) => Route::OptOut,
        (_, false) if machine.is_paced() => Route::RemovePacingHook,
        _ => Route::Judge,
    }
}

/// How much longer another leader, which has just stored a release, gets to remove the hook. A hold
/// that was stored in between would make that release look like an override.
pub fn wait_for_release(status: &DepartureStatus, now: Time) -> Option<Duration> {
    let left = (status.outcome?.at + RELEASE_TIME).since(now);
    // More is left only if the clock has stepped back.
    Some(left).filter(|left| !left.is_zero() && *left <= RELEASE_TIME * 2)
}

/// How to close a Departure. The Events come before the status that says they were posted.
#[derive(Debug)]
pub struct Conclusion {
    /// For volumes whose disks left while in use.
    pub cut_off: Option<Event>,
    pub release: Option<Event>,
    pub status: DepartureStatus,
    /// The outcome to count in the metrics, unless it has been counted.
    pub outcome: Option<String>,
}

/// For a Machine whose hook is off, or that has `gone`.
pub fn conclude(mut status: DepartureStatus, gone: bool, now: Time) -> Conclusion {
    if status.phase == RecordedPhase::Gone {
        return Conclusion {
            cut_off: None,
            release: None,
            status,
            outcome: None,
        };
    }
    let is_new = !status.is_over();
    let ending = match (status.hooked, status.clocks.paused_since) {
        (_, Some(_)) if gone => Ending::Moved,
        (true, _) if gone && status.hook_expires && status.overridden.is_none() => {
            Ending::HookExpired
        }
        (true, _) => Ending::Overridden,
        (false, _) => Ending::Observed,
    };
    status.end(ending, now);
    let ending = status.outcome.map_or(ending, |outcome| outcome.kind);
    let reason = match (ending, status.reason) {
        (Ending::Released, Some(reason)) => reason.to_string(),
        _ => ending.to_string(),
    };
    let announce = is_new && ending != Ending::Moved;
    let cut_off = cut_off_warning(status.volumes.iter().map(|it| &it.volume))
        .filter(|_| announce)
        .map(|note| Event::warning("Check", "DetachedWhileMounted", &note));
    let release = (announce && status.hooked).then(|| {
        let note = match ending {
            Ending::Released => status.message.clone(),
            Ending::Overridden => format!("{}\n{}", status.override_note(), status.message),
            Ending::HookExpired => format!("{HOOK_EXPIRED}\n{}", status.message),
            _ => format!("{OPTED_OUT}\n{}", status.message),
        };
        let clean = (ending, status.reason) == (Ending::Released, Some(Reason::Detached));
        Event::warning("Release", &reason, &note).warning_if(!clean)
    });
    status.phase = RecordedPhase::Released;
    if gone || !status.was_overridden_early() {
        status.unblock(now);
    }
    if gone {
        status.phase = RecordedPhase::Gone;
        status.machine_gone_at = Some(now);
        status.note("The Machine is gone.".into(), now);
    }
    Conclusion {
        cut_off,
        release,
        status,
        outcome: is_new.then_some(reason),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_leaders_release_is_waited_for_briefly_whatever_the_clock_does() {
        let (mut status, stored) = (DepartureStatus::default(), Time::from_millis(60_000));
        assert_eq!(wait_for_release(&status, stored), None);
        status.end(Ending::Released, stored);
        for (later, wait) in [(1, Some(2)), (3, None), (-3, Some(6)), (-4, None)] {
            let left = wait_for_release(&status, stored.moved(later * 1000));
            assert_eq!(left, wait.map(Duration::from_secs), "{later}");
        }
    }
}
