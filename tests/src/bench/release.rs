//! One deletion after another under Cluster API's own controller, with real agents and disks.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use super::{
    Scale,
    audit::itemise,
    gauge::{median, moment, percentile, real},
    port_forward::PortForward,
    report::{Figures, Report},
    site::{Cluster, HOOK_STAGE, Site, at_once, has_hook, step},
    storage::{Mounted, uuid},
};
use crate::{
    kubernetes::{
        Object,
        kinds::{INFRA_MACHINE, MACHINE},
    },
    node::Node,
    unmoor::Coordinator,
    world::Verdict,
};

const RELEASES: u32 = 200;
const TUNNEL_RELEASES: u32 = 50;
/// For Cluster API's volume wait, and for each kind of healthy deletion.
const OTHERS: u32 = 20;
/// How often Cluster API looks at its volume wait.
const BUILTIN_PERIOD: Duration = Duration::from_secs(20);
const VOLUME_WAIT: &str = "WaitingForVolumeDetach";
/// Real events do not follow the rig's set-up at once.
const LULL: Duration = Duration::from_millis(120);
const FINE: Duration = Duration::from_millis(1);
const COARSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Dial,
    Tunnel,
}

struct Run<'a> {
    site: &'a Site,
    coordinator: &'a Coordinator,
    guarded: Cluster,
    /// It has not opted in.
    plain: Cluster,
}

/// A running Machine whose pod has gone, and whose disk is still attached.
struct Drained {
    // In the order in which they must go.
    node: Node,
    volume: Mounted,
    machine: Object,
    infra: Object,
    _kubelet: Option<PortForward>,
}

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("release", true)?;
    let coordinator = site.coordinator("")?;
    let run = Run {
        site: &site,
        coordinator: &coordinator,
        guarded: site.cluster("guarded")?,
        plain: site.cluster_with("plain", json!({}))?,
    };
    let flags = [("--tunnel", "true"), ("--doubt-timeout", "1h")];
    let _leader = site.lead(&coordinator, "release", &flags)?;
    let figures = &mut report.full;

    let dialled = run.releases(Link::Dial, "release", scale.of(RELEASES), figures)?;
    run.releases(
        Link::Tunnel,
        "tunnel_release",
        scale.of(TUNNEL_RELEASES),
        figures,
    )?;
    let builtin = median(&run.builtin_waits(scale.of(OTHERS))?);
    figures.put("builtin_p50_ms", builtin);
    figures.put("release_vs_builtin", dialled / builtin);
    run.healthy_deletions(scale.of(OTHERS), figures)
}

