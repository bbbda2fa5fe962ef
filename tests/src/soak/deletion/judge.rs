//! Putting each version of a Machine to the oracle, and keeping the clocks that it asks about.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Deletion;
use crate::{
    kubernetes::api::text,
    soak::{
        DOUBT_TIMEOUT,
        machine::{is_hooked, is_paused},
        oracle::{Release, Truth, is_unexplained},
        plan::DETACH_TIMEOUT,
        report::Kind,
    },
    world::Verdict,
};

/// Stored times are cut to the second.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Judge {
    /// How many versions of the Machine have been judged.
    judged: usize,
    reasons_so_far: Vec<&'static str>,
    /// When the Node went down, if that was before the deletion and its agent has not answered since.
    down_at: Option<Timestamp>,
    volume_wait_at: Option<Timestamp>,
    hook_stage_at: Option<Timestamp>,
    /// The last moment at which it was certain to be held.
    held_at: Option<Timestamp>,
    pub unpaused_at: Option<Timestamp>,
}

fn has_passed(span: Duration, since: Option<Timestamp>) -> bool {
    since.is_some_and(|since| Timestamp::now() >= since + span.saturating_sub(ROUNDING))
}

impl Judge {
    pub fn new(judged: usize, down_at: Option<Timestamp>) -> Self {
        Self {
            judged,
            down_at,
            ..Self::default()
        }
    }

    /// Cluster API writes each of these times again if its cache lacks its own first write. A wait
    /// began at the first. Returns whether this version has a later one.
    fn note_start_times(&mut self, machine: &Value) -> bool {
        let mut is_rewritten = false;
        for (first, field) in [
            (&mut self.volume_wait_at, "waitForNodeVolumeDetachStartTime"),
            (&mut self.hook_stage_at, "waitForPreTerminateHookStartTime"),
        ] {
            if let Ok(time) = text(&machine["status"]["deletion"][field]).parse() {
                is_rewritten |= time > *first.get_or_insert(time);
            }
        }
        is_rewritten
    }

    fn has_doubt_passed(&self, truth: &Truth) -> bool {
        let since = |start: Option<Timestamp>| start.max(start.and(self.unpaused_at));
        let doubted = self.hook_stage_at.max(self.hook_stage_at.and(self.held_at));
        has_passed(DOUBT_TIMEOUT, since(doubted))
            || has_passed(
                DOUBT_TIMEOUT,
                since(self.down_at.filter(|_| truth.downtime_may_count())),
            )
    }
}

