//! What a deletion deletes: one of Cluster API's Machines or, where there are none, a Node.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{DETACH_TIMEOUT, Home, Plan};
use crate::{
    host::wait::wait_until,
    kubernetes::{
        Object,
        api::{is_deleting, text},
        kinds::{INFRA_GROUP, INFRA_MACHINE, MACHINE},
    },
    node::Node,
    unmoor::HOOK,
    world::World,
};

const AUTOSCALER_HOOK: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/unmoor";
const OTHER_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/other";
const PAUSED: &str = "cluster.x-k8s.io/paused";

pub struct Machine {
    pub object: Object,
    pub uid: String,
    /// A Node that stands for itself has none.
    infra: Option<Object>,
}

impl Machine {
    pub fn create(
        world: &World,
        cluster: &str,
        name: &str,
        node: Option<&Node>,
        plan: &Plan,
    ) -> Result<Self> {
        let (api, namespace) = (&world.management.api, &world.namespace);
        let provider_id = node.map_or(format!("rig://{name}"), |node| node.provider_id.clone());
        let metadata = json!({ "labels": { "cluster.x-k8s.io/cluster-name": cluster } });
        let mut body = json!({ "metadata": metadata, "spec": { "providerID": provider_id } });
        body["metadata"]["finalizers"] = json!(["rig.unmoor.dev/vm"]);
        body["status"]["initialization"]["provisioned"] = true.into();
        let infra = api.watched(INFRA_MACHINE, namespace, name)?;
        infra.create(body)?;

        let mut body = json!({ "metadata": metadata, "spec": { "clusterName": cluster } });
        body["spec"]["bootstrap"]["dataSecretName"] = "none".into();
        body["spec"]["infrastructureRef"] =
            json!({ "apiGroup": INFRA_GROUP, "kind": INFRA_MACHINE.name, "name": name });
        if plan.detach_timeout {
            body["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] =
                DETACH_TIMEOUT.as_secs().into();
        }
        let annotations = [
            (
                plan.wait_excluded,
                "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
            ),
            (plan.home == Home::Observed { lingers: true }, OTHER_HOOK),
        ];
        for (_, key) in annotations.into_iter().filter(|(wanted, _)| *wanted) {
            body["metadata"]["annotations"][key] = "".into();
        }
        let object = api.watched(MACHINE, namespace, name)?;
        let uid = text(&object.create(body)?["metadata"]["uid"]).into();
        Ok(Self {
            object,
            uid,
            infra: Some(infra),
        })
    }

    pub fn of_node(node: Option<&Node>) -> Result<Self> {
        let object = node
            .context("it has neither a Machine nor a Node")?
            .object
            .clone();
        let uid = text(&object.get()?["metadata"]["uid"]).into();
        Ok(Self {
            object,
            uid,
            infra: None,
        })
    }

    pub fn is_node(&self) -> bool {
        self.infra.is_none()
    }

    /// Deletes a Machine, or taints a Node as cluster-autoscaler does before its drain.
    pub fn delete(&self) -> Result<()> {
        if !self.is_node() {
            return self.object.delete();
        }
        let now = Timestamp::now().as_second().to_string();
        let taint = json!({ "key": "ToBeDeletedByClusterAutoscaler", "value": now, "effect": "NoSchedule" });
        let spec = json!({ "spec": { "taints": [taint], "unschedulable": true } });
        self.object.patch(&spec).map(drop)
    }

    /// Cluster API looks at a drain or volume wait only every 20 s, unless woken.
    pub fn nudge(&self) -> Result<()> {
        self.infra.iter().try_for_each(Object::nudge)
    }

    pub fn pause(&self, paused: bool) -> Result<()> {
        self.annotate(PAUSED, paused.then_some(""))
    }

    pub fn remove_other_hook(&self) -> Result<()> {
        self.annotate(OTHER_HOOK, None)
    }

    fn annotate(&self, key: &str, value: Option<&str>) -> Result<()> {
        let patch = json!({ "metadata": { "annotations": { key: value } } });
        self.object.patch(&patch).map(drop)
    }

    /// Whether Cluster API has asked for its VM's deletion.
    pub fn is_doomed(&self) -> bool {
        self.infra.iter().all(|infra| is_deleting(&infra.seen()))
    }

    /// Plays the infrastructure provider, or the autoscaler, until it has gone.
    pub fn remove(&self) -> Result<()> {
        wait_until("the VM's deletion", || Ok(self.is_doomed()))?;
        (self.infra.as_ref()).map_or_else(|| self.object.delete(), Object::clear_finalizers)?;
        wait_until("the Machine to go", || Ok(self.object.is_gone()))
    }

    pub fn forget(&self) {
        self.infra
            .iter()
            .chain([&self.object])
            .for_each(Object::forget);
    }
}

pub fn has_annotation(machine: &Value, key: &str) -> bool {
    machine["metadata"]["annotations"][key].is_string()
}

pub fn is_hooked(machine: &Value) -> bool {
    has_annotation(machine, HOOK) || has_annotation(machine, AUTOSCALER_HOOK)
}

pub fn is_paused(machine: &Value) -> bool {
    has_annotation(machine, PAUSED)
}
