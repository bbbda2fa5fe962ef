//! A node's operating system: a mount namespace and a PID namespace.
//!
//! It has its own `/proc`, `/var/lib` and system UUID. Volumes are mounted only inside it, never in
//! the test process's namespace, so no node inherits another's mounts.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
    unistd::Pid,
};

use crate::{
    binaries,
    host::process::{Process, command},
    loops::LoopRange,
};

pub const AGENT_BINARY: &str = "/var/lib/rig/unmoor-agent";
pub const KUBELET_ROOT: &str = "/var/lib/kubelet";
pub const STATE_DIR: &str = "/var/lib/unmoor";
const MACHINE_ID: &str = "/etc/machine-id";
const DMI_UUID: &str = "/sys/class/dmi/id/product_uuid";
const NONE: Option<&str> = None;

/// Dropping it kills everything inside.
pub struct Guest {
    init: Process,
    /// The loop numbers that its agent may take for volumes.
    pub loops: LoopRange,
}

impl Guest {
    /// Starts one with nothing in it but an init.
    pub fn boot(system_uuid: &str, log: &Path) -> Result<Self> {
        let loops = LoopRange::claim()?;
        let (agent, uuid) = (binaries::agent()?, system_uuid.to_owned());
        let mut init = command("sh");
        init.args(["-c", "mount -t proc proc /proc && echo $0 && read -r _"]);
        let marker = format!("booted-{}", fastrand::u64(..));
        init.arg(&marker).current_dir("/");
        let init = Process::start_after(move || create_namespaces(&agent, &uuid), init, log)?;
        init.wait_ready("a node's init", || init.output().contains(&marker))?;
        Ok(Self { init, loops })
    }

    /// Runs `work` on a thread that sees the node's files and mounts.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let thread = scope.spawn(|| enter(self.init.pid()).and_then(|()| work()));
            thread
                .join()
                .map_err(|_| anyhow!("a thread inside a node panicked"))?
        })
    }

    /// The text of its agent's journal, which is empty if there is none yet.
    pub(crate) fn journal(&self) -> Result<String> {
        self.inside(|| {
            let files = fs::read_dir(STATE_DIR).into_iter().flatten().flatten();
            Ok(files
                .flat_map(|file| fs::read_to_string(file.path()))
                .collect())
        })
    }

    /// Starts a process in the node.
    pub fn start(&self, command: Command, log: &Path) -> Result<Process> {
        let init = self.init.pid();
        Process::start_after(move || enter(init), command, log)
    }

    /// Starts a process whose mount namespace has `mount_point` at [`Holder::PATH`], and no other
    /// volume.
    pub(crate) fn hold(&self, mount_point: &Path, name: &str, log: &Path) -> Result<Holder> {
        // A process is named after the link that it was started through.
        let program = PathBuf::from(format!("/var/lib/rig/{name}"));
        self.inside(|| Ok(program.exists() || symlink("/bin/sh", &program).map(|()| true)?))?;
        let mut idle = command(program);
        idle.args(["-c", "read -r _"]);
        let (init, mount_point) = (self.init.pid(), mount_point.to_owned());
        let prepare = move || {
            enter(init)?;
            unshare(CloneFlags::CLONE_NEWNS)?;
            bind(&mount_point, Path::new(Holder::PATH))?;
            Ok(umount2(KUBELET_ROOT, MntFlags::MNT_DETACH)?)
        };
        let process = Process::start_after(prepare, idle, log)?;
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
        let numbers = status.lines().find(|line| line.starts_with("NSpid:"));
        let innermost = numbers.and_then(|line| line.split_whitespace().last());
        Ok(Holder {
            node_pid: innermost.context("no NSpid")?.parse()?,
            process,
        })
    }
}

/// A process that keeps a volume mounted until it is dropped.
pub struct Holder {
    pub process: Process,
    /// As the node numbers it, and so as the agent reports it.
    pub node_pid: u32,
}

impl Holder {
    /// Where it has the volume mounted.
    pub const PATH: &str = "/mnt";
}

/// Moves this thread into a node's mount namespace, and its children into its PID namespace.
fn enter(init: Pid) -> Result<()> {
    let open = |kind| File::open(format!("/proc/{init}/ns/{kind}"));
    let (pids, mounts) = (open("pid")?, open("mnt")?);
    unshare(CloneFlags::CLONE_FS)?;
    setns(pids, CloneFlags::CLONE_NEWPID)?;
    setns(mounts, CloneFlags::CLONE_NEWNS).context("entering a node")
}

fn create_namespaces(agent: &Path, system_uuid: &str) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("making a mount namespace")?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;

    // The checkout may be under /var/lib, so take hold of the agent before covering that.
    let agent = File::open(agent)?;
    mount(
        Some("tmpfs"),
        "/var/lib",
        Some("tmpfs"),
        MsFlags::empty(),
        NONE,
    )?;
    fs::create_dir("/var/lib/rig")?;
    File::create(AGENT_BINARY)?;
    bind(
        format!("/proc/thread-self/fd/{}", agent.as_raw_fd()),
        AGENT_BINARY,
    )?;

    // As a mount of its own, it can be dropped whole from a holder's namespace.
    fs::create_dir(KUBELET_ROOT)?;
    bind(KUBELET_ROOT, KUBELET_ROOT)?;

    set_system_uuid(system_uuid)?;
    unshare(CloneFlags::CLONE_NEWPID).context("making a PID namespace")
}

fn set_system_uuid(system_uuid: &str) -> Result<()> {
    if !Path::new(MACHINE_ID).exists() {
        // There is nothing to mount over, and the real /etc is not ours to write to.
        let copied = Command::new("cp")
            .args(["-a", "/etc", "/var/lib/rig/etc"])
            .status()?;
        ensure!(copied.success(), "cannot copy /etc");
        fs::remove_file("/var/lib/rig/etc/machine-id").ok();
        File::create_new("/var/lib/rig/etc/machine-id")?;
        bind("/var/lib/rig/etc", "/etc")?;
    }
    let file = "/var/lib/rig/system-uuid";
    fs::write(file, format!("{system_uuid}\n"))?;
    let mut targets = [MACHINE_ID, DMI_UUID]
        .into_iter()
        .filter(|path| Path::new(path).exists());
    targets.try_for_each(|target| bind(file, target))
}

pub(crate) fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
        .with_context(|| format!("binding {} to {}", source.display(), target.display()))
}
