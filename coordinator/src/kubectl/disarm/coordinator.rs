//! Which coordinators to stop, and stopping them.

use std::time::Duration;

use clap::ValueEnum;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    core::Selector,
};
use tokio::time::{Instant, sleep};
use unmoor_core::model::{Cluster, Key, Mode, names, slim::decode};

use super::{Error, report::Report};
use crate::{
    adapters::MachineApi,
    k8s::{
        self, Api, Kind, key_of,
        pods::{ControllerSpec, phase},
    },
    kubectl::{
        COORDINATOR_SELECTOR,
        fleet::{Fleet, Selection, deployments},
        screen::{self, PLAIN, some_of, span},
    },
};

const POLL: Duration = Duration::from_millis(500);

pub struct Coordinator {
    pub key: Key,
    pub replicas: u64,
    pub serves: Selection,
    pub service_account: Key,
    pub machine_api: MachineApi,
    pod_selector: String,
}

/// The operator has named it, so it is stopped even if it serves more than `selection`.
pub async fn named(
    fleet: &Fleet,
    key: &Key,
    selection: &Selection,
    report: &mut Report,
) -> Result<Vec<Coordinator>, k8s::Error> {
    let Some(found) = fleet.api.get(&deployments(), key).await? else {
        report
            .warnings
            .push(format!("There is no Deployment {key} to stop."));
        return Ok(Vec::new());
    };
    let coordinator = Coordinator::read(&found);
    if !selection.contains(&coordinator.serves) {
        report.warnings.push(format!(
            "Coordinator {key} serves {}. While it is stopped, hooked Machines outside {selection} \
             cannot finish deleting.",
            coordinator.serves
        ));
    }
    Ok(vec![coordinator])
}

/// Those that serve nothing outside `selection`. Any other keeps running, since the hooks that it has
/// elsewhere need it, and so it must have no reason to put these back.
pub async fn discover(
    fleet: &Fleet,
    selection: &Selection,
    clusters: &[Cluster],
    report: &mut Report,
) -> Result<Vec<Coordinator>, Error> {
    let found = Coordinator::all(&fleet.api).await.map_err(Error::Search)?;
    let (within, wider): (Vec<_>, Vec<_>) =
        (found.into_iter()).partition(|coordinator| selection.contains(&coordinator.serves));
    for coordinator in wider.into_iter().filter(Coordinator::is_up) {
        let Coordinator { key, serves, .. } = coordinator;
        let served = |cluster: &&Cluster| serves.admits(&cluster.key, &cluster.labels);
        let opted_in: Vec<&Key> = (clusters.iter().filter(served))
            .filter(|cluster| cluster.mode != Mode::Off)
            .map(|cluster| &cluster.key)
            .collect();
        if let Some(first) = opted_in.first() {
            let here = opted_in.iter().filter(|it| it.namespace == first.namespace);
            let names: Vec<&str> = here.map(|it| it.name.as_str()).collect();
            return Err(Error::Shared {
                key: key.to_string(),
                serves: serves.to_string(),
                command: format!(
                    "kubectl{} -n {} label {} {} {}-",
                    fleet.flags,
                    first.namespace,
                    fleet.adapter.clusters().resource(),
                    names.join(" "),
                    names::MODE_LABEL
                ),
            });
        }
        if serves.contains(selection) || clusters.iter().any(|cluster| served(&cluster)) {
            let warning = format!("Coordinator {key} keeps running, since it serves {serves}.");
            report.warnings.push(warning);
        }
    }
    Ok(within)
}

impl Coordinator {
    pub async fn all(api: &Api) -> Result<Vec<Self>, k8s::Error> {
        let params = ListParams::default().labels(COORDINATOR_SELECTOR);
        let found = api.list(&deployments(), "", &params).await?;
        Ok(found.iter().map(Self::read).collect())
    }

    fn read(deployment: &DynamicObject) -> Self {
        let spec: ControllerSpec = decode(&deployment.data["spec"]);
        let containers = &spec.template.spec.containers;
        // One that cannot be read errs towards a coordinator that serves more.
        let setting = |flag, variable| containers.iter().find_map(|c| c.setting(flag, variable));
        let selector = spec.selector.and_then(|it| Selector::try_from(it).ok());
        let account = match spec.template.spec.service_account_name.as_str() {
            "" => "default",
            name => name,
        };
        Self {
            key: key_of(deployment),
            service_account: Key::new(deployment.namespace().unwrap_or_default(), account),
            machine_api: setting("--machine-api", "UNMOOR_MACHINE_API")
                .and_then(|it| MachineApi::from_str(&it, false).ok())
                .unwrap_or_default(),
            replicas: spec.replicas.unwrap_or(1),
            serves: Selection {
                namespace: setting("--namespace", "UNMOOR_NAMESPACE"),
                filter: setting("--watch-filter", "UNMOOR_WATCH_FILTER"),
                ..Selection::default()
            },
            pod_selector: selector.map_or(COORDINATOR_SELECTOR.into(), |it| it.to_string()),
        }
    }

    pub fn is_up(&self) -> bool {
        self.replicas > 0
    }

    pub async fn scale_down(&self, api: &Api) -> Result<(), k8s::Error> {
        // A coordinator whose end cannot be seen is better left running.
        self.live_pods(api).await?;
        match api.scale(&deployments(), &self.key, 0).await {
            Err(error) if !error.is_stale() => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn wait_gone(&self, api: &Api, limit: Duration) -> Result<(), Error> {
        let (key, began) = (&self.key, Instant::now());
        let mut announced = false;
        loop {
            let cause = match self.live_pods(api).await {
                Ok(pods) if pods.is_empty() => return Ok(()),
                Ok(pods) => some_of(&pods),
                Err(error) => error.to_string(),
            };
            if began.elapsed() >= limit {
                let (limit, key) = (span(limit), key.clone());
                return Err(Error::StillRunning { limit, key, cause });
            }
            if !std::mem::replace(&mut announced, true) {
                screen::aside("", PLAIN, &format!("Waiting for the pods of {key} to go."));
            }
            sleep(POLL).await;
        }
    }

    async fn live_pods(&self, api: &Api) -> Result<Vec<String>, k8s::Error> {
        let params = ListParams::default().labels(&self.pod_selector);
        let mut found = api
            .list(&Kind::pods(), &self.key.namespace, &params)
            .await?;
        // The Job that runs this very command may carry the same labels.
        found.retain(|pod| {
            !matches!(&*phase(pod), "Succeeded" | "Failed")
                && pod.owner_references().iter().all(|it| it.kind != "Job")
        });
        Ok(found.iter().map(ResourceExt::name_any).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::pods::Container;

    #[test]
    fn a_coordinators_namespace_is_read_however_it_is_spelled() {
        let variable = json!([{ "name": "UNMOOR_NAMESPACE", "value": "b" }]);
        for (container, expected) in [
            (json!({ "args": ["run", "--namespace=a"] }), Some("a")),
            (
                json!({ "command": ["x", "--namespace", "a"], "env": variable }),
                Some("a"),
            ),
            (
                json!({ "args": ["--namespace=a", "--namespace", "c"] }),
                Some("c"),
            ),
            (json!({ "args": ["run"], "env": variable }), Some("b")),
            (json!({ "args": ["--namespace=$(POD_NAMESPACE)"] }), None),
            (
                json!({ "env": [{ "name": "UNMOOR_NAMESPACE", "valueFrom": {} }] }),
                None,
            ),
        ] {
            let found = decode::<Container>(&container).setting("--namespace", "UNMOOR_NAMESPACE");
            assert_eq!(found.as_deref(), expected, "{container}");
        }
    }
}
