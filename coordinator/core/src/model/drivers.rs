//! Driver profiles put to use: how a volume's disks show in a guest, and whether deleting the VM
//! destroys them.
//!
//! A volume and a disk each yield *marks*, and they match when they share one. Marks are plain
//! strings so that they can be indexed and stored.

use unmoor_proto::{
    drivers::{Clue, Profiles, Traits},
    v1::{Disk, Transport},
};

use super::VolumeId;

pub const VSPHERE: &str = "csi.vsphere.vmware.com";
pub const EBS: &str = "ebs.csi.aws.com";
pub const CINDER: &str = "cinder.csi.openstack.org";
pub const AZURE: &str = "disk.csi.azure.com";
pub const GCE: &str = "pd.csi.storage.gke.io";
pub const PROXMOX: &str = "csi.proxmox.sinextra.dev";
pub const ELF: &str = "com.smartx.elf-csi-driver";

/// virtio-blk cuts a serial to this many bytes.
const VIRTIO_SERIAL_BYTES: usize = 20;
/// A shorter handle of an unknown driver could equal some serial by chance.
const MIN_DISTINCTIVE_CHARS: usize = 16;

const UUID_CHARS: usize = 32;

/// The marks of a volume, sorted. `value` looks a key up in its attachment metadata or attributes.
/// Only the keys that a clue names are read, since some drivers put credentials there.
pub fn volume_marks<'a>(
    profiles: &Profiles,
    driver: &str,
    handle: &str,
    value: impl Fn(&str) -> Option<&'a str>,
) -> Vec<String> {
    let Some(clues) = profiles.clues(driver) else {
        let distinctive = plain(handle).len() >= MIN_DISTINCTIVE_CHARS;
        return id_mark(handle)
            .filter(|_| distinctive)
            .into_iter()
            .collect();
    };
    let mut marks = Vec::new();
    for clue in clues {
        match clue {
            Clue::Handle => marks.extend(serial_marks(handle)),
            Clue::DiskName => {
                let name = last_segment(handle);
                marks.extend(id_mark(name));
                marks.extend(id_mark(&format!("{name}_regional")));
            }
            Clue::TrailingUuid => marks.extend(trailing_uuid(handle)),
            Clue::Value(key) => marks.extend(value(key).into_iter().flat_map(serial_marks)),
            Clue::WwnSlot(key) => marks.extend(
                value(key)
                    .and_then(|path| path.rsplit_once("wwn-0x"))
                    .map(|(_, wwn)| format!("slot:wwn:{}", plain(wwn))),
            ),
            Clue::AzureLun(key) => marks.extend(value(key).map(|lun| format!("slot:azure:{lun}"))),
            Clue::XenDevice(key) => {
                marks.extend(value(key).map(|path| format!("slot:xen:{}", last_segment(path))));
            }
        }
    }
    marks.sort();
    marks.dedup();
    marks
}

/// The marks of a whole disk. A partition or map is reached through the disk under it.
pub fn disk_marks(disk: &Disk) -> Vec<String> {
    let Some(identity) = disk.identity.as_ref().filter(|_| disk.kind == "disk") else {
        return Vec::new();
    };
    let wwid = bare_wwid(&identity.wwid);
    let target = identity.target.rsplit([':', '/']).next().unwrap_or("");
    let mut marks: Vec<String> = [&identity.serial, wwid, target]
        .into_iter()
        .filter_map(id_mark)
        .collect();
    // On GCE every NVMe disk has the same serial, and only udev knows the name.
    let google = identity
        .links
        .iter()
        .filter_map(|l| l.strip_prefix("google-"));
    marks.extend(google.filter_map(id_mark));
    if !wwid.is_empty() {
        marks.push(format!("slot:wwn:{}", plain(wwid)));
    }
    match disk.transport() {
        Transport::Rbd | Transport::Nbd => marks.extend(trailing_uuid(target)),
        Transport::Xen => marks.push(format!("slot:xen:{}", disk.name)),
        Transport::Scsi
            if identity.vendor == "Msft" && on_azure_data_controller(&identity.device_path) =>
        {
            marks.extend(identity.lun.map(|lun| format!("slot:azure:{lun}")));
        }
        // Namespace 1 is the OS disk, and data disks count from 2.
        Transport::Nvme if identity.model.starts_with("MSFT NVMe Accelerator") => {
            let lun = identity.lun.and_then(|nsid| nsid.checked_sub(2));
            marks.extend(lun.map(|lun| format!("slot:azure:{lun}")));
        }
        _ => {}
    }
    marks
}

