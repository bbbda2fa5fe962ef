//! The loop driver's ioctls.

#![allow(unsafe_code)]

use std::{fs::File, io, os::fd::AsRawFd};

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
