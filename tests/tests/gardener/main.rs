//! Gardener's own machine controller, under the chart's admission policy and RBAC. Needs root.

mod holds;
mod operate;
#[allow(dead_code)]
#[path = "../kubectl/plugin.rs"]
mod plugin;
mod policy;
mod reattach;
mod releases;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    gardener::{Machine, Shoot},
    kubernetes::Object,
    node::{Detach, Volume},
};

/// A running Machine with one volume, whose detach lasts until the test finishes it.
fn slow_machine(shoot: &Shoot) -> Result<(Arc<Machine>, Arc<Volume>)> {
    let machine = shoot.machine("worker")?;
    let volume = machine.node().run_pod("db", 1)?.remove(0);
    volume.on_detach(Detach::After(Duration::MAX));
    Ok((machine, volume))
}

fn label(object: &Object, name: &str, value: &str) -> Result<()> {
    object.patch(&json!({ "metadata": { "labels": { name: value } } }))?;
    Ok(())
}

/// What Gardener does to each Machine of a shoot that it deletes or hibernates.
fn force_delete(machine: &Machine) -> Result<()> {
    label(&machine.object, "force-deletion", "True")?;
    machine.object.delete()
}
