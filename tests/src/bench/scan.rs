//! Scans of a crowded node, beside `lsblk` and `lsof` on the same node. All are timed by the
//! processor time that they use, since a routine scan shows no end from outside.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::umount,
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    unistd::Pid,
};
use serde_json::Value;

use super::{
    Scale,
    gauge::{cpu, median, moment, peak_kib},
    report::{Figures, Report},
    site::Site,
    storage::{Load, Loaded, project},
};
use crate::{
    binaries::tool,
    kubernetes::api::items,
    node::{Guest, guest::AGENT_BINARY},
};

const LOAD: Load = Load {
    disks: 128,
    mounts: 1000,
    containers: 300,
};
const ROUNDS: usize = 15;
/// An agent that has used no processor for this long has finished its scan.
const STILL: Duration = Duration::from_millis(50);

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("scan", false)?;
    let cluster = site.cluster("scan")?;
    let coordinator = site.coordinator("")?;
    let leader = site.lead(&coordinator, "scan", &[])?;
    for (index, (scale, figures)) in report.sizes(scale).into_iter().enumerate() {
        let node = cluster.node(&index.to_string())?;
        let machine = cluster.machine(&node)?;
        let loaded = Loaded::boot(node, LOAD, scale, &site.dir.join("node.log"))?;
        loaded.node.start_agent(&coordinator, &cluster.id())?;
        loaded.wait_journalled()?;
        leader.wait_for("unmoor_machines_with_agent", 1)?;
        let agent = loaded.node.agent_pid().context("no agent")?;
        routine(&loaded, agent, figures)?;
        hunt(&loaded, figures)?;
        figures.put("crowded_agent_peak_mib", peak_kib(agent)? / 1024.0);
        machine.clear_finalizers()?;
        machine.delete()?;
    }
    Ok(())
}

/// What the running agent does when a mount comes or goes.
fn routine(loaded: &Loaded, agent: Pid, figures: &mut Figures) -> Result<()> {
    let guest = loaded.node.guest()?;
    let (mut scans, mut peers, mut extra) = (Vec::new(), Vec::new(), None);
    for _ in 0..ROUNDS {
        let before = at_rest(agent)?;
        extra = guest.inside(|| match &extra {
            None => project().map(Some),
            Some(point) => Ok(umount(point).map(|()| None)?),
        })?;
        moment("a scan", STILL, || cpu(agent).is_ok_and(|now| now > before))?;
        scans.push(at_rest(agent)?.saturating_sub(before));

        let lsblk = run(&guest, "lsblk".as_ref(), &["-J"])?;
        let is_listed = |volume: &_| lsblk.output.contains(volume);
        ensure!(
            loaded.volumes.iter().all(|volume| is_listed(&volume.name)),
            "lsblk missed a volume"
        );
        peers.push(lsblk.cpu);
    }
    figures.put("scan_vs_lsblk", median(&scans) / median(&peers));
    figures.put("scan_cpu_ms", median(&scans));
    figures.put("lsblk_cpu_ms", median(&peers));
    Ok(())
}

/// A whole run of `unmoor-agent inspect`.
fn hunt(loaded: &Loaded, figures: &mut Figures) -> Result<()> {
    let (guest, lsof) = (loaded.node.guest()?, tool("lsof")?);
    let (mut hunts, mut peers) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let hunt = run(&guest, AGENT_BINARY.as_ref(), &["inspect", "--output=json"])?;
        let snapshot: Value = serde_json::from_str(&hunt.output)?;
        let holders = (items(&snapshot["volumes"]).iter()).flat_map(|v| items(&v["holders"]));
        let named: BTreeSet<_> = holders.filter_map(|h| h["pid"].as_u64()).collect();
        ensure!(
            (loaded.containers.iter()).all(|c| named.contains(&c.node_pid.into())),
            "inspect missed a holder"
        );
        hunts.push(hunt);
        peers.push(run(&guest, lsof.as_ref(), &["-n"])?);
    }
    let middle = |runs: &[Run], time: fn(&Run) -> Duration| {
        median(&runs.iter().map(time).collect::<Vec<_>>())
    };
    let (ours, theirs) = (middle(&hunts, |r| r.cpu), middle(&peers, |r| r.cpu));
    figures.put("hunt_vs_lsof", ours / theirs);
    figures.put("hunt_cpu_ms", ours);
    figures.put("lsof_cpu_ms", theirs);
    figures.put("hunt_elapsed_ms", middle(&hunts, |r| r.elapsed));
    figures.put("lsof_elapsed_ms", middle(&peers, |r| r.elapsed));
    Ok(())
}

/// Its processor time, once that has stopped growing.
fn at_rest(pid: Pid) -> Result<Duration> {
    loop {
        let before = cpu(pid)?;
        thread::sleep(STILL);
        if cpu(pid)? == before {
            return Ok(before);
        }
    }
}

struct Run {
    output: String,
    cpu: Duration,
    elapsed: Duration,
}

fn run(guest: &Guest, program: &OsStr, arguments: &[&str]) -> Result<Run> {
    let children = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let micros = (usage.user_time() + usage.system_time()).num_microseconds();
        anyhow::Ok(Duration::from_micros(micros.try_into()?))
    };
    guest.inside(|| {
        let (before, began) = (children()?, Instant::now());
        let output = Command::new(program).args(arguments).output()?;
        let (elapsed, cpu) = (began.elapsed(), children()?.saturating_sub(before));
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{}: {complaint}",
            program.display()
        );
        Ok(Run {
            output: String::from_utf8_lossy(&output.stdout).into(),
            cpu,
            elapsed,
        })
    })
}
