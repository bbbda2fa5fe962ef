//! The waits that `check` foretells, and that its values mend them.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use unmoor_proto::v1::{Snapshot, UseState};
use unmoor_tests::{
    assert_mentions,
    bench::port_forward::PortForward,
    binaries,
    host::{process::command, wait::wait_within},
    kubernetes::api::{items, text},
    scene::{Scene, Trace, worlds},
    world::World,
};

use crate::plugin::Plugin;

/// The rig ships no agent, and its control plane Node has none.
const RIGS_OWN: [&str; 2] = ["AgentMissing", "NamespaceNotCovered"];

/// Waits for a report that has exactly these findings besides the rig's own, and returns them.
fn expect(world: &World, plugin: &Plugin, reasons: &[&str]) -> Result<Vec<Value>> {
    let (mut report, mut found) = (Value::Null, Vec::new());
    let waited = world.wait_until(&format!("the findings {reasons:?}"), || {
        report = plugin.run("check -o json")?.json()?;
        found = items(&report["findings"]).to_vec();
        found.retain(|it| !RIGS_OWN.contains(&text(&it["reason"])));
        let all_but_one = report["askedNodes"].as_u64().map(|asked| asked + 1);
        let told = found.iter().map(|it| text(&it["reason"]));
        Ok(all_but_one == report["nodes"].as_u64() && told.eq(reasons.iter().copied()))
    });
    waited.with_context(|| format!("{report:#}"))?;
    Ok(found)
}

/// Each Node that was not asked, after its reason.
fn unasked(report: &Value) -> Vec<String> {
    let groups = items(&report["unasked"]).iter();
    let each = groups.flat_map(|it| items(&it["nodes"]).iter().map(|node| (&it["reason"], node)));
    each.map(|(reason, node)| format!("{} {}", text(reason), text(node)))
        .collect()
}

/// The first block of values in a report, as an operator would copy it.
fn copied(report: &str, key: &str) -> Result<String> {
    let start = report.find(&format!("  {key}:\n")).context("no values")?;
    let start = report[..start].rfind('\n').unwrap_or(0);
    let block = report[start..].split("\n\n").next();
    Ok(block.unwrap_or_default().to_owned())
}

