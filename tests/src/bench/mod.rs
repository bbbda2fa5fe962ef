//! `make bench`: speed and cost, measured beside the alternatives. `docs/performance.md` gives the
//! method and the figures.

mod audit;
mod clusters;
mod crowd;
mod fleet;
mod gauge;
mod idle;
mod port_forward;
mod release;
mod report;
mod scan;
mod shards;
mod site;
mod storage;
mod wave;

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::report::Report;

#[derive(Args)]
pub struct Options {
    /// Run only these parts [default: all]
    #[arg(long, value_delimiter = ',')]
    part: Vec<Part>,
    /// Multiply every size and count by this
    #[arg(long, default_value = "1", value_parser = Scale::parse)]
    scale: Scale,
    /// Where to write the figures, as JSON
    #[arg(long)]
    output: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Part {
    /// A connected agent on a quiet node, beside the node exporter
    Idle,
    /// Scans of a crowded node, beside lsblk and lsof
    Scan,
    /// Single deletions with real agents, beside Cluster API's own volume wait
    Release,
    /// The cost of each workload cluster
    Clusters,
    /// Two coordinators that share a fleet
    Shards,
    /// Thousands of Machines: memory, a restart, and a wave of releases beside a bare client
    Fleet,
}

/// A share of the full size.
#[derive(Clone, Copy)]
struct Scale(f64);

impl Scale {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let share = text.parse().ok().filter(|s| *s > 0.0 && *s <= 1.0);
        share.map(Self).ok_or("expected more than 0 and at most 1")
    }

    /// At least 1.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    fn of(self, full: u32) -> usize {
        (f64::from(full) * self.0).round().max(1.0) as usize
    }

    fn tenth(self) -> Self {
        Self(self.0 / 10.0)
    }
}

/// Runs the parts, each on a control plane of its own, and prints and stores what they found.
///
/// A missed target shows in the table. Only a measurement that cannot be made is an error.
pub fn run(options: &Options) -> Result<()> {
    // Each simulated agent is a socket here and another in the coordinator.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let mut report = Report::default();
    let is_wanted = |part: &&Part| options.part.is_empty() || options.part.contains(part);
    let mut parts = Part::value_variants().iter().filter(is_wanted);
    let outcome = parts.try_for_each(|part| {
        let measure = match part {
            Part::Idle => idle::measure,
            Part::Scan => scan::measure,
            Part::Release => release::measure,
            Part::Clusters => clusters::measure,
            Part::Shards => shards::measure,
            Part::Fleet => fleet::measure,
        };
        let began = Instant::now();
        measure(options.scale, &mut report).with_context(|| format!("part {part:?} failed"))?;
        eprintln!("{part:?} took {:.0?}", began.elapsed());
        Ok(())
    });
    println!("\n{report}");
    let json = format!("{:#}\n", report.json(options.scale));
    let output = &options.output;
    fs::write(output, json).with_context(|| format!("writing {}", output.display()))?;
    outcome
}
