//! Drivers that mount a volume for themselves before kubelet does, and filesystems that are shared.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{binaries, vm::Shell};

use crate::node::{FUSE, Node};

#[test]
fn a_disk_that_is_published_whole_is_the_volume_wherever_it_was_mounted_first() -> Result<()> {
    for (own, may_be_hosts) in [
        ("/var/lib/kubelet/plugins/array.example/mounts/1", false),
        ("/var/lib/array/1", true),
    ] {
        let node = Node::boot()?;
        let disk = node.disk("ext4")?;
        node.start_agent()?;
        node.sh(&format!(
            "mkdir -p {own}; mount /dev/{disk} {own}; publish data -o bind {own}; remembered vol-data"
        ))?;
        assert_eq!(node.inspect()?.disk(&disk)["host_owned"], false);
        let container =
            node.sh("hold 'mount -o bind $(published data) /mnt' unshare -m; unstage data")?;
        assert_eq!(node.inspect()?.volume("data")["only_first_mount"], false);

        node.sh(&format!(
            "kill -9 {container}; await test ! -e /proc/{container}/ns/mnt"
        ))?;
        let seen = node.inspect()?;
        assert_eq!(seen.state("data"), "in-use");
        assert_eq!(seen.holder("data", "mount")["path"], own);
        assert_eq!(seen.volume("data")["only_first_mount"], may_be_hosts);
        let newcomer = node.inspect_under("UNMOOR_STATE_DIR=/var/lib/none")?;
        assert_eq!(newcomer.disk(&disk)["host_owned"], may_be_hosts);
        assert_eq!(
            newcomer.disk(&disk)["host_mounts"] == json!([own]),
            may_be_hosts
        );
        let by_design = node.inspect_under(node.profile("mountStays")?)?;
        assert_eq!(by_design.state("data"), "gone");
        assert_eq!(by_design.0["unexplained_disks"], json!([]));

        node.sh(&format!("umount {own}"))?;
        assert_eq!(
            node.await_state("data", "idle")?.volume("data")["disks"],
            json!([disk])
        );
    }
    Ok(())
}

#[test]
fn a_later_bind_in_the_host_holds_a_network_volume_and_a_directory() -> Result<()> {
    for publish in [
        format!("hold 'exec 3<>/dev/fuse; publish data {FUSE}'"),
        "mkdir /var/lib/directory; publish data -o bind /var/lib/directory".into(),
    ] {
        let node = Node::boot()?;
        node.start_agent()?;
        node.sh(&format!(
            "{publish}; remembered vol-data; mount -c -o bind $(published data) /mnt; unstage data -c"
        ))?;
        let seen = node.inspect_under(node.profile("mountStays")?)?;
        assert_eq!(seen.state("data"), "in-use");
        assert_eq!(seen.holder("data", "mount")["path"], "/mnt");
        assert_eq!(seen.volume("data")["only_first_mount"], false);
        node.sh("umount -c /mnt")?;
        node.await_state("data", "gone")?;
    }
    Ok(())
}

