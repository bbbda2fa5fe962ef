//! The clusters that all tests of a process share.

use std::{env, fs, net::TcpStream, path::Path, process::Command, sync::OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};
use serde_json::json;

use super::{
    Api, Contract, ControlPlane,
    kinds::{CRD, INFRA_CLUSTER, INFRA_GROUP, INFRA_MACHINE, INFRA_TEMPLATE, Kind},
    webhooks,
};
use crate::{
    binaries::{self, supplied, tool},
    host::{
        free_address,
        pki::ServingCertificate,
        process::{Process, command},
        scratch,
    },
};

/// A control plane with Cluster API's controllers and the Departure CRD.
pub struct Management {
    pub plane: ControlPlane,
    /// Whether Cluster API admits objects, and so wants each Cluster to have infrastructure.
    pub has_webhooks: bool,
    controller: Process,
}

impl Management {
    /// This process's management cluster, started on first use.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Result<Management>> = OnceLock::new();
        share(&SHARED, Self::start)
    }

    /// The same, or a second one with a Cluster API release that serves only v1beta1.
    pub fn serving(contract: Contract) -> Result<&'static Self> {
        static OLDER: OnceLock<Result<Management>> = OnceLock::new();
        match contract {
            Contract::V1beta2 => Self::shared(),
            Contract::V1beta1 => share(&OLDER, Self::start_v1beta1),
        }
    }

    fn start_v1beta1() -> Result<Self> {
        let plane = ControlPlane::start("management-v1beta1")?;
        install_crd_folder(&plane.api, &tool("capi-v1beta1-crds")?)?;
        plane.api.install_crds(&unmoor_crds()?)?;
        let dir = scratch::directory("cluster-api-v1beta1")?;
        Self::run(plane, command(tool("capi-v1beta1")?), &dir)
    }

    fn start() -> Result<Self> {
        let management = Self::on(ControlPlane::start("management")?)?;
        management.plane.api.install_crds(&unmoor_crds()?)?;
        Ok(management)
    }

    /// Puts Cluster API, but nothing of Unmoor's, on a control plane. One for each process.
    pub fn on(plane: ControlPlane) -> Result<Self> {
        let dir = scratch::directory("cluster-api")?;
        let controller = match env::var_os("UNMOOR_RIG_CAPI") {
            Some(binary) => stock_controller(binary.as_ref(), &dir)?,
            None => command(tool("capi")?),
        };
        install_cluster_api_crds(&plane.api)?;
        Self::run(plane, controller, &dir)
    }

    /// Like [`Self::on`], with the rate limiting that Cluster API has by default.
    pub fn rate_limited(plane: ControlPlane) -> Result<Self> {
        let dir = scratch::directory("cluster-api-rate-limited")?;
        let mut controller = command(tool("capi")?);
        controller.arg("--rate-limiting");
        install_cluster_api_crds(&plane.api)?;
        Self::run(plane, controller, &dir)
    }

    /// Like [`Self::on`], with the MachineDeployment, MachineSet and MachineHealthCheck controllers,
    /// and the webhooks. Each `name` can be used once.
    pub fn with_pools(plane: ControlPlane, name: &str) -> Result<Self> {
        let dir = scratch::directory(name)?;
        let (address, certificate) = (free_address()?, ServingCertificate::create(&dir)?);
        install_crd_folder(&plane.api, &tool("capi-crds")?)?;
        for kind in [INFRA_CLUSTER, INFRA_TEMPLATE] {
            plane.api.install_crds(&infra_crd(kind))?;
        }
        let mut controller = command(tool("capi")?);
        controller.arg(format!("--webhook-port={}", address.port()));
        controller.arg("--webhook-cert-dir").arg(&dir);
        let management = Self::run(plane, controller, &dir)?;
        (management.controller)
            .wait_ready("the webhooks", || TcpStream::connect(address).is_ok())?;
        webhooks::register(&management.plane.api, address, &certificate.ca)?;
        Ok(Self {
            has_webhooks: true,
            ..management
        })
    }

    fn run(plane: ControlPlane, mut controller: Command, dir: &Path) -> Result<Self> {
        plane.api.install_crds(&infra_machine_crd())?;
        controller.arg("--kubeconfig").arg(&plane.kubeconfig_file);
        let controller = Process::start(controller, &dir.join("controller.log"))?;
        Ok(Self {
            plane,
            has_webhooks: false,
            controller,
        })
    }

    /// Fails if one of its servers has ended.
    pub fn check_running(&self) -> Result<()> {
        self.plane.check_running()?;
        self.controller.check_running()
    }
}

/// Installs the CRDs of the Cluster API version under test.
pub fn install_cluster_api_crds(api: &Api) -> Result<()> {
    install_crd_folder(api, &supplied("UNMOOR_RIG_CAPI_CRDS", "capi-crds")?)
}

pub(crate) fn install_crd_folder(api: &Api, crds: &Path) -> Result<()> {
    for file in fs::read_dir(crds).with_context(|| format!("reading {}", crds.display()))? {
        api.install_crds(&fs::read_to_string(file?.path())?)?;
    }
    Ok(())
}

/// A second cluster, with neither Cluster API nor Unmoor, started on first use.
pub fn spare_workload_cluster() -> Result<&'static ControlPlane> {
    static SHARED: OnceLock<Result<ControlPlane>> = OnceLock::new();
    share(&SHARED, || ControlPlane::start("workload"))
}

/// Starts a thing once. If that fails, every test fails with the same cause.
pub(crate) fn share<T>(
    slot: &OnceLock<Result<T>>,
    start: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    slot.get_or_init(start)
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))
}

/// An upstream build of Cluster API's manager.
fn stock_controller(binary: &Path, dir: &Path) -> Result<Command> {
    ensure!(
        getifaddrs()?.all(|link| link.flags.contains(InterfaceFlags::IFF_LOOPBACK)
            || !link.flags.contains(InterfaceFlags::IFF_UP)),
        "UNMOOR_RIG_CAPI opens its webhook port on every interface, so it runs only in a private \
         network namespace: use `make test SUITE=name CAPI=path`"
    );
    ServingCertificate::create(dir)?;
    let mut controller = command(binary);
    controller.arg("--webhook-cert-dir").arg(dir).args([
        format!("--webhook-port={}", free_address()?.port()),
        format!("--health-addr={}", free_address()?),
        format!("--diagnostics-address={}", free_address()?),
    ]);
    let flags = env::var("UNMOOR_RIG_CAPI_FLAGS");
    let flags = flags
        .as_deref()
        .unwrap_or("--feature-gates=ReconcilerRateLimiting=false");
    controller.args(flags.split_whitespace());
    Ok(controller)
}

pub(crate) fn unmoor_crds() -> Result<String> {
    let output = command(binaries::coordinator()?).arg("crd").output()?;
    ensure!(
        output.status.success(),
        "unmoor-coordinator crd: {output:?}"
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn infra_machine_crd() -> String {
    infra_crd(INFRA_MACHINE)
}

fn infra_crd(kind: Kind) -> String {
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let crd = json!({
        "apiVersion": CRD.api_version,
        "kind": CRD.name,
        "metadata": {
            "name": format!("{}.{INFRA_GROUP}", kind.plural),
            "labels": { "cluster.x-k8s.io/v1beta1": "v1", "cluster.x-k8s.io/v1beta2": "v1" },
        },
        "spec": {
            "group": INFRA_GROUP,
            "scope": "Namespaced",
            "names": { "kind": kind.name, "plural": kind.plural },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": anything },
            }],
        },
    });
    crd.to_string()
}
