//! Nodes that have something in common, told briefly however many they are.

use std::collections::{BTreeMap, BTreeSet};

use unmoor_core::model::Key;
use unmoor_proto::v1::Forecast;

use super::findings::Subject;
use crate::kubectl::screen::{count, some_of};

const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Group<'a> {
    /// By namespace, Cluster and Machine. Nodes of different Clusters can share a name.
    nodes: BTreeMap<(&'a str, &'a str, &'a str), &'a str>,
    /// How often each was said.
    details: BTreeMap<&'a str, usize>,
}

impl<'a> Group<'a> {
    pub fn add(&mut self, of: &'a Forecast, detail: &'a str) {
        (self.nodes).insert((&of.namespace, &of.cluster, &of.machine), &of.node);
        if !detail.is_empty() {
            *self.details.entry(detail).or_default() += 1;
        }
    }

    pub fn nodes(&self) -> Vec<String> {
        self.nodes.values().map(|&node| node.into()).collect()
    }

    pub fn machines(&self) -> Vec<String> {
        self.nodes.keys().map(|&(_, _, name)| name.into()).collect()
    }

    pub fn clusters(&self) -> Vec<String> {
        self.keys().iter().map(Key::to_string).collect()
    }

    fn keys(&self) -> BTreeSet<Key> {
        let keys = self.nodes.keys();
        keys.map(|&(namespace, name, _)| Key::new(namespace, name))
            .collect()
    }

    /// Their Cluster, if they have only one.
    pub fn subject(&self) -> Subject {
        match Vec::from_iter(self.keys()).as_slice() {
            [only] => Subject::new("Cluster", only),
            _ => Subject::new("Fleet", &Key::global("")),
        }
    }

    /// Such as `2 Nodes (a, b)`.
    pub fn which(&self) -> String {
        let (nodes, clusters) = (self.nodes(), self.clusters());
        let which = format!("{} ({})", count(nodes.len(), "Node"), some_of(&nodes));
        match clusters.len() {
            1 => which,
            n => format!("{which} of {n} Clusters ({})", some_of(&clusters)),
        }
    }

    /// The commonest few details.
    pub fn examples(&self) -> String {
        let mut details: Vec<_> = self.details.iter().collect();
        details.sort_by_key(|(_, times)| std::cmp::Reverse(**times));
        let shown: Vec<&str> = details.iter().take(EXAMPLES).map(|(it, _)| **it).collect();
        match details.len() - shown.len() {
            0 => shown.join("; "),
            more => format!("{}; and {more} more", shown.join("; ")),
        }
    }
}
