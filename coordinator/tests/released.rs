//! The released public items, with their types. A break shows as an error in compiling this file.
//!
//! Where a caller cannot name a field's type, only the field is kept.

use std::{
    ffi::OsString, fmt::Debug, io, net::SocketAddr, path::PathBuf, pin::Pin, process::ExitCode,
    time::Duration,
};

use clap::{Parser, ValueEnum};
use tokio_util::sync::CancellationToken;
use unmoor_coordinator::{Error, LogFormat, Options, crd_yaml, kubectl, run};

type Later<T> = Pin<Box<dyn Future<Output = T>>>;
type AnyError = Box<dyn std::error::Error + Send + Sync>;

const _: fn(Options, CancellationToken) -> Later<Result<(), Error>> =
    |options, shutdown| Box::pin(run(options, shutdown));
const _: fn(Vec<OsString>) -> Later<ExitCode> = |words| Box::pin(kubectl::run(words));
const _: fn() -> Result<String, AnyError> = || Ok(crd_yaml()?);

const _: fn(Error) -> AnyError = |error| Box::new(error);
const _: fn(String) -> Error = Error::Server;
const _: fn(&'static str, SocketAddr, io::Error) -> Error = |flag, address, cause| Error::Listen {
    flag,
    address,
    cause,
};
const _: fn(&Error) -> bool = |error| {
    matches!(
        error,
        Error::Kubeconfig { path: _, cause: _ }
            | Error::Tls(_)
            | Error::Unfit(_)
            | Error::Management(_, _)
            | Error::LostLease
    )
};

const _: fn(Options) = |options| {
    let _: [Option<PathBuf>; 3] = [options.kubeconfig, options.tls_cert, options.tls_key];
    let _: [Option<SocketAddr>; 3] = [options.listen, options.query_listen, options.metrics_listen];
    let _: [u32; 2] = [options.max_connections, options.max_unauthenticated];
    let _: bool = options.leader_elect;
    let _: LogFormat = options.log_format;
    let _: tracing::Level = options.log_level;
    let _ = (options.machine_api, options.lease);

    let settings = options.settings;
    let _: [Duration; 5] = [
        settings.doubt_timeout,
        settings.reattach_timeout,
        settings.departure_retention,
        settings.resync_interval,
        settings.reconnect_grace(),
    ];
    let _: Option<Duration> = settings.hold_timeout;
    let _: [Option<String>; 2] = [settings.namespace, settings.watch_filter];
    let _: Vec<(String, String)> = settings.witness_plugin;
    let _: u32 = settings.cloud_requests_per_second;
    let _ = (settings.agent_service_account, settings.aws);
};

const _: [LogFormat; 2] = choices([LogFormat::Json, LogFormat::Text]);

const fn choices<T: Copy + Debug + ValueEnum>(values: [T; 2]) -> [T; 2] {
    values
}

#[derive(Debug, Parser)]
struct Embedding {
    #[command(flatten)]
    options: Options,
}

#[test]
fn another_program_can_take_the_options_as_its_own() {
    let parsed = Embedding::try_parse_from(["other", "--doubt-timeout=3s"]).unwrap();
    assert_eq!(parsed.options.settings.doubt_timeout.as_secs(), 3);
}
