//! What a walk is asked, and what it answers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use unmoor_proto::v1::{HoldKind, Holder};

use crate::{
    kernel::{Instance, Mirrors, Mount, Namespace, Number, wire},
    kubelet::Site,
};

/// The most holders of one kind that are listed for a disk or volume.
pub const MAX_OF_A_KIND: usize = 8;

/// What to look for. While it stays equal, an earlier walk's findings may be reused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Block devices, and filesystems that have none.
    pub numbers: BTreeSet<Number>,
    pub nodes: BTreeMap<PathBuf, Number>,
    /// The UUID of each btrfs filesystem, with its device.
    pub btrfs: BTreeSet<(String, Number)>,
    /// The devices meant, each with whether a filesystem is known on it.
    pub instances: BTreeSet<(Instance, bool)>,
    /// FUSE filesystems, with their generations, of which only a walk can find the server.
    pub fuse: BTreeSet<(Number, u64)>,
    pub host: Vec<Namespace>,
    pub landmarks: Landmarks,
    /// A filesystem is astray, so namespaces with no process are worth entering.
    pub leak: bool,
    /// Some state rests on the findings, and not only the naming of a culprit.
    pub decisive: bool,
}

/// All that can make one mount count where another does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Landmarks {
    /// The host's mounts of the wanted filesystems.
    pub mirrors: Mirrors,
    pub mounts: BTreeMap<u64, Number>,
    /// Where those mounts are, if some volume is a directory.
    pub points: HashSet<(Number, PathBuf)>,
    /// The directories that are volumes.
    pub paths: HashSet<PathBuf>,
    /// The names of those volumes' sites.
    pub keys: HashSet<String>,
    /// Each pod with a volume on those filesystems, and the directory that it was given.
    pub pods: HashSet<(String, Number, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sighting {
    /// The filesystem or device that is held. Unset for an overlay, whose layers tell.
    pub number: Number,
    #[serde(with = "wire::Holder")]
    pub holder: Holder,
    pub mount: Option<Box<Mount>>,
    /// For a file or directory, the ID of the mount that it was opened through, where that shows.
    pub via: Option<u64>,
    /// No mount table has that mount, as after a lazy unmount.
    pub detached: bool,
}

/// A process that has `/dev/fuse` open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FuseServer {
    pub pid: u32,
    /// The filesystem that it serves, where the kernel tells.
    pub serves: Option<Number>,
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub sightings: Vec<Sighting>,
    /// Listed only if the demand had FUSE filesystems.
    pub fuse_servers: BTreeSet<FuseServer>,
    /// What keeps alive each namespace that has no process and could not be entered.
    pub unexamined: Vec<Holder>,
    pub problems: Vec<String>,
}

/// Sightings that are alike in these ways hold the same volumes for the same reason.
#[derive(Default, PartialEq, Eq, Hash)]
struct Class {
    number: Number,
    kind: i32,
    is_in_pod: bool,
    /// For a handle.
    via: Option<u64>,
    /// For a handle whose mount does not show.
    namespace: u64,
    is_detached: bool,
    filesystem: String,
    is_mirror: bool,
    path: PathBuf,
    keys: Vec<String>,
    pod: String,
}

/// Keeps the first few sightings of each class, so that a storm of mounts costs no memory.
#[derive(Default)]
pub struct Quota(HashMap<Class, usize>);

impl Quota {
    pub fn admits_mount(&mut self, marks: &Landmarks, holder: &Holder, mount: &Mount) -> bool {
        let mut class = Class {
            kind: holder.kind,
            is_in_pod: !holder.pod_uid.is_empty(),
            ..Class::default()
        };
        if holder.kind() == HoldKind::Overlay {
            let sites = mount.layers.iter().filter_map(|layer| Site::of(layer));
            class.keys = sites.map(|site| site.key).collect();
            return self.admits(class);
        }
        (class.number, class.is_mirror) = (mount.number, marks.mirrors.contains(mount));
        class.filesystem.clone_from(&mount.filesystem);
        if holder.kind() == HoldKind::DeviceBind {
            class.path.clone_from(&mount.root);
        } else if !marks.paths.is_empty() {
            let subtree = mount.subtree();
            let mut above = Path::new(&subtree).ancestors();
            class.path = (above.find(|path| marks.paths.contains(*path)))
                .unwrap_or(Path::new(""))
                .into();
            if class.is_mirror {
                return self.admits(class);
            }
            let key = Site::of(&mount.point).map(|site| site.key);
            class.keys = Vec::from_iter(key.filter(|key| marks.keys.contains(key)));
            let given = (holder.pod_uid.clone(), mount.number, subtree);
            if marks.pods.contains(&given) {
                class.pod = given.0;
            }
        }
        self.admits(class)
    }

    pub fn admits_handle(&mut self, sighting: &Sighting, namespace: u64) -> bool {
        let is_raw = sighting.holder.kind() == HoldKind::OpenDevice;
        self.admits(Class {
            number: sighting.number,
            kind: sighting.holder.kind,
            is_in_pod: !sighting.holder.pod_uid.is_empty(),
            via: sighting.via,
            is_detached: sighting.detached,
            namespace: if is_raw || sighting.via.is_some() {
                0
            } else {
                namespace
            },
            ..Class::default()
        })
    }

    fn admits(&mut self, class: Class) -> bool {
        let count = self.0.entry(class).or_default();
        *count += 1;
        *count <= MAX_OF_A_KIND
    }
}
