//! The paced drain: which pod is evicted, and when.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    faults::{Fault, Proxied},
    host::wait::{stays, wait_until},
    kubernetes::api::items,
    scene::{PACING_HOOK, Scene, annotate},
};

use crate::support::{
    PACED_DRAIN, PATIENT, Paced, QUIET, WAIT_FOR_REATTACH, has_annotation, world_with,
};

#[test]
fn the_next_pod_waits_for_a_verified_detach_and_then_for_the_reattach() -> Result<()> {
    let world = world_with("one-by-one", PACED_DRAIN, "true")?;
    let paced = Paced::new(&world, "worker", 2)?;
    let scene = &paced.scene;
    scene.pod("web", &[], |_| {})?;
    scene.delete()?;
    let first = paced.wait_evicted(1)?[0];
    let (second, stateful_pod) = (1 - first, &paced.stateful_pods[first]);
    assert_eq!(scene.node().object.get()?["spec"]["unschedulable"], true);
    paced.wait_state(second, "Waiting")?;

    // Kubernetes calls it detached, but the guest still has it mounted.
    stateful_pod.volume.detach()?;
    paced.stays_at(1)?;
    paced.wait_state(first, "Leaving")?;
    scene.wait_for_verdict("the account of the drain", |verdict| {
        verdict.message.starts_with("Paced drain:")
            && verdict.message.contains(&stateful_pod.pod.name)
    })?;

    paced.report()?;
    paced.wait_state(first, "Arriving")?;
    paced.stays_at(1)?;

    stateful_pod.arrives()?;
    paced.detach(second)?;
    paced.wait_state(second, "Arriving")?;
    assert!(scene.pod_object("web").get().is_ok(), "it has no volume");
    paced.stateful_pods[second].arrives()?;
    paced.expect_handover("Done")?;
    scene.finish()?;
    assert!(scene.pod_object("web").get().is_err());
    Ok(())
}

#[test]
fn a_reattach_does_not_excuse_a_mount_left_behind() -> Result<()> {
    let world = world_with("left-behind", PACED_DRAIN, "true")?;
    let paced = Paced::new(&world, "worker", 2)?;
    paced.scene.delete()?;
    let first = paced.wait_evicted(1)?[0];
    paced.stateful_pods[first].volume.detach()?;
    paced.stateful_pods[first].arrives()?;
    paced.stays_at(1)?;
    paced.report()?;
    paced.wait_evicted(2).map(drop)
}

