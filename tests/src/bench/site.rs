//! A real API server, and the Clusters, Machines and coordinators that a part puts on it.
//!
//! It is the management cluster and every workload cluster at once. No attach/detach controller
//! runs: the parts write VolumeAttachments themselves, so they know when each one goes.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{
    audit::{self, Audit},
    gauge::{PATIENCE, real},
};
use crate::{
    host::{
        process::Process,
        random_hex, scratch,
        wait::{wait_until, wait_within},
    },
    kubernetes::{
        Api, ControlPlane, Management, Object,
        api::condition,
        install_cluster_api_crds,
        kinds::{
            CLUSTER, INFRA_GROUP, INFRA_MACHINE, Kind, MACHINE, NAMESPACE, PERSISTENT_VOLUME,
            SECRET, SERVICE_ACCOUNT, VOLUME_ATTACHMENT,
        },
        management::{infra_machine_crd, unmoor_crds},
    },
    node::{DRIVER, Node, volume::attachment_name},
    unmoor::{Coordinator, MODE_LABEL, credentials},
    world::{self, CLUSTER_LABEL},
};

pub use crate::world::HOOK_STAGE;

/// The coordinator's ServiceAccount, whose requests the audit log keeps.
const ACCOUNT: &str = "unmoor-coordinator";
/// Each Cluster has this name, in a namespace of its own.
const CLUSTER_NAME: &str = "prod";
const ROLE_BINDING: Kind = Kind::new(
    "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding",
    "clusterrolebindings",
);
/// As many requests at once as the coordinator makes.
const LANES: usize = 32;

enum Servers {
    Alone(ControlPlane),
    WithClusterApi(Management),
}

pub struct Site {
    pub api: Api,
    pub audit: Audit,
    /// The coordinator's, for the management cluster and the workload clusters alike.
    pub kubeconfig: String,
    pub dir: PathBuf,
    servers: Servers,
}

impl Site {
    /// Without Cluster API's controllers, the site writes what they would in a Machine's status.
    pub fn start(name: &str, with_cluster_api: bool) -> Result<Self> {
        Self::with(name, with_cluster_api.then_some(Management::on))
    }

    pub fn with(
        name: &str,
        cluster_api: Option<fn(ControlPlane) -> Result<Management>>,
    ) -> Result<Self> {
        let dir = scratch::directory(name)?;
        let user = format!("system:serviceaccount:{}:{ACCOUNT}", credentials::NAMESPACE);
        let audit = Audit::prepare(&dir, &user)?;
        let plane = ControlPlane::start_servers(&dir, None, &audit::FLAGS)?;
        let api = plane.api.clone();
        credentials::install(&api)?;
        api.install_crds(&unmoor_crds()?)?;
        let kubeconfig = enrol(&plane, &user)?;
        fs::write(dir.join(ACCOUNT), &kubeconfig)?;
        let servers = if let Some(start) = cluster_api {
            Servers::WithClusterApi(start(plane)?)
        } else {
            install_cluster_api_crds(&api)?;
            api.install_crds(&infra_machine_crd())?;
            Servers::Alone(plane)
        };
        Ok(Self {
            api,
            audit,
            kubeconfig,
            dir,
            servers,
        })
    }

    /// The file that holds [`Self::kubeconfig`].
    pub fn kubeconfig_file(&self) -> PathBuf {
        self.dir.join(ACCOUNT)
    }

    pub fn check_running(&self) -> Result<()> {
        match &self.servers {
            Servers::Alone(plane) => plane.check_running(),
            Servers::WithClusterApi(management) => management.check_running(),
        }
    }

    /// A Cluster that has opted in, in a new namespace.
    pub fn cluster(&self, namespace: &str) -> Result<Cluster> {
        self.cluster_with(namespace, json!({ MODE_LABEL: "enforce" }))
    }

