//! The volumes that `wait` is told to leave out, since a drain leaves their pods running.

use std::{fs, path::Path};

use clap::Args;
use unmoor_proto::v1::{GuestVolume, HoldKind};

use crate::{patterns::Patterns, walk::MAX_OF_A_KIND};

/// Kubelet makes a folder `NAMESPACE_NAME_UID` here for each pod. Nothing else on a node that is
/// the same under every runtime gives a pod's name.
pub const POD_LOGS: &str = "/proc/1/root/var/log/pods";

#[derive(Args)]
pub struct Ignored {
    /// Do not wait for volumes that kubelet has mounted for these pods, such as 'logging/fluentd-*'
    #[arg(long, env = "UNMOOR_IGNORE_PODS", value_name = "GLOBS")]
    ignore_pods: Option<Patterns>,
    /// Do not wait for these volumes, named by PersistentVolume or by handle
    #[arg(long, env = "UNMOOR_IGNORE_VOLUMES", value_name = "GLOBS")]
    ignore_volumes: Option<Patterns>,
}

impl Ignored {
    /// The UIDs of the ignored pods. One that cannot be found is waited for.
    pub fn pods(&self, logs: &Path) -> Vec<String> {
        let Some(patterns) = &self.ignore_pods else {
            return Vec::new();
        };
        let folders = fs::read_dir(logs).into_iter().flatten().flatten();
        let uid = |folder: fs::DirEntry| match folder
            .file_name()
            .to_str()?
            .split('_')
            .collect::<Vec<_>>()[..]
        {
            [namespace, name, uid] if !uid.is_empty() => {
                (patterns.decide(&format!("{namespace}/{name}"))?).then(|| uid.to_owned())
            }
            _ => None,
        };
        folders.filter_map(uid).collect()
    }

    /// Every pod that kubelet has mounted the volume for must be ignored. One that only holds
    /// another's volume, as through a hostPath, is a leak and excuses nothing.
    pub fn covers(&self, volume: &GuestVolume, pods: &[String]) -> bool {
        let mut names = [&volume.persistent_volume, &volume.handle].into_iter();
        let is_named = (self.ignore_volumes.as_ref()).is_some_and(|patterns| {
            names.find_map(|name| patterns.decide(name).filter(|_| !name.is_empty())) == Some(true)
        });
        let mounts = (volume.holders.iter()).filter(|it| it.kind() == HoldKind::KubeletMount);
        // A list that was cut may lack another pod.
        let is_whole = mounts.clone().count() < MAX_OF_A_KIND;
        let mut users = mounts.filter(|it| !it.pod_uid.is_empty()).peekable();
        is_named
            || (is_whole && users.peek().is_some() && users.all(|it| pods.contains(&it.pod_uid)))
    }
}

#[cfg(test)]
mod tests {
    use unmoor_proto::v1::Holder;

    use super::*;

    #[test]
    fn only_kubelets_mount_for_a_named_pod_or_the_volumes_own_name_excuses_it() {
        let logs = tempfile::tempdir().unwrap();
        for folder in [
            "logging_fluentd-x_1",
            "db_fluentd-x_2",
            "stray",
            "logging_fluentd-y_",
        ] {
            fs::create_dir(logs.path().join(folder)).unwrap();
        }
        let ignored = Ignored {
            ignore_pods: Some("logging/fluentd-*".parse().unwrap()),
            ignore_volumes: Some("shared-*,!shared-db".parse().unwrap()),
        };
        let pods = ignored.pods(logs.path());
        assert_eq!(pods, ["1"]);
        for (name, kind, pod, expected) in [
            ("pv", HoldKind::KubeletMount, "1", true),
            ("pv", HoldKind::KubeletMount, "1,", true),
            ("pv", HoldKind::KubeletMount, "1,2", false),
            ("pv", HoldKind::KubeletMount, "1,1,1,1,1,1,1,1", false),
            ("pv", HoldKind::Mount, "1", false),
            ("pv", HoldKind::KubeletMount, "2", false),
            ("pv", HoldKind::KubeletMount, "", false),
            ("shared-logs", HoldKind::Mount, "2", true),
            ("shared-db", HoldKind::Mount, "2", false),
        ] {
            let holder = |pod: &str| Holder {
                kind: kind.into(),
                pod_uid: pod.into(),
                ..Holder::default()
            };
            let volume = GuestVolume {
                persistent_volume: name.into(),
                holders: pod.split(',').map(holder).collect(),
                ..GuestVolume::default()
            };
            assert_eq!(
                ignored.covers(&volume, &pods),
                expected,
                "{name} {kind:?} {pod}"
            );
        }
    }
}
