//! A StatefulSet under its real controller. The rig plays the scheduler, and the kubelet that
//! starts each replica.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        Object,
        api::{is_deleting, text},
        kinds::{POD, STATEFUL_SET},
    },
    node::{Claim, Detach, Volume},
    world::{Machine, World},
};

const DETACH: Duration = Duration::from_secs(2);

/// Creates the StatefulSet `db`, with the default `OrderedReady` policy and its claims bound.
pub fn create(world: &World, replicas: usize) -> Result<Vec<Replica>> {
    let (api, namespace) = (&world.workload.api, &world.namespace);
    let replica = |index| {
        Ok(Replica {
            pod: api.watched(POD, namespace, &format!("db-{index}"))?,
            claim: [Claim::provision(
                api,
                namespace,
                &format!("data-db-{index}"),
            )?],
            stays: Vec::new(),
        })
    };
    let all = (0..replicas).map(replica).collect::<Result<_>>()?;
    let labels = json!({ "app": "db" });
    let mounts = json!([{ "name": "data", "mountPath": "/data" }]);
    api.object(STATEFUL_SET, namespace, "db").create(json!({ "spec": {
        "replicas": replicas,
        "selector": { "matchLabels": labels },
        "template": {
            "metadata": { "labels": labels },
            "spec": { "containers": [{ "name": "app", "image": "app", "volumeMounts": mounts }] },
        },
        "volumeClaimTemplates": [{
            "metadata": { "name": "data" },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "16Mi" } } },
        }],
    }}))?;
    Ok(all)
}

pub struct Replica {
    pod: Object,
    claim: [Claim; 1],
    /// Its volume on each node that it has run on.
    stays: Vec<Arc<Volume>>,
}

impl Replica {
    pub fn persistent_volume(&self) -> &str {
        &self.claim[0].persistent_volume
    }

    /// Waits for its next pod and runs that on the Machine. It is Ready `start_up` after the mount.
    pub fn run_on(&mut self, world: &World, machine: &Machine, start_up: Duration) -> Result<()> {
        world.wait_until(&format!("a new pod {}", self.pod.name), || {
            let pod = self.pod.seen();
            Ok(!pod.is_null() && pod["spec"]["nodeName"].is_null())
        })?;
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": self.pod.name },
            "target": { "name": machine.node().name() },
        });
        self.pod.post("binding", &binding)?;
        let volume = (machine.node().start_pod(&self.pod.get()?, &self.claim)?).remove(0);
        volume.on_detach(Detach::After(DETACH));
        self.stays.push(volume);

        let mounted = Instant::now();
        world.wait_until("the start-up", || Ok(mounted.elapsed() >= start_up))?;
        let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        self.pod.patch_status(&ready).map(drop)
    }

    /// From the eviction of its first pod until its volume was attached to its second node, in
    /// etcd's revisions, which put every write of a cluster in one order.
    pub fn absence(&self) -> Result<Range<u64>> {
        let left = first_revision(&self.pod, is_deleting)?;
        let attached = |version: &Value| version["status"]["attached"] == true;
        Ok(left..first_revision(&self.stays[1].attachment, attached)?)
    }
}

fn first_revision(object: &Object, accept: impl Fn(&Value) -> bool) -> Result<u64> {
    let history = object.history();
    let version = history.iter().find(|version| accept(version));
    let version = version.with_context(|| format!("{} has no such version", object.name))?;
    Ok(text(&version["metadata"]["resourceVersion"]).parse()?)
}
