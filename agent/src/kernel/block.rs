//! Block devices, read from `/sys/class/block`.

use std::{
    collections::HashMap,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use unmoor_proto::v1::Transport;

use super::{Backlog, Device, Devices, Health, Kind, Number, Reader, identity, text};
use crate::reader::{inode, line, link, names, page};

/// The most block devices, partitions and maps included, that one scan reads.
const MAX_DISKS: usize = 4096;

/// Reads all devices, and tells whether they were within the limit. `known` is the last reading.
/// Those of `standing` are not read again, unless another device has taken the name.
pub fn read(
    reader: &mut Reader,
    known: &Devices,
    standing: &mut HashMap<&str, &Device>,
) -> (Devices, bool) {
    let class = reader.roots.sys.join("class/block");
    let mut devices = Devices::default();
    let mut count = 0;
    // Sorted names put each disk ahead of its partitions.
    for name in reader.required(&class, names).unwrap_or_default() {
        let directory = class.join(&name);
        let before = standing.get(&*name);
        let device = before.and_then(|before| recall(reader, &directory, before));
        let device = device.or_else(|| {
            standing.remove(&*name);
            read_one(reader, &directory, name, &devices, known)
        });
        if let Some(device) = device {
            if count == MAX_DISKS {
                return (devices, false);
            }
            count += 1;
            devices.insert(device);
        }
    }
    (devices, true)
}

/// The earlier reading, if it is of the same device, without what the rest of a scan adds.
fn recall(reader: &mut Reader, directory: &Path, before: &Device) -> Option<Device> {
    if before.sequence == 0 || sequence(reader, directory) != before.sequence {
        return None;
    }
    let mut device = before.clone();
    device.identity.links.clear();
    device.backing = None;
    // The path changes when its mount moves or goes.
    if device.kind == Kind::Loop {
        device.backing_file = Some(backing_file(reader, directory)?);
    }
    Some(device)
}

/// The disk sequence number, or 0 before Linux 5.15.
fn sequence(reader: &Reader, directory: &Path) -> u64 {
    reader.attribute(directory, "diskseq").parse().unwrap_or(0)
}

fn read_one(
    reader: &mut Reader,
    directory: &Path,
    name: String,
    earlier: &Devices,
    known: &Devices,
) -> Option<Device> {
    let sectors = number(reader, &directory.join("size"), |text| {
        text.parse::<u64>().ok()
    })?;
    if sectors == 0 && (name.starts_with("loop") || name.starts_with("nbd")) {
        return None;
    }
    let place = reader.present(directory, link)?;
    let mut device = Device {
        // The paths behind an NVMe multipath disk have no number, and so are left out.
        number: number(reader, &directory.join("dev"), |text| {
            Number::parse(text, 10)
        })?,
        size_bytes: sectors.saturating_mul(512),
        name,
        ..Device::default()
    };
    let above = text(place.parent()?.file_name()?);
    if let Some(disk) = earlier.get(&above) {
        device.kind = Kind::Partition;
        (device.sequence, device.generation) = (disk.sequence, disk.generation);
        device.transport = disk.transport;
        device.parents = vec![above];
        return Some(device);
    }

    let is_loop = device.name.starts_with("loop");
    device.sequence = sequence(reader, directory);
    device.generation = match device.sequence {
        // A loop device keeps its own directory when it is bound anew, but not this one.
        0 => reader.present(&directory.join(if is_loop { "loop" } else { "dev" }), inode)?,
        sequence => sequence,
    };
    if is_loop {
        (device.kind, device.transport) = (Kind::Loop, Transport::Virtual);
        device.backing_file = Some(backing_file(reader, directory)?);
        return Some(device);
    }
    device.parents = reader
        .present(&directory.join("slaves"), names)
        .unwrap_or_default();
    let before = known.get(&device.name);
    let before = before.filter(|before| before.generation == device.generation);
    identity::describe(reader, directory, &place, before, &mut device);
    if !device.parents.is_empty() && device.backlog == Backlog::None {
        device.backlog = backlog(reader, directory, &device);
    }
    if device.kind.is_map() && device.parents.is_empty() {
        device.health = Health::Dead("the map has no backing device".into());
    }
    Some(device)
}

fn backlog(reader: &Reader, directory: &Path, device: &Device) -> Backlog {
    let says = |name, value| reader.attribute(directory, name) == value;
    if (device.kind == Kind::Md && says("md/array_state", "write-pending"))
        || (device.name.starts_with("bcache") && says("bcache/state", "dirty"))
    {
        return Backlog::Held;
    }
    let reads_and_writes = reader.attribute(directory, "inflight");
    match reads_and_writes.split_whitespace().nth(1) {
        None | Some("0") => Backlog::None,
        Some(_) => Backlog::InFlight,
    }
}

fn number<T>(reader: &mut Reader, path: &Path, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    reader.present(path, |path| {
        parse(&line(path)?).ok_or_else(|| std::io::Error::other("not a number"))
    })
}

fn backing_file(reader: &mut Reader, directory: &Path) -> Option<PathBuf> {
    let mut path = reader.present(&directory.join("loop/backing_file"), page)?;
    path.pop_if(|byte| *byte == b'\n');
    if let Some(kept) = path.strip_suffix(b" (deleted)") {
        path.truncate(kept.len());
    }
    Some(OsString::from_vec(path).into())
}

/// Adds udev's names, which carry identities that sysfs does not show.
pub fn add_links(reader: &Reader, devices: &mut Devices) {
    let by_id = reader.roots.inside(1, Path::new("/dev/disk/by-id"));
    for name in reader.optional(&by_id, names).unwrap_or_default() {
        let target = reader.optional(&by_id.join(&name), link);
        let target = target.as_deref().and_then(Path::file_name).map(text);
        let device = target.and_then(|target| devices.get_mut(&target));
        if let Some(device) = device.filter(|device| device.kind == Kind::Disk) {
            device.identity.links.push(name);
        }
    }
}
