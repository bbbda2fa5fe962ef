//! A Machine, and what tests ask of it.

use std::{
    sync::{Arc, Mutex, OnceLock, Weak},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    CLUSTER_LABEL, CLUSTER_NAME, Remains, Timeline, Voice, World, actors::Stage, narrator::Narrator,
};
use crate::{
    host::{lock, wait::stays},
    kubernetes::{
        Api, Object,
        api::{condition, is_deleting, text},
        kinds::{EVENT, INFRA_MACHINE, MACHINE},
    },
    node::{Node, Volume},
    unmoor::{CONDITION, HOOK},
};

pub(super) const DRAINING: &str = "DrainingNode";
pub(crate) const VOLUME_WAIT: &str = "WaitingForVolumeDetach";
pub const HOOK_STAGE: &str = "WaitingForPreTerminateHook";
const VM_FINALIZER: &str = "rig.unmoor.dev/vm";
/// Several times what a release takes.
const HOLD_PROOF: Duration = Duration::from_secs(2);

/// A Machine with its InfraMachine and, usually, its Node.
pub struct Machine {
    pub object: Object,
    pub infra: Object,
    pub(super) node: Option<Node>,
    pub(super) timeline: Arc<Timeline>,
    pub(super) narrator: Mutex<Narrator>,
    pub(super) remains: OnceLock<Remains>,
    api: Api,
    stage: Weak<Stage>,
}

/// The `VolumesDetached` condition. All empty if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    pub fn of(machine: &Value) -> Self {
        let field = |name| text(&condition(machine, CONDITION)[name]).to_owned();
        Self {
            status: field("status"),
            reason: field("reason"),
            message: field("message"),
        }
    }

    /// Such as `False/InUseInGuest`.
    pub fn summary(&self) -> String {
        format!("{}/{}", self.status, self.reason)
    }
}

pub(crate) fn has_hook(machine: &Value) -> bool {
    machine["metadata"]["annotations"][HOOK].is_string()
}

/// The step of the deletion that Cluster API is at.
pub(crate) fn step(machine: &Value) -> &str {
    text(&condition(machine, "Deleting")["reason"])
}

impl Machine {
    pub(super) fn create(
        world: &World,
        name: &str,
        node: Option<Node>,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Arc<Self>> {
        let api = &world.management.api;
        let labels = json!({ CLUSTER_LABEL: CLUSTER_NAME });
        let provider_id = node.as_ref().map_or_else(
            || format!("rig://{}-{name}", world.namespace),
            |node| node.provider_id.clone(),
        );
        let infra = api.watched(INFRA_MACHINE, &world.namespace, name)?;
        infra.create(json!({
            "metadata": { "labels": labels, "finalizers": [VM_FINALIZER] },
            "spec": { "providerID": provider_id },
            "status": world.contract.provisioned(),
        }))?;
        let mut body = json!({
            "metadata": { "labels": labels },
            "spec": {
                "clusterName": CLUSTER_NAME,
                "bootstrap": { "dataSecretName": "none" },
                "infrastructureRef": world.contract.infrastructure_ref(&world.namespace, name),
            },
        });
        edit(&mut body);
        let object = api.watched(world.contract.kind(MACHINE), &world.namespace, name)?;
        object.create(body)?;
        Ok(Self::enter(world, object, infra, node))
    }

    pub(super) fn provision(world: &World, name: &str, node: Node) -> Result<Arc<Self>> {
        let api = &world.management.api;
        let object = api.watched(MACHINE, &world.namespace, name)?;
        let reference = object.get()?["spec"]["infrastructureRef"].take();
        let infra = api.watched(INFRA_MACHINE, &world.namespace, text(&reference["name"]))?;
        infra.patch(&json!({
            "metadata": { "finalizers": [VM_FINALIZER] },
            "spec": { "providerID": node.provider_id },
            "status": world.contract.provisioned(),
        }))?;
        Ok(Self::enter(world, object, infra, Some(node)))
    }

    /// Hands it to the world's actors.
    fn enter(world: &World, object: Object, infra: Object, node: Option<Node>) -> Arc<Self> {
        let machine = Arc::new(Self {
            object,
            infra,
            node,
            timeline: world.timeline.clone(),
            narrator: Mutex::default(),
            remains: OnceLock::new(),
            api: world.management.api.clone(),
            stage: Arc::downgrade(&world.stage),
        });
        lock(&world.stage.machines).push(machine.clone());
        machine
    }

    pub fn name(&self) -> &str {
        &self.object.name
    }

    /// Panics if it has none.
    pub fn node(&self) -> &Node {
        self.node.as_ref().expect("this Machine has no Node")
    }

    pub fn volumes(&self) -> Vec<Arc<Volume>> {
        self.node.as_ref().map(Node::volumes).unwrap_or_default()
    }

    pub fn has_hook(&self) -> bool {
        has_hook(&self.object.seen())
    }

    /// The condition as it is now, or as it was when the Machine went.
    pub fn verdict(&self) -> Verdict {
        let history = self.object.history();
        let last = history.iter().rfind(|version| !version.is_null());
        last.map(|version| Verdict::of(version)).unwrap_or_default()
    }

    /// Starts its deletion.
    pub fn delete(&self) -> Result<()> {
        self.timeline
            .say(Voice::Operator, format!("deletes Machine {}", self.name()));
        self.object.delete()
    }

    fn wait_until(&self, what: &str, mut probe: impl FnMut(&Value) -> Result<bool>) -> Result<()> {
        let stage = self.stage.upgrade().context("the World has been dropped")?;
        stage.wait_until(&format!("{what} on Machine {}", self.name()), || {
            probe(&self.object.seen())
        })
    }

    pub(super) fn wait_provisioned(&self) -> Result<()> {
        let phase = if self.node.is_some() {
            "Running"
        } else {
            "Provisioned"
        };
        self.wait_until(phase, |machine| Ok(machine["status"]["phase"] == phase))
    }

    /// Waits until Cluster API's `Deleting` condition has this reason.
    pub fn wait_for_step(&self, reason: &str) -> Result<()> {
        self.wait_until(reason, |machine| Ok(step(machine) == reason))
    }

    /// Waits for a condition that `accept` likes. Fails if the Machine is let go first.
    pub fn wait_for_verdict(
        &self,
        what: &str,
        accept: impl Fn(&Verdict) -> bool,
    ) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        self.wait_until(what, |machine| {
            ensure!(
                self.is_protected(),
                "it was released as {:?}",
                self.verdict()
            );
            verdict = Verdict::of(machine);
            Ok(accept(&verdict))
        })?;
        Ok(verdict)
    }

