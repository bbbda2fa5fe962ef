//! Prometheus metrics, and the HTTP server for them and for probes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tonic::{Code, Status};

use crate::{
    engine::Engine,
    machines::{Machine, Mode},
    time::Time,
    verdict::{Finding, Witnesses},
};

type Labels = Vec<(&'static str, String)>;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const OUTCOMES: &str = "Detached TimedOut ClusterDeleting NodeDown NotDrained Leftovers \
    CloudUnknown GuestUnknown NoNode Overridden OptedOut Observed Moved";
const REFUSALS: &str =
    "unauthenticated permission_denied invalid too_large too_fast too_many_connections";
const HOLD_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 14400.0];
const AWAY_BUCKETS: [f64; 9] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// What is counted as it happens. Gauges are worked out at each scrape, so none outlives its object.
pub struct Metrics {
    releases: Family<Labels, Counter>,
    hold_seconds: Histogram,
    away_seconds: Histogram,
    witness_errors: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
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

    pub fn refused_connection(&self, cause: &str) {
        count(&self.refusals, "cause", cause.into());
    }
}

pub fn router(engine: Arc<Engine>) -> Router {
    let metrics = async |State(engine): State<Arc<Engine>>| {
        let mut text = String::new();
        match encode(&mut text, &registry(&engine)) {
            Ok(()) => Ok(([("content-type", CONTENT_TYPE)], text)),
            Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
        }
    };
    // A standby is ready too, or no rollout of two replicas could finish.
    let ready = async |State(engine): State<Arc<Engine>>| match engine.serving() {
        Err(cause) if !engine.is_standing_by() => (StatusCode::SERVICE_UNAVAILABLE, cause),
        _ => (StatusCode::OK, "ok".into()),
    };
    Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(engine)
}

fn registry(engine: &Engine) -> Registry {
    let mut registry = Registry::with_prefix("unmoor");
    let counted = &engine.metrics;
    for (name, help, family) in [
        ("releases", "Deletions that ended", &counted.releases),
        (
            "witness_errors",
            "Decisions for which a witness could not answer",
            &counted.witness_errors,
        ),
        (
            "agent_refusals",
            "Agent connections and streams that were refused",
            &counted.refusals,
        ),
    ] {
        registry.register(name, help, family.clone());
    }
    registry.register(
        "hold_duration_seconds",
        "Time from the hook stage to the end of the hold",
        counted.hold_seconds.clone(),
    );
    registry.register(
        "volume_away_seconds",
        "Time from a volume's detach to its attachment on another node",
        counted.away_seconds.clone(),
    );
    registry.register(
        "reconcile_errors",
        "Passes over a Machine that failed and were retried",
        counted.reconcile_errors.clone(),
    );
    let leader: Gauge = Gauge::default();
    leader.set(engine.serving().is_ok().into());
    registry.register("leader", "Whether this replica decides", leader);
    holds(engine, &mut registry);
    coverage(engine, &mut registry);
    registry
}

fn gauges(registry: &mut Registry, name: &str, help: &str) -> impl Fn(&Labels, u64) + use<> {
    let family = Family::<Labels, Gauge>::default();
    registry.register(name, help, family.clone());
    move |labels, value| {
        (family.get_or_create(labels)).set(i64::try_from(value).unwrap_or(i64::MAX));
    }
}

fn cluster_labels(namespace: &str, cluster: &str) -> Labels {
    vec![("namespace", namespace.into()), ("cluster", cluster.into())]
}

fn holds(engine: &Engine, registry: &mut Registry) {
    let now = Time::now();
    let mut held: BTreeMap<(Labels, String), (u64, u64)> = BTreeMap::new();
    engine.departures.each_working(|record| {
        if let Some((reason, since)) = record.status.hold() {
            let cluster = cluster_labels(&record.key.namespace, &record.spec.cluster);
            let (count, oldest) = held.entry((cluster, reason)).or_default();
            *count += 1;
            *oldest = now.since(since).as_secs().max(*oldest);
        }
    });
    let holds = gauges(registry, "holds", "Machines that the hook holds now");
    let ages = gauges(
        registry,
        "oldest_hold_seconds",
        "Age of the oldest such hold",
    );
    for ((mut labels, reason), (count, oldest)) in held {
        labels.push(("reason", reason));
        holds(&labels, count);
        ages(&labels, oldest);
    }
}

fn coverage(engine: &Engine, registry: &mut Registry) {
    let machines = gauges(registry, "machines", "Machines of an opted-in Cluster");
    let hooked = gauges(registry, "machines_hooked", "Those that carry the hook");
    let with_node = gauges(
        registry,
        "machines_with_node",
        "Those that have a Linux Node",
    );
    let with_agent = gauges(
        registry,
        "machines_with_agent",
        "Those whose agent is connected, or running and reached by tunnel",
    );
    let up = gauges(
        registry,
        "cluster_up",
        "Whether the workload cluster can be read",
    );
    let enforced = gauges(registry, "cluster_enforced", "Whether its mode is enforce");
    let cloud_up = gauges(registry, "cloud_up", "Whether its cloud credentials work");
    for workload in engine.workloads.all() {
        let cluster = &workload.cluster;
        let labels = cluster_labels(&cluster.namespace, &cluster.name);
        let all = engine.machines.indexed(&Machine::cluster_index(cluster));
        let count = |test: &dyn Fn(&Machine) -> bool| all.iter().filter(|m| test(m)).count() as u64;
        let connected = |node: &String| workload.has_agent(node);
        machines(&labels, count(&|_| true));
        hooked(&labels, count(&|m| m.is_hooked()));
        with_node(
            &labels,
            count(&|m| {
                m.node
                    .as_ref()
                    .is_some_and(|node| !workload.is_windows(node))
            }),
        );
        with_agent(&labels, count(&|m| m.node.as_ref().is_some_and(connected)));
        up(&labels, workload.trouble().is_none().into());
        match engine.cloud_health(cluster).finding {
            Finding::NotAsked => {}
            finding => cloud_up(&labels, (finding == Finding::Clear).into()),
        }
        let mode = engine.clusters.get(cluster).map(|cluster| cluster.mode);
        enforced(&labels, (mode == Some(Mode::Enforce)).into());
    }
}
