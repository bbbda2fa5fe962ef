//! The soak's faults: short spells of one kind each, in shuffled rounds, with gaps between.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::{
    faults::{Fault, Proxied},
    kubernetes::spare_workload_cluster,
    unmoor::Coordinator,
};

const TICK: Duration = Duration::from_millis(50);
/// A spell that has found nothing to strike gives up after this long.
const LONGEST_SPELL: Duration = Duration::from_secs(5);
const SWAP: Duration = Duration::from_secs(3);
/// How long the coordinator may take to see that the right cluster is back. No spell starts
/// meanwhile, since together they could silence Kubernetes for the whole doubt timeout.
const AFTER_SWAP: Duration = Duration::from_secs(4);
const BETWEEN_SWAPS: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Weather {
    /// How many deletions have asked for the faults to stop.
    calms: AtomicUsize,
    /// How many deletions have asked for a swap of the workload cluster, and how many have had it.
    swaps_asked: AtomicUsize,
    swaps_had: AtomicUsize,
    over: AtomicBool,
}

/// No spell starts while one of these lives.
pub struct Calm<'a>(&'a Weather, Instant);

impl Calm<'_> {
    pub fn lasted(&self) -> Duration {
        self.1.elapsed()
    }
}

impl Drop for Calm<'_> {
    fn drop(&mut self) {
        self.0.calms.fetch_sub(1, Ordering::AcqRel);
    }
}

impl Weather {
    pub fn calm(&self) -> Calm<'_> {
        self.calms.fetch_add(1, Ordering::AcqRel);
        Calm(self, Instant::now())
    }

    /// Returns the number to give [`Self::has_swapped`].
    pub fn ask_for_swap(&self) -> usize {
        self.swaps_asked.fetch_add(1, Ordering::AcqRel)
    }

    pub fn has_swapped(&self, request: usize) -> bool {
        self.swaps_had.load(Ordering::Acquire) > request
    }

    /// One swap serves all that have asked, and strikes every other deletion too.
    fn swap_if_asked(&self, proxied: &Proxied) -> Result<bool> {
        let asked = self.swaps_asked.load(Ordering::Acquire);
        if asked == self.swaps_had.load(Ordering::Acquire) {
            return Ok(false);
        }
        proxied.swap_workload(Some(spare_workload_cluster()?))?;
        sleep(SWAP);
        proxied.swap_workload(None)?;
        sleep(AFTER_SWAP);
        self.swaps_had.store(asked, Ordering::Release);
        Ok(true)
    }

    pub fn end(&self) {
        self.over.store(true, Ordering::Release);
    }

    pub fn has_ended(&self) -> bool {
        self.over.load(Ordering::Acquire)
    }

    /// Runs until [`Self::end`], or until the coordinator dies by itself.
    pub fn run(&self, proxied: &Proxied, coordinator: &Coordinator, seed: u64) -> Result<()> {
        let mut random = Rng::with_seed(seed);
        let (mut round, mut next_swap) = (Vec::new(), Instant::now());
        while !self.has_ended() {
            (coordinator.check_running()).context("the coordinator ended by itself")?;
            if Instant::now() >= next_swap && self.swap_if_asked(proxied)? {
                next_swap = Instant::now() + BETWEEN_SWAPS;
            }
            if round.is_empty() {
                round.extend(Fault::ALL.into_iter().chain([Fault::Crash]));
                random.shuffle(&mut round);
            }
            if self.calms.load(Ordering::Acquire) == 0
                && let Some(fault) = round.pop()
            {
                spell(proxied, fault, &mut random)?;
            }
            sleep(Duration::from_millis(random.u64(500..1500)));
        }
        Ok(())
    }
}

fn spell(proxied: &Proxied, fault: Fault, random: &mut Rng) -> Result<()> {
    let (faults, began) = (&proxied.faults, Instant::now());
    let before = faults.struck(fault);
    let mut length = Duration::from_millis(random.u64(1000..3000));
    match fault {
        Fault::Crash => {
            faults.crash_after_write(random.usize(1..=20));
            length = Duration::ZERO;
        }
        Fault::CutStream => proxied.streams.cut(),
        Fault::BlackHole => proxied.streams.black_hole(),
        Fault::WorkloadOutage => faults.set(fault, 1.0),
        _ => faults.set(fault, 0.2 + random.f64() * 0.4),
    }
    while began.elapsed() < length
        || (faults.struck(fault) == before && began.elapsed() < LONGEST_SPELL)
    {
        sleep(TICK);
    }
    faults.stop();
    if fault == Fault::BlackHole {
        // As an agent's keepalive would, in the end.
        proxied.streams.cut();
    }
    if faults.crashed_on().is_some() {
        proxied.restart()?;
    }
    Ok(())
}
