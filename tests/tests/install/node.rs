//! A node in QEMU, with a real kubelet and containerd.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::Result;
use unmoor_tests::{
    binaries::tool,
    host::scratch,
    node::DRIVER,
    vm::{Shell, Vm, debian, script},
};

use crate::{images, run};

pub const NAME: &str = "worker";
/// An image with busybox in it, which sleeps.
pub const SLEEP: &str = "localhost/sleep:1";

/// Boots it and starts kubelet. Unmoor's images are there once `/run/imported` is.
pub fn boot(kubeconfig: &str) -> Result<Vm> {
    let dir = scratch::directory("node")?;
    let (tree, disk) = (dir.join("tree"), dir.join("root.img"));
    images::assemble(&tree.join("images"))?;
    pack_sleep(&dir.join("sleep"), &tree.join("images"))?;
    fs::write(tree.join("kubeconfig"), kubeconfig)?;
    let mut make = Command::new(script("kubelet-disk"));
    run(make.args([
        debian()?,
        tree,
        disk.clone(),
        tool("kubelet")?,
        tool("csi")?,
    ]))?;

    let options = format!(
        "-m 2048 -drive if=virtio,format=raw,cache=unsafe,file={} \
         -netdev user,id=net,ipv6=off,net=10.96.0.0/24,host=10.96.0.1,\
         hostfwd=tcp:127.0.0.1:10250-10.96.0.15:10250 \
         -device virtio-net-pci,netdev=net,romfile=",
        disk.display()
    );
    // runc cannot pivot out of an initramfs.
    let pivot = "b=/bin/busybox; $b mkdir -p /dev /new; $b mount -t devtmpfs dev /dev; \
        $b modprobe -a virtio_pci virtio_blk crc32c_generic ext4; \
        $b mount -t ext4 /dev/vda /new; exec $b switch_root /new /init";
    let vm = Vm::boot_with(
        &options,
        &format!("rdinit=/bin/busybox -- sh -c \"{pivot}\""),
    )?;
    vm.sh(&format!("kubelet-start {NAME} rig://{NAME} {DRIVER}"))?;
    Ok(vm)
}

fn pack_sleep(root: &Path, output: &Path) -> Result<()> {
    let bin = root.join("usr/bin");
    fs::create_dir_all(&bin)?;
    fs::copy(debian()?.join("root/bin/busybox"), bin.join("busybox"))?;
    // As a script it needs no arguments, which a sandbox is not given.
    let sleep = bin.join("sleep");
    fs::write(
        &sleep,
        "#!/usr/bin/busybox sh\nexec /usr/bin/busybox sleep 86400\n",
    )?;
    fs::set_permissions(sleep, fs::Permissions::from_mode(0o755))?;
    images::pack(output, "sleep", &[("amd64", root)])?;
    Ok(())
}
