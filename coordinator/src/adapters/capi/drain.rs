//! What became of Cluster API's drain, and so why a pod is still there at the hook stage.

use std::collections::{HashMap, hash_map::Entry};

use unmoor_core::model::{DrainStatus, Key, Pod, Stay, Time, Treatment};

use super::{ClusterApi, rules::Rules, surroundings::has_control_plane_machine};
use crate::{adapters::Drain, k8s::clock, witnesses::workload};

impl ClusterApi {
    /// Fills in each pod's treatment. It reads only what these pods make necessary, which after an
    /// ordinary drain is nothing.
    pub(super) async fn treat(
        self,
        drain: &Drain<'_>,
        pods: Vec<&mut Pod>,
    ) -> Result<(), workload::Error> {
        let Drain {
            api,
            workload,
            machine,
            cluster,
            ..
        } = *drain;
        let excused = machine.is_paced() || excuse(&machine.drain, clock::now()).is_some();
        let mut rules = None;
        let mut namespaces = HashMap::new();
        for pod in pods {
            // Drain evicts the pods of a DaemonSet that no longer exists.
            let owned = match &pod.daemon_set {
                Some(name) if !excused || !pod.claims.is_empty() => {
                    let owner = Key::new(&pod.key.namespace, name);
                    workload.daemon_set_exists(&owner).await?
                }
                _ => true,
            };
            if let Some(outright) = treatment(pod, owned) {
                pod.treatment = outright;
                continue;
            }
            let rules = match &mut rules {
                Some(rules) => rules,
                unread => unread.insert(Rules::read(self, api, machine, cluster).await?),
            };
            let namespace = match namespaces.entry(pod.key.namespace.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) if rules.is_empty() => new.insert([].into()),
                Entry::Vacant(new) => {
                    new.insert(workload.namespace_labels(&pod.key.namespace).await?)
                }
            };
            pod.treatment = rules.treatment(&pod.labels, namespace);
        }
        Ok(())
    }

    /// Marks the pods that will not leave, and returns those that nothing excuses.
    pub(super) async fn mark_staying(
        self,
        drain: &Drain<'_>,
        pods: &mut [Pod],
    ) -> Result<Vec<String>, workload::Error> {
        let machine = drain.machine;
        let remains = |pod: &&mut Pod| !pod.evicted && !pod.finished;
        self.treat(drain, pods.iter_mut().filter(remains).collect())
            .await?;
        let (skipped, drainable): (Vec<_>, Vec<_>) =
            (pods.iter_mut().filter(remains)).partition(|pod| pod.treatment == Treatment::Skip);
        for pod in skipped {
            pod.stays = Some(Stay::DrainSkipsPod);
        }
        let mut cause = excuse(&machine.drain, clock::now());
        if cause.is_none()
            && !drainable.is_empty()
            && !drain.surroundings.control_plane_may_be_external
            && !has_control_plane_machine(self, drain.api, machine).await?
        {
            cause = Some(Stay::NoControlPlaneMachine);
        }
        let mut undrained = Vec::new();
        for pod in drainable {
            pod.stays = cause;
            undrained.extend(cause.is_none().then(|| pod.name.clone()));
        }
        undrained.sort();
        Ok(undrained)
    }
}

/// Why a pod that drain would evict still runs, if the Machine alone explains it. Reaching the
/// hook is no proof of a drain: one failed read makes Cluster API 1.14 skip it for good.
fn excuse(drain: &DrainStatus, now: Time) -> Option<Stay> {
    if drain.excluded {
        return Some(Stay::DrainExcluded);
    }
    let started = drain.started?;
    let overdue = drain.timeout.is_some_and(|limit| now >= started + limit);
    match drain.finished {
        Some(false) | None if overdue => Some(Stay::DrainTimedOut),
        Some(false) => None,
        Some(true) | None => Some(Stay::ArrivedAfterDrain),
    }
}

/// What drain does with this pod, in the order of Cluster API's filters. `None` means that
/// MachineDrainRules decide.
fn treatment(pod: &Pod, daemon_set_exists: bool) -> Option<Treatment> {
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
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::k8s::{FromObject, object};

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
            assert_eq!(excuse(&drain, clock::now()), expected, "{drain:?}");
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
