//! Waiting on conditions.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until `probe` yields a value. An error ends the wait at once.
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(DEADLINE, what, probe)
}

/// Like [`wait_for`], for what is slower than [`DEADLINE`] allows.
pub fn wait_within<T>(
    deadline: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(value) = probe().with_context(|| format!("waiting for {what}"))? {
            return Ok(value);
        }
        ensure!(start.elapsed() < deadline, "timed out waiting for {what}");
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Polls until `probe` yields true.
pub fn wait_until(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(probe()?.then_some(())))
}

/// Checks that something stays true for a while: the only way to see that nothing happens.
pub fn stays(what: &str, period: Duration, mut probe: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    wait_until(what, || {
        ensure!(probe(), "it stopped being so after {:.1?}", start.elapsed());
        Ok(start.elapsed() >= period)
    })
}
