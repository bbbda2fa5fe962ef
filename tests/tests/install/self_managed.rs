//! A cluster that manages itself, where the release and the agent share a namespace. No pod runs.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    binaries::tool,
    host::{
        process::{Process, command},
        scratch,
        wait::wait_until,
    },
    kubernetes::{
        ControlPlane, install_cluster_api_crds,
        kinds::{self, CLUSTER, DAEMON_SET, SECRET},
    },
    unmoor::{
        MODE_LABEL,
        credentials::{AGENT, NAMESPACE},
    },
};

use crate::{
    helm::{COORDINATOR, helm},
    run,
};

#[test]
fn the_charts_agent_moves_into_the_releases_namespace() -> Result<()> {
    let dir = scratch::directory("self-managed")?;
    let plane = ControlPlane::start_bare("self-managed-plane", None)?;
    let api = &plane.api;
    install_cluster_api_crds(api)?;
    let mut controller = command(tool("capi")?);
    controller.arg("--kubeconfig").arg(&plane.kubeconfig_file);
    let controller = Process::start(controller, &dir.join("controller.log"))?;
    api.object(SECRET, "default", "own-kubeconfig")
        .create(json!({
            "metadata": { "labels": { "cluster.x-k8s.io/cluster-name": "own" } },
            "stringData": { "value": plane.kubeconfig },
        }))?;
    api.object(CLUSTER, "default", "own").create(json!({
        "metadata": { "labels": { MODE_LABEL: "enforce" } },
        "spec": { "controlPlaneEndpoint": { "host": "127.0.0.1", "port": 6443 } },
    }))?;

    let agents = api.watched(DAEMON_SET, NAMESPACE, AGENT)?;
    for (verb, tag) in [("install", "first"), ("upgrade", "second")] {
        let mut helm = helm()?;
        helm.env("HOME", &dir)
            .env("KUBECONFIG", &plane.kubeconfig_file);
        helm.args([verb, "unmoor", COORDINATOR, "--namespace", NAMESPACE]);
        helm.args(["--create-namespace", "--set=global.imageRegistry=localhost"]);
        run(helm.arg(format!("--set=agent.image.tag={tag}")))?;
        let image = format!("localhost/{AGENT}:{tag}");
        wait_until(&image, || {
            controller.check_running()?;
            Ok(agents.seen()["spec"]["template"]["spec"]["containers"][0]["image"] == image)
        })?;
        let namespace = api.object(kinds::NAMESPACE, "", NAMESPACE).get()?;
        let level = &namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
        assert_eq!(level, "privileged", "after the {verb}");
    }
    Ok(())
}
