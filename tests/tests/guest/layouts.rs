//! Kubelet's layouts, and telling volumes from what is the host's.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::Shell;

use crate::node::Node;

#[test]
fn any_bytes_in_kubelet_s_root_are_read_and_shown_safely() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.sh(&format!(
        r"KUBELET=$(printf '/var/lib/a b\nc\377\033[2J'); stage data /dev/{disk}"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.volume("data")["handle"], "vol-data");
    let path = seen.holder("data", "kubelet-mount")["path"]
        .as_str()
        .unwrap();
    assert!(
        path.starts_with("/var/lib/a b\nc\\xff\x1b[2J/pods/"),
        "{path}"
    );
    let table = node.sh("unmoor-agent inspect")?;
    assert!(
        table.contains(r"/var/lib/a b\nc\xff\u{1b}[2J/pods/"),
        "{table}"
    );
    Ok(())
}

#[test]
fn a_volume_with_empty_or_half_written_metadata_is_still_a_volume() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.sh(&format!(
        "stage data /dev/{disk}
        truncate -s 0 $(dirname $(global data))/vol_data.json
        truncate -s 20 $(dirname $(published data))/vol_data.json"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.0["volumes"].as_array().unwrap().len(), 1);
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.volume("data")["driver"], "csi.example.com");
    assert!(seen.0["warnings"].to_string().contains("vol_data.json"));
    Ok(())
}

#[test]
fn in_tree_old_and_nested_global_mounts_are_tied_to_their_pod_mounts() -> Result<()> {
    let node = Node::boot()?;
    for (plugin, global, handle) in [
        (
            "iscsi",
            "iscsi/iface-default/10.0.0.1:3260-iqn.a-lun-1",
            json!("10.0.0.1:3260-iqn.a-lun-1"),
        ),
        ("fc", "fc/500a0982-lun-0", json!("500a0982-lun-0")),
        (
            "local-volume",
            "local-volume/mounts/local-volume",
            json!(null),
        ),
        ("csi", "csi/pv/csi/globalmount/vol-1", json!(null)),
    ] {
        let disk = node.disk("ext4")?;
        let suffix = if plugin == "csi" { "/mount" } else { "" };
        node.sh(&format!(
            "global=$KUBELET/plugins/kubernetes.io/{global}
            own=$KUBELET/pods/u/volumes/kubernetes.io~{plugin}/{plugin}{suffix}
            mkdir -p $global $own; mount /dev/{disk} $global; mount -o bind $global $own"
        ))?;
        let seen = node.inspect()?;
        let volume = seen.volume(plugin);
        assert_eq!(volume["driver"], format!("kubernetes.io/{plugin}"));
        assert_eq!(
            (&volume["handle"], &volume["disks"]),
            (&handle, &json!([disk]))
        );
    }
    assert_eq!(node.inspect()?.0["volumes"].as_array().unwrap().len(), 4);
    Ok(())
}

