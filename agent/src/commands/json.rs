//! The JSON that `inspect` prints. Fields may be added, but none changes within a version.

use serde_json::{Value, json};
use unmoor_proto::v1::{Disk, GuestVolume, Holder, Snapshot};

use super::words;

pub fn snapshot(snapshot: &Snapshot) -> Value {
    json!({
        "version": 1,
        "agent_version": snapshot.agent_version,
        "system_uuid": snapshot.system_uuid,
        "boot_id": snapshot.boot_id,
        "disks": snapshot.disks.iter().map(disk).collect::<Value>(),
        "volumes": snapshot.volumes.iter().map(volume).collect::<Value>(),
        "unexplained_disks": snapshot.unexplained_disks().map(|d| &*d.name).collect::<Value>(),
        "problems": snapshot.problems,
        "warnings": snapshot.warnings,
        "truncated": snapshot.truncated,
    })
}

fn disk(disk: &Disk) -> Value {
    let identity = disk.identity.clone().unwrap_or_default();
    without_blanks(json!({
        "name": disk.name,
        "device_number": disk.device_number,
        "sequence": disk.sequence,
        "size_bytes": disk.size_bytes,
        "kind": disk.kind,
        "transport": words::transport(disk.transport()),
        "identity": without_blanks(json!({
            "serial": identity.serial,
            "wwid": identity.wwid,
            "vendor": identity.vendor,
            "model": identity.model,
            "lun": identity.lun,
            "target": identity.target,
            "map_name": identity.map_name,
            "map_uuid": identity.map_uuid,
            "links": identity.links,
            "device_path": identity.device_path,
        })),
        "state": words::state(disk.state()),
        "detail": disk.detail,
        "filesystem": disk.filesystem,
        "host_owned": disk.host_owned,
        "parents": disk.parents,
        "unclaimed": disk.unclaimed,
        "host_mounts": disk.host_mounts,
        "holders": disk.holders.iter().map(holder).collect::<Value>(),
    }))
}

fn volume(volume: &GuestVolume) -> Value {
    without_blanks(json!({
        "driver": volume.driver,
        "handle": volume.handle,
        "persistent_volume": volume.persistent_volume,
        "state": words::state(volume.state()),
        "detail": volume.detail,
        "disks": volume.disks,
        "filesystem": volume.filesystem,
        "source": volume.source,
        "holders": volume.holders.iter().map(holder).collect::<Value>(),
        "remembered": volume.remembered,
        "only_first_mount": volume.only_first_mount,
        "shares_disk_with": volume.shares_disk_with,
    }))
}

fn holder(holder: &Holder) -> Value {
    without_blanks(json!({
        "kind": words::kebab(holder.kind().as_str_name(), "HOLD_KIND_"),
        "pid": Some(holder.pid).filter(|&pid| pid != 0),
        "process": holder.process,
        "container_id": holder.container_id,
        "pod_uid": holder.pod_uid,
        "path": holder.path,
        "device": holder.device,
        "detail": holder.detail,
    }))
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != "");
    }
    object
}
