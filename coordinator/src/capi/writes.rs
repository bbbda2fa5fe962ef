//! Every write to a Machine. Each succeeds only on the very version that was decided on, so that a
//! stale cache, a late request or a second coordinator cannot do harm.

use serde_json::{Value, json};

use super::{Identity, Machine};
use crate::{
    k8s::{self, Api, Mirrored},
    names,
    time::Time,
    verdict::Reason,
};

fn preconditions(machine: &Machine) -> Value {
    json!({
        "namespace": machine.key.namespace,
        "name": machine.key.name,
        "uid": machine.uid,
        "resourceVersion": machine.resource_version,
    })
}

/// Puts the hook on or takes it off, and stores a pin. Makes no request if nothing would change.
pub async fn annotate(
    api: &Api,
    machine: &Machine,
    hooked: bool,
    pin: Option<&Identity>,
) -> Result<Machine, k8s::Error> {
    let mut annotations = serde_json::Map::new();
    if hooked != machine.hook.is_some() {
        annotations.insert(names::HOOK.into(), json!(hooked.then_some(names::MANAGER)));
    }
    if let Some(pin) = pin {
        let pin = json!(pin).to_string();
        annotations.insert(names::IDENTITY_ANNOTATION.into(), pin.into());
    }
    patch_annotations(api, machine, annotations).await
}

/// Stores where the cloud witness has seen the Machine's VM.
pub async fn pin_scope(api: &Api, machine: &Machine, scope: &str) -> Result<Machine, k8s::Error> {
    let pin = json!({ "version": 1, "providerID": machine.provider_id, "scope": scope });
    let annotation = (names::SCOPE_ANNOTATION.into(), pin.to_string().into());
    patch_annotations(api, machine, [annotation].into_iter().collect()).await
}

async fn patch_annotations(
    api: &Api,
    machine: &Machine,
    annotations: serde_json::Map<String, Value>,
) -> Result<Machine, k8s::Error> {
    if annotations.is_empty() {
        return Ok(machine.clone());
    }
    let mut metadata = preconditions(machine);
    metadata["annotations"] = annotations.into();
    let body = json!({ "metadata": metadata });
    let stored = api.merge(&Machine::kind(), &machine.key, body).await?;
    Ok(Machine::from_object(&stored))
}

/// Sets `VolumesDetached` and no other condition. Makes no request if nothing would change.
pub async fn set_condition(
    api: &Api,
    machine: &Machine,
    reason: Reason,
    message: &str,
) -> Result<Machine, k8s::Error> {
    let (status, reason) = (reason.status(), reason.to_string());
    let same_status = (machine.condition.as_ref()).filter(|old| old.status == status);
    if same_status.is_some_and(|old| old.reason == reason && old.message == message) {
        return Ok(machine.clone());
    }
    let since = same_status.and_then(|old| old.since);
    let body = json!({
        "metadata": preconditions(machine),
        "status": { "conditions": [{
            "type": names::CONDITION,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": since.unwrap_or_else(Time::now).to_string(),
            "observedGeneration": machine.generation,
        }] },
    });
    let stored = api
        .apply_status(&Machine::kind(), &machine.key, body)
        .await?;
    Ok(Machine::from_object(&stored))
}
