//! A PersistentVolume with no disk behind it, and what a guest might show of it.
//!
//! Its claim is never created, so the attach/detach controller leaves it to the test.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_proto::v1::{Disk, GuestVolume, HoldKind, Holder, Transport, UseState};

use crate::{
    host::random_hex,
    kubernetes::{
        Api, Object,
        api::text,
        kinds::{PERSISTENT_VOLUME, POD, VOLUME_ATTACHMENT},
    },
};

pub struct FakeVolume {
    /// `NAMESPACE/NAME`.
    pub claim: String,
    pub driver: String,
    pub handle: String,
    /// The kernel's name for its disk.
    pub device: String,
    pub object: Object,
    pub attachment: Object,
    api: Api,
    node: String,
}

/// What a snapshot holds of one volume or disk.
#[derive(Clone, Default)]
pub struct Trace {
    pub disks: Vec<Disk>,
    pub volumes: Vec<GuestVolume>,
}

/// The process `backup-agent`, with pid 4121.
pub fn holder(kind: HoldKind) -> Holder {
    Holder {
        kind: kind.into(),
        pid: 4121,
        process: "backup-agent".into(),
        path: "/host/data".into(),
        ..Holder::default()
    }
}

impl FakeVolume {
    /// `spec` is added to that of a volume whose reclaim policy is Delete.
    pub(super) fn create(
        api: &Api,
        namespace: &str,
        node: &str,
        (driver, handle): (&str, &str),
        mut spec: Value,
    ) -> Result<Self> {
        let id = random_hex(8);
        let claim = format!("data-{id}");
        spec["accessModes"] = json!(["ReadWriteOnce"]);
        spec["capacity"] = json!({ "storage": "1Gi" });
        spec["claimRef"] =
            json!({ "kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim });
        spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        let object = api.object(PERSISTENT_VOLUME, "", &format!("pvc-{id}"));
        object.create(json!({ "spec": spec }))?;
        Ok(Self {
            claim: format!("{namespace}/{claim}"),
            driver: driver.into(),
            handle: handle.into(),
            device: format!("sd{}", &id[..4]),
            object,
            attachment: api.object(VOLUME_ATTACHMENT, "", &format!("csi-{id}")),
            api: api.clone(),
            node: node.into(),
        })
    }

    /// Its entry in a pod's `volumes`.
    pub(super) fn pod_volume(&self) -> Value {
        let claim = self.claim.rsplit('/').next();
        json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } })
    }

    /// Its name in a Node's `volumesAttached` and `volumesInUse`.
    pub fn unique_name(&self) -> String {
        format!("kubernetes.io/csi/{}^{}", self.driver, self.handle)
    }

    /// Gives it a VolumeAttachment with `attached: true`, which Cluster API waits for too.
    pub fn attach(&self) -> Result<()> {
        self.attach_with(&json!({ "attached": true }))
    }

    /// Gives it a VolumeAttachment with this status, and the attacher's finalizer.
    pub fn attach_with(&self, status: &Value) -> Result<()> {
        self.create_attachment(&self.attachment, &self.node, status)
    }

    /// Gives it a VolumeAttachment that the attacher has finished with, and another controller keeps.
    pub fn leave_attachment(&self) -> Result<()> {
        self.attach_with(&json!({ "attached": false }))?;
        let kept = json!({ "metadata": { "finalizers": ["example.com/audit"] } });
        self.attachment.patch(&kept).map(drop)
    }

    /// Gives it one more VolumeAttachment, on any node.
    pub fn attach_to(&self, node: &str, attached: bool) -> Result<Object> {
        let name = format!("csi-{}", random_hex(8));
        let attachment = self.api.object(VOLUME_ATTACHMENT, "", &name);
        self.create_attachment(&attachment, node, &json!({ "attached": attached }))?;
        Ok(attachment)
    }

    fn create_attachment(&self, attachment: &Object, node: &str, status: &Value) -> Result<()> {
        attachment.create(json!({
            "metadata": { "finalizers": ["external-attacher/rig"] },
            "spec": {
                "attacher": self.driver,
                "nodeName": node,
                "source": { "persistentVolumeName": self.object.name },
            },
        }))?;
        attachment.patch_status(status)?;
        Ok(())
    }

    /// Creates a Pending pod that has its claim and no node yet.
    pub fn want(&self) -> Result<Object> {
        let (namespace, claim) = self.claim.split_once('/').unwrap_or_default();
        let pod = self.api.object(POD, namespace, &format!("wants-{claim}"));
        pod.create(json!({ "spec": {
            "containers": [{ "name": "app", "image": "app" }],
            "volumes": [self.pod_volume()],
        }}))?;
        Ok(pod)
    }

    /// Removes its VolumeAttachment.
    pub fn detach(&self) -> Result<()> {
        self.attachment.delete()?;
        self.attachment.clear_finalizers()
    }

    /// Kubelet has unmounted it, and a process has it mounted elsewhere.
    pub fn leaked(&self) -> Trace {
        self.held_by(holder(HoldKind::Mount))
    }

    /// Kubelet has it mounted for this pod, or with null only at its global mount.
    pub fn mounted_for(&self, pod: &Value) -> Trace {
        self.held_by(Holder {
            kind: HoldKind::KubeletMount.into(),
            pod_uid: text(&pod["metadata"]["uid"]).into(),
            path: "/var/lib/kubelet/mount".into(),
            ..Holder::default()
        })
    }

    pub fn held_by(&self, holder: Holder) -> Trace {
        let mut trace = self.in_state(UseState::InUse, "");
        trace.disks[0].filesystem = "ext4".into();
        trace.disks[0].holders = vec![holder.clone()];
        trace.volumes[0].holders = vec![holder];
        trace
    }

    /// Its disk is there, with nothing on it.
    pub fn idle(&self) -> Trace {
        self.in_state(UseState::Idle, "")
    }

    pub fn in_state(&self, state: UseState, detail: &str) -> Trace {
        let mut trace = Trace::disk(&self.device, state);
        trace.disks[0].detail = detail.into();
        trace.volumes.push(GuestVolume {
            driver: self.driver.clone(),
            handle: self.handle.clone(),
            persistent_volume: self.object.name.clone(),
            state: state.into(),
            detail: detail.into(),
            disks: vec![self.device.clone()],
            filesystem: "ext4".into(),
            ..GuestVolume::default()
        });
        trace
    }
}

impl Trace {
    /// A SCSI disk that kubelet was never seen to mount.
    pub fn disk(name: &str, state: UseState) -> Self {
        let disk = Disk {
            name: name.into(),
            kind: "disk".into(),
            transport: Transport::Scsi.into(),
            state: state.into(),
            ..Disk::default()
        };
        Self {
            disks: vec![disk],
            volumes: Vec::new(),
        }
    }

    /// Edits its first disk.
    #[must_use]
    pub fn with(mut self, edit: impl FnOnce(&mut Disk)) -> Self {
        edit(&mut self.disks[0]);
        self
    }

    #[must_use]
    pub fn with_serial(self, serial: &str) -> Self {
        self.with(|disk| disk.identity.get_or_insert_default().serial = serial.into())
    }

    /// As a network filesystem, with no disk.
    #[must_use]
    pub fn over_nfs(mut self) -> Self {
        self.disks.clear();
        self.volumes[0].disks.clear();
        self.volumes[0].filesystem = "nfs4".into();
        self.volumes[0].source = "filer:/export".into();
        self
    }
}
