//! The agent disturbs nothing, and admits what it cannot read.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::Shell;

use crate::{
    node::{FUSE, Node},
    stream::Coordinator,
};

#[test]
fn a_thousand_mounts_and_fifty_mkfs_runs_never_find_the_device_busy() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let stream = Coordinator::start(&node)?.accept()?;
    let answers = stream.ask_without_pause();
    node.sh("describe data $(global data)")?;
    for _ in 0..10 {
        node.sh(&format!(
            "point=$(global data)
            for _ in $(seq 5); do mkfs.ext4 -qF -E nodiscard /dev/{disk}; done
            for _ in $(seq 100); do mount -t ext4 /dev/{disk} $point; umount $point; done"
        ))?;
    }
    assert!(answers() > 10, "the agent was hardly scanning");
    Ok(())
}

#[test]
fn the_agent_does_not_keep_a_namespace_that_it_has_read() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let mut stream = Coordinator::start(&node)?.accept()?;
    let pid = node.sh(&format!("hold 'mount /dev/{disk} /mnt' unshare -m"))?;
    let snapshot = stream.rescan()?;
    let holder = &snapshot.unexplained_disks().next().unwrap().holders[0];
    assert_eq!(holder.pid.to_string(), pid);
    node.sh(&format!(
        "kill -9 {pid}; await test ! -e /sys/fs/ext4/{disk}"
    ))?;
    node.detach(&disk)
}

#[test]
fn a_fuse_volume_whose_server_never_answers_is_tracked_without_hanging() -> Result<()> {
    let node = Node::boot()?;
    node.start_agent()?;
    node.sh(&format!(
        "hold 'exec 3<>/dev/fuse; publish data {FUSE}'; remembered vol-data"
    ))?;
    let container = node.sh("hold 'mount -c -o bind $(published data) /mnt' unshare -m")?;
    node.sh("unstage data -c")?;
    let seen = node.inspect()?;
    assert_eq!(seen.volume("data")["source"], "bucket");
    assert_eq!(seen.holder("data", "mount")["pid"].to_string(), container);
    node.sh(&format!("kill -9 {container}"))?;
    node.await_state("data", "gone").map(drop)
}

#[test]
fn a_denied_read_makes_an_idle_disk_unknown() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let seen = node.inspect_under("setpriv --bounding-set=-all")?;
    assert_eq!(seen.disk(&disk)["state"], "unknown");
    assert!(
        seen.disk(&disk)["detail"]
            .to_string()
            .contains("Permission denied")
    );
    Ok(())
}

#[test]
fn a_read_that_hangs_is_reported_and_the_agent_recovers() -> Result<()> {
    for file in ["/sys/class/block/$disk/size", "/proc/$pid/maps"] {
        let node = Node::boot()?;
        let disk = node.disk("ext4")?;
        let path = node.sh(&format!(
            "disk={disk}; pid=$(hold true); mkfifo /var/lib/fifo
            mount -o bind /var/lib/fifo {file}; echo {file}"
        ))?;
        let mut stream = Coordinator::start(&node)?.accept()?;
        let hung = stream.until(|snapshot| !snapshot.problems.is_empty())?;
        assert_eq!(hung.problems, [format!("reading {path} hangs")]);
        assert_eq!(node.attempt("unmoor-agent wait --timeout 0s")?.0, 1);
        node.sh(&format!("umount -l {path}; echo 32768 1<>/var/lib/fifo"))?;
        stream.until(|snapshot| snapshot.problems.is_empty())?;
    }
    Ok(())
}

#[test]
fn thirty_thousand_mounts_are_within_the_limit() -> Result<()> {
    let (node, _) = Node::with_volume("ext4")?;
    let count = node.sh("mount -t tmpfs many /mnt
        for level in $(seq 15); do mkdir /mnt/$level; mount -c --rbind /mnt /mnt/$level; done
        wc -l </proc/1/mountinfo")?;
    assert!(count.parse::<u32>()? > 30_000);
    let seen = node.inspect()?;
    assert_eq!(
        (&seen.0["truncated"], &seen.0["problems"]),
        (&json!(false), &json!([]))
    );
    assert_eq!(seen.state("data"), "in-use");
    Ok(())
}
