//! `disarm`, against a running coordinator. The tests play its Deployment's controller.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    host::{process::Process, wait::stays},
    kubernetes::{
        Object,
        kinds::{DEPARTURE, POD},
    },
    unmoor::{HOOK, MODE_LABEL},
    world::World,
};

use crate::{
    plugin::Plugin,
    silent_machine,
    uninstall::{PRE_DRAIN_HOOK, deployment, marks},
};

/// A coordinator's Deployment with these flags, and its pod.
fn deploy(world: &World, flags: &[&str]) -> Result<(Object, Object)> {
    let api = &world.management.api;
    let deployment = deployment(api, &world.namespace, flags)?;
    let pod = api.object(POD, &world.namespace, "coordinator-0");
    pod.create(deployment.get()?["spec"]["template"].take())?;
    Ok((deployment, pod))
}

fn replicas(deployment: &Object) -> Result<Value> {
    Ok(deployment.get()?["spec"]["replicas"].take())
}

#[test]
fn hooks_come_off_only_once_the_coordinator_has_gone() -> Result<()> {
    let world = World::new("disarm")?;
    let plugin = Plugin::of(&world)?;
    let api = &world.management.api;
    let held = silent_machine(&world, "held")?;
    let running = world.machine_without_agent("running")?;
    let foreign = format!("{HOOK}ed-by-another");
    let annotations = json!({ PRE_DRAIN_HOOK: "", "unmoor.dev/cloud-scope": "x", &foreign: "" });
    (running.object).patch(&json!({ "metadata": { "annotations": annotations } }))?;
    let (deployment, pod) = deploy(&world, &["--namespace=disarm"])?;

    (plugin.run("disarm")?.exits(1)).says(&["disarm/coordinator to 0", "go: held", "--yes"]);
    plugin.on_terminal("disarm", "no\n")?.exits(1);
    (plugin.run("disarm --dry-run")?.exits(0)).says(&["Would scale", "from 3 Machines"]);
    assert_eq!(replicas(&deployment)?, 2);

    let disarm = Process::start(
        plugin.command("disarm --yes"),
        &world.dir.join("disarm.log"),
    )?;
    world.wait_until("the scale-down", || Ok(replicas(&deployment)? == 0))?;
    held.stays_hooked()?;
    world.coordinator.kill();
    pod.delete()?;
    world.wait_until("disarm to end", || Ok(disarm.exit_status().is_some()))?;
    let output = disarm.output();
    assert!(disarm.exit_status().unwrap().success(), "{output}");
    assert!(
        output.contains("no hook is left in namespace disarm"),
        "{output}"
    );

    held.wait_deleted()?;
    assert_eq!(marks(api, "disarm")?, [foreign]);
    let record = &api.list(DEPARTURE, "disarm")?[0]["status"]["override"];
    assert_eq!(record["reason"], "kubectl unmoor disarm");
    assert_eq!(plugin.json("disarm")?["machines"], json!([]));
    Ok(())
}

#[test]
fn a_coordinator_that_serves_other_namespaces_keeps_running() -> Result<()> {
    let world = World::new("tenant")?;
    let plugin = Plugin::of(&world)?;
    let worker = world.machine_without_agent("worker")?;
    // The filter keeps this Deployment from serving the Clusters of other tests.
    let (deployment, _pod) = deploy(&world, &["--watch-filter", "tenants"])?;
    let labels = json!({ "cluster.x-k8s.io/watch-filter": "tenants" });
    (world.cluster).patch(&json!({ "metadata": { "labels": labels } }))?;

    let refusal = plugin
        .run("disarm --yes")?
        .exits(1)
        .says(&["would strand the hooks elsewhere"]);
    assert!(worker.has_hook());
    let advice = refusal.err.lines().last().unwrap();
    plugin.script(advice)?.exits(0);
    assert!(world.cluster.get()?["metadata"]["labels"][MODE_LABEL].is_null());

    (plugin.run("disarm --yes")?.exits(0)).says(&["keeps running", "no hook is left"]);
    assert_eq!(replicas(&deployment)?, 2);
    let clean = || marks(&world.management.api, "tenant").is_ok_and(|marks| marks.is_empty());
    stays("the hooks to stay off", Duration::from_secs(1), clean)
}

#[test]
fn hooks_that_come_back_are_a_failure() -> Result<()> {
    let world = World::new("overlooked")?;
    let plugin = Plugin::of(&world)?;
    world.machine_without_agent("worker")?;
    let run = plugin
        .run("disarm --yes --coordinator overlooked/misspelt")?
        .exits(1);
    let run = run.says(&[
        "no Deployment overlooked/misspelt",
        "Something puts them back",
    ]);
    assert!(!run.out.contains("Verified"), "{run:?}");
    Ok(())
}

#[test]
fn a_pod_that_never_goes_does_not_keep_the_hooks_on() -> Result<()> {
    let world = World::new("stuck-pod")?;
    let plugin = Plugin::of(&world)?;
    world.machine_without_agent("worker")?;
    deploy(&world, &["--namespace", "stuck-pod"])?;
    world.coordinator.kill();
    let run = plugin.run("disarm --yes --timeout 1s --coordinator stuck-pod/coordinator")?;
    run.exits(1).says(&["may still have pods", "coordinator-0"]);
    assert_eq!(marks(&world.management.api, "stuck-pod")?, [""; 0]);
    Ok(())
}
