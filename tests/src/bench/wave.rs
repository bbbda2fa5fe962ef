//! Many Machines released at once, beside the least that the API server must do for that.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    audit::{count, itemise},
    fleet::Member,
    gauge::{cpu, median, millis, moment, real},
    report::Figures,
    site::{Cluster, HOOK_STAGE, Leader, Site, at_once, has_hook},
    timeline::each_traced,
};
use crate::{
    kubernetes::{
        Api, Object,
        kinds::{MACHINE, POD},
    },
    world::Verdict,
};

const STEP: Duration = Duration::from_millis(5);
/// How long the held Machines' cost is counted for.
const HOLD: Duration = Duration::from_secs(10);
const POD_LISTS: usize = 15;
const MARK: &str = "rig.unmoor.dev/floor";

fn machines(cluster: &Cluster, members: &[Member]) -> Result<Vec<Object>> {
    let watched = members.iter().map(|m| cluster.watched(MACHINE, &m.node));
    watched.collect()
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({ "conditions": [{
        "type": kind,
        "status": "True",
        "reason": reason,
        "message": "",
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    }]})
}

/// When a watch has shown it for the last of them.
fn all(what: &str, machines: &[Object], test: impl Fn(&Object) -> bool) -> Result<Instant> {
    each_traced(machines, |machine| {
        moment(what, STEP, || test(machine)).map(drop)
    })?;
    Ok(Instant::now())
}

/// How long a bare client takes to set a condition and then an annotation on each. It has the
/// coordinator's account and as many connections, and no coordinator runs meanwhile.
pub fn floor(site: &Site, cluster: &Cluster, members: &[Member]) -> Result<Duration> {
    let (api, watched) = (Api::connect(&site.kubeconfig)?, machines(cluster, members)?);
    let machine = |index: usize| api.object(MACHINE, &cluster.namespace, &watched[index].name);
    // This opens its connections.
    at_once(members.len(), |index| machine(index).get())?;
    let began = Instant::now();
    at_once(members.len(), |index| patch_twice(&api, &watched[index]))?;
    Ok(all("the bare patches", &watched, is_patched)? - began)
}

/// The least that a release must do: set a condition, and then an annotation.
pub fn patch_twice(api: &Api, machine: &Object) -> Result<()> {
    let machine = api.object(MACHINE, &machine.namespace, &machine.name);
    machine.apply_status("floor", &condition("Floor", "Measured"))?;
    machine.patch(&json!({ "metadata": { "annotations": { MARK: "" } } }))?;
    Ok(())
}

pub fn is_patched(machine: &Object) -> bool {
    machine.seen()["metadata"]["annotations"][MARK] == ""
}

/// The median time that the API server takes over a live list of one node's pods.
pub fn pod_list_ms(site: &Site, members: &[Member]) -> Result<f64> {
    let times = members.iter().take(POD_LISTS).map(|Member { node, .. }| {
        let path = format!(
            "{}?fieldSelector=spec.nodeName={}",
            POD.path(""),
            node.name()
        );
        let began = Instant::now();
        ensure!(site.api.serves(&path), "cannot get {path}");
        Ok(began.elapsed())
    });
    Ok(median(&times.collect::<Result<Vec<_>>>()?))
}

/// Brings the Machines to the hook, with only their guests objecting.
pub fn hold(cluster: &Cluster, leader: &Leader, members: &[Member]) -> Result<Vec<Object>> {
    let machines = machines(cluster, members)?;
    at_once(members.len(), |index| {
        let Member { node, volumes, .. } = &members[index];
        let none = json!({ "volumesAttached": null, "volumesInUse": null });
        node.object.patch_status(&none)?;
        (volumes.iter()).try_for_each(|volume| cluster.attachment(volume, node).delete())
    })?;
    at_once(members.len(), |index| {
        machines[index].apply_status("capi", &condition("Deleting", HOOK_STAGE))?;
        machines[index].delete()
    })?;
    all("the holds", &machines, |machine| {
        Verdict::of(&machine.seen()).message.starts_with("Held")
    })?;
    leader.wait_for("unmoor_holds", members.len())?;
    Ok(machines)
}

pub fn check_held(machine: &Object) -> Result<()> {
    ensure!(has_hook(machine), "it was released too early");
    Ok(())
}

/// When the last of them lost its hook. All witnesses must have been heard.
pub fn released(machines: &[Object]) -> Result<Instant> {
    let at = all("the hooks to go", machines, |machine| !has_hook(machine))?;
    each_traced(machines, |machine| {
        let verdict = Verdict::of(&machine.seen()).summary();
        ensure!(verdict == "True/Detached", "it was released as {verdict}");
        Ok(())
    })?;
    Ok(at)
}

/// Holds the Machines, then clears every guest.
pub fn measure(
    site: &Site,
    cluster: &Cluster,
    leader: &Leader,
    members: &[Member],
    floor: Duration,
    figures: &mut Figures,
) -> Result<()> {
    let machines = hold(cluster, leader, members)?;
    site.audit.skip()?;
    thread::sleep(HOLD);
    let rate = count(&site.audit.take()?, |_| true) / HOLD.as_secs_f64() / real(members.len());
    figures.put("held_machine_requests_per_minute", rate * 60.0);
    each_traced(&machines, check_held)?;

    site.audit.skip()?;
    let (before, began) = (cpu(leader.pid())?, Instant::now());
    members.iter().for_each(Member::clear_guest);
    let took = released(&machines)? - began;
    leader.wait_for("unmoor_releases_total", members.len())?;
    let used = cpu(leader.pid())?.saturating_sub(before);
    figures.put("wave_vs_api_floor", took.div_duration_f64(floor));
    figures.put("wave_s", took.as_secs_f64());
    figures.put("api_floor_s", floor.as_secs_f64());
    figures.put(
        "wave_cpu_ms_per_machine",
        millis(used) / real(members.len()),
    );
    itemise(figures, "wave", &site.audit.take()?, members.len());
    Ok(())
}
