//! A replica as LINSTOR lays it out: DRBD on a thin LV, both of which stay after the volume leaves.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::{Bus, Shell, Vm};

use crate::boot;

const LINSTOR: &str = "DRIVER=linstor.csi.linbit.com";
const LV: &str = "/dev/pool/vol-data_00000";

/// Makes `drbd1000` and its peer `drbd1001`, which stands for another node's.
fn replicate(vm: &Vm) -> Result<()> {
    vm.plug(Bus::Virtio, "pool")?;
    vm.plug(Bus::Virtio, "peer")?;
    // The map has an offset, or LVM would find the same label on the disk beneath it.
    vm.sh(&format!(
        r"dmsetup create drive --table '0 1046528 linear /dev/vda 2048'
        lvm vgcreate pool /dev/mapper/drive
        lvm lvcreate -y -Zn -L 128M --poolmetadataspare n -T pool/thin
        lvm lvcreate -y -V 32M -T pool/thin -n vol-data_00000
        replica() {{
            drbdmeta --force $1 v08 $2 internal create-md
            drbdsetup new-resource r$1; drbdsetup new-minor r$1 $1 0; drbdsetup attach $1 $2 $2 internal
            drbdsetup connect r$1 ipv4:127.0.0.1:$3 ipv4:127.0.0.1:$4 --protocol C --connect-int 1 --ko-count 0
        }}
        replica 1000 {LV} 7000 7001; replica 1001 /dev/vdb 7001 7000
        await grep -q '1000: cs:Connected' /proc/drbd; await grep -q '1001: cs:Connected' /proc/drbd
        drbdsetup new-current-uuid 1000 --clear-bitmap; await drbdsetup primary 1000"
    ))
    .map(drop)
}

#[test]
fn a_secondary_on_a_thin_lv_is_idle_even_while_its_peer_writes() -> Result<()> {
    let vm = boot("dm_thin_pool dm_delay drbd")?;
    replicate(&vm)?;
    let lv = vm.sh("ls /sys/block/drbd1000/slaves")?;
    vm.sh(&format!(
        r#"mkfs.ext4 -qF -E nodiscard /dev/drbd1000 8M
        {LINSTOR}; stage data /dev/drbd1000; remembered '"persistent_volume":"data"'"#
    ))?;
    let seen = vm.inspect()?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.volume("data")["disks"], json!([lv, "drbd1000"]));
    assert_eq!(vm.attempt("unmoor-agent wait --timeout 0s")?.0, 1);

    let container = vm.sh(&format!(
        "hold 'mount -o bind $(published data) /mnt' unshare -m; {LINSTOR}; unstage data"
    ))?;
    let seen = vm.inspect()?;
    assert_eq!(seen.state("data"), "in-use");
    assert_eq!(seen.holder("data", "mount")["pid"].to_string(), container);

    vm.sh(&format!(
        "kill -9 {container}; await drbdsetup secondary 1000"
    ))?;
    vm.await_state("data", "idle")?;
    vm.sh("unmoor-agent wait --timeout 0s")?;

    // The drive now keeps each write for an hour, so the peer's is in flight whenever the agent looks.
    let is_writing = format!("awk '{{ exit $2 == 0 }}' /sys/block/{lv}/inflight");
    vm.sh(&format!(
        "await drbdsetup primary 1001; write() {{ dd if=/dev/zero of=/dev/drbd1001 count=8 oflag=direct; }}; write
        dmsetup load drive --table '0 1046528 delay /dev/vda 2048 0 /dev/vda 2048 3600000'; dmsetup resume drive
        write >/dev/null 2>&1 & await {is_writing}"
    ))?;
    let seen = vm.inspect()?;
    assert_eq!(seen.state("data"), "idle", "{:#}", seen.0);
    vm.sh(&format!("unmoor-agent wait --timeout 0s; {is_writing}"))
        .map(drop)
}
