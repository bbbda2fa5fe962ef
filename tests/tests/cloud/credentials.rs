//! Mistakes in a Cluster's credentials show before any deletion, and mend without a restart.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::kubernetes::kinds::EVENT;

use crate::{
    simulators::{PASSWORD, Vcenter},
    site::{
        CREDENTIALS, Worker, annotate, expect_invalid, expect_valid, use_secret, wait_pinned, world,
    },
};

#[test]
fn each_mistake_is_named_and_a_corrected_secret_is_taken_up() -> Result<()> {
    let world = world("credentials", &[])?;
    let vcenter = Vcenter::start(&world.dir, "8.0.3.0")?;
    let worker = Worker::join_unseen(&world, &format!("vsphere://{}", vcenter.create_vm()?))?;
    for (name, cause) in [
        ("other/vcenter", "own namespace"),
        ("absent", "does not exist"),
    ] {
        annotate(&world.cluster, CREDENTIALS, name)?;
        expect_invalid(&world, cause)?;
    }
    let wrong = |key: &str, value: &str| {
        let mut data = vcenter.secret();
        data[key] = value.into();
        data
    };
    use_secret(&world, "nameless", &wrong("username", ""))?;
    expect_invalid(&world, "`username` is empty")?;
    use_secret(&world, "untrusting", &wrong("ca.crt", ""))?;
    expect_invalid(&world, "not from a trusted CA")?;
    let secret = use_secret(&world, "stale", &wrong("password", "hunter2"))?;
    expect_invalid(&world, "`password`")?;

    secret.patch(&json!({ "stringData": { "password": PASSWORD } }))?;
    expect_valid(&world)?;
    wait_pinned(&world, &worker.machine)?;

    let events = Value::from(world.management.api.list(EVENT, &world.namespace)?);
    let told = format!("{events}{}", world.coordinator.output());
    assert!(!told.contains("hunter2") && !told.contains("staple"));
    Ok(())
}
