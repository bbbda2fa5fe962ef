//! What Machines cost the API server while they are held, and nothing changes.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{
    Scale,
    audit::{Request, count},
    crowd::Crowd,
    fleet::Member,
    gauge::real,
    report::Report,
    site::{Site, at_once},
    timeline::each_traced,
    wave,
};

const HELD: u32 = 50;
/// Rechecks slow down over the first period, and in any later one each Machine has just one.
const PERIOD: Duration = Duration::from_secs(40);

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("held", false)?;
    let cluster = site.cluster("held")?;
    let members = at_once(scale.of(HELD), |index| Member::create(&cluster, index))?;
    let coordinator = site.coordinator("")?;
    let leader = site.lead(&coordinator, "held", &[])?;
    let _crowd = Crowd::start(&coordinator, &cluster.id(), &members)?;
    leader.wait_for("unmoor_machines_hooked", members.len())?;
    leader.wait_for("unmoor_machines_with_agent", members.len())?;
    let machines = wave::hold(&cluster, &leader, &members)?;

    for (key, time) in [
        ("held_requests_per_minute.at_first", PERIOD + PERIOD / 2),
        ("held_requests_per_minute", PERIOD * 2),
    ] {
        site.audit.skip()?;
        thread::sleep(time);
        let requests = site.audit.take()?;
        let each = count(&requests, |_| true) / real(members.len());
        report.full.put(key, each * 60.0 / time.as_secs_f64());
        let writes = count(&requests, Request::is_write);
        report
            .full
            .put(key.replace("requests_per_minute", "writes"), writes);
    }
    each_traced(&machines, wave::check_held)
}
