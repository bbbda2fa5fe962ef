//! `version`: this plugin, the coordinators and the agents.

use clap::Args;
use serde::Serialize;

use super::{
    Error,
    cli::Format,
    fleet::{Fleet, Selection},
    machine_report::given,
    query,
    screen::{self, PLAIN, Page, RED, cell},
};
use crate::k8s::{key_of, pods};

#[derive(Args)]
#[group(id = "versions")]
pub struct Options {
    /// Show only the plugin's version, and ask no cluster
    #[arg(long, env = "UNMOOR_CLIENT", hide_env = true)]
    client: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    plugin: &'static str,
    /// Of each coordinator that answers. A standby does not.
    coordinators: Vec<String>,
    coordinator_pods: Vec<CoordinatorPod>,
    agents: Vec<Agents>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct CoordinatorPod {
    namespace: String,
    name: String,
    image: String,
}

#[derive(Serialize)]
struct Agents {
    namespace: String,
    cluster: String,
    version: Option<String>,
    image: Option<String>,
    nodes: u32,
}

/// As in kubectl, the plugin's own version is shown even if the cluster cannot be asked.
pub async fn run(
    fleet: impl Future<Output = Result<Fleet, Error>>,
    options: &Options,
    format: Format,
) -> Result<bool, Error> {
    let mut versions = Versions::of_plugin();
    if !options.client {
        match fleet.await {
            Ok(fleet) => versions = Versions::of(&fleet, &Selection::default()).await,
            Err(error) => versions.problems.push(error.to_string()),
        }
    }
    match format {
        Format::Data(encoding) => screen::data(encoding, "Version", &versions)?,
        Format::Text => versions.render().print()?,
    }
    for problem in &versions.problems {
        screen::aside("error: ", RED.bold(), problem);
    }
    Ok(versions.problems.is_empty())
}

impl Versions {
    fn of_plugin() -> Self {
        Self {
            plugin: env!("CARGO_PKG_VERSION"),
            ..Self::default()
        }
    }

    pub async fn of(fleet: &Fleet, selection: &Selection) -> Self {
        let mut versions = Self::of_plugin();
        // If they cannot be listed, the query says so, unless it has an address and needs none.
        for pod in query::pods(fleet).await.unwrap_or_default() {
            let key = key_of(&pod);
            versions.coordinator_pods.push(CoordinatorPod {
                namespace: key.namespace,
                name: key.name,
                image: pods::main_container(&pod).image,
            });
        }
        let answers = query::coordinators(fleet, selection).await;
        let answers = answers.inspect_err(|error| versions.problems.push(error.to_string()));
        for answer in answers.unwrap_or_default() {
            // That is the only release that does not say.
            let version = given(answer.coordinator_version).unwrap_or("0.1.0".into());
            versions.coordinators.push(version);
            for cluster in answer
                .clusters
                .iter()
                .filter(|it| selection.has_cluster(&it.name))
            {
                versions
                    .agents
                    .extend(cluster.agents.iter().map(|it| Agents {
                        namespace: cluster.namespace.clone(),
                        cluster: cluster.name.clone(),
                        version: given(it.version.clone()),
                        image: given(it.image.clone()),
                        nodes: it.nodes,
                    }));
            }
        }
        versions
    }

    fn render(&self) -> Page {
        let mut page = Page::new();
        page.item("Plugin:      ", PLAIN, self.plugin);
        for version in &self.coordinators {
            page.item("Coordinator: ", PLAIN, version);
        }
        let mut table = |heads: &[&str], rows: Vec<Vec<String>>| {
            let cells = |row: &Vec<String>| row.iter().map(|it| cell(it, PLAIN)).collect();
            if !rows.is_empty() {
                page.gap();
                page.table(heads, &rows.iter().map(cells).collect::<Vec<_>>());
            }
        };
        let pod =
            |it: &CoordinatorPod| vec![format!("{}/{}", it.namespace, it.name), it.image.clone()];
        table(
            &["COORDINATOR POD", "IMAGE"],
            self.coordinator_pods.iter().map(pod).collect(),
        );
        let agents = |it: &Agents| {
            vec![
                format!("{}/{}", it.namespace, it.cluster),
                it.nodes.to_string(),
                it.version.clone().unwrap_or_default(),
                it.image.clone().unwrap_or_default(),
            ]
        };
        table(
            &["CLUSTER", "AGENTS", "VERSION", "IMAGE"],
            self.agents.iter().map(agents).collect(),
        );
        page
    }
}
