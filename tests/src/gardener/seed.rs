//! The clusters that hold Gardener's Machines, and the controller that acts on them.

use std::{fs, path::Path, sync::OnceLock};

use anyhow::Result;
use serde_json::json;

use super::WORKER;
use crate::{
    binaries::supplied,
    host::{
        free_address,
        process::{Process, command},
    },
    kubernetes::{Api, ControlPlane, install_crd_folder, kinds::CRD, share},
    unmoor::CHART,
};

/// This process's seed, started on first use. It has the Departure CRD, and no Cluster API.
pub(super) fn shared() -> Result<&'static ControlPlane> {
    static SHARED: OnceLock<Result<ControlPlane>> = OnceLock::new();
    share(&SHARED, || {
        let plane = ControlPlane::start_bare("seed", None)?;
        install_machine_crds(&plane.api)?;
        plane.api.install_crds(&worker_crd())?;
        let departures = fs::read_to_string(Path::new(CHART).join("files/crd.yaml"))?;
        plane.api.install_crds(&departures)?;
        Ok(plane)
    })
}

pub(super) fn install_machine_crds(api: &Api) -> Result<()> {
    install_crd_folder(api, &supplied("UNMOOR_RIG_MCM_CRDS", "mcm-crds")?)
}

/// Starts the machine controller of one namespace. Its VMs are the files in `vms`.
pub(super) fn start_controller(
    seed: &ControlPlane,
    workload: &ControlPlane,
    namespace: &str,
    vms: &Path,
    log: &Path,
) -> Result<Process> {
    let mut controller = command(supplied("UNMOOR_RIG_MCM", "mcm")?);
    controller.args([
        format!("--control-kubeconfig={}", seed.kubeconfig_file.display()),
        format!("--target-kubeconfig={}", workload.kubeconfig_file.display()),
        format!("--namespace={namespace}"),
        format!("--vms={}", vms.display()),
        format!("--port={}", free_address()?.port()),
    ]);
    controller.args([
        "--address=127.0.0.1",
        "--leader-elect=false",
        // Most of the tests' pods have no successor, for which it would wait 90 s.
        "--machine-pv-reattach-timeout=1s",
    ]);
    Process::start(controller, log)
}

/// A stand-in with no schema. Only a Worker's deletion matters.
fn worker_crd() -> String {
    let crd = json!({
        "apiVersion": CRD.api_version,
        "kind": CRD.name,
        "metadata": { "name": "workers.extensions.gardener.cloud" },
        "spec": {
            "group": "extensions.gardener.cloud",
            "scope": "Namespaced",
            "names": { "kind": WORKER.name, "plural": WORKER.plural },
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object" } },
            }],
        },
    });
    crd.to_string()
}
