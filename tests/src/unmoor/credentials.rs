//! The agent's DaemonSet, and real pod-bound tokens.

use anyhow::Result;
use serde_json::{Value, json};
use tonic::Request;
use unmoor_proto::CLUSTER_METADATA;

use crate::kubernetes::{
    Api,
    api::text,
    kinds::{self, DAEMON_SET, POD, SERVICE_ACCOUNT},
};

pub const NAMESPACE: &str = "unmoor-system";
/// The name of the agent's ServiceAccount and of its DaemonSet.
pub const AGENT: &str = "unmoor-agent";
pub const AUDIENCE: &str = "unmoor";

/// Creates the agent's namespace, ServiceAccount and DaemonSet.
pub fn install(api: &Api) -> Result<()> {
    api.object(kinds::NAMESPACE, "", NAMESPACE)
        .create(json!({}))?;
    api.object(SERVICE_ACCOUNT, NAMESPACE, AGENT)
        .create(json!({}))?;
    let template = pod(AGENT);
    let selector = json!({ "matchLabels": template["metadata"]["labels"] });
    let daemon_set = json!({ "spec": { "selector": selector, "template": template } });
    api.object(DAEMON_SET, NAMESPACE, AGENT)
        .create(daemon_set)?;
    Ok(())
}

/// The request with which an agent of `cluster` opens its stream.
pub fn introduce<S>(reports: S, cluster: &str, token: &str) -> Result<Request<S>> {
    let mut request = Request::new(reports);
    let metadata = request.metadata_mut();
    metadata.insert("authorization", format!("Bearer {token}").parse()?);
    metadata.insert(CLUSTER_METADATA, cluster.parse()?);
    Ok(request)
}

/// A pod of the agent's DaemonSet, which drain leaves alone.
pub struct AgentPod {
    api: Api,
    account: String,
    reference: Value,
}

impl AgentPod {
    /// Puts a pod on `node` that runs as a ServiceAccount of the agent's namespace.
    pub fn create(api: &Api, node: &str, account: &str) -> Result<Self> {
        let owner = api.object(DAEMON_SET, NAMESPACE, AGENT).get()?;
        let mut body = pod(account);
        body["spec"]["nodeName"] = node.into();
        body["metadata"]["ownerReferences"] = json!([{
            "apiVersion": DAEMON_SET.api_version,
            "kind": DAEMON_SET.name,
            "name": AGENT,
            "uid": owner["metadata"]["uid"],
            "controller": true,
        }]);
        let pod = api.object(POD, NAMESPACE, &format!("{account}-{node}"));
        let uid = pod.create(body)?["metadata"]["uid"].take();
        pod.patch_status(&json!({ "phase": "Running" }))?;
        let reference = json!({ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid });
        Ok(Self {
            api: api.clone(),
            account: account.into(),
            reference,
        })
    }

    /// Removes it, which voids its tokens.
    pub fn delete(&self) -> Result<()> {
        let name = text(&self.reference["name"]);
        self.api.object(POD, NAMESPACE, name).delete()
    }

    /// A token such as kubelet projects into the pod.
    pub fn token(&self, audience: &str) -> Result<String> {
        let request = json!({ "spec": {
            "audiences": [audience],
            "boundObjectRef": self.reference,
            "expirationSeconds": 7 * 24 * 3600,
        }});
        let account = self.api.object(SERVICE_ACCOUNT, NAMESPACE, &self.account);
        Ok(text(&account.post("token", &request)?["status"]["token"]).into())
    }
}

fn pod(account: &str) -> Value {
    json!({
        "metadata": { "labels": { "app.kubernetes.io/name": AGENT } },
        "spec": {
            "serviceAccountName": account,
            "containers": [{ "name": "agent", "image": AGENT }],
        },
    })
}
