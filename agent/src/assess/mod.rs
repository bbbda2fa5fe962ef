//! From facts to a snapshot. Nothing here reads a file or a clock.

mod disks;
mod holds;
mod limits;
mod node;
mod settle;
mod volumes;

pub use limits::fit;
pub use node::{Depth, Node};
pub use settle::confirmed;
use unmoor_proto::v1::{Snapshot, UseState};

use self::holds::Holds;
use crate::walk::Findings;

/// The snapshot, and for each of the journal's volumes whether it has left a trace.
pub fn snapshot(node: &Node<'_>, findings: &Findings) -> (Snapshot, Vec<bool>) {
    let facts = node.facts;
    let holds = Holds::new(node, findings);
    let disks = disks::all(node, &holds);
    let records = node.journal.volumes.iter();
    let volumes: Vec<_> = records
        .map(|record| volumes::assess(node, &holds, &disks, record))
        .collect();
    let traces = volumes.iter().map(Option::is_some).collect();
    let unexamined = findings.unexamined.iter();
    let unexamined = unexamined.map(|keeper| format!("cannot look into {}", keeper.detail));
    let snapshot = Snapshot {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        system_uuid: facts.system_uuid.clone(),
        boot_id: facts.boot_id.clone(),
        disks: disks.into_values().collect(),
        volumes: volumes.into_iter().flatten().collect(),
        problems: facts.problems.clone(),
        warnings: facts.warnings.iter().cloned().chain(unexamined).collect(),
        truncated: facts.truncated,
        ..Snapshot::default()
    };
    (snapshot, traces)
}

/// Adds problems to a snapshot. Nothing in it can then be called idle.
pub fn cast_doubt(snapshot: &mut Snapshot, problems: impl IntoIterator<Item = String>) {
    snapshot.problems.extend(problems);
    let past_limit = snapshot
        .truncated
        .then_some("the node is past the size limit");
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
