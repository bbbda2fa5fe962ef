//! Scripting a node that has the agent on its `PATH`, be it a VM or a pair of namespaces.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{host::wait::wait_for, kubernetes::api::items};

/// A file of `tests/scripts`.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("scripts")
        .join(name)
}

/// The folder of programs from Debian, which are fetched on first use.
pub fn debian() -> Result<PathBuf> {
    let output = Command::new(script("debian"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "tests/scripts/debian failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Runs scripts under `sh -e`, with the functions of `tests/scripts/kubelet.sh`.
pub trait Shell {
    /// The exit status and all output.
    fn attempt(&self, script: &str) -> Result<(i32, String)>;

    /// The output of a script that must succeed.
    fn sh(&self, script: &str) -> Result<String> {
        let (status, output) = self.attempt(script)?;
        ensure!(status == 0, "status {status} from\n{script}\n{output}");
        Ok(output.trim().to_owned())
    }

    /// Starts `unmoor-agent run`, waits for its journal, and returns its PID.
    fn start_agent(&self) -> Result<String> {
        self.sh("unmoor-agent run >/dev/null 2>&1 & remembered version; echo $!")
    }

    fn inspect(&self) -> Result<Inspection> {
        self.inspect_under("")
    }

    /// Inspects through a wrapper, such as `env` or `setpriv`.
    fn inspect_under(&self, wrapper: &str) -> Result<Inspection> {
        let output = self.sh(&format!("{wrapper} unmoor-agent inspect --output json"))?;
        Ok(Inspection(serde_json::from_str(&output).context(output)?))
    }

    /// Waits until a volume is in this state, which may be `gone`.
    fn await_state(&self, volume: &str, state: &str) -> Result<Inspection> {
        let mut last = Value::Null;
        let found = wait_for(&format!("{volume} to be {state}"), || {
            let seen = self.inspect()?;
            last = seen.0.clone();
            Ok((seen.state(volume) == state).then_some(seen))
        });
        found.with_context(|| format!("{last:#}"))
    }
}

/// What `inspect --output json` printed.
#[derive(Debug)]
pub struct Inspection(pub Value);

impl Inspection {
    fn entry(&self, list: &str, key: &str, name: &str) -> &Value {
        let mut entries = items(&self.0[list]).iter();
        entries
            .find(|entry| entry[key] == name)
            .unwrap_or(&Value::Null)
    }

    /// Null if it is not listed.
    pub fn disk(&self, name: &str) -> &Value {
        self.entry("disks", "name", name)
    }

    /// Null if it is not listed.
    pub fn volume(&self, name: &str) -> &Value {
        self.entry("volumes", "persistent_volume", name)
    }

    /// A volume's state, or `gone`.
    pub fn state(&self, volume: &str) -> &str {
        self.volume(volume)["state"].as_str().unwrap_or("gone")
    }

    /// A volume's first holder of this kind. Panics if it has none.
    #[track_caller]
    pub fn holder(&self, volume: &str, kind: &str) -> &Value {
        let mut holders = items(&self.volume(volume)["holders"]).iter();
        let found = holders.find(|holder| holder["kind"] == kind);
        found.unwrap_or_else(|| panic!("{volume} has no {kind} holder in {:#}", self.0))
    }
}
