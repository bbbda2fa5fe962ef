//! `status`: what is being deleted, what is held, for how long and why.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use tokio::sync::Notify;

use super::{
    Error,
    cli::{Format, Status},
    fleet::{Fleet, FleetMachine, Selection},
    machine_report::{Hold, MachineReport, Phase, phase_style, reason_style},
    screen::{self, Cell, Columns, DIM, PLAIN, Page, YELLOW, cell, span},
};
use crate::k8s::{Health, Mirror, Scope, clock, departures::Stored};

const MAX_CULPRITS: usize = 3;
/// One step of a deletion is several writes, and should make one row.
const GATHER: Duration = Duration::from_millis(300);

#[derive(Serialize)]
struct List<'a> {
    items: &'a [MachineReport],
}

pub async fn run(fleet: &Fleet, options: &Status, format: Format) -> Result<(), Error> {
    let selection = fleet.selection(&options.reach);
    let machines = fleet.machines(&selection).await?;
    let records = fleet.records(&selection).await?;
    let reports = deleting(&machines, &records);
    let mut table = Table::new(&selection, options.watch);
    if reports.is_empty() && format == Format::Text {
        screen::aside(
            "",
            PLAIN,
            &format!("No Machine is being deleted in {selection}."),
        );
    }
    match (format, options.watch) {
        (_, true) => watch(fleet, &selection, &mut table, format).await,
        (Format::Text, false) => Ok(table.print(&reports)?),
        (Format::Json, false) => Ok(screen::json("MachineList", &List { items: &reports })?),
    }
}

fn deleting<'a>(
    machines: impl IntoIterator<Item = &'a FleetMachine>,
    records: &[Stored],
) -> Vec<MachineReport> {
    let mut reports: Vec<MachineReport> = (machines.into_iter())
        .filter(|seen| seen.machine.deleted_at.is_some())
        .map(|seen| MachineReport::present(seen, seen.record(records), clock::now()))
        .collect();
    reports.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    reports
}

async fn watch(
    fleet: &Fleet,
    selection: &Selection,
    table: &mut Table,
    format: Format,
) -> Result<(), Error> {
    let scope = Scope {
        namespace: selection.namespace.clone().unwrap_or_default(),
        labels: selection.selector(),
        resync: Duration::from_mins(10),
    };
    let adapter = fleet.adapter;
    let (machines, records) = (
        Mirror::reading(move |it| FleetMachine::read(adapter, it)),
        Mirror::<Stored>::default(),
    );
    let wake = Notify::new();
    let follow_health = async |mut health: tokio::sync::watch::Receiver<Health>| {
        while health.changed().await.is_ok() {
            if let Health::Failing(cause) = &*health.borrow() {
                screen::aside("warning: ", YELLOW, &format!("{cause}; trying again"));
            }
            wake.notify_one();
        }
    };
    let follow = async {
        futures::join!(
            machines.run(&fleet.api, fleet.adapter.machines(), &scope, |_| wake
                .notify_one()),
            records.run(&fleet.api, Stored::kind(), &scope, |_| wake.notify_one()),
            follow_health(machines.health()),
            follow_health(records.health()),
        );
    };
    let printing = async {
        let mut shown = BTreeMap::new();
        loop {
            wake.notified().await;
            tokio::time::sleep(GATHER).await;
            if *records.health().borrow() == Health::Starting {
                continue;
            }
            let records: Vec<Stored> = records.all().iter().map(|r| Stored::clone(r)).collect();
            let now = deleting(machines.all().iter().map(AsRef::as_ref), &records);
            let changes = changes(&mut shown, now, &records);
            match format {
                Format::Text => table.print(&changes)?,
                Format::Json => changes
                    .iter()
                    .try_for_each(|a| screen::json_line("Machine", a))?,
            }
        }
    };
    tokio::select! {
        () = follow => Ok(()),
        failure = printing => failure,
    }
}

