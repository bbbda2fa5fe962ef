//! What became of Cluster API's drain, and so why a pod is still there at the hook stage.

use std::time::Duration;

use crate::{time::Time, verdict::Stay, workload::objects::Pod};

/// What a Machine says about its drain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DrainStatus {
    pub excluded: bool,
    pub started: Option<Time>,
    pub timeout: Option<Duration>,
    /// From the deprecated `DrainingSucceeded` condition, where it is still written.
    pub finished: Option<bool>,
}

impl DrainStatus {
    /// Why a pod that drain would evict still runs, if the Machine alone explains it. Reaching the
    /// hook is no proof of a drain: one failed read makes Cluster API 1.14 skip it for good.
    pub fn excuse(&self, now: Time) -> Option<Stay> {
        if self.excluded {
            return Some(Stay::DrainExcluded);
        }
        let started = self.started?;
        let overdue = self.timeout.is_some_and(|limit| now >= started + limit);
        match self.finished {
            Some(false) | None if overdue => Some(Stay::DrainTimedOut),
            Some(false) => None,
            Some(true) | None => Some(Stay::ArrivedAfterDrain),
        }
    }
}

/// Whether drain leaves this pod alone, in the order of Cluster API's filters. `None` means that
/// MachineDrainRules decide.
pub fn skipped_outright(pod: &Pod, daemon_set_exists: bool) -> Option<bool> {
    if (pod.daemon_set.is_some() && daemon_set_exists) || pod.mirror.is_some() {
        return Some(true);
    }
    let label = pod.labels.get("cluster.x-k8s.io/drain")?;
    match label.to_ascii_lowercase().replacen('-', "", 1).as_str() {
        "skip" => Some(label.eq_ignore_ascii_case("skip")).filter(|skip| *skip),
        "waitcompleted" => Some(false),
        _ => None,
    }
}
