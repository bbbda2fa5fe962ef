//! Old evidence never clears or blocks a new machine, nor new evidence the old.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_proto::v1::Snapshot;
use unmoor_tests::{
    host::random_hex,
    kubernetes::{
        api::{items, text},
        kinds::POD,
    },
    unmoor::{
        MODE_LABEL, ScriptedAgent,
        credentials::{AGENT, AUDIENCE, AgentPod, NAMESPACE},
    },
    world::World,
};

use crate::support::{
    RawStream, Scene, label,
    worlds::{hasty, metric, patient},
};

fn pinned<'a>(world: &'a World, name: &str) -> Result<Scene<'a>> {
    let scene = Scene::new(world, name)?;
    world.wait_until("the system UUID to be pinned", || {
        let annotations = &scene.object.seen()["metadata"]["annotations"];
        Ok(annotations.to_string().contains(&scene.node().system_uuid))
    })?;
    Ok(scene)
}

fn set_node_info(scene: &Scene, info: &Value) -> Result<()> {
    (scene.node().object).patch_status(&json!({ "nodeInfo": info }))?;
    Ok(())
}

fn remove_agent_pod(scene: &Scene) -> Result<()> {
    let name = format!("{AGENT}-{}", scene.node().name());
    (scene.world.workload.api.object(POD, NAMESPACE, &name)).delete()
}

/// Puts a new Node object in the place of the scene's, and returns a token for its agent.
fn replace_node(scene: &Scene, provider_id: &str, status: &Value) -> Result<String> {
    let node = &scene.node().object;
    remove_agent_pod(scene)?;
    node.delete()?;
    node.create(json!({ "spec": { "providerID": provider_id }, "status": status }))?;
    AgentPod::create(&scene.world.workload.api, &node.name, AGENT)?.token(AUDIENCE)
}

#[test]
fn a_vm_recreated_under_the_same_node_does_not_clear_the_old_one() -> Result<()> {
    let scene = pinned(patient()?, "recreated")?;
    let volume = scene.hold()?;
    scene.silence();
    let system_uuid = random_hex(32);
    set_node_info(&scene, &json!({ "systemUUID": system_uuid }))?;
    scene.reports(Snapshot {
        system_uuid,
        ..scene.snapshot(&[])
    })?;
    scene.wait_held(
        "False/NodeDown",
        &["system UUID", &volume.claim, "last heard"],
    )?;
    scene.stays_hooked()
}

#[test]
fn a_vm_recreated_before_the_deletion_neither_clears_nor_blocks_the_old_one() -> Result<()> {
    let scene = pinned(hasty()?, "reborn")?;
    let (volume, system_uuid) = (scene.volume()?, random_hex(32));
    set_node_info(&scene, &json!({ "systemUUID": system_uuid }))?;
    scene.reports(Snapshot {
        system_uuid,
        ..scene.snapshot(&[volume.leaked()])
    })?;
    scene.delete_and_expect_doubt("False/NodeDown", &["system UUID"])?;
    assert!(!scene.verdict().message.contains(&volume.claim));
    Ok(())
}

