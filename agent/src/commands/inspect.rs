//! `inspect`: one snapshot, for people or programs.

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{Args, ValueEnum};

use super::{Error, NodeFlags, json, table};
use crate::{assess::Depth, monitor};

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
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn execute(flags: Flags) -> Result<ExitCode, Error> {
    let mut reports = flags.node.monitor(Depth::Everything, false)?.reports();
    let report = monitor::next(&mut reports).await.ok_or(Error::Scanner)?;
    let text = match flags.output {
        Format::Table => table::render(&report.snapshot),
        Format::Json => format!("{:#}\n", json::snapshot(&report.snapshot)),
    };
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::Output(error)),
        _ => Ok(ExitCode::SUCCESS),
    }
}
