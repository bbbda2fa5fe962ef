//! The Kubernetes witness: VolumeAttachments, the Node's two lists, and the pods that use volumes.

use std::collections::BTreeMap;

use unmoor_proto::text::printable;

use super::ledger::{Ledger, add};
use crate::model::{
    Attachment, Finding, Pod, Testimony, View, Volume, VolumeId, claim_key, drivers::volume_marks,
};

/// What Kubernetes has on one volume.
#[derive(Default)]
pub struct KubernetesRecords<'a> {
    attachments: Vec<&'a Attachment>,
    /// The Node's `status.volumesAttached` lists it.
    attached: bool,
    /// The Node's `status.volumesInUse` lists it.
    pub in_use: bool,
    pub pods: Vec<&'a Pod>,
}

/// Enters every volume that Kubernetes ties to the node. The result is keyed by ledger index.
pub fn enter<'a>(
    ledger: &mut Ledger<'_>,
    view: &'a View,
    vm_stopped: bool,
) -> BTreeMap<usize, KubernetesRecords<'a>> {
    let mut records: BTreeMap<usize, KubernetesRecords<'_>> = BTreeMap::new();
    for attachment in &view.attachments {
        let id = &attachment.source;
        let Some(index) = ledger.entry(&id.driver, &id.handle, &id.persistent_volume) else {
            continue;
        };
        let volume = &mut ledger.volumes[index];
        volume.attaches = true;
        add(&mut volume.attachments, [attachment.name.clone()]);
        add(&mut volume.marks, attachment.marks.iter().cloned());
        let VolumeId { driver, handle, .. } = &volume.id;
        let by_handle = volume_marks(&ledger.risks.profiles, driver, handle, |_| None);
        add(&mut volume.marks, by_handle);
        let entry = records.entry(index).or_default();
        entry.attachments.push(attachment);
    }
    if let Some(node) = view.own_node() {
        // Only kubelet clears volumesInUse, so on a stopped VM that list never changes again.
        let in_use = if vm_stopped {
            &[][..]
        } else {
            &node.volumes_in_use
        };
        for (attached, list) in [(true, &node.volumes_attached[..]), (false, in_use)] {
            for (driver, handle) in list {
                if let Some(index) = ledger.entry(driver, handle, "") {
                    ledger.volumes[index].attaches = true;
                    let entry = records.entry(index).or_default();
                    entry.attached |= attached;
                    entry.in_use |= !attached;
                }
            }
        }
    }
    for pod in view.pods.iter().filter(|pod| !pod.finished) {
        let mut used = Vec::new();
        for claim in &pod.claims {
            for pv in ledger.catalog.indexed(&claim_key(claim)) {
                used.extend(pv.counts.then(|| ledger.entry_for(&pv)).flatten());
            }
        }
        for (driver, handle) in &pod.inline_volumes {
            used.extend(ledger.entry(driver, handle, ""));
        }
        for index in used {
            records.entry(index).or_default().pods.push(pod);
        }
    }
    records
}

impl KubernetesRecords<'_> {
    /// Whether Kubernetes has the volume on the node, if only in a cache that may be stale.
    pub fn any(&self) -> bool {
        !self.attachments.is_empty() || self.attached || self.in_use
    }

    /// The VolumeAttachment that is likeliest to be attached.
    pub fn attachment(&self) -> Option<&Attachment> {
        self.attachments
            .iter()
            .copied()
            .max_by_key(|it| (it.attached, it.has_attacher_finalizer))
    }

    /// Notes on the volume which Node, if any, is all that lists it. Returns whether that Node has
    /// since been deleted, which detaches nothing. `volume` still has its earlier testimony.
    pub fn outlived_its_node(&self, volume: &mut Volume, view: &View) -> bool {
        let uid = view.own_node().map(|node| &node.uid);
        let never_had_attachment = volume.attachments.is_empty();
        if self.any() {
            // A dead kubelet goes on listing what the attacher was seen to detach.
            let alone = self.attachments.is_empty() && (self.attached || never_had_attachment);
            volume.listed_by = uid.filter(|_| alone).cloned();
            return false;
        }
        // A Departure from an earlier release has no `listedBy`.
        if never_had_attachment && volume.said.kubernetes.finding.sees_volume() {
            (volume.listed_by).get_or_insert_with(|| uid.cloned().unwrap_or_default());
        }
        if !view.current {
            return false;
        }
        if uid == volume.listed_by.as_ref() {
            volume.listed_by = None;
        }
        volume.listed_by.is_some()
    }

    /// `overall` is what Kubernetes could say about the machine as a whole.
    pub fn testimony(&self, volume: &Volume, view: &View, overall: &Testimony) -> Testimony {
        if !view.current || !self.any() {
            return match overall.finding {
                Finding::Clear => Testimony::new(
                    Finding::Clear,
                    "no VolumeAttachment, and the Node does not list it",
                ),
                _ => overall.clone(),
            };
        }
        let driver = &volume.id.driver;
        let Some(attachment) = self.attachment() else {
            let field = if self.in_use {
                "volumesInUse"
            } else {
                "volumesAttached"
            };
            return Testimony::new(
                Finding::Attached,
                format!("still listed in the Node's status.{field}"),
            )
            .then("if this lasts, read the logs of kubelet and kube-controller-manager");
        };
        let name = &attachment.name;
        let (mut state, step) = match (&attachment.detach_error, attachment.deleting) {
            (Some(error), _) => (
                format!("failed to detach: \"{}\"", printable(error, 300)),
                format!("fix what {driver} reports"),
            ),
            (None, true) if !view.others_schedulable => (
                "is being detached".to_owned(),
                format!(
                    "no other Node is schedulable, so the attacher of {driver} \
                     may have nowhere to run: add a Node"
                ),
            ),
            (None, true) => (
                "is being detached".to_owned(),
                format!("if this lasts, check that the attacher of {driver} has a running pod"),
            ),
            (None, false) if attachment.attached => (
                "is attached".to_owned(),
                "Kubernetes detaches it once no pod uses it and kubelet has unmounted it".into(),
            ),
            (None, false) if attachment.has_attacher_finalizer => (
                "has attached: false, but its attach was begun and may have succeeded".to_owned(),
                "if no pod here needs it, delete that VolumeAttachment, and the attacher detaches \
                 the disk"
                    .into(),
            ),
            (None, false) => (
                "exists with attached: false".to_owned(),
                "make sure that the disk is detached, then delete that VolumeAttachment".into(),
            ),
        };
        if let Some(error) = (attachment.attach_error.as_ref()).filter(|_| !attachment.attached) {
            state = format!("{state} (attachError: \"{}\")", printable(error, 200));
        }
        let possibly_attached = attachment.attached || attachment.has_attacher_finalizer;
        let finding = if possibly_attached || self.attached || self.in_use {
            Finding::Attached
        } else {
            Finding::Unconfirmed
        };
        let detail = format!("still on the Node: VolumeAttachment {name} {state}");
        Testimony::new(finding, detail).then(step)
    }
}
