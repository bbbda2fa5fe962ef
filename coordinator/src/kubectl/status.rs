//! `status`: what is being deleted, what is held, for how long and why.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use tokio::sync::Notify;

use super::{
    Error,
    account::{Account, Phase, reason_style},
    cli::{Format, Status},
    fleet::{Fleet, Seen, Share},
    screen::{self, Cell, Columns, DIM, PLAIN, Page, YELLOW, cell, span},
};
use crate::{
    departure::Stored,
    k8s::{Health, Mirror, Scope},
    time::Time,
};

const MAX_CULPRITS: usize = 3;
/// One step of a deletion is several writes, and should make one row.
const GATHER: Duration = Duration::from_millis(300);

#[derive(Serialize)]
struct List<'a> {
    items: &'a [Account],
}

pub async fn run(fleet: &Fleet, options: &Status, format: Format) -> Result<(), Error> {
    let share = fleet.share(&options.reach);
    let machines = fleet.machines(&share).await?;
    let records = fleet.records(&share).await?;
    let accounts = deleting(&machines, &records);
    let mut table = Table::new(&share, options.watch);
    if accounts.is_empty() && format == Format::Text {
        screen::aside(
            "",
            PLAIN,
            &format!("No Machine is being deleted in {share}."),
        );
    }
    match (format, options.watch) {
        (_, true) => watch(fleet, &share, &mut table, format).await,
        (Format::Text, false) => Ok(table.print(&accounts)?),
        (Format::Json, false) => Ok(screen::json("MachineList", &List { items: &accounts })?),
    }
}

fn deleting<'a>(machines: impl IntoIterator<Item = &'a Seen>, records: &[Stored]) -> Vec<Account> {
    let mut accounts: Vec<Account> = (machines.into_iter())
        .filter(|seen| seen.machine.deleted_at.is_some())
        .map(|seen| Account::present(seen, seen.record(records), Time::now()))
        .collect();
    accounts.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    accounts
}

async fn watch(
    fleet: &Fleet,
    share: &Share,
    table: &mut Table,
    format: Format,
) -> Result<(), Error> {
    let scope = Scope {
        namespace: share.namespace.clone().unwrap_or_default(),
        labels: share.selector(),
        resync: Duration::from_mins(10),
    };
    let (machines, records) = (Mirror::<Seen>::default(), Mirror::<Stored>::default());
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
            machines.run(&fleet.api, fleet.dialect.machines(), &scope, |_| wake
                .notify_one()),
            records.run(&fleet.api, Stored::kind(), &scope, |_| wake.notify_one()),
            follow_health(machines.health()),
            follow_health(records.health()),
        );
    };
    let report = async {
        let mut shown = BTreeMap::new();
        loop {
            wake.notified().await;
            tokio::time::sleep(GATHER).await;
            if *records.health().borrow() == Health::Starting {
                continue;
            }
            let records: Vec<Stored> = records.all().iter().map(|r| Stored::clone(r)).collect();
            let now = deleting(machines.all().iter().map(AsRef::as_ref), &records);
            let news = news(&mut shown, now, &records);
            match format {
                Format::Text => table.print(&news)?,
                Format::Json => news
                    .iter()
                    .try_for_each(|a| screen::json_line("Machine", a))?,
            }
        }
    };
    tokio::select! {
        () = follow => Ok(()),
        failure = report => failure,
    }
}

/// What differs from `shown`, which is brought up to date. A Machine that went gets a last word.
fn news(
    shown: &mut BTreeMap<String, Account>,
    now: Vec<Account>,
    records: &[Stored],
) -> Vec<Account> {
    let mut before = std::mem::take(shown);
    let mut news = Vec::new();
    for account in now {
        let gist = |a: &Account| {
            (
                a.phase,
                a.hooked,
                a.explanation().map(str::to_owned),
                a.warnings.clone(),
            )
        };
        if before.remove(&account.uid).as_ref().map(gist) != Some(gist(&account)) {
            news.push(account.clone());
        }
        shown.insert(account.uid.clone(), account);
    }
    news.extend(before.into_values().map(|last| {
        match records.iter().find(|r| r.spec.machine_uid == last.uid) {
            Some(record) => Account::gone(record, Time::now()),
            None => Account {
                phase: Phase::Gone,
                hooked: false,
                warnings: Vec::new(),
                ..last
            },
        }
    }));
    news
}

struct Table {
    columns: Columns,
    /// The titles, until they have been printed.
    titles: Option<Vec<Cell>>,
    skipped: usize,
}

impl Table {
    fn new(share: &Share, watching: bool) -> Self {
        let skipped = usize::from(share.namespace.is_some());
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

    fn print(&mut self, accounts: &[Account]) -> std::io::Result<()> {
        let rows: Vec<_> = (accounts.iter())
            .map(|account| row(account).split_off(self.skipped))
            .collect();
        for row in &rows {
            self.columns.fit(row);
        }
        let mut page = Page::new();
        for (account, row) in accounts.iter().zip(&rows) {
            if let Some(titles) = self.titles.take() {
                page.row(&self.columns, &titles);
            }
            page.row(&self.columns, row);
            why(&mut page, account);
        }
        page.print()
    }
}

fn row(account: &Account) -> Vec<Cell> {
    let deleting = account.deleting_since.map(|at| span(Time::now().since(at)));
    let held = account.held_seconds.map(|s| span(Duration::from_secs(s)));
    let reason = match account.outcome.as_deref() {
        Some("Released" | "Observed") | None => account.shown_reason(),
        Some(ending) => Some(ending.to_owned()),
    };
    let reason = reason.unwrap_or_default();
    vec![
        cell(&account.namespace, PLAIN),
        cell(&account.name, PLAIN),
        cell(&account.cluster, PLAIN),
        cell(format!("{:?}", account.phase), account.phase.style()),
        cell(deleting.unwrap_or_default(), PLAIN),
        cell(held.unwrap_or_default(), PLAIN),
        cell(&reason, reason_style(&reason)),
    ]
}

fn why(page: &mut Page, account: &Account) {
    if account.hooked || account.phase == Phase::Observed {
        let culprits: Vec<&str> = (account.culprits())
            .filter(|_| account.phase != Phase::Draining || account.waiting_for.is_some())
            .collect();
        // A plain "Held" says no more than the row does, unless there is no culprit to show.
        let headline = account.headline();
        if let Some(line) = headline.filter(|l| culprits.is_empty() || !l.starts_with("Held:")) {
            page.item("  ", DIM, line);
        }
        for culprit in culprits.iter().take(MAX_CULPRITS) {
            page.item("  * ", DIM, culprit);
        }
        if culprits.len() > MAX_CULPRITS {
            page.item("  * ", DIM, "… and more, which `explain` lists");
        }
    }
    for warning in &account.warnings {
        page.item("  ! ", YELLOW, warning);
    }
}
