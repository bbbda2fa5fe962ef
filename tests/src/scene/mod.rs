//! Machines whose disks exist only in the API and in a scripted agent's snapshots.

mod machine;
mod volume;
pub mod worlds;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub use crate::world::HOOK_STAGE;
pub use machine::Scene;
pub use volume::{FakeVolume, Trace, holder};

use crate::kubernetes::{Object, api::text};

pub const EXCLUDE_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
pub const EXCLUDE_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
pub const PACING_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/unmoor";

/// Sets an annotation or, with `None`, removes it.
pub fn annotate(object: &Object, key: &str, value: Option<&str>) -> Result<()> {
    object.patch(&json!({ "metadata": { "annotations": { key: value } } }))?;
    Ok(())
}

/// Sets a label or, with `None`, removes it.
pub fn label(object: &Object, key: &str, value: Option<&str>) -> Result<()> {
    object.patch(&json!({ "metadata": { "labels": { key: value } } }))?;
    Ok(())
}

pub fn time(value: &Value) -> Result<Timestamp> {
    (text(value).parse()).with_context(|| format!("{value} is not a time"))
}
