//! Worlds that tests share, each with Machines of its own, and what tests do to a whole Cluster.

use std::{net::SocketAddr, sync::OnceLock, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    binaries::tool,
    host::{free_address, process::command},
    kubernetes::{
        ControlPlane, Object,
        kinds::{INFRA_GROUP, INFRA_MACHINE, SECRET},
        share,
    },
    unmoor::Coordinator,
    world::{Options, World},
};

pub type Flags<'a> = &'a [(&'a str, &'a str)];

/// The timeout of the [`hasty`] and the [`impatient`] world.
pub const TIMEOUT: Duration = Duration::from_secs(3);
pub const PATIENT: Flags = &[("--doubt-timeout", "1h")];

/// No clock runs out here, so a release is one that needed none.
pub fn patient() -> Result<&'static World> {
    static WORLD: OnceLock<Result<World>> = OnceLock::new();
    share(&WORLD, || with_flags("patient", PATIENT))
}

/// Doubt runs out after [`TIMEOUT`], so a hold that lasts here is one that doubt cannot end.
pub fn hasty() -> Result<&'static World> {
    static WORLD: OnceLock<Result<World>> = OnceLock::new();
    let flags = [("--doubt-timeout", "3s"), ("--reconnect-grace", "0s")];
    share(&WORLD, || with_flags("hasty", &flags))
}

/// Holds and doubt both run out after [`TIMEOUT`].
pub fn impatient() -> Result<&'static World> {
    static WORLD: OnceLock<Result<World>> = OnceLock::new();
    let flags = [
        ("--hold-timeout", "3s"),
        ("--doubt-timeout", "3s"),
        ("--reconnect-grace", "0s"),
    ];
    share(&WORLD, || with_flags("impatient", &flags))
}

pub fn with_flags(name: &str, flags: Flags) -> Result<World> {
    let options = Options {
        coordinator: Some(flags),
        ..Options::default()
    };
    World::with(name, &options)
}

/// An opted-in Cluster for which the test starts a coordinator itself.
pub fn unattended(name: &str) -> Result<World> {
    let options = Options {
        coordinator: None,
        ..Options::default()
    };
    World::with(name, &options)
}

/// Gives the Cluster a control plane object, which stays when deleted. Any kind with a contract
/// label will do for Cluster API.
pub fn add_control_plane(world: &World, external: bool) -> Result<Object> {
    let plane = (world.management.api).watched(INFRA_MACHINE, &world.namespace, "plane")?;
    plane.create(json!({
        "metadata": { "finalizers": ["rig.unmoor.dev/plane"] },
        "status": {
            "initialization": { "controlPlaneInitialized": true },
            "externalManagedControlPlane": external,
        },
    }))?;
    let reference = json!({ "apiGroup": INFRA_GROUP, "kind": INFRA_MACHINE.name, "name": "plane" });
    (world.cluster).patch(&json!({ "spec": { "controlPlaneRef": reference } }))?;
    world.wait_until("Cluster API to adopt the control plane", || {
        Ok(plane.seen()["metadata"]["ownerReferences"].is_array())
    })?;
    Ok(plane)
}

fn kubeconfig_secret(world: &World) -> Object {
    let name = format!("{}-kubeconfig", world.cluster.name);
    world.management.api.object(SECRET, &world.namespace, &name)
}

/// Stores an edited copy of the administrator's kubeconfig in the Cluster's Secret. `edit` gets its
/// `cluster` and its `user`. Cluster API keeps the connection that it already has.
pub fn set_kubeconfig(world: &World, edit: impl FnOnce(&mut Value, &mut Value)) -> Result<()> {
    let kubeconfig = edited_kubeconfig(world.workload, edit)?;
    kubeconfig_secret(world).patch(&json!({ "stringData": { "value": kubeconfig } }))?;
    Ok(())
}

/// Points the Cluster's Secret at a closed port. A running coordinator may take a while to notice.
pub fn cut_off(world: &World) -> Result<()> {
    point_at(world, free_address()?)
}

pub fn point_at(world: &World, server: SocketAddr) -> Result<()> {
    set_kubeconfig(world, |cluster, _| {
        cluster["server"] = format!("https://{server}").into();
    })
}

pub fn edited_kubeconfig(
    plane: &ControlPlane,
    edit: impl FnOnce(&mut Value, &mut Value),
) -> Result<String> {
    let mut kubeconfig: Value = serde_json::from_str(&plane.kubeconfig)?;
    let mut user = kubeconfig["users"][0]["user"].take();
    edit(&mut kubeconfig["clusters"][0]["cluster"], &mut user);
    kubeconfig["users"][0]["user"] = user;
    Ok(kubeconfig.to_string())
}

/// Runs the real `kubectl` in the world's namespace, and returns what it printed.
pub fn kubectl(world: &World, words: &[&str]) -> Result<String> {
    let output = command(tool("kubectl")?)
        .arg("--kubeconfig")
        .arg(&world.management.kubeconfig_file)
        .arg("--cache-dir")
        .arg(world.dir.join("kubectl"))
        .args(["--namespace", &world.namespace])
        .args(words)
        .output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl {words:?}: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The value of the first series of this name whose labels include all of `labels`.
pub fn metric(coordinator: &Coordinator, name: &str, labels: &[&str]) -> Result<Option<u64>> {
    let page = coordinator.http_get("/metrics")?;
    let line = page.lines().find(|line| {
        line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|l| line.contains(l))
    });
    let value = line.and_then(|line| line.rsplit(' ').next());
    Ok(value.map(str::parse).transpose()?)
}
