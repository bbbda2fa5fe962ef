//! The demo, and the rig's housekeeping.

mod demo;

use anyhow::Result;
use clap::Parser;
use unmoor_tests::host::scratch;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Delete a Machine without Unmoor and with it, and show both timelines
    Demo {
        /// Afterwards keep the stack up, with a held Machine, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Remove the loop devices and files of test runs that have ended
    Sweep,
    /// Sweep once the parent process has ended
    #[command(hide = true)]
    Janitor { parent: u32 },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Demo { keep } => demo::run(keep),
        Command::Sweep => scratch::sweep(),
        Command::Janitor { parent } => scratch::clean_up_after(parent),
    }
}
