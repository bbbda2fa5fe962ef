//! The race, without Unmoor and with it.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    assert_mentions,
    gardener::Shoot,
    host::wait::stays,
    kubernetes::{
        api::items,
        kinds::{POD, SECRET},
    },
    world::Verdict,
};

use crate::{label, slow_machine};

#[test]
fn without_unmoor_the_vm_is_deleted_mid_detach() -> Result<()> {
    let shoot = Shoot::unprotected("unprotected")?;
    let (machine, volume) = slow_machine(&shoot)?;
    machine.object.delete()?;

    let remains = shoot.wait_vm_deleted(&machine)?;
    assert!(machine.has_reached("Drain successful. Initiate VM deletion"));
    assert_eq!(remains.attached, [&*volume.claim]);
    assert_eq!(remains.attachments, [&*volume.claim]);
    Ok(())
}

#[test]
fn with_unmoor_the_vm_is_deleted_only_after_the_detach() -> Result<()> {
    let shoot = Shoot::protected("protected", &json!({}))?;
    let (machine, volume) = slow_machine(&shoot)?;
    machine.object.delete()?;

    let held = shoot.expect_held(&machine, "False/StillAttached")?;
    assert_mentions(&held.message, &[&volume.claim]);
    let status = shoot.wait_departure(&machine, |status| status["phase"] == "Held")?;
    assert_eq!(status["reason"], "StillAttached");

    // The policy needs no coordinator.
    shoot.release().coordinator.kill();
    shoot.expect_held(&machine, "False/StillAttached")?;
    shoot.release().start_coordinator()?;

    volume.finish_detach()?;
    assert!(shoot.wait_vm_deleted(&machine)?.is_empty());
    assert_eq!(machine.verdict().summary(), "True/Detached");
    shoot.wait_event(&machine, "Normal", "Detached")?;
    let status = shoot.wait_departure(&machine, |status| status["phase"] == "Gone")?;
    assert_eq!(status["outcome"]["kind"], "Released");
    assert_eq!(status["volumes"][0]["reason"], "Detached");

    // The condition is written beside kubelet's, not over them.
    for node in machine
        .node()
        .object
        .history()
        .iter()
        .filter(|it| !it.is_null())
    {
        let conditions = items(&node["status"]["conditions"]);
        assert!(conditions.iter().any(|it| it["type"] == "Ready"), "{node}");
    }
    Ok(())
}

#[test]
fn the_drain_is_not_over_while_a_pod_is_left() -> Result<()> {
    let shoot = Shoot::protected("draining", &json!({}))?;
    let machine = shoot.machine("worker")?;
    // The rig's kubelet does not run this pod, so it stays terminating until the test ends it.
    let pod = shoot.workload.api.watched(POD, shoot.name(), "slow")?;
    pod.create(json!({ "spec": {
        "nodeName": machine.node().name(),
        "containers": [{ "name": "app", "image": "app" }],
        "terminationGracePeriodSeconds": 600,
    }}))?;
    pod.patch_status(&json!({ "phase": "Running" }))?;
    machine.object.delete()?;

    shoot.wait_until("the eviction", || {
        Ok(pod.seen()["metadata"]["deletionTimestamp"].is_string())
    })?;
    stays("the hook to stay", Duration::from_secs(3), || {
        machine.has_hook()
    })?;
    shoot.wait_departure(&machine, |status| status["phase"] == "Draining")?;
    let history = machine.node().object.history();
    assert!(
        history
            .iter()
            .all(|node| Verdict::of(node).status != "True")
    );

    pod.delete()?;
    shoot.wait_vm_deleted(&machine)?;
    assert_eq!(machine.verdict().summary(), "True/Detached");
    Ok(())
}

#[test]
fn the_hook_and_the_kubeconfig_can_have_other_names() -> Result<()> {
    let prefix = "node.machine.sapcloud.io.suspend-instance-deletion";
    let values = json!({ "gardener": { "hookPrefix": prefix, "secretNames": ["own"] } });
    let shoot = Shoot::protected("renamed", &values)?;
    let secret = shoot.seed.api.object(SECRET, shoot.name(), "own");
    secret.create(json!({ "stringData": { "kubeconfig": shoot.workload.kubeconfig } }))?;
    let annotations = json!({ "unmoor.dev/kubeconfig-secret": "own" });
    (shoot.namespace).patch(&json!({ "metadata": { "annotations": annotations } }))?;
    let (machine, _) = slow_machine(&shoot)?;
    assert_eq!(machine.hook(), Some(format!("{prefix}/unmoor")));

    machine.object.delete()?;
    shoot.expect_held(&machine, "False/StillAttached")?;
    Ok(())
}

#[test]
fn an_observed_shoot_is_not_held_and_the_damage_is_recorded() -> Result<()> {
    let shoot = Shoot::protected("observed", &json!({}))?;
    let (machine, volume) = slow_machine(&shoot)?;
    label(&shoot.namespace, "unmoor.dev/mode", "observe")?;
    shoot.wait_until("the hook to go", || Ok(!machine.has_hook()))?;
    machine.object.delete()?;

    assert_eq!(shoot.wait_vm_deleted(&machine)?.attached, [&*volume.claim]);
    let status = shoot.wait_departure(&machine, |status| status["wouldHold"].is_string())?;
    assert_eq!(status["hooked"], false);
    assert_eq!(status["remainingVolumes"], 1);
    Ok(())
}
