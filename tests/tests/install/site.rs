//! A cluster that manages itself: a control plane with Cluster API, and one real node.

use std::{
    env, fs,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};
use unmoor_tests::{
    binaries::{self, tool},
    host::{
        process::{Process, command},
        scratch,
        wait::wait_within,
    },
    kubernetes::{
        Api, ControlPlane, Management, Object, RealPods,
        api::condition,
        kinds::{CLUSTER, INFRA_GROUP, INFRA_MACHINE, MACHINE, NAMESPACE, NODE, SECRET},
    },
    vm::{Shell, Vm, debian},
};

use crate::{helm::helm, node, run};

/// Where the Cluster is.
pub const FLEET: &str = "fleet";
/// Where the coordinator is: apart from the agent, so that it can enforce the restricted Pod Security level.
pub const RELEASE: &str = "unmoor";
/// The API server, by the one name that works both here and, through an alias, in pods.
pub const API_NAME: &str = "api.rig.test";
pub const API_ADDRESS_IN_PODS: &str = "10.96.0.1";
/// Only a failing test waits this long. Everything on the node is emulated.
pub const PATIENCE: Duration = Duration::from_mins(15);
const ISOLATED: &str = "UNMOOR_RIG_ISOLATED";

/// Runs the calling test again, in a process with a network and a hosts file of its own. So the VM
/// reaches nothing but that process's loopback, where the API server can have port 443.
pub fn isolated(test: fn(&Site) -> Result<()>) -> Result<()> {
    if env::var_os(ISOLATED).is_some() {
        let site = Site::start()?;
        return test(&site).inspect_err(|_| site.post_mortem());
    }
    debian()?;
    let tools = "capi capi-crds csi etcd helm kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet";
    tools.split(' ').try_for_each(|name| tool(name).map(drop))?;
    let mut again = command("unshare");
    again.envs(env::vars_os()).env(ISOLATED, "1");
    again.args(["--net", "--mount"]).arg(env::current_exe()?);
    again
        .args(["--nocapture", "--quiet", "--exact"])
        .args(thread::current().name());
    let outcome = again.stderr(std::process::Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&outcome.stdout);
    ensure!(
        outcome.status.success() && report.contains("1 passed"),
        "{report}"
    );
    Ok(())
}

pub struct Site {
    pub api: Api,
    pub vm: Vm,
    dir: PathBuf,
    management: Management,
    scheduler: Process,
    began: Instant,
}

