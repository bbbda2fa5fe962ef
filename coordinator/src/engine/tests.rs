//! The whole engine against an API server in memory, with no root and no other program.

mod agent;
mod api;
mod nodes;
mod races;
mod records;

use std::{sync::Arc, time::Duration};

use clap::Parser;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};
use unmoor_core::model::names::{HOOK, IDENTITY_ANNOTATION, MODE_LABEL};
use unmoor_proto::v1::{GuestVolume, UseState};

use self::{agent::Agent, api::MockApi};
use super::{Engine, Settings};
use crate::adapters::MachineApi;

const MACHINE: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/fleet/machines/m";
const CLUSTER: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/fleet/clusters/c";
const NODE: &str = "/api/v1/nodes/m";
const DEPARTURE: &str = "/apis/unmoor.dev/v1alpha1/namespaces/fleet/departures/m-uid-m";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

/// A cluster that manages itself, with one Machine, its Node and its agent.
struct Site {
    api: MockApi,
    agent: Agent,
    engine: Arc<Engine>,
    _running: DropGuard,
}

impl Site {
    async fn start(mode: &str) -> Self {
        let api = MockApi::start().await;
        api.put(
            CLUSTER,
            &json!({ "metadata": { "labels": { MODE_LABEL: mode } } }),
        );
        let machine =
            json!({ "spec": { "clusterName": "c" }, "status": { "nodeRef": { "name": "m" } } });
        api.put(MACHINE, &machine);
        Self::with(api, MachineApi::ClusterApi).await
    }

    async fn with(api: MockApi, choice: MachineApi) -> Self {
        let adapter = choice
            .served(&api.client(), "fleet")
            .await
            .unwrap()
            .unwrap();
        api.put("/api/v1/namespaces/kube-system", &json!({}));
        let secret = json!({ "data": { "value": api.kubeconfig() } });
        api.put("/api/v1/namespaces/fleet/secrets/c-kubeconfig", &secret);
        let ready = [json!({ "type": "Ready", "status": "True" })];
        api.put(
            NODE,
            &json!({ "status": { "conditions": ready, "nodeInfo": { "systemUUID": "vm" } } }),
        );

        let (flags, shutdown) = (
            Flags::parse_from(["", "--tunnel=false"]),
            CancellationToken::new(),
        );
        let (engine, inbox) = Engine::new(api.client(), adapter, flags.settings, shutdown.clone());
        tokio::spawn(
            (shutdown.clone()).run_until_cancelled_owned(Box::pin(engine.clone().run(inbox))),
        );
        until("the engine to start", || engine.role.serving().is_ok()).await;
        Self {
            agent: Agent::connect(&engine, api.log.clone()).await,
            api,
            engine,
            _running: shutdown.drop_guard(),
        }
    }

    async fn protected() -> Self {
        let site = Self::start("enforce").await;
        let pinned = || {
            site.api.get(MACHINE)["metadata"]["annotations"]
                .to_string()
                .contains("nodeUID")
        };
        until("the hook and the pin", || site.is_hooked() && pinned()).await;
        site
    }

    fn is_hooked(&self) -> bool {
        self.api.get(MACHINE)["metadata"]["annotations"][HOOK].is_string()
    }

    fn remove_hook(&self) {
        let unhooked = json!({ "metadata": { "annotations": { HOOK: null } } });
        self.api.put(MACHINE, &unhooked);
    }

    /// Takes the Machine to the hook stage, and starts the log afresh.
    fn delete(&self) {
        self.delete_up_to("WaitingForPreTerminateHook");
    }

