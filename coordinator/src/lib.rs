//! The coordinator keeps a Cluster API Machine alive until its volumes have really left it.
//!
//! ```text
//! guest (agents' streams) ─────┐                                   ┌─▶ departure (the record)
//! workload (Kubernetes), cloud ┼─▶ evidence ─▶ verdict ─▶ engine ──┼─▶ machines (condition, hook)
//! machines (capi, gardener) ───┘      pure       pure              └─▶ Events, metrics, query
//! ```
//!
//! This library serves the crate's own binaries. Programs should use the gRPC API in `unmoor-proto`.

mod capi;
mod clock;
mod cloud;
mod departure;
mod engine;
mod evidence;
mod gardener;
mod guest;
mod k8s;
pub mod kubectl;
mod leader;
mod machines;
mod metrics;
mod names;
mod options;
mod pace;
mod paced;
mod preflight;
mod query;
mod serve;
mod time;
mod verdict;
mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use departure::crd_yaml;
pub use options::{LogFormat, Options};
pub use serve::{Error, run};

trait Lock<T> {
    /// No lock here guards an invariant that a panic could leave half-kept, so poison is ignored.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Lock<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn one_line(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn sha256_hex(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

/// Such as "a, b and 3 more".
fn first_few(names: &[String], shown: usize) -> String {
    match names.split_at_checked(shown) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
