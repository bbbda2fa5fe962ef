//! MachineDrainRules, which say whether drain evicts a pod, and when.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
    core::{Selector, SelectorExt},
};
use unmoor_core::{
    model::{Cluster, Machine, Treatment, slim::decode},
    slim,
};

use super::ClusterApi;
use crate::k8s::{self, Api};

type Labels = BTreeMap<String, String>;

/// The rules that apply to one Machine, in the order that Cluster API tries them.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

slim! {
    struct Rule {
        drain: Behavior,
        machines: Vec<Selectors>,
        pods: Vec<Selectors>,
    }

    struct Behavior {
        behavior: String,
        order: i64,
    }

    /// `selector` is for the Machine or the pod, and `outer` for its Cluster or Namespace.
    struct Selectors {
        selector: Option<LabelSelector>,
        #[serde(rename = "clusterSelector", alias = "namespaceSelector")]
        outer: Option<LabelSelector>,
    }
}

impl Rules {
    pub async fn read(
        version: ClusterApi,
        api: &Api,
        machine: &Machine,
        cluster: &Cluster,
    ) -> Result<Self, k8s::Error> {
        let kind = version.drain_rules();
        match (api.list(&kind, &machine.key.namespace, &ListParams::default())).await {
            Err(error) if error.code == 404 => Ok(Self::default()),
            listed => Ok(Self::select(listed?, &machine.labels, &cluster.labels)),
        }
    }

    pub fn select(mut rules: Vec<DynamicObject>, machine: &Labels, cluster: &Labels) -> Self {
        rules.sort_by_key(ResourceExt::name_any);
        let rules = rules.iter().map(|rule| decode::<Rule>(&rule.data["spec"]));
        Self(
            rules
                .filter(|rule| applies(&rule.machines, machine, cluster))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first rule that matches the pod decides.
    pub fn treatment(&self, pod: &Labels, namespace: &Labels) -> Treatment {
        let rule = self
            .0
            .iter()
            .find(|rule| applies(&rule.pods, pod, namespace));
        rule.map_or(Treatment::Evict(0), |rule| match &*rule.drain.behavior {
            "Skip" => Treatment::Skip,
            "WaitCompleted" => Treatment::WaitCompleted,
            _ => Treatment::Evict(rule.drain.order),
        })
    }
}

/// An empty list matches everything. Otherwise one entry must match with both of its selectors.
fn applies(entries: &[Selectors], own: &Labels, outer: &Labels) -> bool {
    let matches = |selector: &Option<LabelSelector>, labels: &Labels| {
        (selector.clone())
            .is_none_or(|it| Selector::try_from(it).is_ok_and(|it| it.matches(labels)))
    };
    entries.is_empty()
        || (entries.iter()).any(|it| matches(&it.selector, own) && matches(&it.outer, outer))
}
