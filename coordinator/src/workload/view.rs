//! What a workload cluster says about one node, and whether that node is still the Machine's.

use super::objects::{Attachment, Node, Pod, Readiness};
use crate::machines::{Identity, Machine};

/// The Node that bears the name of a Machine's Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Tenant {
    /// It could not be read.
    #[default]
    Unknown,
    Own(Node),
    Gone,
    /// It has the Machine's providerID but another system UUID: the VM was recreated.
    Recreated(Node),
    /// It has another providerID.
    Stranger(Node),
}

impl Tenant {
    pub fn of(machine: &Machine, node: Option<Node>) -> Self {
        let pinned = machine.identity.as_ref().map_or("", |pin| &pin.system_uuid);
        match node {
            None => Self::Gone,
            Some(node) if machine.is_other_vm(&node.provider_id) => Self::Stranger(node),
            Some(node) if differ(pinned, &node.system_uuid) => Self::Recreated(node),
            Some(node) => Self::Own(node),
        }
    }

    /// The pin to store on a running Machine that has none, or whose very VM is in another cluster
    /// than its pin says, as after a rebuild. A reused Node object shows its last VM's UUID until
    /// the new kubelet reports, so only a Ready one is believed.
    pub fn pin(&self, machine: &Machine, cluster_uid: Option<String>) -> Option<Identity> {
        let Self::Own(node) = self else {
            return None;
        };
        let outdated =
            |pin: &Identity| (cluster_uid.as_ref()).is_some_and(|uid| *uid != pin.cluster_uid);
        let due = machine.identity.as_ref().is_none_or(outdated)
            && node.readiness == Readiness::Ready
            && !node.system_uuid.is_empty();
        due.then(|| Identity {
            version: Identity::VERSION,
            provider_id: machine.provider_id.clone(),
            node: node.name.clone(),
            node_uid: node.uid.clone(),
            system_uuid: node.system_uuid.clone(),
            cluster_uid: cluster_uid.unwrap_or_default(),
        })
    }

    /// Why no kubelet will unmount anything for this Machine, if that is so.
    pub fn down(&self) -> Option<&'static str> {
        match self {
            Self::Own(node) if node.readiness == Readiness::Unreachable => {
                Some("the Node is unreachable")
            }
            Self::Unknown | Self::Own(_) => None,
            Self::Gone => Some("the Node is gone"),
            Self::Recreated(_) => Some("the Node now has another system UUID than this Machine"),
            Self::Stranger(_) => Some("the Node's name now belongs to another machine"),
        }
    }

    /// A VolumeAttachment names its node and nothing more. One made since a stranger took the name
    /// is the stranger's.
    pub fn owns(&self, attachment: &Attachment) -> bool {
        !matches!(self, Self::Stranger(node) if attachment.created >= node.created)
    }
}

/// Two identifiers, both known, that are not the same.
pub fn differ(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && !a.eq_ignore_ascii_case(b)
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub tenant: Tenant,
    pub attachments: Vec<Attachment>,
    /// The Node and the attachments are not merely the last that a broken cache saw.
    pub current: bool,
    /// Why Kubernetes cannot vouch that there is nothing more.
    pub doubt: Option<String>,
    pub pods: Vec<Pod>,
    /// `pods` is complete, and says which of them stay.
    pub pods_known: bool,
    /// The CSI drivers registered with the node's kubelet, if known.
    pub node_plugins: Option<Vec<String>>,
    /// Some other Node can run an attacher.
    pub others_schedulable: bool,
}

impl View {
    /// Notes that a live read failed. What was cached can still accuse, but is no reason to let go.
    pub fn lose(&mut self, cause: String) {
        self.current = false;
        self.doubt.get_or_insert(cause);
        if self.tenant.down().is_some() {
            self.tenant = Tenant::Unknown;
        }
    }

    pub fn own_node(&self) -> Option<&Node> {
        match &self.tenant {
            Tenant::Own(node) => Some(node),
            _ => None,
        }
    }
}
