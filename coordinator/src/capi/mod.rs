//! The Cluster API adapter: its Machines and Clusters as plain facts, and the writes to them.

mod cluster;
pub mod drain;
mod machine;
pub mod rules;
pub mod surroundings;
pub mod writes;

pub use cluster::{Cluster, Mode};
pub use machine::{Identity, Machine, Stage};

use crate::k8s::Fields;

const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";

/// A reference to a provider's object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    fn at(object: &serde_json::Value, pointer: &str) -> Option<Self> {
        let reference = object.pointer(pointer)?;
        Some(Self {
            group: reference.text("/apiGroup").into(),
            kind: reference.text("/kind").into(),
            name: reference.text("/name").into(),
        })
        .filter(|reference| !reference.name.is_empty())
    }
}
