//! A simulated host that acts out a plan: its kubelet, its pods, its attacher and its agent.

mod twists;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    agent::Agent,
    guest::LEAKER,
    oracle::Truth,
    plan::{AgentFate, FOR_GOOD, Leaker, NodeFate, Plan, PodKind, Twist},
    report::Kind,
    storage::Volume,
};
use crate::{
    host::wait::wait_until,
    kubernetes::{
        Object,
        api::{is_deleting, items, unless_gone},
        kinds::POD,
    },
    node::Node,
    world::World,
};

const POD_NUDGE: Duration = Duration::from_secs(3);

pub struct Host<'a> {
    pub node: Option<Node>,
    pub truth: watch::Sender<Truth>,
    /// The operator has put everything right.
    pub mended: bool,
    pub played: BTreeSet<Kind>,
    /// The number of the swap that it has asked for.
    swap: Option<usize>,
    world: &'a World,
    plan: &'a Plan,
    volumes: Vec<Volume>,
    pods: Vec<(PodKind, Object)>,
    agent: Option<Agent>,
    rescanned: Arc<AtomicBool>,
}

impl<'a> Host<'a> {
    /// Registers its Node and starts its agent, where the plan has them.
    pub fn boot(world: &'a World, name: &str, plan: &'a Plan) -> Result<Self> {
        let no_node = plan.node == NodeFate::NeverJoined;
        let mut host = Self {
            node: (!no_node).then(|| world.register_node(name)).transpose()?,
            truth: watch::Sender::new(Truth {
                no_node,
                windows: plan.node == NodeFate::Windows,
                wait_excluded: plan.wait_excluded,
                ..Truth::default()
            }),
            mended: false,
            played: BTreeSet::new(),
            swap: None,
            world,
            plan,
            volumes: Vec::new(),
            pods: Vec::new(),
            agent: None,
            rescanned: Arc::default(),
        };
        if plan.node == NodeFate::Windows {
            host.report(&json!({ "nodeInfo": { "operatingSystem": "windows" } }))?;
        }
        host.start_agent(plan.agent)?;
        Ok(host)
    }

    fn start_agent(&mut self, fate: AgentFate) -> Result<()> {
        let Some(node) = self.node.as_ref().filter(|_| fate != AgentFate::Silent) else {
            return Ok(());
        };
        let (truth, rescanned) = (self.truth.subscribe(), self.rescanned.clone());
        self.agent = Some(Agent::start(self.world, node, fate, truth, rescanned)?);
        let heard = matches!(fate, AgentFate::Sound | AgentFate::DiesAfterTestifying);
        self.truth.send_modify(|truth| truth.guest_heard = heard);
        Ok(())
    }

    /// Whether the agent has answered a rescan request that found nothing left.
    pub fn was_rescanned(&self) -> bool {
        self.rescanned.load(Ordering::Acquire)
    }

