//! `report`: the Departures of a period, summed up. This module counts, and `render` prints.

mod render;

use std::{cmp::Reverse, collections::BTreeMap, io::Write, time::Duration};

use clap::Args;
use serde::Serialize;
use unmoor_core::{
    decide::{
        departure::{Cause, Delay},
        summary::{Summary, Tally},
    },
    model::{Mode, Time},
};

use super::{
    Error,
    cli::{Format, InCluster, Output, Reach},
    fleet::{Fleet, Selection},
    machine_report::given,
    query,
    screen::{self, count, span},
};
use crate::{
    flags::positive,
    k8s::{clock, departures::Stored},
};

pub const WEEK: Duration = Duration::from_hours(7 * 24);
const WORST: usize = 10;

#[derive(Args)]
#[group(id = "report")]
pub struct Options {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    cluster: InCluster,
    /// How far back the period reaches
    #[arg(long, env = "UNMOOR_SINCE", value_name = "DURATION", default_value = "7d", value_parser = positive, hide_env = true)]
    since: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    from: Time,
    to: Time,
    /// `None` if no coordinator said how long it keeps Departures.
    complete: Option<bool>,
    total: Row,
    clusters: Vec<Row>,
    drivers: Vec<Row>,
    culprits: Vec<Row>,
    worst: Vec<Worst>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    deletions: u64,
    held: Delayed,
    would_hold: Delayed,
    blocked: Delayed,
    longest_seconds: u64,
    volumes_at_risk: u64,
}

