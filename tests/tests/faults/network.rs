//! Faults on the coordinator's connections change no outcome. No timeout can be what ends a
//! deletion here: they are all an hour or more.

use std::{thread, time::Duration};

use anyhow::Result;
use unmoor_tests::{
    faults::{Fault, Proxied},
    world::World,
};

use crate::stories::{Ending, Story};

/// Long enough for an agent to redial and answer.
const BETWEEN_CUTS: Duration = Duration::from_secs(3);

fn proxied_world(name: &str) -> Result<(World, Proxied)> {
    let world = World::new(name)?;
    let flags = [("--doubt-timeout", "1h"), ("--resync-interval", "2s")];
    let proxied = Proxied::start(&world, 1, &flags)?;
    Ok((world, proxied))
}

/// Plays a True and a non-True release side by side, with `before_step` ahead of each step.
fn play_both(world: &World, before_step: impl Fn() + Sync) -> Result<()> {
    let play = |name, ending| Story::begin(world, name, ending)?.play(&before_step);
    thread::scope(|scope| {
        let other = scope.spawn(|| play("staying", Ending::NotDrained));
        play("clean", Ending::Detached)?;
        other.join().expect("the story panicked")
    })
}

fn outcomes_hold_under(name: &str, rates: &[(Fault, f64)]) -> Result<()> {
    let (world, proxied) = proxied_world(name)?;
    for (fault, rate) in rates {
        proxied.faults.set(*fault, *rate);
    }
    play_both(&world, || {})?;
    for (fault, _) in rates {
        assert!(proxied.faults.struck(*fault) > 0, "no {fault:?} struck");
    }
    Ok(())
}

#[test]
fn a_run_with_no_faults_has_the_outcomes_that_the_others_expect() -> Result<()> {
    outcomes_hold_under("network-clean", &[])
}

#[test]
fn conflicts_and_lost_replies_change_no_outcome() -> Result<()> {
    let rates = [(Fault::Conflict, 0.4), (Fault::LostReply, 0.3)];
    outcomes_hold_under("network-conflicts", &rates)
}

#[test]
fn throttled_slow_and_failing_requests_change_no_outcome() -> Result<()> {
    let rates = [
        (Fault::Throttled, 0.1),
        (Fault::SlowRequest, 0.1),
        (Fault::WorkloadOutage, 0.1),
    ];
    outcomes_hold_under("network-throttled", &rates)
}

#[test]
fn late_and_dropped_watch_events_change_no_outcome() -> Result<()> {
    let rates = [(Fault::LateEvent, 0.5), (Fault::DroppedEvent, 0.4)];
    outcomes_hold_under("network-late", &rates)
}

#[test]
fn watches_that_deliver_nothing_change_no_outcome() -> Result<()> {
    outcomes_hold_under("network-dead-watches", &[(Fault::DroppedEvent, 1.0)])
}

#[test]
fn cut_agent_streams_change_no_outcome() -> Result<()> {
    let (world, proxied) = proxied_world("network-cuts")?;
    thread::scope(|scope| {
        let player = scope.spawn(|| play_both(&world, || proxied.streams.cut()));
        while !player.is_finished() {
            thread::sleep(BETWEEN_CUTS);
            proxied.streams.cut();
        }
        player.join().expect("the stories panicked")
    })?;
    assert!(proxied.faults.struck(Fault::CutStream) > 0);
    Ok(())
}

#[test]
fn a_black_holed_agent_acquits_nothing_and_finds_its_own_way_back() -> Result<()> {
    let (world, proxied) = proxied_world("network-black-hole")?;
    let mut story = Story::begin(&world, "worker", Ending::Detached)?;
    story.delete()?;

    proxied.streams.black_hole();
    story.end_leak();
    story.detach()?;
    story.machine.expect_held("False/InUseInGuest")?;
    assert_eq!(proxied.faults.struck(Fault::BlackHole), 1);

    // Nothing closes the connection: the agent's keepalive has to find it dead.
    story.check_outcome()
}
