//! A MachineDeployment whose Machines have real agents, which the coordinator reaches by tunnel.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use unmoor_tests::{
    bench::port_forward::PortForward,
    kubernetes::{
        Object,
        api::{is_deleting, text},
        kinds::{CLUSTER, DEPARTURE, INFRA_GROUP, INFRA_TEMPLATE, Kind, MACHINE},
    },
    node::{Detach, Holder, Node, Volume},
    world::{Machine, World},
};

use crate::site::Site;

const DEPLOYMENT: Kind = Kind::new(
    CLUSTER.api_version,
    "MachineDeployment",
    "machinedeployments",
);
pub const CULPRIT: &str = "backup-agent";

/// One release, with its default rights, serves every pool. Its doubt timeout is an hour.
fn site() -> Result<&'static Site> {
    static SHARED: OnceLock<Result<Site>> = OnceLock::new();
    let values = json!({ "allClusterNamespaces": true, "rbac.providerGroups": [INFRA_GROUP] });
    let site = SHARED.get_or_init(|| Site::start("pools", &values));
    site.as_ref().map_err(|error| anyhow!("{error:#}"))
}

pub struct Pool {
    pub world: World,
    pub deployment: Object,
    /// Every Machine that has had a VM, oldest first.
    pub machines: Vec<Arc<Machine>>,
    site: &'static Site,
    /// Another release's, in place of this checkout's.
    pub agent: Option<PathBuf>,
    enforced: bool,
    kubelets: Vec<PortForward>,
}

/// A volume that stays mounted on its node, while its driver reports it as detached.
pub struct Leak {
    pub volume: Arc<Volume>,
    holder: Holder,
}

impl Pool {
    /// Each Machine runs a pod with a volume.
    pub fn new(namespace: &str, mode: &str, replicas: usize) -> Result<Self> {
        Self::on(site()?, None, namespace, mode, replicas)
    }

    /// The same, on a site of the caller's and with the agent of its choice.
    pub fn on(
        site: &'static Site,
        agent: Option<PathBuf>,
        namespace: &str,
        mode: &str,
        replicas: usize,
    ) -> Result<Self> {
        let world = site.tenant(namespace, mode)?;
        let object = |kind, name| world.management.api.object(kind, namespace, name);
        object(INFRA_TEMPLATE, "vm").create(json!({ "spec": { "template": { "spec": {} } } }))?;
        let deployment = object(DEPLOYMENT, "workers");
        let vm = json!({ "apiGroup": INFRA_GROUP, "kind": INFRA_TEMPLATE.name, "name": "vm" });
        // The selector and the rolling strategy are the webhook's defaults.
        deployment.create(json!({ "spec": {
            "clusterName": "prod",
            "replicas": replicas,
            "selector": { "matchLabels": { "pool": "workers" } },
            "template": {
                "metadata": { "labels": { "pool": "workers" } },
                "spec": {
                    "clusterName": "prod",
                    "version": "v1.33.0",
                    "bootstrap": { "dataSecretName": "none" },
                    "infrastructureRef": vm,
                },
            },
        }}))?;
        let mut pool = Self {
            world,
            deployment,
            machines: Vec::new(),
            site,
            agent,
            enforced: mode == "enforce",
            kubelets: Vec::new(),
        };
        for index in 0..replicas {
            let machine = pool.provision()?;
            machine.node().run_pod(&format!("db{index}"), 1)?;
        }
        Ok(pool)
    }

    /// Those of its Machines that exist now.
    pub fn live(&self) -> Result<Vec<Value>> {
        let mut all = (self.world.management.api).list(MACHINE, &self.world.namespace)?;
        all.retain(|machine| machine["metadata"]["labels"]["pool"] == "workers");
        Ok(all)
    }

    /// Waits for Cluster API to want another Machine, and gives that a VM.
    pub fn provision(&mut self) -> Result<Arc<Machine>> {
        let mut name = None;
        self.world.wait_until("a new Machine", || {
            let live = self.live()?;
            let mut names = live.iter().map(|it| text(&it["metadata"]["name"]));
            let known = |name: &str| self.machines.iter().any(|it| it.name() == name);
            name = names.find(|name| !known(name)).map(String::from);
            Ok(name.is_some())
        })?;
        let name = name.context("no Machine")?;
        let node = self.world.register_node(&name)?;
        // A rollout goes on only once the new Machine is available, which takes all of these.
        let conditions = [
            ("Ready", "True"),
            ("DiskPressure", "False"),
            ("MemoryPressure", "False"),
            ("PIDPressure", "False"),
        ]
        .map(|(kind, status)| json!({ "type": kind, "status": status }));
        (node.object).patch_status(&json!({ "conditions": conditions }))?;
        node.boot()?;
        let kubelet = PortForward::start(&node, &self.world.coordinator.certificate)?;
        self.start_agent(&node, &kubelet)?;
        self.kubelets.push(kubelet);
        let machine = self.world.provision(&name, node)?;
        self.world.wait_until("Unmoor to take the Machine up", || {
            let pinned = &machine.object.seen()["metadata"]["annotations"]["unmoor.dev/identity"];
            Ok(!self.enforced || (machine.has_hook() && pinned.is_string()))
        })?;
        self.machines.push(machine.clone());
        Ok(machine)
    }

