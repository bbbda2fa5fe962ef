//! Reading the three witnesses for one machine.
//!
//! At the hook stage the order is the guarantee: first the cloud, then live reads of the Node and
//! of every known VolumeAttachment, and only then a request for a new snapshot. No clocks are
//! compared.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, timeout};
use unmoor_core::{
    decide::evidence::{self, Sources, memory::Memory},
    model::{
        Cluster, Machine, NodeMatch, Pod, Testimony, View, Volume, Witnesses, drivers::RiskList,
        platform::CloudReading,
    },
};
use unmoor_proto::v1::Snapshot;

use crate::witnesses::{
    cloud::{Clouds, witness::Power},
    guest,
    workload::{self, Workload, attachment_names},
};

/// Each round can turn up something that the round before did not ask about.
const MAX_ROUNDS: usize = 3;
/// A long wait for the agent would let one failed read of Kubernetes pass for a long outage.
const RESCAN_IN_OUTAGE: Duration = Duration::from_secs(2);
/// How long a verdict waits for what would only improve its advice.
const ADVICE_TIMEOUT: Duration = Duration::from_secs(2);

/// What has been read about one machine so far.
pub struct NodeReader<'a> {
    /// The plugin has none of its own.
    clouds: Option<&'a Clouds>,
    risks: RiskList,
    workload: &'a Workload,
    machine: &'a Machine,
    node: &'a str,
    memory: Memory,
    pub view: View,
    pub cloud: CloudReading,
    /// When the cloud next wants asking.
    pub next_look: Option<Instant>,
    snapshot: Result<Arc<Snapshot>, Testimony>,
    unanswered: bool,
    pending: Vec<Pod>,
}

impl<'a> NodeReader<'a> {
    /// Opens with what the caches hold.
    pub fn open(
        clouds: Option<&'a Clouds>,
        risks: RiskList,
        workload: &'a Workload,
        machine: &'a Machine,
        node: &'a str,
        memory: Memory,
    ) -> Self {
        let view = workload.cached_view(machine, node);
        let witness = workload.agents.witness(machine, node, &view.node_match);
        Self {
            clouds,
            risks,
            workload,
            machine,
            node,
            memory,
            view,
            snapshot: witness.map(|(_, snapshot)| snapshot),
            unanswered: false,
            pending: Vec::new(),
            cloud: CloudReading::NotAsked,
            next_look: None,
        }
    }

    pub fn testimony(&self) -> (Witnesses, Vec<Volume>) {
        let snapshot = self.snapshot.as_deref().ok();
        let wanted = evidence::lookups(&self.view, snapshot, &self.cloud, &self.memory);
        evidence::testify(&Sources {
            view: &self.view,
            snapshot: self.snapshot.as_deref(),
            unanswered: self.unanswered,
            pending: &self.pending,
            cloud: &self.cloud,
            catalog: &self.workload.catalog(&wanted),
            risks: &self.risks,
            memory: &self.memory,
        })
    }

    /// Like [`Self::testimony`], and also finds the pods that wait for volumes which nobody is detaching.
    pub async fn testimony_with_advice(&mut self) -> (Witnesses, Vec<Volume>) {
        let (said, volumes) = self.testimony();
        let namespaces: BTreeSet<&str> = (volumes.iter().filter(|volume| volume.unattended))
            .filter_map(|volume| Some(volume.id.claim.split_once('/')?.0))
            .collect();
        let lists = namespaces.iter().map(|it| self.workload.pending_pods(it));
        let lists = timeout(ADVICE_TIMEOUT, futures::future::join_all(lists)).await;
        self.pending = lists.into_iter().flatten().flatten().flatten().collect();
        if self.pending.is_empty() {
            (said, volumes)
        } else {
            self.testimony()
        }
    }

    /// For a VM that is being deleted with no hook, and whose agent no longer answers: goes by that
    /// agent's last snapshot. Returns whether there is one.
    pub fn use_last_snapshot(&mut self) -> bool {
        let agents = &self.workload.agents;
        let ended = agents.last_snapshot(self.machine, self.node, &self.view.node_match);
        if let Some(last) = ended.filter(|_| self.snapshot.is_err()) {
            self.snapshot = Ok(last);
        }
        self.unanswered = false;
        self.snapshot.is_ok()
    }

    pub fn has_agent(&self) -> bool {
        self.snapshot.is_ok()
    }

    /// Whether a detach has failed or a volume has leaked.
    pub fn shows_fault(&self) -> bool {
        (self.view.attachments.iter()).any(|it| it.detach_error.is_some())
            || self.testimony().1.iter().any(|it| it.leaked)
    }

    fn known_attachments(&self) -> BTreeSet<String> {
        let mut names = attachment_names(&self.testimony().1, self.node);
        names.extend(self.mirrored_attachments());
        names
    }

    fn mirrored_attachments(&self) -> BTreeSet<String> {
        let cached = self.workload.cached_view(self.machine, self.node);
        cached.attachments.into_iter().map(|it| it.name).collect()
    }

    /// Whether the mirror has gained a VolumeAttachment that the live read did not find.
    fn has_missed_attachment(&self, mirrored_before: &BTreeSet<String>) -> bool {
        (self.mirrored_attachments().difference(mirrored_before))
            .any(|name| !self.view.attachments.iter().any(|it| it.name == *name))
    }

