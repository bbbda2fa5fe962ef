//! Checking a Cluster's cloud credentials ahead of time, so that a mistake shows before a deletion.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use unmoor_core::model::{Finding, Key, Machine, Testimony, Wake};

use super::Engine;
use crate::{
    Lock,
    witnesses::cloud::{self, Coverage, Link},
};

const REREAD: Duration = Duration::from_secs(30);
const REREAD_WHILE_FAILING: Duration = Duration::from_secs(5);
/// Credentials that work are checked once. Those that fail are checked again this often.
const RECHECK: Duration = Duration::from_mins(1);

impl Engine {
    pub(super) async fn check_credentials(self: Arc<Self>, key: Key, link: Arc<Link>) {
        let mut checked: Option<(u64, Instant)> = None;
        let mut warned = None;
        while let Some(cluster) = self.clusters.get(&key) {
            let machines = self.machines.indexed(&Machine::cluster_index(&key));
            let mut own: Vec<&Machine> = machines.iter().map(Arc::as_ref).collect();
            own.retain(|it| !it.skip && !link.is_foreign(&it.provider_id));
            // In a Cluster that spans platforms, the credentials are for the one with a witness.
            let scheme = (own.iter().filter_map(|it| cloud::scheme(&it.provider_id)))
                .min_by_key(|scheme| (!link.knows(scheme), *scheme));
            own.retain(|it| scheme.is_some() && cloud::scheme(&it.provider_id) == scheme);
            let before = link.health.locked().clone();
            let health = match link.client(&cluster, scheme.unwrap_or("")).await {
                None => Testimony::new(Finding::NotAsked, ""),
                Some(Err(unknown)) => Testimony::unknown(unknown.cause),
                Some(Ok(open)) => {
                    let done = checked.is_some_and(|(generation, at)| {
                        generation == open.generation
                            && (before.finding == Finding::Clear || at.elapsed() < RECHECK)
                    });
                    if done {
                        before.clone()
                    } else {
                        checked = Some((open.generation, Instant::now()));
                        match open.prove(&own).await {
                            Ok(()) => Testimony::new(Finding::Clear, "the credentials work"),
                            Err(unknown) => Testimony::unknown(unknown.cause),
                        }
                    }
                }
            };
            let failing = health.finding == Finding::Unknown;
            if health != before {
                if before.finding == Finding::Unknown {
                    self.clouds.forget_failures(&machines);
                }
                link.health.locked().clone_from(&health);
                self.waker.wake(Wake::Cluster(key.clone()));
                if failing {
                    let note = format!("The cloud witness cannot be asked: {}", health.detail);
                    self.warn_cluster(&cluster, "CloudCredentialsInvalid", &note)
                        .await;
                }
            }
            let unseen = (self.cloud_coverage(&key)).and_then(|it| it.unseen.into_iter().next());
            if let Some((machine, cause)) = unseen.as_ref().filter(|_| unseen != warned) {
                let note = format!(
                    "The cloud witness cannot see the VM of Machine {machine}, whose deletion \
                     would wait out the doubt timeout: {cause}"
                );
                self.warn_cluster(&cluster, "CloudVMUnseen", &note).await;
            }
            warned = unseen;
            let pause = if failing {
                REREAD_WHILE_FAILING
            } else {
                REREAD
            };
            let _ = timeout(pause, link.changed.notified()).await;
        }
    }

    /// `None` if the Cluster has no cloud witness. Credentials that fail see no VM.
    pub fn cloud_coverage(&self, cluster: &Key) -> Option<Coverage> {
        let machines = self.machines.indexed(&Machine::cluster_index(cluster));
        let coverage = self.clouds.coverage(&machines);
        match self.cloud_health(cluster).finding {
            Finding::Clear => Some(coverage),
            Finding::Unknown => Some(Coverage {
                seen: 0,
                unseen: Vec::new(),
                ..coverage
            }),
            _ => None,
        }
    }

    pub fn cloud_health(&self, cluster: &Key) -> Testimony {
        match self.clouds.link(cluster) {
            Some(link) => link.health.locked().clone(),
            None => Testimony::new(Finding::NotAsked, ""),
        }
    }
}
