//! A Cluster, as far as Unmoor cares.

use std::{collections::BTreeMap, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use unmoor_proto::text::printable;

use crate::{
    capi::Reference,
    gardener,
    k8s::{Fields, Key, Mirrored},
    names, options,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Not opted in.
    Off,
    Observe,
    Enforce,
    /// The label has some other value. A typing mistake must not take protection away, so hooks
    /// are neither placed nor removed, and those in place are honoured.
    Invalid,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Observe => "observe",
            Self::Enforce => "enforce",
            Self::Invalid => "invalid",
        }
    }
}

/// Whether the hook also waits for volumes to be attached elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reattach {
    #[default]
    NotAwaited,
    /// For as long as `--reattach-timeout` says.
    Awaited,
    AwaitedFor(Duration),
    /// The annotation makes no sense. A wait that has begun goes on, and no other begins.
    Invalid,
}

/// Whether drains are paced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Off,
    /// This many pods may be under way in the whole Cluster.
    Pods(usize),
    /// The annotation makes no sense. Hooks in place are honoured, one pod at a time.
    Invalid,
}

impl Pace {
    pub fn turns(self) -> usize {
        match self {
            Self::Pods(turns) => turns,
            _ => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub mode: Mode,
    pub paused: bool,
    pub deleting: bool,
    pub control_plane: Option<Reference>,
    /// The Secret with the workload cluster's kubeconfig.
    pub kubeconfig: Key,
    /// The name of its cloud credentials Secret.
    pub cloud_credentials: Option<String>,
    /// It lets Unmoor taint the Node of a VM that is proven off.
    pub out_of_service: bool,
    pub reattach: Reattach,
    pub pace: Pace,
    /// One sentence for each annotation that makes no sense.
    pub mistakes: Vec<String>,
}

impl Mirrored for Cluster {
    /// A Namespace lies within itself.
    fn key_of(object: &DynamicObject) -> Key {
        let name = object.name_any();
        Key::new(object.namespace().unwrap_or_else(|| name.clone()), name)
    }

    fn from_object(object: &DynamicObject) -> Self {
        let (key, is_shoot) = (Self::key_of(object), object.namespace().is_none());
        let annotation = |name: &str| object.annotations().get(name).map(|value| value.trim());
        let kubeconfig = match annotation(names::KUBECONFIG_ANNOTATION) {
            _ if !is_shoot => format!("{}-kubeconfig", key.name),
            named => named.unwrap_or(gardener::KUBECONFIG_SECRET).to_owned(),
        };
        let mut mistakes = Vec::new();
        let mut object_to = |name: &str, cause: &str| {
            let value = printable(annotation(name).unwrap_or_default(), 80);
            mistakes.push(format!(
                "The annotation {name} is {value:?}, but {cause}. What it has set going is \
                 honoured, and nothing new begins."
            ));
        };
        let reattach =
            annotation(names::REATTACH_ANNOTATION).map_or(Ok(Reattach::NotAwaited), reattach);
        let pace = match annotation(names::PACE_ANNOTATION).map_or(Ok(Pace::Off), pace) {
            Ok(Pace::Pods(_)) if is_shoot => Err("machine-controller-manager paces its own drain"),
            pace => pace,
        };
        Self {
            uid: object.uid().unwrap_or_default(),
            labels: object.labels().clone(),
            mode: match object.labels().get(names::MODE_LABEL).map(String::as_str) {
                None => Mode::Off,
                Some("observe") => Mode::Observe,
                Some("enforce") => Mode::Enforce,
                Some(_) => Mode::Invalid,
            },
            kubeconfig: Key::new(&key.namespace, kubeconfig),
            key,
            cloud_credentials: annotation(names::CREDENTIALS_ANNOTATION).map(str::to_owned),
            out_of_service: annotation(names::OUT_OF_SERVICE_ANNOTATION).and_then(switch)
                == Some(true),
            paused: object.data.flag("/spec/paused") == Some(true),
            deleting: object.metadata.deletion_timestamp.is_some(),
            control_plane: Reference::at(&object.data, "/spec/controlPlaneRef"),
            reattach: reattach
                .inspect_err(|cause| object_to(names::REATTACH_ANNOTATION, cause))
                .unwrap_or(Reattach::Invalid),
            pace: pace
                .inspect_err(|cause| object_to(names::PACE_ANNOTATION, cause))
                .unwrap_or(Pace::Invalid),
            mistakes,
        }
    }
}

fn switch(value: &str) -> Option<bool> {
    value.to_ascii_lowercase().parse().ok()
}

fn reattach(value: &str) -> Result<Reattach, &'static str> {
    match switch(value) {
        Some(true) => Ok(Reattach::Awaited),
        Some(false) => Ok(Reattach::NotAwaited),
        None => (options::positive(value).map(Reattach::AwaitedFor)).map_err(
            |_| "it must be \"true\", \"false\" or a duration above zero, such as \"90s\"",
        ),
    }
}

fn pace(value: &str) -> Result<Pace, &'static str> {
    match (switch(value), value.parse()) {
        (Some(true), _) => Ok(Pace::Pods(1)),
        (Some(false), _) => Ok(Pace::Off),
        (None, Ok(pods @ 1..)) => Ok(Pace::Pods(pods)),
        _ => Err("it must be \"true\", \"false\" or a number of pods from 1 up"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::evidence::fixtures::object;

    fn annotated(namespace: Option<&str>, name: &str, value: &str) -> Cluster {
        let metadata = json!({ "namespace": namespace, "annotations": { name: value } });
        Cluster::from_object(&object("c", json!({ "metadata": metadata })))
    }

    #[test]
    fn an_annotation_is_either_understood_or_named_as_a_mistake() {
        let minute = Reattach::AwaitedFor(Duration::from_mins(1));
        for (value, reattach, pace) in [
            (" True ", Some(Reattach::Awaited), Some(Pace::Pods(1))),
            ("false", Some(Reattach::NotAwaited), Some(Pace::Off)),
            ("60s", Some(minute), None),
            ("3", None, Some(Pace::Pods(3))),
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
            assert_eq!(cluster.pace, pace.unwrap_or(Pace::Invalid), "{value}");
            assert_eq!(cluster.mistakes.is_empty(), pace.is_some(), "{value}");
        }
    }

    #[test]
    fn only_a_shoot_can_name_its_kubeconfig_and_only_a_cluster_can_be_paced() {
        let secret =
            |namespace| annotated(namespace, names::KUBECONFIG_ANNOTATION, "own").kubeconfig;
        assert_eq!(secret(None), Key::new("c", "own"));
        assert_eq!(secret(Some("ns")), Key::new("ns", "c-kubeconfig"));
        let shoot = annotated(None, names::PACE_ANNOTATION, "true");
        assert_eq!((shoot.pace, shoot.mistakes.len()), (Pace::Invalid, 1));
    }
}
