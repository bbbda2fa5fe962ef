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
        };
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
}

impl VolumePlan {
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
