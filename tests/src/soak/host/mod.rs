//! A simulated host that acts out a plan: its kubelet, its pods, its attacher and its agent.

mod knowledge;
mod pods;
mod twists;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Soak,
    agent::Agent,
    oracle::{Cloud, Truth, stuck},
    plan::{AgentFate, CloudFate, NodeFate, Plan, PodKind, Setup},
    platform::{self, Vm},
    report::Kind,
    storage::Volume,
};
use crate::{
    host::lock,
    kubernetes::{
        Object,
        api::{is_deleting, unless_gone},
    },
    node::Node,
};

pub struct Host<'a> {
    pub node: Option<Node>,
    pub truth: watch::Sender<Truth>,
    /// The operator has put everything right.
    pub mended: bool,
    pub played: BTreeSet<Kind>,
    pub stuck: stuck::Record,
    /// When the last pod that a drain evicts was as good as gone.
    pub drained_at: Option<Timestamp>,
    /// The number of the swap that it has asked for.
    swap: Option<usize>,
    /// When it rebooted, until the Node shows that.
    booting_since: Option<Instant>,
    /// The VolumeAttachment that its first volume has on another node.
    elsewhere: Option<Object>,
    advanced: Instant,
    soak: &'a Soak<'a>,
    plan: &'a Plan,
    volumes: Vec<Volume>,
    pods: Vec<(PodKind, Object)>,
    agent: Option<Agent>,
    /// What the cloud knows of it, if it has one.
    vm: Option<Arc<Mutex<Vm>>>,
}

impl<'a> Host<'a> {
    /// Registers its Node and starts its agent, where the plan has them.
    pub fn boot(soak: &'a Soak<'a>, cluster: &str, name: &str, plan: &'a Plan) -> Result<Self> {
        let (world, no_node) = (soak.world, plan.node == NodeFate::NeverJoined);
        let in_cloud = (plan.cloud != CloudFate::Absent)
            .then(|| format!("{}://{}/{name}", platform::SCHEME, world.namespace));
        let vm = in_cloud.as_ref().map(|it| soak.platform.create(it));
        let node = (!no_node).then(|| world.register_node_as(name, in_cloud.as_deref()));
        let node = node.transpose()?;
        let truth = watch::Sender::new(Truth {
            no_node,
            windows: plan.node == NodeFate::Windows,
            wait_excluded: plan.wait_excluded,
            ..Truth::default()
        });
        let dials_for = (soak.options.setup == Setup::Dial).then_some(cluster);
        let agent =
            (node.as_ref()).map(|node| Agent::install(world, node, dials_for, truth.subscribe()));
        let host = Self {
            agent: agent.transpose()?,
            node,
            truth,
            mended: false,
            played: BTreeSet::new(),
            stuck: stuck::Record::default(),
            drained_at: None,
            swap: None,
            booting_since: None,
            elsewhere: None,
            advanced: Instant::now(),
            soak,
            plan,
            volumes: Vec::new(),
            pods: Vec::new(),
            vm,
        };
        if plan.node == NodeFate::Windows {
            host.report(&json!({ "nodeInfo": { "operatingSystem": "windows" } }))?;
        }
        host.start_agent(plan.agent);
        Ok(host)
    }

    fn start_agent(&self, fate: AgentFate) {
        let Some(agent) = &self.agent else { return };
        agent.restart(fate);
        self.truth.send_modify(|truth| {
            truth.guest_heard = matches!(fate, AgentFate::Sound | AgentFate::DiesAfterTestifying);
            truth.guest_partial = matches!(fate, AgentFate::Deaf | AgentFate::Blind);
        });
    }

    /// What it has said stands.
    fn stop_agent(&self) {
        self.agent
            .iter()
            .for_each(|it| it.restart(AgentFate::Silent));
    }

    /// Whether the agent has answered a rescan request that found nothing left.
    pub fn was_rescanned(&self) -> bool {
        self.agent.as_ref().is_some_and(Agent::was_rescanned)
    }

