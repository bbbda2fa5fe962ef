//! An exhaustive check of the real evidence and verdict functions, on a model of one deletion.
//!
//! A pass is split where the engine's is, and the coordinator can crash between any two steps. Any
//! read can fail, any cache can hold any value, and any rescan can be lost, all without limit. The
//! attacher may lie. Nothing attaches once the hook stage is reached.

mod upsets;
mod world;

use std::{collections::HashMap, sync::Mutex, time::Duration};

use serde_json::json;
use stateright::{Checker, Model, Property};
use unmoor_proto::v1::{HoldKind, Holder, UseState};

use super::{Reason, verdict};
use crate::{
    decide::evidence::fixtures::{Scene, cloud_listing, csi},
    model::{
        Clocks, Evidence, Policy, Testimony, Time, Volume, Witnesses,
        platform::{self, CloudReading},
    },
};

const DRIVER: &str = "example.com";
/// Every timeout is this long.
const TICK: Duration = Duration::from_mins(1);

/// Time stands still here, and a tick moves the clocks' starts back to zero.
fn now() -> Time {
    Time::default() + TICK
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Disk {
    Absent,
    Idle,
    Mounted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pressure {
    None,
    HoldTimeout,
    NodeDown,
    ClusterDeleting,
}

/// What a read gave. A stale one may be anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Read<T> {
    Live(T),
    Stale(T),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct CloudSide {
    at_hook: bool,
    attachment: Read<bool>,
    /// `None` if the cloud witness failed.
    listed: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Start,
    HasRead(CloudSide),
    Recorded(Reason),
    Explained(Reason),
    Released(Reason),
}

/// All that a decision depends on, apart from what the witnesses say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Coordinator {
    dies_with_vm: bool,
    has_cloud: bool,
    pressure: Pressure,
    just_started: bool,
    /// An index into [`Deletion::records`], which keeps states small.
    record: usize,
    clocks: Clocks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct State {
    disk: Disk,
    attachment: bool,
    at_hook: bool,
    coordinator: Coordinator,
    step: Step,
    /// Not the product's: whether guest, Kubernetes and cloud last told a pass "attached".
    told: [bool; 3],
}

#[derive(Clone, Copy)]
struct Decision {
    after: Coordinator,
    reason: Reason,
    release: bool,
    names_the_volume: bool,
}

type Question = (Coordinator, CloudSide, Read<Disk>);

#[derive(Default)]
struct Deletion {
    /// Each different list of volumes that a Departure has held.
    records: Mutex<Vec<Vec<Volume>>>,
    decisions: Mutex<HashMap<Question, Decision>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    World(Disk, bool),
    ReachHook,
    Tick,
    Crash,
    ReadCloudSide(CloudSide),
    AskGuestAndRecord(Read<Disk>),
    Write,
}

impl Deletion {
    fn decide(&self, question: Question) -> Decision {
        *(self.decisions.lock().unwrap().entry(question))
            .or_insert_with(|| self.ask_the_product(question))
    }

    fn ask_the_product(&self, (before, side, guest): Question) -> Decision {
        let mut records = self.records.lock().unwrap();
        let mut scene = Scene::new(csi(DRIVER, "h"));
        scene
            .risks
            .added
            .extend(before.dies_with_vm.then(|| DRIVER.into()));
        scene.memory.volumes.clone_from(&records[before.record]);
        scene.memory.binding = before.clocks.held_since.is_some();
        if let Read::Live(true) | Read::Stale(true) = side.attachment {
            scene.attach(&json!({}));
        }
        if !matches!(side.attachment, Read::Live(_)) {
            scene.view.lose("no answer".into());
        }
        scene.unanswered = matches!(guest, Read::Stale(_));
        match guest {
            Read::Failed => scene.snapshot = Err(Testimony::unknown("silent")),
            Read::Live(Disk::Absent) | Read::Stale(Disk::Absent) => {}
            Read::Live(Disk::Idle) | Read::Stale(Disk::Idle) => _ = scene.mount(UseState::Idle),
            Read::Live(_) | Read::Stale(_) => scene.mount(UseState::InUse).holders.push(Holder {
                kind: HoldKind::KubeletMount.into(),
                ..Holder::default()
            }),
        }
        if before.has_cloud {
            scene.cloud = cloud_reading(side.listed);
        }
        let (said, volumes) = scene.testify();
        let evidence = Evidence {
            node: Some("n".into()),
            at_hook: side.at_hook,
            fresh: matches!(guest, Read::Live(_)),
            said,
            volumes,
            cluster_deleting: before.pressure == Pressure::ClusterDeleting,
            node_down: (before.pressure == Pressure::NodeDown).then(String::new),
            ..Evidence::default()
        };
        let policy = Policy {
            doubt_timeout: TICK,
            hold_timeout: (before.pressure == Pressure::HoldTimeout).then_some(TICK),
            detach_timeout: None,
            counts_downtime: false,
            settled_at: if before.just_started {
                now() + TICK
            } else {
                now()
            },
        };
        let verdict = verdict(&evidence, &policy, before.clocks, now());
        let kept: Vec<Volume> = evidence.volumes.iter().map(essentials).collect();
        let record = records.iter().position(|known| *known == kept);
        let record = record.unwrap_or_else(|| {
            records.push(kept);
            records.len() - 1
        });
        Decision {
            after: Coordinator {
                record,
                clocks: verdict.clocks,
                ..before
            },
            reason: verdict.reason,
            release: verdict.release,
            names_the_volume: verdict.message(&evidence).contains("PVC db/data"),
        }
    }

    /// With nothing changing any more, the deletion ends or is held by name within two ticks: one
    /// for a timeout or a restart's grace, and one for the doubt that may follow it.
    fn settles(&self, state: &State, witnesses_answer: bool) -> bool {
        let (mut side, mut guest) = (state.true_cloud_side(), Read::Live(state.disk));
        if !witnesses_answer {
            (side.attachment, side.listed, guest) = (Read::Failed, None, Read::Failed);
        }
        let later = self.decide((state.coordinator, side, guest)).after.ticked();
        let later = self.decide((later, side, guest)).after.ticked();
        let last = self.decide((later, side, guest));
        if witnesses_answer && state.is_clean() {
            return last.release && last.reason == Reason::Detached;
        }
        last.release || (last.reason <= Reason::StillAttached && last.names_the_volume)
    }
}

/// Leaves out what is only ever shown or only matters after an [upset](upsets), so that states which
/// differ in nothing else are one.
fn essentials(volume: &Volume) -> Volume {
    let objection = |said: &Testimony| match said.finding {
        finding if finding.sees_volume() => Testimony::new(finding, ""),
        _ => Testimony::default(),
    };
    Volume {
        said: Witnesses {
            guest: objection(&volume.said.guest),
            kubernetes: objection(&volume.said.kubernetes),
            cloud: objection(&volume.said.cloud),
        },
        devices: Vec::new(),
        in_guest: None,
        footprint: None,
        cut_off: false,
        only_kernel_holds: false,
        unattended: false,
        assumed: false,
        ..volume.clone()
    }
}

impl Coordinator {
    fn ticked(mut self) -> Self {
        self.just_started = false;
        for clock in [&mut self.clocks.held_since, &mut self.clocks.doubt_since] {
            *clock = clock.map(|_| Time::default());
        }
        self
    }
}

impl State {
    fn true_cloud_side(&self) -> CloudSide {
        CloudSide {
            at_hook: self.at_hook,
            attachment: Read::Live(self.attachment),
            listed: Some(self.coordinator.has_cloud && self.disk != Disk::Absent),
        }
    }

    fn is_clean(&self) -> bool {
        self.disk == Disk::Absent && !self.attachment
    }

    fn note_what_was_told(&mut self, side: CloudSide, guest: Read<Disk>) {
        match guest {
            Read::Live(disk) => self.told[0] = disk != Disk::Absent,
            Read::Stale(disk) => self.told[0] |= disk != Disk::Absent,
            Read::Failed => {}
        }
        if let Read::Live(attached) = side.attachment {
            self.told[1] = attached;
        }
        self.told[2] = side.listed.unwrap_or(self.told[2]);
    }
}

fn cloud_reading(listed: Option<bool>) -> CloudReading {
    let Some(listed) = listed else {
        let (cause, drivers) = ("no answer".into(), vec![DRIVER.into()]);
        return CloudReading::Unknown { cause, drivers };
    };
    let disk = platform::Disk {
        driver: DRIVER.into(),
        handles: vec!["h".into()],
        ..platform::Disk::default()
    };
    cloud_listing(DRIVER, listed.then_some(disk).into_iter().collect())
}

impl Model for Deletion {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        use Pressure::{ClusterDeleting, HoldTimeout, NodeDown};
        let mut states = Vec::new();
        for pressure in [Pressure::None, HoldTimeout, NodeDown, ClusterDeleting] {
            for (dies_with_vm, has_cloud) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                states.push(State {
                    coordinator: Coordinator {
                        dies_with_vm,
                        has_cloud,
                        pressure,
                        just_started: false,
                        record: 0,
                        clocks: Clocks::default(),
                    },
                    disk: Disk::Absent,
                    attachment: false,
                    at_hook: false,
                    step: Step::Start,

                    told: [false; 3],
                });
            }
        }
        states
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        match state.step {
            Step::Released(_) => return,
            Step::Start => {
                let truth = state.true_cloud_side();
                for attachment in [truth.attachment, Read::Stale(true), Read::Failed] {
                    let failures = state.coordinator.has_cloud.then_some(None);
                    for listed in [truth.listed].into_iter().chain(failures) {
                        actions.push(Action::ReadCloudSide(CloudSide {
                            attachment,
                            listed,
                            ..truth
                        }));
                    }
                }
                actions.push(Action::Tick);
            }
            Step::HasRead(_) => {
                let reads = [
                    Read::Live(state.disk),
                    Read::Stale(Disk::Absent),
                    Read::Stale(Disk::Mounted),
                    Read::Failed,
                ];
                actions.extend(reads.map(Action::AskGuestAndRecord));
            }
            Step::Recorded(_) | Step::Explained(_) => actions.push(Action::Write),
        }
        actions.extend([Action::Crash, Action::World(state.disk, false)]);
        actions.push(match state.disk {
            Disk::Mounted => Action::World(Disk::Idle, state.attachment),
            _ => Action::World(Disk::Absent, state.attachment),
        });
        if !state.at_hook {
            actions.extend([Action::World(Disk::Mounted, true), Action::ReachHook]);
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = *state;
        match (action, state.step) {
            (Action::World(disk, attachment), _) => {
                (next.disk, next.attachment) = (disk, attachment);
            }
            (Action::ReachHook, _) => next.at_hook = true,
            (Action::Tick, _) => next.coordinator = state.coordinator.ticked(),
            (Action::Crash, _) => (next.step, next.coordinator.just_started) = (Step::Start, true),
            (Action::ReadCloudSide(side), _) => next.step = Step::HasRead(side),
            (Action::AskGuestAndRecord(guest), Step::HasRead(side)) => {
                let verdict = self.decide((state.coordinator, side, guest));
                next.coordinator = verdict.after;
                if state.coordinator.dies_with_vm {
                    next.note_what_was_told(side, guest);
                }
                next.step = if verdict.release {
                    Step::Recorded(verdict.reason)
                } else {
                    Step::Start
                };
            }
            (Action::Write, Step::Recorded(reason)) => next.step = Step::Explained(reason),
            (Action::Write, Step::Explained(reason)) => next.step = Step::Released(reason),
            _ => return None,
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("True only when nothing is left", |_, s: &State| {
                s.step != Step::Explained(Reason::Detached) || s.is_clean()
            }),
            Property::always("released only at the hook stage", |_, s: &State| {
                !matches!(s.step, Step::Released(_)) || s.at_hook
            }),
            Property::always(
                "no release of a volume seen to be at risk",
                |_, s: &State| {
                    let at_risk = s.disk != Disk::Absent && s.told.contains(&true);
                    !(at_risk && matches!(s.step, Step::Released(_)))
                },
            ),
            Property::always(
                "ends, or is held on named evidence",
                |model: &Self, s: &State| {
                    s.step != Step::Start
                        || !s.at_hook
                        || (model.settles(s, true) && model.settles(s, false))
                },
            ),
            Property::sometimes("Detached", |_, s: &State| {
                s.step == Step::Released(Reason::Detached)
            }),
            Property::sometimes("TimedOut", |_, s: &State| {
                s.step == Step::Released(Reason::TimedOut)
            }),
            Property::sometimes("Leftovers", |_, s: &State| {
                s.step == Step::Released(Reason::Leftovers)
            }),
            Property::sometimes("a volume at risk", |_, s: &State| s.told.contains(&true)),
        ]
    }
}

#[test]
fn no_order_of_events_and_faults_gives_a_wrong_release_or_a_wedge() {
    let model = Deletion {
        records: Mutex::new(vec![Vec::new()]),
        ..Deletion::default()
    };
    let checker = model.checker().spawn_bfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}
