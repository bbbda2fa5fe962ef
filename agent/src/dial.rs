//! Dialling the coordinator over TLS, again and again.

use std::{
    error::Error as _,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use rustls::{
    ClientConfig, NamedGroup, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{
    Code,
    metadata::{AsciiMetadataValue, MetadataMap},
    transport::Uri,
};
use unmoor_proto::{CLUSTER_METADATA, text::printable};

use crate::{monitor::Monitor, session};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Jitter adds up to as much again.
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);
/// The next connection may well reach the active replica.
const LONGEST_PAUSE_AFTER_STANDBY: Duration = Duration::from_secs(1);
/// A stream that lasted this long resets the pause.
const STEADY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the {what} file {}: {cause}", .path.display())]
    File {
        what: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: Uri, cause: io::Error },
    #[error(transparent)]
    Session(#[from] session::Error),
}

/// The coordinator's URL.
#[derive(Clone, Debug)]
pub struct Address {
    uri: Uri,
    name: ServerName<'static>,
    port: u16,
}

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = url.parse().ok()?;
            let (host, authority) = (uri.host()?, uri.authority()?.as_str());
            let port = match authority.strip_prefix(host)? {
                "" => 443,
                port => port.strip_prefix(':')?.parse().ok()?,
            };
            let name = host.trim_matches(['[', ']']).to_owned().try_into().ok()?;
            (uri.scheme_str()? == "https" && uri.path() == "/").then_some(Self { uri, name, port })
        };
        parse().ok_or("expected https://HOST[:PORT]")
    }
}

pub struct Dialler {
    pub address: Address,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
    pub cluster: AsciiMetadataValue,
}

impl Dialler {
    /// Reads both files, which may have been rotated since the last time.
    pub fn credentials(&self) -> Result<(TlsConnector, MetadataMap), Error> {
        let mut metadata = MetadataMap::new();
        metadata.insert("authorization", load("token", &self.token_file, bearer)?);
        metadata.insert(CLUSTER_METADATA, self.cluster.clone());
        Ok((load("CA", &self.ca_file, trust)?, metadata))
    }

    /// Keeps a stream up for as long as it is polled.
    pub async fn keep_reporting(&self, monitor: &Monitor) -> ! {
        let policy = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times();
        let mut pauses = policy.build();
        let mut last_failure = None;
        loop {
            let began = Instant::now();
            let outcome = self.report(monitor).await;
            let is_connected = matches!(outcome, Ok(()) | Err(Error::Session(_)));
            if is_connected && began.elapsed() >= STEADY {
                (pauses, last_failure) = (policy.build(), None);
            }
            let mut pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            let is_routine = match &outcome {
                Err(Error::Session(session::Error::Stream(status))) => {
                    status.code() == Code::Unavailable && status.source().is_none()
                }
                other => other.is_ok(),
            };
            if is_routine && pause > LONGEST_PAUSE_AFTER_STANDBY {
                pause /= 5;
            }
            let failure = outcome
                .err()
                .map(|error| printable(&error.to_string(), 500));
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(error, "not reporting; trying again");
            }
            last_failure = failure;
            tokio::time::sleep(pause).await;
        }
    }

    async fn report(&self, monitor: &Monitor) -> Result<(), Error> {
        let (tls, metadata) = self.credentials()?;
        let Address { uri, name, port } = &self.address;
        let connect = async {
            let socket = TcpStream::connect((&*name.to_str(), *port)).await?;
            socket.set_nodelay(true)?;
            tls.connect(name.clone(), socket).await
        };
        let connection = timeout(CONNECT_TIMEOUT, connect).await;
        let connection = connection.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let connection = connection.map_err(|cause| Error::Connect {
            address: uri.clone(),
            cause,
        })?;
        Ok(session::run(connection, uri.clone(), metadata, monitor).await?)
    }
}

type Cause = Box<dyn std::error::Error>;

fn load<T>(
    what: &'static str,
    path: &Path,
    parse: fn(&[u8]) -> Result<T, Cause>,
) -> Result<T, Error> {
    let bytes = fs::read(path).map_err(Cause::from);
    bytes
        .and_then(|bytes| parse(&bytes))
        .map_err(|cause| Error::File {
            what,
            path: path.to_owned(),
            cause: cause.to_string(),
        })
}

fn bearer(token: &[u8]) -> Result<AsciiMetadataValue, Cause> {
    let token = token.trim_ascii();
    if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
        return Err("it does not hold one token".into());
    }
    let mut value = AsciiMetadataValue::try_from([b"Bearer ", token].concat())?;
    value.set_sensitive(true);
    Ok(value)
}

fn trust(pem: &[u8]) -> Result<TlsConnector, Cause> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    if roots.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

/// The client's first group is the one used. By default that is P-384, which costs both ends many
/// times what X25519 does, and the coordinator pays for a whole fleet at once.
#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    (provider.kx_groups).sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheapest_key_exchange_is_offered_first_and_the_others_still_are() {
        let offered: Vec<_> = provider().kx_groups.iter().map(|it| it.name()).collect();
        assert_eq!(offered[0], NamedGroup::X25519);
        assert!(offered.contains(&NamedGroup::secp256r1));
    }
}
