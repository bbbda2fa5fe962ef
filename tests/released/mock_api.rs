//! An API server whose objects never change. It answers a write as if it had stored it, and keeps
//! a list of them. It ignores selectors, and its watches stay silent.

use std::{
    convert::Infallible,
    net::TcpListener,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use unmoor_tests::{
    host::{RUNTIME, lock},
    kubernetes::api::text,
};

/// An object with this label refuses changes to its annotations.
const LOCKED: &str = "mock/locked";

pub struct MockApi {
    state: Arc<State>,
    _server: AbortOnDropHandle<Result<()>>,
}

/// A POST, PUT or PATCH.
#[derive(Clone)]
pub struct Write {
    pub plural: String,
    pub name: String,
    pub body: Value,
}

struct State {
    objects: Vec<Value>,
    writes: Mutex<Vec<Write>>,
}

type Reply = (StatusCode, Value);

impl MockApi {
    pub fn serve(listener: TcpListener, objects: Vec<Value>) -> Result<Self> {
        listener.set_nonblocking(true)?;
        let writes = Mutex::default();
        let state = Arc::new(State { objects, writes });
        let shared = state.clone();
        let server = RUNTIME.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let (socket, state) = (listener.accept().await?.0, shared.clone());
                let service = service_fn(move |request| state.clone().respond(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(Self {
            state,
            _server: AbortOnDropHandle::new(server),
        })
    }

    /// Oldest first.
    pub fn writes(&self) -> Vec<Write> {
        lock(&self.state.writes).clone()
    }
}

impl State {
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
        let (head, body) = request.into_parts();
        if head.uri.query().is_some_and(|it| it.contains("watch=true")) {
            let silence = StreamBody::new(futures::stream::pending());
            return Ok(Response::new(silence.boxed_unsync()));
        }
        let body = match &body.collect().await?.to_bytes()[..] {
            [] => Value::Null,
            bytes => serde_json::from_slice(bytes)?,
        };
        let path = head.uri.path().split('/').skip(1).collect::<Vec<_>>();
        let (status, reply) = match path[..] {
            ["apis"] => self.groups(),
            ["apis", group, version] => self.resources(&format!("{group}/{version}")),
            ["apis", group, version, ref rest @ ..] => {
                self.answer(&head.method, &format!("{group}/{version}"), rest, body)
            }
            ["api", version, ref rest @ ..] => self.answer(&head.method, version, rest, body),
            _ => failure(StatusCode::NOT_FOUND, ""),
        };
        let reply = Full::from(reply.to_string()).boxed_unsync();
        Ok(Response::builder().status(status).body(reply)?)
    }

    fn groups(&self) -> Reply {
        let groups = self.objects.iter().filter_map(|object| {
            let both = text(&object["apiVersion"]);
            let (name, version) = both.split_once('/')?;
            Some(
                json!({ "name": name, "versions": [{ "groupVersion": both, "version": version }] }),
            )
        });
        (
            StatusCode::OK,
            json!({ "groups": groups.collect::<Vec<_>>() }),
        )
    }

    fn resources(&self, version: &str) -> Reply {
        let served = self.objects.iter().filter(|it| it["apiVersion"] == version);
        let resources = served.map(|object| {
            json!({
                "name": plural_of(object),
                "singularName": "",
                "kind": object["kind"],
                "namespaced": object["metadata"]["namespace"].is_string(),
                "verbs": ["get", "list", "watch"],
            })
        });
        let list = json!({ "groupVersion": version, "resources": resources.collect::<Vec<_>>() });
        (StatusCode::OK, list)
    }

    fn answer(&self, method: &Method, version: &str, path: &[&str], body: Value) -> Reply {
        let (namespace, path) = match path {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", path),
        };
        let [plural, name, part] = [0, 1, 2].map(|at| path.get(at).copied().unwrap_or_default());
        let mut objects = self.objects.iter().filter(|it| {
            it["apiVersion"] == version
                && plural_of(it) == plural
                && (namespace.is_empty() || it["metadata"]["namespace"] == namespace)
        });
        if method == Method::GET && name.is_empty() {
            let items = objects.collect::<Vec<_>>();
            let list = json!({ "metadata": { "resourceVersion": "1" }, "items": items });
            return (StatusCode::OK, list);
        }
        if [Method::POST, Method::PUT, Method::PATCH].contains(method) {
            lock(&self.writes).push(Write {
                plural: plural.into(),
                name: body["metadata"]["name"].as_str().unwrap_or(name).into(),
                body: body.clone(),
            });
        }
        if [Method::POST, Method::PUT].contains(method) {
            return (StatusCode::OK, body);
        }
        let Some(mut object) = objects.find(|it| it["metadata"]["name"] == name).cloned() else {
            return failure(StatusCode::NOT_FOUND, name);
        };
        let is_locked = object["metadata"]["labels"][LOCKED].is_string();
        if is_locked && body["metadata"]["annotations"].is_object() {
            return failure(StatusCode::FORBIDDEN, name);
        }
        match (method, part) {
            (&Method::PATCH, "scale") => object = body,
            // A merge would drop the conditions of others, which a server-side apply keeps.
            (&Method::PATCH, "status") => {}
            (&Method::PATCH, _) => merge(&mut object, &body),
            _ => {}
        }
        (StatusCode::OK, object)
    }
}

fn plural_of(object: &Value) -> String {
    format!("{}s", text(&object["kind"]).to_lowercase())
}

fn failure(code: StatusCode, name: &str) -> Reply {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": reason,
        "message": reason,
        "details": { "name": name },
    });
    (code, status)
}

/// A JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return target.clone_from(patch);
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), change);
        }
    }
}
