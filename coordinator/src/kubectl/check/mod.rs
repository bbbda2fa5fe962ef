//! `check`: a preflight. This module reads and prints, and `findings` judges.

mod findings;

use kube::ResourceExt;
use serde::Serialize;

use self::findings::{Finding, Pool, Severity, Survey};
use super::{
    Error,
    cli::{Format, Reach},
    fleet::{Fleet, Share, is_ours, is_shoot},
    query,
    screen::{self, Columns, DIM, GREEN, PLAIN, Page, RED, YELLOW, cell, count},
};
use crate::{
    k8s::{Fields, Key, Kind},
    machines::Dialect,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    ok: bool,
    clusters: usize,
    machines: usize,
    hooked_machines: usize,
    findings: Vec<Finding>,
}

pub async fn run(fleet: &Fleet, reach: &Reach, format: Format) -> Result<bool, Error> {
    let share = fleet.share(reach);
    let survey = survey(fleet, &share).await?;
    let findings = survey.findings();
    let report = Report {
        ok: findings.iter().all(|it| it.severity != Severity::Fault),
        clusters: survey.clusters.len(),
        machines: survey.machines.len(),
        hooked_machines: (survey.machines.iter())
            .filter(|seen| seen.machine.is_hooked())
            .count(),
        findings,
    };
    match format {
        Format::Json => screen::json("Check", &report)?,
        Format::Text => render(&report, &share).print()?,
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

fn render(report: &Report, share: &Share) -> Page {
    let mut page = Page::new();
    let mut columns = Columns::default();
    columns.fit(&screen::titles(&["warning"]));
    for finding in &report.findings {
        let severity = match finding.severity {
            Severity::Fault => cell("fault", RED.bold()),
            Severity::Warning => cell("warning", YELLOW.bold()),
        };
        let subject = &finding.subject;
        let key = Key::new(subject.namespace.clone().unwrap_or_default(), &subject.name);
        let title = format!("{} {key}: {:?}", subject.kind, finding.reason);
        page.row(&columns, &[severity, cell(title, screen::BOLD)]);
        page.item(&" ".repeat(10), PLAIN, &finding.message);
        page.item("          Next: ", DIM, &finding.next_step);
        page.gap();
    }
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
    page
}
