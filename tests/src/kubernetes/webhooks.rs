//! Cluster API's own webhook configurations, pointed at the fixture.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::{
    Api,
    api::{JSON, items, text},
    kinds::CLUSTER,
};
use crate::{binaries::tool, host::wait::wait_until};

/// Returns once they are in force. The fixture serves none for kinds whose controllers it lacks, so
/// objects of those are refused.
pub fn register(api: &Api, server: SocketAddr, ca: &str) -> Result<()> {
    let manifests = fs::read_to_string(tool("capi-webhooks")?.join("manifests.yaml"))?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
    for mut configuration in documents.into_iter().filter(Value::is_object) {
        let mut webhooks = items(&configuration["webhooks"]).to_vec();
        for webhook in &mut webhooks {
            let path = text(&webhook["clientConfig"]["service"]["path"]);
            webhook["clientConfig"] = json!({
                "url": format!("https://{server}{path}"),
                "caBundle": BASE64_STANDARD.encode(ca),
            });
        }
        configuration["webhooks"] = webhooks.into();
        let plural = format!("{}s", text(&configuration["kind"]).to_lowercase());
        let path = format!("/apis/admissionregistration.k8s.io/v1/{plural}");
        api.send(Method::POST, &path, JSON, &configuration.to_string())?;
    }
    // The schema accepts a Cluster that refers to nothing, and the webhook does not.
    let path = format!("{}?dryRun=All", CLUSTER.path("default"));
    let bare = json!({
        "apiVersion": CLUSTER.api_version,
        "kind": CLUSTER.name,
        "metadata": { "name": "bare" },
        "spec": { "paused": true },
    });
    wait_until("the webhooks to be in force", || {
        let refusal = api.send(Method::POST, &path, JSON, &bare.to_string()).err();
        Ok(refusal.is_some_and(
            |it| matches!(it.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 422),
        ))
    })
}