    /// Runs the plan's pods, and returns once their volumes are attached and mounted.
    /// `daemon_set` is an owner reference for the pods that need one.
    pub fn run_pods(&mut self, daemon_set: &Value) -> Result<()> {
        let Some(node) = &self.node else {
            return Ok(());
        };
        for (index, plan) in self.plan.volumes.iter().enumerate() {
            let name = format!("{}-data-{index}", node.name());
            let mut volume = Volume::provision(self.world, node.name(), name, *plan)?;
            volume.on_cue = self.plan.twist == Some(Twist::DeathBeforeHook);
            self.volumes.push(volume);
        }
        for (kind, metadata) in [
            (PodKind::Evicted, json!({})),
            (
                PodKind::DaemonSet,
                json!({ "ownerReferences": [daemon_set] }),
            ),
            (
                PodKind::SkipLabel,
                json!({ "labels": { "cluster.x-k8s.io/drain": "skip" } }),
            ),
        ] {
            let claims: Vec<_> = (self.volumes.iter().filter(|v| v.plan.pod == kind))
                .map(|volume| &volume.truth.claim)
                .map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }))
                .collect();
            if !claims.is_empty() {
                let name = format!("{}-{kind:?}", node.name()).to_lowercase();
                let pod = (self.world.workload.api).watched(POD, &self.world.namespace, &name)?;
                let containers = json!([{ "name": "app", "image": "app" }]);
                let spec =
                    json!({ "nodeName": node.name(), "containers": containers, "volumes": claims });
                pod.create(json!({ "metadata": metadata, "spec": spec }))?;
                self.pods.push((kind, pod));
            }
        }
        let mut nudged = Instant::now();
        wait_until("the volumes to be attached", || {
            // If the controller sees a pod before its volumes, it looks again only after minutes.
            if nudged.elapsed() > POD_NUDGE {
                self.pods.iter().try_for_each(|(_, pod)| pod.nudge())?;
                nudged = Instant::now();
            }
            let mut all = true;
            for volume in &mut self.volumes {
                all &= volume.try_mount()?;
            }
            let disks = self.volumes.iter().filter(|v| v.truth.disk).count();
            Ok(all && items(&node.object.seen()["status"]["volumesAttached"]).len() == disks)
        })?;
        self.publish();
        self.rescanned.store(false, Ordering::Release);
        self.report_volumes_in_use()
    }

    /// Takes the Node down, if that is the plan.
    pub fn meet_fate(&self) -> Result<()> {
        let down = || self.truth.send_modify(|truth| truth.node_down = true);
        match (self.plan.node, &self.node) {
            (NodeFate::Unreachable, _) => {
                down();
                self.report_ready("Unknown")
            }
            (NodeFate::Removed, Some(node)) => {
                down();
                (self.truth).send_modify(|truth| truth.node_gone_unheard = true);
                node.object.delete()
            }
            _ => Ok(()),
        }
    }

    /// One pass of kubelet and the attacher. Returns whether anything changed.
    pub fn advance(&mut self) -> Result<bool> {
        let kubelet_runs = self.mended || !self.truth.borrow().node_down;
        let evicted = |(_, pod): &mut (PodKind, Object)| {
            kubelet_runs && (is_deleting(&pod.seen()) || pod.is_gone())
        };
        let ended: Vec<_> = self.pods.extract_if(.., evicted).collect();
        let mut words = Vec::new();
        for volume in &mut self.volumes {
            if ended.iter().any(|(kind, _)| *kind == volume.plan.pod) {
                volume.unmount();
            }
            words.push(volume.advance(self.mended));
        }
        let changed = self.publish();
        self.note_kinds();
        for (volume, word) in self.volumes.iter().zip(words) {
            word.map_or(Ok(()), |word| volume.tell(word))?;
        }
        for (_, pod) in ended {
            self.report_volumes_in_use()?;
            pod.delete()?;
            pod.forget();
        }
        Ok(changed)
    }

    /// Tells the host that its Machine is held as `InUseInGuest` at the hook stage.
    pub fn note_accusation(&mut self, message: &str) {
        let lasting = |volume: &Volume| {
            volume.plan.leak == FOR_GOOD
                && volume.truth.in_use()
                && !volume.truth.mounted
                && message.contains(&volume.truth.claim)
        };
        let dies = self.plan.agent == AgentFate::DiesAfterTestifying && !self.mended;
        if dies && self.volumes.iter().any(lasting) {
            self.agent = None;
        }
    }

    /// Tells the host what its Machine's condition says, at any stage.
    pub fn note_leaks(&mut self, message: &str) {
        for volume in self
            .volumes
            .iter_mut()
            .filter(|it| it.plan.leaker == Leaker::Process)
        {
            let names = |line: &str| line.contains(LEAKER) && line.contains(&volume.truth.claim);
            volume.truth.leak_named |= !volume.truth.mounted && message.lines().any(names);
        }
    }

    /// Does what an operator would: ends leaks, and repairs attachers, kubelet and the agent.
    pub fn mend(&mut self) -> Result<()> {
        self.mended = true;
        if self.plan.node == NodeFate::Unreachable {
            self.report_ready("True")?;
        }
        if self.played.contains(&Kind::NodeDeleted) {
            self.register_again()?;
        }
        if self.plan.node != NodeFate::Windows {
            self.start_agent(AgentFate::Sound)?;
        }
        self.pods.iter().try_for_each(|(_, pod)| pod.delete())
    }

    /// Ends the agent and removes the pods and volumes. The truth stays as it was.
    pub fn scrap(&mut self) -> Result<()> {
        self.agent = None;
        for (_, pod) in &self.pods {
            pod.delete()?;
            pod.forget();
        }
        if !self.pods.is_empty() {
            self.report(&json!({ "volumesInUse": [] }))?;
        }
        if let Some(node) = &self.node {
            node.agent_pod.delete()?;
        }
        self.remove_namesake()?;
        self.volumes.iter().try_for_each(Volume::remove)
    }

    fn publish(&self) -> bool {
        let volumes: Vec<_> = self.volumes.iter().map(|v| v.truth.clone()).collect();
        self.truth.send_if_modified(|truth| {
            let before = std::mem::replace(&mut truth.volumes, volumes);
            before != truth.volumes
        })
    }

    fn report_volumes_in_use(&self) -> Result<()> {
        let mounted = self.volumes.iter().filter(|volume| volume.truth.mounted);
        let names: Vec<_> = mounted.filter_map(Volume::unique_name).collect();
        self.report(&json!({ "volumesInUse": names }))
    }

    fn report_ready(&self, status: &str) -> Result<()> {
        self.report(&json!({ "conditions": [{ "type": "Ready", "status": status }] }))
    }

    fn report(&self, status: &Value) -> Result<()> {
        (self.node.iter()).try_for_each(|node| unless_gone(node.object.patch_status(status)))
    }
}
