//! Writes to a workload cluster's Nodes and pods.

use serde_json::{Value, json};
use unmoor_core::model::{Condition, Key, Node, Pod, slim::decode};

use super::{Error, Workload, objects::OUT_OF_SERVICE_TAINT};
use crate::k8s::{self, FromObject, Kind, clock, conditions};

impl Workload {
    /// Has Kubernetes detach the Node's volumes without waiting for kubelet. That corrupts
    /// whatever is still mounted, so it is only for a VM that is proven off.
    pub async fn taint_out_of_service(&self, node: &Node) -> Result<(), Error> {
        let (api, kind, key) = (self.api()?, Kind::nodes(), Key::global(&node.name));
        let live = api.get(&kind, &key).await.map_err(|e| self.failed(&e))?;
        let Some(live) = live.filter(|live| {
            let now = Node::from_object(live);
            (&now.uid, &now.boot_id) == (&node.uid, &node.boot_id) && !now.out_of_service
        }) else {
            return Ok(());
        };
        // A merge patch replaces the whole list, so the others are sent back as they are.
        let mut taints = decode::<Vec<Value>>(&live.data["spec"]["taints"]);
        taints.push(
            json!({ "key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown", "effect": "NoExecute" }),
        );
        let body = json!({
            "metadata": { "uid": node.uid, "resourceVersion": live.metadata.resource_version },
            "spec": { "taints": taints },
        });
        let patched = api.merge(&kind, &key, body).await;
        patched.map(drop).map_err(|error| self.failed(&error))
    }

    pub async fn cordon(&self, node: &Node) -> Result<(), Error> {
        let body = json!({ "metadata": { "uid": node.uid }, "spec": { "unschedulable": true } });
        let patched = (self
            .api()?
            .merge(&Kind::nodes(), &Key::global(&node.name), body))
        .await;
        patched.map(drop).map_err(|error| self.failed(&error))
    }

    pub async fn evict(&self, pod: &Pod, dry_run: bool) -> Result<(), k8s::Error> {
        let unreachable =
            |cause: Error| k8s::Error::other("evict", pod.name.clone(), &cause.to_string());
        (self.api().map_err(unreachable)?)
            .evict(&pod.key, &pod.uid, dry_run)
            .await
    }

    /// Sets Unmoor's conditions on a Node, and touches no other. Makes no request if nothing would
    /// change.
    pub async fn set_conditions(&self, node: &Node, wanted: &[Condition]) -> Result<(), Error> {
        let Some(entries) = conditions::entries(&node.conditions, wanted, clock::now()) else {
            return Ok(());
        };
        let body = json!({
            "metadata": { "name": node.name, "uid": node.uid },
            "status": { "conditions": entries },
        });
        let applied = (self
            .api()?
            .apply_status(&Kind::nodes(), &Key::global(&node.name), body))
        .await;
        applied.map(drop).map_err(|error| self.failed(&error))
    }
}
