//! Running `kubectl unmoor` as an operator would.

use std::{
    env, fs,
    io::Write,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use unmoor_tests::{
    binaries::{built, tool},
    host::process::command,
    world::World,
};

pub const COLUMNS: u16 = 80;

pub struct Plugin {
    dir: PathBuf,
    query_address: Option<String>,
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Plugin {
    /// Its context's namespace is the World's, and it asks the World's coordinator.
    pub fn of(world: &World) -> Result<Self> {
        let plugin = Self::install(&world.dir, &world.management.kubeconfig, &world.namespace)?;
        Ok(Self {
            query_address: Some(world.coordinator.query_address.to_string()),
            ..plugin
        })
    }

    /// Installs it in a new folder under `dir`, as the manual says.
    pub fn install(dir: &Path, kubeconfig: &str, namespace: &str) -> Result<Self> {
        let dir = tempfile::tempdir_in(dir)?.keep();
        for name in ["kubectl-unmoor", "kubectl_complete-unmoor"] {
            symlink(built("kubectl-unmoor")?, dir.join(name))?;
        }
        symlink(tool("kubectl")?, dir.join("kubectl"))?;
        let mut config: Value = serde_json::from_str(kubeconfig)?;
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        fs::write(dir.join("kubeconfig"), config.to_string())?;
        Ok(Self {
            dir,
            query_address: None,
        })
    }

    /// A shell command that finds `kubectl`, the plugin and the cluster.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = command("sh");
        let path = format!(
            "{}:{}",
            self.dir.display(),
            env::var("PATH").unwrap_or_default()
        );
        shell
            .args(["-ec", script])
            .env("PATH", path)
            .env("HOME", &self.dir);
        shell.env("KUBECONFIG", self.dir.join("kubeconfig"));
        shell.envs(
            self.query_address
                .iter()
                .map(|it| ("UNMOOR_QUERY_ADDRESS", it)),
        );
        shell
    }

    pub fn command(&self, words: &str) -> Command {
        self.shell(&format!("exec kubectl unmoor {words}"))
    }

    pub fn script(&self, script: &str) -> Result<Run> {
        let output = self.shell(script).stdin(Stdio::null()).output()?;
        Ok(Run {
            code: output.status.code(),
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }

    /// With no terminal.
    pub fn run(&self, words: &str) -> Result<Run> {
        self.script(&format!("exec kubectl unmoor {words}"))
    }

    /// The document that a successful run prints.
    pub fn json(&self, words: &str) -> Result<Value> {
        self.run(&format!("{words} -o json"))?.exits(0).json()
    }

    /// On a terminal, where the operator types `answer`. All that it shows is in `out`.
    pub fn on_terminal(&self, words: &str, answer: &str) -> Result<Run> {
        let mut session = self.shell(r#"exec script --quiet --return --command "$LINE" /dev/null"#);
        let line = format!("stty rows 24 cols {COLUMNS}; exec kubectl unmoor {words}");
        session.env("LINE", line).env("TERM", "xterm");
        let mut child = (session.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let mut keyboard = child.stdin.take().context("no standard input")?;
        keyboard.write_all(answer.as_bytes())?;
        let output = child.wait_with_output()?;
        Ok(Run {
            code: output.status.code(),
            out: String::from_utf8(output.stdout)?.replace('\r', ""),
            err: String::new(),
        })
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    /// Each phrase is on either stream, however it is spaced or wrapped.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        let all = format!("{}{}", self.out, self.err);
        let flat = all.split_whitespace().collect::<Vec<_>>().join(" ");
        for phrase in phrases {
            assert!(flat.contains(phrase), "{phrase:?} is missing from:\n{all}");
        }
        self
    }

    pub fn json(&self) -> Result<Value> {
        let document: Value =
            serde_json::from_str(&self.out).with_context(|| format!("{self:?}"))?;
        ensure!(
            document["apiVersion"] == "kubectl.unmoor.dev/v1",
            "{document}"
        );
        Ok(document)
    }
}

/// The shell blocks under a heading of a page in `docs/`.
pub fn documented(page: &str, heading: &str) -> Result<Vec<String>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../docs")
        .join(page);
    let text = fs::read_to_string(path)?;
    let (_, rest) = (text.split_once(&format!("# {heading}\n"))).context("no such heading")?;
    let section = rest.split("\n## ").next().unwrap_or_default();
    let blocks = section.split("```sh\n").skip(1);
    let blocks: Vec<String> = blocks
        .filter_map(|b| Some(b.split_once("```")?.0.into()))
        .collect();
    ensure!(!blocks.is_empty(), "{page} has no commands under {heading}");
    Ok(blocks)
}
