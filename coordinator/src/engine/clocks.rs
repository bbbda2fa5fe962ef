//! Keeping a deletion's stored clocks true, whatever the time of day does.

use super::Engine;
use crate::{
    clock::{self, Reading},
    departure::{DepartureStatus, Stored},
    machines::Machine,
    names::STEPPED_ANNOTATION,
    time::Time,
    verdict::{Clocks, Evidence, Finding},
};

impl Engine {
    /// The time, with the clocks in `status` moved by any step since `record` last saw it.
    pub(super) fn now_for(&self, record: &mut Stored, status: &mut DepartureStatus) -> Time {
        let Reading { now, stepped } = clock::read();
        let start = (self.active_since.get().copied()).unwrap_or(Reading { now, stepped });
        // Stored with the clocks, so that a write that is lost or made twice moves them once.
        let run = format!("{}/", start.now.millis());
        let allowed_for = (record.annotation(STEPPED_ANNOTATION))
            .and_then(|note| note.strip_prefix(&run)?.parse().ok())
            .unwrap_or(start.stepped);
        if stepped != allowed_for {
            record.annotate(STEPPED_ANNOTATION, format!("{run}{stepped}"));
        }
        step(status, stepped - allowed_for, now);
        now
    }

    /// When this process began to decide, by the clock as it is now.
    pub(super) fn started(&self) -> Time {
        let Reading { now, stepped } = clock::read();
        (self.active_since.get()).map_or(now, |start| start.now.moved(stepped - start.stepped))
    }
}

/// Moves every clock. One that would still start in the future was stored before a step that no
/// coordinator saw, and starts now.
fn step(status: &mut DepartureStatus, millis: i64, now: Time) {
    let mut all = Vec::from(each(&mut status.clocks));
    if let Some(drain) = &mut status.paced_drain {
        all.push(&mut drain.other_hook_since);
        all.extend((drain.pods.iter_mut()).flat_map(|pod| each(&mut pod.clocks)));
    }
    for since in all.into_iter().flatten() {
        *since = since.moved(millis).min(now);
    }
}

fn each(clocks: &mut Clocks) -> [&mut Option<Time>; 7] {
    [
        &mut clocks.detach_wait_since,
        &mut clocks.held_since,
        &mut clocks.doubt_since,
        &mut clocks.paused_since,
        &mut clocks.silent_since,
        &mut clocks.reattach_since,
        &mut clocks.paced_since,
    ]
}

/// The stored clocks, with what this pass adds to them.
pub(super) fn wound(
    mut clocks: Clocks,
    machine: &Machine,
    evidence: &Evidence,
    now: Time,
) -> Clocks {
    let silent = evidence.said.kubernetes.finding == Finding::Unknown;
    clocks.silent_since = silent.then(|| clocks.silent_since.unwrap_or(now));
    let began = machine.detach_wait_since.map(|since| since.min(now));
    clocks.detach_wait_since = clocks.detach_wait_since.or(began);
    // A pause that began and ended while no coordinator ran shows only in Cluster API's condition.
    let unpaused = machine.unpaused_at.filter(|at| *at <= now);
    clocks.doubt_since = (clocks.doubt_since).max(clocks.doubt_since.and(unpaused));
    clocks
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Every field whose name ends in `Since`.
    fn starts(value: &Value) -> Vec<i64> {
        match value {
            Value::Array(items) => items.iter().flat_map(starts).collect(),
            Value::Object(fields) => (fields.iter())
                .flat_map(|(name, value)| match value.as_str() {
                    Some(at) if name.ends_with("Since") => {
                        vec![at.parse::<Time>().unwrap().millis()]
                    }
                    _ => starts(value),
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn a_step_moves_every_stored_clock_and_leaves_none_in_the_future() {
        let record: Value = serde_json::from_str(include_str!("../departure/v1.json")).unwrap();
        let stepped = |millis, now: &str| {
            let mut status = serde_json::from_value(record["status"].clone()).unwrap();
            step(&mut status, millis, now.parse().unwrap());
            starts(&json!(status))
        };
        let before = stepped(0, "2027-01-01T00:00:00Z");
        assert_eq!(before.len(), 9);
        for millis in [3_600_000, -3_600_000] {
            let moved: Vec<_> = before.iter().map(|at| at + millis).collect();
            assert_eq!(stepped(millis, "2027-01-01T00:00:00Z"), moved);
        }
        assert_eq!(stepped(0, "1970-01-01T00:00:01Z"), [1000; 9]);
    }

    #[test]
    fn times_that_cluster_api_wrote_in_the_future_lengthen_no_wait() {
        let [doubted, now, ahead] = [1, 2, 3_600_000].map(Time::from_millis);
        let machine = Machine {
            unpaused_at: Some(ahead),
            detach_wait_since: Some(ahead),
            ..Machine::default()
        };
        let clocks = Clocks {
            doubt_since: Some(doubted),
            ..Clocks::default()
        };
        let clocks = wound(clocks, &machine, &Evidence::default(), now);
        assert_eq!(clocks.doubt_since, Some(doubted));
        assert_eq!(clocks.detach_wait_since, Some(now));
    }
}
