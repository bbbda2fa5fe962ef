//! The released public items, with their types. A break shows as an error in compiling this file.

use std::{io, net::SocketAddr, process::ExitCode};

use clap::Parser;
use unmoor_agent::{Cli, Error};

const _: fn(Cli) -> Result<ExitCode, Error> = Cli::execute;
const _: fn(SocketAddr, io::Error) -> Error = |address, cause| Error::Listen { address, cause };
const _: [fn(io::Error) -> Error; 2] = [Error::Start, Error::Output];
const _: fn(&Error) -> bool = |error| matches!(error, Error::Dial(_) | Error::Scanner);
const _: fn(Error) -> Box<dyn std::error::Error + Send + Sync> = |error| Box::new(error);

#[test]
fn another_program_can_parse_the_command_line() {
    assert!(Cli::try_parse_from(["unmoor-agent", "inspect"]).is_ok());
}
