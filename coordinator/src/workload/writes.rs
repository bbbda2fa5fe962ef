//! Every write to a workload cluster.

use serde_json::json;

use super::{
    Workload,
    objects::{Node, OUT_OF_SERVICE_TAINT, Pod},
};
use crate::{
    k8s::{self, Fields, Key, Mirrored},
    machines::{Condition, condition},
    time::Time,
};

impl Workload {
    /// Has Kubernetes detach the Node's volumes without waiting for kubelet. That corrupts
    /// whatever is still mounted, so it is only for a VM that is proven off.
    pub async fn taint_out_of_service(&self, node: &Node) -> Result<(), String> {
        let (api, kind, key) = (self.api()?, Node::kind(), Key::global(&node.name));
        let live = api.get(&kind, &key).await.map_err(|e| self.failed(&e))?;
        let Some(live) = live.filter(|live| {
            let now = Node::from_object(live);
            (&now.uid, &now.boot_id) == (&node.uid, &node.boot_id) && !now.out_of_service
        }) else {
            return Ok(());
        };
        let mut taints = live.data.items("/spec/taints").to_vec();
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

    pub async fn cordon(&self, node: &Node) -> Result<(), String> {
        let body = json!({ "metadata": { "uid": node.uid }, "spec": { "unschedulable": true } });
        let patched = (self
            .api()?
            .merge(&Node::kind(), &Key::global(&node.name), body))
        .await;
        patched.map(drop).map_err(|error| self.failed(&error))
    }

    pub async fn evict(&self, pod: &Pod, dry_run: bool) -> Result<(), k8s::Error> {
        let unreachable = |cause: String| k8s::Error::other("evict", pod.name.clone(), &cause);
        (self.api().map_err(unreachable)?)
            .evict(&pod.key, &pod.uid, dry_run)
            .await
    }

    /// Sets Unmoor's conditions on a Node, and touches no other. Makes no request if nothing would
    /// change.
    pub async fn set_conditions(&self, node: &Node, wanted: &[Condition]) -> Result<(), String> {
        let Some(entries) = condition::entries(&node.conditions, wanted, Time::now()) else {
            return Ok(());
        };
        let body = json!({
            "metadata": { "name": node.name, "uid": node.uid },
            "status": { "conditions": entries },
        });
        let applied = (self
            .api()?
            .apply_status(&Node::kind(), &Key::global(&node.name), body))
        .await;
        applied.map(drop).map_err(|error| self.failed(&error))
    }
}
