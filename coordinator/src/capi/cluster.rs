//! A Cluster, as far as Unmoor cares.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};

use super::{API_VERSION, Reference};
use crate::{
    k8s::{Fields, Key, Kind, Mirrored},
    names::{CREDENTIALS_ANNOTATION, MODE_LABEL, OUT_OF_SERVICE_ANNOTATION},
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

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub mode: Mode,
    pub paused: bool,
    pub deleting: bool,
    pub control_plane: Option<Reference>,
    /// The name of its cloud credentials Secret.
    pub cloud_credentials: Option<String>,
    /// It lets Unmoor taint the Node of a VM that is proven off.
    pub out_of_service: bool,
}

impl Mirrored for Cluster {
    fn kind() -> Kind {
        Kind::new(API_VERSION, "Cluster", "clusters")
    }

    fn from_object(object: &DynamicObject) -> Self {
        Self {
            key: Key::of(object),
            uid: object.uid().unwrap_or_default(),
            labels: object.labels().clone(),
            mode: match object.labels().get(MODE_LABEL).map(String::as_str) {
                None => Mode::Off,
                Some("observe") => Mode::Observe,
                Some("enforce") => Mode::Enforce,
                Some(_) => Mode::Invalid,
            },
            cloud_credentials: (object.annotations().get(CREDENTIALS_ANNOTATION))
                .map(|name| name.trim().to_owned()),
            out_of_service: (object.annotations().get(OUT_OF_SERVICE_ANNOTATION))
                .is_some_and(|value| value.trim().eq_ignore_ascii_case("true")),
            paused: object.data.flag("/spec/paused") == Some(true),
            deleting: object.metadata.deletion_timestamp.is_some(),
            control_plane: Reference::at(&object.data, "/spec/controlPlaneRef"),
        }
    }
}
