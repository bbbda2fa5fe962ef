//! Properties of the agent's whole judgement, on made-up nodes with random stacks, driver layouts,
//! leaks and orders of events.

mod kernel;
mod volume;

use proptest::{collection::vec, prelude::*, sample::Index};
use unmoor_proto::{
    drivers::Profiles,
    v1::{GuestVolume, Snapshot, UseState},
};

use self::{
    kernel::{Kernel, Mounted},
    volume::{Plan, ROOT, Step, Storage, Volume, plan},
};
use crate::{
    assess::{self, Depth},
    capture::Capture,
    journal::Journal,
    kernel::{Device, Mount},
    rules::Rules,
    testing::{outline, seeded},
};

const STEPS: usize = 8;

/// Which volume takes its next step, whether the agent then scans, and how.
#[derive(Clone, Debug)]
struct Turn {
    volume: Index,
    scans: bool,
    restarts: bool,
    depth: Depth,
}

/// The plans, each with whether its leak outlasts the driver's own unmount, and the turns.
fn story(most: usize) -> impl Strategy<Value = (Vec<(Plan, bool)>, Vec<Turn>)> {
    let depth = prop_oneof![Just(Depth::Leaks), Just(Depth::Volumes)];
    let turn = (
        any::<Index>(),
        any::<bool>(),
        prop::bool::weighted(0.2),
        depth,
    );
    let turn = turn.prop_map(|(volume, scans, restarts, depth)| Turn {
        volume,
        scans,
        restarts,
        depth,
    });
    (
        vec((plan(), any::<bool>()), 1..=most),
        vec(turn, most * STEPS),
    )
}

struct Node {
    kernel: Kernel,
    volumes: Vec<Volume>,
    /// The volumes that the agent has seen published.
    seen: Vec<usize>,
    journal: Journal,
    rules: Rules,
}

impl Node {
    fn new() -> Self {
        let profile = "drivers: [{name: stays.example, mountStays: true}]";
        let mut node = Self {
            kernel: Kernel::default(),
            volumes: Vec::new(),
            seen: Vec::new(),
            journal: Journal::default(),
            rules: Rules {
                profiles: Profiles::parse("test", profile).unwrap(),
                ..Rules::default()
            },
        };
        let (name, number, filesystem) = ("vda".into(), ROOT, "ext4".into());
        node.kernel.devices.push(Device {
            name,
            number,
            generation: 1,
            ..Device::default()
        });
        let mount = Mount {
            number,
            root: "/".into(),
            point: "/".into(),
            filesystem,
            ..Mount::default()
        };
        node.kernel.mount(Mounted {
            mount,
            ..Mounted::default()
        });
        node
    }

    fn scan(&mut self, depth: Depth) -> Snapshot {
        let find = |demand: &_| self.kernel.walk(demand);
        assess::judge(
            self.kernel.facts(),
            &mut self.journal,
            &self.rules,
            depth,
            find,
        )
    }

    fn state(snapshot: &Snapshot, volume: &Volume) -> Option<UseState> {
        let listed = snapshot
            .volumes
            .iter()
            .find(|v| v.handle == volume.handle());
        listed.map(GuestVolume::state)
    }
}

/// Plays a story to its end, and calls `check` after each scan.
fn play(
    (plans, turns): (Vec<(Plan, bool)>, Vec<Turn>),
    check: impl Fn(&mut Node, &Snapshot),
) -> Node {
    let mut node = Node::new();
    let mut scripts = Vec::new();
    for (index, (plan, outlasts)) in plans.into_iter().enumerate() {
        use Step::*;
        let [a, b] = if outlasts {
            [UnmountFirst, Mend]
        } else {
            [Mend, UnmountFirst]
        };
        let steps: [_; STEPS] = [Attach, MountFirst, Publish, Leak, Unpublish, a, b, Detach];
        scripts.push((index, steps.into_iter()));
        node.volumes.push(Volume::new(index, plan));
    }
    for turn in turns {
        if scripts.is_empty() {
            break;
        }
        let (index, steps) = turn.volume.get_mut(&mut scripts);
        let (index, step) = (*index, steps.next().unwrap());
        scripts.retain(|(_, steps)| steps.len() > 0);
        node.volumes[index].take(step, &mut node.kernel);
        if turn.restarts {
            let stored = serde_json::to_string(&node.journal).unwrap();
            node.journal = serde_json::from_str(&stored).unwrap();
        }
        // It may miss any moment, as long as it sees the volume published once.
        let is_last_chance = step == Step::Leak && !node.seen.contains(&index);
        if turn.scans || is_last_chance {
            if matches!(step, Step::Publish | Step::Leak) {
                node.seen.push(index);
            }
            let snapshot = node.scan(turn.depth);
            check(&mut node, &snapshot);
        }
    }
    node
}