    /// Its Machines get these labels too.
    pub fn cluster_with(&self, namespace: &str, mut labels: Value) -> Result<Cluster> {
        let api = &self.api;
        labels[CLUSTER_LABEL] = CLUSTER_NAME.into();
        api.object(NAMESPACE, "", namespace).create(json!({}))?;
        let secret = api.object(SECRET, namespace, &format!("{CLUSTER_NAME}-kubeconfig"));
        secret.create(json!({
            "metadata": { "labels": labels },
            "type": "cluster.x-k8s.io/secret",
            "stringData": { "value": self.kubeconfig },
        }))?;
        let object = api.watched(CLUSTER, namespace, CLUSTER_NAME)?;
        object.create(json!({
            "metadata": { "labels": labels },
            "spec": { "controlPlaneEndpoint": { "host": "127.0.0.1", "port": 6443 } },
        }))?;
        let cluster = Cluster {
            api: api.clone(),
            namespace: namespace.into(),
            labels,
            logs: self.dir.clone(),
            has_controller: matches!(self.servers, Servers::WithClusterApi(_)),
        };
        if cluster.has_controller {
            // Without a control plane Machine, Cluster API skips drains and volume waits.
            let labels = json!({ "labels": { "cluster.x-k8s.io/control-plane": "" } });
            let machine = cluster.machine(&cluster.node("control-plane")?)?;
            machine.patch(&json!({ "metadata": labels }))?;
            wait_until("Cluster API to initialise the Cluster", || {
                Ok(condition(&object.seen(), "ControlPlaneInitialized")["status"] == "True")
            })?;
        }
        Ok(cluster)
    }

    /// Addresses and a certificate for a coordinator of this namespace or, if it is empty, of all.
    pub fn coordinator(&self, namespace: &str) -> Result<Coordinator> {
        let dir = self.dir.join(random_hex(8));
        fs::create_dir(&dir)?;
        Coordinator::new(&dir, &self.kubeconfig_file(), namespace)
    }

    /// Runs it as the chart does, with a Lease, and waits until it leads.
    pub fn lead<'a>(
        &self,
        coordinator: &'a Coordinator,
        lease: &str,
        flags: &[(&str, &str)],
    ) -> Result<Leader<'a>> {
        let mut command = coordinator.command(flags)?;
        command.arg("--leader-elect");
        command.arg(format!("--lease={}/{lease}", credentials::NAMESPACE));
        let log = self.dir.join(format!("coordinator-{lease}.log"));
        let leader = Leader {
            process: Process::start(command, &log)?,
            coordinator,
        };
        leader.wait_for("unmoor_leader", 1)?;
        Ok(leader)
    }
}

/// Makes the coordinator's ServiceAccount, and returns its kubeconfig.
fn enrol(plane: &ControlPlane, user: &str) -> Result<String> {
    let api = &plane.api;
    let account = api.object(SERVICE_ACCOUNT, credentials::NAMESPACE, ACCOUNT);
    account.create(json!({}))?;
    api.object(ROLE_BINDING, "", ACCOUNT).create(json!({
        "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "User", "name": user }],
    }))?;
    let mut request = account.post("token", &json!({ "spec": {} }))?;
    let mut kubeconfig: Value = serde_json::from_str(&plane.kubeconfig)?;
    kubeconfig["users"][0]["user"]["token"] = request["status"]["token"].take();
    Ok(kubeconfig.to_string())
}

/// A running coordinator. Dropping it kills it.
pub struct Leader<'a> {
    process: Process,
    coordinator: &'a Coordinator,
}

impl Leader<'_> {
    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    /// The sum of a metric's series.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let page = self.coordinator.http_get("/metrics")?;
        let series = (page.lines()).filter(|line| line.split(['{', ' ']).next() == Some(name));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok(values.fold(0.0, |sum, value| sum + value))
    }

    /// Waits until a metric's series add up to this.
    pub fn wait_for(&self, name: &str, count: usize) -> Result<()> {
        let mut last = None;
        let waited = wait_within(PATIENCE, &format!("{name} to be {count}"), || {
            self.process.check_running()?;
            last = self.metric(name).ok();
            Ok(last.filter(|value| (value - real(count)).abs() < 0.5))
        });
        waited.map(drop).with_context(|| format!("it was {last:?}"))
    }
}

