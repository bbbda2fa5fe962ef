//! What has been released keeps working. Needs no root. `docs/compatibility.md` describes it.
//!
//! These tests know only the binaries and the charts, so they can be run on any release.

mod baseline;
mod flags;
mod fleet;
mod json_output;
mod mock_api;
mod monitoring;
mod schemas;
mod stored;

use std::path::{Path, PathBuf};

/// A file of this folder.
fn here(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("released")
        .join(name)
}

fn list(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
