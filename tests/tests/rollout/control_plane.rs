//! A control plane Machine with its provider's hooks beside Unmoor's. The tests play the provider,
//! which removes its pre-terminate hook only once that is the last.

use anyhow::Result;
use serde_json::json;
use unmoor_tests::{
    kubernetes::{Contract, api::is_deleting},
    scene::{Scene, annotate},
};

use crate::support::{
    PACED_DRAIN, Paced, WAIT_FOR_REATTACH, expect_reattachment, has_annotation, world_under,
};

const KUBEADM: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
const RKE2: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/rke2-cleanup";
const RKE2_BALANCER: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/rke2-lb-exclusion";

struct Provider {
    kind: &'static str,
    pre_drain: Option<&'static str>,
    pre_terminate: &'static str,
}

const KUBEADM_PROVIDER: Provider = Provider {
    kind: "KubeadmControlPlane",
    pre_drain: None,
    pre_terminate: KUBEADM,
};

fn unmoor_goes_first(name: &str, contract: Contract, provider: &Provider) -> Result<()> {
    let world = world_under(name, contract)?;
    annotate(&world.cluster, PACED_DRAIN, Some("true"))?;
    annotate(&world.cluster, WAIT_FOR_REATTACH, Some("true"))?;
    let version = format!("controlplane.cluster.x-k8s.io/{contract:?}").to_lowercase();
    let scene = Scene::with(&world, "member", |machine| {
        let metadata = &mut machine["metadata"];
        metadata["labels"]["cluster.x-k8s.io/control-plane"] = "".into();
        metadata["ownerReferences"] = json!([{
            "apiVersion": version, "kind": provider.kind, "name": "plane", "uid": "1", "controller": true,
        }]);
        for hook in provider
            .pre_drain
            .into_iter()
            .chain([provider.pre_terminate])
        {
            metadata["annotations"][hook] = "".into();
        }
    })?;
    let paced = Paced::of(scene, 1)?;
    let (scene, volume) = (&paced.scene, &paced.stateful_pods[0].volume);
    let leaked = scene.volume()?;
    scene.delete()?;
    if let Some(hook) = provider.pre_drain {
        scene.wait_for_step("WaitingForPreDrainHook")?;
        paced.stays_at(0)?;
        annotate(&scene.object, hook, None)?;
    }
    paced.wait_evicted(1)?;
    scene.shows(&[leaked.leaked()])?;
    volume.detach()?;
    paced.stateful_pods[0].arrives()?;
    paced.expect_handover("Done")?;
    scene.wait_held("False/InUseInGuest", &[&leaked.claim])?;

    scene.shows(&[])?;
    world.wait_until("Unmoor's hook to go", || Ok(!scene.has_hook()))?;
    assert!(has_annotation(scene, provider.pre_terminate));
    assert!(!is_deleting(&scene.infra.get()?));
    annotate(&scene.object, provider.pre_terminate, None)?;
    scene.expect_released("True/Detached")?;
    expect_reattachment(scene, "True/Reattached")
}

#[test]
fn kubeadms_hook_can_be_the_last() -> Result<()> {
    unmoor_goes_first("kubeadm", Contract::V1beta2, &KUBEADM_PROVIDER)
}

#[test]
fn kubeadms_hook_can_be_the_last_under_v1beta1() -> Result<()> {
    unmoor_goes_first("kubeadm-older", Contract::V1beta1, &KUBEADM_PROVIDER)
}

#[test]
fn rke2s_hooks_can_be_the_first_and_the_last() -> Result<()> {
    let provider = Provider {
        kind: "RKE2ControlPlane",
        pre_drain: Some(RKE2_BALANCER),
        pre_terminate: RKE2,
    };
    unmoor_goes_first("rke2", Contract::V1beta2, &provider)
}
