//! Where the slowest releases spend their time, beside the typical ones.

use std::{ops::Range, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{
    audit::Request,
    gauge::{millis, real},
    report::Figures,
};

/// Each of the two groups is this part of the releases.
const GROUP: usize = 20;

/// One release, and the API server's part in it.
pub struct Trace {
    pub took: Duration,
    reading: Duration,
    writing: Duration,
    requests: usize,
}

impl Trace {
    /// Only what the requests did between `began` and the hook's going counts.
    pub fn new(began: Timestamp, took: Duration, requests: &[Request]) -> Self {
        let end = began + took;
        let overlaps = |it: &&Request| it.time.start < end && it.time.end > began;
        let own = || requests.iter().filter(overlaps).filter(|it| !it.is_lease());
        let busy = |is_write| {
            let times = own().filter(|it| it.is_write() == is_write);
            covered(times.map(|it| it.time.start.max(began)..it.time.end.min(end)))
        };
        Self {
            took,
            reading: busy(false),
            writing: busy(true),
            requests: own().count(),
        }
    }
}

/// For how long at least one of them lasts.
fn covered(times: impl Iterator<Item = Range<Timestamp>>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort_by_key(|it| it.start);
    let (mut total, mut reached) = (Duration::ZERO, Timestamp::MIN);
    for Range { start, end } in times {
        if end > reached {
            total += end.duration_since(start.max(reached)).unsigned_abs();
            reached = end;
        }
    }
    total
}

/// Puts down the means of the releases around the median, and of the slowest.
pub fn compare(figures: &mut Figures, prefix: &str, mut traces: Vec<Trace>) {
    traces.sort_by_key(|it| it.took);
    let size = traces.len().div_ceil(GROUP);
    let rest = traces.len() - size;
    for (name, first) in [("typical", rest / 2), ("slowest", rest)] {
        let mut put = |part: &str, read: fn(&Trace) -> f64| {
            let sum: f64 = traces[first..first + size].iter().map(read).sum();
            figures.put(format!("{prefix}_{name}.{part}"), sum / real(size));
        };
        put("ms", |it| millis(it.took));
        put("api_reads_ms", |it| millis(it.reading));
        put("api_writes_ms", |it| millis(it.writing));
        put("requests", |it| real(it.requests));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_which_requests_overlap_counts_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let times = [(10, 12), (0, 5), (1, 2), (4, 7)].map(|(start, end)| at(start)..at(end));
        assert_eq!(covered(times.into_iter()), Duration::from_secs(9));
    }
}
