//! The signs that a filesystem is alive, whether or not any mount table shows it.

use std::{collections::BTreeMap, path::PathBuf};

use super::{
    Number, Reader,
    reader::{inode, names},
};

/// Filesystems with a directory for each device under `/sys/fs`, and something found only there.
const PER_DEVICE: [(&str, &str); 3] = [
    ("ext4", "errors_count"),
    ("xfs", "log"),
    ("f2fs", "gc_idle"),
];

/// Whether the kernel shows when a filesystem of this type has really gone.
pub fn gives_signal(filesystem: &str) -> bool {
    let family = filesystem.split('.').next().unwrap_or_default();
    matches!(family, "btrfs" | "nfs" | "nfs4" | "fuse")
        || PER_DEVICE.iter().any(|(name, _)| *name == family)
}

/// An entry under `/sys/fs` that may be a live filesystem's.
pub struct Superblock {
    pub device: String,
    pub filesystem: &'static str,
    pub btrfs_id: Option<String>,
    /// Exists for as long as the filesystem does, and not under entries such as `features`.
    pub proof: PathBuf,
}

pub fn superblocks(reader: &mut Reader) -> Vec<Superblock> {
    let root = reader.roots.sys.join("fs");
    let mut found = Vec::new();
    let types = reader.required(&root, names).unwrap_or_default();
    let mut entries = |path: &PathBuf| reader.present(path, names).unwrap_or_default();
    for (filesystem, mark) in PER_DEVICE {
        if types.iter().any(|name| name == filesystem) {
            let directory = root.join(filesystem);
            found.extend(entries(&directory).into_iter().map(|device| Superblock {
                proof: directory.join(&device).join(mark),
                device,
                filesystem,
                btrfs_id: None,
            }));
        }
    }
    for id in entries(&root.join("btrfs")) {
        let directory = root.join("btrfs").join(&id).join("devices");
        found.extend(entries(&directory).into_iter().map(|device| Superblock {
            proof: directory.join(&device),
            device,
            filesystem: "btrfs",
            btrfs_id: Some(id.clone()),
        }));
    }
    found
}

/// Live NFS and FUSE filesystems, each with a generation that tells it from an earlier one.
pub fn remote(reader: &mut Reader) -> BTreeMap<Number, u64> {
    let class = reader.roots.sys.join("class/bdi");
    let entries = reader.required(&class, names).unwrap_or_default();
    let live = entries.into_iter().filter_map(|name| {
        let number = Number::parse(&name, 10).filter(|number| number.is_anonymous())?;
        Some((number, reader.present(&class.join(name), inode)?))
    });
    live.collect()
}
