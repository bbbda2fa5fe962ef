//! What kubelet's directories say about a mount.

pub mod cgroup;
mod layout;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub use layout::{CSI, LAYOUT_WORDS, LOCAL, Purpose, Site, is_in_folders};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::reader::{Reader, failure};

/// As much of a volume's name as is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub driver: String,
    pub handle: String,
    pub persistent_volume: String,
}

impl Name {
    /// Its PersistentVolume and then its handle, as far as they are known.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        let ids = [&self.persistent_volume, &self.handle].into_iter();
        ids.filter(|id| !id.is_empty())
    }

    /// Whether nothing known tells the two apart.
    pub fn fits(&self, other: &Self) -> bool {
        let fit = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
        fit(&self.handle, &other.handle)
            && fit(&self.persistent_volume, &other.persistent_volume)
            && (fit(&self.driver, &other.driver) || self.driver == CSI || other.driver == CSI)
    }

    /// Whether the two are known to name one volume.
    pub fn matches(&self, other: &Self) -> bool {
        let same = |a: &str, b: &str| !a.is_empty() && a == b;
        (same(&self.handle, &other.handle) && self.driver == other.driver)
            || (same(&self.persistent_volume, &other.persistent_volume) && self.fits(other))
    }

    /// Whether a folder of this path has the volume's name, as a driver's own mount point has. A
    /// name of one word, such as `data`, could be there by chance.
    pub fn is_in(&self, path: &Path) -> bool {
        let names = self.ids();
        let mut names = names.filter(|name| name.contains(|c: char| c.is_ascii_punctuation()));
        names.any(|name| path.iter().any(|step| step == name.as_str()))
    }

    /// The other plugins' names have a slash, which a CSI driver's cannot.
    pub fn is_csi(&self) -> bool {
        self.driver == CSI || !self.driver.contains('/')
    }

    pub fn complete_from(&mut self, other: &Self) {
        if self.driver.is_empty() || (self.driver == CSI && !other.driver.is_empty()) {
            self.driver.clone_from(&other.driver);
        }
        if self.handle.is_empty() {
            self.handle.clone_from(&other.handle);
        }
        if self.persistent_volume.is_empty() {
            self.persistent_volume.clone_from(&other.persistent_volume);
        }
    }
}

/// A mount's claim to be a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub site: Site,
    pub name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Outside kubelet's folders.
    #[default]
    Host,
    /// Inside them, but no volume's: a driver's own mount, a Secret, or a mount nested in a volume.
    Kubelet,
    /// A CSI volume that lives and dies with its pod, and so never counts.
    Inline(Box<Site>),
    Volume(Box<Claim>),
}

/// What matters of `vol_data.json`. All is empty if it is missing or half-written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub driver_name: String,
    pub volume_handle: String,
    pub volume_lifecycle_mode: String,
}

impl Metadata {
    /// Reads the file at `path`, as process `pid` sees it.
    pub fn read(reader: &Reader, pid: u32, path: &Path, warnings: &mut Vec<String>) -> Self {
        let inside = reader.roots.inside(pid, path);
        reader.progress.begin(&inside);
        read_metadata(&inside).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warnings.push(failure(path, &error));
            }
            Self::default()
        })
    }

    pub fn is_inline(&self) -> bool {
        self.volume_lifecycle_mode == "Ephemeral"
    }
}

impl Role {
    /// What a mount at this site is. A volume whose metadata is lost is still a volume.
    pub fn at(site: Site, data: &Metadata) -> Self {
        if site.is_transient() {
            return Self::Kubelet;
        }
        if data.is_inline() {
            return Self::Inline(Box::new(site));
        }
        let mut name = Name {
            driver: data.driver_name.clone(),
            handle: data.volume_handle.clone(),
            persistent_volume: String::new(),
        };
        if name.driver.is_empty() {
            name.driver.clone_from(&site.driver);
        }
        if site.is_named {
            name.persistent_volume.clone_from(&site.key);
        } else if site.metadata.is_none() {
            name.handle.clone_from(&site.key);
        }
        Self::Volume(Box::new(Claim { site, name }))
    }

    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Host | Self::Kubelet => None,
            Self::Inline(site) => Some(site),
            Self::Volume(claim) => Some(&claim.site),
        }
    }
}

fn read_metadata(path: &Path) -> io::Result<Metadata> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut bytes = Vec::with_capacity(1024);
    file.take(16 * 1024).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::reader::{Progress, Roots};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn metadata_is_believed_only_when_whole(handle: String, cut: Option<prop::sample::Index>) {
            let proc = tempfile::tempdir().unwrap();
            let roots = Roots { proc: proc.path().into(), ..Roots::default() };
            let point = Path::new("/k/pods/u/volumes/kubernetes.io~csi/pv/mount");
            let json = serde_json::json!({ "driverName": "d", "volumeHandle": handle, "new": [1] });
            let mut bytes = json.to_string().into_bytes();
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            let inside = roots.inside(1, point);
            fs::create_dir_all(&inside).unwrap();
            fs::write(inside.with_file_name("vol_data.json"), bytes).unwrap();

            let mut warnings = Vec::new();
            let reader = Reader::new(roots, Progress::default());
            let site = Site::of(point).unwrap();
            let data = Metadata::read(&reader, 1, site.metadata.as_ref().unwrap(), &mut warnings);
            let Role::Volume(claim) = Role::at(site, &data) else {
                panic!("it is a volume whatever its metadata");
            };
            let expected = if cut.is_some() { (CSI, "", 1) } else { ("d", &*handle, 0) };
            prop_assert_eq!((&*claim.name.driver, &*claim.name.handle, warnings.len()), expected);
            prop_assert_eq!(claim.name.persistent_volume, "pv");
        }
    }
}
