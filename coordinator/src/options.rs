//! The flags of `unmoor-coordinator run`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum, builder::ArgPredicate};
use unmoor_proto::drivers::Profiles;

use crate::{
    cloud::platforms,
    evidence::drivers::RiskList,
    gardener,
    guest::tunnel::Destination,
    k8s::Key,
    machines::{Dialect, MachineApi},
    names,
};

#[derive(Args, Debug)]
pub struct Options {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, the pod's ServiceAccount, or
    /// ~/.kube/config]
    #[arg(long, env = "UNMOOR_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Whose Machines to protect
    #[arg(
        long,
        env = "UNMOOR_MACHINE_API",
        value_name = "API",
        value_enum,
        default_value_t
    )]
    pub machine_api: MachineApi,
    /// Accept agents that dial this address, over TLS
    #[arg(long, env = "UNMOOR_LISTEN", value_name = "ADDR", value_parser = address, requires_all = ["tls_cert", "tls_key"])]
    pub listen: Option<SocketAddr>,
    /// The certificate chain for --listen, in PEM form. Reread when it changes
    #[arg(
        long,
        env = "UNMOOR_TLS_CERT",
        value_name = "FILE",
        requires = "listen"
    )]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "UNMOOR_TLS_KEY", value_name = "FILE", requires = "listen")]
    pub tls_key: Option<PathBuf>,
    /// Serve the query API, in plain text, on this loopback address
    #[arg(long, env = "UNMOOR_QUERY_LISTEN", value_name = "ADDR", value_parser = loopback)]
    pub query_listen: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, env = "UNMOOR_METRICS_LISTEN", value_name = "ADDR", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,
    /// The most connections to accept on --listen
    #[arg(long, env = "UNMOOR_MAX_CONNECTIONS", value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,
    /// The most of those that have not yet authenticated
    #[arg(long, env = "UNMOOR_MAX_UNAUTHENTICATED", value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_unauthenticated: u32,
    /// Decide only while holding a Lease, so that several replicas can run
    #[arg(long, env = "UNMOOR_LEADER_ELECT", value_parser = clap::builder::BoolishValueParser::new())]
    pub leader_elect: bool,
    /// The Lease for --leader-elect. Coordinators that share a fleet each need their own
    #[arg(long, env = "UNMOOR_LEASE", value_name = "NAMESPACE/NAME", default_value = "unmoor-system/unmoor-coordinator", value_parser = key)]
    pub lease: Key,
    #[command(flatten)]
    pub settings: Settings,
    /// How to write logs, which go to standard error
    #[arg(long, env = "UNMOOR_LOG_FORMAT", value_enum, default_value_t = LogFormat::Json)]
    pub log_format: LogFormat,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(
        long,
        env = "UNMOOR_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// The flags that bear on decisions.
#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// Release after this long if only leftovers or unknown witnesses stand in the way
    #[arg(long, env = "UNMOOR_DOUBT_TIMEOUT", value_name = "DURATION", default_value = "2m", value_parser = positive)]
    pub doubt_timeout: Duration,
    /// Release after this long at the hook, unless data is at risk [default: never]
    #[arg(long, env = "UNMOOR_HOLD_TIMEOUT", value_name = "DURATION", value_parser = positive)]
    pub hold_timeout: Option<Duration>,
    /// Wait this long for volumes to be attached elsewhere, in Clusters that ask for that
    #[arg(long, env = "UNMOOR_REATTACH_TIMEOUT", value_name = "DURATION", default_value = "90s", value_parser = positive)]
    pub reattach_timeout: Duration,
    /// The hook annotation on Gardener's Machines is PREFIX/unmoor
    #[arg(long, env = "UNMOOR_GARDENER_HOOK_PREFIX", value_name = "PREFIX", default_value = "suspend-instance-deletion.node.machine.sapcloud.io", value_parser = hook_prefix)]
    gardener_hook_prefix: String,
    /// After starting, wait this long for silent witnesses before acting on an expired clock
    /// [default: the doubt timeout, but from 10s to 30s]
    #[arg(long, env = "UNMOOR_RECONNECT_GRACE", value_name = "DURATION", value_parser = humantime::parse_duration)]
    reconnect_grace: Option<Duration>,
    /// A YAML file that adds driver profiles, or overrides the built-in ones
    #[arg(long, env = "UNMOOR_DRIVER_PROFILES", value_name = "FILE", value_parser = |file: &str| Profiles::load(file))]
    driver_profiles: Option<Profiles>,
    /// More CSI drivers whose volumes are destroyed with the VM
    #[arg(long, env = "UNMOOR_AT_RISK_DRIVERS", value_name = "DRIVER,...", value_delimiter = ',', value_parser = driver)]
    at_risk_drivers: Vec<String>,
    /// Drivers to take off that list
    #[arg(long, env = "UNMOOR_NOT_AT_RISK_DRIVERS", value_name = "DRIVER,...", value_delimiter = ',', value_parser = driver)]
    not_at_risk_drivers: Vec<String>,
    /// Watch only this namespace [default: all]
    #[arg(long, env = "UNMOOR_NAMESPACE")]
    pub namespace: Option<String>,
    /// Watch only Clusters and Machines labelled cluster.x-k8s.io/watch-filter=VALUE
    #[arg(long, env = "UNMOOR_WATCH_FILTER", value_name = "VALUE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub watch_filter: Option<String>,
    /// The only ServiceAccount whose pods may report
    #[arg(long, env = "UNMOOR_AGENT_SERVICE_ACCOUNT", value_name = "NAMESPACE/NAME", default_value = "unmoor-system/unmoor-agent", value_parser = key)]
    pub agent_service_account: Key,
    /// Reach agents by a port-forward to their pods [default: true without --listen]
    #[arg(long, env = "UNMOOR_TUNNEL", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", default_value = "true", default_value_if("listen", ArgPredicate::IsPresent, "false"), hide_default_value = true, action = ArgAction::Set)]
    tunnel: bool,
    /// The DaemonSet whose pods the tunnel leads to
    #[arg(long, env = "UNMOOR_AGENT_DAEMON_SET", value_name = "NAMESPACE/NAME", default_value = "unmoor-system/unmoor-agent", value_parser = key)]
    agent_daemon_set: Key,
    /// The port of their --tunnel-listen
    #[arg(long, env = "UNMOOR_TUNNEL_PORT", value_name = "PORT", default_value_t = 9556, value_parser = clap::value_parser!(u16).range(1..))]
    tunnel_port: u16,
    /// Ask this WitnessService about Machines whose providerID starts with SCHEME://
    #[arg(long, env = "UNMOOR_WITNESS_PLUGIN", value_name = "SCHEME=URL", value_delimiter = ',', value_parser = plugin)]
    pub witness_plugin: Vec<(String, String)>,
    /// The most VMs to look up each second in one cloud account
    #[arg(long, env = "UNMOOR_CLOUD_REQUESTS_PER_SECOND", value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub cloud_requests_per_second: u32,
    #[command(flatten)]
    pub aws: platforms::WebIdentity,
    /// Keep a Departure this long after its Machine has gone
    #[arg(long, env = "UNMOOR_DEPARTURE_RETENTION", value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    pub departure_retention: Duration,
    /// List everything afresh this often, in case a watch has lost an event
    #[arg(long, env = "UNMOOR_RESYNC_INTERVAL", value_name = "DURATION", default_value = "10m", value_parser = positive)]
    pub resync_interval: Duration,
}

