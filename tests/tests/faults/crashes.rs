//! The coordinator dies after its Nth write, for every N. The write is applied, and the
//! coordinator never sees the reply.
//!
//! Writes are counted from each of the operator's steps, because their number during the drain
//! varies from run to run. So run N has up to one crash for each step.

use std::{collections::BTreeSet, thread};

use anyhow::{Context, Result};
use unmoor_tests::{
    faults::{Fault, Proxied},
    host::wait::wait_until,
    world::World,
};

use crate::stories::{Ending, Story};

/// Each has its own coordinator, and takes every `LANES`th N.
const LANES: usize = 3;
/// No step of a deletion takes nearly this many.
const MOST_WRITES: usize = 40;
const KINDS: [&str; 5] = [
    "POST departures",
    "PUT departures",
    "PATCH machines/status",
    "PATCH machines",
    "POST events",
];

/// Plays the story while a second thread restarts the coordinator. Returns the fatal writes.
fn play_with_crashes(
    story: Story<'_>,
    proxied: &Proxied,
    arm: impl Fn() + Send,
) -> Result<Vec<String>> {
    let faults = &proxied.faults;
    thread::scope(|scope| {
        let player = scope.spawn(|| {
            let outcome = story.play(arm);
            faults.stop();
            outcome
        });
        let mut fatal = Vec::new();
        while !player.is_finished() || faults.crashed_on().is_some() {
            let due = || Ok(player.is_finished() || faults.crashed_on().is_some());
            // The player has deadlines of its own.
            wait_until("a crash", due).ok();
            if let Some(write) = faults.crashed_on() {
                fatal.push(write);
                proxied.restart()?;
            }
        }
        let outcome = player.join().expect("the story panicked");
        outcome.with_context(|| format!("with crashes after {fatal:?}"))?;
        Ok(fatal)
    })
}

fn start(name: &str, doubt_timeout: &str) -> Result<(World, Proxied)> {
    let world = World::new(&format!("crashes-{name}").to_lowercase())?;
    let flags = [
        ("--doubt-timeout", doubt_timeout),
        ("--reconnect-grace", "1h"),
    ];
    let proxied = Proxied::start(&world, 0, &flags)?;
    Ok((world, proxied))
}

/// Goes on until N is past the last write, so each lane ends with a clean run.
fn run_lane(lane: usize, ending: Ending, doubt_timeout: &str) -> Result<Vec<String>> {
    let (world, proxied) = start(&format!("{ending:?}-{lane}"), doubt_timeout)?;
    let mut fatal = Vec::new();
    for n in (lane..=MOST_WRITES).step_by(LANES) {
        let story = Story::begin(&world, &format!("n{n}"), ending)?;
        let crashes = play_with_crashes(story, &proxied, || proxied.faults.crash_after_write(n))?;
        println!("{ending:?}, N = {n}: {crashes:?}");
        if crashes.is_empty() {
            assert_eq!(proxied.faults.struck(Fault::Crash), fatal.len());
            return Ok(fatal);
        }
        fatal.extend(crashes);
    }
    anyhow::bail!("a step took more than {MOST_WRITES} writes")
}

/// Such as `PATCH machines/status`, from a path with a namespace and a name in it.
fn kind_of(write: &str) -> String {
    let (method, path) = write.split_once(' ').unwrap_or_default();
    let words: Vec<_> = path.split('/').skip(6).step_by(2).collect();
    format!("{method} {}", words.join("/"))
}

fn crash_after_every_write(ending: Ending, doubt_timeout: &str) -> Result<()> {
    let lanes = thread::scope(|scope| {
        let lanes: Vec<_> = (1..=LANES)
            .map(|lane| scope.spawn(move || run_lane(lane, ending, doubt_timeout)))
            .collect();
        (lanes.into_iter())
            .map(|lane| lane.join().expect("a lane panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    let kinds: BTreeSet<_> = lanes.iter().flatten().map(|write| kind_of(write)).collect();
    // Counting can miss a kind, since the same N falls on another write in each run.
    for (index, kind) in KINDS
        .into_iter()
        .enumerate()
        .filter(|(_, kind)| !kinds.contains(*kind))
    {
        let (world, proxied) = start(&format!("{ending:?}-kind-{index}"), doubt_timeout)?;
        let faults = &proxied.faults;
        let arm = || faults.crash_after(1, move |write| kind_of(write) == kind);
        let fatal = play_with_crashes(Story::begin(&world, "aimed", ending)?, &proxied, arm)?;
        assert!(!fatal.is_empty(), "no crash after {kind}");
    }
    Ok(())
}

#[test]
fn a_true_release_survives_a_crash_after_any_write() -> Result<()> {
    crash_after_every_write(Ending::Detached, "1h")
}

#[test]
fn a_release_on_the_doubt_timeout_survives_a_crash_after_any_write() -> Result<()> {
    crash_after_every_write(Ending::Leftovers, "2s")
}
