//! The wait that can follow the verdict's: until volumes are attached where their pods went.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::message::{count_volumes, paragraph};
use crate::model::{Time, Unreadable};

/// A controller needs a moment to replace a pod that has only just gone.
const POD_GRACE: Duration = Duration::from_secs(2);

/// How far a volume has come on its way to the node that uses it next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relocation {
    pub claim: String,
    /// Which pod waits for it, and why it has not arrived.
    pub awaited: Option<String>,
    pub arrived_on: Option<String>,
}

/// The reason of the `VolumesReattached` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Arrival {
    Reattached,
    NothingToReattach,
    WaitingForReattach,
    ReattachTimedOut,
    ReattachUnknown,
    NotAwaited,
}

crate::public_names!(Arrival {
    Reattached => "Reattached",
    NothingToReattach => "NothingToReattach",
    WaitingForReattach => "WaitingForReattach",
    ReattachTimedOut => "ReattachTimedOut",
    ReattachUnknown => "ReattachUnknown",
    NotAwaited => "NotAwaited",
});

/// The `VolumesReattached` condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reattachment {
    pub status: String,
    pub reason: Arrival,
    pub message: String,
    /// When the wait ends at the latest. Absent once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// This wait's own clock.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub since: Time,
    pub limit: Duration,
    /// Until then, silence may only mean that this coordinator has just started.
    pub settled_at: Time,
}

impl Reattachment {
    fn new(reason: Arrival, until: Option<Time>, why: &str, bullets: Vec<String>) -> Self {
        let headline = match until {
            Some(at) => format!("Held until {at} unless that changes: {why}."),
            None => format!("Not held: {why}."),
        };
        Self {
            status: match reason {
                Arrival::Reattached | Arrival::NothingToReattach => "True",
                Arrival::WaitingForReattach | Arrival::ReattachTimedOut => "False",
                Arrival::ReattachUnknown | Arrival::NotAwaited => "Unknown",
            }
            .into(),
            reason,
            message: paragraph(headline, bullets),
            until,
        }
    }

    /// For a deletion in which no volume can be expected to move before the VM goes.
    pub fn not_awaited(why: &str) -> Self {
        Self::new(Arrival::NotAwaited, None, why, Vec::new())
    }

    /// `Err` is why the workload cluster cannot tell.
    pub fn judge(relocations: Result<&[Relocation], &Unreadable>, wait: Wait, now: Time) -> Self {
        let before = |at: Time| (now < at).then_some(at);
        let ends = wait.since + wait.limit;
        let relocations = match relocations {
            Ok(relocations) => relocations,
            Err(cause) => {
                let (until, why) = (
                    before(ends.max(wait.settled_at)),
                    "Kubernetes cannot say where the volumes are",
                );
                return Self::new(
                    Arrival::ReattachUnknown,
                    until,
                    why,
                    vec![cause.to_string()],
                );
            }
        };
        let (arrived, away): (Vec<_>, Vec<_>) =
            (relocations.iter()).partition(|it| it.arrived_on.is_some());
        let awaited: Vec<String> = (away.iter())
            .filter_map(|it| Some(format!("PVC {}: {}", it.claim, it.awaited.as_ref()?)))
            .collect();
        if !awaited.is_empty() {
            let (volumes, are) = count_volumes(awaited.len());
            let (reason, tense) = match before(ends) {
                Some(_) => (Arrival::WaitingForReattach, "not yet attached"),
                None => (
                    Arrival::ReattachTimedOut,
                    "not attached, after the time allowed,",
                ),
            };
            let why = format!("{volumes} {are} {tense} on another node");
            return Self::new(reason, before(ends), &why, awaited);
        }
        let grace = before(ends.min(wait.since + POD_GRACE));
        if grace.is_some() && !away.is_empty() {
            let why = "a pod may be about to ask for a volume";
            return Self::new(Arrival::WaitingForReattach, grace, why, Vec::new());
        }
        let places: Vec<String> = (arrived.iter())
            .filter_map(|it| {
                Some(format!(
                    "PVC {} is on Node {}",
                    it.claim,
                    it.arrived_on.as_ref()?
                ))
            })
            .collect();
        let (reason, why) = match places.len() {
            0 => (
                Arrival::NothingToReattach,
                "no pod waits for a volume that needs attaching",
            ),
            _ => (
                Arrival::Reattached,
                "every volume that a pod wants is attached on another node",
            ),
        };
        Self::new(reason, None, why, places)
    }

    /// The wait is over, and some volume may still be without a node.
    pub fn gave_up(&self) -> bool {
        self.until.is_none()
            && matches!(
                self.reason,
                Arrival::ReattachTimedOut | Arrival::ReattachUnknown
            )
    }
}

#[cfg(test)]
mod tests {
    use super::{Arrival::*, *};

    #[test]
    fn only_a_wanted_volume_is_waited_for_and_only_a_known_absence_times_out() {
        let at = |seconds: i64| Time::from_millis(seconds * 1000);
        let wait = Wait {
            since: at(100),
            limit: Duration::from_secs(90),
            settled_at: at(300),
        };
        let volume = |awaited: bool, arrived: bool| {
            Ok(vec![Relocation {
                claim: "db/data".into(),
                awaited: awaited.then(String::new),
                arrived_on: arrived.then(String::new),
            }])
        };
        for (relocations, now, reason, until) in [
            (Ok(vec![]), 100, NothingToReattach, None),
            (volume(false, false), 101, WaitingForReattach, Some(102)),
            (volume(false, false), 102, NothingToReattach, None),
            (volume(true, false), 189, WaitingForReattach, Some(190)),
            (volume(true, false), 190, ReattachTimedOut, None),
            (volume(true, true), 100, Reattached, None),
            (volume(true, true), 999, Reattached, None),
            (
                Err(Unreadable("down".into())),
                190,
                ReattachUnknown,
                Some(300),
            ),
            (Err(Unreadable("down".into())), 300, ReattachUnknown, None),
        ] {
            let judged = Reattachment::judge(relocations.as_deref(), wait, at(now));
            assert_eq!(
                (judged.reason, judged.until),
                (reason, until.map(at)),
                "{relocations:?} at {now}"
            );
        }
    }
}
