//! A kubeconfig Secret that comes to lead to another cluster.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        ControlPlane,
        api::text,
        kinds::{NAMESPACE, NODE},
        spare_workload_cluster,
    },
    unmoor::{
        ScriptedAgent,
        credentials::{AGENT, AUDIENCE, AgentPod},
    },
    world::World,
};

use crate::support::{
    Scene, annotate,
    worlds::{Flags, PATIENT, set_kubeconfig, with_flags},
};

const IDENTITY: &str = "unmoor.dev/identity";
const HASTY: Flags = &[("--doubt-timeout", "3s"), ("--reconnect-grace", "0s")];

fn lead_to(world: &World, plane: &ControlPlane) -> Result<()> {
    let other: Value = serde_json::from_str(&plane.kubeconfig)?;
    set_kubeconfig(world, |cluster, user| {
        *cluster = other["clusters"][0]["cluster"].clone();
        *user = other["users"][0]["user"].clone();
    })
}

fn pin(scene: &Scene) -> Value {
    let machine = scene.object.seen();
    serde_json::from_str(text(&machine["metadata"]["annotations"][IDENTITY])).unwrap_or_default()
}

fn wait_pinned_to(scene: &Scene, plane: &ControlPlane) -> Result<()> {
    let system = plane.api.object(NAMESPACE, "", "kube-system").get()?;
    scene.world.wait_until("the cluster to be pinned", || {
        Ok(pin(scene)["clusterUID"] == system["metadata"]["uid"])
    })
}

/// Leaves the Machine with a pin as the first release wrote it.
fn forget_cluster(scene: &Scene) -> Result<()> {
    let mut old = pin(scene);
    (old.as_object_mut()).and_then(|fields| fields.remove("clusterUID"));
    annotate(&scene.object, IDENTITY, Some(&old.to_string()))
}

/// Gives another cluster a Node that is like this one in all but its UID. Returns its agent's token.
fn copy_node(scene: &Scene, to: &ControlPlane) -> Result<String> {
    let (name, node) = (scene.node().name(), scene.node().object.get()?);
    let copy =
        json!({ "spec": { "providerID": node["spec"]["providerID"] }, "status": node["status"] });
    to.api.object(NODE, "", name).create(copy)?;
    AgentPod::create(&to.api, name, AGENT)?.token(AUDIENCE)
}

#[test]
fn another_cluster_behind_the_secret_clears_nothing() -> Result<()> {
    let (world, other) = (with_flags("swapped", HASTY)?, spare_workload_cluster()?);
    let mut held = Vec::new();
    for name in ["absent", "namesake", "old-pin"] {
        let scene = Scene::new(&world, name)?;
        wait_pinned_to(&scene, world.workload)?;
        let volume = scene.hold()?;
        volume.attach()?;
        scene.shows(&[])?;
        scene.wait_held("False/StillAttached", &[&volume.claim])?;
        held.push((scene, volume));
    }
    forget_cluster(&held[2].0)?;
    world.wait_until("the Departure to name the cluster", || {
        Ok(held[2].0.departure()?["metadata"]["annotations"]["unmoor.dev/cluster-uid"].is_string())
    })?;
    let (leaky, leak) = Scene::held(&world, "leaky")?;
    leaky.silence();
    copy_node(&held[1].0, other)?;
    let token = copy_node(&leaky, other)?;
    let all_stand = || {
        for (scene, volume) in &held {
            let words = ["Kubernetes, last heard", &volume.claim];
            scene.wait_held("False/StillAttached", &words)?;
            scene.wait_departure("the cause", |status| {
                text(&status["witnesses"]["kubernetes"]["detail"]).contains("another cluster")
            })?;
        }
        let (coordinator, clear) = (&world.coordinator, leaky.snapshot(&[]));
        let namesake = ScriptedAgent::dial(coordinator, &world.cluster_id(), &token, clear)?;
        namesake.wait_accepted()?;
        leaky.outlasts_timeouts("False/InUseInGuest", &["last heard", &leak.claim])?;
        (held.iter()).try_for_each(|(scene, _)| scene.stays_hooked())
    };

    lead_to(&world, other)?;
    all_stand()?;
    world.coordinator.start(HASTY)?;
    all_stand()?;

    lead_to(&world, world.workload)?;
    for (scene, volume) in &held {
        scene.wait_departure("the cluster's return", |status| {
            status["witnesses"]["kubernetes"]["finding"] == "Clear"
        })?;
        scene.silence();
        scene.shows(&[])?;
        volume.detach()?;
        scene.finish()?;
    }
    leaky.finish()
}

#[test]
fn a_machine_that_was_never_pinned_belongs_where_its_siblings_do() -> Result<()> {
    let (world, other) = (with_flags("unpinned", PATIENT)?, spare_workload_cluster()?);
    let (sibling, scene) = (
        Scene::new(&world, "sibling")?,
        Scene::new(&world, "worker")?,
    );
    wait_pinned_to(&sibling, world.workload)?;
    wait_pinned_to(&scene, world.workload)?;
    world.coordinator.kill();
    annotate(&scene.object, IDENTITY, None)?;
    lead_to(&world, other)?;
    world.coordinator.start(PATIENT)?;

    scene.delete()?;
    scene.wait_departure("the cause", |status| {
        text(&status["witnesses"]["kubernetes"]["detail"]).contains("another cluster")
    })?;
    lead_to(&world, world.workload)?;
    scene.wait_departure("its own cluster to be heard", |status| {
        status["witnesses"]["kubernetes"]["finding"] == "Clear"
    })?;
    Ok(())
}

#[test]
fn a_rebuilt_cluster_wedges_no_machine_and_takes_over_those_that_join_it() -> Result<()> {
    let (world, rebuilt) = (with_flags("rebuilt", HASTY)?, spare_workload_cluster()?);
    let (left, joined) = (Scene::new(&world, "left")?, Scene::new(&world, "joined")?);
    wait_pinned_to(&left, world.workload)?;
    wait_pinned_to(&joined, world.workload)?;
    let token = copy_node(&joined, rebuilt)?;
    lead_to(&world, rebuilt)?;
    world.coordinator.start(HASTY)?;

    left.delete_and_expect_doubt("Unknown/CloudUnknown", &["another cluster"])?;
    wait_pinned_to(&joined, rebuilt)?;
    let (coordinator, clear) = (&world.coordinator, joined.snapshot(&[]));
    let agent = ScriptedAgent::dial(coordinator, &world.cluster_id(), &token, clear)?;
    agent.wait_accepted()?;
    joined.delete()?;
    joined.expect_released("True/Detached").map(drop)
}

#[test]
fn a_pin_of_the_first_release_gains_its_cluster_and_keeps_all_else() -> Result<()> {
    let world = World::new("old-pin")?;
    let scene = Scene::new(&world, "worker")?;
    wait_pinned_to(&scene, world.workload)?;
    world.coordinator.kill();
    let node = scene.node();
    let mut expected = json!({
        "version": 1,
        "providerID": node.provider_id,
        "node": node.name(),
        "nodeUID": node.object.get()?["metadata"]["uid"],
        "systemUUID": node.system_uuid,
    });
    annotate(&scene.object, IDENTITY, Some(&expected.to_string()))?;
    world.wait_until("the old pin", || Ok(pin(&scene) == expected))?;
    world.coordinator.start(HASTY)?;
    wait_pinned_to(&scene, world.workload)?;
    expected["clusterUID"] = pin(&scene)["clusterUID"].take();
    assert_eq!(pin(&scene), expected);
    Ok(())
}
