//! The demo, the soak, and the rig's housekeeping.

mod demo;
mod soak;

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
    /// Run random deletions under faults, and have an oracle judge each
    Soak(soak::Arguments),
    /// Remove the loop devices and files of test runs that have ended
    Sweep,
    /// Sweep once the parent process has ended
    #[command(hide = true)]
    Janitor { parent: u32 },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Demo { keep } => demo::run(keep),
        Command::Soak(arguments) => soak::run(&arguments),
        Command::Sweep => scratch::sweep(),
        Command::Janitor { parent } => scratch::clean_up_after(parent),
    }
}
