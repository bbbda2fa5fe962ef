//! One walk over the processes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use procfs::process::{Process, StatFlags};
use unmoor_proto::v1::{HoldKind, Holder};

use super::{Demand, Findings, Sighting};
use crate::{
    kernel::{Mount, Number, Reader, host::pids, text},
    kubelet::cgroup::Container,
};

pub struct Search<'a> {
    pub reader: Reader,
    pub demand: &'a Demand,
    pub findings: Findings,
    /// The namespaces read so far, each with the roots from which it was seen.
    pub views: BTreeSet<(u64, PathBuf)>,
    pub mount_ids: HashSet<u64>,
    /// Namespaces that a descriptor or a bind mount keeps: how to open each, and what keeps it.
    pub kept: BTreeMap<u64, (PathBuf, Holder)>,
    /// Which wanted btrfs filesystem, if any, each subvolume's number belongs to.
    pub subvolumes: HashMap<Number, Option<Number>>,
    /// The filesystem that namespace descriptors are on.
    pub nsfs: Option<Number>,
    handles: HashSet<(u32, Number, HoldKind)>,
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
        kept: BTreeMap::new(),
        subvolumes: HashMap::new(),
        nsfs: None,
        handles: HashSet::new(),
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
            search.read_table(host.pid, &proc.join(host.pid.to_string()), false);
        }
    }
    for pid in all {
        search.process(pid);
    }
    if demand.leak {
        search.enter_kept_namespaces();
    }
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
        let mut namespaces = Vec::new();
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
                self.read_view(pid, &task, namespace);
                self.directories(pid, &task);
                if namespaces.is_empty() && pid != std::process::id() {
                    self.descriptors(pid, &task);
                    self.memory_maps(pid, &task);
                }
                namespaces.push(namespace);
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

    /// Notes a process's first hold of each kind on each filesystem or device.
    pub fn note(&mut self, number: Number, kind: HoldKind, pid: u32, path: impl Fn() -> PathBuf) {
        if self.handles.insert((pid, number, kind)) {
            let holder = self.holder(kind, pid, &path());
            self.sight(number, holder, None);
        }
    }

    pub fn sight(&mut self, number: Number, holder: Holder, mount: Option<Mount>) {
        self.findings.sightings.push(Sighting {
            number,
            holder,
            mount,
        });
    }
}

fn is_leaving(directory: &Path) -> bool {
    match Process::new_with_root(directory.to_owned()).and_then(|process| process.stat()) {
        Ok(stat) => stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.num_threads <= 1,
        Err(_) => !directory.exists(),
    }
}