#[test]
fn a_helper_s_fuse_mount_outlives_the_workload_unless_it_stays_by_design() -> Result<()> {
    let node = Node::boot()?;
    node.start_agent()?;
    node.sh(&format!(
        "mkdir /var/lib/helper; hold 'exec 3<>/dev/fuse; mount {FUSE} /var/lib/helper'
        publish data -c -o bind /var/lib/helper; remembered vol-data; unstage data -c"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.volume("data")["only_first_mount"], true);
    let (status, left) = node.attempt("unmoor-agent wait --timeout 0s")?;
    assert!(
        status == 1 && left.contains("/var/lib/helper") && left.contains("mountStays"),
        "{left}"
    );
    let settings = node.profile("mountStays")?;
    node.sh(&format!("{settings} unmoor-agent wait --timeout 0s"))
        .map(drop)
}

/// Publishes volumes from one filesystem that has no mount elsewhere, as an NFS export has none.
fn share(node: &Node, volumes: &[(&str, &str)]) -> Result<()> {
    node.sh("mount -t tmpfs export /mnt; mkdir /mnt/a /mnt/b")?;
    for (name, folder) in volumes {
        node.sh(&format!("publish {name} -o bind /mnt/{folder}"))?;
    }
    node.sh("umount /mnt").map(drop)
}

#[test]
fn a_file_that_stays_open_on_a_shared_filesystem_holds_its_own_volume() -> Result<()> {
    // The agent has seen the mount in the first case, and never sees it in the second.
    for (shipper, umount) in [
        ("hold 'exec 3>$(published a)/log'", "-l"),
        (
            "hold 'exec 3>$(published a)/log; umount $(published b)' unshare -m",
            "",
        ),
    ] {
        let node = Node::boot()?;
        share(&node, &[("a", "a"), ("b", "b")])?;
        node.start_agent()?;
        let pid = node.sh(&format!("remembered vol-b; {shipper}; unstage a {umount}"))?;
        let seen = node.inspect()?;
        assert_eq!(seen.holder("a", "open-file")["pid"].to_string(), pid);
        let mount = node.sh(&format!("sed -n 's/^mnt_id:.//p' /proc/{pid}/fdinfo/3"))?;
        node.sh(&format!(
            r#"await grep -qF '"mount_ids":[{mount}]' $UNMOOR_STATE_DIR/*.json; unstage b"#
        ))?;
        assert_eq!(node.await_state("b", "gone")?.state("a"), "in-use");
        node.sh(&format!("kill -9 {pid}"))?;
        node.await_state("a", "gone")?;
    }
    Ok(())
}

/// Makes the published volume `inline` an inline one.
const INLINE: &str =
    r#"echo '{"volumeLifecycleMode":"Ephemeral"}' >$(dirname $(published inline))/vol_data.json"#;

#[test]
fn a_copy_of_kubelet_s_mount_that_was_seen_tells_whose_a_file_is() -> Result<()> {
    let node = Node::boot()?;
    share(&node, &[("a", "a"), ("b", "b")])?;
    let pid = node.sh("hold 'exec 3>$(published a)/log' unshare -m")?;
    let agent = node.start_agent()?;
    node.sh(&format!(
        "remembered vol-b; kill -STOP {agent}; unstage b; unstage a"
    ))?;
    let seen = node.await_state("b", "gone")?;
    assert_eq!(seen.holder("a", "open-file")["pid"].to_string(), pid);
    assert_eq!(seen.holder("a", "open-file")["detail"], json!(null));
    Ok(())
}

#[test]
fn a_file_that_stays_mapped_on_a_shared_filesystem_holds_its_own_volume() -> Result<()> {
    let hold = binaries::built("unmoor-hold")?;
    for (wrapper, leaks) in [
        ("", true),
        ("unshare -m", true),
        ("", false),
        ("unshare -m", false),
    ] {
        let node = Node::boot()?;
        share(&node, &[("a", "a"), ("inline", "b")])?;
        node.sh(INLINE)?;
        node.start_agent()?;
        let mapped = if leaks { "a" } else { "inline" };
        let pid = node.sh(&format!(
            "remembered vol-a; {wrapper} {} files $(published {mapped}) 0 1 >/var/lib/held &
            await grep -q ready /var/lib/held; unstage a -l; echo $!",
            hold.display()
        ))?;
        if leaks {
            let seen = node.inspect()?;
            assert_eq!(seen.holder("a", "memory-map")["pid"].to_string(), pid);
            node.sh(&format!("kill -9 {pid}"))?;
        }
        node.await_state("a", "gone")?;
    }
    Ok(())
}

#[test]
fn a_driver_s_mount_holds_beside_an_inline_volume_of_another_folder() -> Result<()> {
    let node = Node::boot()?;
    let own = "/var/lib/kubelet/plugins/array.example/a";
    node.sh(&format!(
        "mount -t tmpfs export /mnt; mkdir -p /mnt/a /mnt/b {own}; mount -o bind /mnt/a {own}
        publish a -o bind {own}; publish inline -o bind /mnt/b; {INLINE}; umount /mnt"
    ))?;
    node.start_agent()?;
    node.sh("remembered vol-a; unstage a")?;
    assert_eq!(node.inspect()?.holder("a", "mount")["path"], own);
    node.sh(&format!("umount {own}"))?;
    node.await_state("a", "gone").map(drop)
}

#[test]
fn a_mount_above_the_volume_is_the_driver_s_if_it_is_named_after_the_volume() -> Result<()> {
    for (own, state) in [
        ("/var/lib/array/vol-data", "in-use"),
        ("/var/lib/data", "gone"),
    ] {
        let node = Node::boot()?;
        let disk = node.disk("ext4")?;
        node.start_agent()?;
        node.sh(&format!(
            "mkdir -p {own}; mount /dev/{disk} {own}; mkdir {own}/files
            stage data -o bind {own}/files; remembered '\"data\"'; unstage data"
        ))?;
        let seen = node.inspect()?;
        assert_eq!(seen.state("data"), state);
        assert_eq!(seen.disk(&disk)["host_owned"], state == "gone");
    }
    Ok(())
}

#[test]
fn another_pod_s_inline_volume_on_the_same_export_holds_nothing() -> Result<()> {
    let node = Node::boot()?;
    share(&node, &[("data", "a"), ("inline", "a")])?;
    let uid = "0a1b2c3d-0000-4000-8000-123456789abc";
    node.sh(&format!(
        r#"own=$KUBELET/pods/{uid}/volumes/kubernetes.io~csi/inline; mkdir -p $own/mount
        echo '{{"volumeLifecycleMode":"Ephemeral"}}' >$own/vol_data.json
        mount -o bind $(published inline) $own/mount; unstage inline
        pid=$(hold "mount -o bind $own/mount /mnt; exec 3>/mnt/file" unshare -m)
        echo 0::/kubepods/pod{uid}/x >/var/lib/cgroup; mount -o bind /var/lib/cgroup /proc/$pid/cgroup"#
    ))?;
    node.start_agent()?;
    let leak = node.sh(
        "remembered vol-data; hold 'mount -o bind $(published data) /mnt' unshare -m; unstage data",
    )?;
    let seen = node.inspect()?;
    let holders = seen.volume("data")["holders"].as_array().unwrap();
    assert_eq!(
        holders
            .iter()
            .map(|h| h["pid"].to_string())
            .collect::<Vec<_>>(),
        [leak.as_str()]
    );
    node.sh(&format!("kill -9 {leak}"))?;
    node.await_state("data", "gone").map(drop)
}

#[test]
fn two_volumes_on_one_disk_say_so_and_keep_their_own_mounts() -> Result<()> {
    let (node, disk) = Node::with_volume("ext4")?;
    node.sh(&format!("stage twin /dev/{disk}"))?;
    let seen = node.inspect()?;
    for (own, other) in [("data", "twin"), ("twin", "data")] {
        assert_eq!(seen.volume(own)["shares_disk_with"], json!([other]));
        let holders = seen.volume(own)["holders"].to_string();
        assert!(
            holders.contains(&format!("uid-{own}")) && !holders.contains(other),
            "{holders}"
        );
    }
    Ok(())
}

#[test]
fn a_stack_with_nothing_on_top_is_idle_and_is_waited_for_unless_it_stays() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let upper = node.loop_on(&format!("/dev/{disk}"))?;
    node.start_agent()?;
    node.sh(&format!(
        r#"stage data /dev/{upper}; remembered '"data"'; unstage data"#
    ))?;
    assert_eq!(
        node.await_state("data", "idle")?
            .holder("data", "stacked-device")["device"],
        upper
    );
    let (status, left) = node.attempt("unmoor-agent wait --timeout 0s")?;
    assert!(status == 1 && left.contains(&upper), "{left}");
    let settings = node.profile("deviceStays")?;
    node.sh(&format!("{settings} unmoor-agent wait --timeout 0s"))
        .map(drop)
}
