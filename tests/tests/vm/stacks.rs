//! Devices built on devices.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    kubernetes::api::items,
    vm::{Bus, Shell},
};

use crate::{boot, open_luks, stage, stage_ext4};

#[test]
fn luks_on_lvm_on_a_partition_is_idle_once_unmounted_unless_a_layer_is_suspended_or_open()
-> Result<()> {
    let vm = boot("dm_crypt xts ecb")?;
    let disk = vm.plug(Bus::Scsi, "layers")?;
    vm.sh(
        "printf 'n\\np\\n1\\n\\n\\nw\\n' | fdisk /dev/sda; await test -b /dev/sda1
        lvm vgcreate my-vg /dev/sda1; lvm lvcreate -y -Zn -L 64M -n lv my-vg",
    )?;
    open_luks(&vm, "dm-0", "plain")?;
    stage_ext4(&vm, "data", "mapper/plain")?;
    let layers = [
        ("sda", "disk"),
        ("sda1", "partition"),
        ("dm-0", "lvm"),
        ("dm-1", "crypt"),
    ];
    for (step, state) in [("true", "in-use"), ("unstage data", "idle")] {
        vm.sh(step)?;
        let seen = vm.await_state("data", state)?;
        let disks = items(&seen.volume("data")["disks"]);
        assert_eq!(disks[0], "sda");
        for (name, kind) in layers {
            assert_eq!(
                (&seen.disk(name)["kind"], &seen.disk(name)["state"]),
                (&json!(kind), &json!(state))
            );
            assert!(disks.contains(&json!(name)));
        }
        assert_eq!(seen.0["unexplained_disks"], json!([]));
    }

    // A suspended map may keep writes that no counter shows.
    for map in ["plain", "my--vg-lv"] {
        vm.sh(&format!("dmsetup suspend {map}"))?;
        assert_eq!(vm.inspect()?.state("data"), "in-use", "{map}");
        vm.sh(&format!("dmsetup resume {map}"))?;
        vm.await_state("data", "idle")?;
    }
    let reader = vm.sh("hold 'exec 3</dev/mapper/plain'")?;
    let seen = vm.inspect()?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(
        seen.holder("data", "open-device")["pid"].to_string(),
        reader
    );

    vm.sh(&format!("kill -9 {reader}; await cryptsetup close plain"))?;
    let seen = vm.await_state("data", "idle")?;
    assert_eq!(seen.holder("data", "stacked-device")["device"], "dm-0");

    vm.sh("lvm vgchange -an my-vg")?;
    vm.await_state("data", "idle")?;
    vm.sh("lvm vgchange -ay my-vg")?;
    vm.pull(&disk)?;
    assert_eq!(
        vm.await_state("data", "dead")?.disk("dm-0")["state"],
        "dead"
    );
    vm.sh("dmsetup remove my--vg-lv")?;
    vm.await_state("data", "gone").map(drop)
}

