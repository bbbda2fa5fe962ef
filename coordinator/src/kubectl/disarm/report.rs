//! What `disarm` did, and what it could not do.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{agents::Visit, coordinator::Coordinator, templates::Template};
use crate::{
    k8s,
    kubectl::{
        Error,
        cli::Format,
        fleet::{FleetMachine, Selection},
        screen::{self, GREEN, PLAIN, Page, RED, YELLOW, count, some_of},
    },
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    ok: bool,
    dry_run: bool,
    /// A list after the last change showed no hook and no pin.
    pub verified: bool,
    pub coordinators: Vec<Stopped>,
    pub machines: BTreeSet<Stripped>,
    remaining: Vec<Stripped>,
    pub templates: Vec<Template>,
    pub clusters: Vec<Visit>,
    /// `NAMESPACE/NAME` of the coordinator's ClusterResourceSets that were removed.
    pub agent_sets: Vec<String>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stopped {
    namespace: String,
    name: String,
    replicas_before: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Stripped {
    namespace: String,
    name: String,
    annotations: Vec<String>,
    /// It was being deleted, and had a hook.
    deleting: bool,
}

impl Stripped {
    pub fn of(seen: &FleetMachine) -> Self {
        Self {
            namespace: seen.machine.key.namespace.clone(),
            name: seen.machine.key.name.clone(),
            annotations: seen.marks.clone(),
            deleting: seen.machine.deleted_at.is_some() && !seen.machine.hooks.is_empty(),
        }
    }

    fn label(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self {
            dry_run,
            ..Self::default()
        }
    }

    /// For a step that disarming can do without.
    pub fn or_warn<T: Default>(&mut self, effect: &str, result: Result<T, k8s::Error>) -> T {
        result.unwrap_or_else(|error| {
            self.warnings.push(format!("{effect}: {error}"));
            T::default()
        })
    }

    pub fn stopped(&mut self, coordinator: &Coordinator) {
        self.coordinators.push(Stopped {
            namespace: coordinator.key.namespace.clone(),
            name: coordinator.key.name.clone(),
            replicas_before: coordinator.replicas,
        });
    }

    pub fn left(&mut self, marked: &[FleetMachine], failures: &[String]) {
        self.remaining = marked.iter().map(Stripped::of).collect();
        let names: Vec<String> = self.remaining.iter().map(Stripped::label).collect();
        let cause = failures.first().map_or(
            "Something puts them back: a template, or a coordinator that is still running.",
            String::as_str,
        );
        self.problems.push(format!(
            "Hooks or pins are left on {}: {}. {cause}",
            count(names.len(), "Machine"),
            some_of(&names)
        ));
    }

    /// Returns whether all is well.
    pub fn print(mut self, selection: &Selection, format: Format) -> Result<bool, Error> {
        self.problems.extend(self.templates.iter().map(|it| {
            format!(
                "{} {}/{} has Unmoor's hook in {}. Remove it there, or its Machines get a hook \
                 that nothing releases.",
                it.kind, it.namespace, it.name, it.field
            )
        }));
        self.problems.extend(self.clusters.iter().filter_map(|it| {
            let (namespace, name, error) = (&it.namespace, &it.name, it.error.as_ref()?);
            Some(format!(
                "The agent may be left in Cluster {namespace}/{name}: {error}"
            ))
        }));
        self.ok = self.problems.is_empty();
        match format {
            Format::Data(encoding) => screen::data(encoding, "Disarm", &self)?,
            Format::Text => self.render(selection).print()?,
        }
        Ok(self.ok)
    }

    fn render(&self, selection: &Selection) -> Page {
        let mut page = Page::new();
        let [scaled, removed, released] = if self.dry_run {
            ["Would scale", "Would remove", "Would let go"]
        } else {
            ["Scaled", "Removed", "Let go"]
        };
        for it in self.coordinators.iter().filter(|it| it.replicas_before > 0) {
            let Stopped {
                namespace,
                name,
                replicas_before,
            } = it;
            page.say(&format!(
                "{scaled} Deployment {namespace}/{name} from {replicas_before} to 0."
            ));
        }
        let names = |only_deleting: bool| -> BTreeSet<String> {
            let machines = self
                .machines
                .iter()
                .filter(|it| it.deleting || !only_deleting);
            machines.map(Stripped::label).collect()
        };
        let machines = count(names(false).len(), "Machine");
        page.say(&format!(
            "{removed} Unmoor's hooks and pins from {machines}."
        ));
        let deleting = Vec::from_iter(names(true));
        if !deleting.is_empty() {
            let machines = count(deleting.len(), "deleting Machine");
            page.say(&format!("{released} {machines}: {}.", some_of(&deleting)));
        }
        for set in &self.agent_sets {
            page.say(&format!("{removed} ClusterResourceSet {set}."));
        }
        for visit in &self.clusters {
            let cluster = format!("Cluster {}/{}", visit.namespace, visit.name);
            if !visit.removed.is_empty() {
                page.say(&format!(
                    "{removed} from {cluster}: {}.",
                    visit.removed.join(", ")
                ));
            } else if visit.error.is_none() {
                page.say(&format!("{cluster} has no agent."));
            }
            if let Some(why) = &visit.namespace_kept {
                page.item("  ", PLAIN, &format!("Its namespace stays: {why}."));
            }
        }
        for warning in &self.warnings {
            page.item("warning: ", YELLOW.bold(), warning);
        }
        for problem in &self.problems {
            page.item("error: ", RED.bold(), problem);
        }
        if self.verified && self.templates.is_empty() {
            let place = selection
                .to_string()
                .replace("all namespaces", "any namespace");
            page.item("Verified: ", GREEN, &format!("no hook is left in {place}."));
        }
        page
    }
}
