//! `volumes`: what is stuck now.

use std::{io, time::Duration};

use clap::Args;
use serde::Serialize;
use tokio::time::sleep;
use unmoor_core::{decide::stuck::Reason, model::Key};
use unmoor_proto::v1;

use super::{
    Own, Source,
    report::{Diagnosis, Unheard, write_unheard},
};
use crate::{
    k8s::clock,
    kubectl::{
        Error,
        cli::Format,
        fleet::Fleet,
        machine_report::given,
        query,
        screen::{self, Cell, GREEN, GrowingTable, PLAIN, Page, RED, YELLOW, cell, count, span},
    },
    query::volumes::findings,
    stuck::Pace,
};

const POLL: Duration = Duration::from_secs(2);
const TITLES: [&str; 5] = ["CLUSTER", "VOLUME", "NODE", "AGE", "REASON"];

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Ask the coordinator about every Cluster
    #[arg(
        short = 'A',
        long,
        env = "UNMOOR_ALL_CLUSTERS",
        conflicts_with = "cluster",
        hide_env = true
    )]
    all_clusters: bool,
    /// Then print each finding that begins, changes or ends
    #[arg(short, long, env = "UNMOOR_WATCH", hide_env = true)]
    watch: bool,
    #[command(flatten, next_help_heading = "Where no coordinator is asked")]
    pace: Pace,
}

#[derive(Clone, PartialEq, Serialize)]
struct Finding {
    /// `NAMESPACE/NAME`, where a coordinator was asked.
    cluster: Option<String>,
    #[serde(flatten)]
    about: Diagnosis,
    ended: bool,
}

#[derive(PartialEq, Serialize)]
struct Coverage {
    cluster: Option<String>,
    unreadable: Option<String>,
    unheard: Vec<Unheard>,
}

#[derive(Default, Serialize)]
struct List {
    items: Vec<Finding>,
    clusters: Vec<Coverage>,
}

impl List {
    /// `namespace` keeps only the findings about its claims.
    fn new(clusters: Vec<v1::ClusterVolumes>, namespace: Option<&str>) -> Self {
        let mut list = Self::default();
        for said in clusters {
            let key = Key::new(said.namespace, said.name);
            let cluster = (!key.name.is_empty()).then(|| key.to_string());
            let is_wanted = |it: &v1::Diagnosis| {
                namespace.is_none() || it.claim.split_once('/').map(|it| it.0) == namespace
            };
            let stuck = said.stuck.into_iter().filter(is_wanted);
            list.items.extend(stuck.map(|it| Finding {
                cluster: cluster.clone(),
                about: it.into(),
                ended: false,
            }));
            list.clusters.push(Coverage {
                cluster,
                unreadable: given(said.unreadable),
                unheard: said.unheard.into_iter().map(Into::into).collect(),
            });
        }
        list
    }
}

/// `namespace` is the one that `-n` gave.
pub async fn run(
    fleet: &Fleet,
    namespace: Option<&str>,
    options: &Options,
    format: Format,
) -> Result<(), Error> {
    let source = &options.source;
    let cluster = source.cluster.as_ref().map(|it| fleet.locate(it));
    let mut own = None;
    if cluster.is_none() && !options.all_clusters {
        let own = own.insert(Own::open(fleet, source, options.pace).await?);
        own.warn_of_missing_agents("-A or --cluster");
        own.watch.catch_up(source.timeout).await;
    }
    let read = async || {
        let clusters = match &own {
            Some(own) => vec![findings(&own.watch)],
            None => query::stuck_volumes(fleet, cluster.as_ref()).await?,
        };
        match &cluster {
            Some(cluster) if clusters.is_empty() => Err(Error::Unwatched(cluster.clone())),
            _ => Ok(List::new(clusters, namespace)),
        }
    };
    let first = read().await?;
    // Only a coordinator's findings name their Cluster.
    let mut table = GrowingTable::new(&TITLES[usize::from(own.is_some())..]);
    match (format, options.watch) {
        (Format::Data(encoding), false) => screen::data(encoding, "StuckVolumeList", &first)?,
        _ => print_findings(&mut table, &first.items, format)?,
    }
    if format == Format::Text {
        summarise(&first, namespace).print_aside();
    }
    if !options.watch {
        return Ok(());
    }
    if let Some(own) = &own {
        own.watch.start();
    }
    follow(first, read, |news| print_findings(&mut table, news, format)).await
}

async fn follow(
    mut shown: List,
    read: impl AsyncFn() -> Result<List, Error>,
    mut print: impl FnMut(&[Finding]) -> io::Result<()>,
) -> Result<(), Error> {
    let mut is_failing = false;
    loop {
        sleep(POLL).await;
        match read().await {
            Ok(mut now) => {
                for cluster in &now.clusters {
                    let is_known =
                        |it: &Coverage| it.unreadable.is_some() && it.cluster == cluster.cluster;
                    if let Some(text) =
                        unreadable(cluster).filter(|_| !shown.clusters.iter().any(is_known))
                    {
                        screen::aside("warning: ", YELLOW, &text);
                    }
                }
                print(&changes(&shown, &mut now))?;
                (shown, is_failing) = (now, false);
            }
            Err(_) if is_failing => {}
            Err(error) => {
                is_failing = true;
                screen::aside("warning: ", YELLOW, &format!("{error}; trying again"));
            }
        }
    }
}