/// What differs from `shown`, which is brought up to date. A Machine that has gone gets one last row.
fn changes(
    shown: &mut BTreeMap<String, MachineReport>,
    now: Vec<MachineReport>,
    records: &[Stored],
) -> Vec<MachineReport> {
    let mut before = std::mem::take(shown);
    let mut changes = Vec::new();
    for report in now {
        let gist = |a: &MachineReport| {
            (
                a.phase,
                a.hooked,
                a.explanation().map(str::to_owned),
                a.warnings.clone(),
            )
        };
        if before.remove(&report.uid).as_ref().map(gist) != Some(gist(&report)) {
            changes.push(report.clone());
        }
        shown.insert(report.uid.clone(), report);
    }
    changes.extend(before.into_values().map(|last| {
        match records.iter().find(|r| r.spec.machine_uid == last.uid) {
            Some(record) => MachineReport::gone(record, clock::now()),
            None => MachineReport {
                phase: Phase::Gone,
                hooked: false,
                warnings: Vec::new(),
                ..last
            },
        }
    }));
    changes
}

struct Table {
    columns: Columns,
    /// The titles, until they have been printed.
    titles: Option<Vec<Cell>>,
    skipped: usize,
}

impl Table {
    fn new(selection: &Selection, watching: bool) -> Self {
        let skipped = usize::from(selection.namespace.is_some());
        let titles = [
            "NAMESPACE",
            "MACHINE",
            "CLUSTER",
            "PHASE",
            "DELETING",
            "HELD",
            "REASON",
        ];
        let titles = screen::titles(&titles[skipped..]);
        let mut columns = Columns::default();
        columns.fit(&titles);
        if watching {
            // Room for the rows to come.
            columns.fit(&screen::titles(
                &["", "", "", "Released", "", "59m59s"][skipped..],
            ));
        }
        Self {
            columns,
            titles: Some(titles),
            skipped,
        }
    }

    fn print(&mut self, reports: &[MachineReport]) -> std::io::Result<()> {
        let rows: Vec<_> = (reports.iter())
            .map(|report| row(report).split_off(self.skipped))
            .collect();
        for row in &rows {
            self.columns.fit(row);
        }
        let mut page = Page::new();
        for (report, row) in reports.iter().zip(&rows) {
            if let Some(titles) = self.titles.take() {
                page.row(&self.columns, &titles);
            }
            page.row(&self.columns, row);
            why(&mut page, report);
        }
        page.print()
    }
}

fn row(report: &MachineReport) -> Vec<Cell> {
    let deleting = report.deleting_since.map(|at| span(clock::now().since(at)));
    let held = report.held_seconds.map(|s| span(Duration::from_secs(s)));
    let reason = match report.outcome.as_deref() {
        Some("Released" | "Observed") | None => report.shown_reason(),
        Some(ending) => Some(ending.to_owned()),
    };
    let reason = reason.unwrap_or_default();
    vec![
        cell(&report.namespace, PLAIN),
        cell(&report.name, PLAIN),
        cell(&report.cluster, PLAIN),
        cell(report.phase, phase_style(report.phase)),
        cell(deleting.unwrap_or_default(), PLAIN),
        cell(held.unwrap_or_default(), PLAIN),
        cell(&reason, reason_style(&reason)),
    ]
}

fn why(page: &mut Page, report: &MachineReport) {
    if report.hooked || report.phase == Phase::Observed {
        let culprits: Vec<&str> = (report.culprits())
            .filter(|_| report.phase != Phase::Draining || report.waiting_for.is_some())
            .collect();
        // The headline of a hold with no limit adds nothing to the row, unless there is no culprit.
        let headline = report.headline();
        if let Some(line) =
            headline.filter(|_| culprits.is_empty() || report.hold != Some(Hold::Unlimited))
        {
            page.item("  ", DIM, line);
        }
        for culprit in culprits.iter().take(MAX_CULPRITS) {
            page.item("  * ", DIM, culprit);
        }
        if culprits.len() > MAX_CULPRITS {
            page.item("  * ", DIM, "… and more, which `explain` lists");
        }
    }
    for warning in &report.warnings {
        page.item("  ! ", YELLOW, warning);
    }
}
