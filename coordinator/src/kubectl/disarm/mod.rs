//! `disarm`: stop whatever would put hooks back, remove them, and make sure that they stay off.
//!
//! Whatever can refuse does so before the first change. After that it goes on past every failure:
//! a stopped coordinator with its hooks in place is the worst state to leave a fleet in.

mod agents;
mod coordinator;
mod report;
mod templates;

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};

use self::{
    coordinator::Coordinator,
    report::{Report, Stripped},
};
use super::{
    account::Account,
    cli::{Disarm, Format},
    fleet::{Fleet, Seen, Share, is_shoot},
    release,
    screen::{self, DIM, Page, RED, YELLOW, count},
};
use crate::{
    departure::Override,
    k8s::{self, Key},
    machines::{Cluster, Dialect},
    time::Time,
};

const IN_FLIGHT: usize = 16;
/// Time for a coordinator that was overlooked, or a MachineSet, to put a hook back.
const SETTLE: Duration = Duration::from_secs(1);
/// A second round takes in the Machines that were hooked just as the coordinator stopped.
const ROUNDS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot look for the coordinator, so name it with --coordinator: {0}")]
    Search(k8s::Error),
    #[error(
        "coordinator {key} serves {serves}, so stopping it would strand the hooks elsewhere, and \
         while it runs it would put these back. Disarm all that it serves, or first opt these \
         Clusters out:\n{command}"
    )]
    Shared {
        key: String,
        serves: String,
        command: String,
    },
}

struct Plan {
    coordinators: Vec<Coordinator>,
    marked: Vec<Seen>,
    /// The deleting Machines that lose their hook.
    held: Vec<Account>,
    clusters: Vec<Cluster>,
}

pub async fn run(fleet: &Fleet, options: &Disarm, format: Format) -> Result<bool, super::Error> {
    let share = fleet.share(&options.reach);
    let mut report = Report::new(options.dry_run);
    let plan = Plan::make(fleet, &share, options, &mut report).await?;
    templates::find(fleet, &share, &plan.clusters, &mut report).await;
    let stops = plan.coordinators.iter().any(Coordinator::is_up);
    if !options.dry_run && (stops || options.agents || !plan.marked.is_empty()) {
        plan.announce(&share, options, &report.warnings)?;
    }

    if options.dry_run {
        report.machines = plan.marked.iter().map(Stripped::of).collect();
        report
            .warnings
            .extend(plan.held.iter().filter_map(release::loss));
        plan.coordinators.iter().for_each(|it| report.stopped(it));
    } else {
        for coordinator in &plan.coordinators {
            match coordinator.scale_down(&fleet.api).await {
                Err(error) if report.coordinators.is_empty() => return Err(error.into()),
                Err(error) => report.problems.push(error.to_string()),
                Ok(()) => {
                    report.stopped(coordinator);
                    let gone = coordinator.wait_gone(&fleet.api, options.timeout).await;
                    report.problems.extend(gone.err());
                }
            }
        }
        record_overrides(fleet, &plan.held, &mut report).await;
        strip_all(fleet, &share, &mut report).await;
    }
    if options.agents {
        let sets = report.or_warn(
            "ClusterResourceSets went unchecked",
            fleet.agent_sets(&share).await,
        );
        report.warnings.extend(sets.iter().map(|set| {
            format!("ClusterResourceSet {set} can still ship the agent. Uninstall the chart to remove it.")
        }));
        report.clusters = agents::remove(&fleet.api, &plan.clusters, options).await;
    }
    report.print(&share, format)
}

impl Plan {
    async fn make(
        fleet: &Fleet,
        share: &Share,
        options: &Disarm,
        report: &mut Report,
    ) -> Result<Self, super::Error> {
        let all = match fleet.machines(share).await {
            // Helm must be able to uninstall from a cluster that serves no Machines any more.
            Err(error @ super::Error::NoMachines) => {
                report.warnings.push(error.to_string());
                Vec::new()
            }
            listed => listed?,
        };
        let marked: Vec<Seen> =
            (all.iter().filter(|seen| !seen.marks.is_empty()).cloned()).collect();
        let mut clusters = match fleet.clusters(share).await {
            Err(error) if options.agents || options.coordinator.is_none() => {
                return Err(error.into());
            }
            listed => report.or_warn("control plane templates went unchecked", listed),
        };
        if fleet.dialect == Dialect::Gardener {
            clusters.retain(|it| is_shoot(it, &all));
        }
        let records = report.or_warn("releases go unrecorded", fleet.records(share).await);
        let held = (marked.iter())
            .filter(|seen| seen.machine.deleted_at.is_some() && seen.machine.is_hooked())
            .map(|seen| Account::present(seen, seen.record(&records), Time::now()))
            .collect();
        let coordinators = match &options.coordinator {
            Some(key) => coordinator::named(fleet, key, share, report).await?,
            None => coordinator::discover(fleet, share, &clusters, report).await?,
        };
        Ok(Self {
            coordinators,
            marked,
            held,
            clusters,
        })
    }

