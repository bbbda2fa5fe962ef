//! The Prometheus counters and histograms.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use tonic::{Code, Status};
use unmoor_core::{
    decide::stuck::Reason,
    model::{Finding, Witnesses},
};

pub type Labels = Vec<(&'static str, String)>;

const OUTCOMES: &str = "Detached TimedOut ClusterDeleting NodeDown NotDrained Leftovers \
    CloudUnknown GuestUnknown NoNode Overridden OptedOut Observed Moved HookExpired";
const REFUSALS: &str = "unauthenticated permission_denied invalid too_large too_fast \
    too_many_connections not_serving";
const HOLD_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 14400.0];
const AWAY_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// What is counted as it happens. Gauges are worked out at each scrape, so none outlives its object.
pub struct Metrics {
    releases: Family<Labels, Counter>,
    hold_seconds: Histogram,
    away_seconds: Histogram,
    witness_errors: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    findings: Family<Labels, Counter>,
    pub reconcile_errors: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            releases: zeroed("outcome", OUTCOMES),
            hold_seconds: Histogram::new(HOLD_BUCKETS),
            away_seconds: Histogram::new(AWAY_BUCKETS),
            witness_errors: zeroed("witness", "guest kubernetes cloud"),
            refusals: zeroed("cause", REFUSALS),
            findings: zeroed("reason", &Reason::ALL.map(|it| it.to_string()).join(" ")),
            reconcile_errors: Counter::default(),
        }
    }
}

/// `increase()` misses the first count of a series that did not exist before it.
fn zeroed(label: &'static str, values: &str) -> Family<Labels, Counter> {
    let family = Family::<Labels, Counter>::default();
    for value in values.split(' ') {
        drop(family.get_or_create(&vec![(label, value.to_owned())]));
    }
    family
}

fn count(family: &Family<Labels, Counter>, label: &'static str, value: String) {
    family.get_or_create(&vec![(label, value)]).inc();
}

impl Metrics {
    pub fn released(&self, outcome: String, held_seconds: u32) {
        count(&self.releases, "outcome", outcome);
        self.hold_seconds.observe(held_seconds.into());
    }

    pub fn reattached(&self, away: Duration) {
        self.away_seconds.observe(away.as_secs_f64());
    }

    pub fn found_stuck(&self, reason: Reason) {
        count(&self.findings, "reason", reason.to_string());
    }

    pub fn count_silences(&self, said: &Witnesses) {
        for (witness, testimony) in said.each() {
            if testimony.finding == Finding::Unknown {
                count(&self.witness_errors, "witness", witness.to_lowercase());
            }
        }
    }

    /// Counts a stream that was refused or ended for the agent's own fault.
    pub fn refused(&self, status: &Status) {
        let cause = match status.code() {
            Code::Unauthenticated => "unauthenticated",
            Code::PermissionDenied => "permission_denied",
            Code::InvalidArgument => "invalid",
            Code::OutOfRange => "too_large",
            Code::ResourceExhausted => "too_fast",
            _ => return,
        };
        count(&self.refusals, "cause", cause.into());
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, family) in [
            ("releases", "Deletions that ended", &self.releases),
            (
                "stuck_volume_findings",
                "Times that a volume was found stuck",
                &self.findings,
            ),
            (
                "witness_errors",
                "Decisions for which a witness could not answer",
                &self.witness_errors,
            ),
            (
                "agent_refusals",
                "Agent connections and streams that were refused",
                &self.refusals,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
        registry.register(
            "hold_duration_seconds",
            "Time from the hook stage to the end of the hold",
            self.hold_seconds.clone(),
        );
        registry.register(
            "volume_away_seconds",
            "Time from a volume's detach to its attachment on another node",
            self.away_seconds.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Passes over a Machine that failed and were retried",
            self.reconcile_errors.clone(),
        );
    }

    pub fn refused_connection(&self, cause: &str) {
        count(&self.refusals, "cause", cause.into());
    }
}
