//! A thin layer over Kubernetes API servers, for the management and the workload clusters alike.
//!
//! Objects travel as JSON and are converted once, on arrival, into small types that keep only what
//! Unmoor uses. That keeps caches small and tolerates fields and versions that it does not know.

mod api;
mod error;
pub mod events;
mod fields;
mod forward;
mod kind;
pub mod kubeconfig;
mod mirror;

pub use api::Api;
pub use error::Error;
pub use fields::Fields;
pub use forward::Forward;
pub use kind::Kind;
pub use mirror::{Health, Mirror, Mirrored, Scope};

/// An object's namespace and name. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn of(object: &kube::api::DynamicObject) -> Self {
        let meta = &object.metadata;
        Self::new(
            meta.namespace.clone().unwrap_or_default(),
            meta.name.clone().unwrap_or_default(),
        )
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}
