//! The node and the cluster of the [second model](super::upsets), and what a pass reads of them.

use serde_json::json;
use unmoor_proto::v1::{FilesystemId, HoldKind, Holder, UseState};

use crate::{
    decide::evidence::fixtures::{Scene, csi},
    model::{Node, NodeMatch, Testimony},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Disk,
    AtRisk,
    DeviceStays,
    /// The kernel shows whether its filesystem is alive.
    Nfs,
    /// It does not.
    Smb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mount {
    Kubelets,
    Leaked,
    /// The driver's own, which came before kubelet's.
    First,
    Dead,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    Attachment,
    NodeStatus,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct World {
    pub kind: Kind,
    /// Its snapshots have no journal ID.
    pub old_agent: bool,
    /// It never had a VolumeAttachment, and the Node's status listed it.
    pub by_node_alone: bool,
    pub mount: Mount,
    pub disk: bool,
    pub listing: Listing,
    pub node_deleted: bool,
    pub volume_deleted: bool,
    pub journal_lost: bool,
    pub at_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guest {
    Answers,
    /// A read failed, so the agent cannot call anything idle or gone.
    Blind,
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    pub guest: Guest,
    pub swapped: bool,
}

impl World {
    pub fn is_share(self) -> bool {
        matches!(self.kind, Kind::Nfs | Kind::Smb)
    }

    pub fn is_in_guest(self) -> bool {
        self.mount != Mount::None || (self.disk && self.kind != Kind::DeviceStays)
    }

    /// Kubelet's folders tell even a new journal whose a mount is.
    pub fn is_forgotten(self) -> bool {
        self.journal_lost && self.mount != Mount::Kubelets
    }

    pub fn is_listed_by_agent(self) -> bool {
        (self.mount != Mount::None || self.disk) && !self.is_forgotten()
    }

    pub fn scene(self, pass: Pass) -> Scene {
        let driver = match self.kind {
            Kind::AtRisk => "csi.cloudstack.apache.org",
            Kind::DeviceStays => "linstor.csi.linbit.com",
            _ => "example.com",
        };
        let mut scene = Scene::new(csi(driver, "h"));
        scene.attach_required = Some(!self.is_share());
        self.show(&mut scene, pass.guest);
        let listed = (self.listing == Listing::NodeStatus).then(|| (driver.into(), "h".into()));
        scene.view.node_match = match (pass.swapped, self.node_deleted) {
            (true, _) => NodeMatch::Unknown,
            (false, true) => NodeMatch::Gone,
            (false, false) => NodeMatch::Own(Node {
                uid: "node".into(),
                volumes_attached: Vec::from_iter(listed),
                ..Node::default()
            }),
        };
        if pass.swapped {
            scene.view.lose("another cluster".into());
            (scene.view.pods_known, scene.attach_required) = (false, None);
        } else if self.listing == Listing::Attachment {
            scene.attach(&json!({}));
        }
        if pass.swapped || self.volume_deleted {
            scene.volumes.clear();
        }
        scene
    }

    /// Draws the snapshot that an agent would send.
    fn show(self, scene: &mut Scene, guest: Guest) {
        let (state, holder) = match self.mount {
            Mount::Kubelets => (UseState::InUse, Some(HoldKind::KubeletMount)),
            Mount::Leaked | Mount::First => (UseState::InUse, Some(HoldKind::Mount)),
            Mount::Dead => (UseState::Dead, Some(HoldKind::Mount)),
            Mount::None if guest == Guest::Blind => (UseState::Unknown, None),
            Mount::None => (UseState::Idle, None),
        };
        let holders = Vec::from_iter(holder.map(|kind| Holder {
            kind: kind.into(),
            ..Holder::default()
        }));
        let filesystem = FilesystemId {
            device_number: "0:52".into(),
            generation: (self.kind == Kind::Nfs).into(),
        };
        let seen = scene.mount(state);
        seen.holders.clone_from(&holders);
        seen.remembered = self.mount != Mount::Kubelets;
        seen.only_first_mount = self.mount == Mount::First;
        if self.is_share() {
            (seen.disks, seen.filesystems) = (Vec::new(), vec![filesystem.clone()]);
        }
        let snapshot = scene.guest();
        let disk = &mut snapshot.disks[0];
        (disk.sequence, disk.size_bytes) = (7, self.disk.into());
        disk.host_owned = self.is_forgotten() && state == UseState::InUse;
        disk.holders = if disk.host_owned { Vec::new() } else { holders };
        if self.is_share() || !(self.disk || self.mount == Mount::Dead) {
            snapshot.disks.clear();
        }
        if !self.is_listed_by_agent() {
            snapshot.volumes.clear();
        }
        if !self.old_agent {
            snapshot.journal_id = self.journal_lost.to_string();
        }
        let alive = self.kind == Kind::Nfs && self.mount != Mount::None;
        snapshot.filesystems.extend(alive.then_some(filesystem));
        match guest {
            Guest::Answers => {}
            Guest::Blind => snapshot.problems.push("a read hung".into()),
            Guest::Silent => scene.snapshot = Err(Testimony::unknown("silent")),
        }
    }

    /// Everything that can happen next. The attacher may lie. `by_guest` and `listed` say which
    /// witnesses have told a pass of the volume.
    pub fn futures(self, by_guest: bool, listed: bool) -> Vec<Self> {
        let with = |change: &dyn Fn(&mut Self)| {
            let mut next = self;
            change(&mut next);
            next
        };
        let mut all = vec![
            with(&|it| it.at_hook = true),
            with(&|it| it.mount = Mount::None),
            with(&|it| it.listing = Listing::None),
        ];
        // Records are deleted only where they can be all that tells of the volume.
        if self.by_node_alone {
            all.push(with(&|it| {
                (it.node_deleted, it.listing) = (true, Listing::None);
            }));
            all.extend(listed.then(|| with(&|it| it.volume_deleted = true)));
        } else if self.kind == Kind::AtRisk {
            all.push(with(&|it| it.node_deleted = true));
        }
        if self.mount == Mount::Kubelets && !self.journal_lost {
            all.extend([Mount::Leaked, Mount::First].map(|mount| Self { mount, ..self }));
        }
        if self.mount != Mount::None {
            let (mount, disk) = (Mount::Dead, false);
            all.extend([
                Self { mount, ..self },
                Self {
                    mount,
                    disk,
                    ..self
                },
            ]);
        } else if self.kind != Kind::DeviceStays {
            all.push(with(&|it| it.disk = false));
        }
        // What no pass has seen, nothing can remember.
        if by_guest && self.mount != Mount::Kubelets && !self.by_node_alone {
            all.push(with(&|it| it.journal_lost = true));
        }
        all
    }
}