    /// `matters` says whether a decision would rest on these pods.
    pub async fn read_pods(&mut self, time_limit: Duration, matters: impl Fn(&[Pod]) -> bool) {
        if matches!(self.view.node_match, NodeMatch::OtherVm(_)) {
            self.view.pods_known = true;
            return;
        }
        let (workload, node) = (self.workload, self.node);
        let mounted = (self.snapshot.as_ref()).is_ok_and(|s| !s.volumes.is_empty());
        let plugins = async {
            if mounted {
                workload.node_plugins(node).await
            } else {
                None
            }
        };
        match timeout(
            time_limit,
            futures::future::join(workload.pods(node, matters), plugins),
        )
        .await
        {
            Ok((Ok(pods), plugins)) => {
                self.view.pods = pods;
                self.view.node_plugins = plugins;
                self.view.pods_known = true;
            }
            Ok((Err(cause), _)) => self.doubt(cause.to_string()),
            Err(_) => self.doubt(workload::Error::TimedOut.to_string()),
        }
    }

    pub fn doubt(&mut self, cause: String) {
        self.view.doubt.get_or_insert(cause);
    }

    /// A digest of what the guest and Kubernetes show, which changes when a disk may have moved.
    fn digest(&self) -> u64 {
        let mut digest = DefaultHasher::new();
        self.machine.stage.hash(&mut digest);
        self.view.node_match.down().hash(&mut digest);
        for attachment in &self.view.attachments {
            (&attachment.name, attachment.attached, attachment.deleting).hash(&mut digest);
        }
        if let Some(node) = self.view.own_node() {
            (&node.volumes_attached, &node.volumes_in_use).hash(&mut digest);
        }
        self.guest_digest().hash(&mut digest);
        digest.finish()
    }

    fn guest_digest(&self) -> u64 {
        let mut digest = DefaultHasher::new();
        for volume in self.snapshot.iter().flat_map(|snapshot| &snapshot.volumes) {
            (&volume.handle, &volume.disks, volume.state).hash(&mut digest);
        }
        digest.finish()
    }

    /// Returns the digest that the cloud's answer goes with.
    pub async fn ask_cloud(&mut self, cluster: &Cluster) -> u64 {
        let volumes = (self.testimony().1.into_iter()).map(|v| (v.id.driver, v.id.handle));
        let digest = self.digest();
        if let Some(clouds) = self.clouds {
            let read = clouds.read(self.machine, cluster, volumes.collect(), digest);
            (self.cloud, self.next_look) = read.await;
        }
        digest
    }

    /// Reads the cloud side live and then asks the guest. Returns whether the snapshot is fresh.
    pub async fn confirm(&mut self, cluster: &Cluster, reads: Duration, rescan: Duration) -> bool {
        let mut names = BTreeSet::new();
        for round in 1..=MAX_ROUNDS {
            let digest = self.ask_cloud(cluster).await;
            let guest = self.has_agent().then(|| self.guest_digest());
            let mirrored = self.mirrored_attachments();
            names.extend(self.known_attachments());
            let read = (self.workload).confirm(&mut self.view, self.machine, self.node, &names);
            if timeout(reads, read).await.is_err() {
                self.view.lose(workload::Error::TimedOut.to_string());
            }
            let limit = if self.view.doubt.is_some() {
                rescan.min(RESCAN_IN_OUTAGE)
            } else {
                rescan
            };
            let answered = self.rescan(limit).await;
            // The agent answered after the cloud was read, so the VM is running whatever that said.
            if answered && self.cloud.power() != Power::On {
                self.cloud = CloudReading::Unknown {
                    cause: "the platform says that the VM is off or gone, but its agent answers"
                        .into(),
                    drivers: self.cloud.drivers().to_vec(),
                };
            }
            let cloud_is_current = self.cloud == CloudReading::NotAsked || digest == self.digest();
            if !self.view.current {
                return answered;
            }
            if cloud_is_current
                && self.known_attachments().is_subset(&names)
                && !self.has_missed_attachment(&mirrored)
            {
                // A guest that has changed since the live read may have cleared only after a new
                // attach, so that the witnesses were never clear at the same time.
                let is_steady = guest == Some(self.guest_digest());
                if !answered || is_steady || round == MAX_ROUNDS {
                    return answered && is_steady;
                }
            }
        }
        self.doubt("the node's volumes keep changing".into());
        false
    }

    /// Returns whether the right agent answered.
    pub async fn rescan(&mut self, time_limit: Duration) -> bool {
        let (machine, node_match) = (self.machine, &self.view.node_match);
        self.unanswered = false;
        // The stream may have been cut while the cloud side was being read.
        let _ = timeout(time_limit, self.workload.agents.reconnected(self.node)).await;
        let (session, latest) = match self.workload.agents.witness(machine, self.node, node_match) {
            Ok(witness) => witness,
            Err(silence) => {
                self.snapshot = Err(silence);
                return false;
            }
        };
        let Ok(Some(answer)) = timeout(time_limit, session.rescan()).await else {
            self.snapshot = Ok(session.snapshot().unwrap_or(latest));
            self.unanswered = true;
            return false;
        };
        self.snapshot =
            guest::check_speaker(&session.speaker, &answer, machine, node_match).map(|()| answer);
        self.snapshot.is_ok()
    }
}
