//! Several workload clusters under one coordinator: its scope, their isolation, their credentials.

use std::{fs, net::TcpListener, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tonic::Code;
use unmoor_tests::{
    host::{free_address, pki::ServingCertificate, wait::stays},
    kubernetes::{
        Api, Object,
        api::text,
        kinds::{Kind, NODE, SERVICE_ACCOUNT},
    },
    unmoor::{HOOK, ScriptedAgent},
    world::{Options, World},
};

use crate::support::{
    RawStream, Scene, connect, label,
    worlds::{
        PATIENT, cut_off, edited_kubeconfig, metric, patient, point_at, set_kubeconfig, unattended,
    },
};

const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

/// Starts the coordinator of `host` for all namespaces, and for what is labelled with its name.
fn start_filtered(host: &World) -> Result<()> {
    let scope = [("--namespace", ""), ("--watch-filter", &host.namespace)];
    host.coordinator.start(&[PATIENT, &scope].concat())
}

/// A Machine of `world` that the filtered coordinator of `host` protects.
fn adopted<'a>(host: &'a World, world: &'a World, name: &str) -> Result<Scene<'a>> {
    label(&world.cluster, WATCH_FILTER, Some(&host.namespace))?;
    let mut scene = Scene::with(world, name, |machine| {
        machine["metadata"]["labels"][WATCH_FILTER] = host.namespace.as_str().into();
    })?;
    scene.coordinator = &host.coordinator;
    host.wait_until("the hook", || Ok(scene.has_hook()))?;
    Ok(scene)
}

fn assert_untouched(scene: &Scene) -> Result<()> {
    scene.delete()?;
    scene.wait_deleted()?;
    for version in scene.object.history() {
        assert!(version["metadata"]["annotations"][HOOK].is_null());
    }
    assert!(scene.departures()?.is_empty());
    Ok(())
}

#[test]
fn a_coordinator_stays_in_its_namespace() -> Result<()> {
    let (inside, outside) = (patient()?, unattended("outside")?);
    let stranger = Scene::new(&outside, "worker")?;
    Scene::new(inside, "insider")?;
    let (cluster, token) = (outside.cluster_id(), stranger.token()?);
    let agent = ScriptedAgent::dial(
        &inside.coordinator,
        &cluster,
        &token,
        stranger.snapshot(&[]),
    )?;
    assert_eq!(agent.wait_ended()?.code(), Code::PermissionDenied);
    assert_untouched(&stranger)
}

#[test]
fn a_watch_filter_leaves_other_machines_alone() -> Result<()> {
    let world = unattended("filtered")?;
    start_filtered(&world)?;
    let unlabelled = Scene::new(&world, "unlabelled")?;
    let foreign = Scene::with(&world, "foreign", |machine| {
        machine["metadata"]["labels"][WATCH_FILTER] = "someone-else".into();
    })?;
    let ours = adopted(&world, &world, "ours")?;
    ours.hold()?;
    assert_untouched(&unlabelled)?;
    assert_untouched(&foreign)?;
    ours.finish()?;
    ours.wait_departure("the record to close", |status| status["phase"] == "Gone")
        .map(drop)
}

#[test]
fn the_same_node_name_in_two_clusters_is_two_nodes() -> Result<()> {
    let options = Options {
        coordinator: None,
        separate_workload_cluster: true,
        ..Options::default()
    };
    let (here, there) = (unattended("twin")?, World::with("twin-of", &options)?);
    start_filtered(&here)?;
    let (first, second) = (
        adopted(&here, &here, "of-mine")?,
        adopted(&here, &there, "mine")?,
    );
    assert_eq!(first.node().name(), second.node().name());
    assert_eq!(first.node().provider_id, second.node().provider_id);

    let volume = first.hold()?;
    volume.attach()?;
    let forged = first.snapshot(&[]);
    let token = second.token()?;
    let agent = ScriptedAgent::dial(&here.coordinator, &here.cluster_id(), &token, forged)?;
    assert_eq!(agent.wait_ended()?.code(), Code::Unauthenticated);

    second.shows(&[])?;
    second.delete()?;
    second.finish()?;
    first.wait_held("False/InUseInGuest", &[&volume.claim])?;
    volume.detach()?;
    first.finish()
}

#[test]
fn a_workload_cluster_that_is_down_or_hangs_delays_no_other() -> Result<()> {
    let (healthy, down) = (unattended("healthy")?, unattended("refusing")?);
    let hung = unattended("hanging")?;
    // The kernel completes its connections, and nothing ever reads them.
    let tarpit = TcpListener::bind(free_address()?)?;
    point_at(&hung, tarpit.local_addr()?)?;
    cut_off(&down)?;
    start_filtered(&healthy)?;
    let scene = adopted(&healthy, &healthy, "worker")?;
    let mut stuck = vec![adopted(&healthy, &down, "worker")?];
    for name in ["a", "b", "c"] {
        stuck.push(adopted(&healthy, &hung, name)?);
    }
    stuck.iter().try_for_each(|scene| scene.delete())?;
    scene.hold()?;
    scene.finish()?;

    let up = |namespace: &str| metric(&healthy.coordinator, "unmoor_cluster_up", &[namespace]);
    assert_eq!(
        [up("healthy")?, up("refusing")?, up("hanging")?],
        [1, 0, 0].map(Some)
    );
    stuck[0].wait_held("Unknown/CloudUnknown", &[])?;
    assert!(stuck.iter().all(|scene| scene.has_hook()));
    Ok(())
}

/// A new administrator of the workload cluster, and its token.
fn administrator(world: &World, name: &str) -> Result<(Object, String)> {
    let (api, namespace) = (&world.workload.api, &world.namespace);
    let account = api.object(SERVICE_ACCOUNT, namespace, name);
    account.create(json!({}))?;
    let rbac = "rbac.authorization.k8s.io/v1";
    let kind = Kind::new(rbac, "ClusterRoleBinding", "clusterrolebindings");
    api.object(kind, "", &format!("{namespace}-{name}"))
        .create(json!({
            "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" },
            "subjects": [{ "kind": "ServiceAccount", "namespace": namespace, "name": name }],
        }))?;
    let reply = account.post("token", &json!({ "spec": {} }))?;
    Ok((account, text(&reply["status"]["token"]).into()))
}

