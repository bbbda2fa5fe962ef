//! `QueryService`: what the coordinator knows, for `grpcurl` and other programs.

mod forecast;
pub mod node;
pub mod volumes;
pub mod wire;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::sync::{Semaphore, broadcast::error::RecvError, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use unmoor_core::model::{Finding, Key, Machine, Mode, Testimony};
use unmoor_proto::{
    text::printable,
    v1::{self, query_service_server::QueryService},
};

use crate::{engine::Engine, witnesses::workload::Workload};

const FORECAST_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub struct Queries {
    engine: Arc<Engine>,
    /// Turns at asking an agent for a forecast.
    turns: Arc<Semaphore>,
}

/// A watch selects Machines as a list does.
type Filter = v1::ListMachinesRequest;

fn admits(filter: &Filter, machine: &v1::Machine) -> bool {
    (filter.namespace.is_empty() || filter.namespace == machine.namespace)
        && (filter.cluster.is_empty() || filter.cluster == machine.cluster)
        && !(filter.deleting_only && machine.phase() == v1::Phase::Running)
}

fn time_limit(asked: Option<prost_types::Duration>, usual: Duration) -> Result<Duration, Status> {
    (asked.map_or(Ok(usual), Duration::try_from).ok())
        .filter(|limit| *limit <= MAX_TIMEOUT)
        .ok_or_else(|| Status::invalid_argument("timeout must be from 0s to 3600s"))
}

/// A request for one object that names no namespace means `default`.
fn key_or_default(namespace: &str, name: &str) -> Key {
    match namespace {
        "" => Key::new("default", name),
        _ => Key::new(namespace, name),
    }
}

fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}

impl Queries {
    pub fn new(engine: Arc<Engine>) -> Self {
        let turns = Arc::new(Semaphore::new(forecast::MAX_AT_ONCE));
        Self { engine, turns }
    }

    fn ready(&self) -> Result<(), Status> {
        self.engine.role.serving().map_err(Status::from)
    }

    /// A Machine of an opted-in Cluster.
    async fn present(&self, key: &Key, thorough: bool) -> Option<v1::Machine> {
        let engine = &self.engine;
        let machine = engine.machines.get(key)?;
        let mode = engine.clusters.get(&machine.cluster)?.mode;
        if mode == Mode::Off {
            return None;
        }
        let record = (engine.departures.known(key).into_iter())
            .find(|record| record.spec.machine_uid == machine.uid);
        let mut answer = match record {
            Some(record) => wire::present(&machine, &record),
            None => wire::unrecorded(&machine, engine.survey(&machine, thorough).await),
        };
        answer.mode = mode.as_str().into();
        answer.hooked = machine.is_hooked();
        if let Some(workload) = engine.workloads.get(&machine.cluster) {
            answer.agent_connected = workload.agents.is_connected(&answer.node);
            let is_at_rest = !thorough && answer.departure.is_empty();
            if is_at_rest && !answer.agent_connected && workload.has_agent(&answer.node) {
                wire::guest_not_asked(&mut answer);
            }
        }
        Some(answer)
    }

    fn cluster(&self, workload: &Workload) -> Option<v1::Cluster> {
        let (engine, key) = (&self.engine, &workload.cluster);
        let kubernetes = (workload.sync_error())
            .map_or(Testimony::new(Finding::Clear, ""), |cause| {
                Testimony::unknown(cause.to_string())
            });
        Some(v1::Cluster {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            mode: engine.clusters.get(key)?.mode.as_str().into(),
            kubernetes: Some(wire::testimony(&kubernetes)),
            cloud: Some(wire::testimony(&engine.cloud_health(key))),
            cloud_coverage: engine.cloud_coverage(key).map(wire::coverage),
            nodes_without_agent: (engine.machines.indexed(&Machine::cluster_index(key)).iter())
                .filter_map(|machine| machine.node.clone())
                .filter(|node| !workload.has_agent(node) && !workload.is_windows(node))
                .collect(),
            agents: self.agents(workload),
        })
    }

