//! Whether the coordinator can do as its flags say on this management cluster, and in which dialect.

use std::time::Duration;

use kube::api::ListParams;
use tokio::{sync::watch, time::sleep};

use crate::{
    departure::Stored,
    k8s::{Api, Health},
    machines::{Dialect, MachineApi},
    options::Options,
    serve::Error,
};

const REDISCOVER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("the CRD {crd} is missing from the management cluster; {remedy}")]
    MissingCrd { crd: String, remedy: &'static str },
    #[error(
        "the management cluster serves no MachineDrainRules, so its Cluster API is older than 1.9 \
         and cannot say when it waits for a hook; upgrade it"
    )]
    TooOld,
    #[error("Gardener's Machines carry no label for --watch-filter; use --namespace")]
    WatchFilter,
    #[error("driver {0} is in both --at-risk-drivers and --not-at-risk-drivers")]
    BothLists(String),
    #[error("the management cluster no longer serves {0}; stopping, to find what it serves now")]
    Withdrawn(&'static str),
}

pub async fn check(api: &Api, options: &Options) -> Result<Dialect, Error> {
    let failed = |error| Error::Management(error, api.server.clone());
    let (choice, settings) = (options.machine_api, &options.settings);
    let risks = settings.risks();
    if let Some(driver) = risks.added.iter().find(|it| risks.removed.contains(it)) {
        return Err(Unfit::BothLists(driver.clone()).into());
    }
    let found = choice.discover(api).await.map_err(failed)?;
    let dialect = found.unwrap_or(choice.preferred());
    if dialect == Dialect::V1Beta1 && !api.serves(&dialect.drain_rules()).await.map_err(failed)? {
        return Err(Unfit::TooOld.into());
    }
    if dialect == Dialect::Gardener && settings.watch_filter.is_some() {
        return Err(Unfit::WatchFilter.into());
    }
    let install = match choice {
        MachineApi::Auto => "install Cluster API 1.9 or later, or machine-controller-manager",
        MachineApi::ClusterApi => "install Cluster API 1.9 or later",
        MachineApi::Gardener => "install machine-controller-manager",
    };
    let namespace = settings.namespace.as_deref().unwrap_or_default();
    for (kind, remedy) in [
        (dialect.machines(), install),
        (dialect.clusters(), install),
        (
            Stored::kind(),
            "run: unmoor-coordinator crd | kubectl apply -f -",
        ),
    ] {
        match api
            .list(&kind, namespace, &ListParams::default().limit(1))
            .await
        {
            Err(error) if error.code == 404 => {
                let crd = kind.resource();
                return Err(Unfit::MissingCrd { crd, remedy }.into());
            }
            listed => drop(listed.map_err(failed)?),
        }
    }
    tracing::info!(version = dialect.api_version(), "found the Machine API");
    Ok(dialect)
}

/// Returns once an upgrade has taken away the version that the coordinator started with.
pub async fn withdrawn(
    api: &Api,
    dialect: Dialect,
    mut machines: watch::Receiver<Health>,
) -> Unfit {
    loop {
        drop((machines.wait_for(|health| matches!(health, Health::Failing(_)))).await);
        sleep(REDISCOVER).await;
        if api
            .serves(&dialect.machines())
            .await
            .is_ok_and(|served| !served)
        {
            return Unfit::Withdrawn(dialect.api_version());
        }
    }
}
