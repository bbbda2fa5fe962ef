//! Unmoor's own conditions, on a Machine or on a Node.

use serde_json::{Value, json};
use unmoor_core::{
    model::{Condition, Time, names},
    slim,
};

slim! {
    /// An entry in any object's list of conditions.
    pub struct Entry {
        #[serde(rename = "type")]
        pub kind: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub last_transition_time: Option<Time>,
    }
}

pub fn find<'a>(list: &'a [Entry], kind: &str) -> Option<&'a Entry> {
    list.iter().find(|entry| entry.kind == kind)
}

/// Unmoor's own, out of an object's list.
pub fn own(list: &[Entry]) -> Vec<Condition> {
    let read = |kind| {
        find(list, kind).map(|it| Condition {
            since: it.last_transition_time,
            ..Condition::new(kind, &it.status, it.reason.clone(), &it.message)
        })
    };
    [names::CONDITION, names::REATTACH_CONDITION]
        .into_iter()
        .filter_map(read)
        .collect()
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
    use unmoor_core::model::slim::decode;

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
        let stored = |list: Vec<Value>| own(&decode::<Vec<Entry>>(&json!(list)));
        let shown = stored(entries(&[], &said("False", "a"), first).unwrap());
        let transition = |wanted: [Condition; 1]| {
            entries(&shown, &wanted, later).and_then(|list| stored(list)[0].since)
        };
        assert_eq!(transition(said("False", "a")), None);
        assert_eq!(transition(said("False", "b")), Some(first));
        assert_eq!(transition(said("True", "a")), Some(later));
    }
}