#[derive(Serialize)]
struct Delayed {
    deletions: u64,
    seconds: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Worst {
    namespace: String,
    machine: String,
    cluster: String,
    departure: String,
    /// `None` while the deletion goes on.
    outcome: Option<String>,
    seconds: u64,
    volumes_at_risk: Vec<String>,
    causes: Vec<WorstCause>,
}

#[derive(Serialize)]
struct WorstCause {
    delay: Delay,
    reason: String,
    volume: Option<String>,
    driver: Option<String>,
    culprit: String,
}

pub async fn run(fleet: &Fleet, options: &Options, output: Output) -> Result<(), Error> {
    let selection = (fleet.selection(&options.reach)).in_cluster(&options.cluster);
    let report = report(fleet, &selection, options.since).await?;
    match output.into() {
        Format::Data(encoding) => screen::data(encoding, "Report", &report)?,
        Format::Text if output == Output::Markdown => {
            std::io::stdout().write_all(render::markdown(&report, &selection).as_bytes())?;
        }
        Format::Text => render::text(&report, &selection).print()?,
    }
    Ok(())
}

pub async fn report(
    fleet: &Fleet,
    selection: &Selection,
    since: Duration,
) -> Result<Report, Error> {
    // In a cluster that Unmoor is not in, an empty report would read as a clean week.
    if !fleet.api.serves(&Stored::kind()).await? {
        return Err(Error::NoDepartures);
    }
    let records = fleet.records(selection).await?;
    let mut unwatched = None;
    if records.is_empty() {
        fleet.expect_cluster(selection).await?;
        let clusters = fleet.clusters(selection).await;
        if clusters.is_ok_and(|all| all.iter().all(|it| it.mode == Mode::Off)) {
            unwatched = Some(format!(
                "No Cluster in {selection} has opted in, so its deletions are not recorded."
            ));
        }
    }
    let answers = query::coordinators(fleet, selection)
        .await
        .unwrap_or_default();
    let retentions = (answers.iter()).filter_map(|it| it.departure_retention?.try_into().ok());
    let mut report = Report::of(&records, since, retentions.min(), clock::now());
    report.warnings.extend(unwatched);
    Ok(report)
}

impl Report {
    fn of(records: &[Stored], since: Duration, retention: Option<Duration>, now: Time) -> Self {
        let length = i64::try_from(since.as_millis()).unwrap_or(i64::MAX);
        let from = now.moved(-length.min(now.millis()));
        let (foreign, known): (Vec<_>, Vec<_>) = (records.iter())
            .filter(|it| it.status.machine_gone_at.is_none_or(|at| at >= from))
            .partition(|it| it.foreign);
        let mut deletions: Vec<(&Stored, Summary)> = (known
            .into_iter()
            .map(|it| (it, Summary::of(&it.status, now))))
        .collect();
        let mut total = Tally::default();
        for (_, summary) in &deletions {
            total.add(summary);
        }
        let by =
            |key: fn(&Cause) -> String| rows(deletions.iter().flat_map(|(_, it)| it.split(key)));
        let (mut drivers, culprits) = (by(|it| it.driver.clone()), by(|it| it.culprit.clone()));
        drivers.retain(|it| !it.name.is_empty());
        let clusters = rows(
            (deletions.iter()).map(|(it, summary)| (it.cluster().to_string(), summary.clone())),
        );
        deletions.retain(|(_, it)| !it.delays.is_empty());
        deletions.sort_by_key(|(_, it)| Reverse((!it.volumes_at_risk().is_empty(), it.length())));
        let unread = (!foreign.is_empty()).then(|| {
            let records = count(foreign.len(), "Departure");
            format!("{records} of a later release could not be counted. Upgrade kubectl-unmoor.")
        });
        Self {
            from,
            to: now,
            complete: retention.map(|it| since <= it),
            total: Row::new("total".into(), &total),
            clusters,
            drivers,
            culprits,
            worst: deletions.iter().take(WORST).map(Worst::new).collect(),
            warnings: expiry(since, retention).into_iter().chain(unread).collect(),
        }
    }
}

fn expiry(since: Duration, retention: Option<Duration>) -> Option<String> {
    let Some(retention) = retention else {
        return Some(format!(
            "No coordinator said how long it keeps Departures, so some of this period's may have \
             expired. The default is {}.",
            span(WEEK)
        ));
    };
    (since > retention).then(|| {
        format!(
            "Departures expire {} after their Machine has gone, so deletions in the first {} of \
             this period are missing. Raise the chart's departureRetention to keep them.",
            span(retention),
            span(since.saturating_sub(retention))
        )
    })
}

/// Gravest first.
fn rows(parts: impl Iterator<Item = (String, Summary)>) -> Vec<Row> {
    let mut tallies: BTreeMap<String, Tally> = BTreeMap::new();
    for (name, part) in parts {
        tallies.entry(name).or_default().add(&part);
    }
    let mut rows: Vec<Row> = (tallies.into_iter().map(|(name, it)| Row::new(name, &it))).collect();
    rows.sort_by_key(|it| {
        let delayed = it.held.deletions + it.would_hold.deletions + it.blocked.deletions;
        Reverse((it.volumes_at_risk, delayed, it.longest_seconds))
    });
    rows
}

impl Row {
    fn new(name: String, tally: &Tally) -> Self {
        let delayed = |delay| {
            let (deletions, total) = tally.of(delay);
            let seconds = total.as_secs();
            Delayed { deletions, seconds }
        };
        Self {
            name,
            deletions: tally.deletions,
            held: delayed(Delay::Held),
            would_hold: delayed(Delay::WouldHold),
            blocked: delayed(Delay::Blocked),
            longest_seconds: tally.longest.as_secs(),
            volumes_at_risk: tally.volumes_at_risk,
        }
    }
}

impl Worst {
    fn new((record, summary): &(&Stored, Summary)) -> Self {
        let mut causes: Vec<&Cause> = summary.causes.iter().collect();
        causes.sort_by_key(|it| (!it.is_data_at_risk(), !it.is_grave()));
        let cause = |it: &Cause| WorstCause {
            delay: it.delay,
            reason: it.reason.clone(),
            volume: given(it.volume.clone()),
            driver: given(it.driver.clone()),
            culprit: it.culprit.clone(),
        };
        Self {
            namespace: record.key.namespace.clone(),
            machine: record.spec.machine.clone(),
            cluster: record.spec.cluster.clone(),
            departure: record.key.name.clone(),
            outcome: record.status.outcome.map(|it| it.kind.to_string()),
            seconds: summary.length().as_secs(),
            volumes_at_risk: (summary.volumes_at_risk().into_iter().map(Into::into)).collect(),
            causes: causes.into_iter().map(cause).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::FromObject;

    const NOW: &str = "2026-03-10T00:00:00Z";

    fn record(name: &str, cluster: &str, day: u32, held: u32, mut status: Value) -> Stored {
        let at = format!("2026-03-{day:02}T00:00:00Z");
        status["outcome"] = json!({ "kind": "Released", "at": at, "heldSeconds": held });
        status["machineGoneAt"] = at.into();
        let object = json!({
            "metadata": { "namespace": "fleet", "name": name },
            "spec": { "machine": name, "cluster": cluster },
            "status": status,
        });
        Stored::from_object(&serde_json::from_value(object).unwrap())
    }

    fn week(retention: Option<Duration>) -> Report {
        let cause = |delay, reason, volume, culprit| json!({ "delay": delay, "reason": reason, "volume": volume, "driver": "ebs", "culprit": culprit });
        let leak = |delay, volume| cause(delay, "InUseInGuest", volume, "process a|`b`");
        let risk = cause("WouldHold", "DataAtRisk", "db/c", "an attachment");
        #[rustfmt::skip]
        let records = [
            record("clean", "prod", 9, 1, json!({ "hooked": true })),
            record("old", "prod", 2, 900, json!({ "hooked": true })),
            record("of-0-1-0", "prod", 9, 30, json!({ "hooked": true, "reason": "Detached" })),
            record("leak", "prod", 9, 70, json!({ "hooked": true, "blockedSeconds": 20,
                "causes": [leak("Held", "db/a"), leak("Held", "db/b"), leak("Blocked", "db/a")] })),
            record("risk", "dev", 9, 2, json!({ "wouldHold": "DataAtRisk", "causes": [risk] })),
            record("later", "dev", 9, 2, json!({ "phase": "Novel" })),
        ];
        Report::of(&records, WEEK, retention, NOW.parse().unwrap())
    }

    #[test]
    fn a_period_is_summed_up_by_cluster_driver_and_culprit() {
        let text = render::markdown(&week(Some(WEEK)), &Selection::default());
        for line in [
            "4 deletions: 2 held, 1 would have been held, 1 blocked before the hook stage. 1 volume at risk.",
            "| `fleet/dev` | 1 | - | 1 (2s) | - | 2s | 1 |\n| `fleet/prod` | 3 | 2 (1m40s) | - | 1 (20s) | 1m30s | - |",
            "| `ebs` | 2 | 1 (1m10s) | 1 (2s) | 1 (20s) | 1m30s | 1 |",
            "| `process a\\|'b'` | 1 | 1 (1m10s) | - | 1 (20s) | 1m30s | - |",
            "| `not recorded` | 1 | 1 (30s) |",
            "| `fleet/risk` | WouldHold | 2s | `DataAtRisk` | `db/c` | `an attachment` |\n| `fleet/leak` |",
            "1 Departure of a later release could not be counted",
        ] {
            assert!(text.contains(line), "{line}\n{text}");
        }
    }

    #[test]
    fn a_period_longer_than_the_retention_is_said_to_be_incomplete() {
        for (retention, complete, warning) in [
            (Some(WEEK), Some(true), "1 Departure of"),
            (Some(WEEK / 7), Some(false), "in the first 6d0h of"),
            (None, None, "may have expired"),
        ] {
            let report = week(retention);
            assert_eq!(report.complete, complete);
            assert!(report.warnings[0].contains(warning), "{warning}");
        }
        let all = Report::of(&[], Duration::MAX, None, NOW.parse().unwrap());
        assert_eq!(all.from, Time::default());
    }
}
