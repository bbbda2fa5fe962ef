//! What would make the deletion of a running Machine wait, though no pod is using a volume. Pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use unmoor_proto::{
    drivers::Profiles,
    text::printable,
    v1::{Disk, Obstacle, ObstacleKind as Kind, Snapshot},
};

use crate::model::{
    Finding, Testimony, Volume,
    drivers::{RiskList, disk_marks, is_csi},
};

/// Of each kind, for one node.
const MAX_OBSTACLES: usize = 32;
const MAX_CHARS: usize = 300;

/// `guest` and `volumes` are what the evidence made of this snapshot.
pub fn in_guest(snapshot: &Snapshot, guest: &Testimony, volumes: &[Volume]) -> Vec<Obstacle> {
    let mut found = Vec::new();
    if snapshot.truncated {
        found.push(obstacle(Kind::SnapshotTruncated, ""));
    }
    let suspects = snapshot.journal_suspects.iter().take(MAX_OBSTACLES);
    found.extend(suspects.map(|name| Obstacle {
        device: printable(name, 64),
        ..obstacle(Kind::JournalLost, name)
    }));
    // Journal suspects also appear as one entry in `problems`, which would say the same again.
    if snapshot.journal_suspects.is_empty() || snapshot.problems.len() > 1 {
        let problems = snapshot.problems.iter().take(MAX_OBSTACLES);
        found.extend(problems.map(|problem| obstacle(Kind::AgentProblem, problem)));
    }
    if guest.finding == Finding::Unknown {
        found.extend(strays(snapshot, volumes).take(MAX_OBSTACLES).map(stray));
        if found.is_empty() {
            found.push(obstacle(Kind::AgentProblem, &guest.detail));
        }
    }
    // A problem makes every idle volume unknown, and has been told once already.
    if snapshot.problems.is_empty() && !snapshot.truncated {
        let own = volumes.iter().filter(|it| it.said.guest != *guest);
        found.extend(own.filter_map(|it| left(it, snapshot)).take(MAX_OBSTACLES));
    }
    let warnings = snapshot.warnings.iter().take(MAX_OBSTACLES);
    found.extend(warnings.map(|warning| obstacle(Kind::AgentWarning, warning)));
    found
}

/// One for each CSI driver that has no profile.
pub fn assumptions(volumes: &[Volume], risks: &RiskList) -> Vec<Obstacle> {
    let mut seen = BTreeSet::new();
    (volumes.iter())
        .filter(|it| is_csi(&it.id.driver) && !risks.traits(&it.id).known)
        .filter(|it| seen.insert(&it.id.driver))
        .take(MAX_OBSTACLES)
        .map(|volume| about(volume, Kind::NoProfile, ""))
        .collect()
}

/// Unexplained disks that bear no volume's mark, and are built on none that does.
fn strays<'a>(snapshot: &'a Snapshot, volumes: &[Volume]) -> impl Iterator<Item = &'a Disk> {
    let marks: HashSet<&String> = volumes.iter().flat_map(|it| &it.marks).collect();
    let mut children: HashMap<&String, Vec<&String>> = HashMap::new();
    let mut pending: Vec<&String> = volumes.iter().flat_map(|it| &it.devices).collect();
    for disk in &snapshot.disks {
        for parent in &disk.parents {
            children.entry(parent).or_default().push(&disk.name);
        }
        if !disk.host_owned && disk_marks(disk).iter().any(|mark| marks.contains(mark)) {
            pending.push(&disk.name);
        }
    }
    let mut explained = HashSet::new();
    while let Some(name) = pending.pop() {
        if explained.insert(name.clone()) {
            pending.extend(children.get(name).into_iter().flatten());
        }
    }
    (snapshot.unexplained_disks()).filter(move |disk| !explained.contains(&disk.name))
}

fn stray(disk: &Disk) -> Obstacle {
    let what = match disk.filesystem.as_str() {
        "" if disk.transport().is_network() => "comes over the network".into(),
        "" => format!("is an open {} map", disk.kind),
        filesystem => format!("has a live {filesystem} filesystem"),
    };
    let holder = disk.holders.iter().find(|it| !it.process.is_empty());
    let held = holder.map_or(String::new(), |it| format!(", held by {}", it.process));
    Obstacle {
        device: printable(&disk.name, 64),
        ..obstacle(
            Kind::UnexplainedDisk,
            &format!("{} {what}{held}", disk.name),
        )
    }
}

/// What kubelet and the attacher have finished with, or the guest cannot vouch for.
fn left(volume: &Volume, snapshot: &Snapshot) -> Option<Obstacle> {
    let (id, said) = (&volume.id, &volume.said);
    let detached = said.kubernetes.finding == Finding::Clear;
    let seen = snapshot.volumes.iter().filter(|seen| {
        let named =
            !id.persistent_volume.is_empty() && seen.persistent_volume == id.persistent_volume;
        named || (seen.driver == id.driver && seen.handle == id.handle)
    });
    let only_first_mount = seen.clone().any(|seen| seen.only_first_mount);
    let is_leaked = seen.clone().any(|seen| seen.remembered);
    // Where a built-in profile says that nothing stays, what has stayed is a fault of the node's.
    let by_design = is_csi(&id.driver) && !Profiles::default().of(&id.driver, &id.handle).known;
    let kind = match said.guest.finding {
        Finding::Clear | Finding::NotAsked => return None,
        _ if only_first_mount && !detached => return None,
        _ if only_first_mount && by_design => Kind::MountLeft,
        Finding::Idle if !detached => return None,
        Finding::Idle if by_design => Kind::DeviceLeft,
        Finding::InUse if !only_first_mount && !is_leaked => return None,
        _ => Kind::VolumeInDoubt,
    };
    let name = match (id.claim.as_str(), id.persistent_volume.as_str()) {
        ("", "") => format!("volume {}", id.handle),
        ("", name) => format!("PV {name}"),
        (claim, _) => format!("PVC {claim}"),
    };
    let device = (volume.devices.first()).map_or(String::new(), |it| format!(" ({it})"));
    Some(about(
        volume,
        kind,
        &format!("{name}{device}: {}", said.guest.detail),
    ))
}

