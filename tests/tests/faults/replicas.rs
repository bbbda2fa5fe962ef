//! Two replicas and a Lease, and how a coordinator stops.

use std::{
    fs,
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use tonic::Code;
use unmoor_tests::{
    host::{process::Process, wait::wait_for},
    kubernetes::kinds,
    unmoor::{Coordinator, ScriptedAgent},
    world::World,
};

use crate::support::{
    RawStream, Scene,
    worlds::{PATIENT, metric, unattended},
};

const LEASE: &str = "unmoor";

struct Replica {
    coordinator: Coordinator,
    process: Process,
}

impl Replica {
    fn start(world: &World, name: &str) -> Result<Self> {
        let dir = world.dir.join(name);
        fs::create_dir(&dir)?;
        let kubeconfig = &world.management.kubeconfig_file;
        let coordinator = Coordinator::new(&dir, kubeconfig, &world.namespace)?;
        let lease = format!("{}/{LEASE}", world.namespace);
        let mut command = coordinator.command(&[PATIENT[0], ("--lease", &lease)])?;
        command.arg("--leader-elect");
        let process = Process::start(command, &world.dir.join(name).with_extension("log"))?;
        process.wait_ready(name, || coordinator.http_get("/readyz").is_ok())?;
        Ok(Self {
            coordinator,
            process,
        })
    }

    fn leads(&self) -> Result<bool> {
        Ok(metric(&self.coordinator, "unmoor_leader", &[])? == Some(1))
    }

    fn exit_code(&self) -> Result<Option<i32>> {
        Ok(wait_for("its exit", || Ok(self.process.exit_status()))?.code())
    }
}

fn held_by<'a>(world: &'a World, leader: &'a Replica) -> Result<Scene<'a>> {
    let mut scene = Scene::new(world, "worker")?;
    scene.coordinator = &leader.coordinator;
    world.wait_until("the hook", || Ok(scene.has_hook()))?;
    scene.hold()?;
    Ok(scene)
}

fn finish_with<'a>(mut scene: Scene<'a>, successor: &'a Replica) -> Result<()> {
    (scene.world).wait_until("the standby to lead", || successor.leads())?;
    assert!(scene.has_hook());
    scene.silence();
    scene.coordinator = &successor.coordinator;
    scene.finish()
}

#[test]
fn a_standby_takes_a_hold_over_within_30_seconds_of_the_leaders_death() -> Result<()> {
    let world = unattended("failover")?;
    let (leader, standby) = (Replica::start(&world, "a")?, Replica::start(&world, "b")?);
    let scene = held_by(&world, &leader)?;
    assert!(leader.leads()? && !standby.leads()?);
    let (cluster, token) = (world.cluster_id(), scene.token()?);
    let agent = ScriptedAgent::dial(&standby.coordinator, &cluster, &token, scene.snapshot(&[]))?;
    assert_eq!(agent.wait_ended()?.code(), Code::Unavailable);
    let held_since = scene.departure()?["status"]["clocks"]["heldSince"].take();

    leader.process.signal(Signal::SIGKILL);
    let killed = Instant::now();
    world.wait_until("the standby to lead", || standby.leads())?;
    assert!(killed.elapsed() < Duration::from_secs(30));
    assert_eq!(
        scene.departure()?["status"]["clocks"]["heldSince"],
        held_since
    );
    finish_with(scene, &standby)
}

#[test]
fn a_standby_sheds_a_crowd_of_callers_and_the_leader_does_not() -> Result<()> {
    let world = unattended("crowd")?;
    let (leader, standby) = (Replica::start(&world, "a")?, Replica::start(&world, "b")?);
    world.wait_until("the first to lead", || leader.leads())?;
    let shed = |replica: &Replica| {
        let name = "unmoor_agent_refusals_total";
        metric(&replica.coordinator, name, &["not_serving"])
    };
    world.wait_until("the standby to shed callers", || {
        for replica in [&leader, &standby].repeat(100) {
            TcpStream::connect(replica.coordinator.agent_address)?;
        }
        Ok(shed(&standby)? > Some(100))
    })?;
    assert_eq!(shed(&leader)?, Some(0));
    Ok(())
}

#[test]
fn a_terminated_leader_keeps_its_holds_ends_its_streams_and_hands_the_lease_back() -> Result<()> {
    let world = unattended("graceful")?;
    let leader = Replica::start(&world, "a")?;
    let scene = held_by(&world, &leader)?;
    let line = RawStream::dial(&scene)?;
    let before = scene.verdict();

    leader.process.signal(Signal::SIGTERM);
    assert_eq!(leader.exit_code()?, Some(0));
    line.wait_ended()?;
    let lease = (world
        .management
        .api
        .object(kinds::LEASE, &world.namespace, LEASE))
    .get()?;
    assert_eq!(lease["spec"]["holderIdentity"], "");
    // A wait that was cancelled is neither a timeout nor a silence.
    assert_eq!(scene.verdict(), before);
    assert!(scene.departure()?["status"]["outcome"].is_null());

    let successor = Replica::start(&world, "b")?;
    finish_with(scene, &successor)
}

#[test]
fn a_leader_whose_lease_is_taken_stops() -> Result<()> {
    let world = unattended("deposed")?;
    let leader = Replica::start(&world, "a")?;
    let lease = world
        .management
        .api
        .object(kinds::LEASE, &world.namespace, LEASE);
    lease.patch(&serde_json::json!({ "spec": { "holderIdentity": "another" } }))?;
    assert_eq!(leader.exit_code()?, Some(1));
    assert!(leader.process.output().contains("Lease"));
    Ok(())
}
