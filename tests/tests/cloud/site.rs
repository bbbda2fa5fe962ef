//! A Cluster with cloud credentials, and Machines whose guests and CSI drivers are scripted.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use unmoor_tests::{
    kubernetes::{
        Object,
        api::{items, text},
        kinds::{CLAIM, EVENT, PERSISTENT_VOLUME, POD, SECRET, VOLUME_ATTACHMENT},
    },
    unmoor::{ScriptedAgent, credentials::AUDIENCE},
    world::{Machine, Options, World},
};

use crate::simulators::Vcenter;

pub const CREDENTIALS: &str = "unmoor.dev/cloud-credentials";
pub const SCOPE: &str = "unmoor.dev/cloud-scope";
pub const VSPHERE: &str = "csi.vsphere.vmware.com";

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}

pub fn annotate(object: &Object, key: &str, value: &str) -> Result<()> {
    let patch = json!({ "metadata": { "annotations": { key: value } } });
    object.patch(&patch).map(drop)
}

/// A Cluster whose coordinator has these flags.
pub fn world(name: &str, flags: &[(&str, &str)]) -> Result<World> {
    let flags = [&[("--doubt-timeout", "1h")], flags].concat();
    let options = Options {
        coordinator: Some(&flags),
        ..Options::default()
    };
    World::with(name, &options)
}

/// Points the Cluster at a new Secret.
pub fn use_secret(world: &World, name: &str, data: &Value) -> Result<Object> {
    let secret = world.management.api.object(SECRET, &world.namespace, name);
    secret.create(json!({ "stringData": data }))?;
    annotate(&world.cluster, CREDENTIALS, name)?;
    Ok(secret)
}

/// Waits for a Warning on the Cluster, and for the query API, to give this cause.
pub fn expect_invalid(world: &World, cause: &str) -> Result<()> {
    world.wait_until(&format!("a warning of {cause}"), || {
        Ok(world
            .management
            .api
            .list(EVENT, &world.namespace)?
            .iter()
            .any(|event| {
                event["reason"] == "CloudCredentialsInvalid"
                    && event["type"] == "Warning"
                    && text(&event["note"]).contains(cause)
            }))
    })?;
    assert_mentions(text(&health(world)?["detail"]), &[cause]);
    Ok(())
}

pub fn expect_valid(world: &World) -> Result<()> {
    world.wait_until("the credentials to work", || {
        Ok(health(world)?["answer"] == "ANSWER_CLEAR")
    })
}

fn health(world: &World) -> Result<Value> {
    Ok(world.coordinator.query("ListClusters", &json!({}))?["clusters"][0]["cloud"].take())
}

pub fn wait_pinned(world: &World, machine: &Machine) -> Result<()> {
    world.wait_until("the scope to be pinned", || {
        Ok(machine.object.seen()["metadata"]["annotations"][SCOPE].is_string())
    })
}

/// A Machine whose guest has no disks to report, so that only the cloud side can hold it.
pub struct Worker {
    pub machine: Arc<Machine>,
    agent: Option<ScriptedAgent>,
}

impl Worker {
    /// Waits until the cloud witness has seen its VM.
    pub fn join(world: &World, provider_id: &str) -> Result<Self> {
        let worker = Self::join_unseen(world, provider_id)?;
        wait_pinned(world, &worker.machine)?;
        Ok(worker)
    }

    pub fn join_unseen(world: &World, provider_id: &str) -> Result<Self> {
        let node = world.register_node_as("worker", Some(provider_id))?;
        let (token, snapshot) = (node.agent_pod.token(AUDIENCE)?, node.empty_snapshot());
        let machine = world.machine_with("worker", Some(node), |_| {})?;
        let agent = ScriptedAgent::dial(&world.coordinator, &world.cluster_id(), &token, snapshot)?;
        agent.wait_accepted()?;
        Ok(Self {
            machine,
            agent: Some(agent),
        })
    }

