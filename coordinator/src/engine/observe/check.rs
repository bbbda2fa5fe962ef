//! One look at whether a drained Node's volumes have left, for `kubectl unmoor wait`. It reads as a
//! pass at the hook stage does, in the coordinator or in the plugin.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use unmoor_core::{
    decide::{
        drained,
        evidence::memory::Memory,
        wait::{self, Progress},
    },
    model::{Cluster, Finding, Machine, NodeMatch, Pod, Volume, drivers::RiskList},
};

use super::{READ_TIMEOUT, RESCAN_TIMEOUT, reach_agent, reader::NodeReader};
use crate::{
    metrics::Metrics,
    witnesses::{cloud::Clouds, workload::Workload},
};

const MEMORY_VERSION: u32 = 1;

/// What one look hands to the next, so that only an observation clears a volume.
#[derive(Default, Serialize, Deserialize)]
struct Remembered {
    version: u32,
    boot_id: String,
    volumes: Vec<Volume>,
}

/// Whom a look can ask.
pub struct NodeCheck<'a> {
    pub workload: &'a Arc<Workload>,
    pub cloud: Option<(&'a Clouds, &'a Cluster)>,
    pub risks: RiskList,
    pub metrics: &'a Arc<Metrics>,
}

pub struct Checked {
    pub progress: Progress,
    pub cordoned: bool,
    pub asked_cloud: bool,
    /// For the next look.
    pub memory: Vec<u8>,
}

/// `machine` is the Node's, if it has one. `None` if there is no such Node.
pub async fn check_node(
    check: NodeCheck<'_>,
    node: &str,
    machine: Option<Machine>,
    memory: &[u8],
) -> Option<Checked> {
    let workload = check.workload;
    let machine = machine.unwrap_or_else(|| Machine {
        node: Some(node.into()),
        ..Machine::default()
    });
    let before = (serde_json::from_slice::<Remembered>(memory).ok())
        .filter(|it| it.version == MEMORY_VERSION)
        .unwrap_or_default();
    reach_agent(workload, node, Duration::ZERO, check.metrics).await;
    let memory = Memory {
        volumes: before.volumes,
        binding: true,
        boot_id: before.boot_id.clone(),
    };
    let (clouds, cluster) = check.cloud.unzip();
    let mut reader = NodeReader::open(clouds, check.risks, workload, &machine, node, memory);
    let matters = |pods: &[Pod]| pods.iter().any(Pod::has_volumes);
    reader.read_pods(READ_TIMEOUT, matters).await;
    drained::mark_skipped(&mut reader.view.pods);
    let no_cluster = Cluster::default();
    let fresh =
        (reader.confirm(cluster.unwrap_or(&no_cluster), READ_TIMEOUT, RESCAN_TIMEOUT)).await;
    match reader.view.node_match {
        NodeMatch::Gone => return None,
        NodeMatch::Own(_) => {}
        _ => reader.doubt("the Node is not known to be the same machine".into()),
    }
    let (said, volumes) = reader.testimony_with_advice().await;
    let own = reader.view.own_node();
    let remembered = Remembered {
        version: MEMORY_VERSION,
        boot_id: own.map_or(before.boot_id, |it| it.boot_id.clone()),
        volumes: volumes.clone(),
    };
    Some(Checked {
        cordoned: own.is_none_or(|it| it.cordoned),
        asked_cloud: said.cloud.finding != Finding::NotAsked,
        memory: serde_json::to_vec(&remembered).unwrap_or_default(),
        progress: wait::progress(said, volumes, fresh, &drained::undrained_pods(&reader.view)),
    })
}
