//! Machines under Cluster API's own controller, with real agents and disks, ready to be deleted.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    gauge::moment,
    port_forward::PortForward,
    site::{Cluster, Site, has_hook},
    storage::Mounted,
    timeline::traced,
};
use crate::{
    host::uuid,
    kubernetes::{
        Object,
        kinds::{INFRA_MACHINE, MACHINE},
    },
    node::Node,
    unmoor::Coordinator,
    world::Verdict,
};

/// The coordinator's. No clock releases a Machine.
pub const FLAGS: [(&str, &str); 2] = [("--tunnel", "true"), ("--doubt-timeout", "1h")];
/// Real events do not follow the rig's set-up at once.
pub const LULL: Duration = Duration::from_millis(120);
pub const FINE: Duration = Duration::from_millis(1);
pub const COARSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Dial,
    Tunnel,
}

pub struct Run<'a> {
    pub site: &'a Site,
    coordinator: &'a Coordinator,
    pub guarded: Cluster,
    /// It has not opted in.
    pub plain: Cluster,
}

/// A running Machine whose pod has gone, and whose disk is still attached.
pub struct Drained {
    // In the order in which they must go.
    pub node: Node,
    pub volume: Mounted,
    pub machine: Object,
    pub infra: Object,
    _kubelet: Option<PortForward>,
}

impl<'a> Run<'a> {
    pub fn new(site: &'a Site, coordinator: &'a Coordinator) -> Result<Self> {
        Ok(Self {
            site,
            coordinator,
            guarded: site.cluster("guarded")?,
            plain: site.cluster_with("plain", json!({}))?,
        })
    }

    /// Without a link, it has no agent and no hook.
    pub fn drained(&self, link: Option<Link>) -> Result<Drained> {
        self.site.check_running()?;
        let cluster = link.map_or(&self.plain, |_| &self.guarded);
        let node = cluster.node(&uuid())?;
        let machine = cluster.watched(MACHINE, &node)?;
        let infra = cluster.watched(INFRA_MACHINE, &node)?;
        cluster.machine(&node)?;
        node.boot()?;
        let guest = node.guest()?;
        let volume = Mounted::new(&guest, &guest.loops)?;
        cluster.provision(&volume.name)?;
        let mut kubelet = None;
        match link {
            Some(Link::Dial) => node.start_agent(self.coordinator, &cluster.id())?,
            Some(Link::Tunnel) => {
                let forward = PortForward::start(&node, &self.coordinator.certificate)?;
                node.start_agent_with(&["--tunnel-listen", &forward.agent.to_string()])?;
                kubelet = Some(forward);
            }
            None => {}
        }
        node.wait_journalled(&[&volume.name])?;
        volume.unmount(&guest)?;
        let is_ready = || {
            machine.seen()["status"]["phase"] == "Running" && has_hook(&machine) == link.is_some()
        };
        traced(&machine, || moment("the Machine to run", COARSE, is_ready))?;
        Ok(Drained {
            node,
            volume,
            machine,
            infra,
            _kubelet: kubelet,
        })
    }
}

impl Drained {
    /// Waits for the Machine to go, and checks that all witnesses were heard.
    pub fn finish(&self, is_guarded: bool) -> Result<()> {
        moment("the Machine to go", COARSE, || self.machine.is_gone())?;
        let history = self.machine.history();
        let last = Verdict::of(&history[history.len() - 2]);
        ensure!(
            !is_guarded || last.summary() == "True/Detached",
            "it was released as {last:?}"
        );
        self.machine.forget();
        Ok(())
    }
}
