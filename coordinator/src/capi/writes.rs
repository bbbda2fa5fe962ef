//! Every write to a Machine. Each succeeds only while the facts that it was decided on hold, so
//! that a stale cache, a late request or a second coordinator cannot do harm.

use serde_json::{Value, json};

use super::{Identity, Machine};
use crate::{
    k8s::{self, Api, Mirrored},
    names,
    time::Time,
    verdict::Reason,
};

const MAX_ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
enum Part {
    Metadata,
    Status,
}

/// Writes with UID and resourceVersion preconditions. A conflict is tried again if nothing that
/// Unmoor reads has changed. Otherwise a Machine that others update more often than a pass takes
/// would never be released.
async fn write(
    api: &Api,
    machine: &Machine,
    part: Part,
    mut body: Value,
) -> Result<Machine, k8s::Error> {
    let (kind, key) = (Machine::kind(), &machine.key);
    let mut expected = machine.clone();
    let mut attempts = 0;
    loop {
        let metadata = &mut body["metadata"];
        metadata["namespace"] = json!(key.namespace);
        metadata["name"] = json!(key.name);
        metadata["uid"] = json!(expected.uid);
        metadata["resourceVersion"] = json!(expected.resource_version);
        let result = match part {
            Part::Metadata => api.merge(&kind, key, body.clone()).await,
            Part::Status => api.apply_status(&kind, key, body.clone()).await,
        };
        attempts += 1;
        let conflict = match result {
            Err(error) if error.is_stale() && attempts < MAX_ATTEMPTS => error,
            result => return Ok(Machine::from_object(&result?)),
        };
        let Some(live) = api
            .get(&kind, key)
            .await?
            .as_ref()
            .map(Machine::from_object)
        else {
            return Err(conflict);
        };
        expected.resource_version.clone_from(&live.resource_version);
        if live != expected {
            return Err(conflict);
        }
    }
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
pub async fn pin_scope(
    api: &Api,
    machine: &Machine,
    pin: &crate::cloud::Pin,
) -> Result<Machine, k8s::Error> {
    let pin = json!({ "version": 1, "providerID": machine.provider_id, "scope": pin.scope, "reference": pin.reference });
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
    let body = json!({ "metadata": { "annotations": annotations } });
    write(api, machine, Part::Metadata, body).await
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

        "status": { "conditions": [{
            "type": names::CONDITION,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": since.unwrap_or_else(Time::now).to_string(),
            "observedGeneration": machine.generation,
        }] },
    });
    write(api, machine, Part::Status, body).await
}
