//! The costly part of a scan: who holds what, in any process or mount namespace.

mod findings;
mod handles;
mod namespaces;
mod points;
mod search;

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub use findings::{Demand, Findings, FuseServer, Landmarks, MAX_OF_A_KIND, Quota, Sighting};

use crate::kernel::{Progress, Reader, Roots};

/// How long one read may take before the walk is given up.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most threads left behind in reads that hang.
const MAX_STUCK: usize = 2;

/// Walks `/proc` no more often than needed, on a thread that can be left behind if it hangs.
pub struct Walker {
    roots: Roots,
    last: Option<(Demand, Findings, Instant)>,
    /// Whether `last` was found or checked since [`Self::begin_round`].
    is_current: bool,
    stuck: Vec<(JoinHandle<()>, String)>,
}

impl Walker {
    pub fn new(roots: Roots) -> Self {
        Self {
            roots,
            last: None,
            is_current: false,
            stuck: Vec::new(),
        }
    }

    /// The scans of one round, which make one snapshot, share findings that only name culprits.
    pub fn begin_round(&mut self) {
        self.is_current = false;
    }

    /// With `fresh`, no state will rest on an earlier walk.
    pub fn find(&mut self, demand: Demand, fresh: bool) -> Findings {
        let last = self.last.take();
        let is_named = std::mem::replace(&mut self.is_current, true) && !demand.decisive;
        if demand.numbers.is_empty() {
            return Findings::default();
        }
        let max_age = Duration::from_secs(if demand.leak { 30 } else { 300 });
        let reusable = last.filter(|(before, findings, at)| {
            *before == demand
                && !(fresh && demand.decisive)
                && at.elapsed() < max_age
                && findings.problems.is_empty()
                && (is_named || self.still_hold(&demand, findings))
        });
        let last = reusable.unwrap_or_else(|| {
            let findings = self.walk(&demand, None);
            (demand, findings, Instant::now())
        });
        self.last.insert(last).1.clone()
    }

    /// Looks again at only the processes that were found.
    fn still_hold(&mut self, demand: &Demand, findings: &Findings) -> bool {
        let servers = findings.fuse_servers.iter().map(|server| server.pid);
        let holders = findings.sightings.iter().map(|s| s.holder.pid);
        let pids: BTreeSet<_> = holders.chain(servers).collect();
        pids.is_empty() || {
            let now = self.walk(demand, Some(pids));
            now.sightings == findings.sightings && now.fuse_servers == findings.fuse_servers
        }
    }

    fn walk(&mut self, demand: &Demand, only: Option<BTreeSet<u32>>) -> Findings {
        let failed = |problem| Findings {
            problems: vec![problem],
            ..Findings::default()
        };
        self.stuck.retain(|(thread, _)| !thread.is_finished());
        if self.stuck.len() >= MAX_STUCK {
            return failed(self.stuck[0].1.clone());
        }
        let progress = Progress::default();
        let reader = Reader::new(self.roots.clone(), progress.clone());
        let (demand, (sender, receiver)) = (demand.clone(), mpsc::channel());
        let work = move || drop(sender.send(search::run(reader, &demand, only.as_ref())));
        let thread = match thread::Builder::new().name("walk".into()).spawn(work) {
            Ok(thread) => thread,
            Err(error) => return failed(format!("cannot start a thread: {error}")),
        };
        loop {
            match receiver.recv_timeout(PATIENCE / 4) {
                Ok(findings) => return findings,
                Err(RecvTimeoutError::Disconnected) => return failed("the walk failed".into()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(hang) = progress.hang(PATIENCE) {
                self.stuck.push((thread, hang.clone()));
                return failed(hang);
            }
        }
    }
}
