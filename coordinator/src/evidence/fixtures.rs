//! A small cluster on paper, for tests of the evidence and the model check.

use std::sync::Arc;

use kube::api::DynamicObject;
use serde_json::{Value, json};
use unmoor_proto::v1::{Disk, GuestVolume, Snapshot, UseState};

use super::{Catalog, Sources, drivers::RiskList, hear, memory::Memory};
use crate::{
    cloud::{Reading, witness},
    k8s::Mirrored,
    verdict::{Testimony, Volume, Witnesses},
    workload::{
        Tenant, View,
        objects::{Attachment, Node, PersistentVolume, Pod},
    },
};

pub fn object(name: &str, mut body: Value) -> DynamicObject {
    body["metadata"]["name"] = name.into();
    serde_json::from_value(body).unwrap()
}

pub fn csi(driver: &str, handle: &str) -> Value {
    json!({ "csi": { "driver": driver, "volumeHandle": handle } })
}

pub fn cloud_listing(driver: &str, disks: Vec<witness::Disk>) -> Reading {
    Reading::Seen {
        scope: String::new(),
        drivers: vec![driver.into()],
        vm: witness::Vm {
            disks,
            ..witness::Vm::default()
        },
        settled: true,
    }
}

#[derive(Clone)]
pub struct Scene {
    pub volumes: Vec<Arc<PersistentVolume>>,
    pub attach_required: Option<bool>,
    pub view: View,
    pub snapshot: Result<Snapshot, Testimony>,
    pub unanswered: bool,
    pub pending: Vec<Pod>,
    pub cloud: Reading,
    pub risks: RiskList,
    pub memory: Memory,
}

impl Catalog for Scene {
    fn named(&self, name: &str) -> Option<Arc<PersistentVolume>> {
        (self
            .volumes
            .iter()
            .find(|pv| pv.id.persistent_volume == name))
        .cloned()
    }

    fn indexed(&self, key: &str) -> Vec<Arc<PersistentVolume>> {
        let has_key = |pv: &&Arc<PersistentVolume>| pv.keys().iter().any(|k| k == key);
        self.volumes.iter().filter(has_key).cloned().collect()
    }

    fn attach_required(&self, _: &str) -> Option<bool> {
        self.attach_required
    }
}

impl Scene {
    /// An empty node, in a cluster whose one PersistentVolume `pv` is bound to `db/data`.
    pub fn new(mut source: Value) -> Self {
        source["claimRef"] = json!({ "namespace": "db", "name": "data" });
        let pv = PersistentVolume::from_object(&object("pv", json!({ "spec": source })));
        Self {
            volumes: vec![Arc::new(pv)],
            attach_required: None,
            view: View {
                tenant: Tenant::Own(Node::default()),
                current: true,
                pods_known: true,
                others_schedulable: true,
                ..View::default()
            },
            snapshot: Ok(Snapshot::default()),
            unanswered: false,
            pending: Vec::new(),
            cloud: Reading::NotAsked,
            risks: RiskList::default(),
            memory: Memory::default(),
        }
    }

    pub fn attach(&mut self, metadata: &Value) {
        let attachment = json!({
            "spec": { "attacher": self.volumes[0].id.driver, "source": { "persistentVolumeName": "pv" } },
            "status": { "attached": true, "attachmentMetadata": metadata },
        });
        self.view.attachments = vec![Attachment::from_object(&object("va", attachment))];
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
    pub fn hear(&mut self) -> (Witnesses, Vec<Volume>) {
        let heard = hear(&Sources {
            view: &self.view,
            snapshot: self.snapshot.as_ref(),
            unanswered: self.unanswered,
            pending: &self.pending,
            cloud: &self.cloud,
            catalog: self,
            risks: &self.risks,
            memory: &self.memory,
        });
        self.memory.volumes.clone_from(&heard.1);
        heard
    }
}
