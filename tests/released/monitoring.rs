//! What alerts are written against: metrics, and the reasons of conditions and Events.

use anyhow::Result;
use unmoor_tests::kubernetes::api::text;

use crate::{
    baseline::{Facts, check_in_time},
    fleet::{Fleet, ended_departures},
    list,
};

/// Labels whose values are the user's.
const OPEN_LABELS: [&str; 2] = ["namespace", "cluster"];

#[test]
fn metrics_keep_their_names_types_and_labels() -> Result<()> {
    let fleet = Fleet::start(ended_departures()?)?;
    check_in_time("metrics", || {
        let (mut facts, mut kind) = (Facts::default(), "");
        let page = fleet.coordinator.http_get("/metrics")?;
        for line in page.lines() {
            if let ["#", "TYPE", _, declared] = line.split(' ').collect::<Vec<_>>()[..] {
                kind = declared;
            }
            let Some((series, _)) = line.rsplit_once(' ').filter(|_| !line.starts_with('#')) else {
                continue;
            };
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            facts.add(name, kind);
            for label in labels.trim_end_matches('}').split_terminator(',') {
                let open = OPEN_LABELS
                    .iter()
                    .find(|it| label.split('=').next() == Some(it));
                facts.add(name, format!("label {}", open.unwrap_or(&label)));
            }
        }
        Ok(facts)
    })
}

#[test]
fn conditions_and_events_keep_their_reasons() -> Result<()> {
    let fleet = Fleet::start(ended_departures()?)?;
    check_in_time("reasons", || {
        let mut facts = Facts::default();
        for write in fleet.api.writes() {
            let body = &write.body;
            if write.plural == "events" {
                let (kind, about) = (text(&body["type"]), text(&body["regarding"]["kind"]));
                let subject = format!("Event {}", text(&body["reason"]));
                facts.add(subject, format!("{kind} on a {about}"));
            }
            for condition in list(&body["status"]["conditions"]) {
                let (kind, reason) = (text(&condition["type"]), text(&condition["reason"]));
                let status = text(&condition["status"]);
                facts.add(format!("condition {kind}"), format!("{status}/{reason}"));
            }
        }
        Ok(facts)
    })
}
