//! `kubectl unmoor`. `docs/operate.md` is its manual.
//!
//! ```text
//! fleet (Machines, Departures) ─┬─▶ machine_report ─▶ status, explain, release ─┬─▶ screen (text, JSON)
//! query (the coordinator) ──────┴─▶ check, disarm, report, version, bundle ─────┘
//! ```
//!
//! `check`, `version`, and `explain` for a Machine that is not being deleted, need a coordinator.
//! `why`, `volumes` and `wait` ask either one or the agents of the context's own cluster.

mod bundle;
mod check;
mod cli;
mod complete;
mod disarm;
mod explain;
mod fleet;
mod lookup;
mod machine_report;
mod query;
mod release;
mod report;
mod screen;
mod status;
mod stuck;
mod version;
mod wait;

use std::{ffi::OsString, io, process::ExitCode};

use unmoor_core::model::Key;

use self::{
    cli::{Cli, Command, Output},
    fleet::Fleet,
};
use crate::{
    adapters::{self, Adapter},
    k8s::{self, kubeconfig},
    witnesses::workload,
};

/// The label by which the coordinator's Deployment and pods are found.
const COORDINATOR_SELECTOR: &str = "app.kubernetes.io/name=unmoor-coordinator";
/// The label, and its value, on whatever Unmoor's charts create.
const PART_OF: (&str, &str) = ("app.kubernetes.io/part-of", "unmoor");

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] kubeconfig::Error),
    #[error(transparent)]
    Api(#[from] k8s::Error),
    #[error(transparent)]
    Query(#[from] query::Error),
    #[error(transparent)]
    Release(#[from] release::Error),
    #[error(transparent)]
    Disarm(#[from] disarm::Error),
    #[error(
        "this cluster does not serve Machines of {}, or not those that --machine-api names; use \
         --context to choose the management cluster",
        machine_groups()
    )]
    NoMachines,
    #[error(transparent)]
    Lookup(#[from] lookup::Error),
    #[error("there is no {0}")]
    NoSuchCluster(String),
    #[error("this cluster does not serve Departures; use --context to choose the coordinator's")]
    NoDepartures,
    #[error("only report has -o markdown")]
    NoMarkdown,
    #[error("cannot write {0}: {1}")]
    File(String, io::Error),
    #[error("no coordinator watches Cluster {0}; `kubectl unmoor check` says why")]
    Unwatched(Key),
    #[error(transparent)]
    Workload(#[from] workload::Error),
    #[error(transparent)]
    Question(#[from] crate::stuck::Error),
    #[error("there is no Node {0}")]
    NoNode(String),
    #[error("the Node cannot be asked, since {0}")]
    NoAgents(String),
    #[error("--as-group needs --as")]
    GroupWithoutUser,
    #[error("there is no terminal to ask on; pass --yes to go ahead")]
    CannotAsk,
    #[error("not confirmed, so nothing was changed")]
    Declined,
    #[error("cannot use the terminal: {0}")]
    Terminal(#[from] io::Error),
}

/// Runs one command line, program name included.
pub async fn run(arguments: Vec<OsString>) -> ExitCode {
    let result = if let Some(words) = complete::requested(&arguments) {
        complete::answer(&words).await.map(|()| true)
    } else {
        let cli = unmoor_proto::flags::parse(arguments).unwrap_or_else(|error| error.exit());
        Box::pin(dispatch(cli)).await
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // As with `| head`. The command's own outcome is lost, so this is no success.
        Err(Error::Terminal(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::from(141)
        }
        Err(error) => {
            screen::complain(&error);
            ExitCode::FAILURE
        }
    }
}

/// False means that the command ran, and found or left something wrong.
async fn dispatch(mut cli: Cli) -> Result<bool, Error> {
    if cli.output == Output::Markdown && !matches!(cli.command, Command::Report(_)) {
        return Err(Error::NoMarkdown);
    }
    // For these, `-n` is a namespace of the workload cluster, which need not be the context's.
    let is_of_workload = matches!(cli.command, Command::Why(_) | Command::Volumes(_));
    let namespace = cli.connection.namespace.take_if(|_| is_of_workload);
    let namespace = namespace.as_deref();
    let (fleet, format) = (Fleet::connect(&cli.connection), cli.output.into());
    match &mut cli.command {
        Command::Status(options) => status::run(&fleet.await?, options, cli.output).await?,
        Command::Explain(options) => explain::run(&fleet.await?, options, format).await?,
        Command::Why(options) => stuck::why::run(&fleet.await?, namespace, options, format).await?,
        Command::Volumes(options) => {
            stuck::volumes::run(&fleet.await?, namespace, options, format).await?;
        }
        Command::Release(options) => {
            let fleet = fleet.await?;
            options.machine = lookup::without_machine_kind(&fleet, &options.machine).await?;
            release::run(&fleet, options, format).await?;
        }
        Command::Check(options) => return check::run(&fleet.await?, options, format).await,
        Command::Disarm(options) => return disarm::run(&fleet.await?, options, format).await,
        Command::Wait(options) => return wait::run(&fleet.await?, options, format).await,
        Command::Report(options) => report::run(&fleet.await?, options, cli.output).await?,
        Command::Bundle(options) => bundle::run(&fleet.await?, options, format).await?,
        Command::Version(options) => return version::run(fleet, options, format).await,
        Command::Completion { shell } => complete::print_script(*shell)?,
    }
    Ok(true)
}

fn machine_groups() -> String {
    let group = |adapter: &&dyn Adapter| adapter.machines().group().to_owned();
    let mut groups: Vec<_> = adapters::all().iter().map(group).collect();
    groups.dedup();
    groups.join(" or ")
}
