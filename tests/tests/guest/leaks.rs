//! Each way in which a filesystem outlives its unmount, on each filesystem with a kernel signal.

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::vm::{Inspection, Shell};

use crate::node::{Node, POD_CAPABILITIES};

const FILESYSTEMS: [&str; 3] = ["ext4", "xfs", "btrfs"];
const CONTAINER: &str = "hold 'mount -o bind $(published data) /mnt' unshare -m";

/// Checks that the volume is in use with or without the journal, and returns what is seen with it.
fn assert_leaked(node: &Node, disk: &str, filesystem: &str) -> Result<Inspection> {
    let seen = node.inspect()?;
    assert_eq!(seen.state("data"), "in-use", "{seen:?}");
    assert_eq!(seen.volume("data")["remembered"], true);
    assert_eq!(seen.disk(disk)["filesystem"], filesystem);
    let newcomer = node.inspect_under("UNMOOR_STATE_DIR=/var/lib/none")?;
    assert_eq!(newcomer.disk(disk)["state"], "in-use");
    assert_eq!(newcomer.0["unexplained_disks"], json!([disk]));
    Ok(seen)
}

/// `hold` starts a process and returns its PID. Returns that process's hold on each filesystem.
fn held_by_process(
    hold: impl Fn(&Node) -> Result<String>,
    umount_option: &str,
    kind: &str,
) -> Result<Vec<Value>> {
    let check = |filesystem| {
        let (node, disk) = Node::with_volume(filesystem)?;
        node.sh("cp /bin/sleep $(published data)/file")?;
        let pid = hold(&node)?;
        node.sh(&format!("unstage data {umount_option}"))?;
        let holder = assert_leaked(&node, &disk, filesystem)?
            .holder("data", kind)
            .clone();
        assert_eq!(holder["pid"].to_string(), pid, "{filesystem}");
        node.sh(&format!("kill -9 {pid}"))?;
        node.await_state("data", "idle")?;
        node.detach(&disk)?;
        node.await_state("data", "gone")?;
        Ok(holder)
    };
    FILESYSTEMS.into_iter().map(check).collect()
}

/// For holds that belong to no process. Returns the holder on each filesystem.
fn held_by_nobody(hold: &str, kind: &str, release: &str) -> Result<Vec<Value>> {
    let check = |filesystem| {
        let (node, disk) = Node::with_volume(filesystem)?;
        node.sh(hold)?;
        let seen = node.inspect()?;
        assert_eq!(seen.state("data"), "in-use");
        assert_eq!(seen.disk(&disk)["host_owned"], false);
        let holder = seen.holder("data", kind).clone();
        node.sh(release)?;
        node.await_state("data", "idle")?;
        Ok(holder)
    };
    FILESYSTEMS.into_iter().map(check).collect()
}

#[test]
fn a_mounted_volume_names_its_pod_and_open_files() -> Result<()> {
    for filesystem in FILESYSTEMS {
        let (node, disk) = Node::with_volume(filesystem)?;
        let pid = node.sh("hold 'exec 3>$(published data)/file'")?;
        let seen = node.inspect_under(POD_CAPABILITIES)?;
        assert_eq!(seen.0["problems"], json!([]));
        assert_eq!(seen.volume("data")["disks"], json!([disk]));
        assert_eq!(seen.volume("data")["handle"], "vol-data");
        assert_eq!(seen.volume("data")["remembered"], false);
        assert_eq!(seen.holder("data", "kubelet-mount")["pod_uid"], "uid-data");
        assert_eq!(seen.holder("data", "open-file")["pid"].to_string(), pid);
    }
    Ok(())
}

#[test]
fn a_mount_in_another_process_s_namespace_is_named() -> Result<()> {
    for holder in held_by_process(|node| node.sh(CONTAINER), "", "mount")? {
        assert_eq!(
            (&holder["process"], &holder["path"]),
            (&json!("sleep"), &json!("/mnt"))
        );
    }
    Ok(())
}

#[test]
fn a_mount_in_one_thread_s_namespace_is_named() -> Result<()> {
    held_by_process(|node| node.hold("thread $(published data)"), "", "mount").map(drop)
}

