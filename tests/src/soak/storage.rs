//! A simulated volume: real API objects, and a disk that exists only in the truth.
//!
//! The truth changes before the API does, so the oracle never knows less than the product.

use std::time::Instant;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::{
    oracle::VolumeTruth,
    plan::{Attacher, Leaker, PodKind, VolumeKind, VolumePlan},
};
use crate::{
    kubernetes::{
        Object,
        api::{is_deleting, unless_gone},
        kinds::{CLAIM, PERSISTENT_VOLUME, VOLUME_ATTACHMENT},
    },
    node::DRIVER,
    world::World,
};

/// One of the drivers whose volumes Unmoor knows to be destroyed with the VM.
pub const AT_RISK_DRIVER: &str = "csi.cloudstack.apache.org";
pub const SHARE_DRIVER: &str = "share.soak.unmoor.dev";
/// One whose profile says that its devices stay.
const REPLICA_DRIVER: &str = "linstor.csi.linbit.com";

pub fn driver(volume: &VolumeTruth) -> &'static str {
    match (
        volume.dies_with_vm && !volume.risk_in_cloud,
        volume.share,
        volume.device_stays,
    ) {
        (true, ..) => AT_RISK_DRIVER,
        (_, true, _) => SHARE_DRIVER,
        (.., true) => REPLICA_DRIVER,
        _ => DRIVER,
    }
}

pub struct Volume {
    pub plan: VolumePlan,
    pub truth: VolumeTruth,
    /// Its leak begins only as kubelet unmounts it, and its attacher waits until this is unset.
    pub on_cue: bool,
    /// Its leak is over and its attacher works, whatever the plan says.
    pub mended: bool,
    objects: [Object; 2],
    attachment: Object,
    unmounted: Option<Instant>,
    /// When the attacher was asked to detach it.
    asked: Option<Instant>,
}

impl Volume {
    /// `name` is that of its claim, its PersistentVolume and its handle.
    pub fn provision(world: &World, node: &str, name: String, plan: VolumePlan) -> Result<Self> {
        let (api, namespace) = (&world.workload.api, &world.namespace);
        let truth = VolumeTruth {
            claim: name,
            dies_with_vm: matches!(plan.kind, VolumeKind::AtRisk | VolumeKind::AtRiskInCloud),
            risk_in_cloud: plan.kind == VolumeKind::AtRiskInCloud,
            disposable: plan.disposable,
            share: plan.kind == VolumeKind::Share,
            device_stays: plan.kind == VolumeKind::Replica,
            own_mount: plan.leaker == Leaker::Driver,
            pod_stays: matches!(plan.pod, PodKind::DaemonSet | PodKind::SkipLabel),
            ..VolumeTruth::default()
        };
        let (name, driver) = (&truth.claim, driver(&truth));
        let mut spec = json!({ "accessModes": ["ReadWriteOnce"], "volumeName": name });
        spec["resources"]["requests"]["storage"] = "1Gi".into();
        let claim = api.object(CLAIM, namespace, name);
        let uid = claim.create(json!({ "spec": spec }))?["metadata"]["uid"].take();
        let volume = api.object(PERSISTENT_VOLUME, "", name);
        volume.create(json!({ "spec": {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": { "kind": CLAIM.name, "namespace": namespace, "name": name, "uid": uid },
            "csi": { "driver": driver, "volumeHandle": name },
            "persistentVolumeReclaimPolicy": if plan.disposable { "Delete" } else { "Retain" },
        }}))?;
        claim.patch_status(&json!({ "phase": "Bound" }))?;
        let hash = digest(&SHA256, format!("{name}{driver}{node}").as_bytes());
        Ok(Self {
            attachment: api.watched(
                VOLUME_ATTACHMENT,
                "",
                &format!("csi-{}", hex::encode(hash)),
            )?,
            objects: [claim, volume],
            plan,
            truth,
            on_cue: false,
            mended: false,
            unmounted: None,
            asked: None,
        })
    }

    /// Its name in a Node's lists, unless it has no disk to list.
    pub fn unique_name(&self) -> Option<String> {
        let (driver, handle) = (driver(&self.truth), &self.truth.claim);
        (!self.truth.share).then(|| format!("kubernetes.io/csi/{driver}^{handle}"))
    }

