//! Which volume each hold belongs to, on filesystems that volumes may share with each other, with
//! inline volumes and with the host.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
};

use unmoor_proto::v1::Holder;

use super::{
    Node,
    holds::{Holds, host_holder, is_raw},
};
use crate::{
    journal::{MountsFound, Record, Tree},
    kernel::{HostMount, Mount, Number},
    kubelet::{Role, Site},
    walk::Sighting,
};

/// What holds one volume's tree.
pub struct Share<'a> {
    /// The volume's position in the journal.
    pub position: usize,
    record: &'a Record,
    pub tree: &'a Tree,
    /// Its first mounts, and the files that are open through them. These may be the host's to keep.
    pub first: Vec<Holder>,
    pub holders: Vec<Holder>,
    /// The mounts that those holders are, or go through.
    pub mounts: MountsFound,
    /// The host or the driver keeps the filesystem for itself.
    pub is_kept: bool,
}

impl Share<'_> {
    fn add(&mut self, holder: Holder, mount_id: Option<u64>) {
        self.holders.push(holder);
        self.mounts.known.extend(mount_id);
    }
}

pub fn shares<'a>(node: &Node<'a>, holds: &Holds<'_>) -> Vec<Share<'a>> {
    let mut by_number = BTreeMap::<_, Vec<_>>::new();
    for (position, record) in node.journal.volumes.iter().enumerate() {
        for tree in &record.trees {
            by_number.entry(tree.number).or_default().push(Share {
                position,
                record,
                tree,
                first: Vec::new(),
                holders: Vec::new(),
                mounts: MountsFound::default(),
                is_kept: false,
            });
        }
    }
    let divide = |(number, shares)| Filesystem::new(node, number, shares).divide(holds);
    by_number.into_iter().flat_map(divide).collect()
}

/// One filesystem, and the volumes on it. A volume is referred to by its index in `shares`.
struct Filesystem<'a, 'b> {
    node: &'b Node<'a>,
    number: Number,
    shares: Vec<Share<'a>>,
    by_path: HashMap<&'a Path, Vec<usize>>,
    by_key: HashMap<&'a str, Vec<usize>>,
    /// The volumes that kubelet gave a pod from one directory. An inline volume adds an empty entry.
    by_pod: HashMap<(&'a str, String), Vec<usize>>,
    /// The volumes that each mount was found to be of.
    by_mount: HashMap<u64, Vec<usize>>,
    /// The same for first mounts that may be the host's to keep.
    by_first_mount: HashMap<u64, Vec<usize>>,
    /// The host or a driver has a mount that is no volume's.
    is_kept: bool,
}

impl<'a, 'b> Filesystem<'a, 'b> {
    fn new(node: &'b Node<'a>, number: Number, shares: Vec<Share<'a>>) -> Self {
        let (mut by_path, mut by_key) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, Share { record, tree, .. }) in shares.iter().enumerate() {
            by_path
                .entry(Path::new(&tree.path))
                .or_default()
                .push(index);
            for key in record.keys() {
                by_key.entry(key).or_default().push(index);
            }
        }
        Self {
            node,
            number,
            shares,
            by_path,
            by_key,
            by_pod: HashMap::new(),
            by_mount: HashMap::new(),
            by_first_mount: HashMap::new(),
            is_kept: !number.is_anonymous(),
        }
    }

