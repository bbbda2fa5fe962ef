//! A blocking client that speaks plain JSON, so that tests share no types with the product.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};

use super::{
    kinds::{CRD, Kind},
    mirror::Mirror,
};
use crate::host::{
    RUNTIME, lock,
    wait::{DEADLINE, wait_until},
};

pub(super) const JSON: &str = "application/json";

/// An administrator's connection to one API server.
#[derive(Clone)]
pub struct Api {
    client: Client,
    mirrors: Arc<Mutex<BTreeMap<Kind, Arc<Mirror>>>>,
}

impl Api {
    pub fn connect(kubeconfig: &str) -> Result<Self> {
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig)?;
        RUNTIME.block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            config.proxy_url = None;
            Ok(Self {
                client: config.try_into()?,
                mirrors: Arc::default(),
            })
        })
    }

    /// Any request. Returns the body of a successful reply.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &str,
    ) -> Result<String> {
        let what = format!("{method} {path}");
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, content_type);
        let reply = self.client.request_text(request.body(body.into())?);
        let reply =
            RUNTIME.block_on(async { anyhow::Ok(tokio::time::timeout(DEADLINE, reply).await??) });
        reply.context(what)
    }

    fn send_json(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value> {
        let reply = self.send(method, path, content_type, &body.to_string())?;
        Ok(serde_json::from_str(&reply)?)
    }

    /// Whether a GET of this path succeeds.
    pub fn serves(&self, path: &str) -> bool {
        self.send(Method::GET, path, JSON, "").is_ok()
    }

    /// A live list. An empty namespace means all of them.
    pub fn list(&self, kind: Kind, namespace: &str) -> Result<Vec<Value>> {
        let reply = self.send(Method::GET, &kind.path(namespace), JSON, "")?;
        Ok(items(&serde_json::from_str::<Value>(&reply)?["items"]).to_vec())
    }

    /// Creates the CRDs in some YAML, and waits until they are served.
    pub fn install_crds(&self, yaml: &str) -> Result<()> {
        let documents = yaml.split("\n---").filter(|text| text.contains(CRD.name));
        for document in documents {
            let reply = self.send(Method::POST, &CRD.path(""), "application/yaml", document)?;
            let crd: Value = serde_json::from_str(&reply)?;
            let path = format!(
                "/apis/{}/{}/{}",
                text(&crd["spec"]["group"]),
                text(&crd["status"]["storedVersions"][0]),
                text(&crd["spec"]["names"]["plural"])
            );
            wait_until(&path, || Ok(self.serves(&path)))?;
        }
        Ok(())
    }

    /// A handle on an object that may not exist yet. Cluster-wide kinds take an empty namespace.
    pub fn object(&self, kind: Kind, namespace: &str, name: &str) -> Object {
        Object {
            api: self.clone(),
            kind,
            namespace: namespace.into(),
            name: name.into(),
            mirror: None,
        }
    }

    /// Like [`Self::object`], and from now on every version of it is recorded.
    pub fn watched(&self, kind: Kind, namespace: &str, name: &str) -> Result<Object> {
        Ok(Object {
            mirror: Some(self.mirror(kind)?),
            ..self.object(kind, namespace, name)
        })
    }

    /// Every object of a kind, as a watch last saw it. Only the first call costs a request.
    pub fn all_seen(&self, kind: Kind) -> Result<Vec<Arc<Value>>> {
        Ok(self.mirror(kind)?.all_latest())
    }

    fn mirror(&self, kind: Kind) -> Result<Arc<Mirror>> {
        Ok(match lock(&self.mirrors).entry(kind) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new
                .insert(Mirror::start(self.client.clone(), kind)?)
                .clone(),
        })
    }
}

/// One named API object.
#[derive(Clone)]
pub struct Object {
    api: Api,
    kind: Kind,
    pub namespace: String,
    pub name: String,
    mirror: Option<Arc<Mirror>>,
}

impl Object {
    fn path(&self, suffix: &str) -> String {
        format!("{}/{}{suffix}", self.kind.path(&self.namespace), self.name)
    }

