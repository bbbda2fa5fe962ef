//! A scripted node made of namespaces.

use std::{
    cell::RefCell,
    env,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use unmoor_tests::{
    binaries,
    host::{process::command, random_hex, scratch, wait::wait_for},
    loops::LoopDevice,
    node::Guest,
    vm::{Shell, debian, script},
};

pub const SYSTEM_UUID: &str = "5a1e5a1e5a1e5a1e5a1e5a1e5a1e5a1e";
/// Options that mount a FUSE filesystem whose server, on descriptor 3, never answers.
pub const FUSE: &str = "-i -t fuse.mute -o fd=3,rootmode=40000,user_id=0,group_id=0 bucket";
/// What the agent's pod is given.
pub const POD_CAPABILITIES: &str = "setpriv --bounding-set=-all,+sys_ptrace,+dac_read_search";

pub struct Node {
    guest: Guest,
    /// Dropped after the guest, whose mounts hold them. The newest comes first.
    disks: RefCell<Vec<LoopDevice>>,
    pub directory: PathBuf,
}

impl Node {
    pub fn boot() -> Result<Self> {
        let directory = scratch::directory(&format!("guest-{}", random_hex(8)))?;
        let guest = Guest::boot(SYSTEM_UUID, &directory.join("init.log"))?;
        Ok(Self {
            guest,
            disks: RefCell::default(),
            directory,
        })
    }

    /// A node with a running agent that has seen the volume `data` mounted. Also returns the disk.
    pub fn with_volume(filesystem: &str) -> Result<(Self, String)> {
        let node = Self::boot()?;
        let disk = node.disk(filesystem)?;
        node.start_agent()?;
        node.sh(&format!(
            r#"stage data /dev/{disk}; remembered '"persistent_volume":"data"'"#
        ))?;
        Ok((node, disk))
    }

    /// Adds a formatted disk and returns its name.
    pub fn disk(&self, filesystem: &str) -> Result<String> {
        if filesystem == "ext4" {
            return Ok(self.keep(self.guest.loops.ext4()?));
        }
        let name = self.keep(self.guest.loops.blank(320 << 20)?);
        let mkfs = debian()?.join(format!("bin/mkfs.{filesystem}"));
        self.sh(&format!("'{}' -q /dev/{name}", mkfs.display()))?;
        Ok(name)
    }

    /// Adds a loop device on one of the node's paths.
    pub fn loop_on(&self, path: &str) -> Result<String> {
        let loops = &self.guest.loops;
        let attach = || loops.attach(&File::options().read(true).write(true).open(path)?);
        Ok(self.keep(self.guest.inside(attach)?))
    }

    fn keep(&self, disk: LoopDevice) -> String {
        let name = disk.name();
        self.disks.borrow_mut().insert(0, disk);
        name
    }

    pub fn detach(&self, name: &str) -> Result<()> {
        let mut disks = self.disks.borrow_mut();
        let index = disks.iter().position(|disk| disk.name() == name);
        disks.remove(index.context("no such disk")?).remove()
    }

    /// Writes a profile for the scripts' driver, and returns a wrapper that has commands read it.
    pub fn profile(&self, field: &str) -> Result<&'static str> {
        let profile = format!("drivers: [{{name: csi.example.com, {field}: true}}]");
        self.sh(&format!("echo '{profile}' >/var/lib/drivers.yaml"))?;
        Ok("env UNMOOR_DRIVER_PROFILES=/var/lib/drivers.yaml")
    }

    /// Starts `unmoor-hold` and returns its PID.
    pub fn hold(&self, arguments: &str) -> Result<String> {
        self.sh(&format!(
            "unmoor-hold {arguments} >/var/lib/held & await grep -q ready /var/lib/held; echo $!"
        ))
    }
}

impl Shell for Node {
    fn attempt(&self, body: &str) -> Result<(i32, String)> {
        let built = binaries::agent()?;
        let built = built.parent().map(Path::display).context("no folder")?;
        let mut shell = command("sh");
        shell
            .args(["-ec", &format!(". \"$LIBRARY\"\n{body}")])
            .env("PATH", format!("{built}:{}", env::var("PATH")?))
            .env("LIBRARY", script("kubelet.sh"))
            .env("UNMOOR_STATE_DIR", "/var/lib/unmoor")
            .env("UNMOOR_HOST_DEVICES", self.guest.loops.host_devices());
        let log = self.directory.join(format!("{}.log", random_hex(8)));
        let process = self.guest.start(shell, &log)?;
        let status = wait_for(body, || Ok(process.exit_status()));
        let status = status.with_context(|| process.output())?;
        Ok((status.code().unwrap_or(-1), process.output()))
    }
}
