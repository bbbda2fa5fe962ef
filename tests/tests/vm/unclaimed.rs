//! What a publish leaves when it fails before kubelet has mounted anything.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    assert_mentions,
    vm::{Bus, Shell, Vm},
};

use crate::{boot, network::log_in_to_iscsi, open_luks};

/// Checks that this disk alone is unexplained, and that `wait` names it.
fn assert_reported(vm: &Vm, disk: &str) -> Result<()> {
    let seen = vm.inspect()?;
    assert_eq!(seen.0["volumes"], json!([]));
    assert_eq!(seen.0["unexplained_disks"], json!([disk]), "{:#}", seen.0);
    let (status, left) = vm.attempt("unmoor-agent wait --timeout 0s")?;
    assert_eq!(status, 1, "{left}");
    assert_mentions(&left, &[disk]);
    Ok(())
}

fn assert_clear(vm: &Vm) -> Result<()> {
    assert_eq!(vm.inspect()?.0["unexplained_disks"], json!([]));
    vm.sh("unmoor-agent wait --timeout 0s").map(drop)
}

#[test]
fn an_open_luks_map_and_an_iscsi_disk_are_reported_unless_the_host_uses_them() -> Result<()> {
    let vm = boot("dm_crypt xts ecb iscsi_tcp")?;
    vm.plug(Bus::Virtio, "secret")?;
    assert_clear(&vm)?;
    open_luks(&vm, "vda", "plain")?;
    assert_reported(&vm, "dm-0")?;
    vm.sh("cryptsetup close plain")?;
    assert_clear(&vm)?;

    log_in_to_iscsi(&vm)?;
    assert_reported(&vm, "sda")?;
    vm.sh("mkfs.ext4 -qF -E nodiscard /dev/sda 8M; mount /dev/sda /mnt")?;
    assert_clear(&vm)?;
    vm.sh("umount /mnt; iscsiadm -m node --logout; await test ! -e /sys/block/sda")?;
    assert_clear(&vm)
}