impl Run<'_> {
    /// Without a link, it has no agent and no hook.
    fn drained(&self, link: Option<Link>) -> Result<Drained> {
        self.site.check_running()?;
        let cluster = link.map_or(&self.plain, |_| &self.guarded);
        let node = cluster.node(&uuid())?;
        let machine = cluster.watched(MACHINE, &node)?;
        let infra = cluster.watched(INFRA_MACHINE, &node)?;
        cluster.machine(&node)?;
        node.boot()?;
        let guest = node.guest()?;
        let volume = Mounted::new(&guest, &guest.loops)?;
        cluster.provision(&volume.name)?;
        let mut kubelet = None;
        match link {
            Some(Link::Dial) => node.start_agent(self.coordinator, &cluster.id())?,
            Some(Link::Tunnel) => {
                let forward = PortForward::start(&node, &self.coordinator.certificate)?;
                node.start_agent_with(&["--tunnel-listen", &forward.agent.to_string()])?;
                kubelet = Some(forward);
            }
            None => {}
        }
        node.wait_journalled(&[&volume.name])?;
        volume.unmount(&guest)?;
        moment("the Machine to run", COARSE, || {
            machine.seen()["status"]["phase"] == "Running" && has_hook(&machine) == link.is_some()
        })?;
        Ok(Drained {
            node,
            volume,
            machine,
            infra,
            _kubelet: kubelet,
        })
    }

    /// Returns the median. The guest and Kubernetes take turns to be the last to clear.
    fn releases(&self, link: Link, key: &str, count: usize, figures: &mut Figures) -> Result<f64> {
        let (mut guest, mut kubernetes) = (Vec::new(), Vec::new());
        for _ in 0..count.div_ceil(2) {
            guest.push(self.release(link, true)?);
            kubernetes.push(self.release(link, false)?);
        }
        let all = [&guest[..], &kubernetes].concat();
        figures.put(format!("{key}_p99_ms"), percentile(&all, 99));
        figures.put(format!("{key}_p50_ms"), median(&all));
        figures.put(format!("{key}_p50_ms.guest_last"), median(&guest));
        figures.put(format!("{key}_p50_ms.kubernetes_last"), median(&kubernetes));
        Ok(median(&all))
    }

    /// From just before the last witness clears until a watch shows the Machine with no hook.
    fn release(&self, link: Link, is_guest_last: bool) -> Result<Duration> {
        let mut drained = self.drained(Some(link))?;
        let (machine, disk) = (&drained.machine, &mut drained.volume.disk);
        let held_as = |reason| {
            moment(reason, COARSE, || {
                step(machine) == HOOK_STAGE && Verdict::of(&machine.seen()).reason == reason
            })
        };
        machine.delete()?;
        held_as("Leftovers")?;
        let mut attachment = None;
        if !is_guest_last {
            // Any earlier, and Cluster API would wait for it in Unmoor's place.
            attachment = Some((self.guarded).attach(&drained.volume.name, &drained.node)?);
            disk.remove()?;
            held_as("StillAttached")?;
        }
        thread::sleep(LULL);
        ensure!(has_hook(machine), "it was released too early");

        let took = thread::scope(|scope| {
            let watcher = scope.spawn(|| moment("the hook to go", FINE, || !has_hook(machine)));
            let began = Instant::now();
            attachment.map_or_else(|| disk.remove(), |attachment| attachment.delete())?;
            let seen = watcher.join().map_err(|_| anyhow!("a thread panicked"))?;
            anyhow::Ok(seen? - began)
        })?;
        drained.finish(true)?;
        Ok(took)
    }

    /// From just before a VolumeAttachment goes until Cluster API's wait for it ends. The events
    /// fall evenly over its period.
    fn builtin_waits(&self, count: usize) -> Result<Vec<Duration>> {
        at_once(count, |index| {
            let (node, volume) = (self.plain.node(&uuid())?, format!("pvc-{}", uuid()));
            let machine = self.plain.watched(MACHINE, &node)?;
            self.plain.provision(&volume)?;
            let attachment = self.plain.attach(&volume, &node)?;
            self.plain.machine(&node)?;
            moment("the Machine to run", COARSE, || {
                machine.seen()["status"]["phase"] == "Running"
            })?;
            machine.delete()?;
            moment(VOLUME_WAIT, COARSE, || step(&machine) == VOLUME_WAIT)?;
            thread::sleep(BUILTIN_PERIOD.mul_f64((real(index) + 0.5) / real(count)));
            let began = Instant::now();
            attachment.delete()?;
            Ok(moment("the wait to end", COARSE, || step(&machine) != VOLUME_WAIT)? - began)
        })
    }

    /// From a Machine's deletion to its InfraMachine's, with no volume left to wait for.
    fn healthy_deletions(&self, count: usize, figures: &mut Figures) -> Result<()> {
        let mut kinds = [
            ("without_unmoor", None, Vec::new()),
            ("dial", Some(Link::Dial), Vec::new()),
            ("tunnel", Some(Link::Tunnel), Vec::new()),
        ];
        let mut requests = Vec::new();
        for _ in 0..count {
            for (_, link, times) in &mut kinds {
                let mut drained = self.drained(*link)?;
                drained.volume.disk.remove()?;
                thread::sleep(LULL);
                self.site.audit.skip()?;
                let began = Instant::now();
                drained.machine.delete()?;
                let is_gone = || drained.infra.seen().is_null();
                times.push(moment("the InfraMachine to go", FINE, is_gone)? - began);
                drained.finish(link.is_some())?;
                if *link == Some(Link::Tunnel) {
                    thread::sleep(LULL);
                    requests.extend(self.site.audit.take()?);
                }
            }
        }
        for (name, _, times) in &kinds {
            figures.put(format!("deletion_p50_ms.{name}"), median(times));
        }
        itemise(figures, "deletion", &requests, count);
        Ok(())
    }
}

impl Drained {
    /// Waits for the Machine to go, and checks that all witnesses were heard.
    fn finish(&self, is_guarded: bool) -> Result<()> {
        moment("the Machine to go", COARSE, || self.machine.is_gone())?;
        let history = self.machine.history();
        let last = Verdict::of(&history[history.len() - 2]);
        ensure!(
            !is_guarded || last.summary() == "True/Detached",
            "it was released as {last:?}"
        );
        self.machine.forget();
        Ok(())
    }
}
