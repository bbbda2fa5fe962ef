//! Volumes on their way to other nodes: the wait for them, and the record of where they went.

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;

use super::{Engine, depart::Case};
use crate::{
    departure::{DepartureStatus, Phase, Stored},
    evidence::travel,
    k8s::{self, Key},
    machines::{Cluster, Reattach},
    time::Time,
    verdict::{Effect, Reattachment, Traveller, Verdict, Volume, Wait},
};

const FIRST_CONTACT: Duration = Duration::from_secs(30);

impl Engine {
    pub(super) fn reattach_limit(&self, cluster: &Cluster) -> Duration {
        match cluster.reattach {
            Reattach::AwaitedFor(limit) => limit,
            _ => self.settings.reattach_timeout,
        }
    }

    /// Puts off a release for as long as the Cluster wants its volumes waited for. `before` is the
    /// last word on that, which stands while the verdict is only in doubt.
    pub(super) async fn await_reattach(
        &self,
        case: &Case<'_>,
        verdict: &mut Verdict,
        before: Option<Reattachment>,
    ) -> Option<Reattachment> {
        let evidence = &case.inquiry.evidence;
        let awaited = match case.cluster.reattach {
            Reattach::NotAwaited => false,
            Reattach::Invalid => verdict.clocks.reattach_since.is_some(),
            Reattach::Awaited | Reattach::AwaitedFor(_) => true,
        };
        if !awaited || verdict.effect == Effect::Hold {
            verdict.clocks.reattach_since = None;
            return None;
        }
        if !verdict.release {
            return before;
        }
        if let Some(why) = evidence.why_nothing_moves() {
            return Some(Reattachment::not_awaited(why));
        }
        let wait = Wait {
            since: *verdict.clocks.reattach_since.get_or_insert(case.now),
            limit: self.reattach_limit(case.cluster),
            settled_at: case.policy.settled_at,
        };
        let found = case.travellers(|_| true).await;
        let judged = Reattachment::judge(found.as_deref().map_err(String::as_str), wait, case.now);
        if let Some(until) = judged.until {
            verdict.defer(until);
        }
        Some(judged)
    }

    /// Saves a record whose volumes may have moved.
    pub(super) async fn save_moves(
        &self,
        record: &mut Stored,
        status: DepartureStatus,
    ) -> Result<(), k8s::Error> {
        let counted = |index: usize| {
            record
                .status
                .moves
                .get(index)
                .is_some_and(|it| it.away().is_some())
        };
        let news: Vec<Duration> = (status.moves.iter().enumerate())
            .filter_map(|(index, it)| it.away().filter(|_| !counted(index)))
            .collect();
        let saved = self.departures.save(record, status).await;
        // After any other failure the working copy has the news, and would not bring it again.
        if !saved.as_ref().is_err_and(k8s::Error::is_stale) {
            for away in news {
                self.metrics.reattached(away);
            }
        }
        saved
    }

    /// Follows the volumes of deletions that have ended.
    pub(super) async fn trail(&self, machine: &Key) -> Result<(), k8s::Error> {
        for known in self.departures.known(machine) {
            let workload = self.workloads.get(&known.cluster());
            let Some(workload) = workload.filter(|_| known.status.is_trailing(Time::now())) else {
                continue;
            };
            workload.contacted(FIRST_CONTACT).await;
            let followed = |record: &Stored| {
                let mut status = record.status.clone();
                status.follow(
                    &record.spec.node,
                    &[],
                    |pv| workload.attachments_of(pv),
                    Time::now(),
                );
                status
            };
            if workload.trouble().is_some() || followed(&known) == known.status {
                continue;
            }
            let uid = &known.spec.machine_uid;
            if let Some(mut record) = self.departures.load(machine, uid).await? {
                let status = followed(&record);
                self.save_moves(&mut record, status).await?;
                if record.status.phase == Phase::Gone {
                    self.departures.settle(machine, uid).await?;
                    self.departures.forget(machine, uid);
                }
            }
        }
        Ok(())
    }
}

impl Case<'_> {
    /// Where some of the Machine's volumes are wanted, and where they are.
    pub(super) async fn travellers(
        &self,
        pick: impl Fn(&Volume) -> bool,
    ) -> Result<Vec<Traveller>, String> {
        let (evidence, workload) = (&self.inquiry.evidence, self.workload);
        let ids =
            (evidence.volumes.iter()).filter(|volume| travel::travels(volume) && pick(volume));
        let ids: Vec<_> = ids.map(|volume| &volume.id).collect();
        if let Some(cause) = workload.trouble().filter(|_| !ids.is_empty()) {
            return Err(cause);
        }
        let namespaces: BTreeSet<&str> = ids
            .iter()
            .filter_map(|id| id.claim.split('/').next())
            .collect();
        let lists = namespaces.into_iter().map(|it| workload.pending_pods(it));
        let pending = try_join_all(lists).await?.concat();
        let left = evidence.node.as_deref().unwrap_or_default();
        Ok((ids.iter())
            .map(|id| {
                let attachments = workload.attachments_of(&id.persistent_volume);
                travel::traveller(&id.claim, left, &pending, &attachments)
            })
            .collect())
    }
}
