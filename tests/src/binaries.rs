//! Finds the programs that tests run.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

const BUILD: &str = "run `cargo build --workspace`, or use `make test`";

/// The `unmoor-agent` of this checkout.
pub fn agent() -> Result<PathBuf> {
    built("unmoor-agent")
}

/// The `unmoor-coordinator` of this checkout.
pub fn coordinator() -> Result<PathBuf> {
    built("unmoor-coordinator")
}

/// A binary of this workspace, from the same target directory and profile as the caller.
///
/// Cargo does not rebuild another package's binaries for a test, so one that is older than its
/// source is refused.
pub fn built(name: &str) -> Result<PathBuf> {
    let caller = env::current_exe()?;
    let binary = caller
        .ancestors()
        .skip(1)
        .take(2)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: {BUILD}"))?;
    let built_at = binary.metadata()?.modified()?;
    let rule = fs::read_to_string(binary.with_extension("d")).unwrap_or_default();
    let sources = rule.split_whitespace().skip(1).map(Path::new);
    for source in sources.filter(|path| path.is_file()) {
        ensure!(
            source.metadata()?.modified()? <= built_at,
            "{name} is older than {}: {BUILD}",
            source.display()
        );
    }
    Ok(binary)
}

/// A third-party program or Go fixture, which `tests/tools` installs on first use.
pub fn tool(name: &str) -> Result<PathBuf> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tools");
    let output = Command::new(&script)
        .arg(name)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("running {}", script.display()))?;
    ensure!(output.status.success(), "cannot install {name}");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// The path that the user gave in a variable, or else the fixture's.
pub(crate) fn supplied(variable: &str, fixture: &str) -> Result<PathBuf> {
    env::var_os(variable).map_or_else(|| tool(fixture), |path| Ok(path.into()))
}