    /// Says what is about to happen, and asks unless told not to.
    fn announce(
        &self,
        share: &Share,
        options: &Disarm,
        warnings: &[String],
    ) -> Result<(), super::Error> {
        let mut page = Page::new();
        if !options.yes {
            page.say(&format!("In {share}, this will:"));
            let mut step = |text: String| page.item("  * ", DIM, &text);
            for coordinator in self.coordinators.iter().filter(|it| it.is_up()) {
                step(format!("scale Deployment {} to 0", coordinator.key));
            }
            let machines = count(self.marked.len(), "Machine");
            step(format!("remove Unmoor's hooks and pins from {machines}"));
            if !self.held.is_empty() {
                let names: Vec<String> = self.held.iter().map(|it| it.name.clone()).collect();
                let held = count(names.len(), "deleting Machine");
                step(format!(
                    "thereby let {held} go: {}",
                    screen::some_of(&names)
                ));
            }
            if options.agents {
                let clusters = count(self.clusters.len(), "workload cluster");
                step(format!("remove the agent from {clusters}"));
            }
        }
        for warning in warnings.iter().filter(|_| !options.yes) {
            page.item("warning: ", YELLOW.bold(), warning);
        }
        for loss in self.held.iter().filter_map(release::loss) {
            page.item("warning: ", RED.bold(), &loss);
        }
        page.print_aside();
        if options.yes {
            Ok(())
        } else {
            screen::confirm("disarm")
        }
    }
}

async fn record_overrides(fleet: &Fleet, held: &[Account], report: &mut Report) {
    let departures: Vec<Key> = (held.iter())
        .filter_map(|account| Some(Key::new(&account.namespace, account.departure.as_ref()?)))
        .collect();
    if departures.is_empty() {
        return;
    }
    let overridden = Override {
        by: release::whoami(&fleet.api).await,
        reason: "kubectl unmoor disarm".into(),
        at: Time::now(),
    };
    for departure in &departures {
        let recorded = release::record(&fleet.api, departure, &overridden).await;
        report.or_warn("a release goes unrecorded", recorded.map(drop));
    }
}

/// Ends with a list that shows no mark, or else with a problem for each Machine that has one.
async fn strip_all(fleet: &Fleet, share: &Share, report: &mut Report) {
    let mut failures = Vec::new();
    for round in 0..=ROUNDS {
        let mut marked: Vec<Seen> = match fleet.list(&fleet.dialect.machines(), share).await {
            Ok(machines) => machines,
            Err(error) => return report.problems.push(format!("Hooks may be left: {error}")),
        };
        marked.retain(|seen| !seen.marks.is_empty());
        if marked.is_empty() {
            report.verified = true;
            return;
        }
        if round == ROUNDS {
            return report.left(&marked, &failures);
        }
        let outcomes = stream::iter(&marked).map(async |seen| (seen, strip(fleet, seen).await));
        failures.clear();
        for (seen, outcome) in outcomes.buffered(IN_FLIGHT).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => drop(report.machines.insert(Stripped::of(seen))),
                Err(error) => failures.push(error.to_string()),
            }
        }
        tokio::time::sleep(SETTLE).await;
    }
}

/// Needs no precondition: it is right for any version of any Machine by this name.
async fn strip(fleet: &Fleet, seen: &Seen) -> Result<(), k8s::Error> {
    let annotations: Map<String, Value> = (seen.marks.iter())
        .map(|mark| (mark.clone(), Value::Null))
        .collect();
    let patch = json!({ "metadata": { "annotations": annotations } });
    match (fleet
        .api
        .merge(&fleet.dialect.machines(), &seen.machine.key, patch))
    .await
    {
        Err(error) if !error.is_stale() => Err(error),
        _ => Ok(()),
    }
}
