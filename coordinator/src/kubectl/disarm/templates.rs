//! Hooks that someone wrote into a template, from where they are put on Machines again.

use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::Value;
use unmoor_core::model::{Cluster, Key};

use super::{IN_FLIGHT, report::Report};
use crate::{
    adapters,
    k8s::key_of,
    kubectl::fleet::{Fleet, Selection},
};

#[derive(Serialize)]
pub struct Template {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Such as `spec.template.metadata.annotations`.
    pub field: String,
}

pub async fn find(fleet: &Fleet, selection: &Selection, clusters: &[Cluster], report: &mut Report) {
    const UNCHECKED: &str = "some templates went unchecked";
    for kind in fleet.adapter.features().templates {
        let listed = fleet.list_objects(&kind, selection).await;
        for object in report.or_warn(UNCHECKED, listed) {
            if !adapters::follows_owner(&object) {
                report.templates.extend(inside(kind.name(), &object));
            }
        }
    }
    let references = (clusters.iter())
        .filter_map(|cluster| Some((&cluster.key.namespace, cluster.control_plane.as_ref()?)));
    let reads = stream::iter(references).map(async |(namespace, it)| {
        let key = Key::new(namespace, &it.name);
        (
            &it.kind,
            fleet.api.get_by_group(&it.group, &it.kind, &key).await,
        )
    });
    for (kind, read) in reads.buffered(IN_FLIGHT).collect::<Vec<_>>().await {
        if let Some(control_plane) = report.or_warn(UNCHECKED, read) {
            report.templates.extend(inside(kind, &control_plane));
        }
    }
}

fn inside(kind: &str, object: &DynamicObject) -> Vec<Template> {
    let mut fields = Vec::new();
    search(&object.data["spec"], "spec", &mut fields);
    let Key { namespace, name } = key_of(object);
    let template = |field| Template {
        kind: kind.to_owned(),
        namespace: namespace.clone(),
        name: name.clone(),
        field,
    };
    fields.into_iter().map(template).collect()
}

/// Providers each shape their control plane's template in their own way, so all of it is searched.
fn search(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(map)
            if map
                .keys()
                .any(|key| adapters::all().iter().any(|it| it.is_hook(key))) =>
        {
            found.push(path.to_owned());
        }
        Value::Object(map) => {
            for (field, value) in map {
                search(value, &format!("{path}.{field}"), found);
            }
        }
        Value::Array(items) => {
            for (index, value) in items.iter().enumerate() {
                search(value, &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}
