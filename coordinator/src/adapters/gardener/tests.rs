use std::time::Duration;

use serde_json::json;
use unmoor_core::model::{Node, NodeMatch};

use super::*;
use crate::k8s::clock;
use crate::k8s::object;

fn deleting(phase: &str, description: &str) -> Machine {
    let body = json!({
        "apiVersion": "machine.sapcloud.io/v1alpha1",
        "kind": "Machine",
        "metadata": { "namespace": "shoot", "deletionTimestamp": "2026-01-01T00:00:00Z" },
        "spec": { "providerID": "aws:///eu-west-1/i-1" },
        "status": { "currentStatus": { "phase": phase }, "lastOperation": { "description": description } },
    });
    Gardener.read_machine(&object("m", body))
}

#[test]
fn a_phrase_counts_only_once_the_machine_is_terminating() {
    let phrase = "Force Drain successful. Delete Volume Attachments";
    assert_eq!(deleting("Terminating", phrase).stage, Stage::Hook);
    assert_eq!(deleting("InPlaceUpdating", phrase).stage, Stage::Draining);
}

#[test]
fn a_node_is_the_machines_own_whether_its_provider_id_names_a_zone_or_a_region() {
    let machine = deleting("Terminating", "");
    assert!(!machine.is_other_vm("aws:///eu-west-1a/i-1"));
    assert!(machine.is_other_vm("aws:///eu-west-1/i-2"));
}

#[test]
fn the_drain_is_over_when_the_node_is_cordoned_and_no_drainable_pod_is_left() {
    let machine = deleting("Terminating", "Initiate node drain");
    let pod = |change: fn(&mut Pod)| {
        let mut pod = Pod {
            claims: vec!["db/data".into()],
            grace: Duration::from_secs(30),
            ..Pod::default()
        };
        change(&mut pod);
        vec![pod]
    };
    let (ready, unreachable) = (Readiness::Ready, Readiness::Unreachable);
    let late_and_bare = |pod: &mut Pod| (pod.created, pod.claims) = (clock::now(), vec![]);
    let forced = |pod: &mut Pod| (pod.evicted, pod.grace) = (true, Duration::ZERO);
    for (cordoned, readiness, pods, drained) in [
        (false, ready, vec![], false),
        (true, ready, vec![], true),
        (true, ready, pod(|_| {}), false),
        (true, ready, pod(|pod| pod.evicted = true), false),
        (true, unreachable, pod(|pod| pod.evicted = true), true),
        (
            true,
            ready,
            pod(|pod| pod.daemon_set = Some("d".into())),
            true,
        ),
        (true, ready, pod(|pod| pod.created = clock::now()), false),
        (true, ready, pod(late_and_bare), true),
        (true, ready, pod(forced), true),
    ] {
        let view = View {
            node_match: NodeMatch::Own(Node {
                readiness,
                cordoned,
                ..Node::default()
            }),
            pods,
            pods_known: true,
            ..View::default()
        };
        assert_eq!(drain_left(&machine, &view).is_none(), drained, "{view:?}");
        assert!(drain_left(&deleting("Terminating", ""), &view).is_some());
    }
}
