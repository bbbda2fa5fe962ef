//! `capture`: the raw facts of one scan, for a bug report.

use std::process::ExitCode;

use clap::Args;

use super::{Error, NodeFlags, print};
use crate::{
    assess::Depth,
    monitor::{self, Purpose},
};

#[derive(Args)]
pub struct Flags {
    /// Replace names, paths and addresses. The judgement stays the same
    #[arg(long, env = "UNMOOR_REDACT")]
    redact: bool,
    #[command(flatten)]
    node: NodeFlags,
}

pub async fn execute(flags: Flags) -> Result<ExitCode, Error> {
    flags
        .node
        .warn_of_no_journal("the capture names no volume that kubelet has already unmounted");
    let mut reports = flags
        .node
        .monitor(Depth::Everything, Purpose::Capture)?
        .reports();
    let report = monitor::next(&mut reports).await.ok_or(Error::Scanner)?;
    let hang = || Error::Hung(report.snapshot.problems.join("; "));
    let mut capture = report.capture.clone().ok_or_else(hang)?;
    if flags.redact {
        capture.redact();
    }
    print(
        &capture
            .to_json()
            .map_err(|error| Error::Output(error.into()))?,
    )
}
