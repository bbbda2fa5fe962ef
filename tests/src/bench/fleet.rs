//! One coordinator and one Cluster of thousands of Machines: at rest, restarted, and in a wave.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::sync::watch;
use unmoor_proto::v1::Snapshot;

use super::{
    Scale,
    audit::{Request, count},
    crowd::{Crowd, furnish},
    gauge::{PATIENCE, QUIET, cpu, millicores, moment, open_files, peak_kib, real, resident_kib},
    report::{Figures, Report},
    site::{Cluster, Leader, Site, at_once},
    wave,
};
use crate::{
    host::uuid,
    node::{DRIVER, Node},
    unmoor::credentials::AUDIENCE,
};

const MACHINES: u32 = 5000;
const WAVE: u32 = 500;
const VOLUMES: usize = 4;
/// With no write for this long, the coordinator has nothing left to do. Its sweep reads for ever.
const REST: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(20);

/// A Machine with a Node, attached volumes and what its agent needs.
pub struct Member {
    pub node: Node,
    pub volumes: Vec<String>,
    pub token: String,
    pub snapshot: watch::Sender<Snapshot>,
}

impl Member {
    pub fn create(cluster: &Cluster, index: usize) -> Result<Self> {
        let node = cluster.node(&index.to_string())?;
        cluster.machine(&node)?;
        let volumes: Vec<_> = (0..VOLUMES).map(|_| format!("pvc-{}", uuid())).collect();
        for volume in &volumes {
            cluster.provision(volume)?;
            cluster.attach(volume, &node)?;
        }
        let names = (volumes.iter()).map(|name| format!("kubernetes.io/csi/{DRIVER}^{name}"));
        let attached = (names.clone()).map(|name| json!({ "name": name, "devicePath": "" }));
        node.object.patch_status(&json!({
            "volumesAttached": attached.collect::<Vec<_>>(),
            "volumesInUse": names.collect::<Vec<_>>(),
        }))?;
        Ok(Self {
            token: node.agent_pod.token(AUDIENCE)?,
            snapshot: watch::Sender::new(furnish(node.empty_snapshot(), &volumes)),
            node,
            volumes,
        })
    }

    /// Has its agent report that the volumes have left.
    pub fn clear_guest(&self) {
        self.snapshot.send_modify(|snapshot| {
            snapshot.volumes.clear();
            snapshot.disks.retain(|disk| disk.host_owned);
        });
    }
}

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    for (index, (scale, figures)) in report.sizes(scale).into_iter().enumerate() {
        let site = Site::start(&format!("fleet-{index}"), false)?;
        let cluster = site.cluster("fleet")?;
        let began = Instant::now();
        let members = at_once(scale.of(MACHINES), |index| Member::create(&cluster, index))?;
        eprintln!("made {} Machines in {:.0?}", members.len(), began.elapsed());
        without_streams(&site, members.len(), figures)?;

        let leaving = &members[..scale.of(WAVE)];
        let floor = wave::floor(&site, &cluster, leaving)?;
        figures.put("api_pod_list_ms", wave::pod_list_ms(&site, leaving)?);
        let coordinator = site.coordinator("")?;
        let leader = site.lead(&coordinator, "dial", &[])?;
        let crowd = Crowd::start(&coordinator, &cluster.id(), &members)?;
        let all_back = |leader: &Leader| {
            moment("every agent", STEP, || crowd.connected() == members.len())?;
            leader.wait_for("unmoor_machines_with_agent", members.len())?;
            leader.wait_for("unmoor_cluster_up", 1)
        };
        all_back(&leader)?;

        // A crash, so the successor must first wait for the Lease to run out.
        let began = Instant::now();
        drop(leader);
        let leader = site.lead(&coordinator, "dial", &[])?;
        let elected = began.elapsed();
        all_back(&leader)?;
        figures.put("storm_recovery_s", began.elapsed().as_secs_f64());
        figures.put("storm_until_leading_s", elected.as_secs_f64());
        figures.put("storm_cpu_s", cpu(leader.pid())?.as_secs_f64());

        // Only at the full size, to save time.
        if index > 0 {
            quiet_minute(&site, &leader, figures)?;
        }
        let resident = resident_kib(leader.pid())?;
        figures.put(
            "coordinator_kib_per_machine",
            resident / real(members.len()),
        );
        figures.put("coordinator_rss_mib", resident / 1024.0);
        ensure!(crowd.connected() == members.len(), "some agents were lost");
        wave::measure(&site, &cluster, &leader, leaving, floor, figures)?;
        figures.put("coordinator_peak_mib", peak_kib(leader.pid())? / 1024.0);
    }
    Ok(())
}

/// In tunnel mode no agent is connected. This coordinator also places the hooks.
fn without_streams(site: &Site, machines: usize, figures: &mut Figures) -> Result<()> {
    let (coordinator, began) = (site.coordinator("")?, Instant::now());
    let leader = site.lead(&coordinator, "tunnel", &[("--tunnel", "true")])?;
    leader.wait_for("unmoor_machines_hooked", machines)?;
    figures.put("hooking_s", began.elapsed().as_secs_f64());
    leader.wait_for("unmoor_machines_with_agent", machines)?;
    leader.wait_for("unmoor_cluster_up", 1)?;
    // Identities may be pinned after the hooks are placed.
    let (mut requests, mut writes) = (0.0, f64::MAX);
    while writes > 0.0 {
        ensure!(began.elapsed() < PATIENCE, "the coordinator never rests");
        thread::sleep(REST);
        let latest = site.audit.take()?;
        requests += count(&latest, |_| true);
        writes = count(&latest, Request::is_write);
    }
    figures.put("hooking_requests_per_machine", requests / real(machines));
    let resident = resident_kib(leader.pid())?;
    figures.put("tunnel_kib_per_machine", resident / real(machines));
    figures.put("tunnel_rss_mib", resident / 1024.0);
    figures.put("tunnel_open_files", open_files(leader.pid())?);
    Ok(())
}

fn quiet_minute(site: &Site, leader: &Leader, figures: &mut Figures) -> Result<()> {
    site.audit.skip()?;
    let before = cpu(leader.pid())?;
    thread::sleep(QUIET);
    let used = cpu(leader.pid())?.saturating_sub(before);
    let requests = site.audit.take()?;
    ensure!(
        requests.iter().any(|r| r.is_lease() && r.is_write()),
        "the audit log does not show even the Lease"
    );
    figures.put("idle_writes", count(&requests, Request::is_write));
    figures.put("idle_reads", count(&requests, |r| !r.is_write()));
    figures.put("coordinator_idle_millicores", millicores(used, QUIET));
    Ok(())
}
