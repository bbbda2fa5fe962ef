//! Kubelet's part: mount a pod's volumes in kubelet's layout, and undo that on eviction.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use serde_json::{Value, json};

use super::{
    Claim, DRIVER, Node, Volume,
    guest::{KUBELET_ROOT, bind},
};
use crate::{
    host::{lock, wait::wait_until},
    kubernetes::{
        Object,
        api::{is_deleting, items, text, unless_gone},
        kinds::POD,
    },
    world::{Voice, count},
};

pub(super) struct Pod {
    object: Object,
    uid: String,
    volumes: Vec<Arc<Volume>>,
}

impl Node {
    /// Runs a pod with new volumes, claimed as `data-NAME-0` and so on. Returns once the real
    /// attach/detach controller has had them attached, and they are mounted.
    pub fn run_pod(&self, name: &str, volume_count: usize) -> Result<Vec<Arc<Volume>>> {
        self.run_pod_with(name, volume_count, |_| {})
    }

    /// Like [`Self::run_pod`], with a chance to edit the Pod first.
    pub fn run_pod_with(
        &self,
        name: &str,
        volume_count: usize,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Vec<Arc<Volume>>> {
        let provision =
            |index| Claim::provision(&self.api, &self.namespace, &format!("data-{name}-{index}"));
        let claims = (0..volume_count)
            .map(provision)
            .collect::<Result<Vec<_>>>()?;
        let pod = self.create_pod(name, &claims, edit)?;
        self.start_pod(&pod, &claims)
    }

    /// Makes a pod that never starts: the driver attaches its disk, but reports this error. Returns
    /// once the attacher, which must be the real one, has recorded that.
    pub fn strand_pod(&self, name: &str, attach_error: &str) -> Result<Arc<Volume>> {
        let claim = Claim::provision(&self.api, &self.namespace, &format!("data-{name}-0"))?;
        let volume = Volume::on(self, &claim)?;
        volume.fail_attach(attach_error);
        let volume = self.add_volume(volume);
        let pod = self.create_pod(name, &[claim], |_| {})?;
        let pod = self.follow_pod(&pod, Vec::new())?;
        pod.wait_until("the attach to fail", || {
            volume.attachment.seen()["status"]["attachError"].is_object()
        })?;
        lock(&self.pods).push(pod);
        Ok(volume)
    }

    fn create_pod(
        &self,
        name: &str,
        claims: &[Claim],
        edit: impl FnOnce(&mut Value),
    ) -> Result<Value> {
        let volumes: Vec<_> = claims
            .iter()
            .map(|c| json!({ "name": c.name, "persistentVolumeClaim": { "claimName": c.name } }))
            .collect();
        let mut body = json!({ "spec": {
            "nodeName": self.name(),
            "containers": [{ "name": "app", "image": "app" }],
            "volumes": volumes,
        }});
        edit(&mut body);
        self.api.object(POD, &self.namespace, name).create(body)
    }

    fn add_volume(&self, volume: Volume) -> Arc<Volume> {
        let volume = Arc::new(volume);
        lock(&self.volumes).push(volume.clone());
        if let Some(attacher) = self.attacher {
            attacher.offer(&volume, self.name());
        }
        volume
    }

    fn follow_pod(&self, pod: &Value, volumes: Vec<Arc<Volume>>) -> Result<Pod> {
        let name = text(&pod["metadata"]["name"]);
        Ok(Pod {
            object: self.api.watched(POD, &self.namespace, name)?,
            uid: text(&pod["metadata"]["uid"]).to_owned(),
            volumes,
        })
    }

    /// Runs a pod that is bound to this node. Returns once these claims of its are mounted.
    pub fn start_pod(&self, pod: &Value, claims: &[Claim]) -> Result<Vec<Arc<Volume>>> {
        let guest = self.guest()?;
        let volumes = (claims.iter())
            .map(|claim| Ok(self.add_volume(Volume::on(self, claim)?)))
            .collect::<Result<Vec<_>>>()?;
        let name = text(&pod["metadata"]["name"]);
        let pod = self.follow_pod(pod, volumes.clone())?;
        self.wait_attached(&pod)?;

        guest.inside(|| volumes.iter().try_for_each(|v| self.mount_volume(&pod, v)))?;
        let names: Vec<_> = volumes.iter().map(|v| &v.persistent_volume).collect();
        self.wait_journalled(&names)?;
        pod.object.patch_status(&json!({ "phase": "Running" }))?;
        let mut pods = lock(&self.pods);
        pods.push(pod);
        self.report_volumes_in_use(&pods)?;
        let mounted = count(volumes.len(), "volume");
        self.timeline.say(
            Voice::Kubelet,
            format!("pod {name} runs with {mounted} mounted"),
        );
        Ok(volumes)
    }

    fn wait_attached(&self, pod: &Pod) -> Result<()> {
        pod.wait_until("the pod's volumes to be attached", || {
            let node = self.object.seen();
            let attached = items(&node["status"]["volumesAttached"]);
            (pod.volumes.iter()).all(|v| attached.iter().any(|a| a["name"] == v.unique_name()))
        })
    }

    fn mount_volume(&self, pod: &Pod, volume: &Volume) -> Result<()> {
        let (global, own) = (volume.global_mount(), pod.mount_point(volume));
        let mut data = json!({ "driverName": DRIVER, "volumeHandle": volume.handle });
        make_mount_point(&global, &data)?;
        let device = Path::new("/dev").join(volume.device().context("the disk is not attached")?);
        mount(
            Some(&device),
            &global,
            Some("ext4"),
            MsFlags::empty(),
            None::<&str>,
        )
        .with_context(|| format!("mounting {}", device.display()))?;

        data["specVolID"] = volume.persistent_volume.as_str().into();
        data["nodeName"] = self.name().into();
        data["attachmentID"] = volume.attachment.name.as_str().into();
        data["volumeLifecycleMode"] = "Persistent".into();
        make_mount_point(&own, &data)?;
        bind(&global, &own)
    }

    /// One pass of kubelet: finishes the pods that have been evicted or deleted.
    pub(crate) fn finish_evicted_pods(&self) -> Result<()> {
        let mut pods = lock(&self.pods);
        while let Some(index) = pods.iter().position(Pod::is_evicted) {
            let pod = pods.remove(index);
            self.guest()?.inside(|| pod.unmount_volumes())?;
            let unmounted = count(pod.volumes.len(), "volume");
            let line = format!(
                "pod {} is drained; {unmounted} unmounted with no error",
                pod.object.name
            );
            self.timeline.say(Voice::Kubelet, line);
            self.report_volumes_in_use(&pods)?;
            pod.object.delete()?;
        }
        Ok(())
    }

    fn report_volumes_in_use(&self, pods: &[Pod]) -> Result<()> {
        let names: Vec<_> = pods
            .iter()
            .flat_map(|p| &p.volumes)
            .map(|v| v.unique_name())
            .collect();
        unless_gone(self.object.patch_status(&json!({ "volumesInUse": names })))
    }
}

impl Pod {
    /// Waits for something that the attach/detach controller sets off.
    fn wait_until(&self, what: &str, probe: impl Fn() -> bool) -> Result<()> {
        let mut nudged = Instant::now();
        wait_until(what, || {
            // If the controller sees a pod before its volumes, it looks again only after minutes.
            if nudged.elapsed() > Duration::from_secs(1) {
                self.object.nudge()?;
                nudged = Instant::now();
            }
            Ok(probe())
        })
    }

