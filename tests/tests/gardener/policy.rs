//! What the admission policy refuses, and what it leaves alone.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    assert_mentions,
    gardener::{REFUSAL, Shoot},
    kubernetes::{Object, api::condition, kinds::Kind},
    node::DRIVER,
};

use crate::{force_delete, label, slow_machine};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
pub const POLICY: Kind = Kind::new(
    ADMISSION,
    "ValidatingAdmissionPolicy",
    "validatingadmissionpolicies",
);
pub const BINDING: Kind = Kind::new(
    ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
);

pub fn binding(shoot: &Shoot) -> Object {
    let name = format!("{}-hold", shoot.release().name);
    shoot.seed.api.object(BINDING, "", &name)
}

#[test]
fn without_the_policy_the_hook_holds_nothing_and_that_is_told() -> Result<()> {
    let shoot = Shoot::protected("unbound", &json!({}))?;
    binding(&shoot).delete()?;
    let (machine, volume) = slow_machine(&shoot)?;
    machine.object.delete()?;

    assert_eq!(shoot.wait_vm_deleted(&machine)?.attached, [&*volume.claim]);
    shoot.wait_event(&machine, "Warning", "InfrastructureDeleted")
}

#[test]
fn holding_attachments_stops_a_forced_deletion_and_no_in_place_update() -> Result<()> {
    let values = json!({ "gardener.holdAttachments": true, "atRiskDrivers": [DRIVER] });
    let shoot = Shoot::protected("strict", &values)?;
    let (doomed, volume) = slow_machine(&shoot)?;
    force_delete(&doomed)?;

    let updated = shoot.machine("updated")?;
    let node = &updated.node().object;
    label(&updated.object, "force-drain", "True")?;
    for (step, reason) in [
        ("candidate-for-update", "CandidateForUpdate"),
        ("selected-for-update", "ReadyForUpdate"),
    ] {
        label(node, &format!("node.machine.sapcloud.io/{step}"), "true")?;
        shoot.wait_until(reason, || {
            Ok(condition(&node.seen(), "InPlaceUpdate")["reason"] == reason)
        })?;
    }
    shoot.wait_until("the Machine to be updating", || {
        Ok(updated.object.seen()["status"]["currentStatus"]["phase"] == "InPlaceUpdating")
    })?;
    assert!(updated.has_hook());

    shoot.expect_held(&doomed, "False/DataAtRisk")?;
    assert!(!doomed.has_reached("Delete Volume Attachments"));
    // Only a deleting Machine's markers are refused.
    for marker in ["Delete Volume Attachments", "Initiate VM deletion"] {
        let step = json!({ "lastOperation": { "description": marker } });
        updated.object.patch_status(&step)?;
        let refused = doomed.object.patch_status(&step).expect_err(marker);
        assert_mentions(&format!("{refused:#}"), &[REFUSAL]);
    }
    volume.finish_detach()?;
    assert!(shoot.wait_vm_deleted(&doomed)?.attached.is_empty());
    Ok(())
}
