//! One pass over one Machine.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::Instant;
use unmoor_core::{
    decide::{
        departure::Ending,
        plan::{
            Input, LostEvidence, Next, Times,
            lifecycle::{self, Route},
        },
    },
    model::{
        Cluster, Key, Machine, Mode, Stage, Surroundings,
        names::{DELETION_ANNOTATION, STEPPED_ANNOTATION, WATCH_FILTER_LABEL},
    },
};

use super::{Engine, Requeue, apply::Applier};
use crate::{
    Lock,
    adapters::writes,
    k8s::{self, clock, departures::Stored},
    witnesses::{cloud::Pinning, transport::tunnel},
};

const MIN_CLOSE_RETRY: Duration = Duration::from_secs(1);
const MAX_CLOSE_RETRY: Duration = Duration::from_mins(1);
/// Pods, the InfraMachine and whatever a watch has lost wake nothing, so a timer does.
const RECHECK: Duration = Duration::from_secs(5);
/// That timer grows to this while nothing changes, in a hold whose end would wake a pass.
const SLOW_RECHECK: Duration = Duration::from_secs(40);
const _: () = assert!(SLOW_RECHECK.as_secs() < tunnel::LINGER.as_secs());
/// With many deletions under way that timer slows down, so that together they make this many passes.
const RECHECKS_PER_SECOND: u32 = 10;

impl Engine {
    /// After a failure the mirror may be what is wrong, so a retry reads live.
    pub(super) async fn reconcile(&self, key: &Key, retrying: bool) -> Requeue {
        let later =
            || (self.departures.unsaved_for(key) / 2).clamp(MIN_CLOSE_RETRY, MAX_CLOSE_RETRY);
        Box::pin(self.judge_if_gone(key)).await?;
        // A failure with the record of an earlier deletion must not stop the pass.
        let expiry = Box::pin(self.close_records(key))
            .await
            .unwrap_or_else(|error| {
                if !error.is_stale() {
                    tracing::warn!(%error, "cannot close a Departure");
                }
                Some(later())
            });
        let unsaved = Box::pin(self.follow_moves(key))
            .await
            .err()
            .map(|_| later());
        let expiry = expiry.into_iter().chain(unsaved).min();
        let Some(cached) = self.machines.get(key) else {
            self.clouds.forget(key);
            return Ok(expiry);
        };
        if Box::pin(self.drop_if_cancelled(&cached)).await? {
            // By then the mirror has lost the record too.
            return Ok(Some(MIN_CLOSE_RETRY / 4));
        }
        let cluster = self.clusters.get(&cached.cluster);
        let opted_in = cluster.as_ref().is_some_and(|c| c.mode != Mode::Off);
        let records = self.departures.known(key);
        let closed = |record: &Stored| {
            let status = &record.status;
            record.spec.machine_uid == cached.uid
                && status.is_over()
                && !status.was_overridden_early()
        };
        if cached.hooks.is_empty()
            && (records.iter().any(closed) || (!opted_in && records.is_empty()))
        {
            return Ok(expiry);
        }
        let next = match cluster {
            Some(cluster) if opted_in && cached.stage == Stage::Running && !retrying => {
                self.protect(&cached, &cluster).await?
            }
            _ => Box::pin(self.reconcile_live(&cached)).await?,
        };
        Ok(next.into_iter().chain(expiry).min())
    }

    /// With no hook, a Machine can go between two passes. It still gets its verdict, on what the
    /// witnesses last said.
    async fn judge_if_gone(&self, key: &Key) -> Result<(), k8s::Error> {
        let Some(mut machine) = self.unhooked.locked().get(key).cloned() else {
            return Ok(());
        };
        let is_same = |it: &Machine| it.uid == machine.uid;
        if self.machines.get(key).is_some_and(|it| is_same(&it)) {
            return Ok(());
        }
        let has_ended = (self.departures.known(key).iter()).any(|it| {
            let status = &it.status;
            it.spec.machine_uid == machine.uid
                && (status.hooked || status.outcome.is_some())
                && !status.was_overridden_early()
        });
        let cluster = (self.clusters.get(&machine.cluster))
            .filter(|it| !has_ended && lifecycle::route(&machine, it) == Route::Judge);
        // It may only have left this coordinator's watch filter.
        if let Some(cluster) = cluster
            && !(self.adapter.get_machine(&self.api, key).await?).is_some_and(|it| is_same(&it))
        {
            machine.stage = Stage::PastHook;
            self.judge(&machine, &cluster, None).await?;
        }
        let mut unhooked = self.unhooked.locked();
        if unhooked.get(key).is_some_and(|it| it.uid == machine.uid) {
            unhooked.remove(key);
        }
        Ok(())
    }

