//! The coordinator's query API, over a port-forward to each of its pods or at a given address.
//!
//! Every pod is asked: standbys refuse, and coordinators that share a fleet each know their part.

use std::{io, net::SocketAddr, time::Duration};

use futures::future::join_all;
use hyper_util::rt::TokioIo;
use kube::api::{DynamicObject, ListParams};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};
use unmoor_core::model::{Key, slim::decode};
use unmoor_proto::v1::{self, query_service_client::QueryServiceClient};

use super::{
    COORDINATOR_SELECTOR,
    fleet::{Fleet, Selection},
};
use crate::k8s::{
    self, Api, Kind, key_of,
    pods::{self, PodSpec},
};

const PORT_NAME: &str = "query";
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;

type Client = QueryServiceClient<Channel>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot look for the coordinator: {0}")]
    Search(#[from] k8s::Error),
    #[error("no running pod has the label {COORDINATOR_SELECTOR} and a port named {PORT_NAME}")]
    NoPod,
    #[error("no coordinator answers: {}", .0.join("; "))]
    NoAnswer(Vec<String>),
}

/// Why one coordinator gave no answer.
#[derive(Debug, thiserror::Error)]
enum RouteError {
    #[error(transparent)]
    Connect(#[from] io::Error),
    #[error(transparent)]
    Forward(#[from] k8s::Error),
    #[error("the port-forward {0}")]
    Broken(String),
    #[error("{}", cause(.0))]
    Call(Status),
    #[error("no answer in time")]
    TimedOut,
}

/// `None` if a coordinator answers, but none watches this Machine.
pub async fn machine(fleet: &Fleet, key: &Key) -> Result<Option<v1::Machine>, Error> {
    let answers = ask(fleet, TIMEOUT, async |mut client: Client| {
        let request = v1::GetMachineRequest {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
        };
        match client.get_machine(request).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            reply => Ok(reply?.into_inner().machine),
        }
    });
    // Any other phase is that of an earlier Machine with the same name.
    Ok((answers.await?.into_iter().flatten()).find(|said| said.phase() == v1::Phase::Running))
}

/// `None` if no coordinator that answers watches the Cluster. Within that, `None` if it has no such Node.
pub async fn check_node(
    fleet: &Fleet,
    request: &v1::CheckNodeRequest,
) -> Result<Option<Option<v1::CheckNodeResponse>>, Error> {
    let answers = ask(fleet, TIMEOUT * 2, async |mut client: Client| match client
        .check_node(request.clone())
        .await
    {
        Err(status) if status.code() == Code::FailedPrecondition => Ok(None),
        Err(status) if status.code() == Code::NotFound => Ok(Some(None)),
        reply => Ok(Some(Some(reply?.into_inner()))),
    });
    Ok(answers.await?.into_iter().flatten().next())
}

pub async fn clusters(fleet: &Fleet, selection: &Selection) -> Result<Vec<v1::Cluster>, Error> {
    let answers = coordinators(fleet, selection).await?;
    Ok(answers.into_iter().flat_map(|it| it.clusters).collect())
}

/// What each coordinator that answers says of itself and of its Clusters.
pub async fn coordinators(
    fleet: &Fleet,
    selection: &Selection,
) -> Result<Vec<v1::ListClustersResponse>, Error> {
    let answers = ask(fleet, TIMEOUT, async |mut client: Client| {
        let namespace = selection.namespace.clone().unwrap_or_default();
        let reply = client.list_clusters(v1::ListClustersRequest { namespace });
        Ok(reply.await?.into_inner())
    });
    answers.await
}

/// The coordinators ask their agents for at most `time_limit`.
pub async fn forecasts(
    fleet: &Fleet,
    selection: &Selection,
    time_limit: Duration,
) -> Result<Vec<v1::Forecast>, Error> {
    let answers = ask(fleet, time_limit + TIMEOUT, async |mut client: Client| {
        let reply = client.forecast_waits(v1::ForecastWaitsRequest {
            namespace: selection.namespace.clone().unwrap_or_default(),
            cluster: selection.cluster.clone().unwrap_or_default(),
            timeout: time_limit.try_into().ok(),
        });
        Ok(reply.await?.into_inner().forecasts)
    });
    Ok(answers.await?.concat())
}

/// Of one Cluster, or of all. Sorted by Cluster.
pub async fn stuck_volumes(
    fleet: &Fleet,
    cluster: Option<&Key>,
) -> Result<Vec<v1::ClusterVolumes>, Error> {
    let answers = ask(fleet, TIMEOUT, async |mut client: Client| {
        let Key { namespace, name } = cluster.cloned().unwrap_or_default();
        let cluster = name;
        let reply = client.list_stuck_volumes(v1::ListStuckVolumesRequest { namespace, cluster });
        Ok(reply.await?.into_inner().clusters)
    });
    let mut all = answers.await?.concat();
    all.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(all)
}

pub enum Explained {
    Found(v1::ExplainVolumesResponse),
    NoSubject,
    /// No coordinator that answered watches it.
    NoCluster,
}

/// `time_limit` is the request's own.
pub async fn explain_volumes(
    fleet: &Fleet,
    request: &v1::ExplainVolumesRequest,
    time_limit: Duration,
) -> Result<Explained, Error> {
    let answers = ask(
        fleet,
        time_limit + TIMEOUT * 2,
        async |mut client: Client| match client.explain_volumes(request.clone()).await {
            Err(status) if status.code() == Code::FailedPrecondition => Ok(None),
            Err(status) if status.code() == Code::NotFound => Ok(Some(Explained::NoSubject)),
            reply => Ok(Some(Explained::Found(reply?.into_inner()))),
        },
    );
    let answer = answers.await?.into_iter().flatten().next();
    Ok(answer.unwrap_or(Explained::NoCluster))
}

/// At least one answer.
async fn ask<T>(
    fleet: &Fleet,
    time_limit: Duration,
    call: impl AsyncFn(Client) -> Result<T, Status>,
) -> Result<Vec<T>, Error> {
    let attempts = routes(fleet).await?.into_iter().map(async |route| {
        let answer = tokio::time::timeout(time_limit, route.ask(&fleet.api, &call)).await;
        let answer = answer.unwrap_or(Err(RouteError::TimedOut));
        answer.map_err(|cause| match route {
            Route::Direct(address) => format!("{address}: {cause}"),
            Route::Forward(pod, _) => format!("pod {pod}: {cause}"),
        })
    });
    let (mut answers, mut causes) = (Vec::new(), Vec::new());
    for attempt in join_all(attempts).await {
        match attempt {
            Ok(answer) => answers.push(answer),
            Err(cause) => causes.push(cause),
        }
    }
    match (answers.is_empty(), causes.is_empty()) {
        (false, _) => Ok(answers),
        (true, true) => Err(Error::NoPod),
        (true, false) => Err(Error::NoAnswer(causes)),
    }
}

fn cause(status: &Status) -> String {
    if status.code() == Code::Unimplemented {
        return "it is older than this plugin".into();
    }
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    (causes.last()).map_or_else(|| status.message().to_owned(), ToString::to_string)
}

enum Route {
    Direct(SocketAddr),
    Forward(Key, u16),
}

/// The coordinators' pods, in any state.
pub async fn pods(fleet: &Fleet) -> Result<Vec<DynamicObject>, k8s::Error> {
    let params = ListParams::default().labels(COORDINATOR_SELECTOR);
    fleet.api.list(&Kind::pods(), "", &params).await
}

async fn routes(fleet: &Fleet) -> Result<Vec<Route>, Error> {
    if let Some(address) = fleet.query_address {
        return Ok(vec![Route::Direct(address)]);
    }
    let found = pods(fleet).await?;
    let route = |pod| Some(Route::Forward(key_of(pod), query_port(pod)?));
    Ok(found.iter().filter_map(route).collect())
}

impl Route {
    async fn ask<T>(
        &self,
        api: &Api,
        call: &impl AsyncFn(Client) -> Result<T, Status>,
    ) -> Result<T, RouteError> {
        match self {
            Self::Direct(address) => converse(TcpStream::connect(address).await?, call).await,
            Self::Forward(pod, port) => {
                let mut forward = api.port_forward(pod, *port).await?;
                let stream = forward
                    .take_stream()
                    .ok_or_else(|| RouteError::Broken("has no stream".into()))?;
                tokio::select! {
                    biased;
                    answer = converse(stream, call) => answer,
                    how = forward.broken() => Err(RouteError::Broken(how)),
                }
            }
        }
    }
}

async fn converse<T>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    call: &impl AsyncFn(Client) -> Result<T, Status>,
) -> Result<T, RouteError> {
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            stream
                .take()
                .ok_or(io::Error::other("the connection was closed")),
        )
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector);
    let client = Client::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    call(client).await.map_err(RouteError::Call)
}

fn query_port(pod: &DynamicObject) -> Option<u16> {
    let spec: PodSpec = decode(&pod.data["spec"]);
    let mut ports = spec.containers.iter().flat_map(|it| &it.ports);
    let port = ports.find(|port| port.name == PORT_NAME)?;
    port.number.filter(|_| pods::phase(pod) == "Running")
}
