//! Disks that a hypervisor adds and takes away.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::{Bus, SYSTEM_UUID, Shell};

use crate::{boot, stage, stage_ext4};

#[test]
fn each_bus_shows_its_identity_and_a_disk_pulled_while_mounted_is_dead() -> Result<()> {
    let vm = boot("ext4")?;
    for (bus, name, transport, wwid) in [
        (Bus::Virtio, "virtio", "virtio", "null"),
        (Bus::Scsi, "scsi", "scsi", "\"naa.5000c50000000001\""),
        (Bus::Pvscsi, "pvscsi", "scsi", "\"naa.5000c50000000001\""),
        (Bus::Nvme, "nvme", "nvme", "\"nvme.1b36-"),
    ] {
        let serial = format!("serial-{name}");
        let disk = vm.plug(bus, &serial)?;
        stage_ext4(&vm, name, &disk.name)?;
        let seen = vm.inspect()?;
        assert_eq!(seen.0["system_uuid"], SYSTEM_UUID);
        assert_eq!(seen.state(name), "in-use");
        let found = seen.disk(&disk.name);
        assert_eq!(found["transport"], transport);
        assert_eq!(found["identity"]["serial"], serial);
        assert!(
            found["identity"]["wwid"].to_string().starts_with(wwid),
            "{found}"
        );

        vm.pull(&disk)?;
        let seen = vm.await_state(name, "dead")?;
        assert_eq!(seen.disk(&disk.name)["state"], "dead");
        seen.holder(name, "kubelet-mount");

        // The same disk returns under another name, and is no part of the dead mount.
        let again = vm.plug(bus, &serial)?;
        let seen = vm.inspect()?;
        assert_eq!(seen.volume(name)["disks"], json!([disk.name]));
        assert_eq!(seen.disk(&again.name)["state"], "idle");
        vm.sh(&format!("unstage {name}"))?;
        vm.await_state(name, "gone")?;
        vm.pull(&again)?;
    }
    Ok(())
}

#[test]
fn xfs_btrfs_and_raw_volumes_are_dead_once_pulled_and_an_offline_disk_is_too() -> Result<()> {
    let vm = boot("xfs btrfs")?;
    for filesystem in ["xfs", "btrfs"] {
        let disk = vm.plug(Bus::Virtio, filesystem)?;
        vm.sh(&format!("mkfs.{filesystem} -qK /dev/{}", disk.name))?;
        stage(&vm, filesystem, &format!("/dev/{}", disk.name))?;
        let pid = vm.sh(&format!("hold 'exec 3>$(published {filesystem})/file'"))?;
        vm.pull(&disk)?;
        vm.await_state(filesystem, "dead")?;
        vm.sh(&format!("unstage {filesystem} -l"))?;
        let seen = vm.inspect()?;
        assert_eq!(seen.state(filesystem), "dead");
        assert_eq!(seen.volume(filesystem)["disks"], json!([disk.name]));
        vm.sh(&format!("kill -9 {pid}"))?;
        vm.await_state(filesystem, "gone")?;
    }

    let disk = vm.plug(Bus::Scsi, "raw")?;
    let state = format!("/sys/block/{}/device/state", disk.name);
    vm.sh(&format!(
        "map raw /dev/{}; losetup /dev/loop0 $(mapped raw); remembered loop0",
        disk.name
    ))?;
    assert_eq!(vm.inspect()?.state("raw"), "in-use");
    vm.sh(&format!("echo offline >{state}"))?;
    let seen = vm.inspect()?;
    assert_eq!(seen.state("raw"), "dead");
    assert_eq!(seen.volume("raw")["detail"], "the SCSI device is offline");
    vm.sh(&format!("echo running >{state}"))?;
    vm.pull(&disk)?;
    assert_eq!(
        vm.await_state("raw", "dead")?.disk("loop0")["state"],
        "dead"
    );

    // The stale bind still spells the name that the next disk takes.
    vm.sh("losetup -d /dev/loop0")?;
    let next = vm.plug(Bus::Scsi, "next")?;
    assert_eq!(next.name, disk.name);
    let seen = vm.inspect()?;
    assert_eq!(
        (seen.state("raw"), &seen.volume("raw")["disks"]),
        ("dead", &json!([]))
    );
    assert_eq!(seen.disk(&next.name)["state"], "idle");
    Ok(())
}