    async fn reconcile_live(&self, cached: &Machine) -> Requeue {
        let (adapter, api) = (self.adapter, &self.api);
        // The mirrors say where the objects around a Machine are, so those can be read in the same round.
        let expected = (self.clusters.get(&cached.cluster)).filter(|it| {
            cached.stage > Stage::Running && lifecycle::route(cached, it) == Route::Judge
        });
        let (machine, cluster, around) = futures::join!(
            adapter.get_machine(api, &cached.key),
            adapter.get_cluster(api, &cached.cluster),
            OptionFuture::from(
                expected
                    .as_ref()
                    .map(|it| adapter.surroundings(api, cached, it))
            ),
        );
        let (machine, cluster) = (machine?, cluster?);
        let Some(machine) = machine.filter(|it| it.uid == cached.uid) else {
            return Ok(None);
        };
        let is_watched = |cluster: &Cluster| {
            (self.settings.watch_filter.as_ref())
                .is_none_or(|value| cluster.labels.get(WATCH_FILTER_LABEL) == Some(value))
        };
        match cluster {
            // With no Cluster there are no witnesses to ask, and no label that could opt out.
            None if machine.stage > Stage::Running => self.opt_out(&machine).await,
            None => Ok(None),
            Some(cluster) if !is_watched(&cluster) => Ok(None),
            Some(cluster) if machine.stage == Stage::Running => {
                self.protect(&machine, &cluster).await
            }
            Some(cluster) => match lifecycle::route(&machine, &cluster) {
                Route::Pause => self.pause(&machine).await,
                Route::OptOut => self.opt_out(&machine).await,
                Route::RemovePacingHook => {
                    self.unhook(&machine).await?;
                    Ok(Some(Duration::ZERO))
                }
                Route::Judge => {
                    let is_same = machine == *cached && expected.as_deref() == Some(&cluster);
                    Box::pin(self.judge(&machine, &cluster, around.filter(|_| is_same))).await
                }
            },
        }
    }

    /// Puts the hook on a running Machine, ahead of its deletion, and pins which VM it is.
    async fn protect(&self, machine: &Machine, cluster: &Cluster) -> Requeue {
        if machine.paused || cluster.paused {
            return Ok(None);
        }
        let (mode, hook) = (lifecycle::mode(machine, cluster), self.hook());
        let hooks = lifecycle::wanted_hooks(machine, cluster, &hook);
        let pin = || {
            (self.workloads.of(cluster).zip(machine.node.as_ref()))
                .filter(|_| mode != Mode::Off)
                .and_then(|(it, node)| it.cached_node(machine, node).pin(machine, it.uid()))
        };
        let (api, mut stored, mut retry) = (&self.background, machine.clone(), None);
        if !writes::hook_changes(machine, &hooks).is_empty() || pin().is_some() {
            // The pin is worked out again after the wait, since the Node may be known by then.
            let _permit = self.protecting.acquire().await;
            let mut pin = pin();
            if let Some(unproven) = &pin
                && !self.is_cluster_proven(cluster, &unproven.cluster_uid).await
            {
                (pin, retry) = (None, Some(RECHECK));
            }
            stored = (self.adapter.set_hooks(api, machine, &hooks, pin.as_ref())).await?;
            self.machines.wrote(&machine.key, machine, stored.clone());
        }
        if stored.hooks != machine.hooks {
            let (hooked, paced) = (stored.is_hooked(), stored.is_paced());
            tracing::info!(mode = mode.as_str(), hooked, paced, "hook changed");
        }
        if retry.is_some() || mode == Mode::Off || machine.cloud_scope.is_some() {
            return Ok(retry);
        }
        match self.clouds.find_scope(&stored, cluster).await {
            Pinning::Found(scope) => {
                writes::pin_scope(self.adapter, api, &stored, &scope).await?;
                self.clouds.forget(&machine.key);
                Ok(None)
            }
            Pinning::Retry(after) => Ok(Some(after)),
            Pinning::NotAsked => Ok(None),
        }
    }

