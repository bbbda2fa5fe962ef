//! From what was read to what each witness says about each volume. Pure, like the verdict.
//!
//! ```text
//! remembered volumes ─┐
//! workload View ──────┼─▶ ledger (one entry a volume) ─▶ testimony ─▶ memory fills the silences
//! guest Snapshot ─────┘
//! ```

mod cloud;
pub mod drivers;
#[cfg(test)]
pub mod fixtures;
mod guest;
mod holders;
mod kubernetes;
mod ledger;
pub mod memory;
#[cfg(test)]
mod tests;
pub mod travel;

use unmoor_proto::v1::Snapshot;

pub use ledger::{Catalog, is_csi};

use self::{drivers::RiskList, ledger::Ledger, memory::Memory};
use crate::{
    cloud::{Reading, witness::Power},
    verdict::{Finding, StayingPod, Testimony, Volume, Witnesses},
    workload::{View, objects::Pod},
};

/// Everything that was read about one machine.
pub struct Sources<'a> {
    pub view: &'a View,
    /// The right machine's snapshot, or why there is none.
    pub snapshot: Result<&'a Snapshot, &'a Testimony>,
    /// The agent ignored a rescan request, so its snapshot can accuse but not acquit.
    pub unanswered: bool,
    pub cloud: &'a Reading,
    pub catalog: &'a dyn Catalog,
    pub risks: &'a RiskList,
    pub memory: &'a Memory,
}

/// What each witness says about the machine as a whole, and about each of its volumes.
pub fn hear(sources: &Sources<'_>) -> (Witnesses, Vec<Volume>) {
    let Sources { view, memory, .. } = *sources;
    let mut ledger = Ledger::new(sources.catalog, sources.risks, &memory.volumes);
    let vm_stopped = sources.cloud.power() != Power::On;
    let mut claims = kubernetes::enter(&mut ledger, view, vm_stopped);
    // Serials from the cloud find disks in the guest, and volumes from the guest find cloud disks.
    if let Ok(snapshot) = sources.snapshot {
        guest::enter_mounted(&mut ledger, snapshot);
    }
    let listed = cloud::enter(&mut ledger, sources.cloud);
    let mut traces = (sources.snapshot)
        .map(|snapshot| guest::enter(&mut ledger, snapshot))
        .unwrap_or_default();

    let overall = Witnesses {
        guest: match sources.snapshot {
            _ if ledger.overflowed => Testimony::unknown(format!(
                "the machine has more than {} volumes",
                ledger::MAX_VOLUMES
            )),
            Ok(_) if sources.unanswered => {
                Testimony::unknown("the agent did not answer a request to rescan")
                    .then("check the unmoor-agent pod on that Node")
            }
            Ok(snapshot) => guest::overall(snapshot, &traces),
            Err(silence) => silence.clone(),
        },
        kubernetes: match &view.doubt {
            Some(cause) => Testimony::unknown(cause)
                .then("check the workload cluster's API server and kubeconfig Secret"),
            None => Testimony::new(Finding::Clear, ""),
        },
        cloud: cloud::overall(sources.cloud),
    };
    let rebooted = vm_stopped
        || view.own_node().is_some_and(|node| {
            !memory.boot_id.is_empty() && !node.boot_id.is_empty() && node.boot_id != memory.boot_id
        });

    let mut volumes = ledger.volumes;
    for (index, volume) in volumes.iter_mut().enumerate() {
        let claims = claims.remove(&index).unwrap_or_default();
        let traces = traces.remove(&index).unwrap_or_default();
        let driver = &volume.id.driver;
        // Like Kubernetes, assume that a driver with no CSIDriver object attaches.
        volume.attaches |= is_csi(driver)
            && view.doubt.is_none()
            && sources.catalog.attach_required(driver) != Some(false);
        let disk = listed.get(&index).copied();
        let cloud_silent = disk.is_none() && overall.cloud.finding == Finding::Unknown;
        volume.dies_with_vm = (cloud_silent && volume.dies_with_vm)
            || (sources.risks).dies_with_vm(&volume.id, disk.and_then(|disk| disk.dies_with_vm));
        volume.attaches |= volume.dies_with_vm;

        let mut before = volume.said.clone();
        if rebooted {
            before.guest = memory::after_reboot(volume);
        }
        volume.said = Witnesses {
            guest: traces.testimony(volume, view, &overall.guest),
            kubernetes: claims.testimony(volume, view, &overall.kubernetes),
            cloud: Testimony::default(),
        };
        volume.said.cloud =
            cloud::testimony(volume, disk, sources.cloud, sources.risks, &overall.cloud);
        if volume.said.guest == overall.guest && has_left(volume, sources) {
            before.guest = Testimony::default();
        }
        if volume.said.guest.finding != Finding::Unknown {
            traces.identify(volume);
        }
        // Where data is at risk, what was said before the hook stage binds too.
        memory::let_stand(
            &mut volume.said,
            &before,
            memory.binding || volume.dies_with_vm,
        );
        volume.last_seen_attached =
            memory::last_seen_attached(&volume.said, volume.last_seen_attached || claims.any());
        if view.pods_known {
            let mounted_for = |pod: &&Pod| traces.pod_uids().any(|uid| pod.has_uid(uid));
            let users = (claims.pods.iter().copied()).chain(view.pods.iter().filter(mounted_for));
            volume.pod = staying(users);
        }
    }
    volumes.sort_by(|a, b| a.id.cmp(&b.id));
    (overall, volumes)
}

/// For a volume that the snapshot does not accuse: whether that is an answer, though some other
/// disk keeps the guest unknown. It ends what the guest said before, and no more.
fn has_left(volume: &Volume, sources: &Sources<'_>) -> bool {
    sources.snapshot.is_ok_and(|snapshot| {
        let whole = !sources.unanswered && !snapshot.truncated && snapshot.problems.is_empty();
        whole && !(snapshot.unexplained_disks()).any(|disk| volume.devices.contains(&disk.name))
    })
}

/// The pod that is surest to stay.
fn staying<'a>(users: impl Iterator<Item = &'a Pod>) -> Option<StayingPod> {
    users
        .filter_map(|pod| Some((pod.stays?, &pod.name)))
        .min_by_key(|(why, name)| (*why as u8, *name))
        .map(|(why, name)| StayingPod {
            name: name.clone(),
            why,
        })
}
