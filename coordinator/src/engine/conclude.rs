//! The end of a deletion: announce how it ended, close its record, and in time remove that.

use std::time::Duration;

use super::{Engine, Next};
use crate::{
    departure::{Ending, Phase, Stored},
    k8s::{self, Key, events::Event},
    time::Time,
    verdict::{Reason, cut_off_warning},
};

const MAX_YIELD: Duration = Duration::from_secs(30);

impl Engine {
    /// Call once the hook is off. The Event comes before the phase that says it was posted.
    pub(super) async fn conclude(
        &self,
        record: &mut Stored,
        phase: Phase,
    ) -> Result<(), k8s::Error> {
        // In a wave, other Machines' releases come before this one's paperwork.
        self.api.give_way(MAX_YIELD).await;
        if record.status.outcome.is_none() {
            self.departures.read_override(record).await?;
        }
        let (mut status, now) = (record.status.clone(), Time::now());
        let announced = status.is_over();
        let ending = match (status.hooked, status.clocks.paused_since) {
            (_, Some(_)) if phase == Phase::Gone => Ending::Moved,
            (true, _) => Ending::Overridden,
            (false, _) => Ending::Observed,
        };
        status.end(ending, now);
        let ending = status.outcome.map_or(ending, |outcome| outcome.kind);
        let reason = match (ending, status.reason) {
            (Ending::Released, Some(reason)) => reason.to_string(),
            _ => format!("{ending:?}"),
        };
        let cut_off = cut_off_warning(status.volumes.iter().map(|it| &it.volume));
        if let Some(note) = cut_off.filter(|_| !announced && ending != Ending::Moved) {
            let event = Event {
                warning: true,
                action: "Check",
                reason: "DetachedWhileMounted",
                note: &note,
            };
            (self.post(&record.machine(), &record.spec.machine_uid, &event)).await?;
        }
        if !announced && status.hooked && ending != Ending::Moved {
            let note = match ending {
                Ending::Released => status.message.clone(),
                Ending::Overridden => format!("{}\n{}", status.override_note(), status.message),
                _ => format!("The Machine or its Cluster opted out.\n{}", status.message),
            };
            tracing::info!(reason, explanation = note, "released");
            let event = Event {
                warning: (ending, status.reason) != (Ending::Released, Some(Reason::Detached)),
                action: "Release",
                reason: &reason,
                note: &note,
            };
            (self.post(&record.machine(), &record.spec.machine_uid, &event)).await?;
        }
        status.phase = phase;
        if phase == Phase::Gone {
            status.machine_gone_at = Some(now);
            status.note("The Machine is gone.".into(), now);
        }
        let held = status.outcome.map_or(0, |outcome| outcome.held_seconds);
        let saved = self.departures.save(record, status).await;
        // After any other failure the working copy says that this was done.
        if !announced && !saved.as_ref().is_err_and(k8s::Error::is_stale) {
            self.metrics.released(reason, held);
        }
        saved?;
        (self
            .departures
            .settle(&record.machine(), &record.spec.machine_uid))
        .await
    }

    /// Closes the records of Machines by this name that have gone, and removes expired ones.
    /// Returns the time until the next expiry.
    pub(super) async fn close_records(&self, machine: &Key) -> Next {
        let mut expiries = Vec::new();
        for known in self.departures.known(machine) {
            let uid = &known.spec.machine_uid;
            let present = self.is_present(&known);
            let gone_at = known.status.machine_gone_at.filter(|_| !present);
            let left =
                gone_at.map(|at| (at + self.settings.departure_retention).since(Time::now()));
            if left.is_some_and(|left| left.is_zero()) {
                self.departures.forget(machine, uid);
                self.departures.delete(&known).await?;
                continue;
            }
            // No later pass would save it.
            if known.status.is_over() {
                self.departures.settle(machine, uid).await?;
            }
            if let Some(left) = left {
                self.departures.forget(machine, uid);
                expiries.push(left);
            } else if !present {
                self.close(machine, uid).await?;
            }
        }
        Ok(expiries.into_iter().min())
    }

    async fn close(&self, machine: &Key, uid: &str) -> Result<(), k8s::Error> {
        // It may only have left this coordinator's watch filter.
        let live = self.api.get(&self.dialect.machines(), machine).await?;
        if live.is_none_or(|live| live.metadata.uid.as_deref() != Some(uid)) {
            let found = self.departures.load(machine, uid).await?;
            if let Some(mut record) = found.filter(|r| r.status.phase != Phase::Gone && !r.foreign)
            {
                self.conclude(&mut record, Phase::Gone).await?;
            }
        }
        self.departures.forget(machine, uid);
        Ok(())
    }
}
