//! Leader election on a Lease. Safety rests on each write's preconditions, so it only saves
//! duplicate work and keeps the count of a paced drain's turns in one process.
//!
//! Expiry is measured on this process's own monotonic clock.

use std::time::Duration;

use kube::api::DynamicObject;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use unmoor_core::{
    model::{Key, slim::decode},
    slim,
};

use super::{Api, Kind, clock};
use crate::k8s;

const LEASE_DURATION: Duration = Duration::from_secs(15);
/// Longer than the Lease on purpose. A slow leader that nobody has replaced does more good by going
/// on than by starting again, and two leaders do no harm. One that is cut off must still let its
/// agents go well within the doubt timeout.
const RENEW_DEADLINE: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_secs(2);

pub struct Lease {
    api: Api,
    key: Key,
    identity: String,
}

fn kind() -> Kind {
    Kind::new("coordination.k8s.io/v1", "Lease", "leases")
}

slim! {
    struct LeaseSpec {
        holder_identity: String,
    }
}

fn holder(lease: &DynamicObject) -> String {
    decode::<LeaseSpec>(&lease.data["spec"]).holder_identity
}

impl Lease {
    pub fn new(api: &Api, key: Key) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        Self {
            api: api.with_own_queue(1),
            key,
            identity: format!("{}_{:08x}", host.to_string_lossy(), fastrand::u32(..)),
        }
    }

    /// Waits for the Lease, telling `standing_by` who has it. Fails only if it can never be had.
    pub async fn acquire(&self, standing_by: impl Fn(&str)) -> Result<(), k8s::Error> {
        let mut seen = (None, Instant::now());
        loop {
            let attempt = async {
                let lease = self.api.get(&kind(), &self.key).await?;
                if let Some(lease) = &lease {
                    if seen.0 != lease.metadata.resource_version {
                        seen = (lease.metadata.resource_version.clone(), Instant::now());
                    }
                    let holder = holder(lease);
                    let taken = !holder.is_empty() && holder != self.identity;
                    if taken && seen.1.elapsed() < LEASE_DURATION {
                        standing_by(&holder);
                        return Ok(false);
                    }
                }
                self.write(lease, &self.identity).await.map(|()| true)
            };
            match attempt.await {
                Ok(true) => return Ok(()),
                Err(error) if error.is_refusal() => return Err(error),
                Err(error) if !error.is_stale() => tracing::warn!(%error, "cannot take the Lease"),
                _ => {}
            }
            sleep(POLL).await;
        }
    }

    /// Renews the Lease, and returns when it is lost.
    pub async fn keep(&self) {
        let mut renewed = Instant::now();
        loop {
            sleep(POLL).await;
            let began = Instant::now();
            match timeout_at(renewed + RENEW_DEADLINE, self.pass_to(&self.identity)).await {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(error)) if renewed.elapsed() < RENEW_DEADLINE => {
                    tracing::warn!(%error, "cannot renew the Lease");
                }
                _ => return,
            }
        }
    }

    /// Lets a standby take over without waiting for the expiry.
    pub async fn release(&self) {
        if let Ok(Err(error)) = timeout(POLL, self.pass_to("")).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// Returns false if the Lease is someone else's.
    async fn pass_to(&self, next: &str) -> Result<bool, k8s::Error> {
        match self.api.get(&kind(), &self.key).await? {
            Some(lease) if holder(&lease) != self.identity => Ok(false),
            lease => self.write(lease, next).await.map(|()| true),
        }
    }

    async fn write(&self, lease: Option<DynamicObject>, holder: &str) -> Result<(), k8s::Error> {
        let spec = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "renewTime": clock::now().with_micros(),
        });
        if let Some(lease) = lease {
            let body = json!({ "metadata": lease.metadata, "spec": spec });
            return self.api.replace(&kind(), body).await.map(drop);
        }
        let metadata = json!({ "namespace": self.key.namespace, "name": self.key.name });
        let body = json!({ "metadata": metadata, "spec": spec });
        self.api.create(&kind(), body).await.map(drop)
    }
}