    fn delete_up_to(&self, step: &str) {
        self.api.take_log();
        let deleting = json!({ "type": "Deleting", "status": "True", "reason": step });
        let change = json!({
            "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" },
            "status": { "conditions": [deleting] },
        });
        self.api.put(MACHINE, &change);
    }

    /// Wakes a pass, and changes nothing that it decides on.
    fn nudge(&self) {
        let labels = json!({ "labels": { "nudge": fastrand::u64(..).to_string() } });
        self.api.put(MACHINE, &json!({ "metadata": labels }));
    }

    fn leak(&self) {
        self.agent.show(vec![in_use()]);
    }

    fn status(&self) -> Value {
        self.api.get(DEPARTURE)["status"].clone()
    }

    async fn reaches(&self, phase: &str, reason: &str) {
        let reached = || self.status()["phase"] == phase && self.status()["reason"] == reason;
        until(&format!("{phase}/{reason}"), reached).await;
    }

    async fn announces(&self, reason: &str) {
        until(reason, || {
            self.api.event_reasons().iter().any(|it| it == reason)
        })
        .await;
    }
}

fn in_use() -> GuestVolume {
    GuestVolume {
        driver: "example.com".into(),
        handle: "h".into(),
        state: UseState::InUse.into(),
        ..GuestVolume::default()
    }
}

async fn until(what: &str, done: impl Fn() -> bool) {
    let waiting = async {
        while !done() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_mins(1), waiting).await;
    assert!(waited.is_ok(), "gave up waiting for {what}");
}

fn writes(log: &[String]) -> Vec<&str> {
    let all = log.iter().map(String::as_str);
    all.filter(|it| !it.starts_with("GET") && *it != "rescan")
        .collect()
}

#[tokio::test]
async fn a_release_rests_on_a_rescan_after_live_reads_and_is_recorded_before_the_hook_goes() {
    let site = Site::protected().await;
    site.delete();
    site.reaches("Released", "Detached").await;
    assert!(!site.is_hooked());

    let log = site.api.take_log();
    let expected = [
        "POST departures",
        "PATCH machines/status",
        "PATCH machines",
        "POST events",
        "PUT departures",
    ];
    assert_eq!(writes(&log), expected);
    let at = |entry: &str| log.iter().position(|it| it == entry).unwrap();
    assert!(
        at("GET nodes") < at("rescan") && at("rescan") < at("POST departures"),
        "{log:?}"
    );
}

#[tokio::test]
async fn a_hold_writes_nothing_while_nothing_changes_and_ends_with_the_leak() {
    let site = Site::protected().await;
    site.leak();
    site.delete();
    site.announces("InUseInGuest").await;
    site.api.take_log();
    let mut log = Vec::new();
    for _ in 0..3 {
        site.nudge();
        until("a pass", || site.api.has_logged("rescan")).await;
        log.extend(site.api.take_log());
    }
    assert_eq!((writes(&log), site.is_hooked()), (Vec::new(), true));

    site.agent.show(Vec::new());
    site.reaches("Released", "Detached").await;
}

#[tokio::test]
async fn a_volume_attachment_holds_until_it_is_deleted() {
    let site = Site::protected().await;
    let attachment = "/apis/storage.k8s.io/v1/volumeattachments/va";
    let spec =
        json!({ "nodeName": "m", "attacher": "d", "source": { "persistentVolumeName": "pv" } });
    site.api.put(
        attachment,
        &json!({ "spec": spec, "status": { "attached": true } }),
    );
    until("the attachment", || {
        site.engine.workloads.all()[0].lists_volumes("m")
    })
    .await;
    site.delete();
    site.reaches("Held", "StillAttached").await;
    site.api.remove(attachment);
    site.reaches("Released", "Detached").await;
}

#[tokio::test]
async fn a_failure_of_any_one_write_changes_no_outcome() {
    for failing in [
        "POST departures",
        "PATCH machines/status",
        "PATCH machines",
        "POST events",
        "PUT departures",
    ] {
        let site = Site::protected().await;
        site.api.fail_once(failing);
        site.delete();
        site.reaches("Released", "Detached").await;
        assert!(site.api.has_failed() && !site.is_hooked(), "{failing}");
        assert_eq!(site.status()["outcome"]["kind"], "Released", "{failing}");
        assert!(
            site.api.event_reasons().contains(&"Detached".into()),
            "{failing}"
        );
    }
}

