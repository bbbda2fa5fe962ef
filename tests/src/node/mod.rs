//! Nodes, and the parts of Kubernetes that the rig plays on them: kubelet and the CSI driver.

mod attacher;
pub(crate) mod guest;
pub(crate) mod kubelet;
pub(crate) mod volume;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use serde_json::json;
use unmoor_proto::v1::Snapshot;

pub use attacher::Attacher;
pub use guest::{Guest, Holder};
pub use volume::{Claim, Detach, Volume};

use crate::{
    host::{
        lock,
        process::{Process, command},
        uuid,
        wait::wait_until,
    },
    kubernetes::{
        Api, Object,
        kinds::{CSI_NODE, NODE},
    },
    unmoor::{
        Coordinator,
        credentials::{AGENT, AUDIENCE, AgentPod},
    },
    world::Timeline,
};

/// The rig's CSI driver.
pub const DRIVER: &str = "disk.rig.unmoor.dev";

/// A Ready Node with an agent pod. Until it is booted it exists only in the API, which is cheap.
pub struct Node {
    pub object: Object,
    pub provider_id: String,
    pub system_uuid: String,
    pub boot_id: String,
    pub agent_pod: AgentPod,
    api: Api,
    /// Where its pods and claims go.
    namespace: String,
    logs: PathBuf,
    timeline: Arc<Timeline>,
    /// Without one, the rig simulates it.
    attacher: Option<&'static Attacher>,
    agent: Mutex<Option<Process>>,
    guest: Mutex<Option<Arc<Guest>>>,
    pods: Mutex<Vec<kubelet::Pod>>,
    volumes: Mutex<Vec<Arc<Volume>>>,
}

impl Node {
    pub(crate) fn register(
        api: &Api,
        namespace: &str,
        name: &str,
        provider_id: Option<&str>,
        logs: &Path,
        timeline: Arc<Timeline>,
    ) -> Result<Self> {
        let provider_id = provider_id.map_or_else(|| format!("rig://{name}"), str::to_owned);
        let system_uuid = uuid();
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned();
        let object = api.watched(NODE, "", name)?;
        object.create(json!({
            "metadata": {
                "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true" },
                "labels": { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" },
            },
            "spec": { "providerID": provider_id },
            "status": {
                "conditions": [{ "type": "Ready", "status": "True", "reason": "KubeletReady" }],
                "nodeInfo": {
                    "systemUUID": system_uuid,
                    "machineID": system_uuid,
                    "bootID": boot_id,
                    "operatingSystem": "linux",
                },
            },
        }))?;
        Ok(Self {
            object,
            provider_id,
            system_uuid,
            boot_id,
            agent_pod: AgentPod::create(api, name, AGENT)?,
            api: api.clone(),
            namespace: namespace.into(),
            logs: logs.into(),
            timeline,
            attacher: None,
            agent: Mutex::default(),
            guest: Mutex::default(),
            pods: Mutex::default(),
            volumes: Mutex::default(),
        })
    }

    /// Leaves its VolumeAttachments to a real attacher, which needs the driver's name for the node.
    pub(crate) fn use_attacher(&mut self, attacher: &'static Attacher) -> Result<()> {
        let driver = json!({ "name": DRIVER, "nodeID": self.name() });
        let registration = self.api.object(CSI_NODE, "", self.name());
        registration.create(json!({ "spec": { "drivers": [driver] } }))?;
        self.attacher = Some(attacher);
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.object.name
    }

    fn log(&self, program: &str) -> PathBuf {
        self.logs.join(format!("{}-{program}.log", self.name()))
    }

    /// Gives it namespaces of its own, so that it can mount volumes and run an agent.
    pub fn boot(&self) -> Result<()> {
        *lock(&self.guest) = Some(Arc::new(Guest::boot(&self.system_uuid, &self.log("init"))?));
        Ok(())
    }

