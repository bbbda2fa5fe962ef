//! From facts to a snapshot. Nothing here reads a file or a clock.

mod demand;
mod disks;
mod holds;
mod limits;
mod node;
mod settle;
#[cfg(test)]
mod tests;
mod trees;
mod volumes;

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt};

pub use holds::MULTIPATHD;
pub use limits::fit;
pub use node::{Depth, Node};
pub use settle::confirmed;
use unmoor_proto::v1::{FilesystemId, Snapshot, UseState};

use self::{holds::Holds, volumes::Volumes};
use crate::{
    journal::{Journal, Trace},
    kernel::{Facts, Number},
    rules::Rules,
    walk::{Demand, Findings},
};

/// What a truncated snapshot means.
pub const PAST_LIMIT: &str = "the node is past the size limit";

/// The whole judgement of one scan: learns from `facts`, has `find` answer what they leave open, and
/// forgets what has gone.
pub fn judge(
    mut facts: Facts,
    journal: &mut Journal,
    rules: &Rules,
    depth: Depth,
    find: impl FnOnce(&Demand) -> Findings,
) -> Snapshot {
    journal.learn(&mut facts, rules);
    let node = Node::new(&facts, journal, rules, depth);
    let demand = node.demand();
    let findings = find(&demand);
    let (mut snapshot, traces) = snapshot(&node, &demand, &findings);
    let suspects = journal.gap.is_some().then(|| node.suspects());
    let is_whole = facts.is_whole() && findings.problems.is_empty();
    journal.remember(&traces, is_whole);
    if demand.decisive {
        snapshot.problems.extend(findings.problems);
    } else {
        snapshot.warnings.extend(findings.problems);
    }

    let mut doubt = journal.gap.as_ref().map(|gap| gap.cause.clone());
    if snapshot.problems.is_empty() && !snapshot.truncated {
        journal.forget(&traces);
        snapshot.warnings.extend(doubt.take());
        doubt = suspects.and_then(|suspects| journal.doubt(&suspects));
        let left = (journal.gap.iter()).flat_map(|gap| gap.suspects.iter().flatten());
        snapshot.journal_suspects = left.take(32).map(|it| it.name.clone()).collect();
    }
    cast_doubt(&mut snapshot, doubt);
    snapshot
}

/// The snapshot, and what each of the journal's volumes has left.
fn snapshot(node: &Node<'_>, demand: &Demand, findings: &Findings) -> (Snapshot, Vec<Trace>) {
    let facts = node.facts;
    let holds = Holds::new(node, findings, &demand.landmarks.mirrors);
    let disks = disks::all(node, &holds);
    let records = &node.journal.volumes;
    let mut shares: Vec<_> = records.iter().map(|_| Vec::new()).collect();
    for share in trees::shares(node, &holds) {
        shares[share.position].push(share);
    }
    let assessor = Volumes::new(node, &holds, demand, &disks);
    let (mut volumes, mut traces) = (Vec::new(), Vec::new());
    for (record, shares) in records.iter().zip(shares) {
        let volume = assessor.assess(record, &shares);
        traces.push(Trace {
            is_left: volume.is_some(),
            mounts: shares
                .into_iter()
                .map(|s| (s.tree.number, s.mounts))
                .collect(),
        });
        volumes.extend(volume);
    }
    let unexamined = findings.unexamined.iter();
    let unexamined = unexamined.map(|keeper| format!("cannot look into {}", keeper.detail));
    let snapshot = Snapshot {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        system_uuid: facts.system_uuid.clone(),
        boot_id: facts.boot_id.clone(),
        disks: disks.into_values().collect(),
        volumes,
        problems: facts.problems.clone(),
        warnings: facts.warnings.iter().cloned().chain(unexamined).collect(),
        truncated: facts.truncated,
        journal_id: node.journal.id.clone(),
        filesystems: filesystems(facts),
        journal_suspects: Vec::new(),
    };
    (snapshot, traces)
}

/// The network and FUSE filesystems. Unlike `tmpfs` and its kind, they have a path for a source.
fn filesystems(facts: &Facts) -> Vec<FilesystemId> {
    let mounts = facts.mounts.all.iter().map(|host| &host.mount);
    let mounted = mounts.filter(|mount| {
        mount.number.is_anonymous() && mount.source.as_os_str().as_bytes().contains(&b'/')
    });
    let signalled = facts.remote.values().map(|r| (r.number, r.generation));
    let all: BTreeMap<_, _> = mounted.map(|m| (m.number, 0)).chain(signalled).collect();
    let id = |(number, generation): (Number, _)| FilesystemId {
        device_number: number.to_string(),
        generation,
    };
    all.into_iter().map(id).collect()
}

/// A state, with its cause where one is worth telling.
struct State {
    state: UseState,
    detail: String,
}

impl State {
    fn new(state: UseState, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { state, detail }
    }

    /// Of two that are as grave, the first that tells a cause.
    fn graver(self, other: Self) -> Self {
        let rank = |of: &Self| (gravity(of.state), !of.detail.is_empty());
        if rank(&other) > rank(&self) {
            other
        } else {
            self
        }
    }
}

/// Adds problems to a snapshot. Nothing in it can then be called idle.
pub fn cast_doubt(snapshot: &mut Snapshot, problems: impl IntoIterator<Item = String>) {
    snapshot.problems.extend(problems);
    let past_limit = snapshot.truncated.then_some(PAST_LIMIT);
    let Some(cause) = snapshot.problems.first().map(String::as_str).or(past_limit) else {
        return;
    };
    let disks = snapshot
        .disks
        .iter_mut()
        .map(|d| (&mut d.state, &mut d.detail));
    let volumes = snapshot
        .volumes
        .iter_mut()
        .map(|v| (&mut v.state, &mut v.detail));
    for (state, detail) in disks.chain(volumes) {
        if *state == i32::from(UseState::Idle) {
            (*state, *detail) = (UseState::Unknown.into(), cause.to_owned());
        }
    }
}

/// Orders states by how much they stand in the way.
fn gravity(state: UseState) -> u8 {
    match state {
        UseState::Idle => 0,
        UseState::Dead => 1,
        UseState::Unknown | UseState::Unspecified => 2,
        UseState::InUse => 3,
    }
}
