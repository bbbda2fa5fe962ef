//! How far a drain has come, where nothing records that: it is read from the Node's pods.
//!
//! Only pods with volumes count. Each drainer leaves some pods behind by rules of its own, such as
//! cluster-autoscaler's expendable ones, and those must not look like a drain that never ends.

use crate::model::{Attachment, Catalog, Pod, Readiness, Stay, View};

/// The names of the pods with volumes that a drain has yet to remove.
pub fn undrained_pods(view: &View) -> Vec<String> {
    let is_down = (view.own_node()).is_none_or(|it| it.readiness == Readiness::Unreachable);
    // No kubelet will finish an eviction there.
    let remains = |pod: &&Pod| pod.has_volumes() && !pod.finished && !(pod.evicted && is_down);
    let drained = view.pods.iter().filter(|pod| !pod.is_skipped_by_drains());
    drained
        .filter(remains)
        .map(|pod| pod.name.clone())
        .collect()
}

/// Notes which pods no drain will remove. Their volumes are not waited for.
pub fn mark_skipped(pods: &mut [Pod]) {
    for pod in pods.iter_mut().filter(|pod| pod.is_skipped_by_drains()) {
        pod.stays = (!pod.evicted && !pod.finished).then_some(Stay::DrainSkipsPod);
    }
}

/// Whether the Node has a VolumeAttachment that no skipped pod needs.
pub fn awaits_detach(view: &View, catalog: &Catalog) -> bool {
    let stays = |attachment: &Attachment| {
        let volume = catalog.named(&attachment.source.persistent_volume);
        let id = volume.as_ref().map_or(&attachment.source, |it| &it.id);
        (view.pods.iter().filter(|pod| pod.stays.is_some()))
            .any(|pod| pod.volumes().any(|it| id.goes_by(it)))
    };
    !view.attachments.iter().all(stays)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Node, NodeMatch, PersistentVolume, VolumeId};

    fn pod(name: &str, edit: impl FnOnce(&mut Pod)) -> Pod {
        let mut pod = Pod {
            name: name.into(),
            claims: vec![format!("ns/{name}")],
            ..Pod::default()
        };
        edit(&mut pod);
        pod
    }

    fn view(readiness: Readiness) -> View {
        let mut pods = vec![
            pod("db", |_| {}),
            pod("stopping", |it| it.evicted = true),
            pod("web", |it| it.claims.clear()),
            pod("job", |it| it.finished = true),
            pod("logs", |it| it.daemon_set = Some("logs".into())),
            pod("evicted-logs", |it| {
                (it.daemon_set, it.evicted) = (Some("logs".into()), true);
            }),
        ];
        mark_skipped(&mut pods);
        View {
            node_match: NodeMatch::Own(Node {
                readiness,
                ..Node::default()
            }),
            pods,
            ..View::default()
        }
    }

    #[test]
    fn a_drain_lasts_while_a_pod_with_a_volume_can_still_leave() {
        assert_eq!(undrained_pods(&view(Readiness::Ready)), ["db", "stopping"]);
        assert_eq!(undrained_pods(&view(Readiness::Unreachable)), ["db"]);
    }

    #[test]
    fn only_the_attachment_of_a_pod_that_stays_is_not_awaited() {
        for (name, awaited) in [("logs", false), ("evicted-logs", true), ("gone", true)] {
            let id = VolumeId {
                persistent_volume: "pv".into(),
                ..VolumeId::default()
            };
            let mut view = view(Readiness::Ready);
            view.attachments.push(Attachment {
                source: id.clone(),
                ..Attachment::default()
            });
            let claim = format!("ns/{name}");
            let volume = PersistentVolume {
                id: VolumeId { claim, ..id },
                ..PersistentVolume::default()
            };
            let catalog = Catalog::new([Arc::new(volume)], Vec::new());
            assert_eq!(awaits_detach(&view, &catalog), awaited, "{name}");
        }
    }
}
