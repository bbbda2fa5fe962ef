//! What the operator has said about this node and its drivers.

use unmoor_proto::drivers::Profiles;

use crate::{kubelet::Name, patterns::Patterns};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub host_devices: Patterns,
    pub profiles: Profiles,
    /// What a captured node's own profiles said about `mountStays`. This overrules `profiles`.
    pub captured: Vec<(Name, bool)>,
}

impl Rules {
    /// Whether a mount that was there before kubelet's stays by design.
    pub fn mount_stays(&self, volume: &Name) -> bool {
        // Such a plugin has no driver that could have made the mount, and no disk to log out of.
        if !volume.is_csi() && volume.handle.is_empty() {
            return true;
        }
        let captured = self.captured.iter().find(|(name, _)| name.matches(volume));
        captured.map_or_else(
            || self.profiles.of(&volume.driver, &volume.handle).mount_stays,
            |(_, stays)| *stays,
        )
    }
}
