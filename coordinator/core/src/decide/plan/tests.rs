//! Tables of what was observed, and of the writes that follow.

mod blocked;
mod delays;
mod down;
mod drain;
mod hold;
mod lifecycle;
mod observe;
mod settings;
mod unhooked;

use std::time::Duration;

use super::*;
use crate::{
    decide::{
        departure::{Ending, RecordedPhase},
        verdict::{Reason, Relocation},
    },
    model::{
        DrainPacing, Finding, Infrastructure, Mode, Node, NodeMatch, Pod, Readiness, Reattach,
        Stage, Testimony, Treatment, Unreadable, Volume, Witnesses,
        platform::{self, CloudReading, Power},
    },
};

const DOUBT: Duration = Duration::from_mins(2);

type Change = fn(&mut Deletion);

/// One deletion, and an engine that makes every write and answers every request.
struct Deletion {
    machine: Machine,
    cluster: Cluster,
    observed: Observation,
    departure: DepartureStatus,
    lost_field: Option<&'static str>,
    conditions: ConditionTarget,
    now: Time,
    /// When the coordinator took over.
    started: Time,
    relocations: Result<Vec<Relocation>, Unreadable>,
    other_turns: Vec<String>,
    /// The pod, whether it is a dry run, and the answer. Any other eviction succeeds.
    failing_evictions: Vec<(&'static str, bool, EvictionError)>,
}

fn said(guest: Finding, kubernetes: Finding) -> Witnesses {
    Witnesses {
        guest: Testimony::new(guest, "so"),
        kubernetes: Testimony::new(kubernetes, "so"),
        cloud: Testimony::new(Finding::NotAsked, ""),
    }
}

impl Deletion {
    /// A hooked Machine at the hook stage, with every witness clear.
    fn new() -> Self {
        let mut observed = Observation {
            has_agent: true,
            fresh: true,
            rescanned: true,
            said: said(Finding::Clear, Finding::Clear),
            ..Observation::default()
        };
        observed.stage.reached = true;
        (observed.view.current, observed.view.pods_known) = (true, true);
        observed.view.node_match = NodeMatch::Own(Node {
            readiness: Readiness::Ready,
            cordoned: true,
            ..Node::default()
        });
        Self {
            machine: Machine {
                node: Some("n".into()),
                stage: Stage::Hook,
                pacing_hook: Some(names::PRE_DRAIN_HOOK),
                hooks: vec![(names::HOOK.into(), names::MANAGER.into())],
                ..Machine::default()
            },
            cluster: Cluster {
                mode: Mode::Enforce,
                ..Cluster::default()
            },
            observed,
            departure: DepartureStatus::default(),
            lost_field: None,
            conditions: ConditionTarget::Machine(&["conditions"]),
            now: Time::from_millis(3_600_000),
            started: Time::default(),
            relocations: Ok(Vec::new()),
            other_turns: Vec::new(),
            failing_evictions: Vec::new(),
        }
    }

    fn node(&mut self) -> &mut Node {
        match &mut self.observed.view.node_match {
            NodeMatch::Own(node) => node,
            other => panic!("{other:?}"),
        }
    }

    /// Gives it one volume, claimed as `db/a`.
    fn volume(&mut self, guest: Finding, kubernetes: Finding) {
        let mut volume = Volume {
            said: said(guest, kubernetes),
            attachments: vec!["va".into()],
            ..Volume::default()
        };
        (volume.id.claim, volume.id.persistent_volume) = ("db/a".into(), "pv".into());
        self.observed.volumes = vec![volume];
    }

    /// Gives it a volume that kubelet has let go of, and the kernel has not.
    fn leak(&mut self, kubernetes: Finding) {
        self.volume(Finding::InUse, kubernetes);
        self.observed.volumes[0].leaked = true;
    }

    /// Makes its volume one that dies with the VM, and was last seen attached.
    fn put_at_risk(&mut self) {
        let volume = &mut self.observed.volumes[0];
        (volume.dies_with_vm, volume.last_seen_attached) = (true, true);
    }

    /// Its Node has been unreachable for this long, and no agent answers.
    fn node_down_for(&mut self, time: Duration) {
        let since = self.now.moved(-i64::try_from(time.as_millis()).unwrap());
        (self.node().readiness, self.node().unreachable_since) =
            (Readiness::Unreachable, Some(since));
        self.lose_agent();
    }

