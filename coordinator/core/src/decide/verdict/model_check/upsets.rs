//! A second model, with more kinds of volume and with the upsets that take knowledge away: a lost
//! journal, a deleted Node or PersistentVolume, and a kubeconfig that leads to another cluster.
//!
//! The first model splits a pass and runs the clocks. Here a pass is one step, and whatever does not
//! hold counts as released. The volume starts out mounted, and is only ever torn down.

use std::{collections::HashMap, sync::Mutex};

use stateright::{Checker, Model, Property};

use super::{
    essentials,
    world::{Guest, Kind, Listing, Mount, Pass, World},
};
use crate::{
    decide::verdict::{Effect, Reason, verdict},
    model::{Clocks, Evidence, NodeMatch, Policy, Time, Volume},
};

const SOUND: Pass = Pass {
    guest: Guest::Answers,
    swapped: false,
};

/// Not the product's: what the witnesses have told a pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
struct Told {
    by_guest: bool,
    leak: bool,
    /// Kubernetes listed it, and no detach has been reported since.
    listed: bool,
    listed_at_hook: bool,
    /// The last pass that read the Node found it in the Node's status.
    by_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct State {
    world: World,
    told: Told,
    /// An index into [`Upsets::records`].
    record: usize,
    binding: bool,
}

#[derive(Clone, Copy)]
struct Outcome {
    record: usize,
    reason: Reason,
    holds: bool,
    names_the_volume: bool,
    warns: bool,
}

#[derive(Default)]
struct Upsets {
    records: Mutex<Vec<Vec<Volume>>>,
    outcomes: Mutex<HashMap<(World, usize, bool, Pass), Outcome>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Become(World),
    Pass(Pass),
}

fn passes() -> impl Iterator<Item = Pass> {
    use Guest::{Answers, Blind, Silent};
    [
        (Answers, false),
        (Blind, false),
        (Silent, false),
        (Answers, true),
    ]
    .into_iter()
    .map(|(guest, swapped)| Pass { guest, swapped })
}

impl Upsets {
    fn outcome(&self, state: &State, pass: Pass) -> Outcome {
        let question = (state.world, state.record, state.binding, pass);
        *(self.outcomes.lock().unwrap().entry(question))
            .or_insert_with(|| self.ask_the_product(state, pass))
    }

    fn ask_the_product(&self, state: &State, pass: Pass) -> Outcome {
        let mut records = self.records.lock().unwrap();
        let mut scene = state.world.scene(pass);
        scene.memory.volumes.clone_from(&records[state.record]);
        scene.memory.binding = state.binding;
        let (said, volumes) = scene.testify();
        let evidence = Evidence {
            node: Some("n".into()),
            at_hook: state.world.at_hook,
            fresh: pass.guest != Guest::Silent,
            said,
            volumes,
            node_down: scene.view.node_match.down().map(str::to_owned),
            node_gone: scene.view.node_match == NodeMatch::Gone,
            no_agent: pass.guest == Guest::Silent,
            ..Evidence::default()
        };
        let verdict = verdict(
            &evidence,
            &Policy::default(),
            Clocks::default(),
            Time::default(),
        );
        let message = verdict.message(&evidence);
        let kept: Vec<Volume> = (evidence.volumes.iter())
            .map(|volume| {
                let mut kept = essentials(volume);
                (kept.in_guest, kept.cut_off) = (volume.in_guest, volume.cut_off);
                kept.footprint.clone_from(&volume.footprint);
                kept.said.guest.standing = volume.said.guest.standing;
                kept.said.kubernetes.standing = volume.said.kubernetes.standing;
                kept
            })
            .collect();
        let record = records.iter().position(|known| *known == kept);
        Outcome {
            record: record.unwrap_or_else(|| {
                records.push(kept);
                records.len() - 1
            }),
            reason: verdict.reason,
            holds: verdict.effect == Effect::Hold,
            names_the_volume: message.contains("PVC db/data") || message.contains("PV pv"),
            warns: message.contains("check its filesystem"),
        }
    }

    /// Whether the test holds for any next pass at the hook stage, whoever is silent in it.
    fn always(&self, state: &State, test: impl Fn(Outcome) -> bool) -> bool {
        !state.world.at_hook || passes().all(|pass| test(self.outcome(state, pass)))
    }

    /// The reason that a pass at the hook stage gives when every witness answers.
    fn reason(&self, state: &State) -> Option<Reason> {
        (state.world.at_hook).then(|| self.outcome(state, SOUND).reason)
    }
}

impl State {
    /// The Node that was all that listed it went before any pass saw a detach, and the guest never
    /// knew it.
    fn is_untraceable(&self) -> bool {
        let World {
            node_deleted,
            kind,
            journal_lost,
            ..
        } = self.world;
        (self.told.by_node && node_deleted && !self.told.by_guest)
            || (kind == Kind::Smb && journal_lost)
    }

