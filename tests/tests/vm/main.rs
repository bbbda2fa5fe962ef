//! The agent under a real kernel in QEMU, with disks that are really plugged and pulled.

mod drbd;
mod hotplug;
mod multipath;
mod network;
mod stacks;
mod unclaimed;

use anyhow::Result;
use unmoor_tests::vm::{Shell, Vm};

/// A VM with a running agent and these kernel modules.
fn boot(modules: &str) -> Result<Vm> {
    let vm = Vm::boot()?;
    vm.sh(&format!("modprobe -a {modules}"))?;
    vm.start_agent()?;
    Ok(vm)
}

/// Mounts a volume as kubelet does, and waits for the agent to note it.
fn stage(vm: &Vm, name: &str, mount_arguments: &str) -> Result<()> {
    let noted = format!(r#"remembered '"persistent_volume":"{name}"'"#);
    vm.sh(&format!("stage {name} {mount_arguments}; {noted}"))
        .map(drop)
}

/// Formats a device for LUKS, and opens it as this map.
fn open_luks(vm: &Vm, device: &str, map: &str) -> Result<()> {
    vm.sh(&format!(
        "echo secret >/tmp/key
        cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 /dev/{device} /tmp/key
        cryptsetup open --key-file /tmp/key /dev/{device} {map}"
    ))
    .map(drop)
}

/// Stages a device with a new ext4 filesystem.
fn stage_ext4(vm: &Vm, name: &str, device: &str) -> Result<()> {
    vm.sh(&format!("mkfs.ext4 -qF -E nodiscard /dev/{device} 8M"))?;
    stage(vm, name, &format!("/dev/{device}"))
}