/// A cluster of which nothing was heard this time keeps its findings, which are added to `now`.
fn changes(before: &List, now: &mut List) -> Vec<Finding> {
    let is_same = |a: &Finding, b: &Finding| {
        let (x, y) = (&a.about, &b.about);
        (&a.cluster, x.label(), &x.node, &x.reason) == (&b.cluster, y.label(), &y.node, &y.reason)
    };
    let mut news = Vec::new();
    for old in &before.items {
        if !now.clusters.iter().any(|it| it.cluster == old.cluster) {
            now.items.push(old.clone());
        } else if !now.items.iter().any(|it| is_same(it, old)) {
            news.push(Finding {
                ended: true,
                ..old.clone()
            });
        }
    }
    let is_shown = |new: &Finding| {
        (before.items.iter()).any(|it| is_same(it, new) && it.about.summary == new.about.summary)
    };
    news.extend(now.items.iter().filter(|it| !is_shown(it)).cloned());
    news
}

fn unreadable(coverage: &Coverage) -> Option<String> {
    let name = coverage.cluster.as_deref().unwrap_or("the cluster");
    let cause = coverage.unreadable.as_ref()?;
    Some(format!(
        "{name} cannot be read, so nothing new is found there: {cause}"
    ))
}

/// That nothing is stuck, if so, and what was not seen.
fn summarise(list: &List, namespace: Option<&str>) -> Page {
    let mut page = Page::new();
    if list.clusters.is_empty() {
        page.say("No Cluster has opted in.");
    } else if list.items.is_empty() {
        let place = namespace.map_or(String::new(), |it| format!(" in namespace {it}"));
        page.say(&format!("No volume is stuck{place}."));
    }
    for coverage in &list.clusters {
        if let Some(text) = unreadable(coverage) {
            page.item("warning: ", YELLOW, &text);
        } else if !coverage.unheard.is_empty() {
            let of = (coverage.cluster.as_ref()).map_or(String::new(), |it| format!(" of {it}"));
            let nodes = count(coverage.unheard.len(), "node");
            page.item("warning: ", YELLOW, &format!("{nodes}{of} could not tell:"));
            write_unheard(&mut page, &coverage.unheard);
        }
    }
    page
}

fn print_findings(
    table: &mut GrowingTable,
    findings: &[Finding],
    format: Format,
) -> io::Result<()> {
    if let Format::Data(encoding) = format {
        return (findings.iter()).try_for_each(|it| screen::data_item(encoding, "StuckVolume", it));
    }
    table.print(findings, row, |page, finding| {
        if !finding.ended {
            page.item("  ", PLAIN, &finding.about.summary);
            finding.about.write_remedy(page);
        }
    })
}

fn row(finding: &Finding) -> Vec<Cell> {
    let about = &finding.about;
    let reason = about.reason.as_deref().unwrap_or_default();
    let age = about.since.map(|at| span(clock::now().since(at)));
    let mut cells: Vec<_> = finding.cluster.iter().map(|it| cell(it, PLAIN)).collect();
    cells.extend([
        cell(about.label(), PLAIN),
        cell(about.node.as_deref().unwrap_or_default(), PLAIN),
        cell(age.unwrap_or_default(), PLAIN),
        match reason {
            _ if finding.ended => cell(format!("{reason} (ended)"), GREEN),
            _ if reason == Reason::MountedTwice.to_string() => cell(reason, RED),
            _ => cell(reason, YELLOW),
        },
    ]);
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(clusters: &[(&str, &[&str])], namespace: Option<&str>) -> List {
        let stuck = |claim: &&str| v1::Diagnosis {
            claim: (*claim).into(),
            ..v1::Diagnosis::default()
        };
        let clusters = clusters.iter().map(|(name, claims)| v1::ClusterVolumes {
            name: (*name).into(),
            stuck: claims.iter().map(stuck).collect(),
            ..v1::ClusterVolumes::default()
        });
        List::new(clusters.collect(), namespace)
    }

    fn essentials(findings: &[Finding]) -> Vec<(&str, bool)> {
        (findings.iter().map(|it| (it.about.label(), it.ended))).collect()
    }

    #[test]
    fn a_namespace_keeps_only_its_own_claims() {
        let list = list(&[("a", &["db/x", "db2/y", ""])], Some("db"));
        assert_eq!(essentials(&list.items), [("db/x", false)]);
    }

    #[test]
    fn a_finding_does_not_end_because_its_coordinator_is_silent() {
        let before = list(&[("a", &["db/x", "db/y"]), ("b", &["db/z"])], None);
        let mut now = list(&[("a", &["db/y", "db/new"])], None);
        let news = changes(&before, &mut now);
        assert_eq!(essentials(&news), [("db/x", true), ("db/new", false)]);
        let mut later = list(&[("a", &["db/y", "db/new"]), ("b", &[])], None);
        assert_eq!(essentials(&changes(&now, &mut later)), [("db/z", true)]);
    }
}