    fn deserves_a_hold(&self) -> bool {
        let World {
            mount,
            kind,
            disk,
            listing,
            ..
        } = self.world;
        // With its journal lost, nothing tells a share's first mount, or a dead one, from a leak.
        let used = match mount {
            Mount::Kubelets | Mount::Leaked => true,
            Mount::First if !self.world.is_share() => true,
            Mount::First | Mount::Dead => self.world.is_share() && self.world.journal_lost,
            Mount::None => false,
        };
        used || listing != Listing::None
            || (kind == Kind::AtRisk && (disk || self.is_untraceable()))
    }
}

impl Model for Upsets {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        use Listing::{Attachment, NodeStatus};
        let start = |(kind, listing, old_agent)| State {
            world: World {
                kind,
                old_agent,
                by_node_alone: listing == NodeStatus,
                mount: Mount::Kubelets,
                disk: listing != Listing::None,
                listing,
                node_deleted: false,
                volume_deleted: false,
                journal_lost: false,
                at_hook: false,
            },
            told: Told::default(),
            record: 0,
            binding: false,
        };
        let starts = [
            (Kind::Disk, Attachment, true),
            (Kind::Disk, NodeStatus, false),
            (Kind::AtRisk, Attachment, false),
            (Kind::AtRisk, NodeStatus, false),
            (Kind::DeviceStays, Attachment, false),
            (Kind::Nfs, Listing::None, false),
            (Kind::Smb, Listing::None, false),
        ];
        starts.map(start).into()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend(
            state
                .world
                .futures(state.told.by_guest, state.told.listed)
                .into_iter()
                .map(Action::Become),
        );
        actions.extend(passes().map(Action::Pass));
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let (mut next, world) = (*state, state.world);
        let told = &mut next.told;
        match action {
            Action::Become(after) => {
                let detached =
                    after.listing != world.listing && after.node_deleted == world.node_deleted;
                told.listed &= !detached;
                told.listed_at_hook &= after.listing != Listing::None;
                told.leak &= after.mount == Mount::Leaked;
                next.world = after;
            }
            Action::Pass(pass) => {
                if pass.guest != Guest::Silent && world.is_listed_by_agent() {
                    told.by_guest = true;
                    told.leak |= world.mount == Mount::Leaked;
                }
                if !pass.swapped && world.listing != Listing::None {
                    told.listed = true;
                    told.listed_at_hook |= world.at_hook;
                }
                if !pass.swapped && !world.node_deleted {
                    told.by_node = world.listing == Listing::NodeStatus;
                }
                next.record = self.outcome(state, pass).record;
                next.binding = world.at_hook;
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut all = safety();
        all.extend(coverage());
        all
    }
}

fn safety() -> Vec<Property<Upsets>> {
    vec![
        Property::<Upsets>::always("True only when nothing is left", |m, s| {
            let left = s.world.is_in_guest() || s.world.listing != Listing::None;
            !left || m.always(s, |it| it.reason != Reason::Detached)
        }),
        Property::<Upsets>::always("a leak that was seen holds", |m, s| {
            let excused =
                s.world.node_deleted || (s.world.kind == Kind::Smb && s.world.journal_lost);
            !s.told.leak || excused || m.always(s, |it| it.holds)
        }),
        Property::<Upsets>::always("a disk seen to be at risk holds", |m, s| {
            let seen = s.told.by_guest || (s.told.listed && s.world.listing != Listing::Attachment);
            let at_risk = s.world.kind == Kind::AtRisk && s.world.disk && seen;
            !at_risk || m.always(s, |it| it.reason == Reason::DataAtRisk)
        }),
        Property::<Upsets>::always("another cluster clears nothing", |m, s| {
            !s.told.listed_at_hook || s.world.node_deleted || m.always(s, |it| it.holds)
        }),
        Property::<Upsets>::always("what was seen and is left is named", |m, s| {
            !(s.told.by_guest && s.world.is_in_guest()) || m.always(s, |it| it.names_the_volume)
        }),
        Property::<Upsets>::always("only use, a listing or risk holds", |m, s| {
            !s.world.at_hook || s.deserves_a_hold() || !m.outcome(s, SOUND).holds
        }),
        Property::<Upsets>::always("True once all is seen to have left", |m, s| {
            let left = s.world.is_in_guest() || s.world.listing != Listing::None;
            left || s.is_untraceable() || m.reason(s).is_none_or(|it| it == Reason::Detached)
        }),
    ]
}

fn coverage() -> Vec<Property<Upsets>> {
    use Reason::{DataAtRisk, Detached, GuestUnknown, InUseInGuest, Leftovers, StillAttached};
    vec![
        Property::<Upsets>::sometimes("a forgotten disk holds", |m, s| {
            s.world.is_forgotten() && s.world.old_agent && m.reason(s) == Some(InUseInGuest)
        }),
        Property::<Upsets>::sometimes("a forgotten share holds", |m, s| {
            s.world.is_forgotten() && s.world.is_share() && m.reason(s) == Some(InUseInGuest)
        }),
        Property::<Upsets>::sometimes("risk outlasts its records", |m, s| {
            let deleted = s.world.node_deleted && s.world.volume_deleted;
            deleted && s.is_untraceable() && m.reason(s) == Some(DataAtRisk)
        }),
        Property::<Upsets>::sometimes("a listing outlasts a swap", |m, s| {
            let swapped = Pass {
                swapped: true,
                ..SOUND
            };
            s.world.at_hook && m.outcome(s, swapped).reason == StillAttached
        }),
        Property::<Upsets>::sometimes("a driver's mount holds", |m, s| {
            s.world.mount == Mount::First && m.reason(s) == Some(InUseInGuest)
        }),
        Property::<Upsets>::sometimes("a driver's mount is doubt", |m, s| {
            s.world.mount == Mount::First && m.reason(s) == Some(GuestUnknown)
        }),
        Property::<Upsets>::sometimes("True with a device that stays", |m, s| {
            s.world.disk && m.reason(s) == Some(Detached)
        }),
        Property::<Upsets>::sometimes("a dead mount is a leftover", |m, s| {
            s.world.mount == Mount::Dead && m.reason(s) == Some(Leftovers)
        }),
        Property::<Upsets>::sometimes("True with a warning", |m, s| {
            m.reason(s) == Some(Detached) && m.outcome(s, SOUND).warns
        }),
    ]
}

#[test]
fn no_upset_gives_a_wrong_release_or_a_wedge() {
    let model = Upsets {
        records: Mutex::new(vec![Vec::new()]),
        ..Upsets::default()
    };
    let checker = model.checker().spawn_bfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}
