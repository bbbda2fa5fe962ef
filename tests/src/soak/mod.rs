//! Seeded random deletions under faults, judged by an oracle.
//! `docs/contributing/faults.md` has the method.
//!
//! A `plan` says what is wrong with one Machine. A `host` acts it out with simulated `storage`, and
//! keeps the truth. A scripted `agent` reports the `guest`. Each `deletion` puts what the coordinator
//! does to the `oracle`, while the `weather` strikes the coordinator's connections.

mod agent;
mod deletion;
mod guest;
mod host;
mod oracle;
pub mod plan;
mod report;
mod storage;
mod weather;

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

pub use plan::Plan;
pub use report::{DeletionResult, Finding, Kind, Report};
pub use storage::AT_RISK_DRIVER;

use self::{deletion::Deletion, storage::SHARE_DRIVER, weather::Weather};
use crate::{
    faults::{Fault, Proxied},
    host::{lock, wait::DEADLINE},
    kubernetes::{
        api::text,
        kinds::{CSI_DRIVER, DAEMON_SET, EVENT},
    },
    world::World,
};

/// Longer than any spell of faults, so that no fault excuses the release of a volume in use.
const DOUBT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Options<'a> {
    /// Fixes the order and strength of the faults, or with `None` leaves them out.
    pub fault_seed: Option<u64>,
    /// How many deletions run at once.
    pub lanes: usize,
    /// A deletion gets this long under faults and as long again without, before it is wedged.
    pub patience: Duration,
    /// Whether a Machine that is rightly held has its trouble mended after a while.
    pub mends: bool,
    /// Coordinator flags that the oracle is not told of.
    pub flags: &'a [(&'a str, &'a str)],
    /// Called with the number of deletions finished, and the last of them.
    pub progress: fn(usize, &DeletionResult),
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            fault_seed: None,
            lanes: 16,
            patience: DEADLINE,
            mends: true,
            flags: &[],
            progress: |_, _| {},
        }
    }
}

/// What all deletions of a run share.
struct Soak<'a> {
    world: &'a World,
    options: &'a Options<'a>,
    weather: Weather,
    /// An owner reference.
    daemon_set: Value,
}

/// Deletes one Machine for each plan.
pub fn run(
    world: &World,
    plans: impl Iterator<Item = Plan> + Send,
    options: &Options<'_>,
) -> Result<Report> {
    let doubt = format!("{}s", DOUBT_TIMEOUT.as_secs());
    let usual = [
        ("--doubt-timeout", doubt.as_str()),
        ("--resync-interval", "8s"),
        ("--departure-retention", "1s"),
    ];
    let seed = options.fault_seed.unwrap_or(0);
    let proxied = Proxied::start(world, seed, &[&usual, options.flags].concat())?;
    let soak = Soak {
        world,
        options,
        weather: Weather::default(),
        daemon_set: prepare(world)?,
    };
    let (began, queue, cases) = (
        Instant::now(),
        Mutex::new(plans.enumerate()),
        Mutex::default(),
    );
    thread::scope(|scope| {
        let _calm = options.fault_seed.is_none().then(|| soak.weather.calm());
        let weather = scope.spawn(|| {
            let ended = soak.weather.run(&proxied, &world.coordinator, seed);
            soak.weather.end();
            ended
        });
        let lanes: Vec<_> = (0..options.lanes)
            .map(|_| scope.spawn(|| soak.work(&queue, &cases)))
            .collect();
        let lanes: Vec<_> = lanes.into_iter().map(|lane| lane.join().is_ok()).collect();
        soak.weather.end();
        let weather = weather.join().ok().filter(|_| !lanes.contains(&false));
        weather.ok_or_else(|| anyhow!("a thread of the soak panicked"))?
    })?;

    let mut cases = std::mem::take(&mut *lock(&cases));
    check_events(world, &mut cases)?;
    let faults = Fault::ALL.map(|fault| (fault, proxied.faults.struck(fault)));
    Ok(Report {
        cases,
        faults: faults.into(),
        elapsed: began.elapsed(),
    })
}

impl Soak<'_> {
    fn work(
        &self,
        queue: &Mutex<impl Iterator<Item = (usize, Plan)>>,
        cases: &Mutex<Vec<DeletionResult>>,
    ) {
        let next = || lock(queue).next().filter(|_| !self.weather.has_ended());
        while let Some((index, plan)) = next() {
            let name = format!("m{index}");
            let finding = Deletion::run(self, &name, &plan).unwrap_or_else(|error| Finding {
                aborted: Some(format!("{error:#}")),
                ..Finding::default()
            });
            let case = DeletionResult {
                name,
                plan,
                finding,
            };
            let mut cases = lock(cases);
            (self.options.progress)(cases.len() + 1, &case);
            cases.push(case);
        }
    }
}

/// Makes the driver that attaches nothing, and a DaemonSet. Returns a reference to that.
fn prepare(world: &World) -> Result<Value> {
    let api = &world.workload.api;
    let driver = api.object(CSI_DRIVER, "", SHARE_DRIVER);
    let created = driver.create(json!({ "spec": { "attachRequired": false } }));
    // Another soak in this process may have made it.
    created.or_else(|_| driver.get())?;
    let labels = json!({ "app": "logs" });
    let pod = json!({ "containers": [{ "name": "logs", "image": "logs" }] });
    let daemon_set = api.object(DAEMON_SET, &world.namespace, "logs");
    let created = daemon_set.create(json!({ "spec": {
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    }}))?;
    Ok(json!({
        "apiVersion": created["apiVersion"],
        "kind": created["kind"],
        "name": daemon_set.name,
        "uid": created["metadata"]["uid"],
        "controller": true,
    }))
}

/// Each release must have left one Event with its reason, a Warning unless it was True.
fn check_events(world: &World, cases: &mut [DeletionResult]) -> Result<()> {
    let events = world.management.api.list(EVENT, &world.namespace)?;
    for case in cases {
        let Some(verdict) = &case.finding.released_as else {
            continue;
        };
        let told: Vec<_> = (events.iter())
            .filter(|e| e["action"] == "Release" && e["regarding"]["name"] == *case.name)
            .map(|event| (text(&event["type"]), text(&event["reason"])))
            .collect();
        let severity = match verdict.status.as_str() {
            "True" => "Normal",
            _ => "Warning",
        };
        if told != [(severity, verdict.reason.as_str())] {
            let complaint = format!("released as {}, with the Events {told:?}", verdict.reason);
            case.finding.misrecorded.get_or_insert(complaint);
        }
    }
    Ok(())
}