/// The one mark that belongs to this disk alone, by which to know it again after a reboot. NVMe
/// serials and iSCSI targets are often shared.
pub fn unique_mark(disk: &Disk) -> Option<String> {
    let identity = disk.identity.as_ref().filter(|_| disk.kind == "disk")?;
    match disk.transport() {
        Transport::Virtio => id_mark(&identity.serial),
        _ => id_mark(bare_wwid(&identity.wwid)),
    }
}

/// Whether a mark names a place that disks take turns in, and not a disk.
pub fn is_slot(mark: &str) -> bool {
    mark.starts_with("slot:")
}

/// A key that is equal for every spelling of one volume's handle.
pub fn handle_key(driver: &str, handle: &str) -> String {
    match driver {
        // A migrated volume has UNSPECIFIED for its project and zone.
        GCE => format!("{driver}^{}", last_segment(handle)),
        AZURE => format!("{driver}^{}", handle.to_ascii_lowercase()),
        _ => format!("{driver}^{handle}"),
    }
}

/// Whether a handle from the cloud means this volume. A vmdk's folder has both a name and a UUID,
/// so only the file's own name is compared.
pub fn same_disk(volume: &VolumeId, handle: &str) -> bool {
    disk_key(&volume.driver, &volume.handle) == disk_key(&volume.driver, handle)
}

/// Like [`handle_key`], but equal too for a vmdk however its folder is spelled, and for a Proxmox
/// volume as `REGION/ZONE/STORAGE/DISK` and as its VM knows it, `STORAGE:DISK`.
pub fn disk_key(driver: &str, handle: &str) -> String {
    if driver == PROXMOX {
        return match handle.splitn(4, '/').collect::<Vec<_>>()[..] {
            [region, _, storage, disk] if !region.contains(':') => {
                handle_key(driver, &format!("{storage}:{disk}"))
            }
            _ => handle_key(driver, handle),
        };
    }
    if driver != VSPHERE || !handle.starts_with('[') {
        return handle_key(driver, handle);
    }
    let file = handle.rsplit(['/', ']']).next().unwrap_or(handle).trim();
    format!("vmdk:{}", file.trim_end_matches(".vmdk"))
}

/// The driver profiles, and the flags that overrule them on which volumes die with their VM.
#[derive(Clone, Debug, Default)]
pub struct RiskList {
    /// The drivers in `--at-risk-drivers`.
    pub added: Vec<String>,
    /// The drivers in `--not-at-risk-drivers`.
    pub removed: Vec<String>,
    pub profiles: Profiles,
}

impl RiskList {
    /// What the volume's profile says. For risk, ask [`RiskList::dies_with_vm`].
    pub fn traits(&self, volume: &VolumeId) -> Traits {
        self.profiles.of(&volume.driver, &volume.handle)
    }

    /// Whether nothing but an assumption says that the volume outlives its VM: its CSI driver has
    /// no profile, and neither flag names it.
    pub fn is_assumed(&self, volume: &VolumeId) -> bool {
        let driver = &volume.driver;
        let flagged = self.added.contains(driver) || self.removed.contains(driver);
        is_csi(driver) && !flagged && !self.traits(volume).known
    }

    /// Whether a platform that knows this volume's driver would list it among a VM's disks.
    pub fn is_disk(&self, volume: &VolumeId) -> bool {
        !volume.handle.is_empty() && self.traits(volume).listed_by_cloud
    }