    fn agents(&self, workload: &Workload) -> Vec<v1::AgentRelease> {
        let machines = (self.engine.machines).indexed(&Machine::cluster_index(&workload.cluster));
        let nodes = machines.iter().filter_map(|it| it.node.as_deref());
        let mut counts: BTreeMap<(String, String), u32> = BTreeMap::new();
        for node in nodes.filter(|node| workload.has_agent(node)) {
            let heard = workload.agents.witness_of_node(node, None);
            let version = heard.map(|(_, snapshot)| printable(&snapshot.agent_version, 64));
            let image = workload.agent_pods(node).pop().map(|pod| pod.image.clone());
            let release = (version.unwrap_or_default(), image.unwrap_or_default());
            *counts.entry(release).or_default() += 1;
        }
        let release = |((version, image), nodes)| v1::AgentRelease {
            version,
            image,
            nodes,
        };
        counts.into_iter().map(release).collect()
    }

    fn keys(&self, filter: &Filter) -> Vec<Key> {
        let mut keys: Vec<Key> = (self.engine.machines.all().iter())
            .filter(|m| filter.namespace.is_empty() || filter.namespace == m.key.namespace)
            .map(|machine| machine.key.clone())
            .collect();
        keys.sort();
        keys
    }

    async fn follow(
        &self,
        filter: Filter,
        out: &mpsc::Sender<Result<v1::WatchMachinesResponse, Status>>,
    ) {
        let mut passes = self.engine.passes.subscribe();
        let mut sent: HashMap<Key, v1::Machine> = HashMap::new();
        let mut keys = self.keys(&filter);
        loop {
            for key in keys {
                let now = self
                    .present(&key, false)
                    .await
                    .filter(|m| admits(&filter, m));
                let machine = match (now, sent.remove(&key)) {
                    (Some(now), before) => {
                        sent.insert(key, now.clone());
                        Some(now).filter(|now| before.as_ref() != Some(now))
                    }
                    (None, before) => before.map(|before| self.final_update(&key, before)),
                };
                if machine.is_some() {
                    drop(out.send(Ok(v1::WatchMachinesResponse { machine })).await);
                }
            }
            keys = match passes.recv().await {
                Ok(key) => vec![key],
                Err(RecvError::Lagged(_)) => {
                    (self.keys(&filter).into_iter().chain(sent.keys().cloned())).collect()
                }
                Err(RecvError::Closed) => return,
            };
        }
    }

    /// The last update for a Machine that has gone. It comes from the Departure if there is one,
    /// since a quick deletion can end between two updates.
    fn final_update(&self, key: &Key, before: v1::Machine) -> v1::Machine {
        let record = (self.engine.departures.known(key).into_iter())
            .find(|record| record.key.name == before.departure);
        v1::Machine {
            phase: v1::Phase::Gone.into(),
            hooked: false,
            ..record.as_ref().map_or(before, wire::departing)
        }
    }
}

#[tonic::async_trait]
impl QueryService for Queries {
    async fn list_machines(
        &self,
        request: Request<v1::ListMachinesRequest>,
    ) -> Result<Response<v1::ListMachinesResponse>, Status> {
        self.ready()?;
        let filter = request.into_inner();
        let mut machines = Vec::new();
        for key in self.keys(&filter) {
            machines.extend(
                self.present(&key, false)
                    .await
                    .filter(|m| admits(&filter, m)),
            );
        }
        Ok(Response::new(v1::ListMachinesResponse { machines }))
    }

