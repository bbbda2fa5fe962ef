//! Agents on quiet nodes: one that is connected, beside the node exporter, and those that are swept.

use std::{net::SocketAddr, thread, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    Scale,
    audit::{Request, count},
    gauge::{QUIET, cpu, millicores, peak_kib, real, resident_kib},
    report::{Figures, Report},
    site::Site,
    storage::{Load, Loaded},
};
use crate::{
    binaries::tool,
    host::{
        free_address, http_get,
        process::{Process, command},
    },
    node::Node,
};

const LOAD: Load = Load {
    disks: 10,
    mounts: 100,
    containers: 30,
};

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("idle", false)?;
    let cluster = site.cluster("idle")?;
    let coordinator = site.coordinator("")?;
    let leader = site.lead(&coordinator, "idle", &[])?;
    let log = site.dir.join("node.log");

    // Both sizes share the minute. Their disks are all there before either agent starts.
    let mut nodes = Vec::new();
    for (index, (scale, figures)) in report.sizes(scale).into_iter().enumerate() {
        let loaded = Loaded::boot(cluster.node(&index.to_string())?, LOAD, scale, &log)?;
        cluster.machine(&loaded.node)?;
        let exporter = Exporter::start(&loaded, &log)?;
        nodes.push((exporter, loaded, figures));
    }
    for (_, loaded, _) in &nodes {
        loaded.node.start_agent(&coordinator, &cluster.id())?;
        loaded.wait_journalled()?;
    }
    leader.wait_for("unmoor_machines_with_agent", nodes.len())?;

    let agent = |loaded: &Loaded| loaded.node.agent_pid().context("no agent");
    let before = nodes.iter().map(|(_, loaded, _)| cpu(agent(loaded)?));
    let before = before.collect::<Result<Vec<_>>>()?;
    thread::sleep(QUIET);
    leader.wait_for("unmoor_machines_with_agent", nodes.len())?;
    for ((exporter, loaded, figures), before) in nodes.iter_mut().zip(before) {
        let agent = agent(loaded)?;
        let used = cpu(agent)?.saturating_sub(before);
        exporter.scrape()?;
        let (ours, theirs) = (resident_kib(agent)?, resident_kib(exporter.process.pid())?);
        figures.put("agent_idle_millicores", millicores(used, QUIET));
        figures.put("agent_rss_vs_node_exporter", ours / theirs);
        figures.put("agent_rss_mib", ours / 1024.0);
        figures.put("agent_peak_mib", peak_kib(agent)? / 1024.0);
        figures.put("node_exporter_rss_mib", theirs / 1024.0);
    }
    Ok(())
}

/// A quiet minute by tunnel, in which the sweep visits its share of the nodes.
pub fn swept(site: &Site, nodes: &[&Node], figures: &mut Figures) -> Result<()> {
    let used = || -> Result<Duration> {
        let agents = nodes.iter().map(|it| it.agent_pid().context("no agent"));
        agents.map(|agent| cpu(agent?)).sum()
    };
    site.audit.skip()?;
    let before = used()?;
    thread::sleep(QUIET);
    let (used, requests) = (used()?.saturating_sub(before), site.audit.take()?);
    let each = millicores(used, QUIET) / real(nodes.len());
    figures.put("tunnel_agent_idle_millicores", each);
    figures.put("tunnel_idle_writes", count(&requests, Request::is_write));
    figures.put("tunnel_idle_reads", count(&requests, |it| !it.is_write()));
    Ok(())
}

struct Exporter {
    process: Process,
    address: SocketAddr,
}

impl Exporter {
    /// Starts it with only its disk and filesystem collectors, and scrapes it.
    fn start(loaded: &Loaded, log: &std::path::Path) -> Result<Self> {
        let address = free_address()?;
        let mut exporter = command(tool("prometheus-node-exporter")?);
        exporter.env_remove("GOGC").args([
            "--collector.disable-defaults",
            "--collector.diskstats",
            "--collector.filesystem",
            &format!("--web.listen-address={address}"),
        ]);
        let process = loaded.node.guest()?.start(exporter, log)?;
        process.wait_ready("the node exporter", || http_get(address, "/").is_ok())?;
        let exporter = Self { process, address };
        exporter.scrape()?;
        Ok(exporter)
    }

    fn scrape(&self) -> Result<()> {
        let page = http_get(self.address, "/metrics")?;
        ensure!(page.contains("node_filesystem_"), "no metrics in: {page}");
        Ok(())
    }
}
