//! `status`: what is being deleted, what is held, for how long and why.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use serde::Serialize;
use tokio::sync::Notify;
use unmoor_core::{decide::verdict::Reason, model::Key};

use super::{
    Error,
    cli::{Format, Output, Status},
    fleet::{Fleet, FleetMachine, Selection},
    lookup,
    machine_report::{Hold, MachineReport, Phase, phase_style, reason_style},
    screen::{self, Cell, DIM, GrowingTable, PLAIN, Page, YELLOW, cell, span},
};
use crate::k8s::{Health, Mirror, Scope, clock, departures::Stored};

const MAX_CULPRITS: usize = 3;
/// How many of the last columns only `-o wide` shows.
const WIDE_COLUMNS: usize = 4;
/// One step of a deletion is several writes, and should make one row.
const GATHER: Duration = Duration::from_millis(300);

#[derive(Serialize)]
struct List<'a> {
    items: &'a [MachineReport],
}

pub async fn run(fleet: &Fleet, options: &Status, output: Output) -> Result<(), Error> {
    let format = Format::from(output);
    let mut selection = (fleet.selection(&options.reach)).in_cluster(&options.cluster);
    selection.labels.clone_from(&options.selector);
    let mut named = Vec::new();
    for name in &options.machines {
        named.push(lookup::find(fleet, &selection, name).await?.report);
    }
    let reports = if let Some(first) = named.first() {
        let together = named.iter().all(|it| it.namespace == first.namespace);
        selection.namespace = (selection.namespace)
            .filter(|_| together)
            .map(|_| first.namespace.clone());
        named.clone()
    } else {
        deleting(fleet, &selection).await?
    };
    if reports.is_empty() {
        fleet.expect_cluster(&selection).await?;
    }
    let mut table = Table::new(&selection, options.watch, output == Output::Wide);
    if reports.is_empty() && format == Format::Text {
        screen::aside(
            "",
            PLAIN,
            &format!("No Machine is being deleted in {selection}."),
        );
    }
    match (format, options.watch) {
        (_, true) => watch(fleet, &selection, &named, &mut table, format).await,
        (Format::Text, false) => Ok(table.print(&reports)?),
        (Format::Data(encoding), false) => Ok(screen::data(
            encoding,
            "MachineList",
            &List { items: &reports },
        )?),
    }
}

async fn deleting(fleet: &Fleet, selection: &Selection) -> Result<Vec<MachineReport>, Error> {
    let machines = fleet.machines(selection).await?;
    let records = fleet.records(selection).await?;
    let deleting = machines
        .iter()
        .filter(|seen| seen.machine.deleted_at.is_some());
    Ok(reports(deleting, &records))
}

fn reports<'a>(
    machines: impl Iterator<Item = &'a FleetMachine>,
    records: &[Stored],
) -> Vec<MachineReport> {
    let mut reports: Vec<MachineReport> = machines
        .map(|seen| MachineReport::present(seen, seen.record(records), clock::now()))
        .collect();
    reports.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    reports
}

