//! Running Helm on the two charts.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use unmoor_tests::{binaries::tool, host::process::command};

use crate::{run, source};

pub const COORDINATOR: &str = "deploy/helm/unmoor";
pub const AGENT: &str = "deploy/helm/unmoor/charts/unmoor-agent";

/// Helm, with none of the user's settings.
pub fn helm() -> Result<Command> {
    let mut helm = command(tool("helm")?);
    helm.current_dir(source(""));
    Ok(helm)
}

/// The arguments that set these values.
pub fn set(values: &Value) -> Vec<String> {
    let values = values.as_object().into_iter().flatten();
    values
        .map(|(name, value)| format!("--set-json={name}={value}"))
        .collect()
}

/// The objects that a chart renders.
#[derive(Debug, PartialEq, Eq)]
pub struct Objects(pub Vec<Value>);

impl Objects {
    /// The release `unmoor` in `unmoor-system`. Each key of `values` may be a dotted path.
    pub fn render(chart: &str, values: &Value) -> Result<Self> {
        Self::render_for(&[], chart, values)
    }

    /// The same, for a cluster that also serves these API versions.
    pub fn render_for(served: &[&str], chart: &str, values: &Value) -> Result<Self> {
        let mut helm = helm()?;
        helm.args(["template", "unmoor", chart, "--namespace=unmoor-system"]);
        helm.args([
            "--kube-version=1.34.0",
            "--set=global.imageRegistry=localhost",
        ]);
        helm.args(served.iter().map(|it| format!("--api-versions={it}")));
        Self::parse(&run(helm.args(set(values)))?)
    }

    pub fn parse(yaml: &str) -> Result<Self> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
        Ok(Self(
            documents.into_iter().filter(Value::is_object).collect(),
        ))
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|found| found["kind"] == kind)
            .collect()
    }

    pub fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        let mut all = self.all(kind).into_iter();
        all.find(|found| found["metadata"]["name"] == name)
            .with_context(|| format!("there is no {kind} {name}"))
    }

    /// The pod spec of a workload.
    pub fn pod(&self, kind: &str, name: &str) -> Result<&Value> {
        Ok(&self.get(kind, name)?["spec"]["template"]["spec"])
    }
}