    fn complete(&self, mut body: Value) -> Value {
        body["apiVersion"] = self.kind.api_version.into();
        body["kind"] = self.kind.name.into();
        body["metadata"]["name"] = self.name.as_str().into();
        body
    }

    /// Creates it. The body needs no `apiVersion`, `kind` or name.
    pub fn create(&self, body: Value) -> Result<Value> {
        let path = self.kind.path(&self.namespace);
        self.api
            .send_json(Method::POST, &path, JSON, &self.complete(body))
    }

    /// Posts to a subresource, such as `token`.
    pub fn post(&self, subresource: &str, body: &Value) -> Result<Value> {
        self.api.send_json(
            Method::POST,
            &self.path(&format!("/{subresource}")),
            JSON,
            body,
        )
    }

    /// A live read.
    pub fn get(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.api.send(
            Method::GET,
            &self.path(""),
            JSON,
            "",
        )?)?)
    }

    /// A JSON merge patch.
    pub fn patch(&self, patch: &Value) -> Result<Value> {
        self.merge("", patch)
    }

    /// A JSON merge patch of the status.
    pub fn patch_status(&self, status: &Value) -> Result<Value> {
        self.merge("/status", &json!({ "status": status }))
    }

    fn merge(&self, suffix: &str, patch: &Value) -> Result<Value> {
        self.api.send_json(
            Method::PATCH,
            &self.path(suffix),
            "application/merge-patch+json",
            patch,
        )
    }

    /// A server-side apply of the status, as another controller would make.
    pub fn apply_status(&self, manager: &str, status: &Value) -> Result<Value> {
        let path = self.path(&format!("/status?fieldManager={manager}"));
        let body = self.complete(json!({ "status": status }));
        self.api
            .send_json(Method::PATCH, &path, "application/apply-patch+yaml", &body)
    }

    /// Changes nothing that matters, to wake whoever watches it.
    pub fn nudge(&self) -> Result<()> {
        let annotations = json!({ "rig.unmoor.dev/nudge": fastrand::u32(..).to_string() });
        unless_gone(self.patch(&json!({ "metadata": { "annotations": annotations } })))
    }

    /// Lets a deleting object go.
    pub fn clear_finalizers(&self) -> Result<()> {
        unless_gone(self.patch(&json!({ "metadata": { "finalizers": null } })))
    }

    /// Asks for its deletion, with no grace period.
    pub fn delete(&self) -> Result<()> {
        let options = json!({ "gracePeriodSeconds": 0 });
        unless_gone(
            self.api
                .send_json(Method::DELETE, &self.path(""), JSON, &options),
        )
    }

    fn mirror(&self) -> &Mirror {
        self.mirror
            .as_ref()
            .expect("this object should come from `Api::watched`")
    }

    /// The newest version that the watch has seen, or null if it does not exist. Costs no request.
    pub fn seen(&self) -> Arc<Value> {
        self.mirror().latest(&self.namespace, &self.name)
    }

    /// Every version that the watch has seen, oldest first. Null stands for a deletion.
    pub fn history(&self) -> Vec<Arc<Value>> {
        self.mirror().history(&self.namespace, &self.name)
    }

    /// Frees the versions seen so far. A long run would otherwise keep gigabytes of them.
    pub fn forget(&self) {
        self.mirror().forget(&self.namespace, &self.name);
    }

    /// Whether it was seen to exist and then to go.
    pub fn is_gone(&self) -> bool {
        self.history()
            .last()
            .is_some_and(|version| version.is_null())
    }
}

/// Treats "not found" as success.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    let Err(error) = outcome else { return Ok(()) };
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        _ => Err(error),
    }
}

/// A JSON string, or empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array, or empty for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether the object has a deletion timestamp.
pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// The object's condition of this type, or null. Of a v1beta1 object's two lists, reads the newer.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let status = &object["status"];
    let mut conditions = items(&status.get("v1beta2").unwrap_or(status)["conditions"]).iter();
    conditions
        .find(|entry| entry["type"] == kind)
        .unwrap_or(&Value::Null)
}
