//! `inspect`: one snapshot, for people or programs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, ValueEnum};
use unmoor_proto::v1::Snapshot;

use super::{Error, NodeFlags, json, print, table};
use crate::{
    assess::Depth,
    capture::Capture,
    monitor::{self, Purpose},
};

#[derive(Args)]
pub struct Flags {
    /// What to print
    #[arg(
        short,
        long,
        env = "UNMOOR_OUTPUT",
        value_name = "FORMAT",
        default_value = "table"
    )]
    output: Format,
    /// Judge a file that `capture` wrote, in place of this node. Needs no root
    #[arg(long, env = "UNMOOR_FROM", value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn execute(flags: Flags) -> Result<ExitCode, Error> {
    let snapshot = if let Some(path) = &flags.from {
        replay(path, &flags.node)?
    } else {
        let mut reports = flags
            .node
            .monitor(Depth::Everything, Purpose::Look)?
            .reports();
        let report = monitor::next(&mut reports).await.ok_or(Error::Scanner)?;
        report.snapshot.clone()
    };
    print(&match flags.output {
        Format::Table => table::render(&snapshot),
        Format::Json => format!("{:#}\n", json::snapshot(&snapshot)),
    })
}

/// A flag that is given takes the place of what the captured node had.
fn replay(path: &Path, flags: &NodeFlags) -> Result<Snapshot, Error> {
    let unusable = |cause: String| Error::Capture {
        path: path.into(),
        cause,
    };
    let text = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    let capture = Capture::parse(&text).map_err(|error| unusable(error.to_string()))?;
    Ok(capture.judge(&flags.applied_to(capture.rules())?))
}
