//! A rate limit that allows bursts.

use std::time::Duration;

use tokio::time::Instant;

/// A leaky bucket, kept as the time at which it will be empty.
pub struct RateLimit {
    gap: Duration,
    burst: u32,
    empty_at: Instant,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            gap: Duration::from_secs(1) / per_second,
            burst,
            empty_at: Instant::now(),
        }
    }

    /// Counts one event, and returns how much too early it is.
    pub fn count(&mut self, now: Instant) -> Duration {
        self.empty_at = self.empty_at.max(now) + self.gap;
        self.empty_at - (now + self.gap * self.burst)
    }

    /// Counts one event only if it is not too early.
    pub fn allows(&mut self, now: Instant) -> bool {
        let has_room = self.empty_at + self.gap <= now + self.gap * self.burst;
        has_room && self.count(now).is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_the_rest_is_spaced() {
        let (mut rate_limit, now) = (RateLimit::new(2, 3), Instant::now());
        let early: Vec<_> = (0..5).map(|_| rate_limit.count(now).as_millis()).collect();
        assert_eq!(early, [0, 0, 0, 500, 1000]);
        assert!(rate_limit.count(now + Duration::from_secs(2)).is_zero());
    }

    #[test]
    fn what_is_not_allowed_is_not_counted() {
        let (mut rate_limit, now) = (RateLimit::new(2, 3), Instant::now());
        let mut allowed = |at| (0..100).filter(|_| rate_limit.allows(at)).count();
        assert_eq!(allowed(now), 3);
        assert_eq!(allowed(now + Duration::from_secs(1)), 2);
    }
}
