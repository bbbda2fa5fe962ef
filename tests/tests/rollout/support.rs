//! Fake pods whose volumes move when the test says so, and the checks that this suite shares.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unmoor_tests::{
    binaries::built,
    host::{process::command, wait::stays},
    kubernetes::{
        Contract, Object,
        api::{condition, is_deleting, items, text},
        kinds::{DISRUPTION_BUDGET, DRAIN_RULE, POD},
    },
    scene::{
        FakeVolume, PACING_HOOK, Scene, annotate,
        worlds::{Flags, with_flags},
    },
    unmoor::HOOK,
    world::{Machine, Options, World},
};

pub const PACED_DRAIN: &str = "unmoor.dev/paced-drain";
pub const WAIT_FOR_REATTACH: &str = "unmoor.dev/wait-for-reattach";
pub const REATTACHED: &str = "VolumesReattached";
pub const NEXT_NODE: &str = "next-node";
/// No clock runs out, so whatever happens needed none.
pub const PATIENT: Flags = &[("--doubt-timeout", "1h"), ("--reattach-timeout", "1h")];
/// Longer than the time that a replacement pod is given to appear.
pub const QUIET: Duration = Duration::from_secs(3);

/// A patient World whose Cluster has this annotation.
pub fn world_with(name: &str, annotation: &str, value: &str) -> Result<World> {
    let world = with_flags(name, PATIENT)?;
    annotate(&world.cluster, annotation, Some(value))?;
    Ok(world)
}

/// A patient World under either release of Cluster API.
pub fn world_under(name: &str, contract: Contract) -> Result<World> {
    let options = Options {
        coordinator: Some(PATIENT),
        contract,
        ..Options::default()
    };
    World::with(name, &options)
}

/// Runs the plugin in the world's namespace, and returns what it printed, spaced singly.
pub fn kubectl_unmoor(world: &World, words: &[&str]) -> Result<(bool, String)> {
    let output = command(built("kubectl-unmoor")?)
        .args(words)
        .args(["--namespace", &world.namespace])
        .env("KUBECONFIG", &world.management.kubeconfig_file)
        .env(
            "UNMOOR_QUERY_ADDRESS",
            world.coordinator.query_address.to_string(),
        )
        .output()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    let words: Vec<_> = printed.split_whitespace().collect();
    Ok((output.status.success(), words.join(" ")))
}

pub fn has_annotation(machine: &Machine, key: &str) -> bool {
    machine.object.seen()["metadata"]["annotations"][key].is_string()
}

pub fn wait_pacing_hook(world: &World, machine: &Machine) -> Result<()> {
    world.wait_until("the pre-drain hook", || {
        Ok(has_annotation(machine, PACING_HOOK))
    })
}

/// Such as `False/WaitingForReattach`, or `/` without the condition.
pub fn reattachment(machine: &Value) -> String {
    let found = condition(machine, REATTACHED);
    format!("{}/{}", text(&found["status"]), text(&found["reason"]))
}

/// Waits for such a `VolumesReattached` condition, with the hook still on. Returns its message.
pub fn wait_reattachment(scene: &Scene, summary: &str) -> Result<String> {
    scene.wait_for_verdict(summary, |_| reattachment(&scene.object.seen()) == summary)?;
    Ok(text(&condition(&scene.object.seen(), REATTACHED)["message"]).into())
}

/// Checks that such a `VolumesReattached` condition was stored before the hook went.
pub fn expect_reattachment(scene: &Scene, summary: &str) -> Result<()> {
    scene.wait_deleted()?;
    let history = scene.object.history();
    let hooked = |version: &Value| version["metadata"]["annotations"][HOOK].is_string();
    let last = history.iter().rfind(|version| hooked(version));
    let stored = last
        .map(|version| reattachment(version))
        .unwrap_or_default();
    ensure!(
        stored == summary,
        "expected {summary}, but it was released as {stored}"
    );
    let recorded = &scene.departure()?["status"]["reattachment"];
    let recorded = format!(
        "{}/{}",
        text(&recorded["status"]),
        text(&recorded["reason"])
    );
    ensure!(recorded == summary, "the Departure says {recorded}");
    Ok(())
}

/// Starts the deletion, and waits until Unmoor knows of the volume.
pub fn delete_with(scene: &Scene, volume: &FakeVolume) -> Result<()> {
    scene.shows(&[volume.idle()])?;
    scene.delete()?;
    let listed = |entry: &Value| entry["persistentVolume"] == *volume.object.name;
    scene.wait_departure("the volume to be listed", |status| {
        items(&status["volumes"]).iter().any(listed)
    })?;
    Ok(())
}

/// Starts the deletion of a Machine with this one volume, and detaches it properly.
pub fn delete_and_detach(scene: &Scene, volume: &FakeVolume) -> Result<()> {
    volume.attach()?;
    delete_with(scene, volume)?;
    wait_followed(scene)?;
    scene.shows(&[])?;
    volume.detach()
}

/// Waits until Unmoor has seen a VolumeAttachment of the Machine.
pub fn wait_followed(scene: &Scene) -> Result<()> {
    let followed = |status: &Value| !items(&status["moves"]).is_empty();
    scene.wait_departure("a move to begin", followed).map(drop)
}

/// A running pod with one attached volume, which a Pending pod is waiting for.
pub struct StatefulPod {
    pub volume: FakeVolume,
    pub pod: Object,
    spec: Value,
}

impl StatefulPod {
    pub fn is_evicted(&self) -> bool {
        self.pod.is_gone() || is_deleting(&self.pod.seen())
    }

    pub fn arrives(&self) -> Result<()> {
        self.volume.attach_to(NEXT_NODE, true).map(drop)
    }

