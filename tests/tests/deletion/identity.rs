//! A node speaks only for itself.
//!
//! In each test the Machine waits for nothing but a word from its agent. Others send exactly the
//! snapshot that would release it, and then its own agent does.

use anyhow::Result;
use serde_json::json;
use tonic::Code;
use unmoor_tests::{
    kubernetes::kinds::SERVICE_ACCOUNT,
    node::Node,
    unmoor::{
        ScriptedAgent,
        credentials::{AUDIENCE, AgentPod, NAMESPACE},
    },
    world::World,
};

use crate::new_world;

fn claim_all_clear(world: &World, node: &Node, token: &str) -> Result<ScriptedAgent> {
    ScriptedAgent::dial(
        &world.coordinator,
        &world.cluster_id(),
        token,
        node.empty_snapshot(),
    )
}

fn only_its_own_agent_releases<T>(
    name: &str,
    others: impl FnOnce(&World, &Node) -> Result<T>,
) -> Result<()> {
    let world = new_world(name)?;
    let machine = world.machine_without_agent("worker")?;
    let node = machine.node();
    machine.delete()?;
    machine.wait_for_step("WaitingForPreTerminateHook")?;

    let _still_talking = others(&world, node)?;
    machine.expect_held("Unknown/GuestUnknown")?;

    let _agent = claim_all_clear(&world, node, &node.agent_pod.token(AUDIENCE)?)?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_bad_token_is_refused() -> Result<()> {
    only_its_own_agent_releases("bad-token", |world, node| {
        for token in [
            "not-a-token".into(),
            node.agent_pod.token("another-audience")?,
        ] {
            let status = claim_all_clear(world, node, &token)?.wait_ended()?;
            assert_eq!(status.code(), Code::Unauthenticated, "{status}");
            assert!(!status.message().contains(&token));
            assert!(
                !world.coordinator.output().contains(&token),
                "the token was logged"
            );
        }
        Ok(())
    })
}

#[test]
fn another_service_accounts_token_is_refused() -> Result<()> {
    only_its_own_agent_releases("other-account", |world, node| {
        let api = &world.workload.api;
        api.object(SERVICE_ACCOUNT, NAMESPACE, "neighbour")
            .create(json!({}))?;
        let token = AgentPod::create(api, node.name(), "neighbour")?.token(AUDIENCE)?;
        let status = claim_all_clear(world, node, &token)?.wait_ended()?;
        assert_eq!(status.code(), Code::PermissionDenied, "{status}");
        Ok(())
    })
}

#[test]
fn another_nodes_token_does_not_speak_for_this_node() -> Result<()> {
    only_its_own_agent_releases("other-node", |world, node| {
        let neighbour = world.machine_without_agent("neighbour")?;
        let agent = claim_all_clear(world, node, &neighbour.node().agent_pod.token(AUDIENCE)?)?;
        agent.wait_accepted()?;
        Ok(agent)
    })
}