    /// Observes a deleting Machine, plans and applies. `around` is read unless it is given.
    async fn judge(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        around: Option<Surroundings>,
    ) -> Requeue {
        let is_own = self.departures.has_working_copy(machine);
        let mut record = self.departures.load_or_begin(machine).await?;
        if machine.is_hooked()
            && !is_own
            && let Some(wait) = lifecycle::wait_for_release(&record.status, clock::now())
        {
            return Ok(Some(wait));
        }
        match (&machine.deletion_id, record.annotation(DELETION_ANNOTATION)) {
            (Some(id), None) => record.annotate(DELETION_ANNOTATION, id.clone()),
            // The mirror has yet to show that an earlier deletion was called off.
            (Some(id), Some(recorded)) if id != recorded => return Ok(Some(RECHECK)),
            _ => {}
        }
        if !machine.is_hooked() && record.status.hooked {
            if !record.status.was_overridden_early() {
                self.conclude(&mut record, false).await?;
            }
            // The Machine's controller may go on waiting for a long time, so the record goes on too.
            if !record.status.was_overridden_early() {
                return Ok(None);
            }
        } else if !machine.is_hooked() && record.status.outcome.is_some() {
            self.departures.flush(&machine.key, &machine.uid).await?;
            return Ok(None);
        }
        let Some(workload) = self.workloads.of(cluster) else {
            // The Cluster's watch has yet to deliver what the live read showed.
            return Ok(Some(RECHECK));
        };
        let around = match around {
            Some(around) => around,
            None => self.adapter.surroundings(&self.api, machine, cluster).await,
        };
        let observing = self.observe_own_cluster(machine, cluster, around, workload, &mut record);
        let (workload, observed, next_look) = Box::pin(observing).await;
        // An earlier leader's release may have landed meanwhile, and its record must then stand.
        let is_being_released = machine.is_hooked() && record.status.outcome.is_some();
        if (is_being_released || observed.may_postdate_vm(machine))
            && self.has_moved_on(machine).await?
        {
            return Ok(Some(Duration::ZERO));
        }
        self.metrics.count_silences(&observed.said);
        if let Some(node) = &machine.node {
            record.spec.node.clone_from(node);
        }

        let (times, before) = (self.times(&mut record), record.clone());
        let input = Input {
            machine,
            cluster,
            observed: &observed,
            departure: &before.status,
            lost: (before.lost.as_deref()).map(|field| LostEvidence {
                departure: &before.key,
                field,
            }),
            conditions: self.adapter.condition_target(),
            timeouts: self.settings.timeouts(),
            times,
        };
        let applier = Applier::new(self, &workload, machine.clone(), record);
        let Next::Review(review_at) = Box::pin(applier.run(&input)).await? else {
            return Ok(None);
        };
        // Machines that were deleted together must not come due together.
        let mut recheck = RECHECK.max(self.recheck_spread().mul_f64(0.5 + fastrand::f64()));
        if observed.is_watched_hold(cluster, &before.status) {
            recheck = recheck.max(self.departures.unchanged_for(machine).min(SLOW_RECHECK));
        }
        let review = review_at.map(|at| at.since(clock::now()));
        let look = next_look.map(|at| at - Instant::now());
        Ok([review, look, Some(recheck)].into_iter().flatten().min())
    }

    /// Whether it has lost its hook or reached a later stage since it was read.
    async fn has_moved_on(&self, machine: &Machine) -> Result<bool, k8s::Error> {
        let current = self.adapter.get_machine(&self.api, &machine.key).await?;
        Ok(current.is_none_or(|it| {
            it.uid != machine.uid
                || it.stage > machine.stage
                || it.is_hooked() != machine.is_hooked()
        }))
    }

    async fn pause(&self, machine: &Machine) -> Requeue {
        let found = self.departures.load(&machine.key, &machine.uid).await?;
        if let Some(mut record) = found.filter(|record| !record.status.is_over()) {
            let (Times { now, step, .. }, mut status) =
                (self.times(&mut record), record.status.clone());
            status.step_clocks(step, now);
            status.pause(now);
            self.departures.save(&mut record, status).await?;
        }
        Ok(Some(RECHECK * 6))
    }

    async fn opt_out(&self, machine: &Machine) -> Requeue {
        let found = self.departures.load(&machine.key, &machine.uid).await?;
        let mut open = found.filter(|record| !record.status.is_over());
        if let Some(record) = &mut open {
            let mut status = record.status.clone();
            status.end(Ending::OptedOut, clock::now());
            self.departures.save(record, status).await?;
        }
        self.unhook(machine).await?;
        if let Some(record) = &mut open {
            self.conclude(record, false).await?;
        }
        Ok(None)
    }

    pub(super) fn hook(&self) -> String {
        self.adapter.hook(&self.settings.hooks)
    }

    pub(super) async fn unhook(&self, machine: &Machine) -> Result<Machine, k8s::Error> {
        self.adapter.set_hooks(&self.api, machine, &[], None).await
    }

    /// Reads the clock, and notes on the record that its next status allows for every step so far.
    /// That note is saved with the status, so a write that is lost or repeated moves the clocks once.
    fn times(&self, record: &mut Stored) -> Times {
        let reading = clock::read();
        let start = self.role.active_since().unwrap_or(reading);
        let (run, stepped) = (format!("{}/", start.now.millis()), reading.stepped);
        let allowed_for = (record.annotation(STEPPED_ANNOTATION))
            .and_then(|note| note.strip_prefix(&run)?.parse().ok())
            .unwrap_or(start.stepped);
        if stepped != allowed_for {
            record.annotate(STEPPED_ANNOTATION, format!("{run}{stepped}"));
        }
        Times {
            now: reading.now,
            started: start.now.moved(stepped - start.stepped),
            step: stepped - allowed_for,
        }
    }

    /// How far apart one Machine's rechecks must be on average.
    pub(super) fn recheck_spread(&self) -> Duration {
        let deletions = u32::try_from(self.departures.working()).unwrap_or(u32::MAX);
        Duration::from_secs(1) / RECHECKS_PER_SECOND * deletions
    }
}
