//! Raw block volumes, on which no filesystem gives a signal.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::Shell;

use crate::node::Node;

#[test]
fn an_open_device_is_in_use_whether_or_not_the_open_is_exclusive() -> Result<()> {
    let node = Node::boot()?;
    let (shared, exclusive, free) = (node.disk("ext4")?, node.disk("ext4")?, node.disk("ext4")?);
    let pids = [
        node.sh(&format!("hold 'exec 3</dev/{shared}'"))?,
        node.hold(&format!("exclusive /dev/{exclusive}"))?,
    ];
    let seen = node.inspect()?;
    for (disk, pid) in [shared, exclusive].iter().zip(pids) {
        assert_eq!(seen.disk(disk)["state"], "in-use");
        assert_eq!(seen.disk(disk)["holders"][0]["kind"], "open-device");
        assert_eq!(seen.disk(disk)["holders"][0]["pid"].to_string(), pid);
    }
    assert_eq!(seen.disk(&free)["state"], "idle");
    Ok(())
}

#[test]
fn a_bound_device_node_is_in_use_in_any_namespace() -> Result<()> {
    let node = Node::boot()?;
    let (here, there) = (node.disk("ext4")?, node.disk("ext4")?);
    node.sh(&format!(
        "touch /var/lib/here /var/lib/there; mount -o bind /dev/{here} /var/lib/here
        hold 'mount -o bind /dev/{there} /var/lib/there' unshare -m"
    ))?;
    let seen = node.inspect()?;
    for disk in [here, there] {
        assert_eq!(seen.disk(&disk)["state"], "in-use");
        assert_eq!(seen.disk(&disk)["holders"][0]["kind"], "device-bind");
    }
    Ok(())
}

#[test]
fn kubelet_s_loop_device_is_followed_after_its_bind_has_gone() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.start_agent()?;
    let lock = node.loop_on(&node.sh(&format!("map data /dev/{disk}; mapped data"))?)?;
    node.sh(&format!(
        "remembered {lock}; umount -l $(mapped data); rm -r $(csi)"
    ))?;

    let seen = node.inspect()?;
    assert_eq!(seen.state("data"), "idle");
    assert_eq!(seen.volume("data")["handle"], "vol-data");
    assert_eq!(seen.volume("data")["disks"], json!([disk, lock]));
    assert_eq!(seen.holder("data", "stacked-device")["device"], lock);
    let newcomer = node.inspect_under("UNMOOR_STATE_DIR=/var/lib/none")?;
    assert_eq!(newcomer.disk(&disk)["state"], "unknown");

    let pid = node.sh(&format!("hold 'exec 3</dev/{lock}'"))?;
    let seen = node.inspect()?;
    assert_eq!(
        [
            seen.state("data"),
            seen.disk(&disk)["state"].as_str().unwrap()
        ],
        ["in-use"; 2]
    );
    node.sh(&format!("kill -9 {pid}"))?;
    node.await_state("data", "idle").map(drop)
}

#[test]
fn a_device_file_that_the_driver_made_leads_to_its_disk() -> Result<()> {
    let node = Node::boot()?;
    let disk = node.disk("ext4")?;
    node.sh(&format!(
        "published=$(csi)/volumeDevices/publish/data; mkdir -p $published
        cp -a /dev/{disk} $published/uid-data; map data $published/uid-data"
    ))?;
    let seen = node.inspect()?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.volume("data")["disks"], json!([disk]));
    Ok(())
}
