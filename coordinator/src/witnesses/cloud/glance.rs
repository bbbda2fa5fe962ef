//! One look at a VM, to answer a question. It counts against the quotas, and leaves no trace in
//! what a verdict rests on.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use unmoor_core::model::{Cluster, Machine, platform::CloudReading};

use super::{
    Clouds,
    link::Client,
    look,
    poll::{Poll, QUOTA_LOW},
    witness::Unknown,
};

/// How long a question waits for a turn. Two in a row are closer than any account's rate allows.
const PATIENCE: Duration = Duration::from_secs(3);

impl Clouds {
    /// `volumes` are drivers and handles.
    pub async fn glance(
        &self,
        machine: &Machine,
        cluster: &Cluster,
        volumes: Vec<(String, String)>,
    ) -> CloudReading {
        let result = match self.client(machine, cluster).await {
            None => return CloudReading::NotAsked,
            Some(Err(unknown)) => Err(unknown),
            Some(Ok(client)) if self.gets_spare_turn(&client, machine).await => {
                look(&client, machine, volumes, false).await
            }
            Some(Ok(_)) => Err(Unknown::new(QUOTA_LOW)),
        };
        let pinned = machine.cloud_scope.as_ref().map(|pin| pin.scope.as_str());
        let mut poll = Poll::default();
        poll.take(result, pinned, Duration::ZERO, Instant::now());
        poll.reading
    }

    /// A question books no turn ahead, so that no deletion queues behind it.
    async fn gets_spare_turn(&self, client: &Client, machine: &Machine) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while let Err(free) = client.try_turn() {
            if free > deadline {
                return false;
            }
            sleep_until(free).await;
        }
        self.book_vm(client, machine).is_ok()
    }
}
