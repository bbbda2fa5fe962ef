//! The common part of a Cluster.

use kube::{ResourceExt, api::DynamicObject};
use unmoor_core::model::{Cluster, DrainPacing, Key, Mode, Reattach, names};
use unmoor_proto::text::printable;

use crate::{flags, k8s::Mirrored};

impl Mirrored for Cluster {
    fn key(&self, _: &DynamicObject) -> Key {
        self.key.clone()
    }
}

/// `secret` names the kubeconfig Secret in the key's namespace. `no_pacing` is why this kind of
/// Cluster cannot have a paced drain, if it cannot.
pub fn cluster(
    object: &DynamicObject,
    key: Key,
    secret: &str,
    no_pacing: Option<&'static str>,
) -> Cluster {
    let annotation = |name: &str| object.annotations().get(name).map(|value| value.trim());
    let mut mistakes = Vec::new();
    let mut complain = |name: &str, cause: &str| {
        let value = printable(annotation(name).unwrap_or_default(), 80);
        mistakes.push(format!(
            "The annotation {name} is {value:?}, but {cause}. What it has set going is \
                 honoured, and nothing new begins."
        ));
    };
    let reattach =
        annotation(names::REATTACH_ANNOTATION).map_or(Ok(Reattach::NotAwaited), reattach);
    let drain_pacing =
        match annotation(names::PACE_ANNOTATION).map_or(Ok(DrainPacing::Off), drain_pacing) {
            Ok(pods @ DrainPacing::Pods(_)) => no_pacing.map_or(Ok(pods), Err),
            drain_pacing => drain_pacing,
        };
    Cluster {
        uid: object.uid().unwrap_or_default(),
        labels: object.labels().clone(),
        mode: match object.labels().get(names::MODE_LABEL).map(String::as_str) {
            None => Mode::Off,
            Some("observe") => Mode::Observe,
            Some("enforce") => Mode::Enforce,
            Some(_) => Mode::Invalid,
        },
        kubeconfig: Key::new(&key.namespace, secret),
        key,
        cloud_credentials: annotation(names::CREDENTIALS_ANNOTATION).map(str::to_owned),
        out_of_service: annotation(names::OUT_OF_SERVICE_ANNOTATION).and_then(switch) == Some(true),
        paused: false,
        deleting: object.metadata.deletion_timestamp.is_some(),
        control_plane: None,
        reattach: reattach
            .inspect_err(|cause| complain(names::REATTACH_ANNOTATION, cause))
            .unwrap_or(Reattach::Invalid),
        drain_pacing: drain_pacing
            .inspect_err(|cause| complain(names::PACE_ANNOTATION, cause))
            .unwrap_or(DrainPacing::Invalid),
        mistakes,
    }
}

fn switch(value: &str) -> Option<bool> {
    value.to_ascii_lowercase().parse().ok()
}

fn reattach(value: &str) -> Result<Reattach, &'static str> {
    match switch(value) {
        Some(true) => Ok(Reattach::Awaited),
        Some(false) => Ok(Reattach::NotAwaited),
        None => (flags::positive(value).map(Reattach::AwaitedFor)).map_err(
            |_| "it must be \"true\", \"false\" or a duration above zero, such as \"90s\"",
        ),
    }
}

fn drain_pacing(value: &str) -> Result<DrainPacing, &'static str> {
    match (switch(value), value.parse()) {
        (Some(true), _) => Ok(DrainPacing::Pods(1)),
        (Some(false), _) => Ok(DrainPacing::Off),
        (None, Ok(pods @ 1..)) => Ok(DrainPacing::Pods(pods)),
        _ => Err("it must be \"true\", \"false\" or a number of pods from 1 up"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{
        adapters::{Adapter, capi::ClusterApi, gardener::Gardener},
        k8s::object,
    };

    fn annotated(namespace: Option<&str>, name: &str, value: &str) -> Cluster {
        let metadata = json!({ "namespace": namespace, "annotations": { name: value } });
        let adapter: &dyn Adapter = match namespace {
            Some(_) => &ClusterApi::V1Beta2,
            None => &Gardener,
        };
        adapter.read_cluster(&object("c", json!({ "metadata": metadata })))
    }

    #[test]
    fn an_annotation_is_either_understood_or_named_as_a_mistake() {
        let minute = Reattach::AwaitedFor(Duration::from_mins(1));
        for (value, reattach, drain_pacing) in [
            (
                " True ",
                Some(Reattach::Awaited),
                Some(DrainPacing::Pods(1)),
            ),
            ("false", Some(Reattach::NotAwaited), Some(DrainPacing::Off)),
            ("60s", Some(minute), None),
            ("3", None, Some(DrainPacing::Pods(3))),
            ("0", None, None),
            ("0s", None, None),
            ("-1", None, None),
            ("yes", None, None),
            ("", None, None),
        ] {
            let cluster = annotated(Some("ns"), names::REATTACH_ANNOTATION, value);
            assert_eq!(
                cluster.reattach,
                reattach.unwrap_or(Reattach::Invalid),
                "{value}"
            );
            assert_eq!(cluster.mistakes.is_empty(), reattach.is_some(), "{value}");
            let cluster = annotated(Some("ns"), names::PACE_ANNOTATION, value);
            assert_eq!(
                cluster.drain_pacing,
                drain_pacing.unwrap_or(DrainPacing::Invalid),
                "{value}"
            );
            assert_eq!(
                cluster.mistakes.is_empty(),
                drain_pacing.is_some(),
                "{value}"
            );
        }
    }

    #[test]
    fn only_a_shoot_can_name_its_kubeconfig_and_only_a_cluster_can_be_paced() {
        let secret =
            |namespace| annotated(namespace, names::KUBECONFIG_ANNOTATION, "own").kubeconfig;
        assert_eq!(secret(None), Key::new("c", "own"));
        assert_eq!(secret(Some("ns")), Key::new("ns", "c-kubeconfig"));
        let shoot = annotated(None, names::PACE_ANNOTATION, "true");
        assert_eq!(
            (shoot.drain_pacing, shoot.mistakes.len()),
            (DrainPacing::Invalid, 1)
        );
    }
}
