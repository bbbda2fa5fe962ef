//! Deletions with a real agent and real disks, whose outcome no fault may change.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;
use unmoor_tests::{
    kubernetes::{api::text, kinds::DEPARTURE},
    node::{Detach, Holder, Volume},
    world::{Machine, Remains, World},
};

/// Each starts with a hold: a volume stays mounted, and its attacher reports it detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The leak ends, and then the disk is detached.
    Detached,
    /// The leak ends and the disk stays. It takes a short doubt timeout.
    Leftovers,
    /// As `Detached`, but a pod that drain skips keeps another volume.
    NotDrained,
}

pub struct Story<'a> {
    pub machine: Arc<Machine>,
    world: &'a World,
    ending: Ending,
    leaked: Arc<Volume>,
    holder: Option<Holder>,
    /// What the VM should still have when it is deleted.
    remains: Remains,
}

impl<'a> Story<'a> {
    pub fn begin(world: &'a World, name: &str, ending: Ending) -> Result<Self> {
        let machine = world.machine(name)?;
        let node = machine.node();
        let leaked = node.run_pod(&format!("{name}-db"), 1)?.remove(0);
        leaked.on_detach(Detach::Lie);
        let holder = Some(node.leak_mount(&leaked, "backup-agent")?);
        let mut remains = Remains::default();
        match ending {
            Ending::Detached => {}
            Ending::Leftovers => remains.attached.push(leaked.claim.clone()),
            Ending::NotDrained => {
                let kept = node.run_pod_with(&format!("{name}-logs"), 1, |pod| {
                    pod["metadata"]["labels"]["cluster.x-k8s.io/drain"] = "skip".into();
                })?;
                let claims = vec![kept[0].claim.clone()];
                (remains.attached, remains.in_use) = (claims.clone(), claims.clone());
                remains.attachments = claims;
            }
        }
        Ok(Self {
            machine,
            world,
            ending,
            leaked,
            holder,
            remains,
        })
    }

    /// Plays it all and checks the outcome. `before_step` runs before each of the operator's steps.
    pub fn play(mut self, before_step: impl Fn()) -> Result<()> {
        before_step();
        self.delete()?;
        before_step();
        self.end_leak();
        if self.ending != Ending::Leftovers {
            self.wait_held("False/Leftovers", "False/NotDrained")?;
            before_step();
            self.detach()?;
        }
        self.check_outcome()
    }

    /// Returns once the Machine is held for the leak.
    pub fn delete(&self) -> Result<()> {
        self.machine.delete()?;
        self.wait_held("False/InUseInGuest", "False/InUseInGuest")
    }

    pub fn end_leak(&mut self) {
        self.holder = None;
    }

    pub fn detach(&self) -> Result<()> {
        self.leaked.finish_detach()
    }

    /// A Machine shows its gravest reason, which a staying pod can change.
    fn wait_held(&self, usually: &str, with_staying_pod: &str) -> Result<()> {
        let summary = match self.ending {
            Ending::NotDrained => with_staying_pod,
            _ => usually,
        };
        let held = self.machine.wait_for_verdict(summary, |verdict| {
            verdict.summary() == summary
                && verdict.message.starts_with("Held")
                && verdict.message.contains(&self.leaked.claim)
        });
        held.map(drop)
    }

    /// The condition, what the VM still had, the Departure and the Event.
    pub fn check_outcome(&self) -> Result<()> {
        let reason = format!("{:?}", self.ending);
        let status = match self.ending {
            Ending::Detached => "True",
            _ => "False",
        };
        let remains = (self.machine).expect_released(&format!("{status}/{reason}"))?;
        ensure!(*remains == self.remains, "the VM went with {remains:?}");

        let mut records = Vec::new();
        self.world.wait_until("the Departure to be closed", || {
            records = (self.world.management.api).list(DEPARTURE, &self.world.namespace)?;
            records.retain(|record| record["spec"]["machine"] == self.machine.name());
            Ok((records.iter()).any(|record| record["status"]["phase"] == "Gone"))
        })?;
        let outcomes: Vec<_> = (records.iter().map(|record| &record["status"]))
            .map(|status| (text(&status["outcome"]["kind"]), text(&status["reason"])))
            .collect();
        ensure!(
            outcomes == [("Released", reason.as_str())],
            "its Departures say {outcomes:?}"
        );

        let events = self.machine.events()?;
        let is_release = |event: &&Value| event["action"] == "Release";
        let told: Vec<_> = (events.iter().filter(is_release))
            .map(|event| text(&event["reason"]))
            .collect();
        ensure!(told == [&reason], "its release Events say {told:?}");
        Ok(())
    }
}
