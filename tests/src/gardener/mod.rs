//! One test's shoot: a namespace of the seed with Gardener's own machine controller, and a release
//! of the real chart. Its nodes and disks are those of the other suites.

mod machine;
mod seed;

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub use machine::Machine;

use crate::{
    host::{
        lock,
        process::{Process, log_tail},
        scratch,
        wait::wait_until,
    },
    kubernetes::{
        ControlPlane, Object,
        kinds::{DEPARTURE, EVENT, Kind, NAMESPACE, SECRET},
        spare_workload_cluster,
    },
    node::Node,
    unmoor::{MODE_LABEL, Release},
    world::{Remains, Timeline, Verdict},
};

pub const MACHINE: Kind = Kind::new("machine.sapcloud.io/v1alpha1", "Machine", "machines");
pub const WORKER: Kind = Kind::new("extensions.gardener.cloud/v1alpha1", "Worker", "workers");
const CLASS: Kind = Kind::new(MACHINE.api_version, "MachineClass", "machineclasses");
/// How the chart's admission policy starts its refusal.
pub const REFUSAL: &str = "Unmoor holds this Machine";
const TICK: Duration = Duration::from_millis(20);

/// Dropping it ends its processes and removes its disks. Its API objects stay, unused.
pub struct Shoot {
    /// Its namespace in the seed. Its pods have one of that name in `workload`.
    pub namespace: Object,
    pub seed: &'static ControlPlane,
    pub workload: &'static ControlPlane,
    pub dir: PathBuf,
    release: Option<Release>,
    controller: Process,
    timeline: Arc<Timeline>,
    machines: Arc<Mutex<Vec<Arc<Machine>>>>,
    failure: Arc<OnceLock<String>>,
    actor: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Shoot {
    /// A shoot with no Unmoor. No two tests share a `name`.
    pub fn unprotected(name: &str) -> Result<Self> {
        Self::on(seed::shared()?, name)
    }

    /// An opted-in shoot, with a release that watches only its namespace and has these values.
    pub fn protected(name: &str, values: &Value) -> Result<Self> {
        let narrow = json!({ "watchNamespace": name, "crd.install": false });
        Self::unprotected(name)?.protect(&[&narrow, values])
    }

    /// An opted-in shoot with a release for the whole seed. That would reach other tests, so here
    /// the workload cluster is the seed too. One for each process.
    pub fn on_its_own_seed(name: &str) -> Result<Self> {
        let plane = spare_workload_cluster()?;
        seed::install_machine_crds(&plane.api)?;
        Self::on(plane, name)?.protect(&[])
    }

    fn on(seed: &'static ControlPlane, name: &str) -> Result<Self> {
        let workload = spare_workload_cluster()?;
        let namespace = seed.api.object(NAMESPACE, "", name);
        namespace.create(json!({}))?;
        if !std::ptr::eq(seed, workload) {
            workload.api.object(NAMESPACE, "", name).create(json!({}))?;
        }
        let object = |kind, its_name| seed.api.object(kind, name, its_name);
        object(SECRET, "gardener-internal")
            .create(json!({ "stringData": { "kubeconfig": workload.kubeconfig } }))?;
        object(SECRET, "cloud").create(json!({ "stringData": { "userData": "none" } }))?;
        object(CLASS, "small").create(json!({
            "provider": "rig",
            "providerSpec": {},
            "secretRef": { "namespace": name, "name": "cloud" },
        }))?;

        let dir = scratch::directory(name)?;
        let vms = dir.join("vms");
        fs::create_dir(&vms)?;
        let mut shoot = Self {
            controller: seed::start_controller(seed, workload, name, &vms, &dir.join("mcm.log"))?,
            namespace,
            seed,
            workload,
            dir,
            release: None,
            timeline: Arc::default(),
            machines: Arc::default(),
            failure: Arc::default(),
            actor: None,
        };
        shoot.start_actor();
        Ok(shoot)
    }

    fn protect(mut self, values: &[&Value]) -> Result<Self> {
        let name = format!("{}-unmoor", self.name());
        let dialled = json!({
            "tunnel.enabled": false,
            "dial": { "enabled": true, "tls": { "secretName": "unused" } },
        });
        let values = [&[&dialled], values].concat();
        self.release = Some(Release::install(self.seed, &name, &self.dir, &values)?);
        let labels = json!({ MODE_LABEL: "enforce" });
        (self.namespace).patch(&json!({ "metadata": { "labels": labels } }))?;
        Ok(self)
    }

    fn start_actor(&mut self) {
        let (machines, failure) = (self.machines.clone(), self.failure.clone());
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let machines = lock(&machines).clone();
                if let Err(error) = machines.iter().try_for_each(|machine| machine.play()) {
                    failure.get_or_init(|| format!("the rig failed: {error:#}"));
                    return;
                }
            }
        });
        self.actor = Some((stop, thread));
    }

    pub fn name(&self) -> &str {
        &self.namespace.name
    }

    /// Panics if it is unprotected.
    pub fn release(&self) -> &Release {
        self.release.as_ref().expect("this shoot has no Unmoor")
    }

    /// A Node with no Machine, which exists only in the API. Its name gets a prefix.
    pub fn register_node(&self, name: &str) -> Result<Node> {
        let name = format!("{}-{name}", self.name());
        let (api, timeline) = (&self.workload.api, self.timeline.clone());
        let id = format!("rig:///region-a/{name}");
        Node::register(api, self.name(), &name, Some(&id), &self.dir, timeline)
    }

    /// A running Machine whose node can mount volumes and, with Unmoor, has a real agent.
    pub fn machine(&self, name: &str) -> Result<Arc<Machine>> {
        let node = self.register_node(name)?;
        node.boot()?;
        if let Some(release) = &self.release {
            node.start_agent(&release.coordinator, &format!("{0}/{0}", self.name()))?;
        }
        let name = node.name().to_owned();
        // As on AWS, the Machine's providerID names a region where the Node's names a zone.
        let provider_id = format!("rig:///region/{name}");
        self.create_machine(&name, Some(&provider_id), Some(node), "Running")
    }

    /// A Machine whose VM never joins the cluster.
    pub fn machine_without_node(&self, name: &str) -> Result<Arc<Machine>> {
        self.create_machine(name, Some(&format!("rig://{name}")), None, "Pending")
    }

    /// A Machine whose VM cannot be created.
    pub fn machine_without_vm(&self, name: &str) -> Result<Arc<Machine>> {
        self.create_machine(name, None, None, "CrashLoopBackOff")
    }

    /// Waits for the controller to bring it to `phase` and, with Unmoor, for the hook.
    fn create_machine(
        &self,
        name: &str,
        provider_id: Option<&str>,
        node: Option<Node>,
        phase: &str,
    ) -> Result<Arc<Machine>> {
        let vm = self.dir.join("vms").join(name);
        let written = provider_id.map(|id| fs::write(&vm, id)).transpose()?;
        let object = self.seed.api.watched(MACHINE, self.name(), name)?;
        object.create(json!({ "spec": { "class": { "kind": CLASS.name, "name": "small" } } }))?;
        let machine = Arc::new(Machine {
            object,
            node,
            vm: written.map(|()| vm),
            remains: OnceLock::new(),
        });
        lock(&self.machines).push(machine.clone());
        self.wait_until(&format!("Machine {name} to be {phase}"), || {
            Ok(machine.object.seen()["status"]["currentStatus"]["phase"] == phase)
        })?;
        if self.release.is_some() {
            self.wait_until("the hook to be placed", || Ok(machine.has_hook()))?;
        }
        Ok(machine)
    }

    /// Waits, failing at once if a server, an agent or the rig has failed.
    pub fn wait_until(&self, what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_until(what, || {
            if let Some(failure) = self.failure.get() {
                bail!("{failure}");
            }
            self.seed.check_running()?;
            self.workload.check_running()?;
            self.controller.check_running()?;
            (self.release.iter()).try_for_each(|it| it.coordinator.check_running())?;
            probe()
        })
    }

    /// Checks that it has a condition such as `False/InUseInGuest` on its Node, and that from now on
    /// the controller tries to move on, is refused by the policy, and leaves the VM.
    pub fn expect_held(&self, machine: &Machine, summary: &str) -> Result<Verdict> {
        let refusals = || {
            let log = self.controller.output();
            (log.lines())
                .filter(|line| line.contains(machine.name()) && line.contains(REFUSAL))
                .count()
        };
        let before = refusals();
        self.wait_until(&format!("a hold as {summary}"), || {
            let verdict = machine.verdict();
            ensure!(machine.has_vm(), "the VM was deleted at {verdict:?}");
            ensure!(machine.has_hook(), "it was released as {verdict:?}");
            Ok(verdict.summary() == summary && refusals() > before)
        })
        .with_context(|| format!("{:?}", machine.verdict()))?;
        Ok(machine.verdict())
    }

    /// Waits for its VM to be deleted, and returns what that still had.
    pub fn wait_vm_deleted<'a>(&self, machine: &'a Machine) -> Result<&'a Remains> {
        self.wait_until("the VM to be deleted", || {
            Ok(machine.remains.get().is_some())
        })?;
        machine.remains.get().context("no record of the VM")
    }

    /// Waits for a Departure of the Machine whose status `accept` likes, and returns that status.
    pub fn wait_departure(
        &self,
        machine: &Machine,
        accept: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let mut status = Value::Null;
        let waited = self.wait_until("the Departure", || {
            let mut all = self.seed.api.list(DEPARTURE, self.name())?.into_iter();
            let found = all.find(|it| it["spec"]["machine"] == machine.name());
            status = found.unwrap_or_default()["status"].take();
            Ok(accept(&status))
        });
        waited.with_context(|| format!("{status:#}"))?;
        Ok(status)
    }

    /// Waits for an Event about the Machine, such as `Warning` `NotDrained`.
    pub fn wait_event(&self, machine: &Machine, severity: &str, reason: &str) -> Result<()> {
        self.wait_until(&format!("a {severity} Event {reason}"), || {
            Ok(
                (self.seed.api.list(EVENT, self.name())?.iter()).any(|event| {
                    event["regarding"]["apiVersion"] == MACHINE.api_version
                        && event["regarding"]["name"] == machine.name()
                        && event["type"] == severity
                        && event["reason"] == reason
                }),
            )
        })
    }
}

impl Drop for Shoot {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.actor.take() {
            drop(stop);
            thread.join().ok();
        }
        // The test harness shows this only if the test failed.
        eprintln!("--- timeline\n{}", self.timeline.text());
        for log in ["mcm.log", "coordinator.log"] {
            eprintln!("{}", log_tail(&self.dir.join(log)));
        }
        for node in lock(&self.machines)
            .iter()
            .filter_map(|it| it.node.as_ref())
        {
            node.power_off();
        }
    }
}
