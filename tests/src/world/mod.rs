//! One test's own namespace, Cluster, Machines and coordinator on the shared control plane.

mod actors;
mod machine;
mod narrator;
mod provider;
mod timeline;

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use machine::{HOOK_STAGE, Machine, Verdict};
pub(crate) use machine::{VOLUME_WAIT, has_hook, step};
pub use provider::Remains;
pub use timeline::{Timeline, Voice, count, paint};

use self::actors::{Actors, Stage};
use crate::{
    host::{lock, process::log_tail, scratch},
    kubernetes::{
        Contract, ControlPlane, Management, Object,
        api::condition,
        kinds::{CLUSTER, INFRA_CLUSTER, INFRA_GROUP, NAMESPACE, SECRET},
        spare_workload_cluster,
    },
    node::{Attacher, Node},
    unmoor::{Coordinator, MODE_LABEL},
};

const CLUSTER_NAME: &str = "prod";
pub(crate) const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// How a [`World`] differs from the usual one.
pub struct Options<'a> {
    /// The Cluster's opt-in label.
    pub mode: Option<&'a str>,
    /// The coordinator's flags, or `None` to run neither it nor agents.
    pub coordinator: Option<&'a [(&'a str, &'a str)]>,
    /// Put Nodes, Pods and volumes on a second API server.
    pub separate_workload_cluster: bool,
    /// Which Cluster API release manages it.
    pub contract: Contract,
    /// Upstream's external-attacher in place of the simulated one. A suite's worlds must agree.
    pub real_attacher: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            mode: Some("enforce"),
            // No test should pass because doubt ran out, unless it asks for that.
            coordinator: Some(&[("--doubt-timeout", "1h")]),
            separate_workload_cluster: false,
            contract: Contract::V1beta2,
            real_attacher: false,
        }
    }
}

/// Dropping it ends its processes and removes its disks. Its API objects stay, unused.
pub struct World {
    pub namespace: String,
    pub cluster: Object,
    pub contract: Contract,
    pub management: &'static ControlPlane,
    pub workload: &'static ControlPlane,
    pub coordinator: Arc<Coordinator>,
    pub timeline: Arc<Timeline>,
    /// For its logs, and any files that the test needs.
    pub dir: PathBuf,
    runs_unmoor: bool,
    hooks_machines: bool,
    has_webhooks: bool,
    attacher: Option<&'static Attacher>,
    stage: Arc<Stage>,
    actors: Actors,
}

impl World {
    /// An opted-in Cluster with a coordinator. `name` is its namespace, so no two tests share one.
    pub fn new(name: &str) -> Result<Self> {
        Self::with(name, &Options::default())
    }

    pub fn with(name: &str, options: &Options) -> Result<Self> {
        static REAL_ATTACHER: OnceLock<bool> = OnceLock::new();
        ensure!(
            *REAL_ATTACHER.get_or_init(|| options.real_attacher) == options.real_attacher,
            "a suite's worlds share a cluster, so all must have the same `real_attacher`"
        );
        Self::on(Management::serving(options.contract)?, name, options)
    }

    /// The same, on a management cluster of the caller's.
    pub fn on(shared: &'static Management, name: &str, options: &Options) -> Result<Self> {
        let management = &shared.plane;
        let mut workload = management;
        if name != "default" {
            let namespace = management.api.object(NAMESPACE, "", name);
            namespace.create(json!({}))?;
        }
        if options.separate_workload_cluster {
            workload = spare_workload_cluster()?;
            workload.api.object(NAMESPACE, "", name).create(json!({}))?;
        }
        let dir = scratch::directory(name)?;
        let coordinator = Arc::new(Coordinator::new(&dir, &management.kubeconfig_file, name)?);
        let stage = Arc::new(Stage::new(shared, workload, coordinator.clone()));
        let world = Self {
            namespace: name.into(),
            cluster: (management.api).watched(
                options.contract.kind(CLUSTER),
                name,
                CLUSTER_NAME,
            )?,
            contract: options.contract,
            management,
            workload,
            coordinator,
            timeline: Arc::default(),
            dir,
            runs_unmoor: options.coordinator.is_some(),
            hooks_machines: options.coordinator.is_some() && options.mode == Some("enforce"),
            has_webhooks: shared.has_webhooks,
            attacher: (options.real_attacher.then(|| workload.attacher())).transpose()?,
            actors: Actors::start(&stage),
            stage,
        };
        let node = world.register_node("control-plane")?;
        world.create_cluster(&world.cluster, "control-plane", node, options.mode)?;
        if let Some(flags) = options.coordinator {
            world.coordinator.start(flags)?;
        }
        world.wait_until("Cluster API to initialise the Cluster", || {
            Ok(condition(&world.cluster.seen(), "ControlPlaneInitialized")["status"] == "True")
        })?;
        Ok(world)
    }

