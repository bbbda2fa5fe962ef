//! Just enough of an API server: any kind, watches, resourceVersions, and a log of requests.
//!
//! It validates nothing and ignores selectors. A server-side apply only merges conditions by type.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    response::Response,
};
use futures::{StreamExt, stream};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::broadcast};
use tokio_stream::wrappers::BroadcastStream;

use crate::{Lock, k8s::Api};

/// Entries such as `PATCH machines/status`.
pub type Log = Arc<Mutex<Vec<String>>>;

#[derive(Clone)]
pub struct MockApi {
    url: String,
    pub log: Log,
    state: Arc<Mutex<State>>,
    changed: broadcast::Sender<Change>,
}

/// An object's path, and the watch event.
type Change = (String, Value);

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Value>,
    /// The change that made resourceVersion N is at index N - 1.
    history: Vec<Change>,
    failing: Option<(&'static str, u16)>,
    broken: Option<&'static str>,
}

/// The parts of `/apis/GROUP/VERSION/namespaces/NAMESPACE/PLURAL/NAME/SUBRESOURCE`.
struct Path<'a> {
    namespace: Option<&'a str>,
    plural: &'a str,
    name: Option<&'a str>,
    subresource: Option<&'a str>,
}

fn parse(path: &str) -> Path<'_> {
    let prefix = if path.starts_with("/apis/") { 4 } else { 3 };
    let parts: Vec<&str> = path.split('/').skip(prefix).collect();
    let (namespace, rest) = match &parts[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
        rest => (None, rest),
    };
    Path {
        namespace,
        plural: rest.first().unwrap_or(&""),
        name: rest.get(1).copied(),
        subresource: rest.get(2).copied(),
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        return target.clone_from(patch);
    };
    for (name, value) in fields {
        merge(&mut target[name], value);
    }
    if let Some(fields) = target.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}

fn failure(code: u16, name: Option<&str>) -> (u16, Value) {
    let details = json!({ "name": name.unwrap_or_default() });
    (
        code,
        json!({ "kind": "Status", "status": "Failure", "code": code, "details": details }),
    )
}