#[test]
fn by_tunnel_a_stray_disk_is_foretold_and_its_value_ends_the_wait() -> Result<()> {
    let world = worlds::with_flags("stray", &[("--tunnel", "true"), ("--doubt-timeout", "1h")])?;
    let plugin = Plugin::of(&world)?;
    let node = world.register_node("worker")?;
    node.boot()?;
    let guest = node.guest()?;
    let kubelet = PortForward::start(&node, &world.coordinator.certificate)?;
    let listen = kubelet.agent.to_string();
    node.start_agent_with(&["--tunnel-listen", &listen])?;
    let worker = world.machine_with("worker", Some(node), |_| {})?;
    expect(&world, &plugin, &[])?;

    let disk = guest.loops.ext4()?;
    let mut private = command("unshare");
    private.args(["--mount", "sh", "-ec", r#"mount "$0" /mnt; read -r _"#]);
    private.arg(disk.path());
    let _holder = guest.start(private, &world.dir.join("holder.log"))?;
    let found = expect(&world, &plugin, &["UnexplainedDisk"])?;
    assert_eq!(found[0]["nodes"], json!(["stray-worker"]));
    assert_mentions(text(&found[0]["message"]), &[&disk.name(), "ext4"]);

    let report = plugin.run("check -o json")?.exits(0).json()?;
    assert_eq!(unasked(&report), ["AgentUnreachable stray-control-plane"]);
    // One that is opened for a deletion lingers for longer than this.
    wait_within(Duration::from_secs(30), "the tunnel to close", || {
        let reply = (world.coordinator).query("ListMachines", &json!({}))?;
        let open = (items(&reply["machines"]).iter()).any(|it| it["agentConnected"] == true);
        Ok((!open).then_some(()))
    })?;

    let page = plugin.run("check")?.says(&["answered on 1 of 2 Nodes"]).out;
    let values: Value = serde_saphyr::from_str(&copied(&page, "agent")?)?;
    assert_eq!(values, json!({ "agent": { "hostDevices": [disk.name()] } }));
    assert_eq!(values, found[0]["values"]);
    worker.node().kill_agent();
    let mut agent = command("/var/lib/rig/unmoor-agent");
    agent.args([
        "run",
        "--tunnel-listen",
        &listen,
        "--state-dir",
        "/var/lib/rig/mended",
    ]);
    agent.arg(format!(
        "--host-devices={},{}",
        guest.loops.host_devices(),
        disk.name()
    ));
    let _agent = guest.start(agent, &world.dir.join("mended.log"))?;
    expect(&world, &plugin, &[])?;
    worker.delete()?;
    worker.expect_released("True/Detached").map(drop)
}

#[test]
fn like_nodes_are_one_finding_and_a_pasted_profile_ends_their_wait() -> Result<()> {
    let world = World::new("alike")?;
    let plugin = Plugin::of(&world)?;
    let mut scenes = Vec::new();
    for name in ["a", "b", "c"] {
        let scene = Scene::new(&world, name)?;
        let left = scene.volume_of("replica.example", name)?.idle();
        scene.shows(std::slice::from_ref(&left))?;
        scenes.push((scene, left));
    }
    let found = expect(&world, &plugin, &["DeviceLeft", "NoProfile"])?;
    assert_eq!(found[0]["nodes"], json!(["alike-a", "alike-b", "alike-c"]));
    assert_mentions(
        text(&found[1]["message"]),
        &["replica.example", "outlive the VM"],
    );

    let page = plugin.on_terminal("check", "")?.out;
    assert_mentions(&page, &["deviceStays: true"]);
    let file = world.dir.join("drivers.yaml");
    fs::write(&file, copied(&plugin.run("check")?.out, "drivers")?)?;
    let file = file.display().to_string();
    (world.coordinator).start(&[("--doubt-timeout", "1h"), ("--driver-profiles", &file)])?;
    for (scene, left) in &scenes {
        scene.silence();
        scene.shows(std::slice::from_ref(left))?;
    }
    expect(&world, &plugin, &[])?;
    scenes[0].0.delete()?;
    scenes[0].0.expect_released("True/Detached").map(drop)
}

#[test]
fn an_operators_clue_explains_a_disk_and_a_bad_file_stops_the_coordinator() -> Result<()> {
    let world = World::new("clued")?;
    let plugin = Plugin::of(&world)?;
    let scene = Scene::new(&world, "worker")?;
    let source = json!({ "csi": {
        "driver": "array.example",
        "volumeHandle": "7",
        "volumeAttributes": { "lunSerial": "AB-12" },
    }});
    scene.volume_from(("array.example", "7"), source)?;
    let attached = scene.volume_of("array.example", "8")?;
    attached
        .attach_with(&json!({ "attached": true, "attachmentMetadata": { "lunSerial": "cd34" } }))?;
    let disks = [("sdx", "ab12"), ("sdy", "cd34")].map(|(name, serial)| {
        let disk = Trace::disk(name, UseState::InUse).with_serial(serial);
        disk.with(|disk| disk.filesystem = "xfs".into())
    });
    scene.shows(&disks)?;
    let found = expect(&world, &plugin, &["UnexplainedDisk", "NoProfile"])?;
    assert_eq!(
        found[0]["values"]["agent"]["hostDevices"],
        json!(["sdx", "sdy"])
    );

    let path = world.dir.join("drivers.yaml");
    let file = path.display().to_string();
    let profile = "drivers:\n- name: array.example\n  clues: [value: lunSerial]\n";
    fs::write(&path, profile.replace("clues", "clue"))?;
    let mut refused = command(binaries::coordinator()?);
    let refused = (refused.arg("run").env("UNMOOR_DRIVER_PROFILES", &file)).output()?;
    assert_eq!(refused.status.code(), Some(2));
    let cause = format!("{file}: entry 1 (array.example): clue: unknown field");
    assert_mentions(&String::from_utf8(refused.stderr)?, &[&cause]);

    fs::write(&path, profile)?;
    world.coordinator.start(&[("--driver-profiles", &file)])?;
    scene.silence();
    scene.shows(&disks)?;
    expect(&world, &plugin, &[]).map(drop)
}

#[test]
fn an_agents_own_trouble_is_foretold_with_the_privilege_that_it_lacks() -> Result<()> {
    let world = World::new("blind")?;
    let plugin = Plugin::of(&world)?;
    let scene = Scene::new(&world, "worker")?;
    scene.reports(Snapshot {
        problems: vec!["cannot read /proc/1/ns/mnt: Permission denied\x1b[2J".into()],
        warnings: vec!["cannot write the journal".into()],
        truncated: true,
        ..scene.snapshot(&[])
    })?;
    let reasons = ["AgentProblem", "SnapshotTruncated", "AgentWarning"];
    let found = expect(&world, &plugin, &reasons)?;
    assert_eq!(
        found[0]["values"],
        json!({ "agent": { "privileged": true } })
    );
    let run = plugin.run("check")?;
    run.says(&[r"Permission denied\u{1b}[2J", "cannot write the journal"]);
    Ok(())
}

#[test]
fn a_lost_journal_is_foretold_with_the_disks_that_it_leaves_in_doubt() -> Result<()> {
    let world = World::new("forgetful")?;
    let plugin = Plugin::of(&world)?;
    let worker = world.machine("worker")?;
    let (node, guest) = (worker.node(), worker.node().guest()?);
    let mut disk = guest.loops.ext4()?;
    expect(&world, &plugin, &[])?;

    node.kill_agent();
    let journal = format!("/var/lib/unmoor/journal-{}.json", node.boot_id);
    guest.inside(|| Ok(fs::write(&journal, "{")?))?;
    node.start_agent(&world.coordinator, &world.cluster_id())?;
    let found = expect(&world, &plugin, &["AgentWarning", "JournalLost"])?;
    assert_eq!(
        found[1]["values"]["agent"]["hostDevices"],
        json!([disk.name()])
    );
    disk.remove()?;
    expect(&world, &plugin, &["AgentWarning"]).map(drop)
}

#[test]
fn nodes_that_do_not_answer_are_named_and_keep_no_other_from_its_turn() -> Result<()> {
    let world = World::new("hung")?;
    let plugin = Plugin::of(&world)?;
    let (hung, _sound) = (world.machine("a")?, world.machine("b")?);
    expect(&world, &plugin, &[])?;
    kill(
        hung.node().agent_pid().context("no agent")?,
        Signal::SIGSTOP,
    )?;

    let none = "NoAgent hung-control-plane";
    let report = |flags: &str| plugin.run(&format!("check -o json {flags}"))?.json();
    assert_eq!(unasked(&report("")?), ["AgentSilent hung-a", none]);
    assert!(unasked(&report("--timeout 1s")?).contains(&"OutOfTime hung-a".into()));
    let skipped = [none, "OutOfTime hung-a", "OutOfTime hung-b"];
    assert_eq!(unasked(&report("--timeout 0s")?), skipped);

    plugin
        .run("check --timeout 2h")?
        .exits(2)
        .says(&["at most 1h"]);
    for timeout in ["-1s", "3601s"] {
        let refused = (world.coordinator).query("ForecastWaits", &json!({ "timeout": timeout }));
        assert_mentions(
            &format!("{:#}", refused.expect_err(timeout)),
            &["from 0s to 3600s"],
        );
    }
    Ok(())
}
