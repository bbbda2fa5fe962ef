//! How objects are named, and what wakes a pass over one.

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
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Which Machines need another pass.
pub enum Wake {
    Machine(Key),
    /// All Machines of a Cluster.
    Cluster(Key),
    /// The Machine of a Cluster's Node.
    Node(Key, String),
    /// The Machines that a Cluster's PersistentVolume is on its way from.
    Volume(Key, String),
}