    fn is_protected(&self) -> bool {
        self.has_hook() && !is_deleting(&self.infra.seen())
    }

    /// Checks that it keeps its hook and its VM for a while.
    pub fn stays_hooked(&self) -> Result<()> {
        stays("the Machine to stay hooked", HOLD_PROOF, || {
            self.is_protected()
        })
    }

    /// Checks that Unmoor alone holds it, with a condition such as `False/InUseInGuest`: Cluster
    /// API reaches the hook, and gets no further.
    pub fn expect_held(&self, summary: &str) -> Result<Verdict> {
        self.wait_for_verdict("the hook stage", |_| {
            step(&self.object.seen()) == HOOK_STAGE
        })?;
        // The condition from before the hook stage lingers, and may have the same reason.
        let history = self.object.history();
        let arrival = history.iter().find(|version| step(version) == HOOK_STAGE);
        let earlier = Verdict::of(arrival.context("it never reached the hook stage")?);
        let expected = |verdict: &Verdict| verdict.summary() == summary && *verdict != earlier;
        let settled = || self.wait_for_verdict(summary, expected);
        settled()?;
        self.stays_hooked()?;
        settled()
    }

    /// Waits for the Machine to go, and returns what its VM still had when that was deleted.
    ///
    /// Also checks its whole history for a True condition ahead of the hook stage.
    pub fn wait_deleted(&self) -> Result<&Remains> {
        self.wait_until("the end of the deletion", |_| Ok(self.object.is_gone()))?;
        self.narrate();
        let history = self.object.history();
        let mut early = history
            .iter()
            .take_while(|version| step(version) != HOOK_STAGE);
        ensure!(
            early.all(|version| Verdict::of(version).status != "True"),
            "{CONDITION} was True before the hook stage"
        );
        self.remains
            .get()
            .context("the Machine went, but its VM was never deleted")
    }

    /// Checks the promises of every release, with a condition such as `True/Detached`: that is
    /// stored before the hook goes, the hook stays off, an Event tells of it, and True means that
    /// nothing was left.
    pub fn expect_released(&self, summary: &str) -> Result<&Remains> {
        let remains = self.wait_deleted()?;
        let history = self.object.history();
        let last_hooked = history.iter().rposition(|version| has_hook(version));
        let (before, after) = history.split_at(last_hooked.context("it never had the hook")? + 1);
        ensure!(
            before
                .iter()
                .skip_while(|version| !has_hook(version))
                .all(|version| has_hook(version)),
            "the hook was removed and put back"
        );
        ensure!(
            step(&after[0]) == HOOK_STAGE,
            "it was released before the hook stage"
        );
        let verdict = Verdict::of(&before[before.len() - 1]);
        ensure!(
            verdict.summary() == summary,
            "expected {summary}, but it was released as {verdict:?}"
        );
        ensure!(
            verdict.status != "True" || remains.is_empty(),
            "it was True with {remains:?}"
        );

        let severity = if verdict.status == "True" {
            "Normal"
        } else {
            "Warning"
        };
        let tells = |event: &Value| event["reason"] == *verdict.reason && event["type"] == severity;
        let what = format!("a {severity} Event {}", verdict.reason);
        self.wait_until(&what, |_| Ok(self.events()?.iter().any(tells)))?;
        Ok(remains)
    }

    /// The Events regarding it.
    pub fn events(&self) -> Result<Vec<Value>> {
        let mut events = self.api.list(EVENT, &self.object.namespace)?;
        events.retain(|e| {
            e["regarding"]["kind"] == MACHINE.name && e["regarding"]["name"] == self.name()
        });
        Ok(events)
    }
}
