//! Keeping Departures: through failed writes, and after their Machines have gone.

use std::time::Duration;

use serde_json::json;
use unmoor_core::{
    decide::{
        departure::{Delay, Ending, JudgedVolume, RecordedPhase},
        verdict::Reason,
    },
    model::{Key, Machine, Volume},
};

use super::{DEPARTURE, MachineApi, MockApi, Site, until};
use crate::k8s::{clock, departures::Store};

fn machine() -> Machine {
    Machine {
        key: Key::new("fleet", "m"),
        uid: "uid-m".into(),
        ..Machine::default()
    }
}

#[tokio::test]
async fn a_release_that_has_landed_replaces_a_hold_that_was_stored_meanwhile() {
    let api = MockApi::start().await;
    let store = Store::new(api.client());
    let mut record = store.load_or_begin(&machine()).await.unwrap();
    let mut status = record.status.clone();
    status.end(Ending::Released, clock::now());
    store.save(&mut record, status.clone()).await.unwrap();
    let held = json!({ "status": { "phase": "Held", "outcome": null } });
    api.put(DEPARTURE, &held);

    status.phase = RecordedPhase::Released;
    store.save(&mut record, status).await.unwrap();
    assert_eq!(api.get(DEPARTURE)["status"]["outcome"]["kind"], "Released");
}

#[tokio::test]
async fn a_leak_that_could_not_be_stored_outlasts_a_conflict() {
    let api = MockApi::start().await;
    let (store, machine) = (Store::new(api.client()), machine());
    let save = async |leaks: [Option<bool>; 2]| {
        let mut record = store.load_or_begin(&machine).await.unwrap();
        let mut status = record.status.clone();
        for (name, leaked) in ["a", "b"].into_iter().zip(leaks) {
            let Some(leaked) = leaked else { continue };
            let mut volume = Volume::default();
            (volume.id.handle, volume.leaked) = (name.into(), leaked);
            status.volumes.retain(|it| it.volume.id != volume.id);
            let reason = Reason::InUseInGuest;
            status.volumes.push(JudgedVolume { volume, reason });
        }
        store.save(&mut record, status).await
    };
    save([Some(false), Some(false)]).await.unwrap();
    api.fail_once("PUT departures");
    save([Some(true), None]).await.unwrap_err();
    // Another leader, which has seen the other volume leak.
    let mut volumes = api.get(DEPARTURE)["status"]["volumes"].clone();
    volumes[1]["leaked"] = json!(true);
    api.put(DEPARTURE, &json!({ "status": { "volumes": volumes } }));

    assert!(save([None; 2]).await.unwrap_err().is_stale());
    save([None; 2]).await.unwrap();
    let volumes = &api.get(DEPARTURE)["status"]["volumes"];
    assert_eq!([&volumes[0]["leaked"], &volumes[1]["leaked"]], [true; 2]);
}

#[tokio::test]
async fn a_finished_record_still_counts_and_goes_only_when_it_has_expired() {
    let api = MockApi::start().await;
    let labels = json!({ "labels": { super::MODE_LABEL: "enforce" } });
    api.put(super::CLUSTER, &json!({ "metadata": labels }));
    let path = |name| format!("/apis/unmoor.dev/v1alpha1/namespaces/fleet/departures/{name}");
    for (name, days) in [("a-recent", 1), ("b-expired", 400)] {
        let at = clock::now().moved(-days * 86_400_000);
        let outcome = json!({ "kind": "Released", "at": at, "heldSeconds": 90 });
        let record = json!({
            "spec": { "formatVersion": 1, "machine": name, "machineUID": name, "cluster": "c" },
            "status": { "phase": "Gone", "hooked": true, "outcome": outcome, "machineGoneAt": at },
        });
        api.put(&path(name), &record);
    }
    let site = Site::with(api, MachineApi::ClusterApi).await;
    let mirror = &site.engine.departures.mirror;
    until("the expiry", || {
        mirror.get(&Key::new("fleet", "b-expired")).is_none()
    })
    .await;
    assert!(site.api.get(&path("b-expired")).is_null());

    let kept = mirror.get(&Key::new("fleet", "a-recent")).unwrap();
    assert!(kept.whole().is_none() && site.api.get(&path("a-recent")).is_object());
    let machine = Key::new("fleet", "a-recent");
    let newest = site.engine.departures.newest(&machine).await;
    assert_eq!(newest.unwrap().unwrap().spec.machine, "a-recent");
    assert_eq!(kept.cluster(), Key::new("fleet", "c"));
    assert_eq!(
        kept.summary(clock::now()).delays,
        [(Delay::Held, Duration::from_secs(90))]
    );
}
