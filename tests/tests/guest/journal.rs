//! What the agent remembers, and what it must not.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::Shell;

use crate::node::Node;

/// A node whose agent saw `data` mounted and was then killed, after which kubelet let go.
fn abandoned() -> Result<(Node, String)> {
    let node = Node::boot()?;
    let (disk, agent) = (node.disk("ext4")?, node.start_agent()?);
    node.sh(&format!(
        r#"stage data /dev/{disk}; remembered '"data"'
        kill -9 {agent}; await test ! -e /proc/{agent}/ns/mnt; unstage data"#
    ))?;
    Ok((node, disk))
}

#[test]
fn the_journal_survives_a_kill_and_a_new_agent_carries_it_on() -> Result<()> {
    let (node, disk) = abandoned()?;
    let other = node.disk("ext4")?;
    node.start_agent()?;
    node.sh(&format!("stage other /dev/{other}; remembered vol-other"))?;
    let seen = node.inspect()?;
    assert_eq!(seen.state("data"), "idle");
    assert_eq!(seen.volume("data")["disks"], json!([disk]));
    Ok(())
}

#[test]
fn a_reused_device_name_inherits_nothing() -> Result<()> {
    let (node, disk) = abandoned()?;
    node.detach(&disk)?;
    assert_eq!(node.disk("ext4")?, disk);
    assert_eq!(node.inspect()?.0["volumes"], json!([]));
    Ok(())
}

#[test]
fn a_reboot_inherits_nothing_and_clears_the_old_journal() -> Result<()> {
    let (node, _) = abandoned()?;
    let boot_id = "11111111-2222-4333-8444-555555555555";
    node.sh(&format!(
        "echo {boot_id} >/var/lib/id; mount -o bind /var/lib/id /proc/sys/kernel/random/boot_id"
    ))?;
    assert_eq!(node.inspect()?.0["volumes"], json!([]));
    node.start_agent()?;
    node.sh(&format!(
        r#"await sh -c 'test "$(ls $UNMOOR_STATE_DIR)" = journal-{boot_id}.json'"#
    ))?;
    Ok(())
}

#[test]
fn a_damaged_journal_leaves_doubt_until_the_disks_it_may_have_named_are_gone() -> Result<()> {
    for damage in [
        "truncate -s 0",
        "truncate -s 40",
        "sed -i s/version.:1/version\\\":2/",
    ] {
        let (node, disk) = abandoned()?;
        node.sh(&format!("{damage} $UNMOOR_STATE_DIR/*.json"))?;
        node.sh("unmoor-agent run >/dev/null 2>&1 & remembered suspects")?;
        let seen = node.inspect()?;
        assert_eq!(seen.disk(&disk)["state"], "unknown");
        let problem = seen.0["problems"][0].to_string();
        assert!(
            problem.contains("journal") && problem.contains(&disk),
            "{problem}"
        );
        assert_eq!(node.attempt("unmoor-agent wait --timeout 0s")?.0, 1);
        node.detach(&disk)?;
        node.sh("unmoor-agent wait")?;
    }
    Ok(())
}

#[test]
fn a_full_disk_is_not_fatal_and_its_journal_is_not_believed() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.sh(
        "mkdir $UNMOOR_STATE_DIR; mount -t tmpfs -o size=64k full $UNMOOR_STATE_DIR
        unmoor-agent run >/var/lib/log 2>&1 & remembered version
        cat /dev/zero >$UNMOOR_STATE_DIR/ballast || true",
    )?;
    node.sh(&format!(
        "stage data /dev/{disk}; await grep -q 'No space left' /var/lib/log; unstage data"
    ))?;
    assert_eq!(node.inspect()?.disk(&disk)["state"], "unknown");
    node.sh("rm $UNMOOR_STATE_DIR/ballast; remembered vol-data
        await sh -c '! ls $UNMOOR_STATE_DIR/*.stale'")?;
    // The agent may have seen only the global mount, which does not give the PV's name.
    let volume = &node.inspect()?.0["volumes"][0];
    assert_eq!([&volume["handle"], &volume["state"]], ["vol-data", "idle"]);
    Ok(())
}

#[test]
fn a_disk_that_stays_belongs_to_the_volume_mounted_last() -> Result<()> {
    let (node, disk) = Node::with_volume("ext4")?;
    node.sh(&format!("unstage data; stage next /dev/{disk}"))?;
    let seen = node.inspect()?;
    assert_eq!((seen.state("data"), seen.state("next")), ("gone", "in-use"));
    Ok(())
}

#[test]
fn a_journal_in_which_loop_devices_back_themselves_is_reported_as_corrupt() -> Result<()> {
    let node = Node::boot()?;
    let (lower, other) = (node.disk("ext4")?, node.disk("ext4")?);
    let upper = node.loop_on(&format!("/dev/{lower}"))?;
    let seen = node.inspect()?;
    let instance = |name: &String| json!({"name": name, "generation": seen.disk(name)["sequence"]});
    for circle in [
        vec![&other],
        vec![&lower, &upper],
        vec![&lower, &other, &upper],
    ] {
        let backings = circle.iter().zip(circle.iter().cycle().skip(1));
        let loops = backings
            .map(|(a, b)| json!({"device": instance(a), "backing": {"device": instance(b)}}));
        let journal = json!({"version": 1, "volumes": [], "loops": loops.collect::<Vec<_>>()});
        node.sh(&format!(
            "mkdir -p $UNMOOR_STATE_DIR
            echo '{journal}' >$UNMOOR_STATE_DIR/journal-$(cat /proc/sys/kernel/random/boot_id).json"
        ))?;
        let problem = node.inspect()?.0["problems"][0].to_string();
        assert!(problem.contains("the journal is corrupt"), "{problem}");
    }
    Ok(())
}

#[test]
fn the_journal_s_id_changes_only_when_it_is_lost() -> Result<()> {
    let (node, _) = abandoned()?;
    let id = r#"grep -o '"id":"[0-9a-f]*"' $UNMOOR_STATE_DIR/*.json"#;
    let restart = |damage: &str| {
        node.sh(&format!(
            "{damage}; touch $UNMOOR_STATE_DIR/journal-00000000-0000-4000-8000-000000000000.old
            unmoor-agent run >/dev/null 2>&1 & await sh -c '! ls $UNMOOR_STATE_DIR/*.old'
            kill -9 $!; await test ! -e /proc/$!/ns/mnt; {id}"
        ))
    };
    let first = node.sh(id)?;
    assert_eq!(restart("true")?, first);
    let second = restart("rm $UNMOOR_STATE_DIR/*")?;
    assert_ne!(second, first);
    assert_ne!(restart("truncate -s 40 $UNMOOR_STATE_DIR/*.json")?, second);
    Ok(())
}