#[test]
fn a_rotated_kubeconfig_is_followed_with_no_restart() -> Result<()> {
    let world = World::new("rotation")?;
    let (old_account, old) = administrator(&world, "old")?;
    let (_, new) = administrator(&world, "new")?;
    let with_token = |token: &str| {
        let token = token.to_owned();
        move |_: &mut Value, user: &mut Value| user["token"] = token.into()
    };
    set_kubeconfig(&world, with_token(&old))?;
    world.coordinator.start(PATIENT)?;
    let (scene, _) = Scene::held(&world, "worker")?;

    old_account.delete()?;
    let revoked = Api::connect(&edited_kubeconfig(world.workload, with_token(&old))?)?;
    world.wait_until("the old token to be refused", || {
        Ok(!revoked.serves(&NODE.path("")))
    })?;
    scene.shows(&[])?;
    scene.wait_held("Unknown/CloudUnknown", &["Kubernetes unknown"])?;

    set_kubeconfig(&world, with_token(&new))?;
    scene.finish()
}

#[test]
fn a_kubeconfig_that_runs_a_command_or_reads_a_file_is_refused() -> Result<()> {
    let world = World::new("refused")?;
    let scene = Scene::new(&world, "worker")?;
    let admin: Value = serde_json::from_str(&world.workload.kubeconfig)?;
    // The file holds a token that works, so reading it would show.
    let (token_file, ran) = (world.dir.join("token"), world.dir.join("ran"));
    fs::write(&token_file, text(&admin["users"][0]["user"]["token"]))?;
    let version = "client.authentication.k8s.io/v1";
    let exec = json!({ "apiVersion": version, "command": "touch", "args": [ran] });
    let set_user = |field: &str, value: Value| {
        set_kubeconfig(&world, |_, user| *user = json!({ field: value }))
    };
    set_user("exec", exec)?;
    world.coordinator.start(PATIENT)?;
    scene.delete()?;
    scene.wait_held("Unknown/CloudUnknown", &["prod-kubeconfig", "`exec`"])?;
    set_user("tokenFile", json!(token_file))?;
    scene.wait_held("Unknown/CloudUnknown", &["`tokenFile`"])?;
    set_kubeconfig(&world, |cluster, _| {
        cluster["certificate-authority"] = json!(token_file);
    })?;
    scene.wait_held("Unknown/CloudUnknown", &["`certificate-authority`"])?;
    assert!(!ran.exists());

    set_kubeconfig(&world, |_, _| {})?;
    scene.wait_held("Unknown/GuestUnknown", &[])?;
    scene.finish()
}

#[test]
fn a_rotated_serving_certificate_is_followed_and_cuts_no_stream() -> Result<()> {
    let world = World::new("certificate")?;
    let (scene, _) = Scene::held(&world, "worker")?;
    let (coordinator, old) = (&world.coordinator, &world.coordinator.certificate);

    // Half of a rotation is no reason to stop serving.
    fs::write(&old.cert_file, "")?;
    stays(
        "the old certificate to be served",
        Duration::from_secs(2),
        || connect(coordinator, &old.ca).is_ok(),
    )?;
    let new = ServingCertificate::create(&world.dir)?;
    world.wait_until("the new certificate", || {
        Ok(connect(coordinator, &new.ca).is_ok())
    })?;
    assert!(connect(coordinator, &old.ca).is_err());
    let channel = connect(coordinator, &new.ca)?;
    RawStream::open(&channel, &world.cluster_id(), &scene.token()?)?.wait_accepted()?;
    scene.finish()
}
