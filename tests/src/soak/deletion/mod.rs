//! One deletion of the soak, from making its Machine to the oracle's findings.

mod cluster;
mod judge;
mod observed;
mod pause;
mod stuck;

use std::{
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use self::{cluster::OwnCluster, judge::Judge, pause::Pausing};
use super::{
    DOUBT_TIMEOUT, Soak,
    host::Host,
    machine::{Machine, has_annotation, is_hooked, is_paused},
    plan::{CloudFate, Home, Plan, Setup},
    report::{Finding, Kind},
    weather::Calm,
};
use crate::{
    host::wait::wait_until,
    kubernetes::{Object, api::text, kinds::DEPARTURE},
    world::{HOOK_STAGE, Verdict, step},
};

const TICK: Duration = Duration::from_millis(100);
const NUDGE: Duration = Duration::from_secs(3);
/// A hold must outlast the doubt timeout and all passing trouble before it counts and is mended.
const HOLD_PROOF: Duration = DOUBT_TIMEOUT.saturating_add(Duration::from_secs(4));

pub struct Deletion<'a> {
    soak: &'a Soak<'a>,
    plan: &'a Plan,
    host: Host<'a>,
    machine: Machine,
    departure: Object,
    own_cluster: Option<OwnCluster>,
    finding: Finding,
    judge: Judge,
    pausing: Pausing,
    began: Instant,
    /// When the truth last changed.
    changed: Instant,
    nudged: Instant,
}

/// How long something that must happen is waited for: under faults, and then as long again without.
struct Patience<'a> {
    soak: &'a Soak<'a>,
    since: Instant,
    calm: Option<Calm<'a>>,
}

impl<'a> Patience<'a> {
    fn new(soak: &'a Soak<'a>) -> Self {
        let since = Instant::now();
        Self {
            soak,
            since,
            calm: None,
        }
    }

    fn has_run_out(&mut self) -> bool {
        let (limit, weather) = (self.soak.options.patience, &self.soak.weather);
        self.since.elapsed() > limit
            && self.calm.get_or_insert_with(|| weather.calm()).lasted() > limit
    }
}

impl<'a> Deletion<'a> {
    /// An error is a failure of the rig. What the product does wrong is in the finding.
    pub fn run(soak: &'a Soak<'a>, name: &str, plan: &'a Plan) -> Result<Finding> {
        let mut deletion = Self::prepare(soak, name, plan)?;
        deletion.get_stuck()?;
        deletion.begin()?;
        if matches!(plan.home, Home::Observed { .. }) {
            deletion.observe()?;
        } else {
            deletion.see_through()?;
            deletion.check_release()?;
        }
        deletion.clean_up()
    }

    /// Returns once the Machine runs, has its volumes and is known to Unmoor.
    fn prepare(soak: &'a Soak<'a>, name: &str, plan: &'a Plan) -> Result<Self> {
        let (world, mut own_cluster) = (soak.world, None);
        let cluster = match plan.home {
            Home::Enforced => &world.cluster.name,
            Home::Observed { .. } => &soak.observed_cluster()?.name,
            Home::TornDown { .. } => {
                &own_cluster
                    .insert(OwnCluster::create(world, name)?)
                    .object
                    .name
            }
        };
        let mut host = Host::boot(soak, cluster, name, plan)?;
        let machine = match soak.options.setup {
            Setup::NoMachines => Machine::of_node(host.node.as_ref())?,
            _ => Machine::create(world, cluster, name, host.node.as_ref(), plan)?,
        };
        host.run_pods()?;
        let phase = host.node.as_ref().map_or("Provisioned", |_| "Running");
        // Without a pin, the agent of a Node that has been deleted could never be heard again, and
        // nothing would tell a new Cluster's own API server from the one that is swapped in.
        let needs_pin = plan.twist.is_some() || (own_cluster.is_some() && host.node.is_some());
        let mut nudged = Instant::now();
        wait_until("the Machine to run, and to be hooked and pinned", || {
            let seen = machine.object.seen();
            // Cluster API is slow to look again for a Node that its cache lacked the first time.
            if seen["status"]["phase"] != phase && nudged.elapsed() > NUDGE * 3 {
                machine.nudge()?;
                nudged = Instant::now();
            }
            Ok((machine.is_node() || seen["status"]["phase"] == phase)
                && (is_hooked(&seen) || matches!(plan.home, Home::Observed { .. }))
                && (has_annotation(&seen, "unmoor.dev/identity") || !needs_pin)
                && (has_annotation(&seen, "unmoor.dev/cloud-scope")
                    || plan.cloud == CloudFate::Absent))
        })?;
        let record = format!("{}-{}", machine.object.name, &machine.uid[..8]);
        let now = Instant::now();
        Ok(Self {
            departure: (world.management.api).watched(DEPARTURE, &world.namespace, &record)?,
            soak,
            plan,
            host,
            machine,
            own_cluster,
            finding: Finding::default(),
            judge: Judge::default(),
            pausing: Pausing::Ahead,
            began: now,
            changed: now,
            nudged: now,
        })
    }

    fn begin(&mut self) -> Result<()> {
        let fated_at = Timestamp::now();
        self.host.meet_fate()?;
        let down_at = self.host.truth.borrow().node_down.then_some(fated_at);
        self.judge = Judge::new(self.machine.object.history().len(), down_at);
        (self.began, self.changed, self.nudged) = (Instant::now(), Instant::now(), Instant::now());
        if !self.tear_down()? {
            self.machine.delete()?;
        }
        if self.machine.is_node() {
            self.host.evict_pods()?;
        }
        Ok(())
    }

