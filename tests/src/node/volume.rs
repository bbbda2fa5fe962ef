//! The CSI driver's part: a volume is a loop device, added on attach and removed on detach.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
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

/// What the driver does when asked to detach a volume. It can be changed at any time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detach {
    /// After this long, and once nothing uses the disk, removes it and reports success.
    After(Duration),
    /// Fails with this message, and keeps the disk.
    Stuck(String),
    /// Reports success and keeps the disk.
    Lie,
    /// Removes the disk. The simulated attacher then sets `attached: false` and keeps its
    /// finalizer, which the real one never does.
    KeepAttachment,
}

/// What the driver tells the attacher.
pub(super) enum Answer {
    NotYet,
    Done,
    Failed(String),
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
    has_real_attacher: bool,
    loops: LoopRange,
    timeline: Arc<Timeline>,
    disk: Mutex<Option<LoopDevice>>,
    progress: Mutex<Progress>,
}

struct Progress {
    attached: bool,
    /// What the driver fails with once it has attached the disk.
    attach_error: Option<String>,
    detach: Detach,
    /// When the driver was first asked to detach it.
    asked: Option<Instant>,
    /// The last way of detaching that was carried out.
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
        let attachment = attachment_name(&handle, node.name());
        Ok(Self {
            claim: claim.name.clone(),
            persistent_volume: claim.persistent_volume.clone(),
            handle,
            attachment: node.api.watched(VOLUME_ATTACHMENT, "", &attachment)?,
            has_real_attacher: node.attacher.is_some(),
            loops: node.guest()?.loops.clone(),
            timeline: node.timeline.clone(),
            disk: Mutex::default(),
            progress: Mutex::new(Progress {
                attached: false,
                attach_error: None,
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
        global_mount(&self.handle)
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

    /// Has the driver attach the disk and then report this error.
    pub(super) fn fail_attach(&self, message: &str) {
        lock(&self.progress).attach_error = Some(message.into());
    }

    /// Lets the driver finish the detach properly, and waits for the disk to leave.
    pub fn finish_detach(&self) -> Result<()> {
        self.on_detach(Detach::PROMPTLY);
        wait_until("the disk to leave", || Ok(self.device().is_none()))
    }

    /// The driver's `ControllerPublishVolume`.
    pub(super) fn publish(&self) -> Result<Answer> {
        let mut progress = lock(&self.progress);
        if !progress.attached {
            let disk = self.loops.ext4()?;
            *lock(&self.disk) = Some(disk);
            progress.attached = true;
        }
        let error = progress.attach_error.clone();
        Ok(error.map_or(Answer::Done, Answer::Failed))
    }

    /// The driver's `ControllerUnpublishVolume`.
    pub(super) fn unpublish(&self) -> Result<Answer> {
        let mut progress = lock(&self.progress);
        ensure!(
            progress.detach != Detach::KeepAttachment,
            "only the simulated attacher keeps an attachment"
        );
        self.detach(&mut progress)
    }

    /// One pass of whatever happens with no call from a real attacher.
    pub(crate) fn reconcile(&self) -> Result<()> {
        if !self.has_real_attacher {
            return self.play_attacher();
        }
        // The attacher believed the lie, and will not ask again.
        let mut progress = lock(&self.progress);
        if progress.done == Some(Detach::Lie) {
            self.detach(&mut progress)?;
        }
        Ok(())
    }

    fn play_attacher(&self) -> Result<()> {
        let attachment = self.attachment.seen();
        let mut progress = lock(&self.progress);
        if !progress.attached && !attachment.is_null() {
            drop(progress);
            let finalizer = format!("external-attacher/{}", DRIVER.replace('.', "-"));
            self.attachment
                .patch(&json!({ "metadata": { "finalizers": [finalizer] } }))?;
            self.publish()?;
            self.attachment.patch_status(&json!({ "attached": true }))?;
            return Ok(());
        }
        let is_asked = progress.asked.is_some() || is_deleting(&attachment);
        if !is_asked || progress.done.as_ref() == Some(&progress.detach) {
            return Ok(());
        }
        let status = match self.detach(&mut progress)? {
            Answer::NotYet => return Ok(()),
            Answer::Done if progress.detach == Detach::KeepAttachment => {
                self.say("its VolumeAttachment stays, with attached: false");
                json!({ "attached": false })
            }
            Answer::Done => return self.attachment.clear_finalizers(),
            Answer::Failed(message) => {
                let time = format!("{:.0}", Timestamp::now());
                json!({ "detachError": { "message": message, "time": time } })
            }
        };
        unless_gone(self.attachment.patch_status(&status))
    }

    fn detach(&self, progress: &mut Progress) -> Result<Answer> {
        let asked = *progress.asked.get_or_insert_with(Instant::now);
        let is_news = progress.done.as_ref() != Some(&progress.detach);
        let answer = match &progress.detach {
            Detach::After(delay) if asked.elapsed() < *delay => return Ok(Answer::NotYet),
            Detach::After(_) | Detach::KeepAttachment => {
                if self.is_in_use() {
                    return Ok(Answer::NotYet);
                }
                self.remove_disk()?;
                Answer::Done
            }
            Detach::Stuck(message) => {
                if is_news {
                    self.say(&format!("the detach fails: {message}"));
                }
                Answer::Failed(message.clone())
            }
            Detach::Lie => {
                if is_news {
                    self.say("falsely reports success; VolumeAttachment gone, disk still there");
                }
                Answer::Done
            }
        };
        progress.done = Some(progress.detach.clone());
        Ok(answer)
    }

    fn say(&self, what: &str) {
        self.timeline
            .say(Voice::Driver, format!("{}: {what}", self.claim));
    }

    fn remove_disk(&self) -> Result<()> {
        let Some(mut disk) = lock(&self.disk).take() else {
            return Ok(());
        };
        self.say(&format!("detached; {} leaves the node", disk.name()));
        disk.remove()
    }
}

/// The name that Kubernetes gives a volume's VolumeAttachment to a node.
pub(crate) fn attachment_name(handle: &str, node: &str) -> String {
    format!("csi-{}", sha256(&format!("{handle}{DRIVER}{node}")))
}

/// Where kubelet stages a volume, inside its node.
pub(crate) fn global_mount(handle: &str) -> PathBuf {
    let plugin = Path::new(KUBELET_ROOT)
        .join("plugins/kubernetes.io/csi")
        .join(DRIVER);
    plugin.join(sha256(handle)).join("globalmount")
}

pub(crate) fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}