/// Follows the `named` Machines or, if there are none, those that are being deleted.
async fn watch(
    fleet: &Fleet,
    selection: &Selection,
    named: &[MachineReport],
    table: &mut Table,
    format: Format,
) -> Result<(), Error> {
    let scope = |labels| Scope {
        namespace: selection.namespace.clone().unwrap_or_default(),
        labels,
        resync: Duration::from_mins(10),
    };
    let (machine_scope, record_scope) = (
        scope(selection.machine_selector()),
        scope(selection.selector()),
    );
    let wanted = |FleetMachine { machine, .. }: &&FleetMachine| match named {
        [] => machine.deleted_at.is_some() && selection.has_cluster(&machine.cluster.name),
        named => named.iter().any(|it| it.uid == machine.uid),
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
            machines.run(&fleet.api, fleet.adapter.machines(), &machine_scope, |_| {
                wake.notify_one();
            }),
            records.run(&fleet.api, Stored::kind(), &record_scope, |_| wake
                .notify_one()),
            follow_health(machines.health()),
            follow_health(records.health()),
        );
    };
    let printing = async {
        let mut print = |reports: &[MachineReport]| match format {
            Format::Text => table.print(reports),
            Format::Data(encoding) => {
                (reports.iter()).try_for_each(|it| screen::data_item(encoding, "Machine", it))
            }
        };
        print(named)?;
        let present = named.iter().filter(|it| it.phase != Phase::Gone);
        let mut shown = present.map(|it| (it.uid.clone(), it.clone())).collect();
        loop {
            wake.notified().await;
            tokio::time::sleep(GATHER).await;
            if [machines.health(), records.health()]
                .iter()
                .any(|it| *it.borrow() == Health::Starting)
            {
                continue;
            }
            let records: Vec<Stored> = records.all().iter().map(|r| Stored::clone(r)).collect();
            let now = reports(
                machines.all().iter().map(AsRef::as_ref).filter(wanted),
                &records,
            );
            let mut news = Vec::new();
            for report in changes(&mut shown, now, &records) {
                if report.phase != Phase::Gone || !still_exists(fleet, &report).await {
                    news.push(report);
                }
            }
            print(&news)?;
        }
    };
    tokio::select! {
        () = follow => Ok(()),
        failure = printing => failure,
    }
}

/// A Machine also leaves a watch when its labels stop matching.
async fn still_exists(fleet: &Fleet, report: &MachineReport) -> bool {
    let found = fleet
        .machine(&Key::new(&report.namespace, &report.name))
        .await;
    matches!(found, Ok(Some(seen)) if seen.machine.uid == report.uid)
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
    rows: GrowingTable,
    /// Which of all the columns it has.
    shown: Range<usize>,
}

impl Table {
    fn new(selection: &Selection, watching: bool, wide: bool) -> Self {
        let skipped = usize::from(selection.namespace.is_some());
        let titles = [
            "NAMESPACE",
            "MACHINE",
            "CLUSTER",
            "PHASE",
            "DELETING",
            "HELD",
            "REASON",
            "NODE",
            "VOLUMES",
            "DRIVERS",
            "DEPARTURE",
        ];
        let shown = skipped..titles.len() - if wide { 0 } else { WIDE_COLUMNS };
        let mut rows = GrowingTable::new(&titles[shown.clone()]);
        if watching {
            // Room for the rows to come.
            rows.columns.fit(&screen::titles(
                &["", "", "", "Released", "", "59m59s"][skipped..],
            ));
        }
        Self { rows, shown }
    }

    fn print(&mut self, reports: &[MachineReport]) -> std::io::Result<()> {
        let cells = |it: &MachineReport| row(it).drain(self.shown.clone()).collect::<Vec<_>>();
        self.rows.print(reports, cells, why)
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
    let detached = Some(Reason::Detached.to_string());
    let left = report.volumes.iter().filter(|it| it.reason != detached);
    let volumes = (report.reason).map(|_| format!("{}/{}", left.count(), report.volumes.len()));
    let drivers: BTreeSet<_> = report
        .volumes
        .iter()
        .filter_map(|it| it.driver.as_deref())
        .collect();
    vec![
        cell(&report.namespace, PLAIN),
        cell(&report.name, PLAIN),
        cell(&report.cluster, PLAIN),
        cell(report.phase, phase_style(report.phase)),
        cell(deleting.unwrap_or_default(), PLAIN),
        cell(held.unwrap_or_default(), PLAIN),
        cell(&reason, reason_style(&reason)),
        cell(report.node.as_deref().unwrap_or_default(), PLAIN),
        cell(volumes.unwrap_or_default(), PLAIN),
        cell(Vec::from_iter(drivers).join(","), PLAIN),
        cell(report.departure.as_deref().unwrap_or_default(), PLAIN),
    ]
}

fn why(page: &mut Page, report: &MachineReport) {
    let blocked = report.blocked_since.is_some();
    if report.hooked || report.phase == Phase::Observed || blocked {
        // A healthy drain has volumes too, and they are nobody's fault.
        let is_waiting = report.phase != Phase::Draining || report.waiting_for.is_some() || blocked;
        let culprits: Vec<&str> = report.culprits().filter(|_| is_waiting).collect();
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
