//! The coordinator's serving certificate, which follows its files.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::Lock;

/// A handshake rereads the files if they were last read longer ago than this.
const REREAD_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the TLS {what} {}: {cause}", path.display())]
    Read {
        what: &'static str,
        path: PathBuf,
        cause: String,
    },
    #[error("cannot use the TLS certificate {} with the key {}: {cause}", cert.display(), key.display())]
    Pair {
        cert: PathBuf,
        key: PathBuf,
        cause: rustls::Error,
    },
    #[error("cannot set up TLS: {0}")]
    Provider(rustls::Error),
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds far faster"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let files = Files {
        current: Mutex::new((Instant::now(), load(cert, key)?)),
        cert: cert.into(),
        key: key.into(),
    };
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(Error::Provider)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(files));
    config.alpn_protocols = vec![b"h2".to_vec()];
    // Agents never resume a session.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct Files {
    cert: PathBuf,
    key: PathBuf,
    current: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl ResolvesServerCert for Files {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.locked();
        if current.0.elapsed() > REREAD_AFTER {
            current.0 = Instant::now();
            match load(&self.cert, &self.key) {
                Ok(loaded) => current.1 = loaded,
                Err(error) => tracing::warn!(%error, "keeping the previous certificate"),
            }
        }
        Some(current.1.clone())
    }
}

fn load(cert: &Path, key: &Path) -> Result<Arc<CertifiedKey>, Error> {
    let chain = read("certificate", cert, |pem| {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
        chain.ok().filter(|chain| !chain.is_empty())
    })?;
    let private = read("key", key, |pem| PrivateKeyDer::from_pem_slice(pem).ok())?;
    CertifiedKey::from_der(chain, private, &provider())
        .map(Arc::new)
        .map_err(|cause| Error::Pair {
            cert: cert.into(),
            key: key.into(),
            cause,
        })
}

fn read<T>(
    what: &'static str,
    path: &Path,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<T, Error> {
    let failed = |cause: String| Error::Read {
        what,
        path: path.into(),
        cause,
    };
    let pem = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    parse(pem).ok_or_else(|| failed(format!("it holds no {what} in PEM form")))
}
