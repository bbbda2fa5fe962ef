//! What changes in the middle of a pass, between its live reads and the rescan's answer.

use serde_json::{Value, json};
use unmoor_core::model::{Time, text::sha256_hex};

use super::{DEPARTURE, MACHINE, NODE, Site, in_use, until};
use crate::k8s::clock;

/// That of the volume which [`Site::leak`] shows. The live read asks for it, and finds none.
fn attachment() -> (String, Value) {
    let name = sha256_hex("hexample.comm");
    let source =
        json!({ "inlineVolumeSpec": { "csi": { "driver": "example.com", "volumeHandle": "h" } } });
    let spec = json!({ "nodeName": "m", "attacher": "example.com", "source": source });
    (
        format!("/apis/storage.k8s.io/v1/volumeattachments/csi-{name}"),
        json!({ "spec": spec, "status": { "attached": true } }),
    )
}

async fn held() -> Site {
    let site = Site::protected().await;
    site.leak();
    site.delete();
    site.announces("InUseInGuest").await;
    site
}

async fn is_still_attached(site: &Site) -> bool {
    let is_held = || site.status()["reason"] == "StillAttached";
    until("a verdict", || is_held() || !site.is_hooked()).await;
    site.is_hooked()
}

#[tokio::test]
async fn a_guest_that_clears_after_the_live_read_has_kubernetes_read_again() {
    let site = held().await;
    let scanning = site.agent.scanning.lock().await;
    site.nudge();
    until("a rescan", || site.agent.is_asked()).await;
    let (path, attachment) = attachment();
    site.api.put_unwatched(&path, attachment);
    site.agent.show(Vec::new());
    drop(scanning);
    assert!(is_still_attached(&site).await, "{}", site.status());
}

#[tokio::test]
async fn an_attachment_that_the_watch_shows_during_the_rescan_holds() {
    let site = held().await;
    let (path, attachment) = attachment();
    let is_listed = || site.engine.workloads.all()[0].lists_volumes("m");
    site.api.put(&path, &attachment);
    until("the attachment", is_listed).await;
    site.agent.show(Vec::new());
    assert!(is_still_attached(&site).await);

    let scanning = site.agent.scanning.lock().await;
    site.api.remove(&path);
    until("a rescan", || site.agent.is_asked() && !is_listed()).await;
    site.api.put(&path, &attachment);
    until("the attachment", is_listed).await;
    site.api.take_log();
    drop(scanning);
    until("another round", || {
        site.api.has_logged("rescan") || !site.is_hooked()
    })
    .await;
    assert!(site.is_hooked(), "{}", site.status());
}

#[tokio::test]
async fn a_node_that_goes_with_its_vm_during_an_observed_pass_was_not_down_before() {
    let site = Site::start("observe").await;
    site.leak();
    site.delete();
    site.reaches("Observed", "InUseInGuest").await;
    let scanning = site.agent.scanning.lock().await;
    site.nudge();
    until("a rescan", || site.agent.is_asked()).await;

    let deleting = json!({ "type": "Deleting", "status": "True", "reason": "DeletingNode" });
    (site.api).put(MACHINE, &json!({ "status": { "conditions": [deleting] } }));
    site.api.remove(NODE);
    site.agent.show(Vec::new());
    drop(scanning);
    until("a verdict", || site.status()["reason"] != "InUseInGuest").await;
    let status = site.status();
    assert!(status["clocks"]["downSince"].is_null(), "{status}");
}

#[tokio::test]
async fn a_node_that_another_cluster_lacks_is_not_down_though_that_cluster_half_answers() {
    let site = held().await;
    let other = json!({ "metadata": { "uid": "another" } });
    site.api.put("/api/v1/namespaces/kube-system", &other);
    site.api.keep_failing("GET pods");
    site.api.remove(NODE);
    let is_told = || {
        site.status()["message"]
            .to_string()
            .contains("another cluster")
    };
    until("the swap to be told", is_told).await;
    let status = site.status();
    assert!(!status.to_string().contains("NodeDown"), "{status}");
}

