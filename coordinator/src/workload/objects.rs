//! A workload cluster's objects, as far as Unmoor cares.

use kube::{ResourceExt, api::DynamicObject};
use unmoor_proto::drivers::Profiles;

pub use super::pods::{AgentPod, Pod, Treatment};
use super::sources;
use crate::{
    evidence::drivers::{disk_key, handle_key, volume_marks},
    k8s::{Fields, Key, Kind, Mirrored},
    machines::Condition,
    time::Time,
    verdict::VolumeId,
};

pub const LOCAL_PLUGIN: &str = "kubernetes.io/local-volume";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// The index of Nodes that can take new pods.
pub const SCHEDULABLE: &str = "schedulable";

pub(super) fn created(object: &DynamicObject) -> Time {
    (object.creation_timestamp()).map_or_else(Time::default, |time| time.0.into())
}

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
    pub cordoned: bool,
    pub out_of_service: bool,
    /// Driver and handle.
    pub volumes_attached: Vec<(String, String)>,
    pub volumes_in_use: Vec<(String, String)>,
    /// Unmoor's own.
    pub conditions: Vec<Condition>,
}

impl Node {
    pub fn kind() -> Kind {
        Kind::new("v1", "Node", "nodes")
    }
}

impl Mirrored for Node {
    fn from_object(object: &DynamicObject) -> Self {
        let data = &object.data;
        let volumes = |list: &str, name: &str| {
            (data.items(list).iter())
                .map(|entry| sources::from_unique_name(entry.text(name)))
                .collect()
        };
        Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            created: created(object),
            provider_id: data.text("/spec/providerID").into(),
            system_uuid: data.text("/status/nodeInfo/systemUUID").into(),
            boot_id: data.text("/status/nodeInfo/bootID").into(),
            windows: data.text("/status/nodeInfo/operatingSystem") == "windows"
                || (object.labels().get("kubernetes.io/os")).is_some_and(|os| os == "windows"),
            readiness: match data
                .condition("/status/conditions", "Ready")
                .text("/status")
            {
                "True" => Readiness::Ready,
                "Unknown" => Readiness::Unreachable,
                _ => Readiness::NotReady,
            },
            out_of_service: (data.items("/spec/taints").iter())
                .any(|t| t.text("/key") == OUT_OF_SERVICE_TAINT),
            cordoned: data.flag("/spec/unschedulable") == Some(true),
            volumes_attached: volumes("/status/volumesAttached", "/name"),
            volumes_in_use: volumes("/status/volumesInUse", ""),
            conditions: Condition::read(data, "/status/conditions"),
        }
    }

    fn keys(&self) -> Vec<String> {
        let schedulable = self.readiness == Readiness::Ready && !self.cordoned;
        schedulable
            .then(|| SCHEDULABLE.into())
            .into_iter()
            .collect()
    }
}

/// A VolumeAttachment. Indexed by node and by volume, since the API cannot select on either.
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
    pub attach_error: Option<String>,
    pub detach_error: Option<String>,
    pub marks: Vec<String>,
}

impl Attachment {
    pub fn kind() -> Kind {
        Kind::new("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
    }

    pub fn read(object: &DynamicObject, profiles: &Profiles) -> Self {
        let data = &object.data;
        let driver = data.text("/spec/attacher");
        let persistent_volume = data.text("/spec/source/persistentVolumeName");
        let inline = (data.pointer("/spec/source/inlineVolumeSpec")).and_then(sources::from_spec);
        let error = |pointer| data.pointer(pointer).map(|it| it.text("/message").into());
        let metadata = &data["status"]["attachmentMetadata"];
        Self {
            name: object.name_any(),
            node: data.text("/spec/nodeName").into(),
            created: created(object),
            source: VolumeId {
                claim: String::new(),
                persistent_volume: persistent_volume.into(),
                driver: driver.into(),
                handle: inline.map(|(_, handle)| handle).unwrap_or_default(),
            },
            attached: data.flag("/status/attached") == Some(true),
            has_attacher_finalizer: (object.finalizers().iter())
                .any(|it| it.starts_with("external-attacher/")),
            deleting: object.metadata.deletion_timestamp.is_some(),
            attach_error: error("/status/attachError"),
            detach_error: error("/status/detachError"),
            marks: volume_marks(profiles, driver, "", |key| metadata[key].as_str()),
        }
    }
}

impl Mirrored for Attachment {
    fn from_object(object: &DynamicObject) -> Self {
        Self::read(object, &Profiles::default())
    }

    fn keys(&self) -> Vec<String> {
        vec![
            self.node.clone(),
            volume_key(&self.source.persistent_volume),
        ]
    }
}

/// The index key of a PersistentVolume's attachments.
pub fn volume_key(name: &str) -> String {
    format!("pv:{name}")
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PersistentVolume {
    pub id: VolumeId,
    /// False for a hostPath, which is no volume to Unmoor.
    pub counts: bool,
    /// Its reclaim policy is other than Retain.
    pub disposable: bool,
    pub marks: Vec<String>,
    /// Other handles that a guest may know it by.
    pub aliases: Vec<String>,
}

/// The index key of the PersistentVolume bound to a `NAMESPACE/NAME` claim.
pub fn claim_key(claim: &str) -> String {
    format!("claim:{claim}")
}

impl PersistentVolume {
    pub fn kind() -> Kind {
        Kind::new("v1", "PersistentVolume", "persistentvolumes")
    }

    pub fn read(object: &DynamicObject, profiles: &Profiles) -> Self {
        let spec = &object.data["spec"];
        let (driver, handle) = sources::from_spec(spec).unwrap_or_default();
        let attributes = &spec["csi"]["volumeAttributes"];
        let claim = Key::new(
            spec.text("/claimRef/namespace"),
            spec.text("/claimRef/name"),
        );
        let mut marks = volume_marks(profiles, &driver, &handle, |key| attributes[key].as_str());
        marks.sort();
        Self {
            counts: spec.get("hostPath").is_none(),
            disposable: matches!(
                spec.text("/persistentVolumeReclaimPolicy"),
                "Delete" | "Recycle"
            ),
            marks,
            aliases: sources::mount_directories(spec),
            id: VolumeId {
                claim: claim.to_string(),
                persistent_volume: object.name_any(),
                driver,
                handle,
            },
        }
    }
}

impl Mirrored for PersistentVolume {
    fn from_object(object: &DynamicObject) -> Self {
        Self::read(object, &Profiles::default())
    }

    fn keys(&self) -> Vec<String> {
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
    pub attach_required: bool,
}

impl CsiDriver {
    pub fn kind() -> Kind {
        Kind::new("storage.k8s.io/v1", "CSIDriver", "csidrivers")
    }
}

impl Mirrored for CsiDriver {
    fn from_object(object: &DynamicObject) -> Self {
        Self {
            attach_required: object.data.flag("/spec/attachRequired") != Some(false),
        }
    }
}
