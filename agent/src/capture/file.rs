//! A capture as JSON, with one line for each device, mount and holder.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Capture;
use crate::{kernel::Devices, patterns::Patterns};

const VERSION: u64 = 1;
/// No real stack is nearly this high.
const MAX_HEIGHT: usize = 32;

/// Why a file is not a capture that can be judged.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not JSON in UTF-8, or is cut short: {0}")]
    Syntax(serde_json::Error),
    #[error("it has no `unmoor_capture` field, so `unmoor-agent capture` did not write it")]
    Foreign,
    #[error("it has version {0}, and this agent reads version {VERSION}")]
    Version(u64),
    #[error("{0}")]
    Field(serde_json::Error),
    #[error("its `host_devices` is not a list of globs: {0}")]
    HostDevices(glob::PatternError),
    #[error("it has no mounts, as no node's capture does")]
    Empty,
    #[error("its device {0} is built on itself")]
    Circle(String),
}

#[derive(Deserialize)]
struct Header {
    unmoor_capture: Option<u64>,
}

impl Capture {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let header: Header = serde_json::from_str(text).map_err(Error::Syntax)?;
        match header.unmoor_capture {
            Some(VERSION) => {}
            Some(other) => return Err(Error::Version(other)),
            None => return Err(Error::Foreign),
        }
        let capture: Self = serde_json::from_str(text).map_err(Error::Field)?;
        (capture.host_devices.parse::<Patterns>()).map_err(Error::HostDevices)?;
        if capture.mounts.is_empty() && capture.problems.is_empty() {
            return Err(Error::Empty);
        }
        match too_high(&capture.devices.iter().cloned().collect()) {
            Some(name) => Err(Error::Circle(name)),
            None => Ok(capture),
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let fields: Map<_, _> = serde_json::from_value(serde_json::to_value(self)?)?;
        let mut lines = vec![format!("\"unmoor_capture\": {VERSION}")];
        for (name, mut value) in fields {
            // In the journal, an empty list and a missing one differ.
            if name != "journal" && name != "mount_stays" && !prune(&mut value) {
                continue;
            }
            lines.push(match value {
                Value::Array(items) => {
                    let items: Vec<_> = items.iter().map(|item| format!("\n  {item}")).collect();
                    format!("\"{name}\": [{}\n]", items.join(","))
                }
                value => format!("\"{name}\": {value}"),
            });
        }
        Ok(format!("{{\n{}\n}}\n", lines.join(",\n")))
    }
}

/// Drops the fields that say nothing, and tells whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => {
            for item in &mut *items {
                prune(item);
            }
            !items.is_empty()
        }
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        Value::Bool(true) | Value::Number(_) => true,
    }
}

/// A device that lies under a stack with no end.
fn too_high(devices: &Devices) -> Option<String> {
    let mut level: HashSet<_> = devices.iter().map(|device| &device.name).collect();
    for _ in 0..MAX_HEIGHT {
        let known = level.into_iter().filter_map(|name| devices.get(name));
        level = known.flat_map(|device| &device.parents).collect();
    }
    level.into_iter().min().cloned()
}
