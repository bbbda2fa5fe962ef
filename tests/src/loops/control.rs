//! The ioctls of loop devices and of the filesystems on them.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

use nix::{errno::Errno, libc};

#[derive(Clone, Copy)]
enum Request {
    SetFd = 0x4C00,
    ClearFd = 0x4C01,
    Add = 0x4C80,
    Remove = 0x4C81,
}

fn ioctl(file: &File, request: Request, argument: i32) -> io::Result<()> {
    let argument = libc::c_long::from(argument);
    // SAFETY: each of these requests takes a plain integer and touches none of our memory.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, argument) })?;
    Ok(())
}

pub fn add(number: i32) -> io::Result<()> {
    ioctl(&File::open("/dev/loop-control")?, Request::Add, number)
}

/// Fails with `EBUSY` while the device is bound or open.
pub fn remove(number: i32) -> io::Result<()> {
    ioctl(&File::open("/dev/loop-control")?, Request::Remove, number)
}

pub fn bind(device: &File, backing: &File) -> io::Result<()> {
    ioctl(device, Request::SetFd, backing.as_raw_fd())
}

/// On a device in use, this takes effect when its last user goes.
pub fn unbind(device: &File) -> io::Result<()> {
    ioctl(device, Request::ClearFd, 0)
}

/// Shuts down the ext4 or XFS filesystem that `directory` is on, if that is on a loop device.
pub fn shut_down(directory: &File) -> io::Result<()> {
    const LOOP_MAJOR: u32 = 7;
    const WITHOUT_FLUSH: u32 = 2;
    if libc::major(directory.metadata()?.dev()) != LOOP_MAJOR {
        return Err(io::Error::other("it is not on a loop device"));
    }
    let request = nix::request_code_read!(b'X', 125, size_of::<u32>());
    // SAFETY: the request reads one `u32`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(directory.as_raw_fd(), request, &WITHOUT_FLUSH) })?;
    Ok(())
}
