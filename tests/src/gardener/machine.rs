//! One of Gardener's Machines, and the parts that the rig plays on it.

use std::{path::PathBuf, sync::OnceLock};

use anyhow::Result;

use crate::{
    kubernetes::{Object, api::text},
    node::Node,
    world::{Remains, Verdict},
};

/// A Machine with, usually, a VM and a Node of the same name.
pub struct Machine {
    pub object: Object,
    pub(super) node: Option<Node>,
    /// The file that stands for its VM, until the controller's driver deletes that.
    pub(super) vm: Option<PathBuf>,
    pub(super) remains: OnceLock<Remains>,
}

impl Machine {
    pub fn name(&self) -> &str {
        &self.object.name
    }

    /// Panics if it has none.
    pub fn node(&self) -> &Node {
        self.node.as_ref().expect("this Machine has no Node")
    }

    /// Its hook's annotation, whatever the prefix.
    pub fn hook(&self) -> Option<String> {
        let machine = self.object.seen();
        let mut names = machine["metadata"]["annotations"].as_object()?.keys();
        names.find(|name| name.ends_with("/unmoor")).cloned()
    }

    pub fn has_hook(&self) -> bool {
        self.hook().is_some()
    }

    pub fn has_vm(&self) -> bool {
        self.vm.as_ref().is_some_and(|file| file.exists())
    }

    /// The condition on its Node as it is now, or as it was when that went.
    pub fn verdict(&self) -> Verdict {
        let history = self.node().object.history();
        let last = history.iter().rfind(|version| !version.is_null());
        last.map(|version| Verdict::of(version)).unwrap_or_default()
    }

    /// Whether the controller has ever stored a step with these words in it.
    pub fn has_reached(&self, marker: &str) -> bool {
        (self.object.history().iter())
            .any(|it| text(&it["status"]["lastOperation"]["description"]).contains(marker))
    }

    /// One pass of the cloud, kubelet and the CSI driver.
    pub(super) fn play(&self) -> Result<()> {
        let Some(node) = self.node.as_ref().filter(|_| self.remains.get().is_none()) else {
            return Ok(());
        };
        let volumes = node.volumes();
        if !self.has_vm() {
            self.remains.get_or_init(|| Remains::of(&volumes));
            node.power_off();
            return Ok(());
        }
        node.check_agent()?;
        node.finish_evicted_pods()?;
        volumes.iter().try_for_each(|volume| volume.reconcile())
    }
}
