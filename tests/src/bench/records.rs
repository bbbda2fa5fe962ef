//! The coordinator's memory for the Departures of Machines that have gone.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Scale,
    crowd::Crowd,
    fleet::Member,
    gauge::{peak_kib, real, resident_kib},
    report::Report,
    site::{Cluster, Site, at_once},
    timeline::traced,
    wave,
};
use crate::{
    host::{uuid, wait::wait_for},
    kubernetes::kinds::DEPARTURE,
};

const RECORDS: u32 = 20_000;
const AGE: Duration = Duration::from_hours(24);

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("records", false)?;
    let cluster = site.cluster("records")?;
    let sample = sample(&site, &cluster)?;
    report.full.put(
        "departure_stored_kib",
        real(sample.to_string().len()) / 1024.0,
    );

    // Each coordinator has a Lease of its own, so that none waits for the last one's.
    let memory_with = |records: usize| {
        let coordinator = site.coordinator("")?;
        let leader = site.lead(&coordinator, &format!("with-{records}"), &[])?;
        leader.wait_for("unmoor_recorded_deletions", records)?;
        anyhow::Ok((resident_kib(leader.pid())?, peak_kib(leader.pid())?))
    };
    let (base, _) = memory_with(1)?;
    let count = scale.of(RECORDS);
    at_once(count, |_| {
        let (mut record, uid) = (sample.clone(), uuid());
        let machine = format!("prod-workers-{}", &uid[24..]);
        let name = format!("{machine}-{}", &uid[..8]);
        (record["spec"]["machine"], record["spec"]["machineUID"]) = (machine.into(), uid.into());
        let departure = site.api.object(DEPARTURE, &cluster.namespace, &name);
        departure.create(record).map(drop)
    })?;
    let (resident, peak) = memory_with(1 + count)?;
    report
        .full
        .put("departure_kib", (resident - base) / real(count));
    report
        .full
        .put("departure_peak_kib", (peak - base) / real(count));
    Ok(())
}

/// The record that the coordinator leaves of a Machine that four volumes held, as if a day old.
fn sample(site: &Site, cluster: &Cluster) -> Result<Value> {
    let members = [Member::create(cluster, 0)?];
    let coordinator = site.coordinator("")?;
    let leader = site.lead(&coordinator, "sample", &[])?;
    let _crowd = Crowd::start(&coordinator, &cluster.id(), &members)?;
    leader.wait_for("unmoor_machines_hooked", 1)?;
    leader.wait_for("unmoor_machines_with_agent", 1)?;
    let machines = wave::hold(cluster, &leader, &members)?;
    members[0].clear_guest();
    wave::released(&machines)?;
    let mut record = traced(&machines[0], || {
        leader.wait_for("unmoor_releases_total", 1)?;
        machines[0].clear_finalizers()?;
        wait_for("the record to be closed", || {
            let mut records = site.api.list(DEPARTURE, &cluster.namespace)?.into_iter();
            Ok(records.find(|it| it["status"]["phase"] == "Gone"))
        })
    })?;
    let then = format!("{:.0}", Timestamp::now().checked_sub(AGE)?);
    for pointer in ["/status/machineGoneAt", "/status/outcome/at"] {
        *record.pointer_mut(pointer).context(pointer)? = then.as_str().into();
    }
    let old = record["metadata"].take();
    record["metadata"] = json!({ "labels": old["labels"], "annotations": old["annotations"] });
    Ok(record)
}
