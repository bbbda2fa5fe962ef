//! Reading a Cluster API Machine, in either version.

use std::time::Duration;

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{Reference, drain::DrainStatus};
use crate::{
    k8s::{Fields, Key},
    machines::{Condition, Dialect, Machine, Stage},
    names,
};

const VOLUME_WAIT: &str = "Cluster API's own volume wait is running";
const EXCLUDE_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
const PRE_DRAIN_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";

/// Adds to `common` what only Cluster API's Machines say.
pub fn read(object: &DynamicObject, common: Machine) -> Machine {
    let (data, annotations, dialect) = (&object.data, object.annotations(), common.dialect);
    let has = |annotation: &str| annotations.contains_key(annotation);
    let condition = |kind: &str| data.condition(dialect.conditions(), kind);
    let timeout = |name: &str| {
        let limit = match dialect {
            Dialect::V1Beta1 => humantime::parse_duration(data.text(&format!("/spec/{name}"))).ok(),
            _ => (data.number(&format!("/spec/deletion/{name}Seconds"))).map(Duration::from_secs),
        };
        limit.filter(|limit| !limit.is_zero())
    };
    let legacy = match dialect {
        Dialect::V1Beta1 => "/status/conditions",
        _ => "/status/deprecated/v1beta1/conditions",
    };
    let (drained, paused) = (
        data.condition(legacy, "DrainingSucceeded"),
        condition("Paused"),
    );
    let step = step(condition("Deleting"));
    let (stage, progress) = common
        .deleted_at
        .map_or((Stage::Running, ""), |_| stage(step));
    Machine {
        cluster: Key::new(&common.key.namespace, data.text("/spec/clusterName")),
        node: Some(data.text("/status/nodeRef/name").to_owned())
            .filter(|name| !name.is_empty())
            .or(common.node),
        infrastructure: Reference::at(data, "/spec/infrastructureRef"),
        paused: has("cluster.x-k8s.io/paused"),
        unpaused_at: (paused.time("/lastTransitionTime"))
            .filter(|_| paused.text("/status") == "False"),
        stage,
        progress,
        drain: DrainStatus {
            excluded: has("machine.cluster.x-k8s.io/exclude-node-draining"),
            due: step == "WaitingForPreDrainHook",
            other_hook: (annotations.keys())
                .find(|key| key.starts_with(PRE_DRAIN_PREFIX) && *key != names::PRE_DRAIN_HOOK)
                .cloned(),
            started: data.time("/status/deletion/nodeDrainStartTime"),
            timeout: timeout("nodeDrainTimeout"),
            finished: (!drained.is_null()).then(|| drained.text("/status") == "True"),
        },
        wait_excluded: has(EXCLUDE_WAIT)
            .then_some("the Machine is annotated to skip the volume wait"),
        detach_timeout: timeout("nodeVolumeDetachTimeout"),
        detach_wait_since: data.time("/status/deletion/waitForNodeVolumeDetachStartTime"),
        conditions: Condition::read(data, dialect.conditions()),
        ..common
    }
}

/// What to add to `progress` when nothing but Kubernetes' own records keeps Cluster API waiting.
pub fn way_out(machine: &Machine) -> Option<String> {
    (machine.progress == VOLUME_WAIT).then(|| {
        format!(
            "; if the disks are really detached, the annotation {EXCLUDE_WAIT} skips it, and \
             Unmoor then holds only for data at risk"
        )
    })
}

fn step(deleting: &Value) -> &str {
    match deleting.text("/status") {
        "True" => deleting.text("/reason"),
        _ => "",
    }
}

fn stage(step: &str) -> (Stage, &'static str) {
    match step {
        "WaitingForPreTerminateHook" => (Stage::Hook, ""),
        "WaitingForInfrastructureDeletion"
        | "WaitingForBootstrapDeletion"
        | "DeletingNode"
        | "DeletionCompleted" => (Stage::PastHook, "Cluster API is past its hooks"),
        "WaitingForPreDrainHook" => (Stage::Draining, "Cluster API waits for pre-drain hooks"),
        "DrainingNode" => (
            Stage::Draining,
            "Cluster API is draining the Node; its Deleting condition names the pods",
        ),
        "WaitingForVolumeDetach" => (Stage::Draining, VOLUME_WAIT),
        "InternalError" => (Stage::Draining, "Cluster API reports an internal error"),
        _ => (Stage::Draining, "Cluster API is starting the deletion"),
    }
}
