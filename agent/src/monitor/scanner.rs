//! One scan after another, each building on the last.

use std::{path::PathBuf, thread, time::Duration};

use unmoor_proto::v1::Snapshot;

use crate::{
    assess::{self, Depth, Node},
    journal::{Journal, Store},
    kernel::{Namespace, Observer, Progress, Roots},
    patterns::Patterns,
    walk::Walker,
};

/// ext4 writes for about a millisecond after its sysfs entry has gone.
const LAST_WRITES: Duration = Duration::from_millis(2);
/// On a node that keeps changing, the graver of the last two scans is reported after this many.
const MAX_SCANS: usize = 4;

#[derive(Clone)]
pub struct Settings {
    pub roots: Roots,
    pub state_dir: PathBuf,
    /// Whether the journal is written, or only read.
    pub keeps_journal: bool,
    pub host_devices: Patterns,
    pub depth: Depth,
}

pub struct Scanner {
    settings: Settings,
    progress: Progress,
    observer: Observer,
    walker: Walker,
    journal: Option<(Journal, Store)>,
    previous: Option<Snapshot>,
    /// The host's mount namespaces in the last scan.
    pub namespaces: Vec<Namespace>,
}

impl Scanner {
    pub fn new(settings: Settings, progress: Progress) -> Self {
        Self {
            observer: Observer::new(settings.roots.clone(), progress.clone()),
            walker: Walker::new(settings.roots.clone()),
            settings,
            progress,
            journal: None,
            previous: None,
            namespaces: Vec::new(),
        }
    }

    /// Scans until two in a row agree, and tells whether they did. With `fresh`, both scans are
    /// new.
    pub fn settle(&mut self, fresh: bool, depth: Depth) -> (Snapshot, bool) {
        self.walker.begin_round();
        let previous = self.previous.take().filter(|_| !fresh);
        let mut earlier = previous.unwrap_or_else(|| self.scan(true, depth));
        let mut scans = 1;
        loop {
            let latest = self.scan(fresh || scans > 1, depth);
            let mut confirmed = assess::confirmed(&earlier, &latest);
            let is_settled = confirmed == assess::confirmed(&latest, &latest);
            scans += 1;
            if is_settled || scans > MAX_SCANS {
                self.previous = Some(latest);
                assess::fit(&mut confirmed);
                return (confirmed, is_settled);
            }
            earlier = latest;
            thread::sleep(LAST_WRITES);
        }
    }

    fn scan(&mut self, fresh: bool, depth: Depth) -> Snapshot {
        let mut facts = self.observer.observe();
        self.namespaces.clone_from(&facts.namespaces);
        let (journal, store) = self.journal.get_or_insert_with(|| {
            let store = Store::new(
                &self.settings.state_dir,
                &facts.boot_id,
                self.progress.clone(),
            );
            (store.load(), store)
        });
        journal.learn(&mut facts);
        let node = Node::new(&facts, journal, &self.settings.host_devices, depth);
        let demand = node.demand();
        let is_decisive = demand.decisive;
        // The walk watches over its own reads.
        self.progress.rest();
        let findings = self.walker.find(demand, fresh);
        let (mut snapshot, traces) = assess::snapshot(&node, &findings);
        let unclaimed = journal.gap.is_some().then(|| node.unclaimed());
        if is_decisive {
            snapshot.problems.extend(findings.problems);
        } else {
            snapshot.warnings.extend(findings.problems);
        }

        let mut doubt = journal.gap.as_ref().map(|gap| gap.cause.clone());
        if snapshot.problems.is_empty() && !snapshot.truncated {
            journal.forget(&traces);
            snapshot.warnings.extend(doubt.take());
            doubt = unclaimed.and_then(|unclaimed| journal.doubt(&unclaimed));
        }
        if self.settings.keeps_journal && !facts.boot_id.is_empty() {
            snapshot.warnings.extend(store.save(journal).err());
            self.progress.rest();
        }
        if facts.boot_id.is_empty() {
            self.journal = None;
        }
        assess::cast_doubt(&mut snapshot, doubt);
        snapshot
    }
}
