//! Unmoor's own conditions, on a Machine or on a Node.

use serde_json::{Value, json};

use crate::{k8s::Fields, names, time::Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: &'static str,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

impl Condition {
    pub fn new(kind: &'static str, status: &str, reason: String, message: &str) -> Self {
        Self {
            kind,
            status: status.into(),
            reason,
            message: message.into(),
            since: None,
        }
    }

    /// Ours, out of an object's list.
    pub fn read(object: &Value, list: &str) -> Vec<Self> {
        let read = |kind| {
            let found = Some(object.condition(list, kind)).filter(|found| !found.is_null())?;
            Some(Self {
                kind,
                status: found.text("/status").into(),
                reason: found.text("/reason").into(),
                message: found.text("/message").into(),
                since: found.time("/lastTransitionTime"),
            })
        };
        ([names::CONDITION, names::REATTACH_CONDITION].into_iter())
            .filter_map(read)
            .collect()
    }
}

/// The entries to apply so that an object shows `wanted`, or `None` if it already does. All of ours
/// go in one request, since a server-side apply removes those that it leaves out.
pub fn entries(shown: &[Condition], wanted: &[Condition], now: Time) -> Option<Vec<Value>> {
    let settled = |new: &Condition| Condition {
        since: (shown.iter())
            .find(|old| old.kind == new.kind && old.status == new.status)
            .and_then(|old| old.since),
        ..new.clone()
    };
    let wanted: Vec<Condition> = wanted.iter().map(settled).collect();
    let entry = |condition: &Condition| {
        json!({
            "type": condition.kind,
            "status": condition.status,
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": condition.since.unwrap_or(now).to_string(),
        })
    };
    (wanted != shown).then(|| wanted.iter().map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_is_written_and_only_a_new_status_is_a_transition() {
        let said = |status, message| {
            [Condition::new(
                names::CONDITION,
                status,
                "Why".into(),
                message,
            )]
        };
        let (first, later) = (Time::from_millis(1000), Time::from_millis(9000));
        let stored = json!({ "list": entries(&[], &said("False", "a"), first) });
        let shown = Condition::read(&stored, "/list");
        let transition = |wanted: [Condition; 1]| {
            entries(&shown, &wanted, later).and_then(|list| list[0].time("/lastTransitionTime"))
        };
        assert_eq!(transition(said("False", "a")), None);
        assert_eq!(transition(said("False", "b")), Some(first));
        assert_eq!(transition(said("True", "a")), Some(later));
    }
}
