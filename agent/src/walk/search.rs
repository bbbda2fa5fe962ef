//! One walk over the processes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use procfs::process::{Process, StatFlags};
use unmoor_proto::v1::{HoldKind, Holder};

use super::{
    Demand, Findings, Quota, Sighting,
    points::{Points, Through},
};
use crate::{
    kernel::{Number, Reader, host::pids, text},
    kubelet::cgroup::Container,
};

pub struct Search<'a> {
    pub reader: Reader,
    pub demand: &'a Demand,
    pub findings: Findings,
    /// The namespaces read so far, each with the roots from which it was seen.
    pub views: BTreeSet<(u64, PathBuf)>,
    pub mount_ids: HashSet<u64>,
    /// The wanted filesystems that each namespace has a mount of.
    pub mounted: HashSet<(u64, Number)>,
    pub points: Points,
    /// The root of the task whose table is being read, as a path in its namespace.
    pub root: PathBuf,
    pub quota: Quota,
    /// Namespaces that a descriptor or a bind mount keeps: how to open each, and what keeps it.
    pub kept: BTreeMap<u64, (PathBuf, Holder)>,
    /// Which wanted btrfs filesystem, if any, each subvolume's number belongs to.
    pub subvolumes: HashMap<Number, Option<Number>>,
    /// The filesystem that namespace descriptors are on.
    pub nsfs: Option<Number>,
    /// The namespace of the task that is being read.
    pub namespace: u64,
    /// What the current process has been noted for.
    handles: HashSet<(Number, HoldKind, Through)>,
    /// Each sighting of a file or directory, with its holder's namespace.
    files: Vec<(usize, u64)>,
    /// The process that was last named. Most hold something in several ways.
    named: Option<Holder>,
}

pub fn run(reader: Reader, demand: &Demand, only: Option<&BTreeSet<u32>>) -> Findings {
    let mut search = Search {
        reader,
        demand,
        findings: Findings::default(),
        views: BTreeSet::new(),
        mount_ids: HashSet::new(),
        mounted: HashSet::new(),
        points: Points::default(),
        root: "/".into(),
        quota: Quota::default(),
        kept: BTreeMap::new(),
        subvolumes: HashMap::new(),
        nsfs: None,
        namespace: 0,
        handles: HashSet::new(),
        files: Vec::new(),
        named: None,
    };
    let proc = search.reader.roots.proc.clone();
    search.find_nsfs();
    let all = match only {
        Some(only) => only.iter().copied().collect(),
        None => pids(&mut search.reader, &proc),
    };
    if demand.leak {
        for host in &demand.host {
            let process = search.reader.roots.process(host.pid);
            search.read_table(host.pid, &process, false);
        }
    }
    for pid in all {
        search.process(pid);
    }
    if demand.leak {
        search.enter_kept_namespaces();
    }
    search.mark_detached();
    let mut problems = search.reader.problems;
    if problems.len() > 1 {
        let more = problems.len() - 1;
        problems = vec![format!("{} (and {more} more under /proc)", problems[0])];
    }
    Findings {
        problems,
        ..search.findings
    }
}

impl Search<'_> {
    fn process(&mut self, pid: u32) {
        let directory = self.reader.roots.process(pid);
        let problems = self.reader.problems.len();
        let mut namespaces = HashSet::new();
        self.handles.clear();
        // The leader may have exited, and any thread may have a namespace of its own.
        for tid in self.threads(pid, &directory) {
            let task = if tid == pid {
                directory.clone()
            } else {
                directory.join(format!("task/{tid}"))
            };
            let Some(namespace) = self.namespace_of(&task) else {
                continue;
            };
            if !namespaces.contains(&namespace) {
                self.namespace = namespace;
                self.read_view(pid, &task, namespace);
                self.directories(pid, &task);
                if namespaces.is_empty() && pid != std::process::id() {
                    self.descriptors(pid, &task);
                    self.memory_maps(pid, &task);
                }
                namespaces.insert(namespace);
            }
        }
        // Procfs also answers "permission denied" for a process on its way out.
        if self.reader.problems.len() > problems && is_leaving(&directory) {
            self.reader.problems.truncate(problems);
        }
    }

    fn threads(&mut self, pid: u32, directory: &Path) -> Vec<u32> {
        let tasks = directory.join("task");
        // It has two links, and one for each thread. A leader that has exited still counts.
        match self
            .reader
            .optional(&tasks, |path| fs::symlink_metadata(path))
        {
            Some(status) if status.nlink() == 3 => vec![pid],
            _ => pids(&mut self.reader, &tasks),
        }
    }

    pub fn holder(&mut self, kind: HoldKind, pid: u32, path: &Path) -> Holder {
        self.named.take_if(|named| named.pid != pid);
        let named = self.named.get_or_insert_with(|| {
            let directory = self.reader.roots.process(pid);
            let container = Container::of(&directory);
            Holder {
                pid,
                process: self.reader.attribute(&directory, "comm"),
                container_id: container.id,
                pod_uid: container.pod_uid,
                ..Holder::default()
            }
        });
        Holder {
            kind: kind.into(),
            path: text(path),
            ..named.clone()
        }
    }

    /// Notes a process's first hold of each kind on each device, or through each mount.
    pub fn note(
        &mut self,
        number: Number,
        kind: HoldKind,
        through: Through,
        pid: u32,
        path: impl Fn() -> PathBuf,
    ) {
        if !self.handles.insert((number, kind, through)) {
            return;
        }
        let sighting = Sighting {
            number,
            holder: self.holder(kind, pid, &path()),
            via: match through {
                Through::Mount(id) => Some(id),
                Through::Unknown | Through::Detached => None,
            },
            detached: through == Through::Detached,
            ..Sighting::default()
        };
        if self.quota.admits_handle(&sighting, self.namespace) {
            let sightings = &mut self.findings.sightings;
            if kind != HoldKind::OpenDevice {
                self.files.push((sightings.len(), self.namespace));
            }
            sightings.push(sighting);
        }
    }

    /// Once all tables have been read, marks the files whose mount is in none of them.
    fn mark_detached(&mut self) {
        let hosts = &self.demand.landmarks.mounts;
        let numbers: HashSet<_> = hosts.values().collect();
        for &(index, namespace) in &self.files {
            let is_hosts = self.is_hosts(namespace);
            let sighting = &mut self.findings.sightings[index];
            sighting.detached |= !match sighting.via {
                Some(id) => hosts.contains_key(&id) || self.mount_ids.contains(&id),
                None if is_hosts => numbers.contains(&sighting.number),
                None => self.mounted.contains(&(namespace, sighting.number)),
            };
        }
    }
}

fn is_leaving(directory: &Path) -> bool {
    match Process::new_with_root(directory.to_owned()).and_then(|process| process.stat()) {
        Ok(stat) => stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.num_threads <= 1,
        Err(_) => !directory.exists(),
    }
}
