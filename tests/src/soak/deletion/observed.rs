//! A deletion in observe mode. Unmoor must hold nothing, and say truly what it would have held.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;

use super::{Deletion, HOLD_PROOF, Patience};
use crate::{
    kubernetes::api::text,
    soak::{
        machine::is_hooked,
        oracle::{is_silence, is_unexplained},
        plan::{CloudFate, Home},
        platform::LAG_SECONDS,
        report::{HOLDS, Kind},
    },
    world::Verdict,
};

/// The watch may show the hook stage this much later than the coordinator reads it.
const WATCH_LAG: Duration = Duration::from_secs(2);
/// The cloud is asked again 2 s after a detach, so a disk that leaves sooner is never seen to linger.
const SURE_TO_BE_SEEN_GONE: Duration = Duration::from_secs(2);

impl Deletion<'_> {
    pub(super) fn observe(&mut self) -> Result<()> {
        let true_reasons = self.play_unheld()?;
        if self.finding.wedged.is_some() {
            return self.host.scrap();
        }
        self.host.power_off()?;
        // Kubernetes keeps a dead VM's pods for a while, and only a pod shows that a drain skips it.
        let mut patience = Patience::new(self.soak);
        while self.host.has_pods()
            && self.departure.seen()["status"]["outcome"].is_null()
            && !patience.has_run_out()
        {
            std::thread::sleep(super::TICK);
            self.host.note_stuck();
        }
        self.host.scrap()?;
        // A Machine that comes and goes between two leaders can leave no record.
        patience = Patience::new(self.soak);
        while self.departure.history().is_empty() && !patience.has_run_out() {
            std::thread::sleep(super::TICK);
        }
        self.machine.remove()?;
        let is_written = |it: &Value| is_hooked(it) || Verdict::of(it) != Verdict::default();
        if self
            .machine
            .object
            .history()
            .iter()
            .any(|it| is_written(it))
        {
            self.finding.wrong = Some("it got a hook or a condition in observe mode".into());
        }
        let Some(status) = self.closed_record(&["Gone"]) else {
            return Ok(());
        };
        let would_hold = text(&status["wouldHold"]);
        let is_doubt = would_hold.is_empty() || is_silence(would_hold);
        self.finding.unexplained =
            is_unexplained(would_hold, &true_reasons).then(|| format!("observed as {status}"));
        if status["outcome"]["kind"] != "Observed"
            || !(is_doubt || true_reasons.contains(&would_hold))
        {
            self.misrecorded(format!(
                "only {true_reasons:?} were so, but its Departure says {status}"
            ));
        }
        self.finding.played.insert(Kind::Observed);
        self.finding.would_hold = Some(would_hold.to_owned()).filter(|it| !it.is_empty());
        Ok(())
    }

    /// Plays the plan until Cluster API asks for the VM's deletion. Returns the reasons for which a
    /// hook could have kept the Machine.
    fn play_unheld(&mut self) -> Result<Vec<&'static str>> {
        let mut lingers = self.plan.home == Home::Observed { lingers: true };
        let (mut patience, mut last_so) = (Patience::new(self.soak), BTreeMap::new());
        let (mut standing, mut before_hook) = (BTreeSet::new(), Instant::now());
        let mut left_at = BTreeMap::new();
        loop {
            let machine = self.machine.object.seen();
            let truth = self.truth_at(std::slice::from_ref(&machine));
            let now = Instant::now();
            last_so.extend(
                truth
                    .reasons_to_wait()
                    .into_iter()
                    .map(|reason| (reason, now)),
            );
            // What no healthy deletion shows stands if its witness then falls silent.
            for volume in &truth.volumes {
                let is_left = volume.disk && volume.attachment.is_none();
                let left_at = is_left.then(|| *left_at.entry(volume.claim.clone()).or_insert(now));
                let lingers = left_at.is_some_and(|at| now > at + SURE_TO_BE_SEEN_GONE);
                let is_leaked = volume.leaked && volume.in_use();
                standing.extend(is_leaked.then_some("InUseInGuest"));
                standing.extend(lingers.then_some("StillAttached"));
                let is_at_risk = volume.dies_with_vm && (is_leaked || lingers);
                standing.extend(is_at_risk.then_some("DataAtRisk"));
            }
            if self.machine.is_doomed() {
                break;
            }
            if !self.is_at_hook(&machine) {
                before_hook = now;
                if self.changed.elapsed() > HOLD_PROOF && !self.host.mended {
                    self.host.mend()?;
                }
            } else if lingers {
                let is_told = HOLDS.contains(&text(&self.departure.seen()["status"]["wouldHold"]));
                if is_told || !truth.must_be_held() {
                    self.machine.remove_other_hook()?;
                    lingers = false;
                }
            }
            if patience.has_run_out() {
                let record = &self.departure.seen()["status"];
                self.finding.wedged = Some(format!("observed as {record} with {truth:?}"));
                break;
            }
            self.tick()?;
        }
        let mut lag = WATCH_LAG;
        if self.plan.cloud == CloudFate::Lags {
            lag += Duration::from_secs(LAG_SECONDS.into());
        }
        last_so.retain(|_, at| *at + lag >= before_hook);
        Ok(last_so.into_keys().chain(standing).collect())
    }
}