#[tokio::test]
async fn a_hook_that_someone_else_removes_is_recorded_as_an_override() {
    let site = Site::protected().await;
    site.leak();
    site.delete();
    site.announces("InUseInGuest").await;
    site.remove_hook();
    site.reaches("Released", "InUseInGuest").await;
    assert_eq!(site.status()["outcome"]["kind"], "Overridden");
}

#[tokio::test]
async fn observe_mode_places_no_hook_and_says_what_it_would_have_held() {
    let site = Site::start("observe").await;
    site.leak();
    site.delete();
    site.reaches("Observed", "InUseInGuest").await;
    assert_eq!(site.api.event_reasons(), ["WouldHaveHeld"]);
    assert!(!site.is_hooked() && !site.api.has_logged("PATCH machines/status"));
}

#[tokio::test]
async fn mirrors_that_another_cluster_filled_are_not_believed_once_the_right_one_is_back() {
    let site = Site::protected().await;
    let pin = site.api.get(MACHINE)["metadata"]["annotations"][IDENTITY_ANNOTATION].clone();
    let pin = pin.as_str().unwrap().replace("uid-kube-system", "own");
    let own = json!({ "metadata": { "uid": "own" } });
    site.api.put("/api/v1/namespaces/kube-system", &own);
    site.delete();
    let pinned = json!({ "annotations": { IDENTITY_ANNOTATION: pin } });
    site.api.put(MACHINE, &json!({ "metadata": pinned }));

    site.reaches("Released", "Detached").await;
    let first = &site.status()["timeline"][0]["what"];
    assert!(
        first.as_str().unwrap().starts_with("CloudUnknown"),
        "{first}"
    );
}

#[tokio::test]
async fn one_read_that_misses_the_attachment_of_a_volume_at_risk_clears_nothing() {
    let site = Site::protected().await;
    let attachment = "/apis/storage.k8s.io/v1/volumeattachments/va";
    let source = json!({ "persistentVolumeName": "pv" });
    let spec =
        json!({ "nodeName": "m", "attacher": "csi.cloudstack.apache.org", "source": source });
    site.api.put(
        attachment,
        &json!({ "spec": spec, "status": { "attached": true } }),
    );
    let is_listed = || site.engine.workloads.all()[0].lists_volumes("m");
    until("the attachment", is_listed).await;
    site.delete();
    site.reaches("Held", "DataAtRisk").await;

    site.api.answer_once("GET volumeattachments", 404);
    site.nudge();
    let is_doubted = || site.status()["timeline"].to_string().contains("last heard");
    until("the read to be doubted", is_doubted).await;
    assert!(site.is_hooked(), "{}", site.status());

    site.api.remove(attachment);
    site.reaches("Released", "Detached").await;
}

#[tokio::test]
async fn one_read_that_misses_the_node_does_not_make_it_gone() {
    let site = Site::protected().await;
    site.api.answer_once("GET nodes", 404);
    site.delete();
    site.reaches("Released", "Detached").await;
    let first = site.status()["timeline"][0]["what"].to_string();
    assert!(first.contains("CloudUnknown"), "{first}");
}

#[tokio::test]
async fn a_pin_never_names_a_cluster_that_no_longer_answers() {
    let site = Site::protected().await;
    let own = json!({ "metadata": { "uid": "own" } });
    site.api.put("/api/v1/namespaces/kube-system", &own);
    let unpinned = json!({ "annotations": { IDENTITY_ANNOTATION: null } });
    site.api.put(MACHINE, &json!({ "metadata": unpinned }));
    let pin = || site.api.get(MACHINE)["metadata"]["annotations"][IDENTITY_ANNOTATION].clone();
    until("a new pin", || pin().is_string()).await;
    assert!(pin().as_str().unwrap().contains(r#""own""#), "{}", pin());
}
