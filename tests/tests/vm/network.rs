//! Storage that arrives over the network. Each server runs inside the VM, on its loopback.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::vm::{Bus, Shell, Vm};

use crate::{boot, stage, stage_ext4};

const IQN: &str = "iqn.2026-01.com.example:data";

/// Serves a disk and logs in to it. Returns the target's PID once the disk has arrived.
pub fn log_in_to_iscsi(vm: &Vm) -> Result<String> {
    vm.sh(&format!(
        "exec 3>&1 >/dev/null; cd /tmp; truncate -s 16M iscsi; mkdir -p /etc/iscsi
        tgtd -f --iscsi portal=127.0.0.1:3260 2>&1 & echo $! >&3
        await tgtadm --op new --mode target --tid 1 -T {IQN}
        tgtadm --op new --mode logicalunit --tid 1 --lun 1 -b /tmp/iscsi
        tgtadm --op bind --mode target --tid 1 -I ALL
        echo InitiatorName=iqn.2026-01.com.example:node >/etc/iscsi/initiatorname.iscsi
        echo node.session.timeo.replacement_timeout = 1 >/etc/iscsi/iscsid.conf
        iscsid -f 2>&1 &
        await iscsiadm -m discovery -t st -p 127.0.0.1; await iscsiadm -m node --login; arrival"
    ))
}

#[test]
fn network_disks_show_their_targets_and_a_lost_iscsi_target_is_dead() -> Result<()> {
    let vm = boot("iscsi_tcp nvmet_tcp nvme_tcp nbd")?;
    let target = log_in_to_iscsi(&vm)?;
    vm.sh("truncate -s 16M /tmp/nvme /tmp/nbd")?;
    stage_ext4(&vm, "iscsi", "sda")?;
    let seen = vm.inspect()?;
    let identity = &seen.disk("sda")["identity"];
    assert_eq!(seen.disk("sda")["transport"], "iscsi");
    assert_eq!(
        (&identity["target"], &identity["lun"]),
        (&json!(IQN), &json!(1))
    );
    assert_eq!(identity["serial"], "beaf11");
    vm.sh(&format!("unstage iscsi; kill -9 {target}"))?;
    let seen = vm.await_state("iscsi", "dead")?;
    assert_eq!(
        seen.volume("iscsi")["detail"],
        "the SCSI device is transport-offline"
    );

    let nqn = "nqn.2026-01.com.example:data";
    let name = vm.sh(&format!(
        "mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/nvmet
        losetup /dev/loop0 /tmp/nvme; mkdir -p subsystems/{nqn}/namespaces/7 ports/1
        cd subsystems/{nqn}; echo 1 >attr_allow_any_host
        echo -n /dev/loop0 >namespaces/7/device_path; echo 1 >namespaces/7/enable; cd ../../ports/1
        echo ipv4 >addr_adrfam; echo tcp >addr_trtype; echo 127.0.0.1 >addr_traddr; echo 4420 >addr_trsvcid
        ln -s /sys/kernel/config/nvmet/subsystems/{nqn} subsystems/
        echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn={nqn} >/dev/nvme-fabrics; arrival sda"
    ))?;
    stage_ext4(&vm, "fabric", &name)?;
    let seen = vm.inspect()?;
    let identity = &seen.disk(&name)["identity"];
    assert_eq!(seen.disk(&name)["transport"], "nvme-of");
    assert_eq!(
        (&identity["target"], &identity["lun"]),
        (&json!(nqn), &json!(7))
    );
    assert_eq!(seen.0["problems"], json!([]));
    vm.sh("unstage fabric; echo 1 >/sys/class/nvme/nvme0/delete_controller")?;
    vm.await_state("fabric", "gone")?;

    vm.sh(
        "printf '[generic]\\nlistenaddr = 127.0.0.1\\n[data]\\nexportname = /tmp/nbd\\n' >/tmp/nbd.conf
        nbd-server -C /tmp/nbd.conf
        await nbd-client -N data 127.0.0.1 10809 /dev/nbd0
        await grep -qv ^0 /sys/block/nbd0/size",
    )?;
    stage_ext4(&vm, "nbd", "nbd0")?;
    let seen = vm.inspect()?;
    assert_eq!(seen.disk("nbd0")["transport"], "nbd");
    assert_eq!(
        (seen.state("nbd"), seen.disk("nbd1")),
        ("in-use", &json!(null))
    );
    Ok(())
}

#[test]
fn nfs_volumes_are_followed_even_with_a_dead_server() -> Result<()> {
    let vm = boot("nfsd nfsv4")?;
    vm.plug(Bus::Virtio, "export")?;
    vm.sh(
        "mkfs.ext4 -q /dev/vda 8M; mkdir -p /export /var/lib/nfs/v4recovery; mount /dev/vda /export
        mkdir /export/a /export/b; touch /export/a/file /var/lib/nfs/etab
        mount -t nfsd nfsd /proc/fs/nfsd; exportfs -i -o rw,fsid=0,no_root_squash,insecure 127.0.0.1:/export
        rpc.mountd -F -N 2 -N 3 >/dev/null 2>&1 &
        cd /proc/fs/nfsd; echo '-3 +4' >versions; echo 10 >nfsv4gracetime; echo tcp 2049 >portlist; echo 2 >threads",
    )?;

    // Two volumes of one export share a filesystem, and each leaves on its own.
    for name in ["a", "b"] {
        stage(
            &vm,
            name,
            &format!("-t nfs4 -o vers=4.1,addr=127.0.0.1 127.0.0.1:/{name}"),
        )?;
    }
    let container = vm.sh("hold 'mount -o bind $(published b) /mnt; umount $(published a) $(global a)' unshare -m; unstage b")?;
    assert_eq!(
        vm.inspect()?.holder("b", "mount")["pid"].to_string(),
        container
    );
    vm.sh(&format!("kill -9 {container}"))?;
    let seen = vm.await_state("b", "gone")?;
    assert_eq!(seen.state("a"), "in-use");
    assert_eq!(seen.volume("a")["source"], "127.0.0.1:/a");

    let pid = vm.sh("hold 'cd $(published a)'; unstage a -l; ip link set lo down")?;
    vm.sh(&format!(
        "ls /proc/{pid}/cwd/absent >/dev/null 2>&1 & echo $! >/tmp/stuck"
    ))?;
    let seen = vm.inspect()?;
    assert_eq!(seen.0["problems"], json!([]));
    assert_eq!(seen.holder("a", "directory")["pid"].to_string(), pid);
    vm.sh(&format!(
        "kill -9 {pid} $(cat /tmp/stuck); ip link set lo up"
    ))?;
    vm.await_state("a", "gone").map(drop)
}
