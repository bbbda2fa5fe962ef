//! A real Helm release. There is no kubelet, so the rig runs its pods' programs, with their
//! arguments and their ServiceAccounts' tokens.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    binaries::{built, tool},
    host::{
        process::{Process, command},
        wait::{wait_for, wait_until},
    },
    kubernetes::{
        ControlPlane, Object,
        api::{items, text},
        kinds::{DEPLOYMENT, Kind, SERVICE_ACCOUNT},
    },
    unmoor::Coordinator,
};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/unmoor");
const JOB: Kind = Kind::new("batch/v1", "Job", "jobs");
/// The chart's values for these flags make sense only in a pod.
const POD_FLAGS: [&str; 6] = [
    "--lease",
    "--listen",
    "--metrics-listen",
    "--query-listen",
    "--tls-cert",
    "--tls-key",
];

pub struct Release {
    /// Also its namespace.
    pub name: String,
    pub coordinator: Coordinator,
    plane: &'static ControlPlane,
    dir: PathBuf,
}

impl Release {
    /// Installs the chart and starts the coordinator. Each key of `values` may be a dotted path.
    pub fn install(
        plane: &'static ControlPlane,
        name: &str,
        dir: &Path,
        values: &[&Value],
    ) -> Result<Self> {
        Self::install_from(None, plane, name, dir, values)
    }

    /// The same, with the chart and the debug build of another checkout, until [`Self::upgrade`].
    pub fn install_from(
        checkout: Option<&Path>,
        plane: &'static ControlPlane,
        name: &str,
        dir: &Path,
        values: &[&Value],
    ) -> Result<Self> {
        let release = Self {
            name: name.into(),
            coordinator: Coordinator::new(dir, &dir.join("coordinator.kubeconfig"), "")?,
            plane,
            dir: dir.into(),
        };
        let always = json!({
            "global.imageRegistry": "localhost",
            // No test should pass because doubt ran out.
            "doubtTimeout": "1h",
        });
        let mut helm = release.helm("install")?;
        helm.arg(checkout.map_or_else(|| CHART.into(), |it| it.join("deploy/helm/unmoor")));
        helm.arg("--create-namespace");
        succeed(helm.args(settings(&[&[&always], values].concat())))?;
        let program = checkout.map(|it| it.join("target/debug/unmoor-coordinator"));
        release.coordinator.use_program(program);
        release.start_coordinator()?;
        Ok(release)
    }

    /// Runs `helm upgrade` with these values changed, and starts the coordinator anew.
    pub fn upgrade(&self, values: &Value) -> Result<()> {
        let mut helm = self.helm("upgrade")?;
        helm.args([CHART, "--reset-then-reuse-values"]);
        succeed(helm.args(settings(&[values])))?;
        self.coordinator.use_program(None);
        self.start_coordinator()
    }

    fn helm(&self, verb: &str) -> Result<Command> {
        let mut helm = command(tool("helm")?);
        helm.env("HOME", &self.dir)
            .env("KUBECONFIG", &self.plane.kubeconfig_file);
        helm.args([verb, &self.name, "--namespace", &self.name]);
        Ok(helm)
    }

    fn object(&self, kind: Kind, suffix: &str) -> Object {
        let name = format!("{}-{suffix}", self.name);
        self.plane.api.object(kind, &self.name, &name)
    }

    /// Writes `NAME.kubeconfig` for a workload's ServiceAccount, and returns that and its arguments.
    fn prepare(&self, workload: &Value, name: &str) -> Result<(PathBuf, Vec<String>)> {
        let pod = &workload["spec"]["template"]["spec"];
        let account = text(&pod["serviceAccountName"]);
        let account = self.plane.api.object(SERVICE_ACCOUNT, &self.name, account);
        let mut config: Value = serde_json::from_str(&self.plane.kubeconfig)?;
        config["users"][0]["user"]["token"] =
            account.post("token", &json!({}))?["status"]["token"].take();
        let file = self.dir.join(format!("{name}.kubeconfig"));
        fs::write(&file, config.to_string())?;
        let arguments = items(&pod["containers"][0]["args"]).iter();
        Ok((file, arguments.map(|word| text(word).into()).collect()))
    }

    /// Starts the coordinator, killing any earlier run.
    pub fn start_coordinator(&self) -> Result<()> {
        let deployment = self.object(DEPLOYMENT, "coordinator").get()?;
        let (_, arguments) = self.prepare(&deployment, "coordinator")?;
        let flags: Vec<_> = (arguments.iter().filter_map(|word| word.split_once('=')))
            .filter(|(flag, _)| !POD_FLAGS.contains(flag))
            .collect();
        self.coordinator.start(&flags)
    }

    /// Runs `helm uninstall` and its Job, and returns what the Job printed.
    pub fn uninstall(&self) -> Result<String> {
        let helm = Process::start(self.helm("uninstall")?, &self.dir.join("helm.log"))?;
        let job = self.object(JOB, "disarm");
        let created = wait_for("the uninstall Job", || {
            helm.check_running()?;
            Ok(job.get().ok())
        })?;
        // The Job waits for the coordinator's pods to go, and this process stands for them.
        self.coordinator.kill();
        let (kubeconfig, arguments) = self.prepare(&created, "disarm")?;
        let mut disarm = command(built("kubectl-unmoor")?);
        let printed = succeed(disarm.env("KUBECONFIG", kubeconfig).args(arguments))?;
        let deployment = self.object(DEPLOYMENT, "coordinator").get()?;
        ensure!(
            deployment["spec"]["replicas"] == 0,
            "the Job did not stop the coordinator: {printed}"
        );

        let time = &created["metadata"]["creationTimestamp"];
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|it| json!({ "type": it, "status": "True" }));
        job.patch_status(&json!({
            "startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions,
        }))?;
        wait_until("Helm to finish", || Ok(helm.exit_status().is_some()))?;
        let succeeded = helm.exit_status().is_some_and(|status| status.success());
        ensure!(succeeded, "{}", helm.output());
        Ok(printed)
    }
}

fn settings(values: &[&Value]) -> Vec<String> {
    let pairs = values.iter().filter_map(|it| it.as_object()).flatten();
    pairs
        .map(|(name, value)| format!("--set-json={name}={value}"))
        .collect()
}

/// All that a command printed. If it fails, so does this.
fn succeed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{command:?}: {printed}");
    Ok(printed)
}
