//! The CSI driver's part: a volume is a loop device, added on attach and removed on detach.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::{DRIVER, Node, guest::KUBELET_ROOT};
use crate::{
    host::{lock, random_hex, wait::wait_until},
    kubernetes::{
        Api, Object,
        api::{is_deleting, unless_gone},
        kinds::{CLAIM, PERSISTENT_VOLUME, VOLUME_ATTACHMENT},
    },
    loops::{LoopDevice, LoopRange},
    world::{Timeline, Voice},
};

/// What the driver does once a VolumeAttachment is deleted. It can be changed at any time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detach {
    /// After this long, and once nothing uses the disk, removes it and then the finalizer.
    After(Duration),
    /// Sets `detachError` to this, and keeps both the disk and the finalizer.
    Stuck(String),
    /// Removes the finalizer and leaves the disk.
    Lie,
    /// Removes the disk and sets `attached: false`, but keeps the finalizer.
    KeepAttachment,
}

impl Detach {
    /// The default.
    pub const PROMPTLY: Self = Self::After(Duration::ZERO);
}

/// A claim that is bound to a CSI volume.
pub struct Claim {
    pub name: String,
    pub persistent_volume: String,
    handle: String,
}

/// A claim's volume on one node. Its ext4 filesystem is made on attach, so no data moves with it.
pub struct Volume {
    pub claim: String,
    pub persistent_volume: String,
    pub handle: String,
    /// The attach/detach controller makes and deletes it.
    pub attachment: Object,
    loops: LoopRange,
    timeline: Arc<Timeline>,
    disk: Mutex<Option<LoopDevice>>,
    progress: Mutex<Progress>,
}

struct Progress {
    attached: bool,
    detach: Detach,
    /// When the driver first saw the VolumeAttachment deleted.
    asked: Option<Instant>,
    done: Option<Detach>,
}

impl Claim {
    pub fn provision(api: &Api, namespace: &str, claim: &str) -> Result<Self> {
        let id = random_hex(8);
        let (name, handle) = (format!("pvc-{id}"), format!("vol-{id}"));
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "16Mi" }));
        let claim_object = api.object(CLAIM, namespace, claim);
        let created = claim_object.create(json!({ "spec": {
            "accessModes": modes,
            "resources": { "requests": size },
            "volumeName": name,
        }}))?;
        let volume = api.object(PERSISTENT_VOLUME, "", &name);
        volume.create(json!({ "spec": {
            "accessModes": modes,
            "capacity": size,
            "claimRef": { "kind": CLAIM.name, "namespace": namespace, "name": claim, "uid": created["metadata"]["uid"] },
            "csi": { "driver": DRIVER, "volumeHandle": handle, "fsType": "ext4" },
        }}))?;
        for object in [volume, claim_object] {
            object.patch_status(&json!({ "phase": "Bound" }))?;
        }
        Ok(Self {
            name: claim.into(),
            persistent_volume: name,
            handle,
        })
    }
}

impl Volume {
    pub(super) fn on(node: &Node, claim: &Claim) -> Result<Self> {
        let handle = claim.handle.clone();
        let attachment = format!(
            "csi-{}",
            sha256(&format!("{handle}{DRIVER}{}", node.name()))
        );
        Ok(Self {
            claim: claim.name.clone(),
            persistent_volume: claim.persistent_volume.clone(),
            handle,
            attachment: node.api.watched(VOLUME_ATTACHMENT, "", &attachment)?,
            loops: node.guest()?.loops.clone(),
            timeline: node.timeline.clone(),
            disk: Mutex::default(),
            progress: Mutex::new(Progress {
                attached: false,
                detach: Detach::PROMPTLY,
                asked: None,
                done: None,
            }),
        })
    }

    /// Its name in a Node's `volumesAttached` and `volumesInUse`.
    pub fn unique_name(&self) -> String {
        format!("kubernetes.io/csi/{DRIVER}^{}", self.handle)
    }

    /// Where kubelet stages it, inside the node.
    pub fn global_mount(&self) -> PathBuf {
        let plugin = Path::new(KUBELET_ROOT)
            .join("plugins/kubernetes.io/csi")
            .join(DRIVER);
        plugin.join(sha256(&self.handle)).join("globalmount")
    }

    /// The kernel's name for its disk, while that is attached.
    pub fn device(&self) -> Option<String> {
        lock(&self.disk).as_ref().map(LoopDevice::name)
    }

    /// Whether its filesystem is alive in the kernel.
    pub fn is_in_use(&self) -> bool {
        lock(&self.disk)
            .as_ref()
            .is_some_and(LoopDevice::has_live_ext4)
    }

    /// Sets how the driver detaches it.
    pub fn on_detach(&self, detach: Detach) {
        lock(&self.progress).detach = detach;
    }

    /// Lets the driver finish the detach properly, and waits for the disk to leave.
    pub fn finish_detach(&self) -> Result<()> {
        self.on_detach(Detach::PROMPTLY);
        wait_until("the disk to leave", || Ok(self.device().is_none()))
    }

    /// One pass of the external attacher and its driver.
    pub(crate) fn reconcile(&self) -> Result<()> {
        let attachment = self.attachment.seen();
        let mut progress = lock(&self.progress);
        if !progress.attached && !attachment.is_null() {
            progress.attached = true;
            return self.attach();
        }
        if is_deleting(&attachment) {
            progress.asked.get_or_insert_with(Instant::now);
        }
        if let Some(asked) = progress.asked
            && progress.done.as_ref() != Some(&progress.detach)
            && self.detach(&progress.detach, asked)?
        {
            progress.done = Some(progress.detach.clone());
        }
        Ok(())
    }

    fn attach(&self) -> Result<()> {
        let finalizer = format!("external-attacher/{}", DRIVER.replace('.', "-"));
        self.attachment
            .patch(&json!({ "metadata": { "finalizers": [finalizer] } }))?;
        let disk = self.loops.ext4()?;
        *lock(&self.disk) = Some(disk);
        self.attachment.patch_status(&json!({ "attached": true }))?;
        Ok(())
    }

    /// Returns false if it is too early.
    fn detach(&self, how: &Detach, asked: Instant) -> Result<bool> {
        let say = |what: &str| {
            self.timeline
                .say(Voice::Driver, format!("{}: {what}", self.claim));
        };
        match how {
            Detach::After(delay) if asked.elapsed() < *delay => return Ok(false),
            Detach::After(_) | Detach::KeepAttachment if self.is_in_use() => return Ok(false),
            Detach::After(_) => {
                self.remove_disk()?;
                self.attachment.clear_finalizers()?;
            }
            Detach::KeepAttachment => {
                self.remove_disk()?;
                self.attachment
                    .patch_status(&json!({ "attached": false }))?;
                say("its VolumeAttachment stays, with attached: false");
            }
            Detach::Stuck(message) => {
                let error =
                    json!({ "message": message, "time": format!("{:.0}", Timestamp::now()) });
                unless_gone(
                    self.attachment
                        .patch_status(&json!({ "detachError": error })),
                )?;
                say(&format!("the detach fails: {message}"));
            }
            Detach::Lie => {
                say("falsely reports success; VolumeAttachment gone, disk still there");
                self.attachment.clear_finalizers()?;
            }
        }
        Ok(true)
    }

    fn remove_disk(&self) -> Result<()> {
        let Some(mut disk) = lock(&self.disk).take() else {
            return Ok(());
        };
        let line = format!("{}: detached; {} leaves the node", self.claim, disk.name());
        self.timeline.say(Voice::Driver, line);
        disk.remove()
    }
}

pub(crate) fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}