    /// Matches its pod alone.
    fn selector(&self) -> Value {
        json!({ "matchLabels": { "app": self.pod.name } })
    }

    /// Gives it a PodDisruptionBudget that allows no eviction.
    pub fn protect(&self, world: &World) -> Result<Object> {
        let budget = (world.workload.api).object(DISRUPTION_BUDGET, &world.namespace, "quorum");
        budget.create(json!({ "spec": { "minAvailable": 1, "selector": self.selector() } }))?;
        budget.patch_status(&json!({ "observedGeneration": 1, "desiredHealthy": 1 }))?;
        Ok(budget)
    }

    /// Gives it a MachineDrainRule.
    pub fn rule(&self, world: &World, drain: &Value) -> Result<()> {
        let kind = world.contract.kind(DRAIN_RULE);
        let rule = (world.management.api).object(kind, &world.namespace, &self.pod.name);
        rule.create(
            json!({ "spec": { "drain": drain, "pods": [{ "selector": self.selector() }] } }),
        )?;
        Ok(())
    }
}

/// A Machine with the pre-drain hook and some pods with volumes.
pub struct Paced<'a> {
    pub scene: Scene<'a>,
    pub stateful_pods: Vec<StatefulPod>,
}

impl<'a> Paced<'a> {
    pub fn new(world: &'a World, name: &str, stateful_pods: usize) -> Result<Self> {
        Self::of(Scene::new(world, name)?, stateful_pods)
    }

    pub fn of(scene: Scene<'a>, stateful_pods: usize) -> Result<Self> {
        let world = scene.world;
        wait_pacing_hook(world, &scene)?;
        let stateful_pod = |index| {
            let (volume, short) = (scene.volume()?, format!("db-{index}"));
            let name = scene.pod_object(&short).name;
            let pod = (world.workload.api).watched(POD, &world.namespace, &name)?;
            let spec = scene.pod(&short, &[&volume], |pod| {
                pod["metadata"]["labels"]["app"] = name.into();
            })?;
            volume.attach()?;
            volume.want()?;
            Ok(StatefulPod { volume, pod, spec })
        };
        let stateful_pods = (0..stateful_pods)
            .map(stateful_pod)
            .collect::<Result<_>>()?;
        let paced = Self {
            scene,
            stateful_pods,
        };
        paced.report()?;
        Ok(paced)
    }

    /// Has the guest show the volumes of the pods that are still there.
    pub fn report(&self) -> Result<()> {
        let running = self
            .stateful_pods
            .iter()
            .filter(|stateful_pod| !stateful_pod.is_evicted());
        let traces: Vec<_> = running.map(|t| t.volume.mounted_for(&t.spec)).collect();
        self.scene.shows(&traces)
    }

    pub fn evicted(&self) -> Vec<usize> {
        (0..self.stateful_pods.len())
            .filter(|&index| self.stateful_pods[index].is_evicted())
            .collect()
    }

    /// Waits until this many are evicted, and returns which. Fails on any more.
    pub fn wait_evicted(&self, count: usize) -> Result<Vec<usize>> {
        let what = format!("{count} evictions");
        (self.scene.world).wait_until(&what, || Ok(self.evicted().len() >= count))?;
        let evicted = self.evicted();
        ensure!(evicted.len() == count, "expected {what}: {evicted:?}");
        Ok(evicted)
    }

    /// Checks that no more are evicted for a while, and that Cluster API's drain has to wait.
    pub fn stays_at(&self, count: usize) -> Result<()> {
        stays(
            &format!("the drain to stay at {count} evictions"),
            QUIET,
            || self.evicted().len() == count && has_annotation(&self.scene, PACING_HOOK),
        )
    }

    /// Waits until the Departure has this state for a pod.
    pub fn wait_state(&self, index: usize, state: &str) -> Result<()> {
        let pod = &self.stateful_pods[index].pod;
        let name = format!("{}/{}", pod.namespace, pod.name);
        self.scene
            .wait_departure(&format!("{name} to be {state}"), |status| {
                let mut pods = items(&status["pacedDrain"]["pods"]).iter();
                pods.any(|pod| pod["name"] == name && pod["state"] == state)
            })?;
        Ok(())
    }

    /// Waits for a pod's eviction, and takes its volume off the node.
    pub fn detach(&self, index: usize) -> Result<()> {
        let stateful_pod = &self.stateful_pods[index];
        let what = format!("the eviction of {}", stateful_pod.pod.name);
        (self.scene.world).wait_until(&what, || Ok(stateful_pod.is_evicted()))?;
        self.report()?;
        stateful_pod.volume.detach()
    }

    /// The same, and attaches it on the next node.
    pub fn relocate(&self, index: usize) -> Result<()> {
        self.detach(index)?;
        self.stateful_pods[index].arrives()
    }

    /// Waits for the pre-drain hook to go, for this recorded cause.
    pub fn expect_handover(&self, cause: &str) -> Result<()> {
        let scene = &self.scene;
        let over = |status: &Value| status["pacedDrain"]["handedOver"].is_string();
        let departure = scene.wait_departure("the handover", over)?;
        let recorded = &departure["status"]["pacedDrain"]["handedOver"];
        ensure!(recorded == cause, "handed over as {recorded}, not {cause}");
        (scene.world).wait_until("the pre-drain hook to go", || {
            Ok(!has_annotation(scene, PACING_HOOK))
        })
    }

    /// Checks that Cluster API's own drain evicts the rest, with no volume having moved, and that
    /// the deletion then ends well.
    pub fn finish_unpaced(&self) -> Result<()> {
        self.wait_evicted(self.stateful_pods.len())?;
        (0..self.stateful_pods.len()).try_for_each(|index| self.detach(index))?;
        self.scene.finish()
    }
}
