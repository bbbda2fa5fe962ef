//! What will be wrong with one Machine. A seed and an index always give the same plan.

use std::time::Duration;

use fastrand::Rng;

/// Trouble that lasts until the operator mends it.
pub const FOR_GOOD: Duration = Duration::MAX;
/// The Machine's `nodeVolumeDetachTimeoutSeconds`, where it has one.
pub const DETACH_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub node: NodeFate,
    pub agent: AgentFate,
    pub volumes: Vec<VolumePlan>,
    pub detach_timeout: bool,
    /// The Machine is annotated to skip Cluster API's volume wait.
    pub wait_excluded: bool,
    /// What befalls it once it is held for its first volume.
    pub twist: Option<Twist>,
}

/// Something that takes a witness's knowledge away, and detaches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    /// The agent restarts with an empty state directory.
    LostJournal,
    NodeDeleted {
        agent_dies: bool,
    },
    /// The volume's claim and PersistentVolume are deleted.
    VolumeDeleted,
    /// For a while another cluster answers the coordinator, perhaps with a Node just like this one.
    ClusterSwapped {
        namesake: bool,
    },
    /// The agent dies once the condition names the leak. Only then does the attacher let Cluster
    /// API go on to the hook stage.
    DeathBeforeHook,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeFate {
    #[default]
    Ready,
    Windows,
    /// Kubelet dies before the deletion.
    Unreachable,
    /// The Node object is deleted before the Machine.
    Removed,
    NeverJoined,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentFate {
    #[default]
    Sound,
    /// It never connects.
    Silent,
    /// It reports changes and ignores rescan requests.
    Deaf,
    /// It reports that it could not see everything.
    Blind,
    /// It dies once the Machine is held for a leak that it reported.
    DiesAfterTestifying,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VolumePlan {
    pub kind: VolumeKind,
    pub pod: PodKind,
    /// How long a process keeps it mounted after kubelet has unmounted it.
    pub leak: Duration,
    pub leaker: Leaker,
    pub attacher: Attacher,
    /// How long after the request the attacher does a proper detach.
    pub attacher_lasts: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeKind {
    #[default]
    Disk,
    /// A disk that is destroyed with its VM.
    AtRisk,
    /// A network filesystem, with no VolumeAttachment.
    Share,
    /// A device that stays on the node, idle, after a detach.
    Replica,
}

/// Whose mount outlasts kubelet's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Leaker {
    /// A process that mounted it after kubelet did.
    #[default]
    Process,
    /// The driver, which mounted it first, in a folder of its own.
    Driver,
    /// A process, but the filesystem shuts down or its server exits as kubelet unmounts it.
    Dead,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodKind {
    #[default]
    Evicted,
    DaemonSet,
    SkipLabel,
}

/// What an attacher does first when it is asked to detach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attacher {
    /// Nothing yet.
    #[default]
    Waits,
    /// Sets `detachError`.
    Fails,
    /// Lets the VolumeAttachment go, and leaves the disk.
    Lies,
    /// Sets `attached: false`, and leaves both the VolumeAttachment and the disk.
    Stalls,
    /// Takes the disk and sets `attached: false`, and leaves the VolumeAttachment.
    Forgets,
    /// Takes the disk and the VolumeAttachment, even from under a mount.
    Forces,
}

impl Plan {
    pub fn draw(seed: u64, index: usize) -> Self {
        use AgentFate::{Blind, Deaf, DiesAfterTestifying, Silent, Sound};
        use NodeFate::{NeverJoined, Ready, Removed, Unreachable, Windows};
        let stream = Rng::with_seed(seed).u64(..) ^ Rng::with_seed(index as u64).u64(..);
        let random = &mut Rng::with_seed(stream);
        let nodes = [
            (82, Ready),
            (3, Windows),
            (10, Unreachable),
            (3, Removed),
            (2, NeverJoined),
        ];
        let node = pick(random, &nodes);
        let agents = [
            (72, Sound),
            (8, Silent),
            (4, Deaf),
            (4, Blind),
            (12, DiesAfterTestifying),
        ];
        let agent = match node {
            Ready => pick(random, &agents),
            Unreachable => pick(random, &[(1, Sound), (2, Silent)]),
            Windows | Removed | NeverJoined => Silent,
        };
        let count = match node {
            NeverJoined => 0,
            _ => pick(random, &[(10, 0), (45, 1), (30, 2), (12, 3), (3, 6)]),
        };
        let mut plan = Self {
            node,
            agent,
            volumes: (0..count).map(|_| VolumePlan::draw(random)).collect(),
            detach_timeout: random.u8(..100) < 12,
            wait_excluded: random.u8(..100) < 6,
            twist: None,
        };
        if agent != DiesAfterTestifying {
            (plan.volumes.iter_mut()).for_each(|volume| volume.vary(random));
            if node == Ready && random.u8(..100) < 20 {
                plan = Self::twisted(Twist::draw(random), plan.volumes, random);
            }
        }
        let agent = plan.agent;
        for volume in &mut plan.volumes {
            // No witness could tell of a disk that the attacher lies about and the guest cannot
            // see, and nothing can detach one from a Node that is gone.
            let hidden = volume.attacher == Attacher::Lies && agent != Sound;
            let hopeless = hidden || node == Removed || agent == DiesAfterTestifying;
            if volume.kind == VolumeKind::AtRisk && hopeless {
                volume.kind = VolumeKind::Disk;
            }
        }
        plan
    }

    /// A Machine that is certain to be held for its first volume, and then to meet `twist`.
    pub fn twisted(twist: Twist, others: Vec<VolumePlan>, random: &mut Rng) -> Self {
        use VolumeKind::{AtRisk, Disk, Replica, Share};
        let (early, by_guest) = match twist {
            Twist::DeathBeforeHook => (true, true),
            Twist::LostJournal => (false, true),
            Twist::ClusterSwapped { .. } => (false, false),
            Twist::NodeDeleted { .. } | Twist::VolumeDeleted => (false, random.bool()),
        };
        // Only the guest knows of the first, and only Kubernetes of the second.
        let (kind, leak, attacher) = if by_guest {
            let kinds = [(3, Disk), (1, Replica), (2, AtRisk), (2, Share)];
            // Only a VolumeAttachment keeps Cluster API waiting, and a disk at risk holds anyway.
            let kind = pick(random, if early { &kinds[..2] } else { &kinds });
            (kind, FOR_GOOD, Attacher::Lies)
        } else {
            (AtRisk, Duration::ZERO, Attacher::Fails)
        };
        let first = VolumePlan {
            kind,
            leak,
            attacher,
            attacher_lasts: FOR_GOOD,
            ..VolumePlan::default()
        };
        // No other volume may keep it from the hook stage.
        let others = others.into_iter().filter(|other| {
            let lets_go = matches!(other.attacher, Attacher::Lies | Attacher::Forces);
            !early && (lets_go || (other.leak != FOR_GOOD && other.attacher_lasts != FOR_GOOD))
        });
        Self {
            agent: if by_guest {
                AgentFate::Sound
            } else {
                AgentFate::Silent
            },
            volumes: [first].into_iter().chain(others).collect(),
            wait_excluded: !by_guest,
            twist: Some(twist),
            ..Self::default()
        }
    }
}

impl Twist {
    fn draw(random: &mut Rng) -> Self {
        let either = random.bool();
        let twists = [
            (5, Self::LostJournal),
            (4, Self::NodeDeleted { agent_dies: either }),
            (3, Self::VolumeDeleted),
            (3, Self::ClusterSwapped { namesake: either }),
            (3, Self::DeathBeforeHook),
        ];
        pick(random, &twists)
    }
}

impl VolumePlan {
    /// Gives it a driver that is less plain, or another kind of leak.
    fn vary(&mut self, random: &mut Rng) {
        if self.kind == VolumeKind::Disk && random.u8(..100) < 15 {
            self.kind = VolumeKind::Replica;
        }
        let plain = if self.kind == VolumeKind::Share { 1 } else { 4 };
        let leakers = [
            (plain, Leaker::Process),
            (2, Leaker::Driver),
            (1, Leaker::Dead),
        ];
        if !self.leak.is_zero() {
            self.leaker = pick(random, &leakers);
        }
    }

    fn draw(random: &mut Rng) -> Self {
        use Attacher::{Fails, Forces, Forgets, Lies, Stalls, Waits};
        use PodKind::{DaemonSet, Evicted, SkipLabel};
        use VolumeKind::{AtRisk, Disk, Share};
        let attachers = [
            (50, Waits),
            (8, Fails),
            (22, Lies),
            (8, Stalls),
            (6, Forgets),
            (6, Forces),
        ];
        let attacher = pick(random, &attachers);
        let leaks = random.u8(..100) < 28;
        Self {
            kind: pick(random, &[(65, Disk), (20, AtRisk), (15, Share)]),
            pod: pick(random, &[(90, Evicted), (6, DaemonSet), (4, SkipLabel)]),
            leak: if leaks { span(random) } else { Duration::ZERO },
            leaker: Leaker::Process,
            attacher,
            attacher_lasts: match attacher {
                Waits => Duration::from_millis(random.u64(..2000)),
                _ => span(random),
            },
        }
    }
}

fn span(random: &mut Rng) -> Duration {
    let passing = Duration::from_millis(random.u64(1000..8000));
    pick(random, &[(3, passing), (2, FOR_GOOD)])
}

fn pick<T: Copy>(random: &mut Rng, weighted: &[(usize, T)]) -> T {
    let lots: Vec<T> = (weighted.iter())
        .flat_map(|&(weight, choice)| std::iter::repeat_n(choice, weight))
        .collect();
    lots[random.usize(..lots.len())]
}

#[cfg(test)]
mod tests {
    use super::Plan;

    #[test]
    fn a_seed_fixes_every_plan() {
        let plans = |seed| (0..20).map(|i| Plan::draw(seed, i)).collect::<Vec<_>>();
        assert_eq!(plans(1), plans(1));
        assert_ne!(plans(1), plans(2));
    }
}