    async fn get_machine(
        &self,
        request: Request<v1::GetMachineRequest>,
    ) -> Result<Response<v1::GetMachineResponse>, Status> {
        self.ready()?;
        let v1::GetMachineRequest { namespace, name } = request.into_inner();
        if name.is_empty() {
            return Err(Status::invalid_argument("name is required"));
        }
        let key = key_or_default(&namespace, &name);
        let mut machine = self.present(&key, true).await;
        if machine.is_none() {
            let record = self.engine.departures.newest(&key).await;
            let record = record.map_err(|error| Status::unavailable(error.to_string()))?;
            machine = record.as_ref().map(wire::departing);
        }
        if machine.is_none() {
            let key = printable(&key.to_string(), 400);
            let cause = format!("no Machine {key} in an opted-in Cluster, and no Departure of one");
            return Err(Status::not_found(cause));
        }
        Ok(Response::new(v1::GetMachineResponse { machine }))
    }

    async fn check_node(
        &self,
        request: Request<v1::CheckNodeRequest>,
    ) -> Result<Response<v1::CheckNodeResponse>, Status> {
        self.ready()?;
        let asking = Box::pin(node::check(&self.engine, request.into_inner()));
        (self.engine.shutdown.run_until_cancelled(asking).await)
            .ok_or_else(stopping)?
            .map(Response::new)
    }

    async fn list_clusters(
        &self,
        request: Request<v1::ListClustersRequest>,
    ) -> Result<Response<v1::ListClustersResponse>, Status> {
        self.ready()?;
        let namespace = request.into_inner().namespace;
        let mut workloads = self.engine.workloads.all();
        workloads.retain(|w| namespace.is_empty() || w.cluster.namespace == namespace);
        workloads.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        let clusters = workloads.iter().filter_map(|w| self.cluster(w)).collect();
        Ok(Response::new(v1::ListClustersResponse {
            clusters,
            coordinator_version: env!("CARGO_PKG_VERSION").into(),
            departure_retention: self.engine.settings.departure_retention.try_into().ok(),
        }))
    }

    async fn forecast_waits(
        &self,
        request: Request<v1::ForecastWaitsRequest>,
    ) -> Result<Response<v1::ForecastWaitsResponse>, Status> {
        self.ready()?;
        let request = request.into_inner();
        let time_limit = time_limit(request.timeout, FORECAST_TIMEOUT)?;
        let mut machines = self.engine.machines.all();
        machines.retain(|it| {
            (request.namespace.is_empty() || request.namespace == it.key.namespace)
                && (request.cluster.is_empty() || request.cluster == it.cluster.name)
        });
        machines.sort_by(|a, b| a.key.cmp(&b.key));
        let asking = forecast::all(&self.engine, &self.turns, machines, time_limit);
        let forecasts =
            (self.engine.shutdown.run_until_cancelled(asking).await).ok_or_else(stopping)?;
        Ok(Response::new(v1::ForecastWaitsResponse { forecasts }))
    }

    async fn list_stuck_volumes(
        &self,
        request: Request<v1::ListStuckVolumesRequest>,
    ) -> Result<Response<v1::ListStuckVolumesResponse>, Status> {
        self.ready()?;
        Ok(Response::new(volumes::list(
            &self.engine,
            request.get_ref(),
        )))
    }

    async fn explain_volumes(
        &self,
        request: Request<v1::ExplainVolumesRequest>,
    ) -> Result<Response<v1::ExplainVolumesResponse>, Status> {
        self.ready()?;
        let asking = Box::pin(volumes::explain(&self.engine, request.into_inner()));
        (self.engine.shutdown.run_until_cancelled(asking).await)
            .ok_or_else(stopping)?
            .map(Response::new)
    }

    type WatchMachinesStream = ReceiverStream<Result<v1::WatchMachinesResponse, Status>>;

    async fn watch_machines(
        &self,
        request: Request<v1::WatchMachinesRequest>,
    ) -> Result<Response<Self::WatchMachinesStream>, Status> {
        self.ready()?;
        let request = request.into_inner();
        let filter = Filter {
            namespace: request.namespace,
            cluster: request.cluster,
            deleting_only: request.deleting_only,
        };
        let (out, stream) = mpsc::channel(16);
        let queries = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = queries.follow(filter, &out) => {}
                () = out.closed() => {}
                () = queries.engine.shutdown.cancelled() => {
                    drop(out.try_send(Err(stopping())));
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
