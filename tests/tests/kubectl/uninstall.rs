//! `disarm` with no coordinator: templates, agents, and the manual's plain `kubectl` commands.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    host::{free_address, scratch},
    kubernetes::{
        Api, ControlPlane, Object,
        api::{is_deleting, items, text},
        install_cluster_api_crds,
        kinds::{
            CLUSTER, DAEMON_SET, DEPLOYMENT, Kind, MACHINE, NAMESPACE, POD, SECRET, SERVICE_ACCOUNT,
        },
        spare_workload_cluster,
    },
    unmoor::{
        HOOK,
        credentials::{self, AGENT},
    },
    world::{Options, World},
};

use crate::plugin::{Plugin, documented};

pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/unmoor";
const MACHINE_DEPLOYMENT: Kind = Kind::new(
    MACHINE.api_version,
    "MachineDeployment",
    "machinedeployments",
);

/// Creates a coordinator's Deployment. No controller acts on it.
pub fn deployment(api: &Api, namespace: &str, flags: &[&str]) -> Result<Object> {
    let labels = json!({ "app.kubernetes.io/name": "unmoor-coordinator" });
    let ports = json!([{ "name": "query", "containerPort": 9557 }]);
    let containers =
        json!([{ "name": "coordinator", "image": "coordinator", "args": flags, "ports": ports }]);
    let deployment = api.object(DEPLOYMENT, namespace, "coordinator");
    deployment.create(json!({
        "metadata": { "labels": labels },
        "spec": {
            "replicas": 2,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": containers } },
        },
    }))?;
    Ok(deployment)
}

/// The annotations with "unmoor" in their name, on all Machines of a namespace.
pub fn marks(api: &Api, namespace: &str) -> Result<Vec<String>> {
    let machines = api.list(MACHINE, namespace)?;
    let annotations = machines
        .iter()
        .filter_map(|it| it["metadata"]["annotations"].as_object());
    let names = annotations.flat_map(|annotations| annotations.keys().cloned());
    Ok(names
        .filter(|name| name.contains("unmoor") && !name.starts_with("rig."))
        .collect())
}

fn machine_spec() -> Value {
    json!({
        "clusterName": "prod",
        "bootstrap": { "dataSecretName": "none" },
        "infrastructureRef": { "apiGroup": "example.com", "kind": "Vm", "name": "vm" },
    })
}

/// The body of a MachineDeployment or MachinePool whose template has these annotations.
pub fn machine_group(annotations: &Value) -> Value {
    let labels = json!({ "group": "a" });
    let metadata = json!({ "labels": labels, "annotations": annotations });
    json!({ "spec": {
        "clusterName": "prod",
        "selector": { "matchLabels": labels },
        "template": { "metadata": metadata, "spec": machine_spec() },
    }})
}

/// Hooks and pins one Machine in each namespace. The second has a watch filter.
fn arm(api: &Api) -> Result<()> {
    for (namespace, labels) in [
        ("default", json!({})),
        (
            "kube-public",
            json!({ "cluster.x-k8s.io/watch-filter": "blue" }),
        ),
    ] {
        let machine = api.object(MACHINE, namespace, "worker");
        machine.delete()?;
        let annotations = json!({
            HOOK: "", PRE_DRAIN_HOOK: "", "unmoor.dev/identity": "{}", "unmoor.dev/cloud-scope": "",
        });
        machine.create(json!({
            "metadata": { "labels": labels, "annotations": annotations },
            "spec": machine_spec(),
        }))?;
    }
    Ok(())
}

/// `-A` would reach other tests, so here the rig's second API server is the management cluster.
#[test]
fn a_fleet_whose_coordinator_and_crd_are_gone_can_be_disarmed() -> Result<()> {
    let plane = spare_workload_cluster()?;
    let api = &plane.api;
    let plugin = Plugin::install(
        &scratch::directory("remains")?,
        &plane.kubeconfig,
        "default",
    )?;
    (plugin.run("status")?.exits(1)).says(&["does not serve Machines", "--context"]);
    plugin.run("disarm -A --yes")?.exits(0);
    install_cluster_api_crds(api)?;

    arm(api)?;
    (plugin.run("check -A")?.exits(1)).says(&["no running pod has the label"]);
    plugin.run("disarm -A --yes --watch-filter blue")?.exits(0);
    assert_eq!(
        (
            marks(api, "default")?.len(),
            marks(api, "kube-public")?.len()
        ),
        (4, 0)
    );
    arm(api)?;
    plugin.run("disarm --yes")?.exits(0);
    assert_eq!(
        (
            marks(api, "default")?.len(),
            marks(api, "kube-public")?.len()
        ),
        (0, 4)
    );
    arm(api)?;
    assert_eq!(items(&plugin.json("disarm -A --yes")?["machines"]).len(), 2);
    assert_eq!(marks(api, "")?, [""; 0]);

    arm(api)?;
    let coordinator = deployment(api, credentials::NAMESPACE, &[])?;
    // With no kubelet, the search for its pod can be followed only as far as the port-forward.
    let pod = api.object(POD, credentials::NAMESPACE, "coordinator-0");
    pod.create(coordinator.get()?["spec"]["template"].take())?;
    pod.patch_status(&json!({ "phase": "Running" }))?;
    (plugin.run("check")?.exits(1))
        .says(&["cannot port-forward to pod unmoor-system/coordinator-0"]);
    pod.delete()?;
    for script in documented("operate.md", "Without the plugin")? {
        plugin.script(&script)?.exits(0);
    }
    assert_eq!(coordinator.get()?["spec"]["replicas"], 0);
    assert_eq!(marks(api, "")?, [""; 0]);
    coordinator.delete()
}

