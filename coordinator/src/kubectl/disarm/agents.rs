//! Removing the agent from workload clusters. Deleting a ClusterResourceSet leaves it there.

use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde::Serialize;
use unmoor_core::model::{Cluster, Key, slim::decode};

use super::IN_FLIGHT;
use crate::{
    adapters,
    k8s::{
        self, Api, Kind, key_of,
        pods::{ControllerSpec, PodSpec},
    },
    kubectl::{PART_OF, cli::Disarm, fleet::deployments},
    witnesses::workload::connect,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Visit {
    pub namespace: String,
    pub name: String,
    /// Such as `DaemonSet unmoor-agent`.
    pub removed: Vec<String>,
    /// Why the agent's namespace stays.
    pub namespace_kept: Option<String>,
    pub error: Option<String>,
}

/// Visits Clusters that are not opted in too: one that has opted out still has its agent.
pub async fn remove(management: &Api, clusters: &[Cluster], options: &Disarm) -> Vec<Visit> {
    let visits = stream::iter(clusters).map(async |cluster| {
        let mut visit = Visit {
            namespace: cluster.key.namespace.clone(),
            name: cluster.key.name.clone(),
            removed: Vec::new(),
            namespace_kept: None,
            error: None,
        };
        visit.error = match connect(management, &cluster.kubeconfig).await {
            Ok(api) => visit
                .clear(&api, options)
                .await
                .err()
                .map(|e| e.to_string()),
            Err(cause) => Some(cause.to_string()),
        };
        visit
    });
    visits.buffered(IN_FLIGHT).collect().await
}

impl Visit {
    async fn clear(&mut self, api: &Api, options: &Disarm) -> Result<(), k8s::Error> {
        let account = &options.agent_service_account;
        let mut delete = async |kind: &Kind, label: &str, object: &DynamicObject| {
            if !options.dry_run {
                api.delete(kind, &key_of(object), object.uid()).await?;
            }
            self.removed.push(format!("{label} {}", object.name_any()));
            Ok::<(), k8s::Error>(())
        };
        let all = ListParams::default();
        for set in api
            .list(&Kind::daemon_sets(), &account.namespace, &all)
            .await?
        {
            if is_agent(&set, account) {
                delete(&Kind::daemon_sets(), "DaemonSet", &set).await?;
            }
        }
        let accounts = Kind::new("v1", "ServiceAccount", "serviceaccounts");
        if let Some(found) = api.get(&accounts, account).await? {
            delete(&accounts, "ServiceAccount", &found).await?;
        }
        let namespaces = Kind::namespaces();
        let found = api
            .get(&namespaces, &Key::global(&account.namespace))
            .await?;
        if let Some(namespace) = found.filter(|it| it.metadata.deletion_timestamp.is_none()) {
            match reason_to_keep(api, &namespace, account).await? {
                None => delete(&namespaces, "Namespace", &namespace).await?,
                kept => self.namespace_kept = kept,
            }
        }
        Ok(())
    }
}

/// Whether this is the agent's DaemonSet, or a pod of it.
fn is_agent(object: &DynamicObject, account: &Key) -> bool {
    let spec = &object.data["spec"];
    let specs: [PodSpec; 2] = [decode::<ControllerSpec>(spec).template.spec, decode(spec)];
    specs
        .iter()
        .any(|it| it.service_account_name == account.name)
}

/// Anything else that lives there keeps the namespace. In a cluster that manages itself, or others,
/// that is the coordinator.
async fn reason_to_keep(
    api: &Api,
    namespace: &DynamicObject,
    account: &Key,
) -> Result<Option<String>, k8s::Error> {
    let (label, value) = PART_OF;
    if namespace.labels().get(label).is_none_or(|it| it != value) {
        return Ok(Some(format!("it lacks the label {label}={value}")));
    }
    // A cluster that manages itself may keep its own Cluster here.
    let clusters = (adapters::all().iter().map(|it| it.clusters())).filter(|it| !it.is_namespace());
    let usual = [
        deployments(),
        Kind::daemon_sets(),
        Kind::new("apps/v1", "StatefulSet", "statefulsets"),
        Kind::pods(),
        Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
        Kind::new("batch/v1", "CronJob", "cronjobs"),
    ];
    for kind in usual.into_iter().chain(clusters) {
        let found = match api
            .list(&kind, &account.namespace, &ListParams::default())
            .await
        {
            Err(error) if error.code == 404 => continue,
            listed => listed?,
        };
        if let Some(other) = found.iter().find(|object| !is_agent(object, account)) {
            return Ok(Some(format!(
                "it holds {}/{}",
                kind.plural(),
                other.name_any()
            )));
        }
    }
    Ok(None)
}
