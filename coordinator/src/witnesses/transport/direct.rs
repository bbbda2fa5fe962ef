//! A cluster and its agents with no coordinator in between, for the plugin.

use std::{sync::Arc, time::Duration};

use kube::api::DynamicObject;
use tokio_util::sync::{CancellationToken, DropGuard};
use unmoor_core::model::{Key, slim::decode};
use unmoor_proto::drivers::Profiles;

use crate::{
    k8s::{Api, Kind, pods::ControllerSpec},
    metrics::Metrics,
    witnesses::{
        Waker,
        workload::{self, Destination, Workload, Workloads},
    },
};

const FIRST_LISTS: Duration = Duration::from_mins(1);
const RESYNC: Duration = Duration::from_mins(10);
/// The annotation in which the chart hands its value `drivers` to the agents.
const PROFILES: &str = "unmoor.dev/driver-profiles";
const USUAL_PORT: u16 = 9556;

/// Its mirrors and tunnels last until it is dropped.
pub struct Direct {
    pub workload: Arc<Workload>,
    pub metrics: Arc<Metrics>,
    /// The operator's driver profiles, as the agent's chart was given them.
    pub profiles: Profiles,
    /// Why no agent can be asked at all, if that is so.
    pub no_agents: Option<NoAgents>,
    _open: DropGuard,
}

#[derive(Debug, thiserror::Error)]
pub enum NoAgents {
    #[error("DaemonSet {0} does not exist: install the chart unmoor-agent")]
    NotInstalled(Key),
    #[error("the agents of DaemonSet {0} dial a coordinator, so only that can ask them")]
    Dialling(Key),
    #[error(transparent)]
    Unreadable(crate::k8s::Error),
}

impl Direct {
    /// Returns once the cluster's Nodes and storage objects have been listed.
    pub async fn open(api: Api, daemon_set: &Key) -> Result<Self, workload::Error> {
        let kind = Kind::daemon_sets();
        let found = match api.get(&kind, daemon_set).await {
            Err(error) if error.code != 403 => return Err(error.into()),
            found => (found.map_err(NoAgents::Unreadable))
                .and_then(|it| it.ok_or_else(|| NoAgents::NotInstalled(daemon_set.clone()))),
        };
        let profiles = found.as_ref().ok().and_then(profiles).unwrap_or_default();
        let destination = found.and_then(|found| {
            let port = tunnel_port(&decode(&found.data["spec"]));
            Ok(Destination {
                port: port.ok_or_else(|| NoAgents::Dialling(daemon_set.clone()))?,
                daemon_set: daemon_set.clone(),
            })
        });
        let (tunnel, open) = (destination.as_ref().ok().cloned(), CancellationToken::new());
        let workload = Workloads::new(api, RESYNC, tunnel, Waker::channel().0, open.clone())
            .with_profiles(profiles.clone())
            .open_own(&Key::default());
        let direct = Self {
            workload,
            metrics: Arc::default(),
            profiles,
            no_agents: destination.err(),
            _open: open.drop_guard(),
        };
        direct.workload.wait_for_first_contact(FIRST_LISTS).await;
        direct.workload.sync_error().map_or(Ok(direct), Err)
    }
}

/// Agents refuse to start on profiles that cannot be parsed, so those are in use nowhere.
fn profiles(daemon_set: &DynamicObject) -> Option<Profiles> {
    let annotations = &daemon_set.data["spec"]["template"]["metadata"]["annotations"];
    Profiles::parse(PROFILES, annotations[PROFILES].as_str()?).ok()
}

/// `None` if the agents only dial.
fn tunnel_port(spec: &ControllerSpec) -> Option<u16> {
    let arguments = || (spec.template.spec.containers.iter()).flat_map(|it| &it.args);
    let mut listen = arguments().filter_map(|it| it.strip_prefix("--tunnel-listen="));
    match listen.next_back() {
        Some(address) => address.rsplit(':').next()?.parse().ok(),
        None => (!arguments().any(|it| it.starts_with("--coordinator"))).then_some(USUAL_PORT),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_port_is_the_one_that_the_agents_were_told_to_listen_on() {
        for (args, port) in [
            (json!(["run", "--tunnel-listen=127.0.0.1:7000"]), Some(7000)),
            (json!(["run", "--coordinator=https://example.com"]), None),
            (json!(null), Some(USUAL_PORT)),
        ] {
            let spec = json!({ "template": { "spec": { "containers": [{ "args": args }] } } });
            assert_eq!(tunnel_port(&decode(&spec)), port, "{args}");
        }
    }
}