impl Deletion<'_> {
    /// Brings the truth up to date with the clocks and the weather, as of these versions.
    pub(super) fn truth_at(&mut self, versions: &[Arc<Value>]) -> Truth {
        let judge = &mut self.judge;
        for version in versions {
            if judge.note_start_times(version) {
                self.finding.played.insert(Kind::StartTimeRewritten);
            }
        }
        if self.machine.is_node() {
            judge.hook_stage_at = self.host.drained_at;
        }
        let overdue = has_passed(DETACH_TIMEOUT, judge.volume_wait_at.or(judge.hook_stage_at));
        let mut cut_off = self.soak.weather.cut_off();
        cut_off.guest |= self.host.may_lose_its_tunnel();
        // The agent has no need to hear of this.
        self.host.truth.send_if_modified(|truth| {
            truth.timed_out |= self.plan.detach_timeout && overdue;
            truth.cut_off = cut_off;
            false
        });
        self.host.truth.borrow().clone()
    }

    /// A Node is released even if its condition cannot be written, but only after its Departure was.
    fn recorded_verdict(&self) -> Result<Verdict> {
        let status = &self.departure.get()?["status"];
        let is_true = status["reason"] == "Detached";
        Ok(Verdict {
            status: if is_true { "True" } else { "False" }.into(),
            reason: text(&status["reason"]).into(),
            message: text(&status["message"]).into(),
        })
    }

    /// Puts each new version of the Machine to the oracle. Returns whether the hook has gone.
    pub(super) fn judge(&mut self) -> Result<bool> {
        let history = self.machine.object.history();
        let latest = history.last().context("the Machine was never seen")?;
        ensure!(!latest.is_null(), "the Machine went before its VM");
        let judged = std::mem::replace(&mut self.judge.judged, history.len());
        let truth = self.truth_at(&history[judged..]);
        let reasons = &mut self.judge.reasons_so_far;
        reasons.extend(truth.reasons());
        reasons.sort_unstable();
        reasons.dedup();
        if self.departure.seen()["status"]["answeredWhileDown"] == true {
            self.judge.down_at = None;
        }
        if truth.stops_the_doubt_clock() {
            self.judge.held_at = Some(Timestamp::now());
        }

        for (before, version) in history[judged - 1..].iter().zip(&history[judged..]) {
            let (mut verdict, at_hook_stage) = (Verdict::of(before), self.is_at_hook(before));
            let mut objection = None;
            if is_paused(before) {
                self.finding.played.insert(Kind::Paused);
                let is_written = !is_hooked(version) || Verdict::of(version) != verdict;
                objection = is_written.then(|| "written to while paused".to_owned());
            }
            let was_true = verdict.status == "True";
            if self.machine.is_node() && !is_hooked(version) {
                verdict = self.recorded_verdict()?;
            }
            if !was_true && (verdict.status == "True" || Verdict::of(version).status == "True") {
                objection =
                    objection.or(truth.objection_to_true(at_hook_stage, self.host.was_rescanned()));
            }
            if !is_hooked(version) {
                objection = objection.or(truth.objection_to(&Release {
                    status: &verdict.status,
                    reason: &verdict.reason,
                    at_hook_stage,
                    doubt_passed: self.judge.has_doubt_passed(&truth),
                    reasons_so_far: &self.judge.reasons_so_far,
                }));
            }
            if let Some(objection) = objection {
                let complaint = format!("{objection}: {:?}, {truth:?}", verdict.message);
                self.finding.wrong.get_or_insert(complaint);
            }
            if !is_hooked(version) {
                self.finding.unexplained =
                    is_unexplained(&verdict.reason, &self.judge.reasons_so_far)
                        .then(|| format!("released with {:?}", verdict.message));
                self.finding.released_as = Some(verdict);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::soak::oracle::{Cloud, VolumeTruth};

    #[test]
    fn a_nodes_downtime_counts_unless_its_agent_answered_or_a_risk_is_unknown() {
        let judge = Judge::new(0, Some(Timestamp::now() - DOUBT_TIMEOUT));
        let mut truth = Truth {
            guest_heard: true,
            ..Truth::default()
        };
        assert!(!judge.has_doubt_passed(&truth));
        truth.cut_off.guest = true;
        assert!(judge.has_doubt_passed(&truth));

        truth.volumes.push(VolumeTruth {
            attachment: Some(true),
            ..VolumeTruth::default()
        });
        truth.cloud = Cloud::Down;
        assert!(!judge.has_doubt_passed(&truth));
        truth.cloud = Cloud::Answers;
        assert!(judge.has_doubt_passed(&truth));
        truth.volumes[0].quoted_at_hook.guest = true;
        assert!(!judge.has_doubt_passed(&truth));
    }

    #[test]
    fn a_wait_began_when_cluster_api_first_said_so() {
        let mut judge = Judge::default();
        let (first, second) = ("2026-01-01T00:00:00Z", "2026-01-01T00:00:03Z");
        let rewritten = [first, first, second].map(|time| {
            let deletion = json!({ "waitForNodeVolumeDetachStartTime": time });
            judge.note_start_times(&json!({ "status": { "deletion": deletion } }))
        });
        assert_eq!(rewritten, [false, false, true]);
        assert_eq!(judge.volume_wait_at, first.parse().ok());
    }
}
