//! Telling the copies of the host's mounts, which other namespaces have, from mounts of their own.

use std::{
    collections::{HashMap, HashSet},
    iter,
    path::{Path, PathBuf},
};

use super::{HostMount, Mount, Number};

/// Every site ends in at least this many steps of its own, under whatever root it is seen.
const SITE_STEPS: usize = 4;

/// Some of the host's mounts, by filesystem and by the directory of it that is mounted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mirrors(HashMap<Number, HashMap<PathBuf, Places>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Places {
    /// A copy's mount point ends in one of these.
    endings: HashSet<PathBuf>,
    seats: HashSet<(Number, PathBuf)>,
}

impl Mirrors {
    pub fn new<'a>(originals: impl Iterator<Item = &'a HostMount>) -> Self {
        let mut mirrors = Self::default();
        for HostMount { mount, role, .. } in originals {
            let roots = mirrors.0.entry(mount.number).or_default();
            let places = roots.entry(mount.root.clone()).or_default();
            let steps = mount.point.iter().count();
            let skipped = role.site().map_or(1, |_| steps.saturating_sub(SITE_STEPS));
            let ending = mount.point.iter().skip(skipped).collect();
            places.endings.insert(ending);
            places.seats.extend(mount.seat.clone());
        }
        mirrors
    }

    /// Whether a mount is one of the originals, or a copy of one that goes when that does.
    pub fn contains(&self, mount: &Mount) -> bool {
        let roots = self.0.get(&mount.number);
        let Some(places) = roots.and_then(|roots| roots.get(&mount.root)) else {
            return false;
        };
        endings(&mount.point).any(|ending| places.endings.contains(ending))
            || (mount.seat.as_ref()).is_some_and(|seat| places.seats.contains(seat))
    }
}

/// `a/b`, `b` and the empty path, for `/a/b`.
fn endings(path: &Path) -> impl Iterator<Item = &Path> {
    let mut steps = path.iter();
    iter::from_fn(move || steps.next().map(|_| steps.as_path()))
}
