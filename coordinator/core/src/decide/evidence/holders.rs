//! A holder in words: who has the volume, and what to do about it.

use unmoor_proto::{
    text::printable,
    v1::{HoldKind, Holder},
};

use super::guest::INSPECT;
use crate::model::{Finding, Pod, Testimony};

/// The testimony for a volume in use. It names the first holder and counts the rest.
///
/// `plugin_missing` says that the volume's CSI driver is not registered with this node's kubelet.
pub fn in_use(holders: &[&Holder], pods: &[Pod], plugin_missing: bool) -> Testimony {
    let Some(holder) = holders.first() else {
        return Testimony::new(
            Finding::InUse,
            "still in use, and the agent names no holder",
        )
        .then(INSPECT);
    };
    let pod = pods.iter().find(|pod| pod.has_uid(&holder.pod_uid));
    let (mut detail, step) = describe(holder, pod, plugin_missing);
    if !holder.detail.is_empty() && holder.kind() != HoldKind::Kernel {
        detail = format!("{detail} ({})", printable(&holder.detail, 120));
    }
    detail = match holders.len() - 1 {
        0 => detail,
        1 => format!("{detail}, with 1 more holder"),
        more => format!("{detail}, with {more} more holders"),
    };
    Testimony {
        culprit: culprit(holder, pod),
        ..Testimony::new(Finding::InUse, detail).then(step)
    }
}

/// With no PID, path or device, and a DaemonSet's name in place of its pod's.
fn culprit(holder: &Holder, pod: Option<&Pod>) -> String {
    match (holder.kind(), pod) {
        (HoldKind::KubeletMount, _) => "kubelet's own mount".into(),
        (HoldKind::StackedDevice, _) => "a device built on the volume".into(),
        (HoldKind::Swap, _) => "swap".into(),
        (HoldKind::Kernel, _) => "the kernel".into(),
        (_, Some(pod)) => match &pod.daemon_set {
            Some(name) => format!("DaemonSet {}/{name}", pod.key.namespace),
            None => format!("pod {}", pod.name),
        },
        _ if holder.pid > 1 => format!("process {}", printable(&holder.process, 64)),
        _ => "a mount on the host".into(),
    }
}

fn describe(holder: &Holder, pod: Option<&Pod>, plugin_missing: bool) -> (String, String) {
    let path = printable(&holder.path, 200);
    let at = if path.is_empty() {
        String::new()
    } else {
        format!(" at {path}")
    };
    let by_process = |how: &str| match who(holder, pod) {
        Some((who, step)) => (format!("{how} {who}{at}"), step.to_owned()),
        None if holder.detail.is_empty() => (
            format!("{how} the host's own namespace{at}"),
            "unmount it on the node".to_owned(),
        ),
        None => (
            format!("{how} a mount namespace with no process{at}"),
            "unmount it there, or reboot the node".to_owned(),
        ),
    };
    match holder.kind() {
        HoldKind::KubeletMount => (
            match pod {
                Some(pod) => format!("still mounted by kubelet for pod {}", pod.name),
                None => format!("still mounted by kubelet{at}"),
            },
            match pod {
                _ if plugin_missing => "no CSI node plugin is running here: bring it back",
                Some(_) => "it is unmounted when that pod stops",
                None => "if this lasts, read the logs of kubelet and the CSI node plugin",
            }
            .to_owned(),
        ),
        HoldKind::Mount => by_process("still mounted in"),
        HoldKind::OpenFile => by_process("still held by a file open in"),
        HoldKind::Directory => by_process("still the working or root directory of"),
        HoldKind::MemoryMap => by_process("still held by a file mapped in"),
        HoldKind::OpenDevice => by_process("still open as a raw device in"),
        HoldKind::DeviceBind => by_process("still bound as a raw device in"),
        HoldKind::Overlay => by_process("still a layer of an overlay mounted in"),
        HoldKind::Unspecified => by_process("still held by"),
        HoldKind::StackedDevice => {
            let device = printable(&holder.device, 64);
            (
                format!("still claimed by {device}{at}"),
                format!("close or remove {device} on the node"),
            )
        }
        HoldKind::Swap => (
            format!("still used as swap{at}"),
            "run swapoff on the node".to_owned(),
        ),
        HoldKind::Kernel => (
            "still in use: the kernel still holds the filesystem, and no process explains it"
                .to_owned(),
            "an unmount may still be flushing; if this lasts, reboot the node".to_owned(),
        ),
    }
}

fn who(holder: &Holder, pod: Option<&Pod>) -> Option<(String, &'static str)> {
    let pid = holder.pid;
    let process = printable(&holder.process, 64);
    let ids = match pid {
        0 => String::new(),
        _ => format!(" (pid {pid})"),
    };
    if let Some(pod) = pod {
        return Some((format!("pod {}{ids}", pod.name), "restart that pod"));
    }
    if !holder.pod_uid.is_empty() {
        let uid = printable(&holder.pod_uid, 64);
        let who = format!("process {process}{ids} of the pod with UID {uid}");
        return Some((who, "stop that process"));
    }
    match pid {
        0 => None,
        1 => Some(("the host's own namespace".to_owned(), "let go of it there")),
        _ => Some((format!("process {process}{ids}"), "stop that process")),
    }
}