#[test]
fn the_limit_counts_across_the_clusters_machines() -> Result<()> {
    let world = world_with("two-by-two", PACED_DRAIN, "2")?;
    let machines = [Paced::new(&world, "a", 2)?, Paced::new(&world, "b", 2)?];
    machines.iter().try_for_each(|paced| paced.scene.delete())?;
    let evicted = || -> Vec<_> {
        let of = |at: usize| machines[at].evicted().into_iter().map(move |pod| (at, pod));
        of(0).chain(of(1)).collect()
    };
    let mut moved = Vec::new();
    for expected in [2, 3, 4, 4] {
        world.wait_until("the next eviction", || Ok(evicted().len() >= expected))?;
        if expected < 4 {
            let steady = || evicted().len() == expected;
            stays("two to be away", QUIET, steady)?;
        }
        let next = evicted().into_iter().find(|pod| !moved.contains(pod));
        let (machine, pod) = next.unwrap();
        machines[machine].relocate(pod)?;
        moved.push((machine, pod));
    }
    for paced in &machines {
        paced.expect_handover("Done")?;
        paced.scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_disruption_budget_holds_and_is_named() -> Result<()> {
    let world = world_with("budget", PACED_DRAIN, "true")?;
    let paced = Paced::new(&world, "worker", 1)?;
    let budget = paced.stateful_pods[0].protect(&world)?;
    paced.scene.delete()?;
    (paced.scene).wait_for_verdict("the budget's name", |v| v.message.contains(&budget.name))?;
    paced.stays_at(0)?;

    budget.patch_status(&json!({ "currentHealthy": 2, "disruptionsAllowed": 1 }))?;
    paced.relocate(0)?;
    paced.expect_handover("Done")?;
    paced.scene.finish()
}

#[test]
fn drain_rules_set_the_order_and_spare_pods() -> Result<()> {
    let world = world_with("rules", PACED_DRAIN, "4")?;
    let paced = Paced::new(&world, "worker", 4)?;
    let rules = [
        json!({ "behavior": "Skip" }),
        json!({ "behavior": "WaitCompleted" }),
        json!({ "behavior": "Drain", "order": 1 }),
        json!({ "behavior": "Drain", "order": -1 }),
    ];
    for (stateful_pod, rule) in paced.stateful_pods.iter().zip(&rules) {
        stateful_pod.rule(&world, rule)?;
    }
    paced.scene.delete()?;
    assert_eq!(paced.wait_evicted(1)?, [3]);
    paced.stays_at(1)?;
    paced.relocate(3)?;

    // A pod that must complete has order 0.
    let job = &paced.stateful_pods[1].pod;
    (paced.scene).wait_for_verdict("the job's name", |v| v.message.contains(&job.name))?;
    paced.stays_at(1)?;
    job.delete()?;
    paced.detach(1)?;
    paced.relocate(2)?;
    paced.expect_handover("Done")?;
    let spared = &paced.stateful_pods[0];
    (paced.scene).expect_warning("False/NotDrained", &[&spared.volume.claim])?;
    assert!(!spared.is_evicted());
    Ok(())
}

#[test]
fn a_volume_that_never_arrives_delays_the_next_pod_only_for_the_reattach_wait() -> Result<()> {
    let world = world_with("no-arrival", PACED_DRAIN, "true")?;
    annotate(&world.cluster, WAIT_FOR_REATTACH, Some("3s"))?;
    let paced = Paced::new(&world, "worker", 2)?;
    paced.scene.delete()?;
    let first = paced.wait_evicted(1)?[0];
    let start = Instant::now();
    paced.detach(first)?;
    paced.wait_evicted(2)?;
    assert!(start.elapsed().as_secs() >= 3);
    assert!(has_annotation(&paced.scene, PACING_HOOK));
    Ok(())
}

#[test]
fn each_pod_has_the_detach_timeout_to_itself() -> Result<()> {
    let world = world_with("stuck-detach", PACED_DRAIN, "true")?;
    let scene = Scene::with(&world, "worker", |machine| {
        machine["spec"]["deletion"]["nodeVolumeDetachTimeoutSeconds"] = 3.into();
    })?;
    let paced = Paced::of(scene, 2)?;
    let mut start = Instant::now();
    paced.scene.delete()?;
    let first = paced.wait_evicted(1)?[0];
    for index in [first, 1 - first] {
        paced.wait_state(index, "Arriving")?;
        assert!(start.elapsed().as_secs() >= 3);
        start = Instant::now();
        paced.stateful_pods[index].arrives()?;
    }
    assert_eq!(paced.scene.event("Drain", "TimedOut")?["type"], "Warning");
    paced.expect_handover("Done")
}

/// What a crash cannot undo.
fn progress(paced: &Paced) -> Result<(Vec<Value>, Vec<usize>)> {
    let departures = paced.scene.departures()?;
    let pods = (departures.iter()).flat_map(|it| items(&it["status"]["pacedDrain"]["pods"]));
    Ok((
        pods.map(|pod| pod["state"].clone()).collect(),
        paced.evicted(),
    ))
}

#[test]
fn a_turn_that_could_not_be_stored_is_stored_before_the_eviction() -> Result<()> {
    let world = world_with("paced-retried", PACED_DRAIN, "true")?;
    let paced = Paced::new(&world, "worker", 1)?;
    let proxied = Proxied::start(&world, 0, PATIENT)?;
    paced.scene.silence();
    paced.report()?;
    proxied.faults.throttle_next(r#""state":"Leaving""#);
    // The first is the dry run.
    (proxied.faults).crash_after(2, |write| write.contains("/eviction"));
    paced.scene.delete()?;
    paced.wait_evicted(1)?;
    wait_until("the crash", || Ok(proxied.faults.crashed_on().is_some()))?;
    assert_eq!(proxied.faults.struck(Fault::Throttled), 1);
    assert_eq!(progress(&paced)?.0, ["Leaving"]);
    Ok(())
}

/// The coordinator dies after its first write, then after its second, and so on. The count starts
/// again whenever the drain has got further. It never sees the reply to a fatal write.
#[test]
fn it_resumes_after_crashes_between_its_writes() -> Result<()> {
    let world = world_with("paced-crashes", PACED_DRAIN, "true")?;
    let paced = Paced::new(&world, "worker", 2)?;
    let proxied = Proxied::start(&world, 0, PATIENT)?;
    let faults = &proxied.faults;
    let (mut fatal, mut reached) = (Vec::new(), Vec::new());
    let mut crash_until = |what: &str, done: &dyn Fn() -> bool| {
        wait_until(what, || {
            if let Some(write) = faults.crashed_on() {
                let now = progress(&paced)?;
                println!("crashed after {write} at {now:?}");
                fatal.push(write);
                let repeats = reached.iter().filter(|before| **before == now).count();
                reached.push(now);
                paced.scene.silence();
                faults.crash_after_write(repeats + 1);
                proxied.restart()?;
                // The next crash may come before the stream is accepted.
                let reported = paced.report();
                if faults.crashed_on().is_none() {
                    reported?;
                }
            }
            Ok(done())
        })
    };
    paced.scene.silence();
    paced.report()?;
    faults.crash_after_write(1);
    paced.scene.delete()?;
    crash_until("the first eviction", &|| !paced.evicted().is_empty())?;
    let first = paced.evicted()[0];
    paced.detach(first)?;
    crash_until("the detach to be noted", &|| {
        progress(&paced).is_ok_and(|(states, _)| states.contains(&"Arriving".into()))
    })?;
    let start = Instant::now();
    crash_until("a quiet spell", &|| start.elapsed() > QUIET)?;
    assert_eq!(paced.evicted(), [first]);

    paced.stateful_pods[first].arrives()?;
    crash_until("the second eviction", &|| paced.evicted().len() == 2)?;
    paced.relocate(1 - first)?;
    crash_until("the handover", &|| {
        !has_annotation(&paced.scene, PACING_HOOK)
    })?;
    assert!(fatal.iter().any(|write| write.contains("/eviction")));

    faults.stop();
    paced.scene.silence();
    proxied.restart()?;
    paced.expect_handover("Done")?;
    paced.scene.finish()
}