impl MockApi {
    pub async fn start() -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Self {
            url: format!("http://{}", socket.local_addr().unwrap()),
            log: Log::default(),
            state: Arc::default(),
            changed: broadcast::Sender::new(1024),
        };
        let server = api.clone();
        let router = Router::new().fallback(move |request| server.clone().serve(request));
        tokio::spawn(axum::serve(socket, router).into_future());
        api
    }

    pub fn client(&self) -> Api {
        Api::new(kube::Config::new(self.url.parse().unwrap())).unwrap()
    }

    pub fn kubeconfig(&self) -> ByteString {
        let config = json!({
            "current-context": "c",
            "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
            "clusters": [{ "name": "c", "cluster": { "server": self.url } }],
        });
        ByteString(config.to_string().into())
    }

    /// Null if there is no such object.
    pub fn get(&self, path: &str) -> Value {
        self.state
            .locked()
            .objects
            .get(path)
            .cloned()
            .unwrap_or_default()
    }

    /// Creates the object, or merges into it.
    pub fn put(&self, path: &str, change: &Value) -> Value {
        let Path {
            namespace, name, ..
        } = parse(path);
        let mut object = self.get(path);
        merge(&mut object, change);
        let usual = json!(format!("uid-{}", name.unwrap()));
        let uid = object["metadata"].get("uid").cloned().unwrap_or(usual);
        merge(
            &mut object["metadata"],
            &json!({ "namespace": namespace, "name": name, "uid": uid }),
        );
        self.store(path, "MODIFIED", object)
    }

    /// Creates an object that no watch has shown yet.
    pub fn put_unwatched(&self, path: &str, mut object: Value) {
        object["metadata"]["name"] = json!(parse(path).name);
        self.state.locked().objects.insert(path.into(), object);
    }

    pub fn remove(&self, path: &str) {
        self.store(path, "DELETED", self.get(path));
        self.state.locked().objects.remove(path);
    }

    fn store(&self, path: &str, event: &str, mut object: Value) -> Value {
        let mut state = self.state.locked();
        object["metadata"]["resourceVersion"] = json!((state.history.len() + 1).to_string());
        state.objects.insert(path.into(), object.clone());
        let change = (path.to_owned(), json!({ "type": event, "object": object }));
        state.history.push(change.clone());
        drop(self.changed.send(change));
        object
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        let state = self.state.locked();
        let all = state
            .objects
            .iter()
            .filter(|(path, _)| parse(path).plural == plural);
        all.map(|(_, object)| object.clone()).collect()
    }

    pub fn event_reasons(&self) -> Vec<String> {
        let reason = |event: &Value| event["reason"].as_str().unwrap().into();
        self.list("events").iter().map(reason).collect()
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.locked())
    }

    pub fn has_logged(&self, entry: &str) -> bool {
        self.log.locked().iter().any(|it| it == entry)
    }

    /// Answers the next request that would have this entry in the log with a 500.
    pub fn fail_once(&self, entry: &'static str) {
        self.answer_once(entry, 500);
    }

    pub fn keep_failing(&self, entry: &'static str) {
        self.state.locked().broken = Some(entry);
    }

    pub fn answer_once(&self, entry: &'static str, code: u16) {
        self.state.locked().failing = Some((entry, code));
    }

    pub fn has_failed(&self) -> bool {
        self.state.locked().failing.is_none()
    }

    async fn serve(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: HashMap<_, _> = query.into_owned().collect();
        let path = head.uri.path();
        if query.contains_key("watch") {
            return self.watch(
                parse(path).plural.into(),
                query["resourceVersion"].parse().unwrap(),
            );
        }
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let (code, reply) = self.answer(head.method.as_str(), path, body);
        (Response::builder()
            .status(code)
            .body(reply.to_string().into()))
        .unwrap()
    }

    fn watch(&self, plural: String, version: usize) -> Response {
        let missed = self.state.locked().history[version..].to_vec();
        let later = BroadcastStream::new(self.changed.subscribe()).map(Result::unwrap);
        let lines = (stream::iter(missed).chain(later))
            .filter(move |(path, _)| std::future::ready(parse(path).plural == plural))
            .map(|(_, event)| Ok::<_, Infallible>(format!("{event}\n")));
        Response::new(Body::from_stream(lines))
    }

    fn answer(&self, method: &str, path: &str, mut body: Value) -> (u16, Value) {
        let Path {
            plural,
            name,
            subresource,
            ..
        } = parse(path);
        let entry = format!("{method} {plural}{}", subresource.map_or("", |_| "/status"));
        self.log.locked().push(entry.clone());
        let failing = (self.state.locked().failing).take_if(|(it, _)| *it == entry);
        if let Some((_, code)) = failing {
            return failure(code, name);
        }
        if self.state.locked().broken == Some(&entry) {
            return failure(500, name);
        }
        let path = path.trim_end_matches("/status");
        let (old, wanted) = (self.get(path), &body["metadata"]["resourceVersion"]);
        match (method, plural, name) {
            ("GET", "", _) => {
                let machines = json!({ "name": "machines", "singularName": "", "kind": "Machine", "namespaced": true, "verbs": [] });
                (200, json!({ "groupVersion": "", "resources": [machines] }))
            }
            ("GET", _, None) => {
                let version = self.state.locked().history.len().to_string();
                (
                    200,
                    json!({ "metadata": { "resourceVersion": version }, "items": self.list(plural) }),
                )
            }
            ("POST", "tokenreviews", _) => {
                let extra = json!({
                    "authentication.kubernetes.io/pod-uid": ["p"],
                    "authentication.kubernetes.io/node-name": ["m"],
                    "authentication.kubernetes.io/node-uid": ["uid-m"],
                });
                let user = json!({ "username": "system:serviceaccount:unmoor-system:unmoor-agent", "extra": extra });
                body["status"] =
                    json!({ "authenticated": true, "audiences": ["unmoor"], "user": user });
                (201, body)
            }
            ("POST", ..) => {
                let path = format!("{path}/{}", body["metadata"]["name"].as_str().unwrap());
                match self.get(&path) {
                    Value::Null => (201, self.put(&path, &body)),
                    _ => failure(409, None),
                }
            }
            _ if old.is_null() => failure(404, name),
            _ if wanted.is_string() && *wanted != old["metadata"]["resourceVersion"] => {
                failure(409, None)
            }
            ("GET", ..) => (200, old),
            ("DELETE", ..) => {
                self.remove(path);
                (200, old)
            }
            ("PUT", ..) => (200, self.store(path, "MODIFIED", body)),
            ("PATCH", ..) => {
                if subresource.is_some() {
                    let applied = body["status"]["conditions"].as_array_mut().unwrap();
                    let mut others = old["status"]["conditions"].as_array().unwrap().clone();
                    others.retain(|it| applied.iter().all(|new| new["type"] != it["type"]));
                    applied.retain(|it| it["$patch"] != "delete");
                    applied.extend(others);
                }
                (200, self.put(path, &body))
            }
            _ => failure(405, None),
        }
    }
}