    /// Makes a Cluster of its workload cluster, with one control plane Machine on `node`.
    pub(crate) fn create_cluster(
        &self,
        cluster: &Object,
        control_plane: &str,
        node: Node,
        mode: Option<&str>,
    ) -> Result<()> {
        let name = &cluster.name;
        let secret = format!("{name}-kubeconfig");
        self.management
            .api
            .object(SECRET, &self.namespace, &secret)
            .create(json!({
                "metadata": { "labels": { CLUSTER_LABEL: name } },
                "type": "cluster.x-k8s.io/secret",
                "stringData": { "value": self.workload.kubeconfig },
            }))?;
        let mut spec = json!({ "controlPlaneEndpoint": { "host": "127.0.0.1", "port": 6443 } });
        if self.has_webhooks {
            let api = &self.management.api;
            api.object(INFRA_CLUSTER, &self.namespace, name)
                .create(json!({ "status": self.contract.provisioned() }))?;
            spec["infrastructureRef"] =
                json!({ "apiGroup": INFRA_GROUP, "kind": INFRA_CLUSTER.name, "name": name });
        }
        cluster.create(json!({
            "metadata": { "labels": mode.map(|mode| json!({ MODE_LABEL: mode })) },
            "spec": spec,
        }))?;
        // Without a control plane Machine, Cluster API silently skips drains and volume waits.
        Machine::create(self, control_plane, Some(node), |machine| {
            machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = "".into();
            machine["metadata"]["labels"][CLUSTER_LABEL] = name.as_str().into();
            machine["spec"]["clusterName"] = name.as_str().into();
        })?;
        Ok(())
    }

    /// `NAMESPACE/NAME` of the Cluster, as agents give it.
    pub fn cluster_id(&self) -> String {
        format!("{}/{CLUSTER_NAME}", self.namespace)
    }

    /// A Node that exists only in the API. Nodes are cluster-wide, so its name gets a prefix.
    pub fn register_node(&self, name: &str) -> Result<Node> {
        self.register_node_as(name, None)
    }

    /// The same, with a real platform's providerID in place of the rig's.
    pub fn register_node_as(&self, name: &str, provider_id: Option<&str>) -> Result<Node> {
        let name = format!("{}-{name}", self.namespace);
        let mut node = Node::register(
            &self.workload.api,
            &self.namespace,
            &name,
            provider_id,
            &self.dir,
            self.timeline.clone(),
        )?;
        if let Some(attacher) = self.attacher {
            node.use_attacher(attacher)?;
        }
        Ok(node)
    }

    /// A running Machine whose node can mount volumes and has a real agent.
    pub fn machine(&self, name: &str) -> Result<Arc<Machine>> {
        let node = self.register_node(name)?;
        node.boot()?;
        if self.runs_unmoor {
            node.start_agent(&self.coordinator, &self.cluster_id())?;
        }
        self.machine_with(name, Some(node), |_| {})
    }

    /// A running Machine whose Node exists only in the API, for scripted agents.
    pub fn machine_without_agent(&self, name: &str) -> Result<Arc<Machine>> {
        self.machine_with(name, Some(self.register_node(name)?), |_| {})
    }

    /// Any Machine, with a chance to edit it first. Waits for Cluster API to take it up and, where
    /// one is due, for the hook.
    pub fn machine_with(
        &self,
        name: &str,
        node: Option<Node>,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Arc<Machine>> {
        let machine = Machine::create(self, name, node, edit)?;
        machine.wait_provisioned()?;
        if self.hooks_machines {
            self.wait_until("the hook to be placed", || Ok(machine.has_hook()))?;
        }
        Ok(machine)
    }

    /// Gives a Machine that a MachineSet has made its VM, and waits for Cluster API to take that up.
    pub fn provision(&self, name: &str, node: Node) -> Result<Arc<Machine>> {
        let machine = Machine::provision(self, name, node)?;
        machine.wait_provisioned()?;
        Ok(machine)
    }

    /// Waits, failing at once if a server, an agent or one of the rig's actors has failed.
    pub fn wait_until(&self, what: &str, probe: impl FnMut() -> Result<bool>) -> Result<()> {
        self.stage.wait_until(what, probe)
    }

    /// The timeline and the end of each log.
    pub fn post_mortem(&self) -> String {
        let files = fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        let logs = files.filter(|path| path.extension().is_some_and(|e| e == "log"));
        let tails: Vec<_> = logs.map(|log| log_tail(&log)).collect();
        format!(
            "--- timeline\n{}\n{}",
            self.timeline.text(),
            tails.join("\n")
        )
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.actors.stop();
        if !self.timeline.was_shown() {
            // The test harness shows this only if the test failed.
            eprintln!("{}", self.post_mortem());
        }
        self.timeline.hide();
        self.coordinator.kill();
        let machines = std::mem::take(&mut *lock(&self.stage.machines));
        for node in machines.iter().filter_map(|machine| machine.node.as_ref()) {
            node.power_off();
        }
    }
}
