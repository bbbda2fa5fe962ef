//! Upstream's external-attacher, and the controller service of the rig's CSI driver behind it.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use anyhow::Result;
use futures::future::BoxFuture;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::UnixListener, task::spawn_blocking, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Response, Status,
    body::Body,
    server::{Grpc, UnaryService},
};
use tonic_prost::ProstCodec;

use super::{DRIVER, Volume, volume::Answer};
use crate::{
    binaries::tool,
    host::{
        RUNTIME, lock,
        process::{Process, command},
    },
};

const TICK: Duration = Duration::from_millis(20);

/// The fields that CSI's requests to publish and to unpublish both begin with.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
struct Placement {
    #[prost(string, tag = "1")]
    volume_id: String,
    #[prost(string, tag = "2")]
    node_id: String,
}

type Volumes = Arc<Mutex<BTreeMap<Placement, Weak<Volume>>>>;

/// It takes up every VolumeAttachment of the rig's driver in one cluster.
pub struct Attacher {
    process: Process,
    volumes: Volumes,
    _server: AbortOnDropHandle<()>,
}

impl Attacher {
    /// Keeps its socket and its log beside the kubeconfig.
    pub(crate) fn start(kubeconfig: &Path) -> Result<Self> {
        let (socket, volumes) = (kubeconfig.with_file_name("csi.sock"), Volumes::default());
        let listener = RUNTIME.block_on(async { UnixListener::bind(&socket) })?;
        let server = AbortOnDropHandle::new(RUNTIME.spawn(serve(listener, volumes.clone())));
        let mut attacher = command(tool("attacher")?);
        attacher.args(["--v=2", "--driver", DRIVER]);
        attacher.arg("--kubeconfig").arg(kubeconfig);
        attacher.arg("--csi-address").arg(socket);
        Ok(Self {
            process: Process::start(attacher, &kubeconfig.with_file_name("attacher.log"))?,
            volumes,
            _server: server,
        })
    }

    /// Has the driver answer for this volume on this node.
    pub(super) fn offer(&self, volume: &Arc<Volume>, node: &str) {
        let placement = Placement {
            volume_id: volume.handle.clone(),
            node_id: node.into(),
        };
        lock(&self.volumes).insert(placement, Arc::downgrade(volume));
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        self.process.check_running()
    }
}

async fn serve(listener: UnixListener, volumes: Volumes) {
    while let Ok((stream, _)) = listener.accept().await {
        let service = service_fn(|request| route(request, volumes.clone()));
        let connection = http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream), service);
        connection.await.ok();
    }
}

async fn route(
    request: http::Request<Incoming>,
    volumes: Volumes,
) -> Result<http::Response<Body>, Infallible> {
    let act = match request.uri().path() {
        "/csi.v1.Controller/ControllerPublishVolume" => Volume::publish,
        "/csi.v1.Controller/ControllerUnpublishVolume" => Volume::unpublish,
        other => return Ok(Status::unimplemented(other).into_http()),
    };
    let mut grpc = Grpc::new(ProstCodec::default());
    Ok(grpc.unary(Method { volumes, act }, request).await)
}

#[derive(Clone)]
struct Method {
    volumes: Volumes,
    act: fn(&Volume) -> Result<Answer>,
}

impl Method {
    fn attempt(&self, placement: &Placement) -> Result<Answer> {
        let known = lock(&self.volumes).get(placement).map(Weak::upgrade);
        match known {
            // The attacher can hear of a pod's volume before the pod's node does.
            None => Ok(Answer::NotYet),
            // Its test has ended.
            Some(None) => Ok(Answer::Done),
            Some(Some(volume)) => (self.act)(&volume),
        }
    }

    /// Lasts until the driver has an answer, or the attacher hangs up.
    async fn answer(self, placement: Placement) -> Result<Response<()>, Status> {
        loop {
            let (method, placement) = (self.clone(), placement.clone());
            let attempt = spawn_blocking(move || method.attempt(&placement)).await;
            match attempt.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(Answer::NotYet) => sleep(TICK).await,
                Ok(Answer::Done) => return Ok(Response::new(())),
                Ok(Answer::Failed(message)) => return Err(Status::internal(message)),
                Err(error) => return Err(Status::unknown(format!("the rig failed: {error:#}"))),
            }
        }
    }
}

impl UnaryService<Placement> for Method {
    type Response = ();
    type Future = BoxFuture<'static, Result<Response<()>, Status>>;

    fn call(&mut self, request: Request<Placement>) -> Self::Future {
        Box::pin(self.clone().answer(request.into_inner()))
    }
}
