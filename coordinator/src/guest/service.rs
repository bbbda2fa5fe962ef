//! `AgentService` for agents that dial in.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming, metadata::MetadataMap};
use unmoor_proto::{
    CLUSTER_METADATA,
    text::printable,
    v1::{ReportRequest, ReportResponse, agent_service_server::AgentService},
};

use super::{Session, Speaker, auth, listener::Ticket};
use crate::{engine::Engine, k8s::Key, workload::Workload};

pub struct Reports(pub Arc<Engine>);

impl Reports {
    async fn admit(&self, metadata: &MetadataMap) -> Result<(Arc<Workload>, Speaker), Status> {
        self.0.serving().map_err(Status::unavailable)?;
        let header = |name: &str| metadata.get(name).and_then(|value| value.to_str().ok());
        let token = (header("authorization").and_then(|value| value.strip_prefix("Bearer ")))
            .filter(|token| !token.trim().is_empty())
            .ok_or_else(|| Status::unauthenticated("no bearer token"))?;
        let (namespace, name) = (header(CLUSTER_METADATA).and_then(|v| v.split_once('/')))
            .ok_or_else(|| {
                Status::invalid_argument(format!("{CLUSTER_METADATA} must be NAMESPACE/NAME"))
            })?;
        let cluster = Key::new(namespace, name);
        let workload = self.0.workloads.get(&cluster).ok_or_else(|| {
            let cluster = printable(&cluster.to_string(), 200);
            Status::permission_denied(format!("no Cluster {cluster} has opted in here"))
        })?;
        let account = &self.0.settings.agent_service_account;
        let speaker = auth::authenticate(&workload, token.trim(), account).await?;
        Ok((workload, speaker))
    }
}

#[tonic::async_trait]
impl AgentService for Reports {
    type ReportStream = ReceiverStream<Result<ReportResponse, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let (metadata, extensions, requests) = request.into_parts();
        let engine = self.0.clone();
        let admitted = self.admit(&metadata).await;
        let (workload, speaker) = admitted.inspect_err(|status| engine.metrics.refused(status))?;
        let admission = extensions.get::<Ticket>().map(Ticket::admit);
        let (responses, stream) = mpsc::channel(16);
        tokio::spawn(async move {
            let (cluster, node) = (workload.cluster.clone(), speaker.node.clone());
            tracing::debug!(%cluster, node, "agent connected");
            if let Err(status) = Session::run(workload, speaker, requests, &responses).await {
                tracing::info!(%cluster, node, cause = status.message(), "agent stream ended");
                engine.metrics.refused(&status);
                drop(responses.try_send(Err(status)));
            }
            drop(admission);
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
