//! MachineDrainRules, which say whether drain evicts a pod, and when.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    core::{Selector, SelectorExt},
};
use serde_json::Value;

use crate::{
    k8s::{self, Api, Fields},
    machines::{Cluster, Machine},
    workload::objects::Treatment,
};

type Labels = BTreeMap<String, String>;

/// The rules that apply to one Machine, in the order that Cluster API tries them.
#[derive(Default)]
pub struct Rules(Vec<Value>);

impl Rules {
    pub async fn read(api: &Api, machine: &Machine, cluster: &Cluster) -> Result<Self, k8s::Error> {
        let kind = machine.dialect.drain_rules();
        match (api.list(&kind, &machine.key.namespace, &ListParams::default())).await {
            Err(error) if error.code == 404 => Ok(Self::default()),
            listed => Ok(Self::select(listed?, &machine.labels, &cluster.labels)),
        }
    }

    pub fn select(mut rules: Vec<DynamicObject>, machine: &Labels, cluster: &Labels) -> Self {
        rules.sort_by_key(ResourceExt::name_any);
        let selectors = [("selector", machine), ("clusterSelector", cluster)];
        let rules = rules.into_iter().map(|rule| rule.data);
        Self(
            rules
                .filter(|rule| applies(rule.items("/spec/machines"), selectors))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first rule that matches the pod decides.
    pub fn treatment(&self, pod: &Labels, namespace: &Labels) -> Treatment {
        let selectors = [("selector", pod), ("namespaceSelector", namespace)];
        let rule = (self.0.iter()).find(|rule| applies(rule.items("/spec/pods"), selectors));
        let drain = &rule.unwrap_or(&Value::Null)["spec"]["drain"];
        match drain.text("/behavior") {
            "Skip" => Treatment::Skip,
            "WaitCompleted" => Treatment::WaitCompleted,
            _ => Treatment::Evict(drain["order"].as_i64().unwrap_or(0)),
        }
    }
}

/// An empty list matches everything. Otherwise one entry must match with both of its selectors.
fn applies(entries: &[Value], selectors: [(&str, &Labels); 2]) -> bool {
    let matches = |entry: &Value, (field, labels): (&str, &Labels)| {
        let Some(selector) = entry.get(field) else {
            return true;
        };
        (serde_json::from_value::<LabelSelector>(selector.clone()).ok())
            .and_then(|selector| Selector::try_from(selector).ok())
            .is_some_and(|selector| selector.matches(labels))
    };
    entries.is_empty()
        || (entries.iter()).any(|entry| selectors.into_iter().all(|s| matches(entry, s)))
}
