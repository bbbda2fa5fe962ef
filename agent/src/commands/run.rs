//! `run`: the daemon.

use std::{future, io::IsTerminal, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc};

use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tonic::metadata::AsciiMetadataValue;
use unmoor_proto::text::printable;

use super::{Error, NodeFlags, shared};
use crate::{
    assess::{Depth, PAST_LIMIT},
    dial::{Address, Dialler},
    monitor::{self, Monitor, Purpose, Report},
    tunnel,
};

#[derive(Args)]
pub struct Flags {
    /// The coordinator to dial, as https://HOST[:PORT]
    #[arg(long, env = "UNMOOR_COORDINATOR", value_name = "URL")]
    #[arg(requires_all = ["ca_file", "token_file", "cluster"])]
    #[allow(rustdoc::bare_urls, rustdoc::broken_intra_doc_links)]
    coordinator: Option<Address>,
    /// PEM certificates that may sign the coordinator's
    #[arg(
        long,
        env = "UNMOOR_CA_FILE",
        value_name = "FILE",
        requires = "coordinator"
    )]
    ca_file: Option<PathBuf>,
    /// This pod's ServiceAccount token for the audience `unmoor`
    #[arg(
        long,
        env = "UNMOOR_TOKEN_FILE",
        value_name = "FILE",
        requires = "coordinator"
    )]
    token_file: Option<PathBuf>,
    /// The Cluster that this node belongs to
    #[arg(long, env = "UNMOOR_CLUSTER", value_name = "NAMESPACE/NAME")]
    #[arg(requires = "coordinator", value_parser = cluster)]
    cluster: Option<AsciiMetadataValue>,
    /// Report to coordinators that port-forward to this loopback address
    #[arg(long, env = "UNMOOR_TUNNEL_LISTEN", value_name = "ADDR", value_parser = tunnel::loopback)]
    tunnel_listen: Option<SocketAddr>,
    #[command(flatten)]
    node: NodeFlags,
    /// How to write the log
    #[arg(
        long,
        env = "UNMOOR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("expected NAMESPACE/NAME")]
struct NotACluster;

fn cluster(text: &str) -> Result<AsciiMetadataValue, NotACluster> {
    let is_name = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
    };
    let parts = text
        .split_once('/')
        .filter(|(a, b)| is_name(a) && is_name(b));
    parts.and_then(|_| text.parse().ok()).ok_or(NotACluster)
}

pub async fn execute(flags: Flags) -> Result<ExitCode, Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Start)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Start)?;
    let dialler = (|| {
        Some(Dialler {
            address: flags.coordinator?,
            ca_file: flags.ca_file?,
            token_file: flags.token_file?,
            cluster: flags.cluster?,
        })
    })();
    dialler.as_ref().map(Dialler::credentials).transpose()?;
    let listener = match flags.tunnel_listen {
        Some(address) => Some(
            tokio::net::TcpListener::bind(address)
                .await
                .map_err(|cause| Error::Listen { address, cause })?,
        ),
        None => None,
    };

    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false);
    match flags.log_format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().init(),
    }
    let monitor = flags.node.monitor(Depth::Leaks, Purpose::KeepJournal)?;
    let node = flags.node.clone();
    // A state directory that hangs must not silence the agent.
    tokio::task::spawn_blocking(move || {
        if let Err(error) = shared::save(&node) {
            tracing::warn!(%error, "`wait` on the host will lack this agent's settings");
        }
    });
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        "watching this node's volumes"
    );
    let report = async {
        match &dialler {
            Some(dialler) => dialler.keep_reporting(&monitor).await,
            None => future::pending::<()>().await,
        }
    };
    let serve = async {
        match &listener {
            Some(listener) => tunnel::serve(listener, &monitor).await,
            None => future::pending::<()>().await,
        }
    };
    tokio::select! {
        () = report => {}
        () = serve => {}
        () = log_troubles(&monitor) => return Err(Error::Scanner),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(ExitCode::SUCCESS)
}

/// Logs each problem and warning when it first appears.
async fn log_troubles(monitor: &Monitor) {
    let mut reports = monitor.reports();
    let mut last = Arc::<Report>::default();
    while let Some(report) = monitor::next(&mut reports).await {
        let (before, now) = (&last.snapshot, &report.snapshot);
        for note in now.problems.iter().chain(&now.warnings) {
            if !before.problems.contains(note) && !before.warnings.contains(note) {
                tracing::warn!("{}", printable(note, 1000));
            }
        }
        if now.truncated && !before.truncated {
            tracing::warn!("{PAST_LIMIT}");
        }
        last = report;
    }
}
