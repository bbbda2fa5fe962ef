//! One volume's evidence: what each witness says now, and what stands of what it said before.

use unmoor_proto::text::printable;

use super::{
    Sources, advice, cloud,
    footprint::{self, Forgotten},
    kubernetes::KubernetesRecords,
    memory::{self, let_stand},
    traces::Traces,
};
use crate::model::{
    Finding, LOCAL_PLUGIN, Pod, Stay, StayingPod, Testimony, Volume, Witnesses, platform,
};

/// All that was read about one volume.
pub struct VolumeSources<'a> {
    pub sources: &'a Sources<'a>,
    /// What each witness says about the machine as a whole.
    pub overall: &'a Witnesses,
    /// The node has stopped since the guest was last heard.
    pub rebooted: bool,
    pub records: KubernetesRecords<'a>,
    pub traces: Traces<'a>,
    /// The cloud's record of it.
    pub disk: Option<&'a platform::Disk>,
}

impl VolumeSources<'_> {
    /// Brings a volume up to date. It comes with its earlier testimony, if it had any.
    pub fn update(&self, volume: &mut Volume) {
        let Sources { view, risks, .. } = *self.sources;
        self.classify(volume);
        let orphaned = self.records.outlived_its_node(volume, view);
        self.update_guest(volume);

        let now = self
            .records
            .testimony(volume, view, &self.overall.kubernetes);
        let kubernetes_before = std::mem::replace(&mut volume.said.kubernetes, now);
        let (reading, overall) = (self.sources.cloud, &self.overall.cloud);
        let mut now = cloud::testimony(volume, self.disk, reading, risks, overall);
        let before = &volume.said.cloud;
        let_stand(&mut now, before, self.binds(volume, before), overall);
        volume.said.cloud = now;
        self.recall_kubernetes(volume, &kubernetes_before, orphaned);

        volume.last_seen_attached = memory::last_seen_attached(
            &volume.said,
            volume.last_seen_attached || self.records.any(),
        );
        volume.cut_off |= self.is_cut_off(&volume.said);
        if view.pods_known {
            let mounted_for = |pod: &&Pod| self.traces.pod_uids().any(|uid| pod.has_uid(uid));
            let claimants = self.records.pods.iter().copied();
            let found = staying(claimants.chain(view.pods.iter().filter(mounted_for)));
            // Nobody drains a Node that has gone, so only on one that is there can a pod be late.
            let is_there = view.current && view.own_node().is_some();
            if is_there || (found.as_ref()).is_none_or(|it| it.why != Stay::ArrivedAfterDrain) {
                volume.pod = found;
            }
        }
        advice::weigh(
            volume,
            &self.records,
            &self.traces,
            view,
            self.sources.pending,
        );
    }

    /// Works out what kind of volume it is.
    fn classify(&self, volume: &mut Volume) {
        let Sources {
            view,
            risks,
            catalog,
            ..
        } = *self.sources;
        volume.attaches |= view.doubt.is_none() && catalog.attaches(&volume.id.driver);
        let cloud_says = self.disk.and_then(|disk| disk.dies_with_vm);
        let cloud_silent = self.disk.is_none() && self.overall.cloud.finding == Finding::Unknown;
        volume.dies_with_vm =
            (cloud_silent && volume.dies_with_vm) || risks.dies_with_vm(&volume.id, cloud_says);
        volume.attaches |= volume.dies_with_vm;
        volume.assumed =
            !volume.dies_with_vm && cloud_says.is_none() && risks.is_assumed(&volume.id);
    }

    /// Whether earlier testimony keeps its finding when its witness falls silent: if it was given at
    /// the hook stage, if data is at risk, or if it has already outlasted a silence. The last matters
    /// because Cluster API can go back from the hook stage to the drain.
    fn binds(&self, volume: &Volume, before: &Testimony) -> bool {
        self.sources.memory.binding || volume.dies_with_vm || before.standing
    }

    fn update_guest(&self, volume: &mut Volume) {
        let (traces, overall) = (&self.traces, &self.overall.guest);
        let device_stays = self.sources.risks.traits(&volume.id).device_stays;
        let mut before = volume.said.guest.clone();
        if self.rebooted {
            before = memory::after_reboot(&before, self.may_attach(volume) && !device_stays);
            volume.leaked = false;
        }
        let users = &self.records.pods[..];
        let must_leave = !device_stays && self.must_leave(volume);
        let mut now = traces.testimony(volume, self.sources.view, users, must_leave, overall);
        let has_left = now.finding == Finding::Clear || (now == *overall && self.has_left(volume));
        let only_doubt = traces.only_first_mount() && !volume.attaches && self.sources.is_whole();
        if has_left || only_doubt {
            before = Testimony::default();
        }
        if now.finding != Finding::Unknown || traces.disks().next().is_some() {
            volume.devices = traces.devices();
        }
        if traces.is_seen() || (has_left && volume.in_guest.is_some()) {
            volume.in_guest = Some(!has_left);
        }
        if let Ok(snapshot) = self.sources.snapshot {
            footprint::remember(volume, traces, snapshot, self.may_attach(volume));
        }

        volume.leaked |= now.finding == Finding::InUse && traces.is_leaked(users);
        let binds = match traces.forgotten {
            Some(Forgotten::Untraceable(_)) if traces.recognised.is_empty() => false,
            Some(Forgotten::Alive) if volume.leaked => {
                before.finding = Finding::InUse;
                true
            }
            _ => volume.leaked || self.binds(volume, &before),
        };
        if volume.dies_with_vm && !device_stays && traces.has_disk() {
            now = at_least_present(now, before.finding == Finding::InUse);
        }
        let_stand(&mut now, &before, binds, overall);
        volume.leaked &= now.finding == Finding::InUse || now.standing;
        volume.only_kernel_holds = now.finding == Finding::InUse
            && (traces.only_kernel_holds() || (now.standing && volume.only_kernel_holds));
        volume.said.guest = now;
    }

    /// While Kubernetes cannot say whether a driver attaches, its disk is neither cleared nor forgotten.
    fn may_attach(&self, volume: &Volume) -> bool {
        volume.attaches || self.sources.catalog.attaches(&volume.id.driver)
    }

    /// Node-local volumes and network filesystems need only be released.
    fn must_leave(&self, volume: &Volume) -> bool {
        let attaches = self.may_attach(volume);
        volume.id.driver != LOCAL_PLUGIN
            && (self.traces.disks()).any(|disk| attaches || disk.transport().is_network())
    }

    /// Whether a volume that the snapshot does not list has left, while some unexplained disk keeps the
    /// guest as a whole unknown. If the guest never listed the volume, an unexplained disk with the
    /// name of one of its devices may be the volume.
    fn has_left(&self, volume: &Volume) -> bool {
        let is_namesake = |name: &str| volume.devices.contains(&printable(name, 64));
        self.sources.is_whole()
            && self.sources.snapshot.is_ok_and(|snapshot| {
                volume.in_guest.is_some()
                    || !(snapshot.unexplained_disks()).any(|disk| is_namesake(&disk.name))
            })
    }

    /// `orphaned` says that Kubernetes lists the volume no more only because its Node was deleted.
    /// It can then never answer again, so its last word holds only where data is at risk.
    fn recall_kubernetes(&self, volume: &mut Volume, before: &Testimony, orphaned: bool) {
        let mut binds = self.binds(volume, before);
        let said = &mut volume.said;
        // The guest also says Clear for a disk that it cannot recognise, so it must have seen this one.
        let found_gone = said.cloud.finding == Finding::Clear
            || (said.guest.finding == Finding::Clear && volume.in_guest.is_some());
        // A dead mount can outlast its disk.
        let disk_gone = self.sources.is_whole() && self.traces.has_lost_its_disks();
        if orphaned && (found_gone || disk_gone) {
            volume.listed_by = None;
        } else if orphaned {
            binds = volume.dies_with_vm;
            said.kubernetes = Testimony::unknown("that Node was deleted, which detaches nothing")
                .then("look for it among the VM's disks on the platform, and detach it");
        }
        let_stand(
            &mut said.kubernetes,
            before,
            binds,
            &self.overall.kubernetes,
        );
    }

    /// Whether its disk has left or failed under a user. Only at the hook stage is the guest asked
    /// after the cloud, so only there do their words contradict each other.
    fn is_cut_off(&self, said: &Witnesses) -> bool {
        let contradicted = self.sources.memory.binding
            && !self.sources.unanswered
            && (said.guest.finding, said.guest.standing) == (Finding::InUse, false)
            && (said.kubernetes.finding, said.cloud.finding) == (Finding::Clear, Finding::Clear);
        (contradicted || self.traces.is_dead()) && self.traces.has_disk_in_use()
    }
}

/// A disk that is present is destroyed with the VM whatever its state, so it counts as Idle at least.
/// An earlier InUse is left to stand, since that is graver.
fn at_least_present(said: Testimony, was_in_use: bool) -> Testimony {
    let detail = match said.finding {
        Finding::Dead => format!("still present, though {}", said.detail),
        Finding::Unknown if !was_in_use => format!("still present in the guest; {}", said.detail),
        _ => return said,
    };
    Testimony::new(Finding::Idle, detail)
        .then("detach it from the VM or, if that was done, remove the stale device on the node")
}

/// Of the pods that stay on the Node, the one with the firmest reason.
fn staying<'a>(users: impl Iterator<Item = &'a Pod>) -> Option<StayingPod> {
    users
        .filter_map(|pod| Some((pod.stays?, &pod.name)))
        .min_by_key(|(why, name)| (*why as u8, *name))
        .map(|(why, name)| StayingPod {
            name: name.clone(),
            why,
        })
}
