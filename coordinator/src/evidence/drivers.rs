//! What is known about particular CSI drivers: how their disks show in a guest, and whether
//! deleting the VM destroys them.
//!
//! A volume and a disk each yield *marks*, and they match when they share one. Marks are plain
//! strings so that they can be indexed and stored.

use unmoor_proto::v1::{Disk, Transport};

use crate::verdict::VolumeId;

pub const VSPHERE: &str = "csi.vsphere.vmware.com";
pub const EBS: &str = "ebs.csi.aws.com";
pub const CINDER: &str = "cinder.csi.openstack.org";
pub const AZURE: &str = "disk.csi.azure.com";
pub const GCE: &str = "pd.csi.storage.gke.io";
pub const ELF: &str = "com.smartx.elf-csi-driver";
const CLOUDSTACK: &str = "csi.cloudstack.apache.org";

/// virtio-blk cuts a serial to this many bytes.
const VIRTIO_SERIAL_BYTES: usize = 20;
/// A shorter handle of an unknown driver could equal some serial by chance.
const MIN_DISTINCTIVE_CHARS: usize = 16;

const UUID_CHARS: usize = 32;

/// Where a driver's volumes keep something that the guest can see. A key names a value in the
/// VolumeAttachment's metadata or the PV's attributes; no other value of theirs is ever read,
/// since some drivers put credentials there.
#[derive(Clone, Copy)]
enum Clue {
    Handle,
    /// The handle's last path segment, also with `_regional` appended.
    DiskName,
    /// The UUID that the handle ends in.
    TrailingUuid,
    Value(&'static str),
    /// The WWN at the end of a `/dev/disk/by-id/wwn-0x…` path, which names a slot.
    WwnSlot(&'static str),
    AzureLun(&'static str),
    XenDevice(&'static str),
}

/// Matched by suffix, because some drivers are deployed under a prefix.
const DRIVERS: &[(&str, &[Clue])] = &[
    (VSPHERE, &[Clue::Value("diskUUID")]),
    (EBS, &[Clue::Handle, Clue::XenDevice("devicePath")]),
    (CINDER, &[Clue::Handle]),
    (AZURE, &[Clue::AzureLun("LUN")]),
    (GCE, &[Clue::DiskName]),
    (CLOUDSTACK, &[Clue::Handle]),
    (
        "csi.trident.netapp.io",
        &[
            Clue::Value("iscsiLunSerial"),
            Clue::Value("fcpLunSerial"),
            Clue::Value("nvmeNamespaceUUID"),
        ],
    ),
    ("rbd.csi.ceph.com", &[Clue::TrailingUuid]),
    ("driver.longhorn.io", &[Clue::Handle]),
    ("csi.hetzner.cloud", &[Clue::Handle]),
    (
        "dobs.csi.digitalocean.com",
        &[Clue::Value("dobs.csi.digitalocean.com/volume-name")],
    ),
    ("csi.kubevirt.io", &[Clue::Value("serial")]),
    ("csi.proxmox.sinextra.dev", &[Clue::WwnSlot("DevicePath")]),
];

/// The marks of a volume. `value` looks a key up in its attachment metadata or attributes.
pub fn volume_marks<'a>(
    driver: &str,
    handle: &str,
    value: impl Fn(&str) -> Option<&'a str>,
) -> Vec<String> {
    let Some((_, clues)) = DRIVERS.iter().find(|(name, _)| driver.ends_with(name)) else {
        let distinctive = plain(handle).len() >= MIN_DISTINCTIVE_CHARS;
        return id_mark(handle)
            .filter(|_| distinctive)
            .into_iter()
            .collect();
    };
    let mut marks = Vec::new();
    for clue in *clues {
        match *clue {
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

/// Like [`handle_key`], but equal too for a vmdk however its folder is spelled.
pub fn disk_key(driver: &str, handle: &str) -> String {
    if driver != VSPHERE || !handle.starts_with('[') {
        return handle_key(driver, handle);
    }
    let file = handle.rsplit(['/', ']']).next().unwrap_or(handle).trim();
    format!("vmdk:{}", file.trim_end_matches(".vmdk"))
}

/// Whether a platform that knows this volume's driver would list it among a VM's disks.
pub fn is_disk(volume: &VolumeId) -> bool {
    let not_attached = ["file:", "local-ebs://"];
    !volume.handle.is_empty() && !not_attached.iter().any(|p| volume.handle.starts_with(p))
}

/// Which volumes are destroyed with their VM.
#[derive(Clone, Debug, Default)]
pub struct RiskList {
    /// Drivers that the operator added to the built-in list.
    pub added: Vec<String>,
    /// Drivers that the operator took off it.
    pub removed: Vec<String>,
}

impl RiskList {
    /// `cloud_says` overrules the built-in list, but not a driver that the operator added.
    pub fn dies_with_vm(&self, volume: &VolumeId, cloud_says: Option<bool>) -> bool {
        let built_in = match volume.driver.as_str() {
            VSPHERE => volume.handle.to_ascii_lowercase().contains(".vmdk") || is_path(volume),
            CLOUDSTACK | ELF => true,
            _ => false,
        };
        let listed = !self.removed.contains(&volume.driver);
        (listed && self.added.contains(&volume.driver)) || cloud_says.unwrap_or(listed && built_in)
    }
}

/// An in-tree vSphere volume may leave the extension off its `[datastore] path`.
fn is_path(volume: &VolumeId) -> bool {
    volume.handle.starts_with('[')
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
