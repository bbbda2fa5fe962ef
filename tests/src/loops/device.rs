//! One loop device.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::{LoopRange, control};

/// Mount namespaces and filesystems are torn down a little after their last process exits.
const PATIENCE: Duration = Duration::from_secs(10);

/// A disk. Dropping it removes it from the kernel, so drop whatever mounts it first.
#[derive(Debug)]
pub struct LoopDevice {
    number: i32,
    removed: bool,
    _range: LoopRange,
}

impl LoopDevice {
    pub(super) fn bind(range: LoopRange, number: i32, backing: &File) -> Result<Self> {
        let disk = Self {
            number,
            removed: false,
            _range: range,
        };
        // A container's /dev does not follow the kernel.
        if !disk.path().exists() {
            let (major, minor) = disk.device_number()?;
            let mode = Mode::S_IRUSR | Mode::S_IWUSR;
            mknod(&disk.path(), SFlag::S_IFBLK, mode, makedev(major, minor))?;
        }
        let device = File::options().read(true).write(true).open(disk.path())?;
        control::bind(&device, backing).with_context(|| format!("binding {}", disk.name()))?;
        Ok(disk)
    }

    /// The kernel's name, such as `loop12300`.
    pub fn name(&self) -> String {
        format!("loop{}", self.number)
    }

    /// The device node.
    pub fn path(&self) -> PathBuf {
        node(self.number)
    }

    /// The major and minor numbers.
    pub fn device_number(&self) -> Result<(u64, u64)> {
        let text = fs::read_to_string(format!("/sys/block/{}/dev", self.name()))?;
        let (major, minor) = text.trim().split_once(':').context("no device number")?;
        Ok((major.parse()?, minor.parse()?))
    }

    /// Runs `mkfs.FILESYSTEM` on it.
    pub fn mkfs(&self, filesystem: &str, options: &[&str]) -> Result<()> {
        let program = format!("mkfs.{filesystem}");
        let output = Command::new(&program)
            .args(options)
            .arg(self.path())
            .output()
            .with_context(|| format!("running {program}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{program}: {complaint}");
        Ok(())
    }

    /// Whether the kernel has an ext4 filesystem alive on it, mounted anywhere or nowhere.
    pub fn has_live_ext4(&self) -> bool {
        Path::new("/sys/fs/ext4").join(self.name()).exists()
    }

    /// Takes it out of the kernel, as a detach would. Fails if it stays in use.
    pub fn remove(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.removed {
            match try_remove(self.number) {
                Ok(()) => self.removed = true,
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
                Err(error) => return Err(error).context(format!("removing {}", self.name())),
            }
        }
        Ok(())
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("{error:#}; a later sweep will remove it");
        }
    }
}

fn node(number: i32) -> PathBuf {
    format!("/dev/loop{number}").into()
}

pub(super) fn exists(number: i32) -> bool {
    Path::new(&format!("/sys/block/loop{number}")).exists()
}

pub(super) fn try_remove(number: i32) -> io::Result<()> {
    if let Ok(device) = File::open(node(number)) {
        // It may be unbound already. The removal below reports what matters.
        control::unbind(&device).ok();
    }
    control::remove(number)?;
    // Only a node that we made ourselves is still there.
    fs::remove_file(node(number)).ok();
    Ok(())
}
