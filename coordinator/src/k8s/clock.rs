//! What time it is.
//!
//! Stored clocks outlive a process and are compared with times that Cluster API wrote, so the
//! coordinator keeps the management API server's time and not its own host's. Between that server's
//! replies it counts monotonic time, so every step is known, and can be taken out of a wait.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use unmoor_core::model::Time;

use crate::Lock;

/// A reply's `Date` is cut to the second, and replicas of an API server differ a little.
const TOLERANCE: Duration = Duration::from_secs(2);

/// `None` until an API server has replied. Until then the host's clock is all that there is.
static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub now: Time,
    /// The sum of all steps so far, in milliseconds.
    pub stepped: i64,
}

#[derive(Clone, Copy)]
struct Clock {
    set_to: Reading,
    set_at: Instant,
}

impl Clock {
    fn new(now: Time, set_at: Instant) -> Self {
        let set_to = Reading { now, stepped: 0 };
        Self { set_to, set_at }
    }

    fn read(&self, at: Instant) -> Reading {
        Reading {
            now: self.set_to.now + at.duration_since(self.set_at),
            ..self.set_to
        }
    }

    /// Takes in a reply that bore `date`, and that arrived `at`, after `took`. The host's clock is
    /// the finer one, so it is used if it agrees. Returns the step.
    fn check(&mut self, date: Time, took: Duration, host: Time, at: Instant) -> i64 {
        let agrees = |time: &Time| date <= *time + TOLERANCE && *time <= date + took + TOLERANCE;
        let own = self.read(at);
        if agrees(&own.now) {
            return 0;
        }
        let now = Some(host).filter(agrees).unwrap_or(date);
        let step = now.millis() - own.now.millis();
        let stepped = own.stepped + step;
        (self.set_to, self.set_at) = (Reading { now, stepped }, at);
        step
    }
}

pub fn now() -> Time {
    read().now
}

pub fn read() -> Reading {
    let clock = *CLOCK.locked();
    (clock.unwrap_or_else(|| Clock::new(Timestamp::now().into(), Instant::now())))
        .read(Instant::now())
}

/// Takes in the `Date` of the management API server's reply to a request that was `sent` then.
pub fn synchronise(date: Time, sent: Instant) {
    let mut clock = CLOCK.locked();
    let (host, at) = (Timestamp::now().into(), Instant::now());
    let step = (clock.get_or_insert(Clock::new(host, at))).check(date, at - sent, host, at);
    drop(clock);
    if step != 0 {
        tracing::warn!(seconds = step / 1000, "following the API server's clock");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;
    const NOON: i64 = 12 * HOUR;

    /// Starts at `own`, and ten seconds later hears a reply. Returns the time then, and the step.
    fn after(own: i64, host: i64, date: i64, took: u64) -> (i64, i64) {
        let start = Instant::now();
        let (mut clock, at) = (
            Clock::new(Time::from_millis(own - 10_000), start),
            start + Duration::from_secs(10),
        );
        let (date, took) = (Time::from_millis(date), Duration::from_secs(took));
        clock.check(date, took, Time::from_millis(host), at);
        let Reading { now, stepped } = clock.read(at);
        (now.millis(), stepped)
    }

    #[test]
    fn a_step_of_the_hosts_clock_changes_nothing() {
        for step in [HOUR, -HOUR] {
            assert_eq!(after(NOON + 700, NOON + step, NOON, 0), (NOON + 700, 0));
        }
    }

    #[test]
    fn a_host_that_starts_with_the_wrong_time_takes_the_servers() {
        for off in [HOUR, -HOUR] {
            assert_eq!(after(NOON + off, NOON + off, NOON, 0), (NOON, -off));
        }
    }

    #[test]
    fn a_step_of_both_clocks_is_followed_and_counted() {
        for step in [HOUR, -HOUR] {
            let host = NOON + step + 700;
            assert_eq!(after(NOON + 700, host, NOON + step, 0), (host, step));
        }
    }

    #[test]
    fn a_slow_reply_is_no_step() {
        assert_eq!(after(NOON, NOON, NOON - 9000, 9), (NOON, 0));
    }
}
