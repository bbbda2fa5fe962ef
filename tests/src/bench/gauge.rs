//! Reading time and memory, and summing samples up.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{time::clock_getcpuclockid, unistd::Pid};

/// The agent scans and reports every 30 s, so a shorter time would miss some of its work.
pub const QUIET: Duration = Duration::from_mins(1);
/// Only a run that has gone wrong waits this long.
pub const PATIENCE: Duration = Duration::from_mins(5);

/// The processor time of a process so far, with that of threads that have ended.
pub fn cpu(pid: Pid) -> Result<Duration> {
    Ok(clock_getcpuclockid(pid)?.now()?.into())
}

/// Resident memory, with the pages of the program and of shared libraries.
pub fn resident_kib(pid: Pid) -> Result<f64> {
    status_kib(pid, "VmRSS:")
}

/// The most that [`resident_kib`] has been.
pub fn peak_kib(pid: Pid) -> Result<f64> {
    status_kib(pid, "VmHWM:")
}

fn status_kib(pid: Pid, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let number = line.and_then(|line| line.split_whitespace().next());
    Ok(number.context("the process has ended")?.parse()?)
}

pub fn open_files(pid: Pid) -> Result<f64> {
    Ok(real(fs::read_dir(format!("/proc/{pid}/fd"))?.count()))
}

/// When `probe` first holds, late by at most about `step`.
pub fn moment(what: &str, step: Duration, probe: impl Fn() -> bool) -> Result<Instant> {
    let began = Instant::now();
    while !probe() {
        ensure!(began.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep(step);
    }
    Ok(Instant::now())
}

#[allow(clippy::cast_precision_loss)]
pub fn real(count: usize) -> f64 {
    count as f64
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn millicores(used: Duration, period: Duration) -> f64 {
    millis(used) / period.as_secs_f64()
}

/// By nearest rank, in milliseconds.
pub fn percentile(samples: &[Duration], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort();
    millis(sorted[(sorted.len() * percent).div_ceil(100) - 1])
}

pub fn median(samples: &[Duration]) -> f64 {
    percentile(samples, 50)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_and_round_up() {
        let samples: Vec<_> = (1..=200).rev().map(Duration::from_secs).collect();
        let found = [
            median(&samples),
            percentile(&samples, 99),
            percentile(&samples[190..], 99),
        ];
        assert_eq!(
            found.map(|ms| ms.to_string()),
            ["100000", "198000", "10000"]
        );
    }
}
