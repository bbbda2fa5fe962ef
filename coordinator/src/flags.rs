//! Parsers for the values of flags and annotations that several layers take.

use std::{net::SocketAddr, time::Duration};

use unmoor_core::model::Key;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("it must {0}")]
    OutOfRange(&'static str),
    #[error(transparent)]
    Duration(#[from] humantime::DurationError),
    #[error("the query API has no authentication, so it must be on loopback")]
    NotLoopback,
}

pub fn address(text: &str) -> Result<SocketAddr, Error> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    (full.parse()).map_err(|_| Error::Expected("IP:PORT, such as 127.0.0.1:9090"))
}

pub fn loopback(text: &str) -> Result<SocketAddr, Error> {
    (Some(address(text)?).filter(|address| address.ip().is_loopback())).ok_or(Error::NotLoopback)
}

pub fn key(text: &str) -> Result<Key, Error> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err(Error::Expected("NAMESPACE/NAME")),
    }
}

/// Zero means "no limit" to Cluster API and "at once" to others, so it is refused.
pub fn positive(text: &str) -> Result<Duration, Error> {
    match humantime::parse_duration(text)? {
        Duration::ZERO => Err(Error::OutOfRange("be above zero, or left out")),
        long if long > Duration::from_hours(24 * 365) => {
            Err(Error::OutOfRange("be at most a year"))
        }
        duration => Ok(duration),
    }
}

pub fn driver(text: &str) -> Result<String, Error> {
    match text.trim() {
        name if name.is_empty() || name.contains(char::is_whitespace) => {
            Err(Error::Expected("driver names separated by commas"))
        }
        name => Ok(name.to_owned()),
    }
}