    /// Its namespaces.
    pub fn guest(&self) -> Result<Arc<Guest>> {
        lock(&self.guest)
            .clone()
            .with_context(|| format!("{} is not running", self.name()))
    }

    /// Ends its processes, and with them its mounts. Its disks stay attached.
    pub fn power_off(&self) {
        self.kill_agent();
        let mut pods = lock(&self.pods);
        pods.clear();
        lock(&self.guest).take();
    }

    /// Starts a real agent with a real token, killing any earlier one. `cluster` is
    /// `NAMESPACE/NAME`.
    pub fn start_agent(&self, coordinator: &Coordinator, cluster: &str) -> Result<()> {
        self.kill_agent();
        let guest = self.guest()?;
        let (ca_file, token_file) = ("/var/lib/rig/ca.crt", "/var/lib/rig/token");
        let token = self.agent_pod.token(AUDIENCE)?;
        guest.inside(|| {
            fs::write(ca_file, &coordinator.certificate.ca)?;
            Ok(fs::write(token_file, &token)?)
        })?;
        let target = ["--coordinator", &coordinator.url(), "--cluster", cluster];
        self.start_agent_with(
            &[target, ["--ca-file", ca_file, "--token-file", token_file]].concat(),
        )
    }

    /// Starts a real agent that reports as these flags say, killing any earlier one.
    pub fn start_agent_with(&self, flags: &[&str]) -> Result<()> {
        self.start_agent_program(Path::new(guest::AGENT_BINARY), flags)
    }

    /// The same, with another release's binary. A node cannot see the host's `/var/lib`.
    pub fn start_agent_program(&self, program: &Path, flags: &[&str]) -> Result<()> {
        self.kill_agent();
        let guest = self.guest()?;
        let mut agent = command(program);
        agent.arg("run").args(flags);
        agent.args([
            "--state-dir",
            guest::STATE_DIR,
            "--host-devices",
            &guest.loops.host_devices(),
        ]);
        *lock(&self.agent) = Some(guest.start(agent, &self.log("agent"))?);
        Ok(())
    }

    /// As the test process numbers it.
    pub fn agent_pid(&self) -> Option<nix::unistd::Pid> {
        lock(&self.agent).as_ref().map(Process::pid)
    }

    /// Ends the agent as a crash would.
    pub fn kill_agent(&self) {
        lock(&self.agent).take();
    }

    /// Waits until the agent, if one runs, has these volumes in its journal. A real pod lives far
    /// longer than a scan takes; a test's pod might be gone before the agent has looked.
    pub(crate) fn wait_journalled(&self, persistent_volumes: &[&String]) -> Result<()> {
        if lock(&self.agent).is_none() {
            return Ok(());
        }
        let guest = self.guest()?;
        wait_until("the agent to note the volumes", || {
            self.check_agent()?;
            let journal = guest.journal()?;
            Ok(persistent_volumes
                .iter()
                .all(|name| journal.contains(*name)))
        })
    }

    pub(crate) fn check_agent(&self) -> Result<()> {
        lock(&self.agent)
            .as_ref()
            .map_or(Ok(()), Process::check_running)
    }

    /// What its agent would report if it had no disks, for a scripted agent to build on.
    pub fn empty_snapshot(&self) -> Snapshot {
        Snapshot {
            agent_version: "scripted".into(),
            system_uuid: self.system_uuid.clone(),
            boot_id: self.boot_id.clone(),
            ..Snapshot::default()
        }
    }

    /// Every volume that a pod here has used.
    pub fn volumes(&self) -> Vec<Arc<Volume>> {
        lock(&self.volumes).clone()
    }

    /// Starts a process that keeps the volume mounted in a mount namespace of its own, as a
    /// container with a careless hostPath does. Kubelet's own unmount still succeeds.
    pub fn leak_mount(&self, volume: &Volume, process_name: &str) -> Result<Holder> {
        self.guest()?.hold(
            &volume.global_mount(),
            process_name,
            &self.log(process_name),
        )
    }
}
