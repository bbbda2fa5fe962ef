//! Whether a mapped file's mount is still in a table. A memory map does not show its mount. But the
//! path of a file whose mount is detached starts at that mount's root, and so leads through no mount
//! point of its filesystem.

use std::{collections::HashSet, hash::BuildHasher, path::Path};

use super::Landmarks;
use crate::kernel::Number;

/// The mount that a file was opened through.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Through {
    Mount(u64),
    Unknown,
    /// Its ID does not show, but it is in no table.
    Detached,
}

/// The mount points in namespaces other than the host's. There can be many, so these are hashes.
#[derive(Default)]
pub struct Points(HashSet<u64>);

impl Points {
    pub fn add(&mut self, namespace: u64, number: Number, point: &Path) {
        self.0.insert(self.hash(namespace, number, point));
    }

    /// It matters, and is known, only where some volume is a directory.
    pub fn mount_of(
        &self,
        marks: &Landmarks,
        namespace: u64,
        number: Number,
        file: &Path,
    ) -> Through {
        let is_point = |path: &Path| {
            self.0.contains(&self.hash(namespace, number, path))
                || marks.points.contains(&(number, path.into()))
        };
        if marks.paths.is_empty() || file.ancestors().any(is_point) {
            Through::Unknown
        } else {
            Through::Detached
        }
    }

    fn hash(&self, namespace: u64, number: Number, path: &Path) -> u64 {
        self.0.hasher().hash_one((namespace, number, path))
    }
}
