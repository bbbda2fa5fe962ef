//! `disarm`: stop whatever would put hooks back, remove them, and make sure that they stay off.
//!
//! Whatever can refuse does so before the first change. After that it goes on past every failure:
//! a stopped coordinator with its hooks in place is the worst state to leave a fleet in.

mod agents;
pub(super) mod coordinator;
mod report;
mod sets;
mod templates;

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};
use unmoor_core::{
    decide::departure::Override,
    model::{Cluster, Key, names},
};

use self::{
    coordinator::Coordinator,
    report::{Report, Stripped},
};
use super::{
    cli::{Disarm, Format},
    fleet::{Fleet, FleetMachine, Selection},
    machine_report::MachineReport,
    release,
    screen::{self, DIM, Page, RED, YELLOW, count},
};
use crate::{
    adapters::MachineApi,
    k8s::{self, clock},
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
    #[error(
        "coordinator {0} is for another Machine API, so stopping it would strand its hooks; give \
         its --machine-api, which may be none, or name another with --coordinator"
    )]
    OtherApi(Key),
    #[error(
        "this cluster has no Machines, but its Nodes have Unmoor's hook; give --machine-api none"
    )]
    HookedNodes,
    #[error("After {limit}, Deployment {key} may still have pods that put hooks back: {cause}")]
    StillRunning {
        limit: String,
        key: Key,
        cause: String,
    },
}

struct Plan {
    coordinators: Vec<Coordinator>,
    marked: Vec<FleetMachine>,
    /// The deleting Machines that lose their hook.
    held: Vec<MachineReport>,
    clusters: Vec<Cluster>,
}

pub async fn run(fleet: &Fleet, options: &Disarm, format: Format) -> Result<bool, super::Error> {
    let selection = fleet.selection(&options.reach);
    let mut report = Report::new(options.dry_run);
    let plan = Plan::make(fleet, &selection, options, &mut report).await?;
    templates::find(fleet, &selection, &plan.clusters, &mut report).await;
    let stops = plan.coordinators.iter().any(Coordinator::is_up);
    if !options.dry_run && (stops || options.agents || !plan.marked.is_empty()) {
        plan.announce(&selection, options, &report.warnings)?;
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
                    report
                        .problems
                        .extend(gone.err().map(|error| error.to_string()));
                }
            }
        }
        record_overrides(fleet, &plan.held, &mut report).await;
        strip_all(fleet, &selection, &mut report).await;
    }
    if options.agents {
        let removed = sets::remove(fleet, &selection, options.dry_run, &mut report).await;
        report.or_warn("ClusterResourceSets may be left", removed);
        report.clusters = agents::remove(&fleet.api, &plan.clusters, options).await;
    }
    report.print(&selection, format)
}

impl Plan {
    async fn make(
        fleet: &Fleet,
        selection: &Selection,
        options: &Disarm,
        report: &mut Report,
    ) -> Result<Self, super::Error> {
        let all = match fleet.machines(selection).await {
            // Helm must be able to uninstall from a cluster that serves no Machines any more.
            Err(error @ super::Error::NoMachines) => {
                if has_hooked_nodes(fleet).await {
                    return Err(Error::HookedNodes.into());
                }
                report.warnings.push(error.to_string());
                Vec::new()
            }
            listed => listed?,
        };
        let marked: Vec<FleetMachine> =
            (all.iter().filter(|seen| !seen.marks.is_empty()).cloned()).collect();
        let mut clusters = match fleet.clusters(selection).await {
            Err(error) if options.agents || options.coordinator.is_none() => {
                return Err(error.into());
            }
            listed => report.or_warn("control plane templates went unchecked", listed),
        };
        fleet.retain_real(&mut clusters, &all);
        let records = report.or_warn("releases go unrecorded", fleet.records(selection).await);
        let held = (marked.iter())
            .filter(|seen| seen.machine.deleted_at.is_some() && seen.machine.is_hooked())
            .map(|seen| MachineReport::present(seen, seen.record(&records), clock::now()))
            .collect();
        let coordinators = match &options.coordinator {
            Some(key) => coordinator::named(fleet, key, selection, report).await?,
            None => coordinator::discover(fleet, selection, &clusters, report).await?,
        };
        for it in coordinators.iter().filter(|it| it.is_up()) {
            // Where two Machine APIs are served, `auto` has chosen one of them.
            let chosen = (it.machine_api.served(&fleet.api, &it.key.namespace)).await?;
            if !it.machine_api.may_choose(fleet.adapter)
                || chosen.is_some_and(|it| it.machines() != fleet.adapter.machines())
            {
                return Err(Error::OtherApi(it.key.clone()).into());
            }
        }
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
        selection: &Selection,
        options: &Disarm,
        warnings: &[String],
    ) -> Result<(), super::Error> {
        let mut page = Page::new();
        if !options.yes {
            page.say(&format!("In {selection}, this will:"));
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
                step("delete the ClusterResourceSets that the coordinator made".into());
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

/// False too if the Nodes may not be read.
async fn has_hooked_nodes(fleet: &Fleet) -> bool {
    let Ok(Some(nodes)) = MachineApi::None.served(&fleet.api, "").await else {
        return false;
    };
    let listed = (fleet.list_objects(&nodes.machines(), &Selection::default())).await;
    (listed.iter().flatten()).any(|it| nodes.read_machine(it).is_hooked())
}

async fn record_overrides(fleet: &Fleet, held: &[MachineReport], report: &mut Report) {
    let departures: Vec<Key> = (held.iter())
        .filter_map(|it| Some(Key::new(&it.namespace, it.departure.as_ref()?)))
        .collect();
    if departures.is_empty() {
        return;
    }
    let overridden = Override {
        by: release::whoami(&fleet.api).await,
        reason: "kubectl unmoor disarm".into(),
        at: clock::now(),
    };
    for departure in &departures {
        let recorded = release::record(&fleet.api, departure, &overridden).await;
        report.or_warn("a release goes unrecorded", recorded.map(drop));
    }
}

/// Ends with a list that shows no mark, or else with a problem for each Machine that has one.
async fn strip_all(fleet: &Fleet, selection: &Selection, report: &mut Report) {
    let mut failures = Vec::new();
    for round in 0..=ROUNDS {
        let mut marked: Vec<_> = match fleet
            .list_objects(&fleet.adapter.machines(), selection)
            .await
        {
            Ok(objects) => objects
                .iter()
                .map(|it| FleetMachine::read(fleet.adapter, it))
                .collect(),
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
async fn strip(fleet: &Fleet, seen: &FleetMachine) -> Result<(), k8s::Error> {
    let annotations: Map<String, Value> = (seen.marks.iter())
        .map(|mark| (mark.clone(), Value::Null))
        .collect();
    let patch = json!({ "metadata": { "annotations": annotations } });
    let (kind, key) = (
        fleet.adapter.machines(),
        fleet.adapter.object_key(&seen.machine.key),
    );
    let stripped = async {
        // A Node can outlive its deletion, and no coordinator would then take the verdict off it.
        if seen.machine.deletion_id.is_some() {
            let types = [names::CONDITION, names::REATTACH_CONDITION];
            fleet.api.remove_conditions(&kind, &key, &types).await?;
        }
        fleet.api.merge(&kind, &key, patch).await
    };
    match stripped.await {
        Err(error) if !error.is_stale() => Err(error),
        _ => Ok(()),
    }
}
