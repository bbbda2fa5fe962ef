//! `/proc/PID/mountinfo`, parsed as bytes.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Number, escape, text, unescape};

/// The most mounts read from one namespace: the kernel's default for `fs.mount-max`.
pub const MAX_MOUNTS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub id: u64,
    #[serde(skip)]
    pub parent: u64,
    /// Names the filesystem. For btrfs, readers replace it with the number of its device.
    pub number: Number,
    /// The directory or file of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: String,
    pub source: PathBuf,
    /// The filesystem has shut down, and says so among its options.
    pub shut_down: bool,
    /// An overlay's layers, as far as they lie in a volume plugin's directory.
    pub layers: Vec<PathBuf>,
    /// The directory that it covers, as a filesystem and a path in that. Unlike `point`, this is
    /// the same in every copy that a recursive bind makes. Set by [`add_seats`].
    pub seat: Option<(Number, PathBuf)>,
}

impl Mount {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let parent = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let number = Number::parse(str::from_utf8(fields.next()?).ok()?, 10)?;
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        fields.find(|field| *field == b"-")?;
        let filesystem = escape(fields.next()?);
        let source = unescape(fields.next()?);
        let options = fields.next()?;
        let layers = if filesystem == "overlay" {
            volume_layers(options)
        } else {
            Vec::new()
        };
        Some(Self {
            id,
            parent,
            number,
            root,
            point,
            filesystem,
            source,
            shut_down: options
                .split(|&byte| byte == b',')
                .any(|o| o == b"shutdown"),
            layers,
            seat: None,
        })
    }

    /// What is mounted, and where.
    pub fn place(&self) -> (Number, &Path, &Path) {
        (self.number, &self.root, &self.point)
    }

    /// The part of the filesystem that is mounted. NFS shows it in the source, after the server.
    pub fn subtree(&self) -> String {
        if self.filesystem.starts_with("nfs") {
            let source = text(&self.source);
            let path = source.find(":/").map(|colon| &source[colon + 1..]);
            path.unwrap_or("/").to_owned()
        } else {
            text(&self.root)
        }
    }

    /// The device node that this would be a bind of, and whether that node has been deleted.
    pub fn bound_node(&self) -> Option<(PathBuf, bool)> {
        if self.filesystem != "devtmpfs" && self.filesystem != "tmpfs" {
            return None;
        }
        let root = self.root.as_os_str().as_bytes();
        let deleted = root.strip_suffix(b"//deleted");
        let name = deleted.unwrap_or(root).strip_prefix(b"/")?;
        (!name.is_empty()).then(|| (Path::new("/dev").join(escape(name)), deleted.is_some()))
    }

    /// The namespace that this mount keeps alive, if it is a bind of one.
    pub fn kept_namespace(&self) -> Option<u64> {
        namespace_id(&self.root).filter(|_| self.filesystem == "nsfs")
    }
}

/// Gives each `wanted` mount its seat, if the table shows its parent.
pub fn add_seats(table: &mut [Mount], wanted: impl Fn(&Mount) -> bool) {
    let by_id: HashMap<_, _> = table.iter().map(|mount| mount.id).zip(0..).collect();
    for index in 0..table.len() {
        let mount = &table[index];
        let parent = by_id.get(&mount.parent).filter(|_| wanted(mount));
        let seat = parent.and_then(|&parent: &usize| {
            let parent = &table[parent];
            let rest = mount.point.strip_prefix(&parent.point).ok()?;
            Some((parent.number, parent.root.join(rest)))
        });
        table[index].seat = seat;
    }
}

/// The number in `mnt:[4026531841]`.
pub fn namespace_id(link: &Path) -> Option<u64> {
    let digits = link.to_str()?.strip_prefix("mnt:[")?.strip_suffix(']')?;
    digits.parse().ok()
}

fn volume_layers(options: &[u8]) -> Vec<PathBuf> {
    let pieces = options.split(|byte| b",:=".contains(byte));
    pieces
        .filter(|piece| piece.windows(14).any(|part| part == b"/kubernetes.io"))
        .map(unescape)
        .collect()
}

/// Calls `each` for every mount, and tells whether the table was within the limit.
pub fn read(file: File, mut each: impl FnMut(Mount)) -> io::Result<bool> {
    let mut table = BufReader::with_capacity(16 * 1024, file);
    let mut line = Vec::new();
    for _ in 0..MAX_MOUNTS {
        line.clear();
        if table.read_until(b'\n', &mut line)? == 0 {
            return Ok(true);
        }
        let mount = line.strip_suffix(b"\n").and_then(Mount::parse);
        each(mount.ok_or_else(|| {
            let shown = escape(&line[..line.len().min(120)]);
            io::Error::other(format!("malformed line `{}`", shown.trim_end()))
        })?);
    }
    Ok(table.fill_buf()?.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::testing::{mangle, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_in_any_path_read_back(
            root in vec(1..=255_u8, 1..40),
            point in vec(1..=255_u8, 1..40),
            source in vec(1..=255_u8, 0..40),
            tags in 0..4_usize,
        ) {
            let line = [
                b"36 35 98:7 ", &mangle(&root)[..], b" ", &mangle(&point), b" rw ",
                &b"shared:1 ".repeat(tags), b"- ext4 ", &mangle(&source), b" rw",
            ];
            let mount = Mount::parse(&line.concat()).unwrap();
            prop_assert_eq!((mount.id, mount.number), (36, Number(98, 7)));
            prop_assert_eq!(mount.root.as_os_str().as_bytes(), root);
            prop_assert_eq!(mount.point.as_os_str().as_bytes(), point);
            prop_assert_eq!(mount.source.as_os_str().as_bytes(), source);
            prop_assert_eq!(mount.filesystem, "ext4");
        }

        #[test]
        fn a_line_cut_before_its_last_field_is_refused(cut in 0..44_usize) {
            let line = b"36 35 98:0 / /mnt rw master:1 - ext4 /dev/sda rw";
            prop_assert_eq!(Mount::parse(&line[..cut]), None);
        }
    }

    #[test]
    fn nfs_subtrees_come_from_the_source() {
        let mount = Mount::parse(b"1 2 0:24 / /m rw - nfs4 [fd00::1]:/export/a rw").unwrap();
        assert_eq!(mount.subtree(), "/export/a");
    }
}
