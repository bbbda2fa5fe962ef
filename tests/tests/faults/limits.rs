//! The limits on agents. Each refusal has a status and is counted, and none clears a Machine.

use std::{
    io::{ErrorKind, Read},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::Result;
use tonic::Code;
use unmoor_proto::v1::Snapshot;
use unmoor_tests::{host::wait::stays, world::World};

use crate::support::{
    RawStream, Scene, connect,
    worlds::{self, PATIENT, metric, patient},
};

const MAX_MESSAGE_BYTES: usize = 2 << 20;

fn padded(scene: &Scene, bytes: usize) -> Snapshot {
    Snapshot {
        warnings: vec!["x".repeat(bytes)],
        ..scene.snapshot(&[])
    }
}

fn expect_counted(world: &World, cause: &str) -> Result<()> {
    world.wait_until(&format!("a refusal for {cause}"), || {
        Ok(metric(&world.coordinator, "unmoor_agent_refusals_total", &[cause])? > Some(0))
    })
}

#[test]
fn a_message_over_2_mib_ends_its_stream_and_one_under_it_counts() -> Result<()> {
    let (scene, _) = Scene::held(patient()?, "oversize")?;
    let line = RawStream::dial(&scene)?;
    line.send(&padded(&scene, MAX_MESSAGE_BYTES), 0);
    assert_eq!(line.wait_ended()?.code(), Code::OutOfRange);
    expect_counted(scene.world, "too_large")?;
    scene.wait_held("False/InUseInGuest", &[])?;

    scene.reports(padded(&scene, MAX_MESSAGE_BYTES - 1000))?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_burst_of_snapshots_is_taken_and_a_flood_ends_its_stream() -> Result<()> {
    let scene = Scene::new(patient()?, "flood")?;
    let (line, snapshot) = (RawStream::dial(&scene)?, scene.snapshot(&[]));
    assert!((0..90).all(|_| line.send(&snapshot, 0)));
    stays("the stream to stay", Duration::from_secs(1), || {
        line.is_open()
    })?;

    (0..5000).all(|_| line.send(&snapshot, 0));
    assert_eq!(line.wait_ended()?.code(), Code::ResourceExhausted);
    expect_counted(scene.world, "too_fast")
}

#[test]
fn an_answer_to_a_request_that_was_never_made_ends_its_stream() -> Result<()> {
    let scene = Scene::new(patient()?, "prophet")?;
    let line = RawStream::dial(&scene)?;
    line.send(&scene.snapshot(&[]), u64::MAX);
    assert_eq!(line.wait_ended()?.code(), Code::InvalidArgument);
    expect_counted(scene.world, "invalid")
}

#[test]
fn a_nodes_fourth_stream_replaces_its_oldest() -> Result<()> {
    let scene = Scene::new(patient()?, "streams")?;
    let lines = (0..4).map(|_| RawStream::dial(&scene));
    let lines = lines.collect::<Result<Vec<_>>>()?;
    assert_eq!(lines[0].wait_ended()?.code(), Code::Unavailable);
    assert!(lines[1..].iter().all(RawStream::is_open));
    Ok(())
}

#[test]
fn a_connection_carries_four_streams_at_a_time() -> Result<()> {
    let world = patient()?;
    let scenes = [
        Scene::new(world, "shared-a")?,
        Scene::new(world, "shared-b")?,
    ];
    let channel = connect(&world.coordinator, &world.coordinator.certificate.ca)?;
    let open = |n: usize| RawStream::open(&channel, &world.cluster_id(), &scenes[n % 2].token()?);
    let mut lines = (0..4).map(open).collect::<Result<Vec<_>>>()?;
    lines.iter().try_for_each(RawStream::wait_accepted)?;
    let fifth = open(4)?;
    stays("the fifth to wait", Duration::from_secs(2), || {
        !fifth.is_open()
    })?;
    lines.pop();
    fifth.wait_accepted()
}

#[test]
fn connections_past_the_limit_are_refused_until_one_ends() -> Result<()> {
    let world = worlds::with_flags("connections", &[PATIENT[0], ("--max-connections", "2")])?;
    let scene = Scene::new(&world, "worker")?;
    let (first, second) = (RawStream::dial(&scene)?, RawStream::dial(&scene)?);
    assert!(RawStream::dial(&scene).is_err());
    expect_counted(&world, "too_many_connections")?;
    drop(first);
    world.wait_until("room for another", || Ok(RawStream::dial(&scene).is_ok()))?;
    assert!(second.is_open());
    Ok(())
}

#[test]
fn idle_unauthenticated_connections_are_capped_and_keep_no_agent_out() -> Result<()> {
    let flags = [PATIENT[0], ("--max-unauthenticated", "4")];
    let world = worlds::with_flags("lobby", &flags)?;
    let scene = Scene::new(&world, "worker")?;
    let idle = (0..20).map(|_| -> Result<_> {
        let socket = TcpStream::connect(world.coordinator.agent_address)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    });
    let idle = idle.collect::<Result<Vec<_>>>()?;
    let is_open = |mut socket: &TcpStream| {
        (socket.read(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    let open = || idle.iter().filter(|socket| is_open(socket)).count();
    world.wait_until("the surplus to be closed", || Ok(open() <= 4))?;
    assert_eq!(open(), 4);
    expect_counted(&world, "too_many_connections")?;

    world.wait_until("an agent to get in", || Ok(scene.shows(&[]).is_ok()))?;
    assert_eq!(open(), 3);
    world.wait_until("the rest to time out", || Ok(open() == 0))?;
    scene.delete()?;
    scene.finish()
}

#[test]
fn a_misbehaving_agent_does_not_starve_the_others() -> Result<()> {
    let world = World::new("noisy")?;
    let (noisy, quiet) = (Scene::new(&world, "noisy")?, Scene::new(&world, "quiet")?);
    let volume = noisy.volume()?;
    let flaps = [volume.leaked(), volume.idle()].map(|trace| noisy.snapshot(&[trace]));
    let (cluster, coordinator) = (world.cluster_id(), &*world.coordinator);
    let done = AtomicBool::new(false);
    // It reconnects for ever, flaps as fast as it can, and answers no request.
    let pester = |token: String| -> Result<()> {
        while !done.load(Ordering::Acquire) {
            let channel = connect(coordinator, &coordinator.certificate.ca)?;
            let line = RawStream::open(&channel, &cluster, &token)?;
            while flaps.iter().all(|snapshot| line.send(snapshot, 0)) {}
        }
        Ok(())
    };
    let tokens = [noisy.token()?, "expired".into()];
    noisy.delete()?;
    thread::scope(|scope| {
        let pests = tokens.map(|token| scope.spawn(|| pester(token)));
        let outcome = (expect_counted(&world, "too_fast"))
            .and_then(|()| expect_counted(&world, "unauthenticated"))
            .and_then(|()| quiet.hold())
            .and_then(|_| quiet.finish());
        done.store(true, Ordering::Release);
        for pest in pests {
            pest.join().expect("a pest panicked")?;
        }
        outcome
    })?;
    assert!(noisy.has_hook());
    Ok(())
}
