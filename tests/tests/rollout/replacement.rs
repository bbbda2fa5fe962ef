//! Three Machines replaced at once under a three-replica StatefulSet, with real agents and disks.

use std::{thread, time::Duration};

use anyhow::Result;
use unmoor_tests::{
    kubernetes::{api::items, kinds::DEPARTURE},
    scene::{annotate, worlds::with_flags},
    world::World,
};

use crate::{
    stateful_set::{self, Replica},
    support::{PACED_DRAIN, PATIENT, wait_pacing_hook},
};

const REPLICAS: usize = 3;
/// Until a replica is Ready, its controller replaces none of those after it. This is longer than
/// Unmoor gives an ordinary replacement pod to appear.
const START_UP: Duration = Duration::from_secs(6);

/// Returns the greatest number of volumes that were away at once.
fn replace_every_machine(world: &World, paced: bool) -> Result<usize> {
    let machines = |pool: &str| {
        let machine = |index| world.machine(&format!("{pool}-{index}"));
        (0..REPLICAS).map(machine).collect::<Result<Vec<_>>>()
    };
    let (old, new) = (machines("old")?, machines("new")?);
    let mut replicas = stateful_set::create(world, REPLICAS)?;
    for (replica, machine) in replicas.iter_mut().zip(&old) {
        replica.run_on(world, machine, Duration::ZERO)?;
    }
    if paced {
        annotate(&world.cluster, PACED_DRAIN, Some("true"))?;
        (old.iter()).try_for_each(|machine| wait_pacing_hook(world, machine))?;
    }

    old.iter().try_for_each(|machine| machine.delete())?;
    thread::scope(|scope| {
        let kubelets: Vec<_> = (replicas.iter_mut().zip(&new))
            .map(|(replica, machine)| scope.spawn(|| replica.run_on(world, machine, START_UP)))
            .collect();
        (kubelets.into_iter()).try_for_each(|kubelet| kubelet.join().expect("a kubelet panicked"))
    })?;
    for ((machine, successor), replica) in old.iter().zip(&new).zip(&replicas) {
        machine.expect_released("True/Detached")?;
        world.wait_until("the Departure to record the move", || {
            let departures = world.management.api.list(DEPARTURE, &world.namespace)?;
            let mut moves = departures
                .iter()
                .flat_map(|it| items(&it["status"]["moves"]));
            Ok(moves.any(|entry| {
                entry["persistentVolume"] == replica.persistent_volume()
                    && entry["node"] == successor.node().name()
            }))
        })?;
    }

    let absences = (replicas.iter().map(Replica::absence)).collect::<Result<Vec<_>>>()?;
    println!("away during revisions {absences:?}");
    assert!(absences.iter().all(|absence| !absence.is_empty()));
    let away_at = |revision| absences.iter().filter(|it| it.contains(&revision)).count();
    Ok((absences.iter().map(|it| away_at(it.start)).max()).unwrap_or_default())
}

#[test]
fn with_pacing_one_volume_is_away_at_a_time() -> Result<()> {
    assert_eq!(
        replace_every_machine(&with_flags("paced-rollout", PATIENT)?, true)?,
        1
    );
    Ok(())
}

#[test]
fn without_pacing_several_volumes_are_away_at_once() -> Result<()> {
    assert!(replace_every_machine(&with_flags("plain-rollout", PATIENT)?, false)? > 1);
    Ok(())
}
