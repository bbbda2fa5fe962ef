//! `check`: a preflight. This module reads and prints, and the others judge.

mod findings;
mod group;
mod unasked;
mod waits;

use std::{collections::HashSet, io, time::Duration};

use kube::ResourceExt;
use serde::Serialize;
use unmoor_proto::v1::{Contact, Forecast};

use self::{
    findings::{Finding, Pool, Severity, Subject, Survey},
    unasked::{Cause, Unasked},
};
use super::{
    Error,
    cli::{Check, Format},
    fleet::{Fleet, Share, is_ours, is_shoot},
    query,
    screen::{self, Cell, Columns, DIM, GREEN, PLAIN, Page, RED, YELLOW, cell, count},
};
use crate::{
    k8s::{Fields, Key, Kind},
    machines::{Dialect, Mode},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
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
}

pub async fn run(fleet: &Fleet, options: &Check, format: Format) -> Result<bool, Error> {
    let share = fleet.share(&options.reach);
    let survey = survey(fleet, &share).await?;
    let forecasts = forecasts(fleet, &share, &survey, options.timeout).await;
    let mut findings = survey.findings();
    findings.extend(waits::findings(&forecasts));
    let report = Report {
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
    };
    match format {
        Format::Json => screen::json("Check", &report)?,
        Format::Text => render(&report, &share)?.print()?,
    }
    Ok(report.ok)
}

async fn survey(fleet: &Fleet, share: &Share) -> Result<Survey, Error> {
    let machines = fleet.machines(share).await?;
    let mut clusters = fleet.clusters(share).await?;
    let (mut pools, mut covered, mut unenforced) = (Vec::new(), None, false);
    if fleet.dialect == Dialect::Gardener {
        clusters.retain(|it| is_shoot(it, &machines));
        unenforced = !has_policy(fleet).await?;
    } else {
        pools = fleet
            .objects(&fleet.dialect.kind("MachinePool", "machinepools"), share)
            .await?;
        let sets = fleet.agent_sets(share).await?;
        covered = Some(sets.into_iter().map(|set| set.namespace).collect());
    }
    Ok(Survey {
        dialect: fleet.dialect,
        machines,
        clusters,
        unenforced,
        pools: (pools.iter())
            .map(|pool| Pool {
                key: Key::of(pool),
                cluster: pool.data.text("/spec/clusterName").to_owned(),
                empty: pool.data.number("/spec/replicas") == Some(0),
            })
            .collect(),
        covered,
        heard: (query::clusters(fleet, share).await).map_err(|error| error.to_string()),
    })
}

/// One for each running Machine of an opted-in Cluster that has a Node.
async fn forecasts(
    fleet: &Fleet,
    share: &Share,
    survey: &Survey,
    patience: Duration,
) -> Vec<Forecast> {
    let answer = match &survey.heard {
        Ok(_) => (query::forecasts(fleet, share, patience).await).map_err(|it| it.to_string()),
        // That is a finding already.
        Err(_) => Ok(Vec::new()),
    };
    let opted_in: HashSet<&Key> = (survey.clusters.iter())
        .filter(|cluster| cluster.mode != Mode::Off && !cluster.deleting)
        .map(|cluster| &cluster.key)
        .collect();
    let running = (survey.machines.iter().map(|seen| &seen.machine))
        .filter(|it| it.deleted_at.is_none() && !it.skip && opted_in.contains(&it.cluster));
    unasked::account_for(running, answer)
}

/// Whether a binding that denies puts one of Unmoor's admission policies in force.
async fn has_policy(fleet: &Fleet) -> Result<bool, Error> {
    let list = async |kind, plural| {
        let kind = Kind::new("admissionregistration.k8s.io/v1", kind, plural);
        fleet.objects(&kind, &Share::default()).await
    };
    let policies = list("ValidatingAdmissionPolicy", "validatingadmissionpolicies").await?;
    let bindings = list(
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
    )
    .await?;
    Ok(policies.iter().filter(|it| is_ours(it)).any(|policy| {
        bindings.iter().map(|it| &it.data).any(|binding| {
            binding.text("/spec/policyName") == policy.name_any()
                && binding
                    .items("/spec/validationActions")
                    .iter()
                    .any(|it| it == "Deny")
        })
    }))
}

fn render(report: &Report, share: &Share) -> io::Result<Page> {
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
        let title = format!("{}: {:?}", named(&it.subject), it.reason);
        tell(&mut page, severity, title, &it.message, &it.next_step);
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
            format!("{}: {:?}", named(&it.subject), it.reason),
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
        "Unmoor's hook is on {} of {} in {}, in {share}.",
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
    Ok(page)
}

fn named(subject: &Subject) -> String {
    let key = Key::new(subject.namespace.clone().unwrap_or_default(), &subject.name);
    format!("{} {key}", subject.kind).trim_end().to_owned()
}