#[test]
fn an_agent_on_another_vm_than_its_node_clears_nothing() -> Result<()> {
    let scene = pinned(patient()?, "impostor")?;
    scene.reports(Snapshot {
        system_uuid: random_hex(32),
        ..scene.snapshot(&[])
    })?;
    scene.delete()?;
    scene.wait_held("Unknown/GuestUnknown", &["system UUID"])?;

    // Firmware and kubelet can disagree on case.
    scene.reports(Snapshot {
        system_uuid: scene.node().system_uuid.to_uppercase(),
        ..scene.snapshot(&[])
    })?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_new_node_with_an_old_name_shares_no_evidence_with_the_old_one() -> Result<()> {
    let world = patient()?;
    let old = pinned(world, "namesake")?;
    // Its agent stays connected throughout, and goes on accusing.
    let volume = old.hold()?;
    let new = Scene::of(world, world.machine_with("successor", None, |_| {})?);
    let (node, system_uuid) = (&old.node().object, random_hex(32));
    let mut status = node.get()?["status"].take();
    status["nodeInfo"]["systemUUID"] = system_uuid.as_str().into();
    let provider_id = new.infra.get()?["spec"]["providerID"].take();
    let token = replace_node(&old, text(&provider_id), &status)?;
    world.wait_until("the successor to run", || {
        // Cluster API takes the new Node's events to the Machine that had its name first.
        new.infra.nudge()?;
        Ok(new.object.seen()["status"]["phase"] == "Running")
    })?;

    let clean = Snapshot {
        system_uuid,
        ..old.snapshot(&[])
    };
    let agent = ScriptedAgent::dial(&world.coordinator, &world.cluster_id(), &token, clean)?;
    agent.wait_accepted()?;
    old.wait_held("False/NodeDown", &["another machine", &volume.claim])?;
    old.stays_hooked()?;

    new.delete()?;
    new.expect_released("True/Detached")?;
    assert!(items(&new.departure()?["status"]["volumes"]).is_empty());
    old.wait_held("False/NodeDown", &[&volume.claim]).map(drop)
}

#[test]
fn a_vm_that_registers_its_node_again_is_still_the_same_machine() -> Result<()> {
    let world = patient()?;
    let scene = pinned(world, "registered")?;
    let volume = scene.hold()?;
    let status = scene.node().object.get()?["status"].take();
    let token = replace_node(&scene, &scene.node().provider_id, &status)?;
    scene.wait_held("False/InUseInGuest", &[&volume.claim, "last heard"])?;

    let (cluster, clean) = (world.cluster_id(), scene.snapshot(&[]));
    let _agent = ScriptedAgent::dial(&world.coordinator, &cluster, &token, clean)?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn a_new_machine_with_an_old_name_inherits_nothing() -> Result<()> {
    let world = patient()?;
    let (old, _) = Scene::held(world, "heir")?;
    old.infra.delete()?;
    old.expect_released("False/NodeDown")?;
    remove_agent_pod(&old)?;

    let new = pinned(world, "heir")?;
    new.shows(&[])?;
    new.delete()?;
    new.wait_deleted()?;
    assert_eq!(new.verdict().summary(), "True/Detached");
    assert!(items(&new.departure()?["status"]["volumes"]).is_empty());
    assert_eq!(new.departures()?.len(), 2);
    Ok(())
}

#[test]
fn a_reboot_ends_a_use_but_only_the_new_boot_can_clear_the_disk() -> Result<()> {
    let (scene, volume) = Scene::held(patient()?, "rebooted")?;
    let boot_id = random_hex(32);
    set_node_info(&scene, &json!({ "bootID": boot_id }))?;
    scene.wait_held(
        "False/Leftovers",
        &[&volume.claim, "not known to have left"],
    )?;
    scene.shows(&[])?;
    scene.stays_hooked()?;
    scene.wait_held("False/Leftovers", &["boot ID"])?;

    scene.reports(Snapshot {
        boot_id,
        ..scene.snapshot(&[])
    })?;
    scene.expect_released("True/Detached").map(drop)
}

#[test]
fn nothing_of_a_cluster_is_kept_once_it_opts_out() -> Result<()> {
    let world = World::new("forgotten")?;
    let (scene, _) = Scene::held(&world, "worker")?;
    let bystander = Scene::new(&world, "bystander")?;
    let line = RawStream::dial(&bystander)?;
    assert_eq!(metric(&world.coordinator, "unmoor_holds", &[])?, Some(1));

    label(&world.cluster, MODE_LABEL, None)?;
    line.wait_ended()?;
    scene.wait_deleted()?;
    world.wait_until("its series to go", || {
        Ok(!(world.coordinator.http_get("/metrics")?).contains("cluster=\"prod\""))
    })?;
    let listed = world.coordinator.query("ListMachines", &json!({}))?;
    assert!(items(&listed["machines"]).is_empty(), "{listed}");
    Ok(())
}
