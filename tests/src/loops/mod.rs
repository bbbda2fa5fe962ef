//! Loop devices with private numbers, which stand in for attached disks.
//!
//! A [`LoopRange`] owns a hundred numbers through a lock file, so test processes never meet. The
//! kernel drops the lock when its process dies, which is how [`sweep`] tells what was abandoned.

mod control;
mod device;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};

pub use control::shut_down;
pub use device::LoopDevice;

const LOCKS: &str = "/run/lock";
const LOCK_PREFIX: &str = "unmoor-loops-";
/// Range 123 is `loop12300` to `loop12399`.
const RANGES: std::ops::Range<i32> = 100..600;
const RANGE_SIZE: i32 = 100;
const DISK_BYTES: u64 = 16 << 20;

/// A hundred loop numbers that nobody else uses. It lasts as long as any clone or device of it.
#[derive(Clone, Debug)]
pub struct LoopRange(Arc<Claim>);

#[derive(Debug)]
struct Claim {
    index: i32,
    _lock: File,
}

impl LoopRange {
    /// Takes a free range, after clearing away what killed tests left.
    pub fn claim() -> Result<Self> {
        sweep()?;
        let _turn = take_turn()?;
        let mut indexes: Vec<i32> = RANGES.collect();
        fastrand::shuffle(&mut indexes);
        for index in indexes {
            if !lock_path(index).exists() && !numbers(index).any(device::exists) {
                let lock = File::create_new(lock_path(index))
                    .with_context(|| format!("writing to {LOCKS} (this test needs root)"))?;
                lock.lock()?;
                return Ok(Self(Arc::new(Claim { index, _lock: lock })));
            }
        }
        bail!("every range of loop numbers is taken")
    }

    /// Matches the kernel names of this range, such as `loop123??`.
    pub fn glob(&self) -> String {
        format!("loop{}??", self.0.index)
    }

    /// The agent's `--host-devices` value under which only this range can hold volumes.
    pub fn host_devices(&self) -> String {
        format!("*,!{}", self.glob())
    }

    /// Adds a 16 MiB disk with an empty ext4 filesystem.
    pub fn ext4(&self) -> Result<LoopDevice> {
        let disk = self.blank(DISK_BYTES)?;
        disk.mkfs("ext4", &["-q", "-E", "nodiscard"])?;
        Ok(disk)
    }

    /// Adds a disk of zeroes, kept in memory.
    pub fn blank(&self, bytes: u64) -> Result<LoopDevice> {
        let backing = File::from(memfd_create("unmoor-disk", MFdFlags::MFD_CLOEXEC)?);
        backing.set_len(bytes)?;
        self.attach(&backing)
    }

    /// Adds a disk on an open file or device. Like a kernel, it reuses the lowest free name.
    pub fn attach(&self, backing: &File) -> Result<LoopDevice> {
        for number in numbers(self.0.index) {
            match control::add(number) {
                Ok(()) => return LoopDevice::bind(self.clone(), number, backing),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).context("adding a loop device (this test needs root)");
                }
            }
        }
        bail!("all of {} are in use: claim another range", self.glob())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Ok(_turn) = take_turn() {
            clear(self.index);
        }
    }
}

/// Removes the devices of ranges whose owner has gone. Returns how many ranges are still busy.
pub fn sweep() -> Result<usize> {
    let _turn = take_turn()?;
    let abandoned =
        |index: &i32| File::open(lock_path(*index)).is_ok_and(|lock| lock.try_lock().is_ok());
    let busy = RANGES.filter(abandoned).filter(|index| !clear(*index));
    Ok(busy.count())
}

/// Removes a range's devices and, if they all went, its lock file.
fn clear(index: i32) -> bool {
    let busy = numbers(index).filter(|n| device::exists(*n) && device::try_remove(*n).is_err());
    busy.count() == 0 && fs::remove_file(lock_path(index)).is_ok()
}

/// Serialises the making and removing of lock files across processes.
fn take_turn() -> Result<File> {
    fs::create_dir_all(LOCKS)?;
    let directory = File::open(LOCKS)?;
    directory.lock()?;
    Ok(directory)
}

fn lock_path(index: i32) -> PathBuf {
    Path::new(LOCKS).join(format!("{LOCK_PREFIX}{index}"))
}

fn numbers(index: i32) -> std::ops::Range<i32> {
    index * RANGE_SIZE..(index + 1) * RANGE_SIZE
}