    fn start_agent(&self, node: &Node, kubelet: &PortForward) -> Result<()> {
        let flags = ["--tunnel-listen", &kubelet.agent.to_string()];
        match &self.agent {
            Some(program) => node.start_agent_program(program, &flags),
            None => node.start_agent_with(&flags),
        }
    }

    pub fn restart_agents(&self) -> Result<()> {
        let mut nodes = self.machines.iter().zip(&self.kubelets);
        nodes.try_for_each(|(machine, kubelet)| self.start_agent(machine.node(), kubelet))
    }

    /// Waits for Cluster API to start deleting one of these.
    pub fn victim(&self, among: &[Arc<Machine>]) -> Result<Arc<Machine>> {
        let find = || {
            let mut machines = among.iter();
            machines.find(|it| it.object.is_gone() || is_deleting(&it.object.seen()))
        };
        (self.world).wait_until("a deletion", || Ok(find().is_some()))?;
        find().cloned().context("no deletion")
    }

    /// The status of a Machine's Departure, once that has an outcome.
    pub fn record(&self, machine: &Machine) -> Result<Value> {
        let mut found = None;
        self.world.wait_until("the Departure to close", || {
            let all = (self.world.management.api).list(DEPARTURE, &self.world.namespace)?;
            found = all.into_iter().find(|it| {
                it["spec"]["machine"] == machine.name() && it["status"]["outcome"].is_object()
            });
            Ok(found.is_some())
        })?;
        Ok(found.context("no Departure")?["status"].take())
    }

    /// Checks that a deletion went unhindered in observe mode, and raised no alarm.
    pub fn expect_quiet(&self, machine: &Machine) -> Result<Value> {
        machine.wait_deleted()?;
        let record = self.record(machine)?;
        ensure!(record["wouldHold"].is_null(), "a false alarm: {record:#}");
        let events = machine.events()?;
        let alarm = (events.iter())
            .find(|it| it["reason"] == "WouldHaveHeld" || it["reason"] == "DeletionBlocked");
        ensure!(alarm.is_none(), "a false alarm: {alarm:#?}");
        Ok(record)
    }

    /// Checks that observe mode let a Machine go with its leak, and kept the culprit's name.
    pub fn expect_finding(&self, machine: &Machine, leak: &Leak) -> Result<()> {
        let remains = machine.wait_deleted()?;
        ensure!(remains.in_use == [&*leak.volume.claim], "{remains:?}");
        let record = self.record(machine)?;
        ensure!(
            record["wouldHold"] == "InUseInGuest" && record.to_string().contains(CULPRIT),
            "the finding was lost: {record:#}"
        );
        self.world.wait_until("a Warning", || {
            let mut events = machine.events()?.into_iter();
            Ok(events.any(|it| it["reason"] == "WouldHaveHeld"))
        })
    }

    /// Checks that just these Machines are left, and that the coordinator lacked no right.
    pub fn expect_left(&self, machines: &[&Arc<Machine>]) -> Result<()> {
        let live = self.live()?;
        let mut left: Vec<_> = live.iter().map(|it| &it["metadata"]["name"]).collect();
        left.retain(|name| machines.iter().all(|it| **name != it.name()));
        ensure!(left.is_empty(), "also left: {left:?}");
        for machine in machines {
            let seen = machine.object.get()?;
            ensure!(
                !is_deleting(&seen) && machine.has_hook() == self.enforced,
                "{seen:#}"
            );
        }
        let refusals = self.site.warnings("HTTP 403");
        ensure!(refusals.is_empty(), "{refusals:#?}");
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The test harness shows this only if the test failed.
        let log = self.site.release.coordinator.output();
        for line in log.lines().filter(|it| it.contains(&self.world.namespace)) {
            eprintln!("{line}");
        }
    }
}

impl Leak {
    pub fn on(machine: &Machine) -> Result<Self> {
        let volume = machine.volumes().remove(0);
        volume.on_detach(Detach::Lie);
        let holder = machine.node().leak_mount(&volume, CULPRIT)?;
        Ok(Self { volume, holder })
    }

    /// Checks that it holds the Machine, and that the Machine goes once it has ended.
    pub fn holds_until_ended(self, machine: &Machine) -> Result<()> {
        let verdict = machine.expect_held("False/InUseInGuest")?;
        ensure!(verdict.message.contains(CULPRIT), "{verdict:?}");
        self.end(machine)
    }

    /// Checks that the Machine goes, with nothing left on it.
    pub fn end(self, machine: &Machine) -> Result<()> {
        drop(self.holder);
        self.volume.finish_detach()?;
        machine.expect_released("True/Detached").map(drop)
    }
}
