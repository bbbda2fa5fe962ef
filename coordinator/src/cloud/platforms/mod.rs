//! The platforms that have a witness, picked by a providerID's scheme.

use std::sync::Arc;

use super::witness::{Credentials, Unknown, Witness};

pub fn open(scheme: &str, _credentials: &Credentials) -> Result<Arc<dyn Witness>, Unknown> {
    Err(Unknown::new(format!("no witness knows {scheme}://")))
}

pub fn guess_scheme(_credentials: &Credentials) -> Option<&'static str> {
    None
}

pub fn plugin(url: &str, _credentials: &Credentials) -> Result<Arc<dyn Witness>, Unknown> {
    Err(Unknown::new(format!("cannot use the plug-in at {url}")))
}
