//! What one snapshot shows of each volume on a running node. Unlike [`testify`](super::testify), it
//! has no memory and no Machine.

use std::collections::BTreeMap;

use unmoor_proto::{
    text::printable,
    v1::{HoldKind, Holder, Snapshot},
};

use super::{
    cloud, guest, kubernetes,
    ledger::Ledger,
    stacks::Stacks,
    traces::{Traces, is_path_checker},
};
use crate::model::{
    Catalog, Finding, Key, Pod, Testimony, View, Volume, VolumeId, drivers::RiskList,
    platform::CloudReading,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Kubelet has it mounted for a pod.
    Published,
    /// Kubelet has only its staging mount.
    Staged,
    /// The same, and something else would outlast that mount or keeps it there.
    Blocked,
    /// Kubelet has no mount of it, and the kernel still uses it.
    Held,
    /// Its disk has left or failed under a mount or an open handle.
    CutOff,
    /// Whatever is there is idle or dead.
    Unused,
    Unknown,
}

impl Use {
    pub fn is_live(self) -> bool {
        matches!(
            self,
            Self::Published | Self::Staged | Self::Blocked | Self::Held
        )
    }
}

/// The holder that keeps a volume on its node, or would keep kubelet from unmounting it.
#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub holder: Holder,
    /// Its pod, if the node's pods were read.
    pub pod: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Presence {
    pub id: VolumeId,
    pub state: Use,
    /// Kernel names of its disks. Empty for a network filesystem and for a directory of the host's.
    pub devices: Vec<String>,
    /// The agent saw kubelet mount it. Otherwise its disk was recognised by a clue.
    pub was_mounted: bool,
    pub has_filesystem: bool,
    /// Its filesystem is one that several nodes can mount from the same disk.
    pub is_clustered: bool,
    pub culprit: Option<Box<Culprit>>,
    pub said: Testimony,
}

/// One node's volumes, by [`name_of`] each.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub boot_id: String,
    pub volumes: BTreeMap<String, Presence>,
    /// Why a volume that is not listed may be there all the same.
    pub doubt: Option<String>,
    /// No read failed and no list was cut, so the only doubt is about `unexplained`.
    pub whole: bool,
    /// Disks that are in use and are no known volume.
    pub unexplained: Vec<String>,
}

/// The PersistentVolume's name or, with none, a name that no PersistentVolume can have.
pub fn name_of(id: &VolumeId) -> String {
    match id.persistent_volume.as_str() {
        "" => format!("{}^{}", id.driver, id.handle),
        name => name.to_owned(),
    }
}

/// The view's attachments lend their clues, and its pods their names.
pub fn read(snapshot: &Snapshot, view: &View, catalog: &Catalog, risks: &RiskList) -> Reading {
    let whole = guest::is_whole(snapshot);
    let mut ledger = Ledger::new(catalog, risks, &[]);
    let records = kubernetes::enter(&mut ledger, view, false);
    guest::enter_mounted(&mut ledger, snapshot);
    let traces = guest::enter(&mut ledger, &Stacks::new(snapshot), whole);
    let overall = guest::overall(snapshot, &traces);
    let mut volumes = BTreeMap::new();
    for (index, traces) in traces.iter().filter(|(_, traces)| traces.is_seen()) {
        let volume = &mut ledger.volumes[*index];
        volume.attaches |= catalog.attaches(&volume.id.driver);
        let users = records.get(index).map_or(&[][..], |it| &it.pods);
        volumes.insert(name_of(&volume.id), presence(volume, traces, view, users));
    }
    let unexplained = snapshot.unexplained_disks();
    Reading {
        boot_id: snapshot.boot_id.clone(),
        volumes,
        doubt: (overall.finding == Finding::Unknown).then_some(overall.detail),
        whole: whole && !ledger.overflowed,
        unexplained: unexplained.map(|it| printable(&it.name, 64)).collect(),
    }
}

fn presence(volume: &Volume, traces: &Traces<'_>, view: &View, users: &[&Pod]) -> Presence {
    let on_disk = traces.disks().next().is_some();
    let clear = Testimony::new(Finding::Clear, "");
    let said = traces.testimony(volume, view, users, on_disk, &clear);
    let state = match said.finding {
        _ if traces.is_dead() && traces.has_disk_in_use() => Use::CutOff,
        Finding::InUse if traces.pod_uids().any(|uid| !uid.is_empty()) => Use::Published,
        Finding::InUse if traces.pod_uids().next().is_none() => Use::Held,
        Finding::InUse if traces.is_leaked(users) => Use::Blocked,
        Finding::InUse => Use::Staged,
        Finding::Unknown => Use::Unknown,
        _ => Use::Unused,
    };
    Presence {
        id: volume.id.clone(),
        state,
        devices: traces.devices(),
        was_mounted: !traces.mounted.is_empty(),
        has_filesystem: !on_disk || traces.disks().any(|disk| !disk.filesystem.is_empty()),
        is_clustered: (traces.disks().map(|disk| &disk.filesystem))
            .chain(traces.mounted.iter().map(|seen| &seen.filesystem))
            .any(|kind| matches!(&**kind, "gfs2" | "ocfs2")),
        culprit: culprit(traces, state, users).map(|holder| {
            let pod = view.pods.iter().find(|pod| pod.has_uid(&holder.pod_uid));
            Box::new(Culprit {
                holder: holder.clone(),
                pod: pod.map(|pod| pod.key.clone()),
            })
        }),
        said,
    }
}

fn culprit<'a>(traces: &Traces<'a>, state: Use, users: &[&Pod]) -> Option<&'a Holder> {
    let mut others =
        (traces.holders()).filter(|it| it.kind() != HoldKind::KubeletMount && !is_path_checker(it));
    match state {
        Use::Held => others.next(),
        Use::Blocked => others.min_by_key(|it| !traces.is_foreign(it, users)),
        // A process with no container works on kubelet's own mount, so the unmount fails as busy.
        Use::Published => others.find(|it| {
            let kinds = [HoldKind::OpenFile, HoldKind::Directory, HoldKind::MemoryMap];
            kinds.contains(&it.kind()) && it.pod_uid.is_empty()
        }),
        _ => None,
    }
}

/// What one look at a VM shows of a volume. `listed` is what Kubernetes says of it there.
pub fn in_cloud(
    id: &VolumeId,
    listed: &Testimony,
    reading: &CloudReading,
    catalog: &Catalog,
    risks: &RiskList,
) -> Testimony {
    let (mut ledger, overall) = (Ledger::new(catalog, risks, &[]), cloud::overall(reading));
    let Some(index) = ledger.entry(&id.driver, &id.handle, &id.persistent_volume) else {
        return cloud::unlistable();
    };
    let disks = cloud::enter(&mut ledger, reading);
    let volume = &mut ledger.volumes[index];
    volume.attaches |= catalog.attaches(&id.driver);
    volume.said.kubernetes = listed.clone();
    cloud::testimony(
        volume,
        disks.volumes.get(&index).copied(),
        reading,
        risks,
        &overall,
    )
}
