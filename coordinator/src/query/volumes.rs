//! `ListStuckVolumes` and `ExplainVolumes`. The plugin makes the same messages when it has no
//! coordinator to ask.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;
use tonic::Status;
use unmoor_core::{
    decide::{evidence::presence, stuck::Diagnosis},
    model::{Finding, Key, Lookups, Machine, Testimony},
};
use unmoor_proto::{
    text::printable,
    v1::{self, explain_volumes_request::Subject as Asked},
};

use super::{
    key_or_default, time_limit,
    wire::{testimony, timestamp},
};
use crate::{
    engine::Engine,
    stuck::{Answer, Error, Subject, Watch},
    witnesses::workload::Workload,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const CLOUD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAME_BYTES: usize = 253;

pub fn list(engine: &Engine, filter: &v1::ListStuckVolumesRequest) -> v1::ListStuckVolumesResponse {
    let mut watches = engine.stuck.all();
    watches.retain(|watch| {
        let Key { namespace, name } = &watch.workload.cluster;
        (filter.namespace.is_empty() || filter.namespace == *namespace)
            && (filter.cluster.is_empty() || filter.cluster == *name)
    });
    v1::ListStuckVolumesResponse {
        clusters: watches.iter().map(|watch| findings(watch)).collect(),
    }
}

pub async fn explain(
    engine: &Engine,
    request: v1::ExplainVolumesRequest,
) -> Result<v1::ExplainVolumesResponse, Status> {
    let time_limit = time_limit(request.timeout, TIMEOUT)?;
    let subject = subject(request.subject)?;
    if request.cluster.is_empty() {
        return Err(Status::invalid_argument("cluster is required"));
    }
    let cluster = key_or_default(&request.namespace, &request.cluster);
    // Not NOT_FOUND: where coordinators share a fleet, another may know it.
    let watch = engine.stuck.get(&cluster).ok_or_else(|| {
        let cluster = printable(&cluster.to_string(), 400);
        Status::failed_precondition(format!("no Cluster {cluster} has opted in here"))
    })?;
    match watch.explain(&subject, time_limit).await {
        Ok(mut found) => {
            ask_cloud(engine, &watch.workload, &mut found.diagnoses).await;
            Ok(answer(found))
        }
        Err(error @ Error::NotFound(_)) => Err(Status::not_found(error.to_string())),
        Err(Error::Workload(cause)) => Err(Status::unavailable(format!(
            "cannot read the cluster {cluster}: {cause}"
        ))),
    }
}

/// Has the cloud testify about the node of each diagnosis, where that is a Machine's.
async fn ask_cloud(engine: &Engine, workload: &Workload, diagnoses: &mut [Diagnosis]) {
    let Some(cluster) = engine.clusters.get(&workload.cluster) else {
        return;
    };
    let machines = engine
        .machines
        .indexed(&Machine::cluster_index(&cluster.key));
    let mut by_node = BTreeMap::<String, Vec<&mut Diagnosis>>::new();
    for it in diagnoses {
        by_node.entry(it.node.clone()).or_default().push(it);
    }
    let (cluster, machines, risks) = (&cluster, &machines, &engine.settings.risks());
    let looks = by_node.into_iter().map(|(node, diagnoses)| async move {
        let volumes = || diagnoses.iter().map(|it| &it.volume);
        let handles = volumes().map(|it| (it.driver.clone(), it.handle.clone()));
        let reading = match machines.iter().find(|it| it.node.as_ref() == Some(&node)) {
            None => Err(Testimony::new(
                Finding::NotAsked,
                "not asked: no Machine has that node",
            )),
            Some(machine) => {
                let glance = engine.clouds.glance(machine, cluster, handles.collect());
                (timeout(CLOUD_TIMEOUT, glance).await)
                    .map_err(|_| Testimony::unknown("the platform did not answer in time"))
            }
        };
        let catalog = workload.catalog(&Lookups {
            names: volumes().map(|it| it.persistent_volume.clone()).collect(),
            ..Lookups::default()
        });
        for it in diagnoses {
            it.said.cloud = reading.as_ref().map_or_else(Testimony::clone, |reading| {
                presence::in_cloud(&it.volume, &it.said.kubernetes, reading, &catalog, risks)
            });
        }
    });
    join_all(looks).await;
}

/// Names end up in URL paths and selectors.
fn subject(asked: Option<Asked>) -> Result<Subject, Status> {
    let name = |text: &str| {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_name = text.len() <= MAX_NAME_BYTES
            && text.starts_with(plain)
            && text.chars().all(|c| plain(c) || c == '-' || c == '.');
        is_name.then(|| text.to_owned()).ok_or_else(|| {
            let text = printable(text, 100);
            Status::invalid_argument(format!("\"{text}\" is not the name of a Kubernetes object"))
        })
    };
    let key = |text: &str| match text.split_once('/') {
        Some((namespace, rest)) => Ok(Key::new(name(namespace)?, name(rest)?)),
        None => Err(Status::invalid_argument(
            "a pod or a claim is NAMESPACE/NAME",
        )),
    };
    match asked {
        Some(Asked::Pod(pod)) => key(&pod).map(Subject::Pod),
        Some(Asked::Claim(claim)) => key(&claim).map(Subject::Claim),
        Some(Asked::PersistentVolume(volume)) => name(&volume).map(Subject::Volume),
        Some(Asked::Node(node)) => name(&node).map(Subject::Node),
        None => Err(Status::invalid_argument(
            "one of pod, claim, persistentVolume and node is required",
        )),
    }
}

pub fn findings(watch: &Watch) -> v1::ClusterVolumes {
    let workload = &watch.workload;
    let stuck = watch.findings().into_iter().map(|it| v1::Diagnosis {
        since: Some(timestamp(it.since)),
        ..diagnosis(it.diagnosis)
    });
    v1::ClusterVolumes {
        namespace: workload.cluster.namespace.clone(),
        name: workload.cluster.name.clone(),
        stuck: stuck.collect(),
        unreadable: (workload.sync_error().map(|it| it.to_string())).unwrap_or_default(),
        unheard: unheard(watch.unheard()),
    }
}

pub fn answer(found: Answer) -> v1::ExplainVolumesResponse {
    v1::ExplainVolumesResponse {
        summary: found.summary,
        diagnoses: found.diagnoses.into_iter().map(diagnosis).collect(),
        nodes: u32::try_from(found.nodes).unwrap_or(u32::MAX),
        unheard: unheard(found.unheard),
    }
}

fn unheard(nodes: BTreeMap<String, String>) -> Vec<v1::UnheardNode> {
    let node = |(node, detail)| v1::UnheardNode { node, detail };
    nodes.into_iter().map(node).collect()
}

fn diagnosis(it: Diagnosis) -> v1::Diagnosis {
    v1::Diagnosis {
        claim: it.volume.claim,
        persistent_volume: it.volume.persistent_volume,
        driver: it.volume.driver,
        handle: it.volume.handle,
        cause: it.cause.to_string(),
        reason: it.reason.map(|it| it.to_string()).unwrap_or_default(),
        node: it.node,
        next_node: it.next_node,
        pods: it.pods.iter().map(|pod| pod.key.to_string()).collect(),
        summary: it.summary,
        guest: Some(testimony(&it.said.guest)),
        kubernetes: Some(testimony(&it.said.kubernetes)),
        cloud: Some(testimony(&it.said.cloud)),
        next_step: it.next_step,
        command: it.command,
        since: None,
    }
}
