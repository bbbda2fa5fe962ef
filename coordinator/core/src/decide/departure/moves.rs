//! Following each volume to its next node, by its VolumeAttachments. Pure.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DepartureStatus, RecordedPhase};
use crate::model::{Attachment, Attachments, Time, Volume};

/// How long after the deletion a volume is followed. A later attach has nothing to do with it.
const FOLLOW_FOR: Duration = Duration::from_hours(1);

/// One volume's way from this Machine to another node. Times are when the coordinator saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Move {
    pub persistent_volume: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claim: String,
    /// Other Nodes that had it all along, and so are not where it went.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    /// When its VolumeAttachment here had gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detached_at: Option<Time>,
    /// The Node that it went to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reattached_at: Option<Time>,
}

impl Move {
    /// How long the volume was without a node, once it has one again.
    pub fn away(&self) -> Option<Duration> {
        Some(self.reattached_at?.since(self.detached_at?))
    }
}

impl DepartureStatus {
    pub fn open_moves(&self) -> impl Iterator<Item = &Move> {
        self.moves.iter().filter(|it| it.reattached_at.is_none())
    }

    /// Whether the deletion has ended, but some volume is still followed.
    pub fn is_following_moves(&self, now: Time) -> bool {
        self.outcome.is_some_and(|it| now < it.at + FOLLOW_FOR)
            && self.open_moves().next().is_some()
    }

    /// Begins to follow those of `volumes` that are new, and looks where each one is now.
    pub fn follow(&mut self, node: &str, volumes: &[Volume], attachments: &Attachments, now: Time) {
        let attachments_of = |name: &str| attachments.get(name).cloned().unwrap_or_default();
        for id in (volumes.iter().filter(|it| !it.attachments.is_empty())).map(|it| &it.id) {
            let name = &id.persistent_volume;
            if name.is_empty() || self.moves.iter().any(|it| it.persistent_volume == *name) {
                continue;
            }
            let (here, others): (Vec<_>, Vec<_>) =
                (attachments_of(name).into_iter()).partition(|it| it.node == node);
            self.moves.push(Move {
                persistent_volume: name.clone(),
                claim: id.claim.clone(),
                shared_with: (others.iter().filter(|it| it.attached && !here.is_empty()))
                    .map(|it| it.node.clone())
                    .collect(),
                ..Move::default()
            });
        }
        let mut notes = Vec::new();
        for it in self
            .moves
            .iter_mut()
            .filter(|it| it.reattached_at.is_none())
        {
            let attachments = attachments_of(&it.persistent_volume);
            // The next Machine's Node may take the same name.
            let vacated = self.phase == RecordedPhase::Gone && it.detached_at.is_some();
            if !vacated && attachments.iter().any(|a| a.node == node) {
                it.detached_at = None;
                continue;
            }
            it.detached_at.get_or_insert(now);
            let is_new = |a: &&Arc<Attachment>| {
                a.attached && !a.deleting && !it.shared_with.contains(&a.node)
            };
            if let Some(next) = attachments.iter().find(is_new) {
                (it.node, it.reattached_at) = (next.node.clone(), Some(now));
                let (name, away) = (
                    &it.persistent_volume,
                    it.away().unwrap_or_default().as_secs(),
                );
                notes.push(format!(
                    "PV {name} is attached on Node {}, after {away} s without one.",
                    it.node
                ));
            }
        }
        for note in notes {
            self.note(note, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the nodes that have the volume, one list a second, and returns its move.
    fn after(sightings: &[&[&str]]) -> (String, Option<u64>) {
        let mut volume = Volume::default();
        (volume.id.persistent_volume, volume.attachments) = ("pv".into(), vec!["va".into()]);
        let mut status = DepartureStatus::default();
        for (second, nodes) in (0..).zip(sightings) {
            let attachment = |node: &&str| Attachment {
                node: (*node).into(),
                attached: true,
                ..Attachment::default()
            };
            let on_nodes = nodes.iter().map(attachment).map(Arc::new).collect();
            let attachments = Attachments::from([("pv".into(), on_nodes)]);
            let now = Time::from_millis(second * 1000);
            status.follow("old", std::slice::from_ref(&volume), &attachments, now);
        }
        let it = status.moves.remove(0);
        (it.node.clone(), it.away().map(|away| away.as_secs()))
    }

    #[test]
    fn a_volume_is_away_from_its_last_detach_until_a_new_node_has_it() {
        let new = |away| ("new".to_owned(), Some(away));
        assert_eq!(after(&[&["old"], &[], &[], &["new"], &[]]), new(2));
        assert_eq!(after(&[&["old"], &[], &["old"], &[], &["new"]]), new(1));
        assert_eq!(after(&[&["old"], &["old", "new"], &["new"]]), new(0));
        assert_eq!(after(&[&["old", "peer"], &["peer"]]), (String::new(), None));
    }
}
