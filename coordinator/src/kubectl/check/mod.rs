//! `check`: a preflight. This module reads and prints, and the others judge.

mod clouds;
mod findings;
mod group;
mod mistakes;
mod restore;
mod setup;
mod unasked;
mod waits;

use std::{collections::HashSet, io, time::Duration};

use kube::ResourceExt;
use serde::Serialize;
use unmoor_core::{
    model::{Key, Mode, slim::decode},
    slim,
};
use unmoor_proto::v1::{Contact, Forecast};

use self::{
    findings::{Finding, Pool, Severity, Subject, Survey},
    unasked::{Cause, Unasked},
};
use super::{
    Error,
    cli::{Check, Format},
    fleet::{Fleet, Selection, is_ours},
    query,
    screen::{self, Cell, Columns, DIM, GREEN, PLAIN, Page, RED, YELLOW, cell, count},
};
use crate::k8s::{Kind, key_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    ok: bool,
    clusters: usize,
    machines: usize,
    hooked_machines: usize,
    findings: Vec<Finding>,
    /// Nodes of the running Machines of opted-in Clusters.
    nodes: usize,
    /// Those whose agent answered.
    asked_nodes: usize,
    unasked: Vec<Unasked>,
    clouds: Vec<clouds::Coverage>,
}

slim! {
    struct PoolSpec {
        cluster_name: String,
        replicas: Option<u64>,
    }

    struct BindingSpec {
        policy_name: String,
        validation_actions: Vec<String>,
    }
}

pub async fn run(fleet: &Fleet, options: &Check, format: Format) -> Result<bool, Error> {
    let selection = (fleet.selection(&options.reach)).in_cluster(&options.cluster);
    let report = report(fleet, &selection, options.timeout).await?;
    match format {
        Format::Data(encoding) => screen::data(encoding, "Check", &report)?,
        Format::Text => render(&report, &selection)?.print()?,
    }
    Ok(report.ok)
}

/// Asks the nodes' agents for at most `timeout`.
pub async fn report(
    fleet: &Fleet,
    selection: &Selection,
    timeout: Duration,
) -> Result<Report, Error> {
    let survey = survey(fleet, selection).await?;
    let forecasts = forecasts(fleet, selection, &survey, timeout).await;
    let mut findings = survey.findings();
    findings.extend(mistakes::on_pools(fleet, selection).await?);
    let heard = survey.heard.as_deref().unwrap_or_default();
    findings.extend(clouds::findings(heard));
    findings.sort_by_key(|finding| finding.severity);
    restore::add_commands(fleet, selection, &mut findings).await;
    findings.extend(setup::findings(fleet, &survey).await);
    findings.extend(waits::findings(&forecasts));
    Ok(Report {
        ok: findings.iter().all(|it| it.severity != Severity::Fault),
        clusters: survey.clusters.len(),
        machines: survey.machines.len(),
        hooked_machines: (survey.machines.iter())
            .filter(|seen| seen.machine.is_hooked())
            .count(),
        findings,
        nodes: forecasts.len(),
        asked_nodes: (forecasts
            .iter()
            .filter(|it| it.contact() == Contact::Answered))
        .count(),
        unasked: unasked::all(&forecasts),
        clouds: clouds::coverage(heard),
    })
}

async fn survey(fleet: &Fleet, selection: &Selection) -> Result<Survey, Error> {
    let machines = fleet.machines(selection).await?;
    let mut clusters = fleet.clusters(selection).await?;
    fleet.retain_real(&mut clusters, &machines);
    if selection.cluster.is_some() && clusters.is_empty() {
        return Err(Error::NoSuchCluster(selection.to_string()));
    }
    let features = fleet.adapter.features();
    let (mut pools, mut covered, mut missing_policy) = (Vec::new(), None, None);
    if features.admission_policy.is_some() && !has_policy(fleet).await? {
        missing_policy = features.admission_policy;
    }
    if let Some(kind) = &features.pools {
        pools = fleet.list_objects(kind, selection).await?;
    }
    if features.agent_sets.is_some() {
        let sets = fleet.agent_sets(selection).await?;
        covered = Some(sets.into_iter().map(|set| set.namespace).collect());
    }
    // A coordinator lists every Cluster of the namespace.
    let mut heard = query::clusters(fleet, selection).await;
    if let Ok(heard) = &mut heard {
        let surveyed: HashSet<&Key> = clusters.iter().map(|it| &it.key).collect();
        heard.retain(|it| surveyed.contains(&Key::new(&it.namespace, &it.name)));
    }
    Ok(Survey {
        hibernates: features.hibernates,
        machines,
        clusters,
        missing_policy,
        pools: (pools.iter())
            .map(|pool| {
                let spec: PoolSpec = decode(&pool.data["spec"]);
                Pool {
                    key: key_of(pool),
                    cluster: spec.cluster_name,
                    empty: spec.replicas == Some(0),
                }
            })
            .collect(),
        covered,
        heard,
    })
}

