//! How soon a Machine is released once it may be, beside a bare client and Cluster API's own wait.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::Timestamp;

use super::{
    Scale,
    drained::{COARSE, Drained, FINE, FLAGS, LULL, Link, Run},
    gauge::{median, moment, percentile, real},
    healthy,
    report::{Figures, Report},
    site::{HOOK_STAGE, Site, at_once, has_hook, step},
    tail::{self, Trace},
    timeline::traced,
    wave::{check_held, is_patched, patch_twice},
};
use crate::{
    host::uuid,
    kubernetes::{Api, kinds::MACHINE},
    world::{VOLUME_WAIT, Verdict},
};

const RELEASES: u32 = 200;
const TUNNEL_RELEASES: u32 = 50;
const BUILTIN_WAITS: u32 = 20;
/// How often Cluster API looks at its volume wait.
const BUILTIN_PERIOD: Duration = Duration::from_secs(20);

pub fn measure(scale: Scale, report: &mut Report) -> Result<()> {
    let site = Site::start("release", true)?;
    let coordinator = site.coordinator("")?;
    let run = Run::new(&site, &coordinator)?;
    let _leader = site.lead(&coordinator, "release", &FLAGS)?;
    let figures = &mut report.full;

    let dialled = run.releases(Link::Dial, "release", scale.of(RELEASES), figures)?;
    run.releases(
        Link::Tunnel,
        "tunnel_release",
        scale.of(TUNNEL_RELEASES),
        figures,
    )?;
    let builtin = median(&run.builtin_waits(scale.of(BUILTIN_WAITS))?);
    figures.put("builtin_p50_ms", builtin);
    figures.put("release_vs_builtin", dialled / builtin);
    healthy::unlimited(&run, scale, figures)
}

/// From just before a bare client's two patches until a watch shows the second.
fn floor(bare: &Api, drained: &Drained) -> Result<Duration> {
    let machine = &drained.machine;
    thread::sleep(LULL);
    let began = Instant::now();
    patch_twice(bare, machine)?;
    Ok(moment("the bare patches", FINE, || is_patched(machine))? - began)
}

impl Run<'_> {
    /// Returns the median. The guest and Kubernetes take turns to be the last to clear.
    fn releases(&self, link: Link, key: &str, count: usize, figures: &mut Figures) -> Result<f64> {
        let bare = Api::connect(&self.site.kubeconfig)?;
        let (mut guest, mut kubernetes, mut floors) = (Vec::new(), Vec::new(), Vec::new());
        let mut traces = Vec::new();
        for _ in 0..count.div_ceil(2) {
            for (times, is_guest_last) in [(&mut guest, true), (&mut kubernetes, false)] {
                let mut drained = self.drained(Some(link))?;
                traced(&drained.machine.clone(), || {
                    floors.push(floor(&bare, &drained)?);
                    let trace = self.release(&mut drained, is_guest_last)?;
                    times.push(trace.took);
                    traces.push(trace);
                    Ok(())
                })?;
            }
        }
        let all = [&guest[..], &kubernetes].concat();
        let (p50, p99, floor) = (median(&all), percentile(&all, 99), median(&floors));
        figures.put(format!("{key}_p99_ms"), p99);
        figures.put(format!("{key}_p50_ms"), p50);
        figures.put(format!("{key}_p50_ms.guest_last"), median(&guest));
        figures.put(format!("{key}_p50_ms.kubernetes_last"), median(&kubernetes));
        figures.put(format!("{key}_p99_vs_p50"), p99 / p50);
        figures.put(format!("{key}_vs_api_floor"), p50 / floor);
        figures.put(format!("{key}_api_floor_p50_ms"), floor);
        figures.put(format!("{key}_api_floor_p99_ms"), percentile(&floors, 99));
        tail::compare(figures, key, traces);
        Ok(p50)
    }

    /// From just before the last witness clears until a watch shows the Machine with no hook.
    fn release(&self, drained: &mut Drained, is_guest_last: bool) -> Result<Trace> {
        let (machine, disk) = (&drained.machine, &mut drained.volume.disk);
        let held_as = |reason| {
            moment(reason, COARSE, || {
                let is_held = Verdict::of(&machine.seen()).reason == reason;
                !has_hook(machine) || (step(machine) == HOOK_STAGE && is_held)
            })?;
            check_held(machine)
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
        check_held(machine)?;

        self.site.audit.skip()?;
        let (clock, took) = thread::scope(|scope| {
            let watcher = scope.spawn(|| moment("the hook to go", FINE, || !has_hook(machine)));
            let (clock, began) = (Timestamp::now(), Instant::now());
            attachment.map_or_else(|| disk.remove(), |attachment| attachment.delete())?;
            let seen = watcher.join().map_err(|_| anyhow!("a thread panicked"))?;
            anyhow::Ok((clock, seen? - began))
        })?;
        drained.finish(true)?;
        Ok(Trace::new(clock, took, &self.site.audit.take()?))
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
            traced(&machine, || {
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
        })
    }
}
