//! A deletion's phase, for the Departure and its condition, for gRPC and for the plugin.

use serde::Serialize;

use super::departure::{DepartureStatus, RecordedPhase};
use crate::model::{Machine, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Phase {
    Running,
    Draining,
    Held,
    Observed,
    Released,
    Gone,
}

crate::public_names!(Phase {
    Running => "Running",
    Draining => "Draining",
    Held => "Held",
    Observed => "Observed",
    Released => "Released",
    Gone => "Gone",
});

impl RecordedPhase {
    /// For a deletion that has not ended. Every other function here comes down to this one.
    pub fn of(at_hook: bool, hooked: bool) -> Self {
        match (at_hook, hooked) {
            (false, _) => Self::Draining,
            (true, true) => Self::Held,
            (true, false) => Self::Observed,
        }
    }
}

impl From<RecordedPhase> for Phase {
    fn from(phase: RecordedPhase) -> Self {
        match phase {
            RecordedPhase::Draining => Self::Draining,
            RecordedPhase::Held => Self::Held,
            RecordedPhase::Observed => Self::Observed,
            RecordedPhase::Released => Self::Released,
            RecordedPhase::Gone => Self::Gone,
        }
    }
}

impl Phase {
    /// By the Machine itself, for a reader that cannot count on a coordinator to keep the Departure
    /// current. The record only tells whether a missing hook was once there.
    pub fn of_machine(machine: &Machine, record: Option<&DepartureStatus>) -> Self {
        let hooked = machine.is_hooked();
        match machine.stage {
            Stage::Running => Self::Running,
            _ if !hooked && record.is_some_and(|record| record.hooked) => Self::Released,
            stage => RecordedPhase::of(stage >= Stage::Hook, hooked).into(),
        }
    }

    /// For a Machine that the coordinator has no Departure of. A hook that its controller has gone
    /// past holds nothing.
    pub fn of_unrecorded(machine: &Machine) -> Self {
        match machine.stage {
            Stage::PastHook => RecordedPhase::of(true, false).into(),
            _ => Self::of_machine(machine, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{
        departure::Ending,
        verdict::{Arrival, Reason},
    };

    #[test]
    fn the_phase_follows_the_stage_and_the_hook() {
        use Phase::{Draining, Held, Observed, Released, Running};
        for (stage, hooked, was_hooked, by_machine, unrecorded) in [
            (Stage::Running, true, false, Running, Running),
            (Stage::Draining, true, true, Draining, Draining),
            (Stage::Draining, false, true, Released, Draining),
            (Stage::Hook, true, true, Held, Held),
            (Stage::Hook, false, false, Observed, Observed),
            (Stage::Hook, false, true, Released, Observed),
            (Stage::PastHook, true, true, Held, Observed),
        ] {
            let machine = Machine {
                stage,
                hooks: Vec::from_iter(hooked.then(|| ("hook".into(), String::new()))),
                ..Machine::default()
            };
            let record = DepartureStatus {
                hooked: was_hooked,
                ..DepartureStatus::default()
            };
            assert_eq!(Phase::of_machine(&machine, Some(&record)), by_machine);
            assert_eq!(Phase::of_unrecorded(&machine), unrecorded);
        }
    }

    #[test]
    fn public_names_are_the_same_in_text_and_in_json() {
        Phase::assert_names_match_json();
        Reason::assert_names_match_json();
        Arrival::assert_names_match_json();
        Ending::assert_names_match_json();
    }
}
