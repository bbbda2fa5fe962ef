//! A snapshot's values in words.

use unmoor_proto::{
    text::printable,
    v1::{Disk, GuestVolume, HoldKind, Holder, Transport, UseState},
};

/// Text from the node, safe for a terminal.
pub fn safe(text: &str) -> String {
    printable(text, 1000)
}

pub fn kebab(constant: &str, prefix: &str) -> String {
    constant
        .trim_start_matches(prefix)
        .to_lowercase()
        .replace('_', "-")
}

pub fn state(state: UseState) -> &'static str {
    match state {
        UseState::InUse => "in-use",
        UseState::Idle => "idle",
        UseState::Dead => "dead",
        UseState::Unknown | UseState::Unspecified => "unknown",
    }
}

pub fn transport(transport: Transport) -> String {
    match transport {
        Transport::Unspecified => String::new(),
        known => kebab(known.as_str_name(), "TRANSPORT_"),
    }
}

pub fn volume(volume: &GuestVolume) -> String {
    let mut names = [&volume.persistent_volume, &volume.handle].into_iter();
    match names.find(|name| !name.is_empty()) {
        Some(name) => name.clone(),
        None => format!("a volume of {}", volume.driver),
    }
}

/// What a driver set up, and kubelet never mounted.
pub fn unclaimed(disk: &Disk) -> String {
    let identity = disk.identity.clone().unwrap_or_default();
    if disk.kind == "crypt" {
        format!("an open LUKS map ({})", identity.map_name)
    } else {
        let from = format!("{} {}", transport(disk.transport()), identity.target);
        format!("a network disk ({})", from.trim_end())
    }
}

pub fn holder(holder: &Holder) -> String {
    let Holder {
        path,
        device,
        detail,
        ..
    } = holder;
    let mut text = match holder.kind() {
        HoldKind::KubeletMount => return format!("mounted by kubelet at {path}"),
        HoldKind::StackedDevice => return format!("{device} ({detail}) is built on it"),
        HoldKind::Mount | HoldKind::Unspecified => format!("mounted at {path}"),
        HoldKind::OpenFile => format!("file {path} is open"),
        HoldKind::Directory => format!("{path} is a working or root directory"),
        HoldKind::MemoryMap => format!("file {path} is mapped"),
        HoldKind::OpenDevice => format!("device {path} is open"),
        HoldKind::DeviceBind => format!("device node is bound at {path}"),
        HoldKind::Swap => format!("swapped on at {path}"),
        HoldKind::Overlay => format!("a layer of the overlay at {path}"),
        HoldKind::Kernel => "the kernel still holds the filesystem".into(),
    };
    if holder.pid != 0 {
        let mut who = vec![format!("pid {}", holder.pid)];
        if !holder.pod_uid.is_empty() {
            who.push(format!("pod {}", holder.pod_uid));
        }
        if let Some(id) = holder.container_id.get(..12) {
            who.push(format!("container {id}"));
        }
        text = format!("{} ({}): {text}", holder.process, who.join(", "));
    }
    if detail.is_empty() {
        text
    } else {
        format!("{text}; {detail}")
    }
}

/// A size as `lsblk` prints it.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let unit = 1024_u128.pow(power);
    let tenths = (u128::from(bytes) * 10 + unit / 2) / unit;
    let suffix = ['B', 'K', 'M', 'G', 'T', 'P', 'E'][power as usize];
    match tenths % 10 {
        0 => format!("{}{suffix}", tenths / 10),
        tenth => format!("{}.{tenth}{suffix}", tenths / 10),
    }
}