    /// Attaches and mounts it once the attach/detach controller has asked. Returns whether it has.
    pub fn try_mount(&mut self) -> Result<bool> {
        if !self.truth.share && !self.truth.disk {
            if self.attachment.seen().is_null() {
                return Ok(false);
            }
            (self.truth.disk, self.truth.attachment) = (true, Some(true));
            let finalizer = json!({ "metadata": { "finalizers": ["rig.unmoor.dev/attacher"] } });
            self.attachment.patch(&finalizer)?;
            self.attachment.patch_status(&json!({ "attached": true }))?;
        }
        (self.truth.mounted, self.truth.leaked) = (true, !self.plan.leak.is_zero() && !self.on_cue);
        Ok(true)
    }

    pub fn unmount(&mut self) {
        (self.truth.mounted, self.truth.pod_late) = (false, false);
        self.truth.leaked |= self.on_cue;
        self.truth.dead = self.plan.leaker == Leaker::Dead;
        self.unmounted = Some(Instant::now());
    }

    pub fn has_been_unmounted(&self) -> bool {
        self.unmounted.is_some()
    }

    /// Moves the leak and the attacher on. Returns what the attacher now has to tell the API.
    pub fn advance(&mut self) -> Option<Word> {
        let mended = self.mended;
        let over = |since: Instant, span| mended || since.elapsed() >= span;
        let truth = &mut self.truth;
        truth.leaked &= !over(self.unmounted?, self.plan.leak);
        truth.dead &= truth.leaked;
        if self.asked.is_none() && (mended || !self.on_cue) && is_deleting(&self.attachment.seen())
        {
            self.asked = Some(Instant::now());
            let (disk, attachment, word) = match self.plan.attacher {
                Attacher::Waits => return None,
                Attacher::Fails => (true, Some(true), Word::Failed),
                Attacher::Lies => (true, None, Word::Done),
                Attacher::Stalls => (true, Some(false), Word::NotAttached),
                Attacher::Forgets => (false, Some(false), Word::NotAttached),
                Attacher::Forces => (false, None, Word::Done),
            };
            (truth.disk, truth.attachment) = (disk || truth.device_stays, attachment);
            return Some(word);
        }
        if !over(self.asked?, self.plan.attacher_lasts) || truth.in_use() {
            return None;
        }
        truth.disk = truth.device_stays;
        truth.attachment.take().map(|_| Word::Done)
    }

    /// Whether it has a VolumeAttachment that has been asked to go.
    pub fn is_detaching(&self) -> bool {
        self.truth.attachment.is_some() && is_deleting(&self.attachment.seen())
    }

    /// Has Kubernetes list it as attached to another node too. Returns that VolumeAttachment.
    pub fn attach_elsewhere(&self, world: &World, node: &str) -> Result<Object> {
        let name = &self.truth.claim;
        let second = world.workload.api.object(VOLUME_ATTACHMENT, "", name);
        let source = json!({ "persistentVolumeName": name });
        let spec = json!({ "attacher": driver(&self.truth), "nodeName": node, "source": source });
        second.create(json!({ "spec": spec }))?;
        second.patch_status(&json!({ "attached": true }))?;
        Ok(second)
    }

    pub fn tell(&self, word: Word) -> Result<()> {
        let status = match word {
            Word::Done => return self.attachment.clear_finalizers(),
            Word::NotAttached => json!({ "attached": false }),
            Word::Failed => json!({ "detachError": { "message": "the disk is busy" } }),
        };
        unless_gone(self.attachment.patch_status(&status))
    }

    /// Asks for its detach, which the attach/detach controller is slow to do once its Node has gone.
    pub fn detach(&self) -> Result<()> {
        self.attachment.delete()
    }

    /// Deletes its claim and its PersistentVolume.
    pub fn disown(&self) -> Result<()> {
        self.objects.iter().try_for_each(Object::delete)
    }

    /// Deletes its objects, so that lists stay short however long the soak runs.
    pub fn remove(&self) -> Result<()> {
        if self.truth.attachment.is_some() {
            self.attachment.clear_finalizers()?;
            self.attachment.delete()?;
        }
        self.attachment.forget();
        self.disown()
    }
}

/// What an attacher says in a VolumeAttachment.
#[derive(Clone, Copy)]
pub enum Word {
    Done,
    NotAttached,
    Failed,
}
