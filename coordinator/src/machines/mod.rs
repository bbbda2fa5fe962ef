//! Machines and Clusters as plain facts, whichever controller owns them, and the writes to them.
//!
//! The adapters `capi` and `gardener` fill the facts in. All that comes after is shared.

mod cluster;
pub mod condition;
mod dialect;
mod machine;
pub mod writes;

pub use cluster::{Cluster, Mode, Pace, Reattach};
pub use condition::Condition;
pub use dialect::{Dialect, MachineApi};
pub use machine::{Identity, Machine, Stage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Infrastructure {
    /// Also when it could not be read, since the other two are reasons to let go.
    #[default]
    Present,
    Deleting,
    Gone,
}

/// What the objects around a deleting Machine say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surroundings {
    pub infrastructure: Infrastructure,
    /// The control plane, or a shoot's Worker, is being deleted.
    pub teardown: bool,
    /// The control plane has no Machines by design, as on EKS, or could not be read to tell.
    pub control_plane_may_be_external: bool,
}

impl Surroundings {
    pub async fn read(api: &crate::k8s::Api, machine: &Machine, cluster: &Cluster) -> Self {
        match machine.dialect {
            Dialect::Gardener => crate::gardener::surroundings(api, machine).await,
            _ => crate::capi::surroundings::read(api, machine, cluster).await,
        }
    }
}
