//! Throwaway certificates.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// P-256, which the chart also has cert-manager make.
pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// A serving certificate for loopback, from a new CA of its own.
pub struct ServingCertificate {
    /// The CA, as PEM.
    pub ca: String,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl ServingCertificate {
    /// Writes `tls.crt` and `tls.key` into `dir`.
    pub fn create(dir: &Path) -> Result<Self> {
        Self::with_names(dir, &[])
    }

    /// Like [`Self::create`], and valid for more names or addresses.
    pub fn with_names(dir: &Path, more: &[&str]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "rig CA");
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
        let key = new_key()?;
        let names = ["127.0.0.1", "localhost"].iter().chain(more);
        let names: Vec<_> = names.map(ToString::to_string).collect();
        let cert = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        let files = Self {
            ca: authority.pem(),
            cert_file: dir.join("tls.crt"),
            key_file: dir.join("tls.key"),
        };
        fs::write(&files.cert_file, cert.pem())?;
        fs::write(&files.key_file, key.serialize_pem())?;
        Ok(files)
    }
}
