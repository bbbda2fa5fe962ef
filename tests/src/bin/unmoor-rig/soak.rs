//! `make soak`.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use unmoor_tests::{
    soak::{self, Case, Options, Plan},
    world::World,
};

const PROGRESS_EVERY: usize = 50;

#[derive(clap::Args)]
pub struct Arguments {
    /// Fixes every Machine's plan and the order of the faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many Machines to delete
    #[arg(long, default_value = "1000")]
    count: NonZeroUsize,
    /// How many to delete at once
    #[arg(long, default_value = "40")]
    lanes: NonZeroUsize,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let Arguments { count, lanes, .. } = arguments;
    println!("make soak SEED={seed} COUNT={count} LANES={lanes}");
    let world = World::new("soak")?;
    let plans = (0..count.get()).map(|index| Plan::draw(seed, index));
    let options = Options {
        fault_seed: Some(seed),
        lanes: lanes.get(),
        progress,
        ..Options::default()
    };
    let report = soak::run(&world, plans.collect(), &options)?;
    // The report says more than the ends of the logs would.
    world.timeline.show();
    println!("\n{report}");
    (report.check()).with_context(|| format!("the soak failed with SEED={seed}"))
}

fn progress(done: usize, case: &Case) {
    for complaint in case.complaints() {
        println!("{complaint}");
    }
    if done.is_multiple_of(PROGRESS_EVERY) {
        println!("{done} done");
    }
}
