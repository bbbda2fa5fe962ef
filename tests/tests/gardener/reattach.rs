//! Following a volume to its next node.

use anyhow::{Context, Result};
use serde_json::json;
use unmoor_tests::{
    gardener::Shoot,
    kubernetes::{
        api::{condition, text},
        kinds::{POD, VOLUME_ATTACHMENT},
    },
};

#[test]
fn the_vm_stays_until_a_wanted_volume_is_attached_elsewhere() -> Result<()> {
    let shoot = Shoot::protected("reattach", &json!({ "reattachTimeout": "1h" }))?;
    let annotations = json!({ "unmoor.dev/wait-for-reattach": "true" });
    (shoot.namespace).patch(&json!({ "metadata": { "annotations": annotations } }))?;
    let (api, machine) = (&shoot.workload.api, shoot.machine("worker")?);
    let volume = machine.node().run_pod("db", 1)?.remove(0);
    let successor = api.object(POD, shoot.name(), "successor");
    successor.create(json!({ "spec": {
        "containers": [{ "name": "app", "image": "app" }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": volume.claim } }],
    }}))?;
    let next = shoot.register_node("next")?;
    let reattachment = || {
        let node = machine.node().object.seen();
        text(&condition(&node, "VolumesReattached")["reason"]).to_owned()
    };
    machine.object.delete()?;

    shoot.expect_held(&machine, "True/Detached")?;
    assert_eq!(reattachment(), "WaitingForReattach");

    // The test plays the scheduler and the attacher.
    let target =
        json!({ "metadata": { "name": successor.name }, "target": { "name": next.name() } });
    successor.post("binding", &target)?;
    let mut attachment = None;
    shoot.wait_until("a VolumeAttachment on the next node", || {
        let mut all = api.list(VOLUME_ATTACHMENT, "")?.into_iter();
        attachment = all.find(|it| it["spec"]["nodeName"] == next.name());
        Ok(attachment.is_some())
    })?;
    shoot.expect_held(&machine, "True/Detached")?;
    let attachment = attachment.context("no VolumeAttachment")?;
    api.object(VOLUME_ATTACHMENT, "", text(&attachment["metadata"]["name"]))
        .patch_status(&json!({ "attached": true }))?;

    assert!(shoot.wait_vm_deleted(&machine)?.is_empty());
    assert_eq!(reattachment(), "Reattached");
    let status = shoot.wait_departure(&machine, |it| it["moves"][0]["reattachedAt"].is_string())?;
    assert_eq!(status["moves"][0]["node"], next.name());
    assert_eq!(status["reattachment"]["reason"], "Reattached");
    Ok(())
}
