//! The adapter for Gardener's machine-controller-manager (MCM). `docs/gardener.md` is its manual.
//!
//! MCM has no hook, and keeps its state as a phrase in `status.lastOperation.description`. An
//! admission policy refuses the phrase that starts the VM's deletion while a Machine has Unmoor's
//! annotation. So a held Machine still reads as draining, and [`drain_left`] works out the rest.

#[cfg(test)]
mod tests;

use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};

use crate::{
    capi::drain::DrainStatus,
    k8s::{Api, Fields, Key, Kind},
    machines::{Infrastructure, Machine, Stage, Surroundings},
    verdict::{Stay, some_of},
    workload::{
        View,
        objects::{Pod, Readiness},
    },
};

pub const KUBECONFIG_SECRET: &str = "gardener-internal";
/// What every spelling that upstream has proposed for its own hook has in common.
pub const HOOK_STEM: &str = "suspend-instance-deletion";

const DRAINING: &str = "machine-controller-manager is draining the Node";
const PAST_HOOK: &str = "machine-controller-manager has deleted the VM";
/// In the order that MCM looks for them.
const MARKERS: [(&str, Stage, &str); 5] = [
    ("Initiate node drain", Stage::Draining, DRAINING),
    ("Delete Volume Attachments", Stage::Hook, ""),
    ("Initiate VM deletion", Stage::Hook, ""),
    ("Initiate node object deletion", Stage::PastHook, PAST_HOOK),
    (
        "Initiate machine object finalizer removal",
        Stage::PastHook,
        PAST_HOOK,
    ),
];

pub fn is_hook(annotation: &str) -> bool {
    (annotation.strip_suffix("/unmoor")).is_some_and(|prefix| prefix.contains(HOOK_STEM))
}

/// The part of a providerID on which MCM's drivers and cloud controller managers agree. Before it,
/// one may name a region where the other names a zone.
pub fn instance(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

/// Adds to `common` what only MCM's Machines say.
pub fn machine(object: &DynamicObject, common: Machine) -> Machine {
    let (data, labels) = (&object.data, object.labels());
    // An in-place update leaves some of the same phrases on a Machine that is not being deleted.
    let description = match data.text("/status/currentStatus/phase") {
        "Terminating" => data.text("/status/lastOperation/description"),
        _ => "",
    };
    let marker = MARKERS
        .iter()
        .find(|(phrase, ..)| description.contains(phrase));
    let (stage, progress) = match (common.deleted_at, marker) {
        (None, _) => (Stage::Running, ""),
        (_, Some((_, stage, progress))) => (*stage, *progress),
        (_, None) => (
            Stage::Draining,
            "machine-controller-manager is starting the deletion",
        ),
    };
    // The values that Go's ParseBool takes for true.
    let forced = (labels.get("force-deletion"))
        .is_some_and(|value| ["1", "t", "T", "true", "True", "TRUE"].contains(&value.as_str()));
    let namespace = &common.key.namespace;
    Machine {
        cluster: Key::new(namespace, namespace),
        // MCM names the Node when it creates the VM, and copies its conditions once it has joined.
        node_unconfirmed: common.node.is_none() && data.items("/status/conditions").is_empty(),
        node: (labels.get("node").filter(|name| !name.is_empty()).cloned()).or(common.node),
        stage,
        progress,
        drain: DrainStatus {
            due: progress == DRAINING,
            ..DrainStatus::default()
        },
        wait_excluded: forced.then_some("the Machine is labelled force-deletion"),
        ..common
    }
}

pub async fn surroundings(api: &Api, machine: &Machine) -> Surroundings {
    let workers = Kind::new("extensions.gardener.cloud/v1alpha1", "Worker", "workers");
    let listed = (api.list(&workers, &machine.key.namespace, &ListParams::default())).await;
    // MCM also runs without Gardener.
    if let Some(error) = listed.as_ref().err().filter(|error| error.code != 404) {
        tracing::warn!(%error, "assuming that the shoot is not being deleted");
    }
    Surroundings {
        infrastructure: match machine.stage {
            Stage::PastHook => Infrastructure::Gone,
            _ => Infrastructure::Present,
        },
        teardown: (listed.iter().flatten()).any(|it| it.metadata.deletion_timestamp.is_some()),
        control_plane_may_be_external: true,
    }
}

fn drain_skips(pod: &Pod) -> bool {
    pod.daemon_set.is_some() || pod.mirror.is_some()
}

/// What MCM's drain has yet to do, or `None` if only the hook keeps the VM. Where that cannot be
/// told, the drain counts as done: only then does the doubt timeout run.
pub fn drain_left(machine: &Machine, view: &View) -> Option<String> {
    if !machine.drain.due {
        return Some(machine.progress.into());
    }
    let node = view.own_node().filter(|_| view.pods_known)?;
    if !node.cordoned {
        return Some(format!("{DRAINING}, and has yet to cordon it"));
    }
    let remains = |pod: &&Pod| {
        // One that tolerates the cordon can come back after every eviction.
        let late = machine.deleted_at.is_some_and(|at| pod.created > at) && !pod.has_volumes();
        // A forced drain gives no grace, and does not wait.
        let abandoned =
            pod.evicted && (pod.grace.is_zero() || node.readiness == Readiness::Unreachable);
        !(drain_skips(pod) || pod.finished || late || abandoned)
    };
    let pods: Vec<String> = view
        .pods
        .iter()
        .filter(remains)
        .map(|pod| pod.name.clone())
        .collect();
    (machine.wait_excluded.is_none() && !pods.is_empty())
        .then(|| format!("{DRAINING} of {}", some_of(&pods)))
}

/// Marks the pods that will not leave, once the drain is over.
pub fn sort_pods(pods: &mut [Pod]) {
    for pod in pods.iter_mut().filter(|pod| !pod.evicted && !pod.finished) {
        pod.stays = Some(if drain_skips(pod) {
            Stay::DrainSkipsPod
        } else {
            Stay::ArrivedAfterDrain
        });
    }
}
