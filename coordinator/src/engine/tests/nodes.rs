//! The same engine with `--machine-api none`.

use unmoor_core::{decide::departure::RecordedPhase, model::Key};

use super::*;
use crate::witnesses::transport::direct::Direct;

const DELAY: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/unmoor";
const ATTACHMENT: &str = "/apis/storage.k8s.io/v1/volumeattachments/va";

async fn start(labels: Value) -> Site {
    let api = MockApi::start().await;
    let namespace = json!({ "metadata": { "labels": labels } });
    api.put("/api/v1/namespaces/fleet", &namespace);
    let site = Site::with(api, MachineApi::None).await;
    until("the pin", || annotation(&site, IDENTITY_ANNOTATION)).await;
    site
}

async fn enforcing() -> Site {
    start(json!({ MODE_LABEL: "enforce" })).await
}

fn annotation(site: &Site, name: &str) -> bool {
    site.api.get(NODE)["metadata"]["annotations"][name].is_string()
}

fn scale_down(site: &Site, began: Option<&str>) {
    let taint = began.map(|it| json!({ "key": "ToBeDeletedByClusterAutoscaler", "value": it }));
    (site.api).put(
        NODE,
        &json!({ "spec": { "taints": Vec::from_iter(taint) } }),
    );
}

async fn attach(site: &Site) {
    let spec =
        json!({ "nodeName": "m", "attacher": "d", "source": { "persistentVolumeName": "pv" } });
    let attachment = json!({ "spec": spec, "status": { "attached": true } });
    site.api.put(ATTACHMENT, &attachment);
    let is_listed = || site.engine.workloads.all()[0].lists_volumes("m");
    until("the attachment", is_listed).await;
}

#[tokio::test]
async fn the_clusters_uid_is_asked_for_again_after_a_failure() {
    let api = MockApi::start().await;
    api.put("/api/v1/namespaces/kube-system", &json!({}));
    api.fail_once("GET namespaces");
    let agents = Key::new("unmoor-system", "unmoor-agent");
    let direct = Direct::open(api.client(), &agents).await.unwrap();
    assert!(api.has_failed());
    let is_known = || direct.workload.uid().as_deref() == Some("uid-kube-system");
    until("the UID", is_known).await;
}

#[tokio::test]
async fn a_scale_down_is_held_and_released() {
    let site = enforcing().await;
    site.leak();
    scale_down(&site, Some("1"));
    site.announces("InUseInGuest").await;
    assert!(annotation(&site, DELAY));
    let message = site.status()["message"].to_string();
    assert!(
        message.contains("--node-deletion-delay-timeout"),
        "{message}"
    );

    site.agent.show(Vec::new());
    site.reaches("Released", "Detached").await;
    assert!(!annotation(&site, DELAY));
}

#[tokio::test]
async fn a_node_that_goes_in_mid_hold_is_recorded_as_an_expired_hook() {
    let site = enforcing().await;
    site.leak();
    scale_down(&site, Some("1"));
    site.announces("InUseInGuest").await;
    site.api.remove(NODE);
    until("the record to close", || site.status()["phase"] == "Gone").await;
    assert_eq!(site.status()["outcome"]["kind"], "HookExpired");
    assert_eq!(site.status()["causes"][0]["reason"], "InUseInGuest");
    site.announces("HookExpired").await;
}

#[tokio::test]
async fn a_scale_down_that_is_called_off_brings_the_hook_back_and_the_next_starts_afresh() {
    let site = enforcing().await;
    scale_down(&site, Some("1"));
    site.reaches("Released", "Detached").await;
    scale_down(&site, None);
    until("the hook", || annotation(&site, DELAY)).await;
    assert!(site.status().is_null());
    assert!(!site.api.get(NODE).to_string().contains("VolumesDetached"));

    site.leak();
    scale_down(&site, Some("2"));
    site.announces("InUseInGuest").await;
    let first = site.status()["clocks"]["heldSince"].clone();
    // As if the coordinator had missed the time between the two.
    scale_down(&site, Some("3"));
    until("new clocks", || {
        let since = site.status()["clocks"]["heldSince"].clone();
        since.is_string() && since != first
    })
    .await;
    assert!(annotation(&site, DELAY));
    let holds = || {
        (site.api.event_reasons().iter())
            .filter(|it| *it == "InUseInGuest")
            .count()
    };
    until("an Event for each hold", || holds() == 2).await;
}

#[tokio::test]
async fn with_no_label_a_scale_down_is_only_observed() {
    let site = start(json!({})).await;
    site.leak();
    scale_down(&site, Some("1"));
    site.announces("WouldHaveHeld").await;
    assert!(!annotation(&site, DELAY) && !site.api.has_logged("PATCH nodes/status"));
}

#[tokio::test]
async fn a_finalizers_wait_for_a_detach_is_explained_and_not_held() {
    let site = enforcing().await;
    attach(&site).await;
    let failed = json!({ "status": { "detachError": { "message": "busy" } } });
    site.api.put(ATTACHMENT, &failed);
    let deleted = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
    site.api.put(NODE, &json!({ "metadata": deleted }));
    site.announces("DeletionBlocked").await;
    assert_eq!(site.status()["hooked"], false);

    site.api.remove(ATTACHMENT);
    site.reaches("Observed", "Detached").await;
}

#[tokio::test]
async fn a_node_that_just_vanishes_gets_a_record_of_what_was_left() {
    let site = enforcing().await;
    attach(&site).await;
    site.api.remove(NODE);
    site.reaches("Gone", "StillAttached").await;
    assert_eq!(site.status()["outcome"]["kind"], "Observed");
    assert_eq!(site.status()["volumes"][0]["persistentVolume"], "pv");
}

#[tokio::test]
async fn a_release_that_is_concluded_again_after_its_node_has_gone_has_one_event() {
    let site = enforcing().await;
    scale_down(&site, Some("1"));
    site.reaches("Released", "Detached").await;
    site.api.remove(NODE);
    until("the record to close", || site.status()["phase"] == "Gone").await;

    // As if a crash had come between the Event and the last save.
    let (departures, node) = (&site.engine.departures, Key::new("fleet", "m"));
    let mut record = departures.load(&node, "uid-m").await.unwrap().unwrap();
    record.status.phase = RecordedPhase::Held;
    site.api.take_log();
    drop(site.engine.conclude(&mut record, true).await);
    assert!(site.api.has_logged("POST events"));
    assert_eq!(site.api.event_reasons(), ["Detached"]);
}