    /// Runs a pod on a volume claimed as `claim`, and returns the VolumeAttachment that the real
    /// attach/detach controller makes. That has no finalizer: it will go whatever the disk does.
    pub fn use_volume(
        &self,
        world: &World,
        claim: &str,
        (driver, handle): (&str, &str),
    ) -> Result<Object> {
        let (api, namespace) = (&world.workload.api, &world.namespace);
        let name = format!("{namespace}-{claim}");
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Gi" }));
        let request = api.object(CLAIM, namespace, claim);
        let spec =
            json!({ "accessModes": modes, "resources": { "requests": size }, "volumeName": name });
        let uid = request.create(json!({ "spec": spec }))?["metadata"]["uid"].take();
        api.object(PERSISTENT_VOLUME, "", &name)
            .create(json!({ "spec": {
                "accessModes": modes,
                "capacity": size,
                "claimRef": { "namespace": namespace, "name": claim, "uid": uid },
                "csi": { "driver": driver, "volumeHandle": handle },
            }}))?;
        request.patch_status(&json!({ "phase": "Bound" }))?;
        let pod = api.object(POD, namespace, claim);
        pod.create(json!({ "spec": {
            "nodeName": self.machine.node().name(),
            "terminationGracePeriodSeconds": 0,
            "containers": [{ "name": "app", "image": "app" }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }],
        }}))?;

        let mut found = None;
        world.wait_until("a VolumeAttachment", || {
            // If the controller sees a pod before its volumes, it looks again only after minutes.
            pod.nudge()?;
            let mut all = api.list(VOLUME_ATTACHMENT, "")?.into_iter();
            found = all.find(|a| a["spec"]["source"]["persistentVolumeName"] == name);
            Ok(found.is_some())
        })?;
        let attachment = api.watched(
            VOLUME_ATTACHMENT,
            "",
            text(&found.unwrap_or_default()["metadata"]["name"]),
        )?;
        attachment.patch_status(&json!({ "attached": true }))?;
        world.wait_until("the Node to list the volume", || {
            let node = self.machine.node().object.seen();
            Ok(items(&node["status"]["volumesAttached"])
                .iter()
                .any(|v| text(&v["name"]).ends_with(handle)))
        })?;
        Ok(attachment)
    }

    /// Its agent and its kubelet fall silent, with every attached volume still in use.
    pub fn fall_silent(&mut self) -> Result<()> {
        self.agent = None;
        let node = &self.machine.node().object;
        let seen = node.seen();
        let in_use: Vec<_> = items(&seen["status"]["volumesAttached"])
            .iter()
            .map(|v| &v["name"])
            .collect();
        let ready = json!({ "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown" });
        node.patch_status(&json!({ "conditions": [ready], "volumesInUse": in_use }))
            .map(drop)
    }
}

/// One Machine on one vCenter.
pub struct OnVsphere {
    pub worker: Worker,
    pub machine: Arc<Machine>,
    pub vm: String,
    pub vcenter: Vcenter,
    pub world: World,
}

impl OnVsphere {
    pub fn new(name: &str, flags: &[(&str, &str)]) -> Result<Self> {
        let world = world(name, flags)?;
        let vcenter = Vcenter::start(&world.dir, "8.0.3.0")?;
        let vm = vcenter.create_vm()?;
        use_secret(&world, "vcenter", &vcenter.secret())?;
        let worker = Worker::join(&world, &format!("vsphere://{vm}"))?;
        Ok(Self {
            machine: worker.machine.clone(),
            worker,
            vm,
            vcenter,
            world,
        })
    }

    /// Gives it a first-class disk, claimed as `data`. Returns its handle and VolumeAttachment.
    pub fn add_volume(&self) -> Result<(String, Object)> {
        let handle = self.vcenter.attach(&self.vm)?;
        let attachment = self
            .worker
            .use_volume(&self.world, "data", (VSPHERE, &handle))?;
        Ok((handle, attachment))
    }

    pub fn set_connection(&self, state: &str) -> Result<()> {
        (self.vcenter).change("connection", &self.vm, json!({ "State": state }))
    }
}

/// Waits for the query API to show that the cloud witness is unknown for this cause.
pub fn wait_cloud_unknown(world: &World, machine: &Machine, cause: &str) -> Result<()> {
    world.wait_until(&format!("the cloud witness to say {cause}"), || {
        let cloud = world.coordinator.get_machine(machine.name())?["cloud"].take();
        Ok(cloud["answer"] == "ANSWER_UNKNOWN" && text(&cloud["detail"]).contains(cause))
    })
}
