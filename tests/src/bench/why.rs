//! `kubectl unmoor why` in a cluster of real agents that only tunnels reach, beside `kubectl get pod`.

use std::{
    env,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    Scale,
    audit::count,
    gauge::{median, real},
    idle,
    port_forward::PortForward,
    report::Report,
    site::Site,
    storage::Mounted,
};
use crate::{
    binaries::{built, tool},
    host::{process::command, wait::wait_until},
    kubernetes::kinds::{POD, SERVICE_ACCOUNT},
};

const NODES: u32 = 100;
const RUNS: usize = 15;

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("why", false)?;
    let (cluster, coordinator) = (site.cluster("why")?, site.coordinator("")?);
    // The disk must outlive the nodes.
    let (volume, mut nodes);
    nodes = Vec::new();
    for index in 0..scale.of(NODES).max(2) {
        let node = cluster.node(&index.to_string())?;
        node.boot()?;
        let kubelet = PortForward::start(&node, &coordinator.certificate)?;
        node.start_agent_with(&["--tunnel-listen", &kubelet.agent.to_string()])?;
        nodes.push((node, kubelet));
    }

    // A cluster with no PersistentVolume is not swept.
    cluster.provision("unused")?;
    let leader = site.lead(&coordinator, "why", &[("--tunnel", "true")])?;
    leader.wait_for("unmoor_cluster_up", 1)?;
    let swept: Vec<_> = nodes.iter().map(|(node, _)| node).collect();
    idle::swept(&site, &swept, &mut report.full)?;

    // The pod waits on the second node for a volume that the first has mounted.
    let (old, new) = (&nodes[0].0, &nodes[1].0);
    let guest = old.guest()?;
    volume = Mounted::new(&guest, &guest.loops)?;
    cluster.provision(&volume.name)?;
    cluster.attach(&volume.name, old)?;
    old.wait_journalled(&[&volume.name])?;
    let pod = site.api.object(POD, &cluster.namespace, "db");
    site.api
        .object(SERVICE_ACCOUNT, &cluster.namespace, "default")
        .create(json!({}))?;
    pod.create(json!({ "spec": {
        "nodeName": new.name(),
        "containers": [{ "name": "db", "image": "db" }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": volume.name } }],
    }}))?;

    let (kubectl, plugin) = (tool("kubectl")?, built("kubectl-unmoor")?);
    let mut folders = vec![plugin.parent().context("no folder")?.to_owned()];
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let path = env::join_paths(folders)?;
    let run = |words: &str, expected: &[&str]| {
        let mut kubectl = command(&kubectl);
        kubectl
            .args(words.split(' '))
            .args(["-n", &cluster.namespace]);
        kubectl.env("PATH", &path).env("HOME", &site.dir);
        kubectl.env("KUBECONFIG", site.kubeconfig_file());
        kubectl.env(
            "UNMOOR_QUERY_ADDRESS",
            coordinator.query_address.to_string(),
        );
        let began = Instant::now();
        let output = kubectl.output()?;
        let (took, text) = (began.elapsed(), String::from_utf8_lossy(&output.stdout));
        let is_right = output.status.success() && expected.iter().all(|it| text.contains(it));
        ensure!(is_right, "kubectl {words}: {output:?}");
        Ok(took)
    };
    let everyone = format!("Every node answered ({}).", nodes.len());
    let answer = [old.name(), &*everyone];
    let asked = format!("unmoor why pod/db --cluster {}", cluster.id());
    wait_until("every agent", || Ok(run(&asked, &answer).is_ok()))
        .or_else(|_| run(&asked, &answer).map(drop))?;

    let (mut get, mut alone, mut through): (Vec<Duration>, Vec<_>, Vec<_>) = Default::default();
    let mut requests = 0.0;
    for _ in 0..RUNS {
        get.push(run("get pod db", &["Pending"])?);
        alone.push(run("unmoor why pod/db", &answer)?);
        site.audit.skip()?;
        through.push(run(&asked, &answer)?);
        requests += count(&site.audit.take()?, |_| true);
    }
    let (get, alone, through) = (median(&get), median(&alone), median(&through));
    let figures = &mut report.full;
    figures.put("why_vs_get_pod", alone.max(through) / get);
    figures.put("why_ms.plugin_alone", alone);
    figures.put("why_ms.through_coordinator", through);
    figures.put("why_requests", requests / real(RUNS));
    figures.put("get_pod_ms", get);
    Ok(())
}