/// One for each running Machine of an opted-in Cluster that has a Node.
async fn forecasts(
    fleet: &Fleet,
    selection: &Selection,
    survey: &Survey,
    time_limit: Duration,
) -> Vec<Forecast> {
    let answer = match &survey.heard {
        Ok(_) => query::forecasts(fleet, selection, time_limit).await,
        // That is a finding already.
        Err(_) => Ok(Vec::new()),
    };
    let opted_in: HashSet<&Key> = (survey.clusters.iter())
        .filter(|cluster| cluster.mode != Mode::Off && !cluster.deleting)
        .map(|cluster| &cluster.key)
        .collect();
    let running = (survey.machines.iter().map(|seen| &seen.machine))
        .filter(|it| it.deleted_at.is_none() && !it.skip && opted_in.contains(&it.cluster));
    unasked::complete_forecasts(running, answer)
}

/// Whether a binding that denies puts one of Unmoor's admission policies in force.
async fn has_policy(fleet: &Fleet) -> Result<bool, Error> {
    let list = async |kind, plural| {
        let kind = Kind::new("admissionregistration.k8s.io/v1", kind, plural);
        fleet.list_objects(&kind, &Selection::default()).await
    };
    let policies = list("ValidatingAdmissionPolicy", "validatingadmissionpolicies").await?;
    let bindings = list(
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
    )
    .await?;
    Ok(policies.iter().filter(|it| is_ours(it)).any(|policy| {
        bindings.iter().any(|binding| {
            let spec: BindingSpec = decode(&binding.data["spec"]);
            spec.policy_name == policy.name_any()
                && spec.validation_actions.iter().any(|it| it == "Deny")
        })
    }))
}

fn render(report: &Report, selection: &Selection) -> io::Result<Page> {
    let mut page = Page::new();
    let mut columns = Columns::default();
    columns.fit(&screen::titles(&["warning"]));
    let tell = |page: &mut Page, label: Cell, title: String, message: &str, next_step: &str| {
        page.gap();
        page.row(&columns, &[label, cell(title, screen::BOLD)]);
        page.item(&" ".repeat(10), PLAIN, message);
        page.item("          Next: ", DIM, next_step);
    };
    for it in &report.findings {
        let severity = match it.severity {
            Severity::Fault => cell("fault", RED.bold()),
            Severity::Warning => cell("warning", YELLOW.bold()),
        };
        let title = format!("{}: {}", named(&it.subject), it.reason);
        tell(&mut page, severity, title, &it.message, &it.next_step);
        if let Some(command) = &it.command {
            page.block(16, command);
        }
        if let Some(values) = &it.values {
            page.block(
                16,
                &serde_saphyr::to_string(values).map_err(io::Error::other)?,
            );
        }
    }
    // Linux Nodes with no agent are a finding already.
    for it in (report.unasked.iter()).filter(|it| it.reason != Cause::NoAgent) {
        let (label, title) = (
            cell("unasked", YELLOW.bold()),
            format!("{}: {}", named(&it.subject), it.reason),
        );
        tell(&mut page, label, title, &it.message, it.next_step);
    }
    page.gap();
    let faults = (report.findings.iter()).filter(|it| it.severity == Severity::Fault);
    let faults = faults.count();
    let tally = format!(
        "{}, {}. ",
        count(faults, "fault"),
        count(report.findings.len() - faults, "warning")
    );
    let text = format!(
        "Unmoor's hook is on {} of {} in {}, in {selection}.",
        report.hooked_machines,
        count(report.machines, "Machine"),
        count(report.clusters, "Cluster")
    );
    page.row(
        &columns,
        &[cell(tally.trim_end(), if report.ok { GREEN } else { RED })],
    );
    page.say(&text);
    let (asked, nodes) = (report.asked_nodes, count(report.nodes, "Node"));
    page.say(&format!("Agents answered on {asked} of {nodes}."));
    for coverage in &report.clouds {
        page.say(&coverage.sentence());
    }
    Ok(page)
}

fn named(subject: &Subject) -> String {
    let key = Key::new(subject.namespace.clone().unwrap_or_default(), &subject.name);
    format!("{} {key}", subject.kind).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn public_names_are_the_same_in_text_and_in_json() {
        super::findings::Reason::assert_names_match_json();
        super::Cause::assert_names_match_json();
    }
}
