//! Mounts that are still there, and can no longer read or write.

use anyhow::Result;
use unmoor_tests::vm::Shell;

use crate::node::{FUSE, Node};

#[test]
fn a_fuse_mount_is_dead_once_its_server_has_exited() -> Result<()> {
    for control in ["", "mount -t fusectl fusectl /sys/fs/fuse/connections"] {
        let node = Node::boot()?;
        node.sh(&format!(
            "umount /sys/fs/fuse/connections || true; {control}"
        ))?;
        let server = node.sh(&format!("hold 'exec 3<>/dev/fuse; publish data {FUSE}'"))?;
        assert_eq!(node.inspect()?.state("data"), "in-use");
        node.sh(&format!("kill -9 {server}"))?;
        let seen = node.await_state("data", "dead")?;
        assert_eq!(seen.volume("data")["detail"], "its FUSE server has exited");
        // A server that cannot be looked for is not taken to have exited.
        if control.is_empty() {
            let blind = node.inspect_under("setpriv --bounding-set=-all")?;
            assert_ne!(blind.state("data"), "dead");
        }
    }
    Ok(())
}

#[test]
fn a_filesystem_that_has_shut_down_is_dead_unless_its_device_is_open() -> Result<()> {
    let (node, disk) = Node::with_volume("ext4")?;
    node.hold("shut-down $(published data)")?;
    let seen = node.inspect()?;
    // Older kernels do not tell, and there it must stay in use.
    let options = node.sh(&format!("cat /proc/fs/ext4/{disk}/options"))?;
    if options.lines().any(|option| option == "shutdown") {
        assert_eq!(seen.state("data"), "dead");
        assert_eq!(
            seen.volume("data")["detail"],
            "its ext4 filesystem has shut down"
        );
    } else {
        assert_eq!(seen.state("data"), "in-use");
    }
    node.sh(&format!("hold 'exec 3</dev/{disk}'"))?;
    assert_eq!(node.inspect()?.state("data"), "in-use");
    Ok(())
}
