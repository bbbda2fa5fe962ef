//! A node with one volume, which kubelet lets go of while many others keep it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{mount::umount, unistd::Pid};
use serde_json::Value;

use super::{gauge::PATIENCE, storage::Mounted};
use crate::{
    binaries::built,
    host::{
        process::{Process, command},
        random_hex, scratch, uuid,
        wait::wait_within,
    },
    kubernetes::api::items,
    node::{
        Guest, Holder,
        guest::{AGENT_BINARY, STATE_DIR, bind},
    },
};

/// Where the host has bound the volume for itself.
const LEAK: &str = "/var/lib/rig/leak";
/// So many processes share the descriptors and the mapped files.
const READERS: usize = 10;

pub struct Leak {
    // In the order in which they must go.
    agent: Option<Process>,
    processes: Vec<Process>,
    containers: Vec<Holder>,
    guest: Guest,
    volume: Mounted,
    logs: PathBuf,
}

/// What one run of the agent took.
pub struct Cost {
    pub cpu: Duration,
    pub peak_kib: f64,
}

impl Leak {
    /// Returns once a running agent has noted the volume.
    pub fn boot() -> Result<Self> {
        let logs = scratch::directory(&format!("leak-{}", random_hex(8)))?;
        let guest = Guest::boot(&uuid(), &logs.join("init.log"))?;
        let disk = guest.loops.blank(64 << 20)?;
        disk.mkfs("ext4", &["-q", "-E", "nodiscard", "-N", "20000"])?;
        let mut leak = Self {
            agent: None,
            processes: Vec::new(),
            containers: Vec::new(),
            volume: Mounted::on(&guest, disk)?,
            guest,
            logs,
        };
        let mut agent = command(AGENT_BINARY);
        agent.arg("run").args(leak.agent_flags());
        let agent = leak.guest.start(agent, &leak.logs.join("agent.log"))?;
        agent.wait_ready("the agent's journal", || {
            (leak.guest.journal()).is_ok_and(|journal| journal.contains(&leak.volume.name))
        })?;
        leak.agent = Some(agent);
        Ok(leak)
    }

    fn agent_flags(&self) -> [String; 2] {
        [
            format!("--state-dir={STATE_DIR}"),
            format!("--host-devices={}", self.guest.loops.host_devices()),
        ]
    }

    pub fn agent(&self) -> Result<Pid> {
        let agent = self.agent.as_ref().context("the agent was stopped")?;
        agent.check_running()?;
        Ok(agent.pid())
    }

    pub fn stop_agent(&mut self) {
        self.agent = None;
    }

    /// Starts containers, each with the volume and a copy of the mounts outside kubelet's folders.
    pub fn add_containers(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let log = self.logs.join("containers.log");
            let container = self.guest.hold(self.volume.published(), "app", &log)?;
            self.containers.push(container);
        }
        Ok(())
    }

    /// Binds the volume in the host, at [`LEAK`] and at further places.
    pub fn add_mounts(&self, count: usize) -> Result<()> {
        let further = (1..count).map(|index| format!("{LEAK}-{index}"));
        let mut points = further.chain([LEAK.into()]);
        self.guest
            .inside(|| points.try_for_each(|point| bind_new(self.volume.published(), &point)))
    }

    /// Starts processes whose working directory is on the volume. Comes after [`Self::add_mounts`].
    pub fn add_processes(&mut self, count: usize) -> Result<()> {
        let sleepers = format!("for _ in $(seq {count}); do sleep infinity & done");
        let mut shell = command("sh");
        shell.args(["-ec", &format!("cd {LEAK}; {sleepers}; echo ready; wait")]);
        self.start(shell)
    }

    /// Has files of the volume opened, and others mapped. Comes after [`Self::add_mounts`].
    pub fn add_readers(&mut self, descriptors: usize, mapped_files: usize) -> Result<()> {
        for _ in 0..READERS {
            let mut reader = command(built("unmoor-hold")?);
            reader.args(["files", LEAK]);
            reader.args([descriptors, mapped_files].map(|all| all.div_ceil(READERS).to_string()));
            self.start(reader)?;
        }
        Ok(())
    }

    /// Has kubelet bind subPaths, which are all the volume's root or each a directory of its own.
    /// Then copies the host's mounts into namespaces, and has kubelet unmount its own. The mount
    /// points stay, since removing one would end its copies too.
    ///
    /// The processes are spread over the copies. Each has its working directory and a descriptor
    /// on a mount of its own, so that no two hold the volume alike.
    pub fn leak_subpaths(
        &mut self,
        mounts: usize,
        distinct: bool,
        copies: usize,
        processes: usize,
    ) -> Result<()> {
        let (published, folder) = (self.volume.published().to_owned(), self.volume.subpaths()?);
        let point = |index: usize| folder.join(index.to_string());
        self.guest.inside(|| {
            (0..mounts).try_for_each(|index| {
                let root = published.join(if distinct {
                    format!("dir-{index}")
                } else {
                    String::new()
                });
                fs::create_dir_all(&root)?;
                bind_new(&root, point(index))
            })
        })?;
        let script = format!(
            "for n in $(seq {}); do cd {}/$((n % {mounts})); sleep infinity 3<. & done
            echo ready; wait",
            processes.div_ceil(copies),
            folder.display()
        );
        for _ in 0..copies {
            let mut copy = command("unshare");
            copy.args(["--mount", "sh", "-ec", &script]);
            self.start(copy)?;
        }
        let running = self.guest.inside(|| {
            let entries = fs::read_dir("/proc")?.flatten();
            let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
            Ok(pids.count())
        })?;
        ensure!(running >= processes, "only {running} processes run");
        self.guest
            .inside(|| (0..mounts).try_for_each(|index| Ok(umount(&point(index))?)))
    }

    /// Starts a program, and waits for it to print `ready`.
    fn start(&mut self, program: Command) -> Result<()> {
        let log = self.logs.join(format!("{}.log", self.processes.len()));
        let process = self.guest.start(program, &log)?;
        wait_within(PATIENCE, "a holder to start", || {
            process.check_running()?;
            Ok(process.output().contains("ready").then_some(()))
        })?;
        self.processes.push(process);
        Ok(())
    }

    /// Has kubelet unmount the volume and erase its record.
    pub fn unstage(&self) -> Result<()> {
        self.volume.unmount(&self.guest)
    }

    /// A whole `inspect`, which must read everything and find the volume held in these ways.
    pub fn inspect(&self, kinds: &[&str]) -> Result<Cost> {
        let mut gauge = Command::new(built("unmoor-gauge")?);
        gauge.args([AGENT_BINARY, "inspect", "--output=json"]);
        gauge.args(self.agent_flags());
        let output = self.guest.inside(|| Ok(gauge.output()?))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{complaint}");

        let snapshot: Value = serde_json::from_slice(&output.stdout)?;
        let (volume, problems) = (&snapshot["volumes"][0], &snapshot["problems"]);
        ensure!(items(problems).is_empty(), "inspect met {problems}");
        let is_held = |kind: &&str| items(&volume["holders"]).iter().any(|h| h["kind"] == *kind);
        ensure!(
            volume["state"] == "in-use" && kinds.iter().all(is_held),
            "inspect missed one of {kinds:?}: {volume:#}"
        );
        let figures = complaint.lines().last().and_then(|l| l.split_once(' '));
        let (micros, peak_kib) = figures.context("unmoor-gauge gave no figures")?;
        Ok(Cost {
            cpu: Duration::from_micros(micros.parse()?),
            peak_kib: peak_kib.parse()?,
        })
    }
}

fn bind_new(source: &Path, point: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&point)?;
    bind(source, point)
}
