//! A pod of a workload cluster.

use std::{collections::BTreeMap, time::Duration};

use super::{Key, Stay, Time};

/// What the drain does with a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Treatment {
    #[default]
    Skip,
    WaitCompleted,
    /// Once the pods of every lower order have gone.
    Evict(i64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub key: Key,
    pub uid: String,
    pub created: Time,
    /// Empty until it is scheduled.
    pub node: String,
    pub labels: BTreeMap<String, String>,
    /// For a mirror pod, the UID by which the node knows its static pod.
    pub mirror: Option<String>,
    pub daemon_set: Option<String>,
    pub in_stateful_set: bool,
    pub evicted: bool,
    /// How long it was given to stop, once evicted.
    pub grace: Duration,
    /// When that time is over.
    pub grace_ends: Option<Time>,
    pub finished: bool,
    /// `NAMESPACE/NAME` of each claim, those of generic ephemeral volumes included.
    pub claims: Vec<String>,
    /// The claims that outlive it.
    pub lasting_claims: Vec<String>,
    /// Driver and handle of each disk that its spec names directly.
    pub inline_volumes: Vec<(String, String)>,
    /// Worked out only for a paced drain, and at the hook stage.
    pub treatment: Treatment,
    /// Why it will not leave. Worked out only at the hook stage.
    pub stays: Option<Stay>,
}

impl Pod {
    /// It has no volume, and no drain would evict it while its owner exists.
    pub fn is_irrelevant(&self) -> bool {
        self.finished || (!self.has_volumes() && self.is_skipped_by_drains())
    }

    /// It is a DaemonSet's, or a static pod.
    pub fn is_skipped_by_drains(&self) -> bool {
        self.daemon_set.is_some() || self.mirror.is_some()
    }

    pub fn has_volumes(&self) -> bool {
        self.volumes().next().is_some()
    }

    /// Its claims, and the handles of the disks that it names directly.
    pub fn volumes(&self) -> impl Iterator<Item = &String> {
        (self.claims.iter()).chain(self.inline_volumes.iter().map(|(_, handle)| handle))
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        !uid.is_empty() && (self.uid == uid || self.mirror.as_deref() == Some(uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_irrelevant_if_it_has_finished_or_has_no_volume_and_drains_skip_it() {
        for (finished, has_claim, in_daemon_set, expected) in [
            (true, true, false, true),
            (false, false, true, true),
            (false, true, true, false),
            (false, false, false, false),
        ] {
            let pod = Pod {
                finished,
                claims: Vec::from_iter(has_claim.then(|| "db/data".into())),
                daemon_set: in_daemon_set.then(|| "logs".into()),
                ..Pod::default()
            };
            assert_eq!(pod.is_irrelevant(), expected, "{pod:?}");
        }
    }

    #[test]
    fn a_pod_is_known_by_its_own_uid_or_its_static_pods_and_never_by_none() {
        let pod = Pod {
            uid: "own".into(),
            mirror: Some("static".into()),
            ..Pod::default()
        };
        for (uid, expected) in [("own", true), ("static", true), ("other", false)] {
            assert_eq!(pod.has_uid(uid), expected, "{uid}");
        }
        assert!(!Pod::default().has_uid(""));
    }
}