    fn divide(mut self, holds: &Holds<'_>) -> Vec<Share<'a>> {
        self.add_sites();
        self.add_host_mounts();
        // With no generation to go by, a mount of another type shows that the number was reused.
        let is_ours = |mount: &Mount| {
            self.shares
                .iter()
                .any(|s| s.tree.filesystem == mount.filesystem)
        };
        let mut mounts = holds
            .sighted(self.number)
            .filter_map(|s| s.mount.as_deref());
        if mounts.all(is_ours) {
            let (mounts, handles): (Vec<_>, Vec<_>) =
                holds.sighted(self.number).partition(|s| s.mount.is_some());
            for mount in mounts {
                self.add_sighted_mount(mount);
            }
            self.note_copies(holds);
            for handle in handles {
                self.add_handle(handle);
            }
            self.add_unseen(holds);
        }
        for share in &mut self.shares {
            share.is_kept = self.is_kept;
        }
        self.shares
    }

    /// The volumes that a mount shows all or a part of.
    fn containing(&self, mount: &Mount) -> Vec<usize> {
        let subtree = mount.subtree();
        let above = Path::new(&subtree).ancestors();
        let found = above.filter_map(|path| self.by_path.get(path)).flatten();
        let is_same = |&&index: &&usize| self.shares[index].tree.filesystem == mount.filesystem;
        found.filter(is_same).copied().collect()
    }

    /// The volumes that kubelet has let go of.
    fn let_go(&self) -> Vec<usize> {
        let all = 0..self.shares.len();
        all.filter(|&index| self.shares[index].record.is_let_go())
            .collect()
    }

    /// Whether it has one volume, and no mount that accounts for things that the volume does not.
    fn has_one_user(&self) -> bool {
        self.shares.len() == 1 && !self.is_kept && !self.node.facts.mounts.is_inline(self.number)
    }

    fn assign(&mut self, owners: Vec<usize>, holder: &Holder, mount_id: u64) {
        for &index in &owners {
            self.shares[index].add(holder.clone(), Some(mount_id));
        }
        self.by_mount.entry(mount_id).or_default().extend(owners);
    }

    fn add_sites(&mut self) {
        let mounts = &self.node.facts.mounts;
        let given = |host: &'a HostMount| Some((&*host.role.site()?.pod_uid, host.mount.subtree()));
        for key in mounts.of(self.number).filter_map(given) {
            self.by_pod.entry(key).or_default();
        }
        for index in 0..self.shares.len() {
            let Share { record, tree, .. } = self.shares[index];
            let own = record.mounts.iter().map(|&position| &mounts.all[position]);
            for host in own.filter(|host| tree.contains(&host.mount)) {
                self.assign(vec![index], &host_holder(host), host.mount.id);
                if let Some(owners) = given(host).and_then(|key| self.by_pod.get_mut(&key)) {
                    owners.push(index);
                }
            }
        }
    }

    /// The host's other mounts: those that came first, those that came later, and unrelated ones.
    fn add_host_mounts(&mut self) {
        let facts = self.node.facts;
        let mut firsts = HashMap::<_, Vec<_>>::new();
        let mut seats = HashSet::new();
        for (index, share) in self.shares.iter().enumerate() {
            for first in share.tree.first.iter().flatten() {
                if let Some(HostMount { mount, .. }) = first.find(facts, self.number) {
                    firsts
                        .entry(mount.id)
                        .or_default()
                        .push((index, first.is_drivers));
                    seats.extend(mount.seat.as_ref().map(|seat| (&mount.root, seat)));
                }
            }
        }
        for (_, host) in facts.mounts.off_site(self.number) {
            let mount = &host.mount;
            if let Some(owners) = firsts.get(&mount.id) {
                self.add_first_mount(host, owners);
                continue;
            }
            // A recursive bind of a directory above a first mount copies that, too.
            if (mount.seat.as_ref()).is_some_and(|seat| seats.contains(&(&mount.root, seat))) {
                continue;
            }
            let mut owners = self.containing(mount);
            // With no generation to go by, another source shows that the number was reused.
            owners.retain(|&index| {
                let Share { record, tree, .. } = self.shares[index];
                tree.generation != 0 || mount.source.starts_with(&record.source)
            });
            self.is_kept |= owners.is_empty() && host.role == Role::Host;
            self.assign(owners, &host_holder(host), mount.id);
        }
    }

    /// `owners` are the volumes that it came before, each with whether it is the driver's.
    fn add_first_mount(&mut self, host: &HostMount, owners: &[(usize, bool)]) {
        let is_mounted = |&(index, _): &(usize, bool)| !self.shares[index].record.is_let_go();
        // A mount that a driver shares among volumes goes with the last of them.
        let is_inline_from_it = |other: &HostMount| {
            matches!(other.role, Role::Inline(_))
                && Path::new(&other.mount.subtree()).starts_with(host.mount.subtree())
        };
        let mounts = &self.node.facts.mounts;
        let is_needed = owners.iter().any(is_mounted)
            || (mounts.is_inline(self.number) && mounts.of(self.number).any(is_inline_from_it));
        for &(index, is_drivers) in owners {
            let record = self.shares[index].record;
            if self.node.rules.mount_stays(&record.name) {
                self.is_kept = true;
            } else if is_needed && record.is_let_go() {
                // It is another volume's now.
            } else if is_drivers {
                self.assign(vec![index], &host_holder(host), host.mount.id);
            } else {
                self.shares[index].first.push(host_holder(host));
                let owners = self.by_first_mount.entry(host.mount.id).or_default();
                owners.push(index);
            }
        }
    }

    /// A mount in a container or another namespace.
    fn add_sighted_mount(&mut self, sighting: &Sighting) {
        let (holder, Some(mount)) = (&sighting.holder, &sighting.mount) else {
            return;
        };
        let by_site = || self.by_key.get(&*Site::of(&mount.point)?.key).cloned();
        let by_pod = || {
            let pod = Some(&*holder.pod_uid).filter(|pod| !pod.is_empty())?;
            let by_pod: &HashMap<(&str, String), Vec<usize>> = &self.by_pod;
            by_pod.get(&(pod, mount.subtree())).cloned()
        };
        let owners = by_site().or_else(by_pod).unwrap_or_else(|| {
            let owners = self.containing(mount);
            // A directory can be renamed, so its path proves nothing where nobody else is known.
            let mut sites = self.node.facts.mounts.of(self.number);
            let is_deserted = !self.is_kept && !sites.any(|host| host.role.site().is_some());
            if owners.is_empty() && is_deserted {
                self.let_go()
            } else {
                owners
            }
        });
        self.assign(owners, holder, mount.id);
    }

    /// A copy of kubelet's mount holds nothing, but a file that is open through it outlives both.
    fn note_copies(&mut self, holds: &Holds<'_>) {
        for copy in holds.copies(self.number) {
            for index in self.containing(copy) {
                let share = &mut self.shares[index];
                if !share.record.is_let_go() {
                    share.mounts.known.insert(copy.id);
                }
            }
        }
    }

    /// An open file, a directory or a memory map.
    fn add_handle(&mut self, sighting: &Sighting) {
        let Sighting { holder, via, .. } = sighting;
        if is_raw(holder) {
            return;
        }
        if sighting.detached {
            return self.add_detached(holder, *via);
        }
        let owners = if let Some(id) = via {
            for &index in self.by_first_mount.get(id).into_iter().flatten() {
                self.shares[index].first.push(holder.clone());
            }
            self.by_mount.get(id).cloned().unwrap_or_default()
        } else {
            // Its mount holds too, so this only names the process.
            let is_sole = self.has_one_user();
            Vec::from_iter((is_sole && !self.shares[0].holders.is_empty()).then_some(0))
        };
        for index in owners {
            self.shares[index].add(holder.clone(), *via);
        }
    }

    /// A mount that is in no table is that of the volume that is remembered to have had it. If none
    /// that has left is, it may be any of those, unless the host uses the filesystem too.
    fn add_detached(&mut self, holder: &Holder, via: Option<u64>) {
        let had_it =
            |&index: &usize| via.is_some_and(|id| self.shares[index].tree.mount_ids.contains(&id));
        let known: Vec<_> = (0..self.shares.len()).filter(had_it).collect();
        let is_settled = known
            .iter()
            .any(|&index| self.shares[index].record.is_let_go());
        let suspects = match self.shares.len() {
            _ if is_settled || self.is_kept => Vec::new(),
            1 if known.is_empty() => vec![0],
            _ => self.let_go(),
        };
        let mut holder = holder.clone();
        if known.len() + suspects.len() > 1 {
            holder.detail = "it may be a file of another volume on the same filesystem".into();
        }
        for index in known {
            self.shares[index].add(holder.clone(), via);
        }
        for &index in &suspects {
            let share = &mut self.shares[index];
            share.add(holder.clone(), None);
            let guess = via.map(|id| (id, suspects.len()));
            share.mounts.guessed.extend(guess);
        }
    }

    /// What shows in no table or process: overlays, loop devices, swap files and the kernel itself.
    fn add_unseen(&mut self, holds: &Holds<'_>) {
        for share in &mut self.shares {
            share.holders.extend(holds.overlays_on(share.record));
        }
        let facts = self.node.facts;
        let is_sole = self.has_one_user();
        let is_mounted = facts.mounts.of(self.number).next().is_some();
        if is_sole || !(is_mounted || self.is_kept) {
            for share in &mut self.shares {
                share.holders.extend(holds.built_on(self.number));
            }
        }
        if is_mounted || self.shares.iter().any(|share| !share.holders.is_empty()) {
            return;
        }
        let generation = facts.remote.get(&self.number).map(|r| r.generation);
        for share in &mut self.shares {
            if generation == Some(share.tree.generation) {
                share.holders = holds.kernel();
            }
        }
    }
}