    /// A tunnel that is open outlasts the Node's deletion, but no other can be opened.
    pub fn may_lose_its_tunnel(&self) -> bool {
        self.soak.options.setup != Setup::Dial && self.played.contains(&Kind::NodeDeleted)
    }

    fn set_cloud(&self, fate: CloudFate, known_as: Cloud) {
        if let Some(vm) = &self.vm {
            self.truth.send_modify(|truth| truth.cloud = known_as);
            lock(vm).meet(fate);
        }
    }

    /// Takes the Node down and upsets the cloud, if that is the plan.
    pub fn meet_fate(&self) -> Result<()> {
        let known_as = match self.plan.cloud {
            CloudFate::Errs => Cloud::Erratic,
            CloudFate::Down => Cloud::Down,
            _ => Cloud::Answers,
        };
        self.set_cloud(self.plan.cloud, known_as);
        self.agent.iter().for_each(Agent::forget_rescans);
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
        self.note_stuck();
        self.finish_booting()?;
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
            words.push(volume.advance());
            volume.truth.was_idle |= volume.has_been_unmounted() && volume.truth.is_idle();
        }
        let changed = self.publish();
        self.note_kinds();
        if self.is_drained() {
            self.drained_at.get_or_insert_with(Timestamp::now);
        }
        for (volume, word) in self.volumes.iter().zip(words) {
            word.map_or(Ok(()), |word| volume.tell(word))?;
        }
        for (_, pod) in ended {
            self.report_volumes_in_use()?;
            pod.delete()?;
            pod.forget();
        }
        self.attach_elsewhere()?;
        Ok(changed)
    }

    /// Does what an operator would: ends leaks, and repairs attachers, kubelet, the agent and the cloud.
    pub fn mend(&mut self) -> Result<()> {
        self.mended = true;
        self.volumes.iter_mut().for_each(|it| it.mended = true);
        if self.plan.cloud == CloudFate::Down || self.played.contains(&Kind::CloudLost) {
            self.set_cloud(CloudFate::Sound, Cloud::Erratic);
        }
        if self.plan.node == NodeFate::Unreachable {
            self.report_ready("True")?;
        }
        if self.played.contains(&Kind::NodeDeleted) {
            self.register_again()?;
        }
        if self.plan.node != NodeFate::Windows {
            self.start_agent(AgentFate::Sound);
        }
        self.pods.iter().try_for_each(|(_, pod)| pod.delete())
    }

    pub fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    /// Ends the agent and the VM. The truth stays as it was.
    pub fn power_off(&mut self) -> Result<()> {
        self.agent = None;
        let Some(node) = &self.node else {
            return Ok(());
        };
        self.soak.platform.destroy(&node.provider_id);
        node.agent_pod.delete()
    }

    /// The same, and removes the pods and volumes.
    pub fn scrap(&mut self) -> Result<()> {
        self.power_off()?;
        if let Some(vm) = &self.vm {
            self.played.append(&mut lock(vm).played);
        }
        for (_, pod) in &self.pods {
            pod.delete()?;
            pod.forget();
        }
        if !self.pods.is_empty() {
            self.report(&json!({ "volumesInUse": [] }))?;
        }
        self.elsewhere.iter().try_for_each(Object::delete)?;
        self.remove_namesake()?;
        self.volumes.iter().try_for_each(Volume::remove)
    }

    fn publish(&self) -> bool {
        let volumes: Vec<_> = self.volumes.iter().map(|v| v.truth.clone()).collect();
        self.vm.iter().for_each(|vm| lock(vm).record(&volumes));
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
        let now = format!("{:.0}", Timestamp::now());
        let ready = json!({ "type": "Ready", "status": status, "lastTransitionTime": now });
        self.report(&json!({ "conditions": [ready] }))
    }

    fn report(&self, status: &Value) -> Result<()> {
        (self.node.iter()).try_for_each(|node| unless_gone(node.object.patch_status(status)))
    }
}
