//! Unmoor's gRPC API, and the few rules that both of its ends must share.

pub mod text;

/// Messages and services of `unmoor.v1`.
#[allow(clippy::pedantic)]
pub mod v1 {
    tonic::include_proto!("unmoor.v1");
}

/// The encoded descriptors of the API, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The metadata key under which a dialling agent names its Cluster, as `NAMESPACE/NAME`.
pub const CLUSTER_METADATA: &str = "unmoor-cluster";

/// The largest encoded `ReportRequest` that the coordinator accepts.
pub const MAX_REPORT_BYTES: usize = 2 * 1024 * 1024;

impl v1::Transport {
    /// Whether the guest reaches such a disk over the network, out of any hypervisor's sight.
    pub fn is_network(self) -> bool {
        matches!(
            self,
            Self::Iscsi | Self::Fc | Self::NvmeOf | Self::Rbd | Self::Nbd
        )
    }
}

impl v1::Snapshot {
    /// Disks with a live filesystem that is neither a listed volume's nor the host's. Each may be
    /// a leak from before the agent arrived.
    pub fn unexplained_disks(&self) -> impl Iterator<Item = &v1::Disk> {
        self.disks.iter().filter(|disk| {
            !disk.filesystem.is_empty()
                && !disk.host_owned
                && disk.state() != v1::UseState::Dead
                && !self.volumes.iter().any(|v| v.disks.contains(&disk.name))
        })
    }
}
