//! Puts what the real controllers and Unmoor do to a Machine on the timeline.

use serde_json::Value;

use super::{
    Machine, Verdict, Voice, count,
    machine::{HOOK_STAGE, VOLUME_WAIT, has_hook, step},
};
use crate::{
    host::lock,
    kubernetes::api::{is_deleting, items},
    unmoor::CONDITION,
};

/// How far a Machine's story has been told.
#[derive(Default)]
pub(super) struct Narrator {
    versions: usize,
    node_lists_volumes: bool,
    /// Whether the last verdict told was at the hook stage, and its summary.
    verdict: (bool, String),
}

impl Machine {
    /// Tells whatever has happened since the last call.
    pub(super) fn narrate(&self) {
        let mut told = lock(&self.narrator);
        let history = self.object.history();
        for (index, new) in history.iter().enumerate().skip(told.versions) {
            let old = index
                .checked_sub(1)
                .map_or(&Value::Null, |index| &history[index]);
            self.narrate_change(&mut told, old, new);
        }
        told.versions = history.len();

        let Some(node) = self.node.as_ref().map(|node| node.object.seen()) else {
            return;
        };
        let listed = !items(&node["status"]["volumesAttached"]).is_empty();
        if told.node_lists_volumes && !listed && !node.is_null() {
            let present = self
                .volumes()
                .iter()
                .filter_map(|volume| volume.device())
                .count();
            let line = format!(
                "empties the Node's volumesAttached, with {} still there",
                count(present, "disk")
            );
            self.timeline.say(Voice::Kubernetes, line);
        }
        told.node_lists_volumes = listed;
    }

    fn narrate_change(&self, told: &mut Narrator, old: &Value, new: &Value) {
        let say = |voice, line: &str| self.timeline.say(voice, line);
        if new.is_null() {
            return say(
                Voice::ClusterApi,
                &format!("Machine {} is gone", self.name()),
            );
        }
        if step(old) != step(new) {
            match step(new) {
                VOLUME_WAIT => say(Voice::ClusterApi, "waits for the VolumeAttachments to go"),
                HOOK_STAGE => say(
                    Voice::ClusterApi,
                    "has nothing left to wait for but the hook",
                ),
                _ => {}
            }
        }
        let (before, verdict) = (Verdict::of(old), Verdict::of(new));
        let at_hook = step(new) == HOOK_STAGE;
        let headline = (at_hook, verdict.summary());
        if verdict != before && told.verdict != headline {
            told.verdict = headline;
            let Verdict {
                status,
                reason,
                message,
            } = verdict;
            // Before the hook stage the message follows every detach, and decides nothing yet.
            let details = if at_hook { message.as_str() } else { "" };
            say(
                Voice::Unmoor,
                &format!("{CONDITION}={status} ({reason})\n{details}"),
            );
        }
        if has_hook(old) != has_hook(new) && is_deleting(new) {
            say(
                Voice::Unmoor,
                if has_hook(new) {
                    "adds its hook"
                } else {
                    "removes its hook"
                },
            );
        }
    }
}