#[test]
fn pools_multipath_md_and_swap_are_told_apart() -> Result<()> {
    let vm = boot("dm_multipath dm_service_time raid1")?;

    // A pool's only volume is known by its name, and any other by having neighbours.
    vm.plug(Bus::Virtio, "pool")?;
    vm.sh("lvm vgcreate pool /dev/vda; lvm lvcreate -y -Zn -L 16M -n vol-first pool")?;
    stage_ext4(&vm, "first", "dm-0")?;
    assert_eq!(vm.inspect()?.volume("first")["disks"], json!(["dm-0"]));
    vm.sh("lvm lvcreate -y -Zn -L 16M -n opaque pool")?;
    stage_ext4(&vm, "second", "dm-1")?;
    vm.sh("unstage first; unstage second; lvm lvremove -y pool/vol-first")?;
    let seen = vm.await_state("second", "idle")?;
    assert_eq!(seen.volume("second")["disks"], json!(["dm-1"]));
    vm.sh("unmoor-agent wait --timeout 0s; lvm lvremove -y pool/opaque")?;

    let paths = [vm.plug(Bus::Scsi, "lun")?, vm.plug(Bus::Pvscsi, "lun")?];
    vm.sh("dmsetup create lun --uuid mpath-35000c50000000001 --table \
        '0 1048576 multipath 1 queue_if_no_path 0 1 1 service-time 0 2 0 /dev/sda /dev/sdb'")?;
    stage_ext4(&vm, "multi", "dm-0")?;
    vm.sh("unstage multi")?;
    let seen = vm.inspect()?;
    assert_eq!(seen.volume("multi")["disks"], json!(["sda", "sdb", "dm-0"]));
    assert_eq!(seen.disk("dm-0")["kind"], "multipath");
    vm.pull(&paths[0])?;
    assert_eq!(vm.inspect()?.state("multi"), "idle");
    vm.pull(&paths[1])?;
    vm.sh("cat /dev/dm-0 >/dev/null 2>&1 &")?;
    assert_eq!(vm.await_state("multi", "dead")?.0["problems"], json!([]));

    vm.plug(Bus::Virtio, "left")?;
    vm.plug(Bus::Virtio, "right")?;
    vm.sh("mdadm --create /dev/md0 --run --assume-clean -l 1 -n 2 /dev/vdb /dev/vdc")?;
    stage_ext4(&vm, "mirror", "md0")?;
    vm.sh("unstage mirror")?;
    let seen = vm.await_state("mirror", "idle")?;
    assert_eq!(seen.volume("mirror")["disks"], json!(["vdb", "vdc", "md0"]));
    assert_eq!(seen.holder("mirror", "stacked-device")["device"], "md0");
    vm.sh("mdadm --stop /dev/md0")?;
    vm.await_state("mirror", "idle")?;

    vm.sh("mkswap /dev/vdb; swapon /dev/vdb; mkswap /dev/vda; swapon /dev/vda")?;
    let seen = vm.inspect()?;
    assert_eq!(seen.holder("mirror", "swap")["path"], "/dev/vdb");
    assert_eq!(seen.disk("vdb")["host_owned"], false);
    assert_eq!(seen.disk("vda")["host_owned"], true);
    Ok(())
}

#[test]
fn a_stuck_unmount_and_a_filesystem_with_no_signal_are_in_use() -> Result<()> {
    let vm = boot("dm_mod vfat nls_cp437 nls_ascii")?;
    vm.plug(Bus::Virtio, "slow")?;
    vm.sh("dmsetup create slow --table '0 1048576 linear /dev/vda 0'")?;
    stage_ext4(&vm, "data", "dm-0")?;
    vm.sh(
        "echo unwritten >$(published data)/file; dmsetup suspend --nolockfs slow
        unstage data & await sh -c '! grep -q globalmount /proc/1/mountinfo'",
    )?;
    let seen = vm.inspect()?;
    assert_eq!(
        (seen.state("data"), &seen.0["problems"]),
        ("in-use", &json!([]))
    );
    assert_eq!(seen.disk("dm-0")["detail"], "the map is suspended");
    seen.holder("data", "kernel");
    vm.sh("dmsetup resume slow; await test ! -e /sys/fs/ext4/dm-0")?;
    vm.sh("dmsetup load slow --table '0 1048576 error'; dmsetup resume slow")?;
    assert_eq!(
        vm.inspect()?.disk("dm-0")["detail"],
        "the map has no backing device"
    );

    vm.plug(Bus::Virtio, "fat")?;
    vm.sh("mkfs.vfat /dev/vdb")?;
    stage(&vm, "fat", "-t vfat /dev/vdb")?;
    let container = vm.sh("hold 'mount -o bind $(published fat) /mnt' unshare -m")?;
    let reader = vm.sh("hold 'exec 3>$(published fat)/file'; unstage fat -l")?;
    assert_eq!(
        vm.inspect()?.holder("fat", "mount")["pid"].to_string(),
        container
    );
    vm.sh(&format!("kill -9 {container}"))?;
    assert_eq!(
        vm.inspect()?.holder("fat", "open-file")["pid"].to_string(),
        reader
    );
    vm.sh(&format!("kill -9 {reader}"))?;
    let seen = vm.await_state("fat", "idle")?;
    assert!(
        seen.volume("fat")["detail"]
            .to_string()
            .contains("vfat gives no kernel signal")
    );
    Ok(())
}
