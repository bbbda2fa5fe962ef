//! Two paths to one disk, under the real multipathd.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    assert_mentions,
    kubernetes::api::items,
    vm::{Bus, Inspection, Shell, Vm},
};

use crate::{boot, stage_ext4};

/// multipathd names a map after the disk's WWID.
const MAP: &str = "35000c50000000001";

/// Starts udev and multipathd, and returns multipathd's PID once it has mapped both paths.
fn start_multipathd(vm: &Vm) -> Result<String> {
    // This udev has no rules, so the WWID has to come from sysfs.
    vm.sh(&format!(
        r#"exec 3>&1 >/dev/null 2>&1; mkdir -p /run/udev /etc/multipath
        udevd --daemon; udevadm trigger --subsystem-match=block --action=add; udevadm settle
        printf 'defaults {{\n find_multipaths no\n uid_attribute ""\n}}\n' >/etc/multipath.conf
        multipathd -d 3>&- & echo $! >&3
        await test -b /dev/mapper/{MAP}; await multipathd show map {MAP} topology"#
    ))
}

/// Inspects while multipathd has both paths open, and checks that it is blamed for nothing.
fn inspect_beside(vm: &Vm, multipathd: &str) -> Result<Inspection> {
    let open = vm.sh(&format!("ls -l /proc/{multipathd}/fd"))?;
    assert_mentions(&open, &["/dev/sda", "/dev/sdb"]);
    let seen = vm.inspect()?;
    for entry in items(&seen.0["disks"])
        .iter()
        .chain(items(&seen.0["volumes"]))
    {
        let mut holders = items(&entry["holders"]).iter();
        assert!(holders.all(|it| it["process"] != "multipathd"), "{entry:#}");
    }
    assert_eq!(seen.0["problems"], json!([]));
    Ok(seen)
}

#[test]
fn an_unused_map_is_idle_and_multipathd_holds_nothing() -> Result<()> {
    let vm = boot("dm_multipath dm_service_time")?;
    vm.plug(Bus::Scsi, "lun")?;
    vm.plug(Bus::Pvscsi, "lun")?;
    let multipathd = start_multipathd(&vm)?;
    stage_ext4(&vm, "data", &format!("mapper/{MAP}"))?;
    let seen = inspect_beside(&vm, &multipathd)?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.disk("dm-0")["kind"], "multipath");
    seen.holder("data", "kubelet-mount");

    vm.sh("unstage data")?;
    vm.await_state("data", "idle")?;
    let seen = inspect_beside(&vm, &multipathd)?;
    assert_eq!(seen.volume("data")["disks"], json!(["sda", "sdb", "dm-0"]));
    assert_eq!(seen.holder("data", "stacked-device")["device"], "dm-0");
    let (status, left) = vm.attempt("unmoor-agent wait --timeout 0s")?;
    assert_eq!(status, 1, "{left}");
    assert_mentions(&left, &[MAP, "flush"]);

    for device in ["/dev/sdb", &format!("/dev/mapper/{MAP}")] {
        let reader = vm.sh(&format!("hold 'exec 3<{device}'"))?;
        let seen = inspect_beside(&vm, &multipathd)?;
        assert_eq!(seen.state("data"), "in-use", "{device}");
        assert_eq!(
            seen.holder("data", "open-device")["pid"].to_string(),
            reader
        );
        vm.sh(&format!("kill -9 {reader}"))?;
        vm.await_state("data", "idle")?;
    }

    // It closes the paths once it hears that their map has gone, so it must not hear.
    vm.sh(&format!(
        "kill -STOP {multipathd}; await dmsetup remove {MAP}"
    ))?;
    let seen = inspect_beside(&vm, &multipathd)?;
    assert_eq!(seen.state("data"), "idle");
    assert_eq!(seen.volume("data")["disks"], json!(["sda", "sdb"]));
    assert_eq!(seen.volume("data")["holders"], json!([]));

    vm.sh(&format!(
        "kill -CONT {multipathd}; for path in sda sdb; do echo 1 >/sys/block/$path/device/delete; done"
    ))?;
    vm.await_state("data", "gone")?;
    vm.sh("unmoor-agent wait --timeout 0s").map(drop)
}