impl Site {
    fn start() -> Result<Self> {
        let (dir, began) = (scratch::directory("site")?, Instant::now());
        run(Command::new(debian()?.join("root/bin/busybox"))
            .args(["ip", "link", "set", "lo", "up"]))?;
        let hosts = dir.join("hosts");
        fs::write(
            &hosts,
            format!("127.0.0.1 localhost {API_NAME} {}\n", node::NAME),
        )?;
        mount(
            Some(&hosts),
            "/etc/hosts",
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?;

        let pods = RealPods {
            address: ([127, 0, 0, 1], 443).into(),
            names: &[API_NAME, API_ADDRESS_IN_PODS],
        };
        let plane = ControlPlane::start_bare("management", Some(&pods))?;
        let vm = node::boot(&plane.kubeconfig.replace("127.0.0.1", API_ADDRESS_IN_PODS))?;
        let mut scheduler = command(tool("kube-scheduler")?);
        scheduler.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
        scheduler.arg(&plane.kubeconfig_file);
        let site = Self {
            api: plane.api.clone(),
            vm,
            scheduler: Process::start(scheduler, &dir.join("kube-scheduler.log"))?,
            management: Management::on(plane)?,
            dir,
            began,
        };
        let node = site.api.watched(NODE, "", node::NAME)?;
        site.wait("the Node is Ready", || {
            Ok(condition(&node.seen(), "Ready")["status"] == "True")
        })?;
        site.create_cluster()?;
        site.wait("the images are on the node", || {
            Ok(site.vm.attempt("sleep 2; test -e /run/imported")?.0 == 0)
        })?;
        Ok(site)
    }

    fn create_cluster(&self) -> Result<()> {
        let labels = json!({ "cluster.x-k8s.io/cluster-name": "prod" });
        self.api.object(NAMESPACE, "", FLEET).create(json!({}))?;
        self.api.object(SECRET, FLEET, "prod-kubeconfig").create(json!({
            "metadata": { "labels": labels },
            "stringData": { "value": self.management.plane.kubeconfig.replace("127.0.0.1", API_NAME) },
        }))?;
        // Without a control plane Machine, Cluster API silently skips drains and volume waits.
        let node = json!({ "spec": { "providerID": "rig://control-plane" } });
        self.api.object(NODE, "", "control-plane").create(node)?;
        self.cluster().create(
            json!({ "spec": { "controlPlaneEndpoint": { "host": API_NAME, "port": 443 } } }),
        )?;
        for name in ["control-plane", node::NAME] {
            let mut labels = labels.clone();
            if name == "control-plane" {
                labels["cluster.x-k8s.io/control-plane"] = "".into();
            }
            self.api.object(INFRA_MACHINE, FLEET, name).create(json!({
                "metadata": { "finalizers": ["rig.unmoor.dev/vm"] },
                "spec": { "providerID": format!("rig://{name}") },
                "status": { "initialization": { "provisioned": true } },
            }))?;
            let infrastructure =
                json!({ "apiGroup": INFRA_GROUP, "kind": INFRA_MACHINE.name, "name": name });
            self.api.object(MACHINE, FLEET, name).create(json!({
                "metadata": { "labels": labels },
                "spec": { "clusterName": "prod", "bootstrap": { "dataSecretName": "none" }, "infrastructureRef": infrastructure },
            }))?;
        }
        Ok(())
    }

    pub fn cluster(&self) -> Object {
        self.api.object(CLUSTER, FLEET, "prod")
    }

    /// Waits until something is so, and tells of it.
    pub fn wait(&self, fact: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_within(PATIENCE, &format!("\"{fact}\""), || {
            self.management.check_running()?;
            self.scheduler.check_running()?;
            let found = probe()?;
            // The emulated node needs the processor more.
            thread::sleep(Duration::from_millis(if found { 0 } else { 400 }));
            Ok(found.then_some(()))
        })?;
        self.tell(fact);
        Ok(())
    }

    pub fn tell(&self, text: &str) {
        eprintln!("{:>5} s  {text}", self.began.elapsed().as_secs());
    }

    fn run(&self, mut client: Command, words: &str) -> Result<String> {
        client
            .env("HOME", &self.dir)
            .env("KUBECONFIG", &self.management.plane.kubeconfig_file);
        run(client.args(words.split_whitespace()))
    }

    pub fn kubectl(&self, words: &str) -> Result<String> {
        self.run(command(tool("kubectl")?), words)
    }

    pub fn plugin(&self, words: &str) -> Result<String> {
        self.run(command(binaries::built("kubectl-unmoor")?), words)
    }

    pub fn helm(&self, words: &str, values: &Value) -> Result<()> {
        let mut helm = helm()?;
        helm.args(words.split_whitespace())
            .args(crate::helm::set(values));
        self.run(helm, &format!("--wait --timeout={}s", PATIENCE.as_secs()))?;
        self.tell(&format!("helm {words}"));
        Ok(())
    }

    fn post_mortem(&self) {
        for part in [
            self.kubectl("get pods,machines,events --all-namespaces"),
            self.kubectl("get departures --all-namespaces --output=yaml"),
            self.vm
                .sh("tail -n 15 /var/log/*.log /var/log/pods/*/*/*.log | cut -c 1-400"),
        ] {
            eprintln!("{}", part.unwrap_or_else(|error| format!("{error:#}")));
        }
    }
}
