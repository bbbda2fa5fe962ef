//! The command line.

mod inspect;
mod json;
mod run;
mod table;
mod wait;
mod words;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};

use crate::{
    assess::Depth,
    dial,
    kernel::Roots,
    monitor::{Monitor, Settings},
    patterns::Patterns,
};

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: std::net::SocketAddr,
        cause: std::io::Error,
    },
    #[error("cannot start: {0}")]
    Start(io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Dial(#[from] dial::Error),
    #[error("the scanner has stopped")]
    Scanner,
}

/// Reports which persistent volumes this node still holds, and who holds them.
#[derive(Parser)]
#[command(name = "unmoor-agent", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Keep the journal, and stream snapshots to the coordinator
    Run(Box<run::Flags>),
    /// Show this node's disks, volumes and holders
    Inspect(inspect::Flags),
    /// Exit 0 once every volume is released and gone, or 1 on timeout
    Wait(wait::Flags),
}

#[derive(Args)]
struct NodeFlags {
    /// Where `run` keeps the journal of which disk is which volume
    #[arg(
        long,
        env = "UNMOOR_STATE_DIR",
        value_name = "DIR",
        default_value = "/run/unmoor"
    )]
    state_dir: PathBuf,
    /// Kernel names of disks that are the host's own, such as 'sdb*,!sdb3'; later entries win
    #[arg(long, env = "UNMOOR_HOST_DEVICES", value_name = "GLOBS")]
    host_devices: Option<Patterns>,
}

impl NodeFlags {
    fn monitor(self, depth: Depth, keeps_journal: bool) -> Result<Monitor, Error> {
        let settings = Settings {
            roots: Roots::default(),
            state_dir: self.state_dir,
            keeps_journal,
            host_devices: self.host_devices.unwrap_or_default(),
            depth,
        };
        Monitor::start(settings).map_err(Error::Start)
    }
}

impl Cli {
    pub fn execute(self) -> Result<ExitCode, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(Error::Start)?;
        let outcome = runtime.block_on(async {
            match self.command {
                Command::Run(flags) => run::execute(*flags).await,
                Command::Inspect(flags) => inspect::execute(flags).await,
                Command::Wait(flags) => wait::execute(flags).await,
            }
        });
        // A name lookup that hangs must not delay the exit.
        runtime.shutdown_background();
        outcome
    }
}