#[test]
fn secrets_empty_dirs_inline_volumes_and_the_host_s_disks_never_count() -> Result<()> {
    let node = Node::boot()?;
    let (inline, hosts) = (node.disk("ext4")?, node.disk("ext4")?);
    node.sh(&format!(
        r#"mount /dev/{hosts} /mnt; pod=$KUBELET/pods/u
        for plugin in secret empty-dir projected; do
            mkdir -p $pod/volumes/kubernetes.io~$plugin/v; mount -t tmpfs t $pod/volumes/kubernetes.io~$plugin/v
        done
        mkdir -p $pod/volume-subpaths/v/app/0 $pod/volume-subpaths/host/app/1
        mount -o bind $pod/volumes/kubernetes.io~secret/v $pod/volume-subpaths/v/app/0
        mount -o bind /mnt/lost+found $pod/volume-subpaths/host/app/1
        publish inline /dev/{inline}
        echo '{{"volumeLifecycleMode":"Ephemeral"}}' >$(dirname $(published inline))/vol_data.json"#
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.0["volumes"], json!([]));
    assert_eq!(seen.0["unexplained_disks"], json!([]));
    assert_eq!(seen.disk(&hosts)["host_owned"], true);
    Ok(())
}

#[test]
fn on_the_host_s_filesystem_only_mounts_of_the_volume_s_path_count() -> Result<()> {
    for path in ["", "/volume"] {
        let node = Node::boot()?;
        let disk = node.disk("ext4")?;
        // A disk that is published whole is the volume's, unless its driver leaves it mounted.
        let settings = if path.is_empty() {
            node.profile("mountStays")?
        } else {
            ""
        };
        node.sh(&format!(
            "{settings} unmoor-agent run >/dev/null 2>&1 & remembered version"
        ))?;
        let container = node.sh(&format!(
            "mkdir /var/lib/ssd; mount /dev/{disk} /var/lib/ssd; mkdir /var/lib/ssd/volume
            hold true unshare -m >/dev/null
            publish data -o bind /var/lib/ssd{path}; remembered vol-data
            hold 'mount -o bind $(published data) /mnt' unshare -m; unstage data"
        ))?;
        let seen = node.inspect_under(settings)?;
        assert_eq!(seen.volume("data")["disks"], json!([]));
        assert_eq!(seen.holder("data", "mount")["pid"].to_string(), container);
        node.sh(&format!(
            "kill -9 {container}; await sh -c '! grep vol-data $UNMOOR_STATE_DIR/*'"
        ))?;
        assert_eq!(
            node.await_state("data", "gone")?.disk(&disk)["host_owned"],
            true
        );
    }
    Ok(())
}

#[test]
fn a_pod_that_mounts_the_directory_above_a_local_volume_does_not_hold_it() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.start_agent()?;
    // The second process mounts the volume itself, under the same last name.
    let container = node.sh(&format!(
        "mkdir -p /var/lib/disks/ssd /var/lib/app/ssd; mount /dev/{disk} /var/lib/disks/ssd
        hold 'mount --rbind /var/lib/disks /mnt' unshare -m >/dev/null
        own=$KUBELET/pods/u/volumes/kubernetes.io~local-volume/data
        mkdir -p $own; mount -o bind /var/lib/disks/ssd $own; remembered local-volume
        hold \"mount -o bind $own /var/lib/app/ssd\" unshare -m; umount $own; rmdir $own"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.volume("data")["holders"].as_array().unwrap().len(), 1);
    assert_eq!(seen.holder("data", "mount")["pid"].to_string(), container);
    node.sh(&format!("kill -9 {container}"))?;
    node.await_state("data", "gone").map(drop)
}

#[test]
fn an_inline_volume_caught_with_empty_metadata_stops_counting_once_that_is_whole() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.start_agent()?;
    for (name, source) in [("keys", "-t tmpfs t"), ("scratch", &format!("/dev/{disk}"))] {
        node.sh(&format!(
            r#"point=$(published {name}); mkdir -p $point; : >${{point%/*}}/vol_data.json
            mount {source} $point; remembered '"{name}"'
            hold "mount -o bind $point /mnt" unshare -m
            echo '{{"volumeLifecycleMode":"Ephemeral"}}' >${{point%/*}}/vol_data.json"#
        ))?;
        assert_eq!(node.inspect()?.0["volumes"], json!([]));
    }
    Ok(())
}

#[test]
fn a_kubelet_in_its_own_mount_namespace_is_followed_and_never_pinned() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    let kubelet = node.sh(&format!(
        "ln -s /bin/sleep /var/lib/rig/kubelet
        unshare -m sh -ec '. $LIBRARY; stage data /dev/{disk}; exec /var/lib/rig/kubelet 9999' &
        await grep -qx kubelet /proc/$!/comm; echo $!"
    ))?;
    node.start_agent()?;
    node.sh("remembered vol-data")?;
    assert_eq!(
        node.inspect()?.holder("data", "kubelet-mount")["pod_uid"],
        "uid-data"
    );
    node.sh(&format!("kill -9 {kubelet}"))?;
    node.await_state("data", "idle").map(drop)
}

#[test]
fn a_holder_s_cgroup_names_its_pod_and_container() -> Result<()> {
    let (node, _) = Node::with_volume("ext4")?;
    let (uid, id) = ("0a1b2c3d-0000-4000-8000-123456789abc", "c0".repeat(32));
    // Cgroups are the whole machine's, so only the file that tells of them is replaced.
    node.sh(&format!(
        "pid=$(hold 'mount -o bind $(published data) /mnt' unshare -m); unstage data
        echo 0::/kubepods/burstable/pod{uid}/{id} >/var/lib/cgroup
        mount -o bind /var/lib/cgroup /proc/$pid/cgroup"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.holder("data", "mount")["pod_uid"], uid);
    assert_eq!(seen.holder("data", "mount")["container_id"], id);
    Ok(())
}
