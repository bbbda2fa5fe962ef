//! From what was read to what each witness says about each volume. Pure, like the verdict.
//!
//! ```text
//! remembered volumes ─┐
//! workload View ──────┼─▶ ledger (one entry a volume) ─▶ testimony ─▶ memory fills the silences
//! CloudReading ───────┤
//! guest Snapshot ─────┘
//! ```

mod advice;
mod cloud;
#[cfg(test)]
pub(crate) mod fixtures;
mod footprint;
mod guest;
mod holders;
mod kubernetes;
mod ledger;
mod lookups;
pub mod memory;
pub mod presence;
pub mod relocation;
mod stacks;
#[cfg(test)]
mod tests;
mod traces;
mod volume;

use unmoor_proto::v1::Snapshot;

pub use lookups::lookups;

use self::{ledger::Ledger, memory::Memory, stacks::Stacks};
use crate::model::{
    Catalog, Finding, Pod, Testimony, View, Volume, Witnesses,
    drivers::RiskList,
    platform::{CloudReading, Power},
};

/// Everything that was read about one machine.
pub struct Sources<'a> {
    pub view: &'a View,
    /// The right machine's snapshot, or why there is none.
    pub snapshot: Result<&'a Snapshot, &'a Testimony>,
    /// The agent ignored a rescan request, so its snapshot can show use but cannot clear a volume.
    pub unanswered: bool,
    /// Pods on any node that may be waiting for one of these volumes.
    pub pending: &'a [Pod],
    pub cloud: &'a CloudReading,
    pub catalog: &'a Catalog,
    pub risks: &'a RiskList,
    pub memory: &'a Memory,
}

impl Sources<'_> {
    /// Whether something that is absent from the snapshot has gone.
    fn is_whole(&self) -> bool {
        !self.unanswered && self.snapshot.is_ok_and(guest::is_whole)
    }
}

/// What each witness says about the machine as a whole, and about each of its volumes.
pub fn testify(sources: &Sources<'_>) -> (Witnesses, Vec<Volume>) {
    let Sources { view, memory, .. } = *sources;
    let mut ledger = Ledger::new(sources.catalog, sources.risks, &memory.volumes);
    let vm_stopped = sources.cloud.power() != Power::On;
    let mut records = kubernetes::enter(&mut ledger, view, vm_stopped);
    // Serials from the cloud find disks in the guest, and volumes from the guest find cloud disks.
    if let Ok(snapshot) = sources.snapshot {
        guest::enter_mounted(&mut ledger, snapshot);
    }
    let listed = cloud::enter(&mut ledger, sources.cloud);
    let mut traces = (sources.snapshot)
        .map(|snapshot| guest::enter(&mut ledger, &Stacks::new(snapshot), sources.is_whole()))
        .unwrap_or_default();

    let mut overall = Witnesses {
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
        let of_volume = volume::VolumeSources {
            sources,
            overall: &overall,
            rebooted,
            records: records.remove(&index).unwrap_or_default(),
            traces: traces.remove(&index).unwrap_or_default(),
            disk: listed.volumes.get(&index).copied(),
        };
        of_volume.update(volume);
    }
    listed.qualify(&mut overall.cloud);
    volumes.sort_by(|a, b| a.id.cmp(&b.id));
    (overall, volumes)
}