fn about(volume: &Volume, kind: Kind, detail: &str) -> Obstacle {
    Obstacle {
        driver: printable(&volume.id.driver, MAX_CHARS),
        dies_with_vm: volume.dies_with_vm,
        ..obstacle(kind, detail)
    }
}

fn obstacle(kind: Kind, detail: &str) -> Obstacle {
    Obstacle {
        kind: kind.into(),
        detail: printable(detail, MAX_CHARS),
        ..Obstacle::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unmoor_proto::v1::{DiskIdentity, UseState};

    use super::*;
    use crate::{
        decide::evidence::fixtures::{Scene, csi},
        model::drivers::EBS,
    };

    const NEW: &str = "disk.example";

    fn kinds(scene: &mut Scene) -> Vec<Kind> {
        let (said, volumes) = scene.clone().testify();
        let mut found = in_guest(scene.guest(), &said.guest, &volumes);
        found.extend(assumptions(&volumes, &scene.risks));
        found.iter().map(Obstacle::kind).collect()
    }

    fn profile(scene: &mut Scene, fields: &str) {
        let text = format!("- {{name: {NEW}, {fields}}}");
        scene.risks.profiles = Profiles::parse("", &text).unwrap();
    }

    #[test]
    fn a_volume_that_is_in_use_or_on_its_way_out_is_no_obstacle() {
        for state in [UseState::InUse, UseState::Idle] {
            let mut scene = Scene::new(csi(EBS, "vol-1"));
            scene.attach(&json!({}));
            scene.mount(state);
            assert_eq!(kinds(&mut scene), []);
        }
    }

    #[test]
    fn a_volume_that_is_in_use_after_kubelet_let_go_is_one() {
        let mut scene = Scene::new(csi(EBS, "vol-1"));
        scene.mount(UseState::InUse).remembered = true;
        assert_eq!(kinds(&mut scene), [Kind::VolumeInDoubt]);
    }

    #[test]
    fn only_a_driver_that_is_not_built_in_is_thought_to_leave_things_by_design() {
        let mut scene = Scene::new(csi(EBS, "vol-1"));
        scene.mount(UseState::Idle);
        assert_eq!(kinds(&mut scene), [Kind::VolumeInDoubt]);

        let mut scene = Scene::new(csi(NEW, "a"));
        scene.mount(UseState::Idle);
        assert_eq!(kinds(&mut scene), [Kind::DeviceLeft, Kind::NoProfile]);
        profile(&mut scene, "deviceStays: false");
        assert_eq!(kinds(&mut scene), [Kind::DeviceLeft]);
        profile(&mut scene, "deviceStays: true");
        assert_eq!(kinds(&mut scene), []);
    }

    #[test]
    fn a_first_mount_counts_once_nothing_else_keeps_the_volume() {
        let mut scene = Scene::new(csi(NEW, "a"));
        profile(&mut scene, "mountStays: false");
        scene.attach_required = Some(false);
        scene.mount(UseState::InUse);
        assert_eq!(kinds(&mut scene), []);
        scene.mount(UseState::InUse).only_first_mount = true;
        assert_eq!(kinds(&mut scene), [Kind::MountLeft]);
        scene.attach(&json!({}));
        assert_eq!(kinds(&mut scene), []);
    }

    #[test]
    fn a_disk_that_is_recognised_is_never_offered_as_the_hosts() {
        let mut scene = Scene::new(csi(EBS, "vol-1"));
        scene.attach(&json!({}));
        scene.plug(UseState::InUse).identity = Some(DiskIdentity {
            serial: "vol1".into(),
            ..DiskIdentity::default()
        });
        for (name, parents) in [("sdb1", vec!["sdb".into()]), ("sdc", Vec::new())] {
            scene.guest().disks.push(Disk {
                name: name.into(),
                filesystem: "xfs".into(),
                state: UseState::InUse.into(),
                parents,
                ..Disk::default()
            });
        }
        let (said, volumes) = scene.testify();
        let found = in_guest(scene.guest(), &said.guest, &volumes);
        let devices: Vec<_> = found.iter().map(|it| it.device.as_str()).collect();
        assert_eq!(devices, ["sdc"]);
    }

    #[test]
    fn whatever_leaves_the_guest_unknown_is_told_once() {
        let mut scene = Scene::new(csi(EBS, "vol-1"));
        scene.mount(UseState::Unknown);
        assert_eq!(kinds(&mut scene), [Kind::VolumeInDoubt]);
        scene.guest().truncated = true;
        assert_eq!(kinds(&mut scene), [Kind::SnapshotTruncated]);
        scene.guest().truncated = false;
        scene.guest().problems = vec!["cannot read".into()];
        assert_eq!(kinds(&mut scene), [Kind::AgentProblem]);
        scene.guest().journal_suspects = vec!["sdc".into()];
        assert_eq!(kinds(&mut scene), [Kind::JournalLost]);
        let other = in_guest(&Snapshot::default(), &Testimony::unknown("too many"), &[]);
        assert_eq!(other, [obstacle(Kind::AgentProblem, "too many")]);
    }
}
