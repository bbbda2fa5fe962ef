//! The Cluster API adapter: how to read its Machines, its drain and the objects around them.

pub mod drain;
pub mod machine;
pub mod rules;
pub mod surroundings;

use crate::k8s::Fields;

/// A reference to a provider's object in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    pub fn at(object: &serde_json::Value, pointer: &str) -> Option<Self> {
        let reference = object.pointer(pointer)?;
        let in_v1beta1 = reference.text("/apiVersion").split_once('/');
        Some(Self {
            group: in_v1beta1
                .map_or(reference.text("/apiGroup"), |(group, _)| group)
                .into(),
            kind: reference.text("/kind").into(),
            name: reference.text("/name").into(),
        })
        .filter(|reference| !reference.name.is_empty())
    }
}
