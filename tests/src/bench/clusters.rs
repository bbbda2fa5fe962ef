//! What each further workload cluster costs a coordinator in tunnel mode.
//!
//! The Clusters share one API server that has no Nodes. Each still gets its own client and watches.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{
    Scale,
    audit::count,
    gauge::{cpu, millicores, open_files, real, resident_kib},
    report::Report,
    site::Site,
};

const CLUSTERS: u32 = 100;
/// A little over the time between two reads of a kubeconfig Secret.
const PERIOD: Duration = Duration::from_secs(33);
/// For the watches, which start after a cluster counts as up.
const SETTLING: Duration = Duration::from_secs(1);

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("clusters", false)?;
    let coordinator = site.coordinator("")?;
    let leader = site.lead(&coordinator, "clusters", &[("--tunnel", "true")])?;
    let (pid, mut made) = (leader.pid(), 0);
    let mut grow_to = |total| {
        while made < total {
            site.cluster(&format!("cluster-{made}"))?;
            made += 1;
        }
        leader.wait_for("unmoor_cluster_up", total)?;
        thread::sleep(SETTLING);
        anyhow::Ok((resident_kib(pid)?, open_files(pid)?))
    };
    let (base_kib, base_files) = grow_to(1)?;
    report.full.put("coordinator_base_mib", base_kib / 1024.0);
    for (scale, figures) in report.sizes(scale) {
        let more = scale.of(CLUSTERS);
        let (kib, files) = grow_to(1 + more)?;
        figures.put("cluster_kib", (kib - base_kib) / real(more));
        figures.put("cluster_open_files", (files - base_files) / real(more));
    }

    site.audit.skip()?;
    let before = cpu(pid)?;
    thread::sleep(PERIOD);
    let used = cpu(pid)?.saturating_sub(before);
    let per_minute = count(&site.audit.take()?, |_| true) * 60.0 / PERIOD.as_secs_f64();
    let figures = &mut report.full;
    figures.put(
        "cluster_idle_millicores",
        millicores(used, PERIOD) / real(made),
    );
    figures.put("cluster_requests_per_minute", per_minute / real(made));
    Ok(())
}