    fn is_evicted(&self) -> bool {
        is_deleting(&self.object.seen()) || self.object.is_gone()
    }

    fn directory(&self) -> PathBuf {
        Path::new(KUBELET_ROOT).join("pods").join(&self.uid)
    }

    fn mount_point(&self, volume: &Volume) -> PathBuf {
        let volumes = self.directory().join("volumes/kubernetes.io~csi");
        volumes.join(&volume.persistent_volume).join("mount")
    }

    /// Like kubelet, this erases the link from volume to disk whoever else still has it mounted.
    fn unmount_volumes(&self) -> Result<()> {
        for volume in &self.volumes {
            for point in [self.mount_point(volume), volume.global_mount()] {
                // Kubelet retries too.
                wait_until(&format!("{} to unmount", point.display()), || {
                    Ok(umount(&point).is_ok())
                })?;
                fs::remove_dir_all(point.parent().context("a mount point has a parent")?)?;
            }
        }
        if !self.volumes.is_empty() {
            fs::remove_dir_all(self.directory())?;
        }
        Ok(())
    }
}

pub(crate) fn make_mount_point(point: &Path, vol_data: &Value) -> Result<()> {
    fs::create_dir_all(point)?;
    Ok(fs::write(
        point.with_file_name("vol_data.json"),
        vol_data.to_string(),
    )?)
}
