//! Deletions that must not wedge, and the one that must wait even so.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    gardener::{Shoot, WORKER},
    kubernetes::api::condition,
    node::DRIVER,
};

use crate::{force_delete, slow_machine};

#[test]
fn a_forced_deletion_is_let_go_with_a_warning() -> Result<()> {
    let shoot = Shoot::protected("forced", &json!({}))?;
    let (machine, volume) = slow_machine(&shoot)?;
    force_delete(&machine)?;

    assert_eq!(shoot.wait_vm_deleted(&machine)?.attached, [&*volume.claim]);
    assert_eq!(machine.verdict().summary(), "False/NotDrained");
    shoot.wait_event(&machine, "Warning", "NotDrained")
}

#[test]
fn a_forced_deletion_still_waits_for_data_at_risk() -> Result<()> {
    let shoot = Shoot::protected("at-risk", &json!({ "atRiskDrivers": [DRIVER] }))?;
    let (machine, volume) = slow_machine(&shoot)?;
    force_delete(&machine)?;

    shoot.expect_held(&machine, "False/DataAtRisk")?;
    assert!(machine.has_reached("Delete Volume Attachments"));
    volume.finish_detach()?;
    assert!(shoot.wait_vm_deleted(&machine)?.attached.is_empty());
    Ok(())
}

#[test]
fn deleting_the_shoot_ends_a_hold() -> Result<()> {
    let shoot = Shoot::protected("teardown", &json!({}))?;
    let worker = shoot.seed.api.object(WORKER, shoot.name(), "pools");
    worker.create(json!({ "metadata": { "finalizers": ["rig.unmoor.dev/machines"] } }))?;
    let (machine, _) = slow_machine(&shoot)?;
    machine.object.delete()?;
    shoot.expect_held(&machine, "False/StillAttached")?;

    worker.delete()?;
    force_delete(&machine)?;
    shoot.wait_vm_deleted(&machine)?;
    shoot.wait_event(&machine, "Warning", "ClusterDeleting")
}

/// Nothing can be created in such a namespace, not even the Departure.
#[test]
fn a_deleting_namespace_holds_nothing() -> Result<()> {
    let shoot = Shoot::protected("closing", &json!({}))?;
    let (machine, _) = slow_machine(&shoot)?;
    shoot.namespace.delete()?;
    machine.object.delete()?;

    shoot.wait_vm_deleted(&machine)?;
    assert_eq!(machine.verdict().summary(), "False/ClusterDeleting");
    Ok(())
}

#[test]
fn machines_that_never_joined_are_not_held() -> Result<()> {
    let shoot = Shoot::protected("strangers", &json!({}))?;
    let machines = [
        shoot.machine_without_node("silent")?,
        shoot.machine_without_vm("unborn")?,
    ];
    for machine in &machines {
        machine.object.delete()?;
    }
    for machine in &machines {
        let status = shoot.wait_departure(machine, |status| status["phase"] == "Gone")?;
        assert_eq!(status["reason"], "NoNode", "{}", machine.name());
        assert!(!machine.has_vm());
    }
    Ok(())
}

#[test]
fn a_dead_node_is_let_go_after_the_doubt_timeout() -> Result<()> {
    let shoot = Shoot::protected("dead", &json!({ "doubtTimeout": "3s" }))?;
    let (machine, _) = slow_machine(&shoot)?;
    machine.node().power_off();
    // The controller forces the drain of a Node that has not been Ready for five minutes.
    machine
        .node()
        .object
        .patch_status(&json!({ "conditions": [{
            "type": "Ready",
            "status": "Unknown",
            "reason": "NodeStatusUnknown",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }]}))?;
    shoot.wait_until("the controller to notice", || {
        Ok(condition(&machine.object.seen(), "Ready")["status"] == "Unknown")
    })?;
    machine.object.delete()?;

    shoot.wait_vm_deleted(&machine)?;
    assert!(machine.has_reached("Force Drain successful"));
    shoot.wait_event(&machine, "Warning", "NodeDown")
}