pub struct Cluster {
    api: Api,
    pub namespace: String,
    labels: Value,
    logs: PathBuf,
    has_controller: bool,
}

impl Cluster {
    /// As agents give it.
    pub fn id(&self) -> String {
        format!("{}/{CLUSTER_NAME}", self.namespace)
    }

    /// A Node with an agent pod.
    pub fn node(&self, name: &str) -> Result<Node> {
        let (namespace, timeline) = (&self.namespace, Arc::default());
        let name = format!("{namespace}-{name}");
        Node::register(&self.api, namespace, &name, None, &self.logs, timeline)
    }

    /// The Node's Machine and InfraMachine, under the Node's name.
    pub fn machine(&self, node: &Node) -> Result<Object> {
        let (name, labels) = (node.name(), &self.labels);
        let infra = self.api.object(INFRA_MACHINE, &self.namespace, name);
        infra.create(json!({
            "metadata": { "labels": labels },
            "spec": { "providerID": node.provider_id },
            "status": { "initialization": { "provisioned": true } },
        }))?;
        let machine = self.api.object(MACHINE, &self.namespace, name);
        machine.create(json!({
            "metadata": { "labels": labels, "finalizers": ["machine.cluster.x-k8s.io"] },
            "spec": {
                "clusterName": CLUSTER_NAME,
                "providerID": node.provider_id,
                "bootstrap": { "dataSecretName": "none" },
                "infrastructureRef": { "apiGroup": INFRA_GROUP, "kind": INFRA_MACHINE.name, "name": name },
            },
        }))?;
        if !self.has_controller {
            machine.patch_status(&json!({ "phase": "Running", "nodeRef": { "name": name } }))?;
        }
        Ok(machine)
    }

    /// The Node's Machine or InfraMachine, with every version from now on.
    pub fn watched(&self, kind: Kind, node: &Node) -> Result<Object> {
        self.api.watched(kind, &self.namespace, node.name())
    }

    /// Creates a claimed PersistentVolume whose handle is its name.
    pub fn provision(&self, volume: &str) -> Result<()> {
        let object = self.api.object(PERSISTENT_VOLUME, "", volume);
        object.create(json!({ "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "16Mi" },
            "claimRef": { "kind": "PersistentVolumeClaim", "namespace": self.namespace, "name": volume },
            "csi": { "driver": DRIVER, "volumeHandle": volume, "fsType": "ext4" },
        }}))?;
        Ok(())
    }

    /// The volume's VolumeAttachment to a node, whether or not it exists.
    pub fn attachment(&self, volume: &str, node: &Node) -> Object {
        let name = attachment_name(volume, node.name());
        self.api.object(VOLUME_ATTACHMENT, "", &name)
    }

    pub fn attach(&self, volume: &str, node: &Node) -> Result<Object> {
        let attachment = self.attachment(volume, node);
        attachment.create(json!({ "spec": {
            "attacher": DRIVER,
            "nodeName": node.name(),
            "source": { "persistentVolumeName": volume },
        }}))?;
        attachment.patch_status(&json!({ "attached": true }))?;
        Ok(attachment)
    }
}

pub fn has_hook(machine: &Object) -> bool {
    world::has_hook(&machine.seen())
}

/// The step of the deletion that Cluster API is at.
pub fn step(machine: &Object) -> String {
    world::step(&machine.seen()).into()
}

/// Does the work for each index, many at once. The results are in no order.
pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let lane = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let results = indexes.take_while(|index| *index < count).map(&work);
        results.collect::<Result<Vec<_>>>()
    };
    thread::scope(|scope| {
        let lanes: Vec<_> = (0..LANES).map(|_| scope.spawn(lane)).collect();
        let mut all = Vec::new();
        for lane in lanes {
            all.extend(lane.join().map_err(|_| anyhow!("a thread panicked"))??);
        }
        Ok(all)
    })
}
