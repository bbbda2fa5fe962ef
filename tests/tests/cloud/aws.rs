//! Deletions against moto.

use std::{fs, time::Duration};

use anyhow::Result;
use serde_json::json;
use unmoor_tests::host::wait::stays;

use crate::{
    simulators::{Moto, REGION, element},
    site::{
        CREDENTIALS, Worker, annotate, assert_mentions, expect_invalid, expect_valid, use_secret,
        wait_cloud_unknown, world,
    },
};

const EBS: &str = "ebs.csi.aws.com";

#[test]
fn a_volume_holds_through_the_wrong_region_and_a_stale_read() -> Result<()> {
    let world = world("aws-lie", &[])?;
    let moto = Moto::start(&world.dir)?;
    let instance = moto.run_instance()?;
    use_secret(&world, "aws", &moto.secret(REGION))?;
    // With no zone in the providerID, only the pinned scope shows a wrong region.
    let worker = Worker::join(&world, &format!("aws:////{instance}"))?;
    let (machine, volume) = (&worker.machine, moto.attach(&instance)?);
    let attachment = worker.use_volume(&world, "data", (EBS, &volume))?;
    machine.delete()?;
    let verdict = machine.expect_held("False/StillAttached")?;
    assert!(attachment.is_gone());
    assert_mentions(&verdict.message, &["aws-lie/data", "attached in the cloud"]);

    use_secret(&world, "elsewhere", &moto.secret("eu-west-2"))?;
    wait_cloud_unknown(&world, machine, "eu-west-2")?;
    machine.expect_held("False/StillAttached")?;

    // One read misses the volume, and the next has it again.
    moto.move_volume("Detach", &instance, &volume)?;
    annotate(&world.cluster, CREDENTIALS, "aws")?;
    wait_cloud_unknown(&world, machine, "once it is repeated")?;
    moto.move_volume("Attach", &instance, &volume)?;
    world.wait_until("the volume to be seen again", || {
        Ok(world.coordinator.get_machine(machine.name())?["cloud"]["answer"] == "ANSWER_CLEAR")
    })?;
    machine.expect_held("False/StillAttached")?;

    moto.move_volume("Detach", &instance, &volume)?;
    machine.expect_released("True/Detached")?;
    Ok(())
}

#[test]
fn a_role_sees_a_volume_that_would_be_deleted_with_its_instance() -> Result<()> {
    let world = world("aws-role", &[])?;
    let moto = Moto::start(&world.dir)?;
    let role = "arn:aws:iam::123456789012:role/unmoor";
    let token = world.dir.join("token");
    fs::write(&token, "a-projected-token")?;
    world.coordinator.start(&[
        ("--aws-role", &format!("aws-role={role}")),
        ("--aws-token-file", &token.to_string_lossy()),
        ("--aws-endpoint", &moto.url()),
        ("--doubt-timeout", "1h"),
    ])?;
    use_secret(&world, "aws", &json!({ "roleARN": role, "region": REGION }))?;
    let instance = moto.run_instance()?;
    let mut worker = Worker::join(&world, &format!("aws:///{REGION}a/{instance}"))?;
    let volume = moto.attach(&instance)?;
    let mapping = "BlockDeviceMapping.1.DeviceName=/dev/xvdaa&BlockDeviceMapping.1.Ebs.DeleteOnTermination=true";
    moto.call(
        "ec2",
        &format!("ModifyInstanceAttribute&InstanceId={instance}&{mapping}"),
    )?;
    worker.use_volume(&world, "data", (EBS, &volume))?;
    moto.call("ec2", &format!("StopInstances&InstanceId.1={instance}"))?;
    worker.fall_silent()?;
    worker.machine.delete()?;
    worker.machine.expect_held("False/DataAtRisk")?;

    moto.call(
        "ec2",
        &format!("TerminateInstances&InstanceId.1={instance}"),
    )?;
    worker.machine.expect_released("False/NodeDown")?;
    Ok(())
}

#[test]
fn the_documented_policy_is_enough_and_a_running_machine_is_read_only_once() -> Result<()> {
    let world = world("aws-iam", &[])?;
    let moto = Moto::start(&world.dir)?;
    let instance = moto.run_instance()?;
    let actions = ["ec2:DescribeInstances", "ec2:DescribeVolumes"];
    let statement = json!({ "Effect": "Allow", "Action": actions, "Resource": "*" });
    let policy = json!({ "Version": "2012-10-17", "Statement": [statement] });
    moto.call("iam", "CreateUser&UserName=unmoor")?;
    moto.call(
        "iam",
        &format!("PutUserPolicy&UserName=unmoor&PolicyName=read&PolicyDocument={policy}"),
    )?;
    let key = moto.call("iam", "CreateAccessKey&UserName=unmoor")?;
    moto.enforce_iam()?;

    let mut secret = moto.secret(REGION);
    secret["AccessKeyID"] = element(&key, "AccessKeyId")?.into();
    use_secret(&world, "mistyped", &secret)?;
    let worker = Worker::join_unseen(&world, &format!("aws:///{REGION}a/{instance}"))?;
    expect_invalid(&world, "`SecretAccessKey`")?;
    secret["SecretAccessKey"] = element(&key, "SecretAccessKey")?.into();
    use_secret(&world, "aws", &secret)?;
    expect_valid(&world)?;
    crate::site::wait_pinned(&world, &worker.machine)?;

    let calls = moto.calls();
    worker.machine.object.nudge()?;
    stays(
        "the platform to be left alone",
        Duration::from_secs(3),
        || moto.calls() == calls,
    )?;
    worker.machine.delete()?;
    worker.machine.expect_released("True/Detached")?;
    assert!(moto.calls() > calls);
    Ok(())
}
