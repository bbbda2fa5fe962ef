//! One task for each Machine that has work, so that none waits for another.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::Instrument;
use unmoor_core::model::{Key, NodeMatch, Stage};

use super::Engine;
use crate::{Lock, rate_limit::RateLimit};

const MIN_RETRY: Duration = Duration::from_millis(10);
const MAX_RETRY: Duration = Duration::from_secs(5);

/// A pass asks for a snapshot and a changed snapshot wakes a pass, so a restless node would spin.
const PASSES_PER_SECOND: u32 = 2;
const PASS_BURST: u32 = 50;
/// A deletion's steps and a node's volumes come one right after another, and only the last is worth
/// hurrying for.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// Cluster API enters the hook stage in two writes, and a pass that conflicts with the second is wasted.
const SECOND_WRITE: Duration = Duration::from_millis(50);
/// Every wait in a pass has its own limit. This is a backstop in case one does not.
const PASS_TIMEOUT: Duration = Duration::from_mins(15);

pub struct Queue {
    engine: Arc<Engine>,
    tasks: Mutex<HashMap<Key, Arc<Notify>>>,
}

impl Queue {
    pub fn new(engine: Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine,
            tasks: Mutex::default(),
        })
    }

    /// Ensures a pass that begins after this call.
    pub fn wake(self: &Arc<Self>, key: Key) {
        let mut tasks = self.tasks.locked();
        if let Some(woken) = tasks.get(&key) {
            woken.notify_one();
            return;
        }
        let woken = Arc::new(Notify::new());
        tasks.insert(key.clone(), woken.clone());
        let shutdown = self.engine.shutdown.clone();
        tokio::spawn(shutdown.run_until_cancelled_owned(self.clone().work(key, woken)));
    }

    async fn work(self: Arc<Self>, key: Key, woken: Arc<Notify>) {
        let mut retry = None;
        let mut rate_limit = RateLimit::new(PASSES_PER_SECOND, PASS_BURST);
        loop {
            let early = rate_limit.count(Instant::now());
            if !early.is_zero() {
                sleep(early).await;
            }
            self.gather_changes(&key, &woken).await;
            let next = if let Ok(next) = self.pass(&key, retry.is_some()).await {
                retry = None;
                next
            } else {
                retry = Some(retry.map_or(MIN_RETRY, |last: Duration| (last * 2).min(MAX_RETRY)));
                retry
            };
            drop(self.engine.passes.send(key.clone()));
            if let Some(delay) = next {
                let _ = timeout(delay, woken.notified()).await;
                continue;
            }
            let mut tasks = self.tasks.locked();
            if woken.notified().now_or_never().is_none() {
                tasks.remove(&key);
                return;
            }
        }
    }

    async fn gather_changes(&self, key: &Key, woken: &Notify) {
        let stage = || self.engine.machines.get(key).map(|it| it.stage);
        let (before, until) = (stage(), Instant::now() + DEBOUNCE);
        while self.can_wait(key) && timeout_at(until, woken.notified()).await.is_ok() {}
        if (before, stage()) == (Some(Stage::Draining), Some(Stage::Hook)) {
            sleep(SECOND_WRITE).await;
            // The pass that follows serves whatever came meanwhile.
            woken.notified().now_or_never();
        }
    }

    /// Whether a pass now could release nothing: in a hold while Kubernetes lists a volume, or before
    /// the hook stage while nothing shows one. Only the agent can say so, so this opens its tunnel.
    fn can_wait(&self, key: &Key) -> bool {
        let engine = &self.engine;
        let Some(machine) = engine.machines.get(key).filter(|it| it.is_hooked()) else {
            return false;
        };
        let (Some(workload), Some(node)) = (engine.workloads.get(&machine.cluster), &machine.node)
        else {
            return false;
        };
        if workload.lists_volumes(node) {
            return engine.departures.is_holding(&machine) && !machine.conditions.is_empty();
        }
        let node_match = workload.cached_node(&machine, node);
        let is_passing = machine.stage == Stage::Draining
            && !(machine.is_paced() || engine.adapter.judges_stage_by_pods())
            && matches!(node_match, NodeMatch::Own(_));
        // A Node or an agent can go at any moment, so the tunnel opens now, and no volume waits to be
        // recorded.
        is_passing && {
            engine.open_tunnel(&workload, node);
            let heard = workload.agents.witness(&machine, node, &node_match);
            !heard.is_ok_and(|(_, snapshot)| !snapshot.volumes.is_empty())
        }
    }

    /// In a task of its own, so that a panic costs one pass and does not strand the Machine.
    async fn pass(&self, key: &Key, retrying: bool) -> Result<Option<Duration>, ()> {
        let (engine, machine) = (self.engine.clone(), key.clone());
        let pass = async move {
            timeout(PASS_TIMEOUT, Box::pin(engine.reconcile(&machine, retrying))).await
        }
        .instrument(tracing::info_span!("reconcile", machine = %key));
        let cause = match tokio_util::task::AbortOnDropHandle::new(tokio::spawn(pass)).await {
            Ok(Ok(Ok(next))) => return Ok(next),
            Ok(Ok(Err(error))) if error.is_stale() => return Err(()),
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(late)) => late.to_string(),
            Err(panic) => panic.to_string(),
        };
        tracing::warn!(machine = %key, cause, "reconcile failed");
        self.engine.metrics.reconcile_errors.inc();
        Err(())
    }
}