    /// Nothing on a Node shows the hook stage. It begins when the drain ends.
    fn is_at_hook(&self, machine: &Value) -> bool {
        step(machine) == HOOK_STAGE || (self.machine.is_node() && self.host.is_drained())
    }

    /// One step of everything but Unmoor. Returns the Machine.
    fn tick(&mut self) -> Result<Arc<Value>> {
        sleep(TICK);
        if self.host.advance()? | self.tear_down()? | self.pause()? {
            (self.changed, self.nudged) = (Instant::now(), Instant::now());
        }
        self.finding.played.extend(self.soak.weather.under_way());
        let machine = self.machine.object.seen();
        if !self.is_at_hook(&machine)
            && self.nudged.elapsed() > (self.changed.elapsed() / 2).max(NUDGE)
        {
            self.machine.nudge()?;
            self.nudged = Instant::now();
        }
        Ok(machine)
    }

    /// Plays the plan until the Machine is released or wedged. A hold that the truth bears out is
    /// mended, and must then end too.
    fn see_through(&mut self) -> Result<()> {
        let (weather, mut patience) = (&self.soak.weather, Patience::new(self.soak));
        let (mut holdable_since, mut leaked) = (None, Vec::new());
        while !self.judge()? {
            let machine = self.tick()?;
            let (verdict, at_hook) = (Verdict::of(&machine), self.is_at_hook(&machine));
            self.host.note_condition(&verdict.message);
            if self.host.twist(&verdict.message, at_hook)? {
                self.changed = Instant::now();
            }
            if at_hook && verdict.reason == "InUseInGuest" {
                self.host.note_accusation(&verdict.message);
            }

            let truth = self.host.truth.borrow().clone();
            for volume in truth.volumes.iter().filter(|volume| volume.leaked) {
                if !leaked.contains(&volume.claim) {
                    leaked.push(volume.claim.clone());
                }
            }
            let standing = truth.leaves_standing(&verdict.reason, &verdict.message, &leaked);
            holdable_since = ((standing || truth.may_be_held()) && !self.host.mended)
                .then(|| holdable_since.unwrap_or_else(Instant::now));
            let is_busy = (at_hook && self.host.awaits_twist())
                || is_paused(&machine)
                || weather.is_blacked_out();
            if self.soak.options.mends
                && !is_busy
                && holdable_since.is_some_and(|since| since.elapsed() > HOLD_PROOF)
                && self.changed.elapsed() > HOLD_PROOF
                && (standing || truth.bears_out(&verdict.reason, &verdict.message))
            {
                if at_hook && holdable_since.is_some_and(|since| weather.had_blackout_since(since))
                {
                    self.finding.played.insert(Kind::HeldThroughBlackout);
                }
                self.finding.held_as = Some(verdict.reason);
                self.host.mend()?;
                patience = Patience::new(self.soak);
            } else if patience.has_run_out() {
                let step = step(&machine);
                ensure!(
                    step != "NotDeleting",
                    "Cluster API never began the deletion"
                );
                self.finding.wedged = Some(format!("at {step} as {verdict:?} with {truth:?}"));
                break;
            }
        }
        Ok(())
    }

    /// Lets a released Machine go, and reads its Departure.
    fn check_release(&mut self) -> Result<()> {
        self.host.scrap()?;
        self.end_pause()?;
        let Some(Verdict { reason, .. }) = self.finding.released_as.clone() else {
            return Ok(());
        };
        self.machine.remove()?;
        if let Some(status) = self.closed_record(&["Released", "Gone"]) {
            let recorded = (text(&status["outcome"]["kind"]), text(&status["reason"]));
            if recorded != ("Released", &reason) {
                self.misrecorded(format!(
                    "released as {reason}, but its Departure says {recorded:?}"
                ));
            }
        }
        Ok(())
    }

    /// The first status of its Departure that has one of these phases. It is a finding if none comes.
    fn closed_record(&mut self, phases: &[&str]) -> Option<Value> {
        let mut patience = Patience::new(self.soak);
        while !patience.has_run_out() {
            let mut history = self.departure.history().into_iter();
            if let Some(record) = history.find(|it| phases.contains(&text(&it["status"]["phase"])))
            {
                return Some(record["status"].clone());
            }
            sleep(TICK);
        }
        let last = (self.departure.history().into_iter()).rfind(|it| !it.is_null());
        let status = &last.unwrap_or_default()["status"];
        self.misrecorded(format!("its Departure was never closed: {status}"));
        None
    }

    fn misrecorded(&mut self, complaint: String) {
        self.finding.misrecorded.get_or_insert(complaint);
    }

    fn clean_up(mut self) -> Result<Finding> {
        self.finding.played.append(&mut self.host.played);
        self.finding.stuck = std::mem::take(&mut self.host.stuck);
        for volume in &self.host.truth.borrow().volumes {
            self.finding.quoted_guest |= volume.quoted_at_hook.guest;
            self.finding.quoted_kubernetes |= volume.quoted_at_hook.kubernetes;
        }
        self.finding.uid.clone_from(&self.machine.uid);
        if self.finding.wedged.is_none() {
            if let Some(node) = &self.host.node {
                node.object.delete()?;
                node.object.forget();
            }
            self.own_cluster.iter().try_for_each(OwnCluster::remove)?;
        }
        self.machine.forget();
        self.departure.forget();
        Ok(self.finding)
    }
}