#[tokio::test]
async fn an_earlier_leaders_release_that_lands_during_a_pass_is_not_taken_for_an_override() {
    let site = Site::protected().await;
    let outcome = json!({ "kind": "Released", "at": "2026-01-01T00:00:00Z", "heldSeconds": 9 });
    let record = json!({
        "spec": { "formatVersion": 1, "machine": "m", "machineUID": "uid-m", "cluster": "c" },
        "status": { "phase": "Held", "hooked": true, "reason": "TimedOut", "outcome": outcome },
    });
    site.api.put(DEPARTURE, &record);
    site.leak();
    let scanning = site.agent.scanning.lock().await;
    site.delete();
    until("a rescan", || site.agent.is_asked()).await;
    site.remove_hook();
    drop(scanning);
    until("the end", || site.status()["phase"] == "Released").await;
    assert_eq!(site.status()["outcome"]["kind"], "Released");
}

#[tokio::test]
async fn a_release_that_another_leader_has_just_stored_is_given_time_to_land() {
    let site = held().await;
    let outcome = json!({ "kind": "Released", "at": clock::now(), "heldSeconds": 9 });
    let released = json!({ "status": { "reason": "Detached", "outcome": outcome } });
    site.api.put(DEPARTURE, &released);
    let mut other = in_use();
    other.handle = "other".into();
    site.agent.show(vec![in_use(), other]);
    until("the hold", || site.status()["outcome"].is_null()).await;
    let status = site.status();
    let at = |it: &Value| it["at"].as_str().unwrap().parse::<Time>().unwrap();
    let held_at = at(status["timeline"].as_array().unwrap().last().unwrap());
    assert!(held_at.since(at(&outcome)).as_secs() >= 3, "{status}");
}

#[tokio::test]
async fn a_deposed_leader_does_not_announce_its_successors_release_as_an_override() {
    let site = held().await;
    let outcome = json!({ "kind": "Released", "at": "2026-01-01T00:00:00Z", "heldSeconds": 9 });
    let released = json!({ "status": { "reason": "Detached", "outcome": outcome } });
    site.api.put(DEPARTURE, &released);
    site.remove_hook();
    site.reaches("Released", "Detached").await;
    let reasons = site.api.event_reasons();
    assert!(!reasons.contains(&"Overridden".into()), "{reasons:?}");
}

#[tokio::test]
async fn a_machine_that_was_overridden_early_and_goes_between_passes_gets_a_last_verdict() {
    for (first, last, reason) in [
        (vec![in_use()], Vec::new(), "Detached"),
        (Vec::new(), vec![in_use()], "InUseInGuest"),
    ] {
        let site = Site::protected().await;
        site.agent.show(first);
        site.delete_up_to("WaitingForVolumeDetach");
        until("a verdict", || site.status()["reason"].is_string()).await;
        site.remove_hook();
        until("the override", || site.status()["phase"] == "Released").await;

        site.agent.hide(last);
        site.api.remove(MACHINE);
        until("the end", || site.status()["phase"] == "Gone").await;
        let status = site.status();
        assert_eq!(status["reason"], reason, "{status}");
        assert_eq!(status["outcome"]["kind"], "Overridden", "{status}");
        assert_eq!(site.api.event_reasons(), ["Overridden"]);
    }
}

#[tokio::test]
async fn a_failed_detach_that_outruns_the_agents_report_is_blamed_on_the_real_holder() {
    let site = Site::protected().await;
    let (path, mut attachment) = attachment();
    attachment["status"]["detachError"] = json!({ "message": "busy" });
    site.api.put(&path, &attachment);
    let is_listed = || site.engine.workloads.all()[0].lists_volumes("m");
    until("the attachment", is_listed).await;
    site.agent.hide(vec![in_use()]);
    site.delete_up_to("WaitingForVolumeDetach");
    until("a verdict", || site.status()["reason"].is_string()).await;
    assert_eq!(site.status()["reason"], "InUseInGuest");
    site.announces("DeletionBlocked").await;
}

#[tokio::test]
async fn a_wait_that_shows_no_fault_is_rescanned_once_it_lasts() {
    let site = Site::protected().await;
    let (path, attachment) = attachment();
    site.api.put(&path, &attachment);
    let is_listed = || site.engine.workloads.all()[0].lists_volumes("m");
    until("the attachment", is_listed).await;
    site.agent.hide(vec![in_use()]);
    site.delete_up_to("WaitingForVolumeDetach");
    site.announces("DeletionBlocked").await;
    assert_eq!(site.status()["reason"], "InUseInGuest");
}