    /// `cloud_says` overrules a built-in profile, but not an operator who says that it dies.
    pub fn dies_with_vm(&self, volume: &VolumeId, cloud_says: Option<bool>) -> bool {
        let traits = self.traits(volume);
        let listed = !self.removed.contains(&volume.driver);
        let declared = self.added.contains(&volume.driver)
            || (traits.dies_with_vm && traits.risk_from_operator);
        (listed && declared) || cloud_says.unwrap_or(listed && traits.dies_with_vm)
    }
}

/// A serial as it is, and as virtio-blk cuts it with or without its punctuation.
pub fn serial_marks(serial: &str) -> impl Iterator<Item = String> + use<> {
    let cut = |text: &str| text.get(..VIRTIO_SERIAL_BYTES).and_then(id_mark);
    [id_mark(serial), cut(serial), cut(&plain(serial))]
        .into_iter()
        .flatten()
}

/// The OS disk, the resource disk and the DVD have LUNs too, on other VMBus devices. With no path
/// to go by, a needless match is the lesser evil.
fn on_azure_data_controller(path: &str) -> bool {
    path.is_empty()
        || ["f8b3781b", "f8b3781c", "f8b3781d"]
            .iter()
            .any(|id| path.contains(id))
}

fn trailing_uuid(text: &str) -> Option<String> {
    let text = plain(text);
    id_mark(&text[text.len().checked_sub(UUID_CHARS)?..])
}

fn id_mark(text: &str) -> Option<String> {
    let text = plain(text);
    (!text.is_empty()).then(|| format!("id:{text}"))
}

fn bare_wwid(wwid: &str) -> &str {
    (["naa.", "eui.", "uuid."].iter())
        .find_map(|prefix| wwid.strip_prefix(prefix))
        .unwrap_or(wwid)
}

fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Platforms disagree on case, dashes and padding.
fn plain(text: &str) -> String {
    (text.chars().filter(char::is_ascii_alphanumeric))
        .map(|c| c.to_ascii_lowercase())
        .take(128)
        .collect()
}

pub fn is_csi(driver: &str) -> bool {
    !driver.is_empty() && !driver.starts_with("kubernetes.io/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(driver: &str, handle: &str) -> VolumeId {
        VolumeId {
            driver: driver.into(),
            handle: handle.into(),
            ..VolumeId::default()
        }
    }

    #[test]
    fn a_handle_from_the_cloud_means_a_volume_only_in_that_platforms_spellings() {
        for (driver, own, clouds, expected) in [
            (EBS, "vol-1", "vol-1", true),
            (EBS, "vol-1", "vol-2", false),
            (AZURE, "/RG/disks/d", "/rg/disks/d", true),
            (VSPHERE, "[ds] kubevols/a", "[ds] 5f1c/a.vmdk", true),
            (VSPHERE, "file:x/a", "file:y/a", false),
            ("example.com", "[ds] x/a", "[ds] y/a", false),
            (PROXMOX, "region/zone/nfs/a/b/c/d", "nfs:a/b/c/d", true),
            (PROXMOX, "region/zone/c/d", "nfs:a/b/c/d", false),
        ] {
            assert_eq!(
                same_disk(&volume(driver, own), clouds),
                expected,
                "{own} {clouds}"
            );
        }
    }

    #[test]
    fn safety_is_assumed_only_of_a_csi_driver_that_no_profile_or_flag_names() {
        let risks = RiskList {
            added: vec!["dies.example.com".into()],
            removed: vec!["lives.example.com".into()],
            ..RiskList::default()
        };
        for (driver, expected) in [
            ("example.com", true),
            ("dies.example.com", false),
            ("lives.example.com", false),
            (EBS, false),
            ("kubernetes.io/rbd", false),
            ("", false),
        ] {
            assert_eq!(risks.is_assumed(&volume(driver, "h")), expected, "{driver}");
        }
    }
}
