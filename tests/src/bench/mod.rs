//! `make bench`: speed and cost, measured beside the alternatives. `docs/performance.md` gives the
//! method and the figures.

mod audit;
mod clusters;
mod crowd;
mod drained;
mod fleet;
mod gauge;
mod growth;
mod healthy;
mod held;
mod idle;
mod leak;
pub mod port_forward;
mod records;
mod release;
mod report;
mod scan;
mod shards;
mod site;
mod storage;
mod tail;
mod timeline;
mod wave;
mod why;

use std::{
    fmt, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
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
    /// Healthy deletions with Cluster API's default rate limiting
    RateLimited,
    /// The requests of Machines that are held
    Held,
    /// Memory for thousands of finished Departures
    Records,
    /// `kubectl unmoor why` by tunnel, beside `kubectl get pod`
    Why,
    /// The cost of each workload cluster
    Clusters,
    /// Two coordinators that share a fleet
    Shards,
    /// Thousands of Machines: memory, a restart, and a wave of releases beside a bare client
    Fleet,
}

/// These parts mostly wait, and only one has disks, so they can share their time.
const SIDE_BY_SIDE: [&[Part]; 3] = [
    &[Part::Idle],
    &[Part::Held],
    &[Part::Clusters, Part::Shards],
];
const ALONE: [Part; 7] = [
    Part::Scan,
    Part::Growth,
    Part::Release,
    Part::RateLimited,
    Part::Why,
    Part::Records,
    Part::Fleet,
];

impl Part {
    /// Says whether it worked, and prints why not. What it measured before a failure is kept.
    fn measure(self, scale: Scale, report: &mut Report) -> bool {
        let measure = match self {
            Self::Idle => idle::measure,
            Self::Scan => scan::measure,
            Self::Growth => growth::measure,
            Self::Release => release::measure,
            Self::RateLimited => healthy::rate_limited,
            Self::Held => held::measure,
            Self::Records => records::measure,
            Self::Why => why::measure,
            Self::Clusters => clusters::measure,
            Self::Shards => shards::measure,
            Self::Fleet => fleet::measure,
        };
        let began = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| measure(scale, report)));
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        match &outcome {
            Ok(()) => eprintln!("{self} took {:.0?}", began.elapsed()),
            Err(error) => eprintln!("{self} failed after {:.0?}: {error:#}", began.elapsed()),
        }
        outcome.is_ok()
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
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
/// A missed target shows in the table. Only a measurement that cannot be made is an error, and
/// the other parts still run.
pub fn run(options: &Options) -> Result<()> {
    // Each simulated agent is a socket here and another in the coordinator.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    crowd::prefer_x25519()?;

    let measure = |parts: &[Part]| {
        let is_wanted = |part: &&Part| options.part.is_empty() || options.part.contains(part);
        let mut report = Report::default();
        let failed = (parts.iter().filter(is_wanted))
            .filter(|part| !part.measure(options.scale, &mut report))
            .map(Part::to_string);
        (failed.collect::<Vec<_>>(), report)
    };
    let mut results = thread::scope(|scope| {
        let lanes = SIDE_BY_SIDE.map(|parts| scope.spawn(move || measure(parts)));
        let results = lanes.into_iter().map(|lane| lane.join().ok());
        results
            .collect::<Option<Vec<_>>>()
            .context("a thread panicked")
    })?;
    results.push(measure(&ALONE));
    let (mut failed, mut report) = (Vec::new(), Report::default());
    for (names, figures) in results {
        failed.extend(names);
        report.append(figures);
    }
    println!("\n{report}");
    let json = format!("{:#}\n", report.json(options.scale));
    let output = &options.output;
    fs::write(output, json).with_context(|| format!("writing {}", output.display()))?;
    ensure!(
        failed.is_empty(),
        "these parts failed: {}",
        failed.join(", ")
    );
    Ok(())
}