impl Settings {
    pub fn reconnect_grace(&self) -> Duration {
        let usual = (self.doubt_timeout).clamp(Duration::from_secs(10), Duration::from_secs(30));
        self.reconnect_grace.unwrap_or(usual)
    }

    /// The annotation that keeps a Machine's VM.
    pub fn hook(&self, dialect: Dialect) -> String {
        match dialect {
            Dialect::Gardener => format!("{}/unmoor", self.gardener_hook_prefix),
            _ => names::HOOK.to_owned(),
        }
    }

    pub fn tunnel_destination(&self) -> Option<Destination> {
        self.tunnel.then(|| Destination {
            daemon_set: self.agent_daemon_set.clone(),
            port: self.tunnel_port,
        })
    }

    pub fn profiles(&self) -> Profiles {
        self.driver_profiles.clone().unwrap_or_default()
    }

    pub fn risks(&self) -> RiskList {
        RiskList {
            added: self.at_risk_drivers.clone(),
            removed: self.not_at_risk_drivers.clone(),
            profiles: self.profiles(),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    (full.parse()).map_err(|_| "expected IP:PORT, such as 127.0.0.1:9090".into())
}

pub fn loopback(text: &str) -> Result<SocketAddr, String> {
    Some(address(text)?)
        .filter(|address| address.ip().is_loopback())
        .ok_or_else(|| "the query API has no authentication, so it must be on loopback".into())
}

pub fn key(text: &str) -> Result<Key, String> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("expected NAMESPACE/NAME".into()),
    }
}

/// Zero means "no limit" to Cluster API and "at once" to others, so it is not guessed at.
pub fn positive(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("it must be above zero, or left out".into()),
        Ok(duration) if duration > Duration::from_hours(24 * 365) => {
            Err("it must be at most a year".into())
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// The stem is how `kubectl unmoor disarm` knows the hook, whatever its prefix.
fn hook_prefix(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_label = |part: &str| !part.is_empty() && part.trim_matches('-') == part;
    (text.contains(gardener::HOOK_STEM)
        && text.chars().all(allowed)
        && text.split('.').all(is_label))
    .then(|| text.to_owned())
    .ok_or_else(|| format!("expected a DNS name that contains {}", gardener::HOOK_STEM))
}

fn plugin(text: &str) -> Result<(String, String), String> {
    match text.trim().split_once('=') {
        Some((scheme, url)) if !scheme.is_empty() && !scheme.contains(':') && url.contains(':') => {
            platforms::check_plugin_url(url)?;
            Ok((scheme.into(), url.into()))
        }
        _ => Err("expected SCHEME=URL, such as proxmox=http://127.0.0.1:7000".into()),
    }
}

fn driver(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name.is_empty() || name.contains(char::is_whitespace) => {
            Err("expected driver names separated by commas".into())
        }
        name => Ok(name.to_owned()),
    }
}
