//! Runs a program, then prints its processor time in microseconds and its peak memory in KiB as the
//! last line of standard error.
//!
//! The kernel counts a parent's memory in its child's peak, so the parent has to be this small.

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

fn main() -> Result<()> {
    let mut words = env::args_os().skip(1);
    let program = words
        .next()
        .context("usage: unmoor-gauge PROGRAM [ARGUMENT]...")?;
    let status = Command::new(&program).args(words).status()?;
    ensure!(status.success(), "{}: {status}", program.display());
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    eprintln!("{micros} {}", usage.max_rss());
    Ok(())
}
