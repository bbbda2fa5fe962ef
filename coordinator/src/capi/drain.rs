//! What became of Cluster API's drain, and so why a pod is still there at the hook stage.

use std::time::Duration;

use crate::{
    time::Time,
    verdict::Stay,
    workload::objects::{Pod, Treatment},
};

/// What a Machine says about its drain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DrainStatus {
    pub excluded: bool,
    /// Cluster API waits for pre-drain hooks, or machine-controller-manager is draining.
    pub due: bool,
    /// A pre-drain hook that is not Unmoor's.
    pub other_hook: Option<String>,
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

/// What drain does with this pod, in the order of Cluster API's filters. `None` means that
/// MachineDrainRules decide.
pub fn treatment(pod: &Pod, daemon_set_exists: bool) -> Option<Treatment> {
    if (pod.daemon_set.is_some() && daemon_set_exists) || pod.mirror.is_some() {
        return Some(Treatment::Skip);
    }
    let label = pod.labels.get("cluster.x-k8s.io/drain")?;
    match label.to_ascii_lowercase().replacen('-', "", 1).as_str() {
        "skip" => label
            .eq_ignore_ascii_case("skip")
            .then_some(Treatment::Skip),
        "waitcompleted" => Some(Treatment::WaitCompleted),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{capi::rules::Rules, evidence::fixtures::object};

    #[test]
    fn a_remaining_pod_is_excused_only_by_what_became_of_the_drain() {
        let (start, minute) = (Some(Time::default()), Some(Duration::from_mins(1)));
        for (excluded, started, timeout, finished, expected) in [
            (true, None, None, None, Some(Stay::DrainExcluded)),
            (false, None, minute, None, None),
            (false, start, None, Some(false), None),
            (false, start, minute, Some(false), Some(Stay::DrainTimedOut)),
            (
                false,
                start,
                minute,
                Some(true),
                Some(Stay::ArrivedAfterDrain),
            ),
        ] {
            let drain = DrainStatus {
                excluded,
                started,
                timeout,
                finished,
                ..DrainStatus::default()
            };
            assert_eq!(drain.excuse(Time::now()), expected, "{drain:?}");
        }
    }

    #[test]
    fn the_drain_label_is_read_as_cluster_api_reads_it() {
        for (value, expected) in [
            ("skip", Some(Treatment::Skip)),
            ("Skip", Some(Treatment::Skip)),
            ("wait-completed", Some(Treatment::WaitCompleted)),
            ("sk-ip", None),
        ] {
            let pod = json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": value } } });
            assert_eq!(
                treatment(&Pod::from_object(&object("p", pod)), true),
                expected
            );
        }
    }

    #[test]
    fn the_first_matching_rule_by_name_decides() {
        let select = |value: &str| json!({ "matchLabels": { "k": value } });
        let rule = |name: &str, behavior: &str, machines, pods| {
            let spec = json!({ "drain": { "behavior": behavior, "order": 7 }, "machines": machines, "pods": pods });
            object(name, json!({ "spec": spec }))
        };
        let labels = |value: &str| [("k".to_owned(), value.to_owned())].into();
        let rules = vec![
            rule(
                "c",
                "Skip",
                json!([]),
                json!([{ "namespaceSelector": select("ns") }]),
            ),
            rule(
                "b",
                "Drain",
                json!([]),
                json!([{ "selector": select("db") }]),
            ),
            rule(
                "a",
                "Skip",
                json!([{ "clusterSelector": select("other") }]),
                json!([]),
            ),
        ];
        let rules = Rules::select(rules, &labels("machine"), &labels("cluster"));
        for (pod, namespace, expected) in [
            ("web", "ns", Treatment::Skip),
            ("db", "ns", Treatment::Evict(7)),
            ("web", "elsewhere", Treatment::Evict(0)),
        ] {
            assert_eq!(rules.treatment(&labels(pod), &labels(namespace)), expected);
        }
    }
}
