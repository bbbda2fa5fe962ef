//! A witness plug-in for the simulated VMs, which lags and errs as each one's plan says.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{net::TcpListener, time::sleep};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, transport::Server};
use unmoor_proto::v1::{
    CheckRequest, CheckResponse, CloudDisk, CloudVm, LookRequest, LookResponse, Power, VmNotFound,
    look_response,
    witness_service_server::{WitnessService, WitnessServiceServer},
};

use super::{
    oracle::VolumeTruth,
    plan::CloudFate,
    report::Kind,
    storage::{AT_RISK_DRIVER, driver},
};
use crate::{
    host::{RUNTIME, free_address, lock},
    node::DRIVER,
};

/// That of the providerIDs which the plug-in is asked about.
pub const SCHEME: &str = "soak";
/// For how long a read can be stale. The plug-in declares it.
pub const LAG_SECONDS: u32 = 2;

pub struct Platform {
    pub address: SocketAddr,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// By providerID.
    vms: Mutex<BTreeMap<String, Arc<Mutex<Vm>>>>,
    throttles: AtomicBool,
}

#[derive(Default)]
pub struct Vm {
    fate: CloudFate,
    disks: Vec<CloudDisk>,
    /// When they last changed, and what they were before.
    earlier: Option<(Instant, Vec<CloudDisk>)>,
    just_missed: bool,
    /// What has really been served.
    pub played: BTreeSet<Kind>,
}

impl Platform {
    pub fn start() -> Result<Self> {
        let (address, state) = (free_address()?, Arc::<State>::default());
        let incoming = TcpListenerStream::new(RUNTIME.block_on(TcpListener::bind(address))?);
        let service = WitnessServiceServer::from_arc(state.clone());
        let task = RUNTIME.spawn(async move {
            let served = Server::builder().serve_with_incoming(service, incoming);
            served.await.expect("serving the plug-in");
        });
        Ok(Self {
            address,
            state,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn create(&self, provider_id: &str) -> Arc<Mutex<Vm>> {
        let mut vms = lock(&self.state.vms);
        vms.entry(provider_id.into()).or_default().clone()
    }

    pub fn destroy(&self, provider_id: &str) {
        lock(&self.state.vms).remove(provider_id);
    }

    /// While this is set, every look is refused.
    pub fn throttle(&self, throttles: bool) {
        self.state.throttles.store(throttles, Ordering::Release);
    }
}

impl Vm {
    /// From now on its looks go this way. What happened before has settled.
    pub fn meet(&mut self, fate: CloudFate) {
        (self.fate, self.earlier) = (fate, None);
    }

    pub fn record(&mut self, volumes: &[VolumeTruth]) {
        let attached = volumes.iter().filter(|it| it.is_cloud_disk() && it.disk);
        let disks: Vec<_> = attached
            .map(|volume| CloudDisk {
                driver: driver(volume).into(),
                handles: vec![volume.claim.clone()],
                dies_with_vm: volume.risk_in_cloud.then_some(true),
                ..CloudDisk::default()
            })
            .collect();
        if disks != self.disks {
            self.earlier = Some((Instant::now(), std::mem::replace(&mut self.disks, disks)));
        }
    }

    fn look(&mut self) -> Result<LookResponse, Status> {
        let lag = Duration::from_secs(LAG_SECONDS.into());
        let stale = (self.earlier.as_ref()).filter(|(changed, _)| changed.elapsed() < lag);
        let (kind, reply) = match (self.fate, stale, fastrand::u8(..10)) {
            (CloudFate::Down, ..) | (CloudFate::Errs, _, 0) => (
                Kind::CloudErred,
                Err(Status::unavailable("the API is down")),
            ),
            (CloudFate::Errs, _, 1) => (Kind::CloudErred, Ok(found(Power::Unspecified, &[]))),
            (CloudFate::Errs, _, 2) => (Kind::CloudErred, Ok(missing("another site"))),
            // Twice in a row would be proof that the VM has gone.
            (CloudFate::Errs, _, 3) if !self.just_missed => (Kind::CloudErred, Ok(missing(SCHEME))),
            (CloudFate::Lags, Some((_, disks)), ..7) => {
                (Kind::CloudLagged, Ok(found(Power::On, disks)))
            }
            _ => (Kind::CloudAnswered, Ok(found(Power::On, &self.disks))),
        };
        self.just_missed = kind == Kind::CloudErred;
        // The look that pins its scope comes before the deletion.
        self.played
            .extend((self.fate != CloudFate::Absent).then_some(kind));
        reply.map(|reply| LookResponse {
            settling_seconds: if self.fate == CloudFate::Lags {
                LAG_SECONDS
            } else {
                0
            },
            ..reply
        })
    }
}

fn missing(scope: &str) -> LookResponse {
    LookResponse {
        scope: scope.into(),
        drivers: vec![DRIVER.into(), AT_RISK_DRIVER.into()],
        result: Some(look_response::Result::NotFound(VmNotFound {})),
        ..LookResponse::default()
    }
}

fn found(power: Power, disks: &[CloudDisk]) -> LookResponse {
    let vm = CloudVm {
        power: power.into(),
        disks: disks.into(),
        ..CloudVm::default()
    };
    LookResponse {
        result: Some(look_response::Result::Vm(vm)),
        ..missing(SCHEME)
    }
}

#[tonic::async_trait]
impl WitnessService for State {
    async fn check(&self, _: Request<CheckRequest>) -> Result<Response<CheckResponse>, Status> {
        Ok(Response::new(CheckResponse {}))
    }

    async fn look(&self, request: Request<LookRequest>) -> Result<Response<LookResponse>, Status> {
        if self.throttles.load(Ordering::Acquire) {
            return Err(Status::resource_exhausted("the API is busy"));
        }
        let Some(vm) = lock(&self.vms).get(&request.get_ref().provider_id).cloned() else {
            return Ok(Response::new(missing(SCHEME)));
        };
        let reply = lock(&vm).look()?;
        if reply.settling_seconds > 0 {
            sleep(Duration::from_millis(fastrand::u64(..1000))).await;
        }
        Ok(Response::new(reply))
    }
}
