//! Every shape of volume source, reduced to a driver and a handle.
//!
//! In-tree cloud disks get the names that CSI migration gives them, since that is how
//! VolumeAttachments, Nodes and kubelet's directories know them.

use serde_json::Value;

use super::objects::LOCAL_PLUGIN;
use crate::{
    evidence::drivers::{AZURE, CINDER, EBS, GCE, VSPHERE},
    k8s::Fields,
};

/// Source field, driver, and the field that holds the handle.
const MIGRATED: [(&str, &str, &str); 6] = [
    ("awsElasticBlockStore", EBS, "/volumeID"),
    ("azureDisk", AZURE, "/diskURI"),
    ("cinder", CINDER, "/volumeID"),
    ("gcePersistentDisk", GCE, "/pdName"),
    ("portworxVolume", "pxd.portworx.com", "/volumeID"),
    ("vsphereVolume", VSPHERE, "/volumePath"),
];

/// From a PersistentVolume's spec. The handle is empty where only the PV's name identifies it.
pub fn from_spec(spec: &Value) -> Option<(String, String)> {
    if let Some(csi) = spec.get("csi") {
        return Some((csi.text("/driver").into(), csi.text("/volumeHandle").into()));
    }
    let by_name_only = [("local", LOCAL_PLUGIN), ("nfs", "kubernetes.io/nfs")];
    disk(spec).or_else(|| {
        let (_, plugin) = by_name_only
            .iter()
            .find(|(field, _)| spec.get(field).is_some())?;
        Some(((*plugin).into(), String::new()))
    })
}

/// From an in-tree disk source, which looks the same in a PersistentVolume and in a pod.
pub fn disk(spec: &Value) -> Option<(String, String)> {
    for (field, driver, pointer) in MIGRATED {
        if let Some(source) = spec.get(field) {
            let id = source.text(pointer);
            // An EBS volume may be given as aws://ZONE/ID.
            let bare = id.rsplit('/').next().filter(|_| driver == EBS);
            return Some((driver.into(), bare.unwrap_or(id).into()));
        }
    }
    if let Some(iscsi) = spec.get("iscsi") {
        let (portal, iqn) = (iscsi.text("/targetPortal"), iscsi.text("/iqn"));
        let handle = format!("{portal}:{iqn}:{}", lun(iscsi));
        return Some(("kubernetes.io/iscsi".into(), handle));
    }
    let fc = spec.get("fc")?;
    let handle = match joined(fc, "/targetWWNs", " ").as_str() {
        "" => format!("[{}]", joined(fc, "/wwids", " ")),
        targets => format!("[{targets}]:{}", lun(fc)),
    };
    Some(("kubernetes.io/fc".into(), handle))
}

/// What kubelet calls the global mount of an in-tree iSCSI or FC volume.
pub fn mount_directories(spec: &Value) -> Vec<String> {
    if let Some(iscsi) = spec.get("iscsi") {
        let (portal, iqn) = (iscsi.text("/targetPortal"), iscsi.text("/iqn"));
        let directory = |port: &str| format!("{portal}{port}-{iqn}-lun-{}", lun(iscsi));
        return vec![directory(""), directory(":3260")];
    }
    let directory = |fc: &Value| match joined(fc, "/targetWWNs", "-").as_str() {
        "" => joined(fc, "/wwids", "-"),
        targets => format!("{targets}-lun-{}", lun(fc)),
    };
    spec.get("fc").map(directory).into_iter().collect()
}

/// From an entry of a Node's `volumesAttached` or `volumesInUse`.
pub fn from_unique_name(name: &str) -> (String, String) {
    let csi = (name.strip_prefix("kubernetes.io/csi/")).and_then(|rest| rest.split_once('^'));
    if let Some((driver, handle)) = csi {
        return (driver.into(), handle.into());
    }
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [_, "vsphere-volume", path] => (VSPHERE.into(), path.into()),
        [domain, plugin, handle] => (format!("{domain}/{plugin}"), handle.into()),
        _ => ("kubernetes.io/unknown".into(), name.into()),
    }
}

fn lun(source: &Value) -> u64 {
    source.number("/lun").unwrap_or(0)
}

fn joined(source: &Value, list: &str, separator: &str) -> String {
    let items: Vec<&str> = source
        .items(list)
        .iter()
        .map(|item| item.text(""))
        .collect();
    items.join(separator)
}
