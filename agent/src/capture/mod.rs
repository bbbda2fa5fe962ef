//! The raw facts of one scan, as a file that can be judged anywhere.

#[cfg(test)]
mod corpus;
mod file;
mod redact;

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use unmoor_proto::v1::{Holder, Snapshot};

use crate::{
    assess::{self, Depth},
    journal::Journal,
    kernel::{Backing, Device, Facts, HostMount, HostMounts, Remote, wire},
    kubelet::Name,
    rules::Rules,
    walk::{Findings, FuseServer, Sighting},
};

/// Version 1 of the format. Fields may be added, and none changes its meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capture {
    agent_version: String,
    redacted: bool,
    boot_id: String,
    system_uuid: String,
    is_container: bool,
    truncated: bool,
    problems: Vec<String>,
    warnings: Vec<String>,
    devices: Vec<Device>,
    /// The host's, oldest first.
    mounts: Vec<HostMount>,
    remote: Vec<Remote>,
    swaps: Vec<(PathBuf, Backing)>,
    sightings: Vec<Sighting>,
    fuse_servers: Vec<FuseServer>,
    unexamined: Vec<Keeper>,
    walk_problems: Vec<String>,
    host_devices: String,
    /// What the node's profiles said about each volume.
    mount_stays: Vec<(Name, bool)>,
    journal: Journal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Keeper(#[serde(with = "wire::Holder")] Holder);

impl Capture {
    /// Takes the facts and the journal as they are before the scan is judged.
    pub fn begin(facts: &Facts, journal: &Journal) -> Self {
        Self {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            boot_id: facts.boot_id.clone(),
            system_uuid: facts.system_uuid.clone(),
            is_container: facts.is_container,
            truncated: facts.truncated,
            problems: facts.problems.clone(),
            warnings: facts.warnings.clone(),
            devices: facts.devices.iter().cloned().collect(),
            mounts: facts.mounts.all.clone(),
            remote: facts.remote.values().copied().collect(),
            swaps: facts.swaps.clone(),
            journal: journal.clone(),
            ..Self::default()
        }
    }

    pub fn add_findings(&mut self, findings: &Findings) {
        self.sightings.clone_from(&findings.sightings);
        self.fuse_servers = findings.fuse_servers.iter().cloned().collect();
        self.unexamined = findings.unexamined.iter().cloned().map(Keeper).collect();
        self.walk_problems.clone_from(&findings.problems);
    }

    /// `learnt` is the journal after the scan was judged.
    pub fn end(mut self, learnt: &Journal, rules: &Rules) -> Self {
        let records = self.journal.volumes.iter().chain(&learnt.volumes);
        let names: BTreeSet<_> = records.map(|record| &record.name).collect();
        let said = |name: &Name| (name.clone(), rules.mount_stays(name));
        self.mount_stays = names.into_iter().map(said).collect();
        self.host_devices = rules.host_devices.to_string();
        self.spell_paths();
        self
    }

    /// The rules that the node had.
    pub fn rules(&self) -> Rules {
        Rules {
            host_devices: self.host_devices.parse().unwrap_or_default(),
            captured: self.mount_stays.clone(),
            ..Rules::default()
        }
    }

    /// What `inspect` would have said on the node.
    pub fn judge(&self, rules: &Rules) -> Snapshot {
        self.judge_with(&mut self.journal.clone(), rules)
    }

    fn judge_with(&self, journal: &mut Journal, rules: &Rules) -> Snapshot {
        let facts = Facts {
            boot_id: self.boot_id.clone(),
            system_uuid: self.system_uuid.clone(),
            namespaces: Vec::new(),
            is_container: self.is_container,
            devices: self.devices.iter().cloned().collect(),
            mounts: HostMounts::new(self.mounts.clone()),
            remote: self.remote.iter().map(|r| (r.number, *r)).collect(),
            swaps: self.swaps.clone(),
            problems: self.problems.clone(),
            warnings: self.warnings.clone(),
            truncated: self.truncated,
        };
        let findings = Findings {
            sightings: self.sightings.clone(),
            fuse_servers: self.fuse_servers.iter().cloned().collect(),
            unexamined: self.unexamined.iter().map(|k| k.0.clone()).collect(),
            problems: self.walk_problems.clone(),
        };
        let scan = assess::judge(facts, journal, rules, Depth::Everything, |_| findings);
        let mut snapshot = assess::confirmed(&scan, &scan);
        assess::fit(&mut snapshot);
        snapshot
    }
}
