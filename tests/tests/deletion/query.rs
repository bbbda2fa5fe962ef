//! The query API, through the real `grpcurl` and reflection alone.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::kubernetes::api::{items, text};

use crate::{HOLDER, assert_mentions, leak_a_volume, new_world};

#[test]
fn grpcurl_lists_and_describes_the_api() -> Result<()> {
    let world = new_world("reflection")?;
    let grpcurl = |words| world.coordinator.grpcurl(&[], words);
    assert_mentions(
        &grpcurl(&["list"])?,
        &["unmoor.v1.QueryService", "grpc.health.v1.Health"],
    );
    assert_mentions(
        &grpcurl(&["describe", "unmoor.v1.QueryService"])?,
        &["ListMachines", "GetMachine", "WatchMachines"],
    );
    assert_mentions(
        &grpcurl(&["grpc.health.v1.Health/Check"])?,
        &["\"SERVING\""],
    );

    let missing = world.coordinator.get_machine("nobody").unwrap_err();
    assert_mentions(&missing.to_string(), &["NotFound", "nobody"]);
    Ok(())
}

#[test]
fn get_machine_shows_what_each_witness_says_of_each_volume() -> Result<()> {
    let world = new_world("witnesses")?;
    let machine = world.machine("worker")?;
    let (leaked, holder) = leak_a_volume(&machine)?;
    machine.delete()?;
    machine.expect_held("False/InUseInGuest")?;

    let answer = world.coordinator.get_machine(machine.name())?;
    assert_eq!(answer["phase"], "PHASE_HELD");
    assert_eq!(answer["node"], machine.node().name());
    assert_eq!(answer["condition"]["reason"], "InUseInGuest");
    let volume = |handle: &str| -> &Value {
        let found = items(&answer["volumes"])
            .iter()
            .find(|volume| volume["handle"] == handle);
        found.unwrap_or_else(|| panic!("{handle} is missing from {answer:#}"))
    };
    let culprit = volume(&leaked.handle);
    assert_eq!(culprit["claim"], format!("witnesses/{}", leaked.claim));
    assert_eq!(culprit["persistentVolume"], *leaked.persistent_volume);
    assert_eq!(culprit["devices"], json!([leaked.device()]));
    assert_eq!(culprit["guest"]["answer"], "ANSWER_ATTACHED");
    assert_mentions(
        text(&culprit["guest"]["detail"]),
        &[HOLDER, &format!("pid {}", holder.node_pid)],
    );
    assert_eq!(culprit["kubernetes"]["answer"], "ANSWER_CLEAR");
    assert_eq!(culprit["cloud"]["answer"], "ANSWER_NOT_ASKED");

    let listed = |deleting_only: bool| -> Result<Vec<Value>> {
        let reply = world
            .coordinator
            .query("ListMachines", &json!({ "deletingOnly": deleting_only }))?;
        Ok(items(&reply["machines"])
            .iter()
            .map(|machine| machine["name"].clone())
            .collect())
    };
    assert_eq!(listed(false)?, ["control-plane", "worker"]);
    assert_eq!(listed(true)?, ["worker"]);
    Ok(())
}
