//! A made-up node and cluster, for tests of the evidence and the model check.

use std::sync::Arc;

use serde_json::{Value, json};
use unmoor_proto::{
    drivers::Profiles,
    v1::{Disk, GuestVolume, Snapshot, UseState},
};

use super::{Sources, lookups, memory::Memory, testify};
use crate::model::{
    Attachment, Catalog, CsiDriver, Node, NodeMatch, PersistentVolume, Pod, Testimony, View,
    Volume, VolumeId, Witnesses,
    drivers::{RiskList, volume_marks},
    platform::{self, CloudReading},
    slim::decode,
};

pub fn csi(driver: &str, handle: &str) -> Value {
    json!({ "csi": { "driver": driver, "volumeHandle": handle } })
}

pub fn cloud_listing(driver: &str, disks: Vec<platform::Disk>) -> CloudReading {
    CloudReading::Seen {
        scope: String::new(),
        drivers: vec![driver.into()],
        vm: platform::Vm {
            disks,
            ..platform::Vm::default()
        },
        settled: true,
    }
}

#[derive(Clone)]
pub struct Scene {
    pub volumes: Vec<Arc<PersistentVolume>>,
    driver: String,
    /// What its CSIDriver says, if there is one.
    pub attach_required: Option<bool>,
    pub view: View,
    pub snapshot: Result<Snapshot, Testimony>,
    pub unanswered: bool,
    pub pending: Vec<Pod>,
    pub cloud: CloudReading,
    pub risks: RiskList,
    pub memory: Memory,
}

impl Scene {
    /// An empty node, in a cluster whose one PersistentVolume `pv` is bound to `db/data`.
    pub fn new(mut source: Value) -> Self {
        source["claimRef"] = json!({ "namespace": "db", "name": "data" });
        let pv = PersistentVolume::new("pv".into(), &decode(&source), &Profiles::default());
        Self {
            driver: pv.id.driver.clone(),
            volumes: vec![Arc::new(pv)],
            attach_required: None,
            view: View {
                node_match: NodeMatch::Own(Node::default()),
                current: true,
                pods_known: true,
                others_schedulable: true,
                ..View::default()
            },
            snapshot: Ok(Snapshot::default()),
            unanswered: false,
            pending: Vec::new(),
            cloud: CloudReading::NotAsked,
            risks: RiskList::default(),
            memory: Memory::default(),
        }
    }

    pub fn attach(&mut self, metadata: &Value) {
        let driver = self.volumes[0].id.driver.clone();
        self.view.attachments = vec![Attachment {
            name: "va".into(),
            attached: true,
            marks: volume_marks(&Profiles::default(), &driver, "", |key| {
                metadata[key].as_str()
            }),
            source: VolumeId {
                persistent_volume: "pv".into(),
                driver,
                ..VolumeId::default()
            },
            ..Attachment::default()
        }];
    }

    /// Only what [`lookups`] asks for, so that a look-up which it misses fails a test.
    fn catalog(&self) -> Catalog {
        let wanted = lookups(
            &self.view,
            self.snapshot.as_ref().ok(),
            &self.cloud,
            &self.memory,
        );
        let volumes = self.volumes.iter().filter(|pv| {
            wanted.names.contains(&pv.id.persistent_volume)
                || pv.index_keys().iter().any(|key| wanted.keys.contains(key))
        });
        let driver = self.attach_required.map(|attach_required| CsiDriver {
            name: self.driver.clone(),
            attach_required,
        });
        Catalog::new(volumes.cloned(), driver.into_iter().map(Arc::new).collect())
    }

    pub fn guest(&mut self) -> &mut Snapshot {
        self.snapshot.as_mut().unwrap()
    }

    /// Gives the guest a disk `sdb` that kubelet never mounted.
    pub fn plug(&mut self, state: UseState) -> &mut Disk {
        self.guest().disks = vec![Disk {
            name: "sdb".into(),
            kind: "disk".into(),
            state: state.into(),
            ..Disk::default()
        }];
        &mut self.guest().disks[0]
    }

    /// Gives the guest a disk `sdb` that kubelet mounted as the volume.
    pub fn mount(&mut self, state: UseState) -> &mut GuestVolume {
        self.plug(state);
        let id = self.volumes[0].id.clone();
        self.guest().volumes = vec![GuestVolume {
            driver: id.driver,
            handle: id.handle,
            persistent_volume: id.persistent_volume,
            state: state.into(),
            disks: vec!["sdb".into()],
            ..GuestVolume::default()
        }];
        &mut self.guest().volumes[0]
    }

    /// Hears the witnesses, and remembers what they said as a Departure would.
    pub fn testify(&mut self) -> (Witnesses, Vec<Volume>) {
        let heard = testify(&Sources {
            view: &self.view,
            snapshot: self.snapshot.as_ref(),
            unanswered: self.unanswered,
            pending: &self.pending,
            cloud: &self.cloud,
            catalog: &self.catalog(),
            risks: &self.risks,
            memory: &self.memory,
        });
        self.memory.volumes.clone_from(&heard.1);
        heard
    }
}