/// Two volumes of one export, of which a container keeps a file of the first open.
fn shipping_logs() -> Node {
    let mut node = Node::new();
    for (index, leaks) in [true, false].into_iter().enumerate() {
        node.volumes.push(Volume::new(index, Plan::export(leaks)));
        for step in [Step::Attach, Step::Publish] {
            node.volumes[index].take(step, &mut node.kernel);
        }
    }
    node.scan(Depth::Leaks);
    node.volumes[0].take(Step::Leak, &mut node.kernel);
    node
}

/// The volumes in use after kubelet has unmounted the second, and then the first during a scan.
fn held_after_a_race(mut node: Node) -> Vec<String> {
    node.volumes[1].take(Step::Unpublish, &mut node.kernel);
    let facts = node.kernel.facts();
    node.volumes[0].take(Step::Unpublish, &mut node.kernel);
    let walk = |demand: &_| node.kernel.walk(demand);
    assess::judge(facts, &mut node.journal, &node.rules, Depth::Leaks, walk);
    for _ in 0..3 {
        node.scan(Depth::Leaks);
    }
    let volumes = node.scan(Depth::Leaks).volumes.into_iter();
    let held = volumes.filter(|volume| volume.state() == UseState::InUse);
    held.map(|volume| volume.handle).collect()
}

#[test]
fn a_file_on_a_shared_export_holds_only_its_own_volume_once_an_idle_scan_has_seen_its_mount() {
    let mut node = shipping_logs();
    node.scan(Depth::Leaks);
    assert_eq!(held_after_a_race(node), ["vol-0"]);
}

#[test]
fn an_unmount_during_a_scan_does_not_pass_a_file_to_the_other_volume() {
    assert_eq!(held_after_a_race(shipping_logs()), ["vol-0", "vol-1"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, max_shrink_iters: 200, ..seeded() })]

    #[test]
    fn a_live_filesystem_that_was_a_volume_s_is_never_released(story in story(4)) {
        play(story, |node, snapshot| {
            let is_kept = node.volumes.iter().any(|v| v.plan.storage == Storage::Export && v.plan.stays);
            let seen = node.seen.iter().map(|&index| &node.volumes[index]);
            for volume in seen.filter(|volume| volume.is_live(&node.kernel)) {
                let is_held = Node::state(snapshot, volume) == Some(UseState::InUse);
                // Such a file may be put down to another volume of the export, or to its keeper.
                let is_named = |v: &GuestVolume| {
                    v.remembered && v.holders.iter().any(|holder| holder.pid == volume.pid() + 1)
                };
                let is_excused = volume.is_vague() && (is_kept || snapshot.volumes.iter().any(is_named));
                assert!(is_held || is_excused, "{}: {:?}", volume.handle(), snapshot.volumes);
            }
        });
    }

    #[test]
    fn a_clean_teardown_is_never_in_use(story in story(4)) {
        let mut node = play(story, |node, snapshot| {
            let is_vague = node.volumes.iter().any(Volume::is_vague);
            for volume in node.volumes.iter().filter(|volume| !volume.is_live(&node.kernel)) {
                if !(is_vague && volume.plan.storage == Storage::Export) {
                    let state = Node::state(snapshot, volume);
                    let is_released = matches!(state, None | Some(UseState::Idle));
                    assert!(is_released, "{}: {:?}", volume.handle(), snapshot.volumes);
                }
            }
        });
        node.scan(Depth::Volumes);
        let end = node.scan(Depth::Volumes);
        assert_eq!((end.volumes.len(), end.unexplained_disks().count()), (0, 0), "{end:?}");
        assert!(node.journal.volumes.is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 200, ..seeded() })]

    #[test]
    fn neither_a_capture_nor_its_redaction_changes_the_judgement(story in story(3)) {
        play(story, |node, _| {
            let (facts, mut journal) = (node.kernel.facts(), node.journal.clone());
            let mut capture = Capture::begin(&facts, &journal);
            let live = assess::judge(facts, &mut journal, &node.rules, Depth::Everything, |demand| {
                let findings = node.kernel.walk(demand);
                capture.add_findings(&findings);
                findings
            });
            let mut capture = capture.end(&journal, &node.rules);
            let replay = |capture: &Capture| {
                let capture = Capture::parse(&capture.to_json().unwrap()).unwrap();
                capture.judge(&capture.rules())
            };
            assert_eq!(replay(&capture), assess::confirmed(&live, &live));
            capture.redact();
            assert_eq!(outline(&replay(&capture)), outline(&live));
            let text = capture.to_json().unwrap();
            for name in ["vol-", "pv-", "pod-", "10.0.0.1", "shipper", "backup", "server/", "logs"] {
                assert!(!text.contains(name), "{name} is in {text}");
            }
        });
    }
}