#[test]
fn a_namespace_kept_by_a_descriptor_is_named() -> Result<()> {
    let keep =
        format!(r#"first=$({CONTAINER}); hold "exec 3</proc/$first/ns/mnt"; kill -9 $first"#);
    held_by_process(|node| node.sh(&keep), "", "mount").map(drop)
}

#[test]
fn an_open_file_after_a_lazy_unmount_is_named() -> Result<()> {
    let hold = |node: &Node| node.sh("hold 'exec 3<$(published data)/file'");
    held_by_process(hold, "-l", "open-file").map(drop)
}

#[test]
fn a_working_directory_after_a_lazy_unmount_is_named() -> Result<()> {
    held_by_process(
        |node| node.sh("hold 'cd $(published data)'"),
        "-l",
        "directory",
    )
    .map(drop)
}

#[test]
fn a_memory_map_after_a_lazy_unmount_is_named() -> Result<()> {
    let run = "$(published data)/file 9999 & await grep -qx file /proc/$!/comm; echo $!";
    held_by_process(|node| node.sh(run), "-l", "memory-map").map(drop)
}

#[test]
fn a_descriptor_in_flight_is_put_down_to_the_kernel() -> Result<()> {
    let hold = "unmoor-hold in-flight $(published data) >/var/lib/held & echo $! >/var/lib/pid
        await grep -q ready /var/lib/held; unstage data -l";
    for holder in held_by_nobody(hold, "kernel", "kill -9 $(cat /var/lib/pid)")? {
        assert_eq!(holder["pid"], Value::Null);
    }
    Ok(())
}

#[test]
fn a_bind_that_the_host_made_later_is_a_leak_and_not_the_host_s_own() -> Result<()> {
    let hold = "mount -o bind $(published data) /mnt; unstage data";
    for holder in held_by_nobody(hold, "mount", "umount /mnt")? {
        assert_eq!(holder["path"], "/mnt");
    }
    Ok(())
}

#[test]
fn a_subpath_left_alone_keeps_the_volume_in_use() -> Result<()> {
    let point = "$KUBELET/pods/uid-data/volume-subpaths/data/app/0";
    let hold = format!(
        "mkdir -p $(published data)/sub {point}; mount -o bind $(published data)/sub {point}
        unstage data"
    );
    held_by_nobody(&hold, "kubelet-mount", &format!("umount {point}")).map(drop)
}

#[test]
fn an_overlay_s_upper_layer_is_named() -> Result<()> {
    let hold = "on=$(published data); mkdir $on/upper $on/work /var/lib/lower
        mount -t overlay -o lowerdir=/var/lib/lower,upperdir=$on/upper,workdir=$on/work overlay /mnt
        unstage data";
    for holder in held_by_nobody(hold, "overlay", "umount /mnt")? {
        assert_eq!(holder["path"], "/mnt");
    }
    Ok(())
}

#[test]
fn a_namespace_kept_by_a_bind_mount_is_named_or_at_least_suspected() -> Result<()> {
    for filesystem in FILESYSTEMS {
        let (node, disk) = Node::with_volume(filesystem)?;
        // The kernel binds only a namespace numbered above the binder's, and numbers them by CPU.
        node.sh(&format!(
            "touch /var/lib/kept
            keep() {{
                pid=$({CONTAINER} taskset -c $(shuf -n 1 -i 0-$(($(nproc) - 1))) unshare -m)
                mount -o bind /proc/$pid/ns/mnt /var/lib/kept && kept=true || kept=false
                kill -9 $pid; await test ! -e /proc/$pid/ns/mnt; $kept
            }}
            await keep; unstage data"
        ))?;
        let seen = assert_leaked(&node, &disk, filesystem)?;
        let holder = seen.holder("data", "mount");
        assert_eq!(holder["path"], "/mnt");
        assert!(holder["detail"].to_string().contains("/var/lib/kept"));

        let seen = node.inspect_under(POD_CAPABILITIES)?;
        assert_eq!(seen.state("data"), "in-use");
        assert!(
            seen.volume("data")["holders"]
                .to_string()
                .contains("/var/lib/kept")
        );
        node.sh("await umount /var/lib/kept")?;
        node.await_state("data", "idle")?;
    }
    Ok(())
}

#[test]
fn a_loop_device_on_one_of_its_files_is_named() -> Result<()> {
    for filesystem in FILESYSTEMS {
        let (node, disk) = Node::with_volume(filesystem)?;
        let image =
            node.sh("truncate -s 1M $(published data)/image; echo $(published data)/image")?;
        let upper = node.loop_on(&image)?;
        node.sh(&format!("remembered {upper}; unstage data -l"))?;
        let seen = assert_leaked(&node, &disk, filesystem)?;
        assert_eq!(seen.holder("data", "stacked-device")["device"], upper);
        node.detach(&upper)?;
        node.await_state("data", "idle")?;
    }
    Ok(())
}