    fn lose_agent(&mut self) {
        (self.observed.has_agent, self.observed.fresh) = (false, false);
        self.observed.said.guest = Testimony::unknown("no agent");
    }

    /// The cloud witness has proven this of its VM.
    fn power(&mut self, power: Power) {
        self.observed.cloud = CloudReading::Seen {
            scope: "here".into(),
            drivers: Vec::new(),
            vm: platform::Vm {
                power,
                ..platform::Vm::default()
            },
            settled: true,
        };
    }

    /// When the next pass is due, if nothing changes.
    fn review_at(&self) -> Option<Time> {
        let mut replies = Replies::default();
        loop {
            match self.plan(&replies).next {
                Next::Ask(request) => self.answer(request, &mut replies),
                Next::Review(at) => return at,
                Next::Done => return None,
            };
        }
    }

    fn plan(&self, replies: &Replies) -> Plan {
        let departure = &Key::new("fleet", "m-1");
        let input = Input {
            machine: &self.machine,
            cluster: &self.cluster,
            observed: &self.observed,
            departure: &self.departure,
            lost: self
                .lost_field
                .map(|field| LostEvidence { departure, field }),
            conditions: self.conditions,
            timeouts: Timeouts {
                doubt: DOUBT,
                hold: None,
                reattach: Duration::from_secs(90),
                reconnect_grace: Duration::from_secs(30),
            },
            times: Times {
                now: self.now,
                started: self.started,
                step: 0,
            },
        };
        plan(&input, replies)
    }

    /// Makes one pass, and lists its writes and requests in order.
    fn pass(&mut self) -> String {
        let (mut replies, mut steps, mut writes) = (Replies::default(), Vec::new(), Vec::new());
        loop {
            let plan = self.plan(&replies);
            steps.extend(plan.writes.iter().map(describe));
            writes.extend(plan.writes);
            let Next::Ask(request) = plan.next else { break };
            steps.push(self.answer(request, &mut replies));
        }
        for write in writes {
            match write {
                Write::SaveDeparture(status) => self.departure = *status,
                Write::SetMachineConditions { wanted, .. } => self.machine.conditions = wanted,
                Write::SetNodeConditions(_, wanted) => self.node().conditions = wanted,
                _ => {}
            }
        }
        steps.join(", ")
    }

    fn answer(&self, request: Request, replies: &mut Replies) -> String {
        match request {
            Request::Relocations(ids) => {
                replies.relocations = Some(self.relocations.clone());
                format!("locate {}", ids.len())
            }
            Request::Post(event) => {
                replies.posted.insert(event.reason.clone(), true);
                describe(&Write::Event(*event))
            }
            Request::Cordon(_) => {
                replies.cordon = Some(Ok(()));
                "cordon".into()
            }
            Request::LockTurns => {
                replies.other_turns = Some(self.other_turns.clone());
                "lock".into()
            }
            Request::Evict { pod, dry_run } => {
                let failure = (self.failing_evictions.iter())
                    .find(|(name, dry, _)| (*name, *dry) == (&*pod.name, dry_run));
                let reply = failure.map_or(Ok(()), |(.., error)| Err(error.clone()));
                replies.evictions.insert((pod.uid, dry_run), reply);
                format!("{} {}", if dry_run { "try" } else { "evict" }, pod.name)
            }
        }
    }
}

fn describe(write: &Write) -> String {
    let reasons = |wanted: &[Condition]| {
        wanted
            .iter()
            .map(|it| &*it.reason)
            .collect::<Vec<_>>()
            .join("+")
    };
    match write {
        Write::TaintOutOfService(_) => "taint".into(),
        Write::PinScope(_) => "pin".into(),
        Write::SaveDeparture(_) => "save".into(),
        Write::SetMachineConditions { wanted, .. } => format!("show {}", reasons(wanted)),
        Write::SetNodeConditions(_, wanted) => format!("show on Node {}", reasons(wanted)),
        Write::Event(it) | Write::OptionalEvent(it) | Write::AnnounceHold(it) => {
            format!("{} {}", if it.warning { "warn" } else { "tell" }, it.reason)
        }
        Write::UnlockTurns => "unlock".into(),
        Write::WakePacedDrains => "wake".into(),
        Write::RemovePacingHook => "hand over".into(),
        Write::Release => "release".into(),
    }
}
