//! `make bench`: speed and cost, measured beside the alternatives. `docs/performance.md` gives the
//! method and the figures.

mod audit;
mod clusters;
mod crowd;
mod fleet;
mod gauge;
mod growth;
mod idle;
mod leak;
pub mod port_forward;
mod release;
mod report;
mod scan;
mod shards;
mod site;
mod storage;
mod wave;

use std::{fs, path::PathBuf, thread, time::Instant};

use anyhow::{Context, Result, anyhow};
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
    /// A leaked volume on a usual node, on one ten times as full, and in a storm of mounts
    Growth,
    /// Single deletions with real agents, beside Cluster API's own volume wait
    Release,
    /// The cost of each workload cluster
    Clusters,
    /// Two coordinators that share a fleet
    Shards,
    /// Thousands of Machines: memory, a restart, and a wave of releases beside a bare client
    Fleet,
}

impl Part {
    fn measure(self, scale: Scale, report: &mut Report) -> Result<()> {
        let measure = match self {
            Self::Idle => idle::measure,
            Self::Scan => scan::measure,
            Self::Growth => growth::measure,
            Self::Release => release::measure,
            Self::Clusters => clusters::measure,
            Self::Shards => shards::measure,
            Self::Fleet => fleet::measure,
        };
        let began = Instant::now();
        measure(scale, report).with_context(|| format!("part {self:?} failed"))?;
        eprintln!("{self:?} took {:.0?}", began.elapsed());
        Ok(())
    }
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

/// Runs the parts, no two on one control plane, and prints and stores what they found.
///
/// A missed target shows in the table. Only a measurement that cannot be made is an error.
pub fn run(options: &Options) -> Result<()> {
    // Each simulated agent is a socket here and another in the coordinator.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    crowd::prefer_x25519()?;

    let measure = |parts: &[Part], report: &mut Report| {
        let is_wanted = |part: &&Part| options.part.is_empty() || options.part.contains(part);
        let mut parts = parts.iter().filter(is_wanted);
        parts.try_for_each(|part| part.measure(options.scale, report))
    };
    let (mut report, mut idle) = (Report::default(), Report::default());
    // These parts mostly wait, and only one has disks, so they can share their time.
    let outcome = thread::scope(|scope| {
        let other = scope.spawn(|| measure(&[Part::Idle], &mut idle));
        measure(&[Part::Clusters, Part::Shards], &mut report)?;
        other.join().map_err(|_| anyhow!("a thread panicked"))?
    });
    report.append(idle);
    let outcome = outcome.and_then(|()| {
        measure(
            &[Part::Scan, Part::Growth, Part::Release, Part::Fleet],
            &mut report,
        )
    });
    println!("\n{report}");
    let json = format!("{:#}\n", report.json(options.scale));
    let output = &options.output;
    fs::write(output, json).with_context(|| format!("writing {}", output.display()))?;
    outcome
}
