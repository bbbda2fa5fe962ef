//! The real coordinator and plugin, on a mock API server and a mock cloud.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};
use unmoor_proto::v1::{
    self,
    witness_service_server::{WitnessService, WitnessServiceServer},
};
use unmoor_tests::{
    binaries,
    host::{RUNTIME, lock, process::command},
    kubernetes::api::text,
    unmoor::Coordinator,
};

use crate::{
    here, list,
    mock_api::{MockApi, merge},
    schemas,
};

pub struct Fleet {
    pub coordinator: Coordinator,
    pub api: MockApi,
    pub cloud: Cloud,
    pub dir: TempDir,
    kubeconfig: PathBuf,
    _cloud_server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Fleet {
    /// With `data/fleet.yaml` and `more`. The API server is also the workload clusters'.
    pub fn start(more: Vec<Value>) -> Result<Self> {
        let dir = TempDir::new()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = format!("http://{}", listener.local_addr()?);
        let config = json!({
            "clusters": [{ "name": "mock", "cluster": { "server": server } }],
            "users": [{ "name": "admin", "user": {} }],
            "contexts": [{
                "name": "mock",
                "context": { "cluster": "mock", "user": "admin", "namespace": "fleet" },
            }],
            "current-context": "mock",
        });
        let kubeconfig = dir.path().join("kubeconfig");
        fs::write(&kubeconfig, config.to_string())?;
        let secrets = ["prod", "observed"].map(|cluster| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": { "namespace": "fleet", "name": format!("{cluster}-kubeconfig") },
                "data": { "value": BASE64_STANDARD.encode(config.to_string()) },
            })
        });
        let objects = [data("fleet.yaml")?, secrets.into(), more].concat();
        let api = MockApi::serve(listener, objects.iter().map(identified).collect())?;

        let cloud = Cloud::default();
        let incoming = {
            let _runtime = RUNTIME.enter();
            TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?
        };
        let plugin = format!("mock=http://{}", incoming.local_addr()?);
        let service = WitnessServiceServer::new(cloud.clone());
        let cloud_server = RUNTIME.spawn(Server::builder().serve_with_incoming(service, incoming));

        let coordinator = Coordinator::new(dir.path(), &kubeconfig, "fleet")?;
        coordinator.start(&[
            ("--witness-plugin", &plugin),
            ("--cloud-requests-per-second", "100"),
            ("--doubt-timeout", "1h"),
        ])?;
        Ok(Self {
            coordinator,
            api,
            cloud,
            dir,
            kubeconfig,
            _cloud_server: AbortOnDropHandle::new(cloud_server),
        })
    }

    /// `kubectl unmoor WORDS -o json`.
    pub fn plugin(&self, words: &str) -> Result<Command> {
        let mut plugin = command(binaries::built("kubectl-unmoor")?);
        plugin.args(words.split(' ')).args(["-o", "json"]);
        plugin.arg("--kubeconfig").arg(&self.kubeconfig);
        Ok(plugin)
    }
}

/// The list of objects in a YAML file of `data`.
pub fn data(name: &str) -> Result<Vec<Value>> {
    let text = fs::read_to_string(here("data").join(name))?;
    serde_saphyr::from_str(&text).with_context(|| name.to_owned())
}

/// Adds what an API server gives each object.
fn identified(object: &Value) -> Value {
    let uid = format!("uid-{}", text(&object["metadata"]["name"]));
    let mut whole = json!({ "metadata": { "uid": uid, "resourceVersion": "1", "generation": 1 } });
    merge(&mut whole, object);
    whole
}

/// One Departure, of a Machine that has just gone, for each reason and outcome in the CRD.
pub fn ended_departures() -> Result<Vec<Value>> {
    let crd = schemas::crd()?;
    let status = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    let values = |pointer| {
        let field = status.pointer(pointer).unwrap_or(&Value::Null);
        list(&field["enum"]).iter().filter(|it| it.is_string())
    };
    let full = data("departures.yaml")?.remove(0);
    let reasons = values("/properties/reason").map(|reason| {
        let mut volume = full["status"]["volumes"][0].clone();
        volume["reason"] = reason.clone();
        json!({ "reason": reason, "volumes": [volume], "outcome": { "kind": "Released" } })
    });
    let outcomes = values("/properties/outcome/properties/kind")
        .map(|kind| json!({ "outcome": { "kind": kind } }));
    let reattachments = values("/properties/reattachment/properties/reason")
        .map(|reason| json!({ "reattachment": { "reason": reason } }));
    let changes = reasons.chain(outcomes).chain(reattachments);
    let departures = changes.enumerate().map(|(index, status)| {
        let mut departure = full.clone();
        let names = json!({
            "metadata": { "name": format!("ended-{index}-0a1b2c3d") },
            "spec": { "machine": format!("ended-{index}") },
            "status": status,
        });
        merge(&mut departure, &names);
        departure
    });
    Ok(departures.collect())
}

/// A witness plugin that finds every VM running in `site-a`, and keeps the questions.
#[derive(Clone, Default)]
pub struct Cloud(Arc<Mutex<Vec<v1::LookRequest>>>);

impl Cloud {
    pub fn questions(&self) -> Vec<v1::LookRequest> {
        lock(&self.0).clone()
    }
}

#[tonic::async_trait]
impl WitnessService for Cloud {
    async fn check(
        &self,
        _: Request<v1::CheckRequest>,
    ) -> Result<Response<v1::CheckResponse>, Status> {
        Ok(Response::new(v1::CheckResponse::default()))
    }

    async fn look(
        &self,
        request: Request<v1::LookRequest>,
    ) -> Result<Response<v1::LookResponse>, Status> {
        lock(&self.0).push(request.into_inner());
        let vm = v1::CloudVm {
            power: v1::Power::On.into(),
            reference: "vm-17".into(),
            ..Default::default()
        };
        Ok(Response::new(v1::LookResponse {
            scope: "site-a".into(),
            drivers: vec!["csi.example.com".into()],
            result: Some(v1::look_response::Result::Vm(vm)),
            ..Default::default()
        }))
    }
}