#[test]
fn hooks_in_templates_are_named() -> Result<()> {
    let options = Options {
        coordinator: None,
        ..Options::default()
    };
    let world = World::with("templates", &options)?;
    let object = |kind, name| world.management.api.object(kind, "templates", name);
    object(MACHINE_DEPLOYMENT, "workers").create(machine_group(&json!({ HOOK: "" })))?;
    object(MACHINE_DEPLOYMENT, "innocent").create(machine_group(&json!({ "note": HOOK })))?;
    // The rig's only schemaless kind stands in for a provider's control plane.
    let kind = unmoor_tests::kubernetes::kinds::INFRA_MACHINE;
    let template = json!({ "metadata": { "annotations": { PRE_DRAIN_HOOK: "" } } });
    object(kind, "plane").create(json!({ "spec": { "machineTemplate": template } }))?;
    let group = kind.api_version.split('/').next();
    object(CLUSTER, "other").create(json!({ "spec": {
        "paused": true,
        "controlPlaneRef": { "apiGroup": group, "kind": kind.name, "name": "plane" },
    }}))?;

    let report = Plugin::of(&world)?
        .run("disarm --yes -o json")?
        .exits(1)
        .json()?;
    let found: Vec<String> = (items(&report["templates"]).iter())
        .map(|it| [&it["name"], &it["field"]].map(text).join(" "))
        .collect();
    assert_eq!(
        found,
        [
            "workers spec.template.metadata.annotations",
            "plane spec.machineTemplate.metadata.annotations"
        ]
    );
    Ok(())
}

/// This one takes the agent away, so it has a workload cluster to itself.
#[test]
fn agents_are_removed_from_every_cluster_that_answers() -> Result<()> {
    let options = Options {
        coordinator: None,
        ..Options::default()
    };
    let world = World::with("agents", &options)?;
    let plugin = Plugin::of(&world)?;
    let workload = ControlPlane::start("agents-workload")?;
    let object = |kind, name| world.management.api.object(kind, "agents", name);
    let mut unreachable: Value = serde_json::from_str(&workload.kubeconfig)?;
    unreachable["clusters"][0]["cluster"]["server"] = format!("https://{}", free_address()?).into();
    let secret = |kubeconfig: &str| json!({ "stringData": { "value": kubeconfig } });
    object(SECRET, "prod-kubeconfig").patch(&secret(&workload.kubeconfig))?;
    object(SECRET, "down-kubeconfig").create(secret(&unreachable.to_string()))?;
    object(CLUSTER, "down").create(json!({ "spec": { "paused": true } }))?;
    let api = &workload.api;
    let namespace = api.object(NAMESPACE, "", credentials::NAMESPACE);
    let exists = |kind| {
        api.object(kind, credentials::NAMESPACE, AGENT)
            .get()
            .is_ok()
    };

    plugin.run("disarm --yes")?.exits(0);
    plugin
        .run("disarm --agents --dry-run")?
        .says(&["Would remove from Cluster agents/prod"]);
    assert!(exists(DAEMON_SET) && exists(SERVICE_ACCOUNT));
    (plugin.run("disarm --agents --yes")?.exits(1))
        .says(&["may be left in Cluster agents/down", "lacks the label"]);
    assert!(!exists(DAEMON_SET) && !exists(SERVICE_ACCOUNT));

    let labels = json!({ "app.kubernetes.io/part-of": "unmoor" });
    namespace.patch(&json!({ "metadata": { "labels": labels } }))?;
    let coordinator = deployment(api, credentials::NAMESPACE, &[])?;
    (plugin.run("disarm --agents --yes")?).says(&["it holds deployments/coordinator"]);
    assert!(!is_deleting(&namespace.get()?));
    coordinator.delete()?;
    (plugin.run("disarm --agents --yes")?).says(&["Namespace unmoor-system"]);
    assert!(is_deleting(&namespace.get()?));
    Ok(())
}
