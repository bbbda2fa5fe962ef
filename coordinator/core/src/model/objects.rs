//! The Nodes and storage objects of a workload cluster.

use std::{collections::BTreeMap, sync::Arc};

use unmoor_proto::drivers::Profiles;

use super::{
    Access, Condition, Key, Time, VolumeId,
    drivers::{disk_key, handle_key, volume_marks},
    source::PersistentVolumeSpec,
};

pub const LOCAL_PLUGIN: &str = "kubernetes.io/local-volume";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    #[default]
    NotReady,
    /// `Ready=Unknown`: kubelet has stopped reporting.
    Unreachable,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub created: Time,
    pub provider_id: String,
    pub system_uuid: String,
    pub boot_id: String,
    pub windows: bool,
    pub readiness: Readiness,
    /// When it became unreachable, by its own cluster's clock.
    pub unreachable_since: Option<Time>,
    pub cordoned: bool,
    pub out_of_service: bool,
    /// Driver and handle.
    pub volumes_attached: Vec<(String, String)>,
    pub volumes_in_use: Vec<(String, String)>,
    /// The conditions that Unmoor has set on it.
    pub conditions: Vec<Condition>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub node: String,
    pub created: Time,
    pub source: VolumeId,
    pub attached: bool,
    /// The attacher adds its finalizer before it tries to attach, and removes it after a detach.
    pub has_attacher_finalizer: bool,
    pub deleting: bool,
    pub deleted_at: Option<Time>,
    pub attach_error: Option<String>,
    pub detach_error: Option<String>,
    pub marks: Vec<String>,
}

/// The VolumeAttachments, on any node, of some PersistentVolumes, by the volume's name.
pub type Attachments = BTreeMap<String, Vec<Arc<Attachment>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PersistentVolume {
    pub id: VolumeId,
    /// False for a hostPath, which is no volume to Unmoor.
    pub counts: bool,
    /// Its reclaim policy is other than Retain.
    pub disposable: bool,
    pub access: Access,
    /// Its claim was deleted, so one of that name is another claim.
    pub released: bool,
    pub marks: Vec<String>,
    /// Other handles that a guest may know it by.
    pub aliases: Vec<String>,
}

/// The index key of the PersistentVolume bound to a `NAMESPACE/NAME` claim.
pub fn claim_key(claim: &str) -> String {
    format!("claim:{claim}")
}

impl PersistentVolume {
    pub fn new(name: String, spec: &PersistentVolumeSpec, profiles: &Profiles) -> Self {
        let source = &spec.source;
        let (driver, handle) = source.driver_and_handle().unwrap_or_default();
        let attribute = |key: &str| Some(&**source.csi.as_ref()?.volume_attributes.get(key)?);
        let marks = volume_marks(profiles, &driver, &handle, attribute);
        Self {
            counts: source.host_path.is_none(),
            disposable: matches!(
                &*spec.persistent_volume_reclaim_policy,
                "Delete" | "Recycle"
            ),
            // On each node that it can be used on, such a path is another disk.
            access: match source.local.or(source.host_path) {
                Some(_) => Access::Shared,
                None => Access::of(&spec.access_modes),
            },
            released: false,
            marks,
            aliases: source.mount_directories(),
            id: VolumeId {
                claim: Key::new(&spec.claim_ref.namespace, &spec.claim_ref.name).to_string(),
                persistent_volume: name,
                driver,
                handle,
            },
        }
    }

    /// Every key by which a witness can look it up: its handles, its claim and its marks.
    pub fn index_keys(&self) -> Vec<String> {
        let id = &self.id;
        let handles = (self.aliases.iter().chain([&id.handle]))
            .filter(|handle| !handle.is_empty())
            .flat_map(|handle| [handle_key(&id.driver, handle), disk_key(&id.driver, handle)]);
        let claim = (!id.claim.is_empty()).then(|| claim_key(&id.claim));
        handles.chain(claim).chain(self.marks.clone()).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsiDriver {
    pub name: String,
    pub attach_required: bool,
}
