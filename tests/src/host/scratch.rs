//! The test process's temporary files, and the janitor that clears up after it.
//!
//! Destructors do not run after a signal, nor for what tests share. The kernel then ends the
//! processes, and with them the mounts. The janitor removes the rest: loop devices and files.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::{
        fs::DirBuilderExt,
        process::{CommandExt, parent_id},
    },
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::{lock, random_hex, wait::wait_until};
use crate::{binaries, loops};

const PREFIX: &str = "unmoor-rig-";
/// Locked for as long as the directory's process lives. Without it, a directory is never swept.
const OWNER: &str = "owner";

struct Scratch {
    root: PathBuf,
    _owner: File,
    _janitor: Child,
}

/// Makes a directory that lasts as long as this process. Each name can be used once.
pub fn directory(name: &str) -> Result<PathBuf> {
    static SCRATCH: Mutex<Option<Scratch>> = Mutex::new(None);
    let mut slot = lock(&SCRATCH);
    let scratch = match &mut *slot {
        Some(scratch) => scratch,
        empty => empty.insert(create()?),
    };
    let path = scratch.root.join(name);
    fs::create_dir(&path).with_context(|| format!("creating {}", path.display()))?;
    Ok(path)
}

fn create() -> Result<Scratch> {
    ensure!(
        geteuid().is_root(),
        "the rig needs root, for loop devices and namespaces"
    );
    sweep_directories()?;
    let janitor = Command::new(binaries::built("unmoor-rig")?)
        .args(["janitor", &process::id().to_string()])
        .stdin(Stdio::piped())
        // Out of the terminal's reach, so that it survives Ctrl-C.
        .process_group(0)
        .spawn()?;
    let root = env::temp_dir().join(format!("{PREFIX}{}", random_hex(8)));
    fs::DirBuilder::new().mode(0o700).create(&root)?;
    let unclaimed = root.join("lock");
    let owner = File::create_new(&unclaimed)?;
    owner.lock()?;
    if env::var_os("UNMOOR_RIG_KEEP_LOGS").is_some() {
        eprintln!("keeping logs in {}", root.display());
    } else {
        fs::rename(unclaimed, root.join(OWNER))?;
    }
    Ok(Scratch {
        root,
        _owner: owner,
        _janitor: janitor,
    })
}

/// The janitor: waits for its parent to end, then sweeps.
pub fn clean_up_after(parent: u32) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // The pipe may close a moment before the parent's locks are dropped.
    wait_until("the test process to end", || Ok(parent_id() != parent))?;
    sweep()
}

/// Removes the loop devices and directories of every test process that has ended.
pub fn sweep() -> Result<()> {
    wait_until("abandoned loop devices and files to go", || {
        Ok(sweep_directories()? + loops::sweep()? == 0)
    })
}

/// Returns how many abandoned directories are still there.
fn sweep_directories() -> Result<usize> {
    let entries = fs::read_dir(env::temp_dir())?.flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let abandoned = ours
        .map(|entry| entry.path())
        .filter(|dir| is_abandoned(dir));
    Ok(abandoned.filter(|dir| !remove(dir)).count())
}

fn is_abandoned(dir: &Path) -> bool {
    File::open(dir.join(OWNER)).is_ok_and(|owner| owner.try_lock().is_ok())
}

/// A dying server may still add a file, and then the directory must stay marked for another try.
fn remove(dir: &Path) -> bool {
    if fs::remove_dir_all(dir).is_err() {
        File::create_new(dir.join(OWNER)).ok();
    }
    !dir.exists()
}
