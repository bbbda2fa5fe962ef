//! What one pass read about a deleting Machine, and the evidence that makes.

use crate::{
    decide::departure::DepartureStatus,
    model::{
        Attachments, Cluster, Evidence, Finding, HookStage, Infrastructure, Machine, Node,
        NodeMatch, Pod, Readiness, Surroundings, Time, View, Vm, Volume, Witnesses,
        platform::{CloudReading, Power},
    },
};

#[derive(Clone, Debug, Default)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Observation {
    pub surroundings: Surroundings,
    pub stage: HookStage,
    pub view: View,
    pub cloud: CloudReading,
    /// An agent speaks for this very machine.
    pub has_agent: bool,
    /// The snapshot answers a request sent after live reads of the cloud side.
    pub fresh: bool,
    /// The agent, if there is one, was asked for a new snapshot so that a Warning can name holders.
    pub rescanned: bool,
    /// The VM is being deleted and its agent has gone. The guest's testimony is its last snapshot.
    pub last_snapshot: bool,
    /// What each witness says about the machine as a whole.
    pub said: Witnesses,
    pub volumes: Vec<Volume>,
    /// Of these volumes and of those that the Departure follows. `None` if that cannot be told.
    pub attachments: Option<Attachments>,
}

impl Observation {
    /// The Machine's own Node, unless all that is known of it comes from a broken mirror.
    pub fn current_node(&self) -> Option<&Node> {
        self.view.own_node().filter(|_| self.view.current)
    }

    /// Whether this is a hold that rests only on what wakes a pass when it changes: the Node, its
    /// VolumeAttachments and its agent. Pods wake none, and nor do the end of a failure, the end of
    /// an InfraMachine, or a reclaim policy, which counts while the Cluster is being deleted.
    pub fn is_watched_hold(&self, cluster: &Cluster, departure: &DepartureStatus) -> bool {
        departure.is_holding()
            && !(cluster.deleting || self.surroundings.teardown)
            && self.surroundings.infrastructure == Infrastructure::Present
            && departure.waiting_for().is_none()
            && (self.fresh || !self.has_agent)
            && self.view.doubt.is_none()
            && self.view.pods.iter().all(Pod::is_irrelevant)
    }

    /// Whether the node is down although `machine`, which was read earlier, still had its VM. With no
    /// hook, the VM's deletion may have come in between.
    pub fn may_postdate_vm(&self, machine: &Machine) -> bool {
        !machine.is_hooked()
            && !machine.is_losing_vm(self.surroundings)
            && self.vm(machine).1.is_some()
    }

    /// Since when the Node has been down, if it is. `stored` is the last answer.
    pub(super) fn down_since(
        &self,
        machine: &Machine,
        stored: Option<Time>,
        now: Time,
    ) -> Option<Time> {
        let reported = match &self.view.node_match {
            NodeMatch::Own(node) => node.unreachable_since,
            NodeMatch::Gone => machine.node_gone_since,
            _ => None,
        };
        let down = self.view.node_match.down();
        let since = if machine.is_losing_vm(self.surroundings) {
            let before_deletion = |at: &Time| machine.deleted_at.is_some_and(|it| *at < it);
            stored.or(reported.filter(|at| before_deletion(at) || self.was_not_waited_for(machine)))
        } else {
            // The Node may have been up again while no coordinator was looking.
            let relapse = reported.filter(|at| *at <= now && self.view.own_node().is_some());
            down.map(|_| stored.max(relapse).or(reported).unwrap_or(now))
        };
        // Like the doubt timeout itself, it starts afresh after a pause.
        let unpaused = machine.unpaused_at.filter(|at| *at <= now);
        since.map(|since| since.min(now).max(unpaused.unwrap_or_default()))
    }

    /// Whether the Machine's controller left its volume wait with a volume attached that no pod
    /// excuses. Short of a timeout, it does so only if the Node is down.
    fn was_not_waited_for(&self, machine: &Machine) -> bool {
        let is_attached = |volume: &Volume| {
            (self.view.attachments.iter())
                .any(|it| it.attached && volume.attachments.contains(&it.name))
        };
        machine.detach_wait_since.is_some()
            && self.view.pods_known
            && (self.volumes.iter()).any(|it| it.pod.is_none() && is_attached(it))
    }

    pub(super) fn evidence(&self, machine: &Machine, cluster: &Cluster) -> Evidence {
        let mut evidence = Evidence {
            node: machine.node.clone(),
            at_hook: self.stage.reached,
            progress: self.stage.progress.clone(),
            undrained_pods: self.stage.undrained_pods.clone(),
            fresh: self.fresh,
            said: self.said.clone(),
            volumes: self.volumes.clone(),
            cluster_deleting: cluster.deleting || self.surroundings.teardown,
            wait_excluded: machine.wait_excluded,
            ..Evidence::default()
        };
        if machine.node.is_none() {
            return evidence;
        }
        if self.only_kubernetes_sees_volumes() {
            evidence.progress.extend(machine.wait_hint.as_deref());
        }
        let node = self.view.own_node();
        let (vm, down) = self.vm(machine);
        evidence.vm = vm;
        evidence.node_down = down.map(str::to_owned);
        evidence.windows = node.is_some_and(|node| node.windows);
        evidence.node_gone = self.view.node_match == NodeMatch::Gone;
        evidence.no_agent = !self.has_agent;
        if machine.node_unconfirmed && evidence.node_gone && self.volumes.is_empty() {
            evidence.node = None;
        }
        // Silence is not enough for the taint: the node may be alive behind a partition, and writing.
        evidence.out_of_service = machine.is_hooked()
            && cluster.out_of_service
            && vm == Vm::Off
            && node.is_some_and(|node| node.readiness != Readiness::Ready);
        evidence
    }

    fn only_kubernetes_sees_volumes(&self) -> bool {
        let all = || self.volumes.iter().map(|volume| &volume.said);
        all().any(|said| said.kubernetes.finding.sees_volume())
            && all().all(|said| {
                said.guest.finding == Finding::Clear && !said.cloud.finding.sees_volume()
            })
    }

    /// The state of the VM, and why its Node will never unmount anything, if that is so.
    fn vm(&self, machine: &Machine) -> (Vm, Option<&'static str>) {
        let attached = (self.volumes.iter()).any(|it| it.said.cloud.finding == Finding::Attached);
        match (self.surroundings.infrastructure, self.cloud.power()) {
            (Infrastructure::Gone, _) if machine.infrastructure.is_some() => {
                (Vm::Gone, Some("the InfraMachine is gone"))
            }
            (Infrastructure::Gone, _) | (_, Power::Gone) => (Vm::Gone, Some("the VM is gone")),
            (_, Power::Off) if attached => (
                Vm::Off,
                Some("the VM is powered off, and its disks stay attached to it"),
            ),
            (_, Power::Off) => (Vm::Off, Some("the VM is powered off")),
            (Infrastructure::Deleting, _) => {
                (Vm::MayBeRunning, Some("the InfraMachine is being deleted"))
            }
            _ => (Vm::MayBeRunning, self.view.node_match.down()),
        }
    }
}
