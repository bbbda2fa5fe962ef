//! Replacing the names, paths and addresses in a capture.
//!
//! Each word becomes a code that is the same wherever the word stands, so paths stay inside one
//! another and names stay equal or different. The code is keyed by the boot ID, which is replaced
//! too. So two captures of one boot agree, and a reader cannot test a guess.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use ring::hmac;
use unmoor_proto::v1::Holder;

use super::Capture;
use crate::{
    assess::MULTIPATHD,
    kernel::{Mount, text},
    kubelet::{LAYOUT_WORDS, Name},
};

/// Names of folders that every Linux node has.
const COMMON_STEPS: [&str; 12] = [
    "", "deleted", "dev", "etc", "lib", "mapper", "mnt", "proc", "root", "run", "sys", "var",
];

struct Redactor {
    key: hmac::Key,
    /// The steps of a path that stay as they are.
    kept: HashSet<String>,
}

impl Redactor {
    fn new(capture: &Capture) -> Self {
        let devices = capture.devices.iter().flat_map(|d| d.name.split('!'));
        let drivers = capture
            .mounts
            .iter()
            .map(|host| &*host.metadata.driver_name);
        let remembered = capture.mount_stays.iter().map(|(name, _)| &*name.driver);
        let words = COMMON_STEPS
            .into_iter()
            .chain(LAYOUT_WORDS)
            .chain([MULTIPATHD]);
        let kept = words.chain(devices).chain(drivers).chain(remembered);
        // An in-tree plugin's name has a slash, which is a tilde in a path.
        let kept = kept.flat_map(|word| [word.to_owned(), word.replace('/', "~")]);
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, capture.boot_id.as_bytes()),
            kept: kept.collect(),
        }
    }

    fn step(&self, step: &str) -> String {
        let is_plugin = step == "kubernetes.io" || step.starts_with("kubernetes.io~");
        if is_plugin || self.kept.contains(step) {
            return step.to_owned();
        }
        if let Some(interface) = step.strip_prefix("iface-") {
            return format!("iface-{}", self.step(interface));
        }
        let is_separator = |c: char| c.is_ascii_punctuation() || c == ' ';
        let mut out = String::new();
        for piece in step.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            if !word.is_empty() {
                out += &hex::encode(&hmac::sign(&self.key, word.as_bytes()).as_ref()[..6]);
            }
            out += &piece[word.len()..];
        }
        out
    }

    fn name(&self, name: &mut String) {
        let steps: Vec<_> = name.split('/').map(|step| self.step(step)).collect();
        *name = steps.join("/");
    }

    /// The agent's own words come before the first path or quotation, and the system's after it.
    fn message(&self, message: &mut String) {
        let Some(start) = message.find(['/', '`']) else {
            return;
        };
        let mut rest = message.split_off(start);
        let code = rest
            .rsplit_once("(os error ")
            .and_then(|(_, code)| code.strip_suffix(')')?.parse().ok());
        let cause = code.map(|code| format!(": {}", std::io::Error::from_raw_os_error(code)));
        let cause = cause
            .filter(|cause| rest.ends_with(cause))
            .unwrap_or_default();
        rest.truncate(rest.len() - cause.len());
        self.name(&mut rest);
        *message += &(rest + &cause);
    }

    fn volume(&self, name: &mut Name) {
        self.name(&mut name.handle);
        self.name(&mut name.persistent_volume);
    }

    fn holder(&self, holder: &mut Holder) {
        let Holder {
            process,
            container_id,
            pod_uid,
            path,
            detail,
            kind: _,
            pid: _,
            device: _,
        } = holder;
        for name in [process, container_id, pod_uid, path] {
            self.name(name);
        }
        self.message(detail);
    }
}

fn paths_of(mount: &mut Mount) -> impl Iterator<Item = &mut PathBuf> {
    let seat = mount.seat.as_mut().map(|(_, path)| path);
    let own = [&mut mount.root, &mut mount.point, &mut mount.source];
    own.into_iter().chain(&mut mount.layers).chain(seat)
}

impl Capture {
    fn change_paths(&mut self, change: impl Fn(&Path) -> String) {
        let hosts = self.mounts.iter_mut().map(|host| &mut host.mount);
        let sighted = self
            .sightings
            .iter_mut()
            .filter_map(|s| s.mount.as_deref_mut());
        let files = self
            .devices
            .iter_mut()
            .filter_map(|d| d.backing_file.as_mut());
        let swaps = self.swaps.iter_mut().map(|(path, _)| path);
        for path in hosts
            .chain(sighted)
            .flat_map(paths_of)
            .chain(files)
            .chain(swaps)
        {
            *path = change(path).into();
        }
    }

    /// JSON has no room for bytes that are not text, so they are spelled as a snapshot does.
    pub(super) fn spell_paths(&mut self) {
        self.change_paths(|path| text(path));
    }

    /// Leaves only drivers' and filesystems' types, the kernel's device names, and makes and models.
    pub fn redact(&mut self) {
        let redactor = Redactor::new(self);
        let name = |name: &mut String| redactor.name(name);
        self.redacted = true;
        self.change_paths(|path| {
            let mut path = text(path);
            name(&mut path);
            path
        });
        name(&mut self.boot_id);
        name(&mut self.system_uuid);
        let gap = self.journal.gap.as_mut().map(|gap| &mut gap.cause);
        let notes = [
            &mut self.problems,
            &mut self.warnings,
            &mut self.walk_problems,
        ];
        notes
            .into_iter()
            .flatten()
            .chain(gap)
            .for_each(|note| redactor.message(note));
        for device in &mut self.devices {
            let id = &mut device.identity;
            let ids = [
                &mut id.serial,
                &mut id.wwid,
                &mut id.target,
                &mut id.map_name,
                &mut id.map_uuid,
            ];
            ids.into_iter()
                .chain(&mut id.links)
                .chain(&mut device.btrfs_id)
                .for_each(name);
        }
        for host in &mut self.mounts {
            name(&mut host.metadata.volume_handle);
        }
        let sighted = self
            .sightings
            .iter_mut()
            .map(|sighting| &mut sighting.holder);
        let keepers = self.unexamined.iter_mut().map(|keeper| &mut keeper.0);
        sighted
            .chain(keepers)
            .for_each(|holder| redactor.holder(holder));
        for (volume, _) in &mut self.mount_stays {
            redactor.volume(volume);
        }
        for record in &mut self.journal.volumes {
            redactor.volume(&mut record.name);
            name(&mut record.staging);
            name(&mut record.source);
            record
                .trees
                .iter_mut()
                .for_each(|tree| name(&mut tree.path));
            let stacks = record.stacks.iter_mut().map(|stack| &mut stack.first);
            let trees = record.trees.iter_mut().map(|tree| &mut tree.first);
            stacks
                .chain(trees)
                .flatten()
                .flatten()
                .for_each(|first| name(&mut first.point));
        }
    }
}
