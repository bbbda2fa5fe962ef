//! Holds a volume in the ways that a shell cannot. It prints `ready`, then sleeps.

use std::{
    fs::File,
    io::IoSlice,
    num::NonZeroUsize,
    os::{
        fd::AsRawFd,
        unix::{fs::OpenOptionsExt, net::UnixDatagram},
    },
    path::PathBuf,
    thread,
};

use anyhow::Result;
use clap::Parser;
use nix::{
    libc::O_EXCL,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::{
        mman::{MapFlags, ProtFlags, mmap},
        socket::{ControlMessage, MsgFlags, sendmsg},
    },
};

#[derive(Parser)]
enum Hold {
    /// Bind a directory at /mnt in the mount namespace of one thread that is not the leader
    Thread { directory: PathBuf },
    /// Keep a file open only as a descriptor in flight on a socket
    InFlight { file: PathBuf },
    /// Open a device exclusively
    Exclusive { device: PathBuf },
    /// Keep so many files of a directory open and so many others mapped, making them if need be
    Files {
        directory: PathBuf,
        open: usize,
        mapped: usize,
    },
    /// Shut a filesystem down, as it does itself after a fatal error
    ShutDown { directory: PathBuf },
}

fn main() -> Result<()> {
    match Hold::parse() {
        Hold::Thread { directory } => {
            let work = move || {
                unshare(CloneFlags::CLONE_NEWNS)?;
                mount(
                    Some(&directory),
                    "/mnt",
                    None::<&str>,
                    MsFlags::MS_BIND,
                    None::<&str>,
                )?;
                rest()
            };
            thread::spawn(work)
                .join()
                .expect("the thread does not panic")
        }
        Hold::InFlight { file } => {
            let (file, (socket, _peer)) = (File::open(file)?, UnixDatagram::pair()?);
            let rights = [file.as_raw_fd()];
            let (data, control) = ([IoSlice::new(b"x")], [ControlMessage::ScmRights(&rights)]);
            sendmsg::<()>(socket.as_raw_fd(), &data, &control, MsgFlags::empty(), None)?;
            drop(file);
            rest()
        }
        Hold::ShutDown { directory } => {
            unmoor_tests::loops::shut_down(&File::open(directory)?)?;
            rest()
        }
        Hold::Exclusive { device } => {
            let _device = File::options()
                .read(true)
                .custom_flags(O_EXCL)
                .open(device)?;
            rest()
        }
        Hold::Files {
            directory,
            open,
            mapped,
        } => {
            let mut options = File::options();
            options.read(true).append(true).create(true);
            let file = |index: usize| options.open(directory.join(format!("file-{index}")));
            let _open = (0..open).map(file).collect::<Result<Vec<_>, _>>()?;
            (open..open + mapped).try_for_each(|index| map(&file(index)?))?;
            rest()
        }
    }
}

#[allow(unsafe_code)]
fn map(file: &File) -> Result<()> {
    let (length, shared) = (NonZeroUsize::MIN, MapFlags::MAP_SHARED);
    // SAFETY: the kernel picks a free address, and nothing reads or writes there.
    unsafe { mmap(None, length, ProtFlags::PROT_READ, shared, file, 0) }?;
    Ok(())
}

fn rest() -> ! {
    println!("ready");
    loop {
        thread::park();
    }
}
