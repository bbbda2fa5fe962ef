//! A diagnosis in words: the answer, what each witness says, and what to do.

use unmoor_proto::{text::printable, v1::HoldKind};

use super::{Cause, Diagnosis, GuestReply, Place, VolumeView, diagnose::Symptom};
use crate::{
    decide::evidence::presence::{Culprit, Use},
    model::{ClaimingPod, Finding, Key, Testimony, VolumeId, Witnesses, text::first_few},
};

/// What is so, what to do about it, and the command for that if there is one.
struct Advice(String, String, String);

pub fn tell(view: &VolumeView, symptom: &Symptom<'_>) -> Diagnosis {
    let (place, cause) = (symptom.place, symptom.cause);
    let waiting: Vec<_> = view.kept_waiting(place).collect();
    let is_arrival = symptom.is_arrival;
    let next_node = match (symptom.other, waiting.first()) {
        (Some(other), _) => &*other.name,
        (None, Some(pod)) if !is_arrival && cause != Cause::Healthy => &*pod.node,
        _ => "",
    };
    let (subject, node) = (subject(&view.volume), &place.name);
    let is_stale = cause <= Cause::Leaked && !place.is_heard();
    let witnessed = !is_stale && (symptom.other).is_none_or(|it| it.is_attached() || it.is_heard());
    let (opening, there) = match cause {
        Cause::MountedTwice if !witnessed => (
            format!("{subject} may be on two nodes"),
            format!("on {node}"),
        ),
        Cause::MountedTwice => (format!("{subject} is on two nodes"), format!("on {node}")),
        Cause::DetachedWhileMounted => (format!("{subject} was cut off"), format!("on {node}")),
        Cause::ClaimUnbound => (format!("{subject} has no volume"), String::new()),
        Cause::Unscheduled => (format!("{subject} is not in use yet"), String::new()),
        Cause::Healthy => (format!("Nothing is wrong with {subject}"), String::new()),
        _ if is_arrival => (format!("{subject} is not ready on {node}"), "there".into()),
        _ if !next_node.is_empty() => (
            format!("{subject} cannot move to {next_node}"),
            format!("on {node}"),
        ),
        _ => (format!("{subject} has not left {node}"), "there".into()),
    };
    let Advice(fact, next_step, command) = match cause {
        Cause::MountedTwice => twice(view, symptom, &there),
        Cause::DetachedWhileMounted => cut_off(view, place, &there),
        Cause::Leaked => held(place, &there),
        Cause::OrphanedAttachment | Cause::DetachFailing | Cause::Detaching => {
            detach(view, symptom)
        }
        Cause::PodTerminating | Cause::NotUnmounted if is_busy(place) => {
            let Advice(fact, step, command) = held(place, &there);
            Advice(
                format!("{fact}, so kubelet cannot unmount it"),
                step,
                command,
            )
        }
        Cause::Healthy => Advice(whereabouts(view), String::new(), String::new()),
        _ => other(view, symptom, &there),
    };
    let concerned = |pod: &&ClaimingPod| match cause {
        Cause::MountedTwice => pod.node == *node || pod.node == next_node,
        Cause::DetachedWhileMounted => pod.node == *node || pod.is_waiting(),
        _ => (pod.is_waiting() && pod.node == *node) || waiting.contains(pod),
    };
    let caveat = match cause {
        Cause::Leaked | Cause::DetachedWhileMounted if is_stale => ", as last heard",
        _ => "",
    };
    Diagnosis {
        volume: view.volume.clone(),
        cause,
        reason: symptom.reason,
        node: node.clone(),
        next_node: next_node.into(),
        pods: view.pods.iter().filter(concerned).cloned().collect(),
        summary: format!("{opening}: {fact}{caveat}"),
        said: Witnesses {
            guest: guest(place),
            kubernetes: kubernetes(view, place),
            cloud: Testimony::new(
                Finding::NotAsked,
                "not asked: only a coordinator asks it, and only for `why`",
            ),
        },
        next_step,
        command,
        began: symptom.began,
        witnessed,
    }
}

fn is_busy(place: &Place) -> bool {
    place.is_heard() && place.presence.iter().any(|it| it.culprit.is_some())
}

fn subject(id: &VolumeId) -> String {
    match (&*id.claim, &*id.persistent_volume) {
        ("", "") => format!("Volume {}", printable(&id.handle, 100)),
        ("", name) => format!("PV {}", printable(name, 253)),
        (claim, _) => claim.into(),
    }
}

fn twice(view: &VolumeView, symptom: &Symptom<'_>, there: &str) -> Advice {
    let (place, other) = (symptom.place, symptom.other.unwrap_or(symptom.place));
    let (node, second) = (&place.name, &other.name);
    if !place.is_heard() {
        return Advice(
            format!("it is on {second}, and was in use {there} when that node was last heard"),
            format!("make sure that {node} has unmounted it, or is powered off"),
            String::new(),
        );
    }
    let Advice(fact, step, command) = match view.pods_at(place).next() {
        Some(pod) if place.state() == Some(Use::Published) => Advice(
            format!("it is mounted {there} for pod {}", pod.key),
            "stop that pod".into(),
            on_pod("delete", &pod.key),
        ),
        _ => held(place, there),
    };
    if other.has_live_disk() {
        // Even an unmount writes, and from a stale view of the filesystem.
        let step = format!(
            "stop what uses it on {second} first, and take a snapshot if you can; then power {node} \
             off, since it writes stale data as it unmounts, and check the filesystem"
        );
        let fact = format!("{fact}, and is in use on {second}");
        return Advice(fact, step, String::new());
    }
    let fact = format!("{fact}, and is attached to {second}");
    let is_stray = view.pods_at(other).next().is_none() && view.pods_at(place).next().is_some();
    match other.attachment.as_ref().filter(|_| is_stray) {
        Some(stray) => Advice(
            fact,
            format!("no pod wants it on {second}, so have it detached there"),
            delete_attachment(&stray.name),
        ),
        None => Advice(fact, format!("before {second} mounts it, {step}"), command),
    }
}

fn cut_off(view: &VolumeView, place: &Place, there: &str) -> Advice {
    let fact = format!("its disk left or failed while it was mounted {there}");
    let lost = "writes may have been lost, so check its filesystem";
    match view.pods_at(place).next() {
        Some(pod) => Advice(
            fact,
            format!("{lost}, and restart pod {}", pod.key),
            on_pod("delete", &pod.key),
        ),
        None => Advice(
            fact,
            format!("{lost}, and end what still mounts it on {}", place.name),
            String::new(),
        ),
    }
}

fn held(place: &Place, there: &str) -> Advice {
    let node = &place.name;
    let presence = place.presence.as_deref();
    let usual = presence.map_or("", |it| &it.said.next_step);
    let usual = format!("on {node}, {usual}");
    let Some(Culprit { holder, pod }) = presence.and_then(|it| it.culprit.as_deref()) else {
        return Advice(format!("it is still in use {there}"), usual, String::new());
    };
    let (pid, is_mount) = (holder.pid, holder.kind() == HoldKind::Mount);
    let how = match holder.kind() {
        HoldKind::Mount => "mounted",
        HoldKind::OpenFile | HoldKind::OpenDevice | HoldKind::MemoryMap => "open",
        _ => "in use",
    };
    let by = |who: String| format!("it is still {how} {there} by {who}");
    let (process, path) = (printable(&holder.process, 64), printable(&holder.path, 200));
    match (pod, holder.kind()) {
        (Some(pod), _) => Advice(
            by(format!("pod {pod} (pid {pid})")),
            "restart that pod".into(),
            on_pod("delete", pod),
        ),
        _ if pid > 1 => Advice(
            by(format!("process {process} (pid {pid})")),
            format!("stop that process, on {node}"),
            format!("kill {pid}"),
        ),
        // A path that had to be changed to be shown is not one to paste.
        _ if is_mount && holder.detail.is_empty() && path == holder.path => Advice(
            by(format!("the host, at {path}")),
            format!("unmount it, on {node}"),
            format!("umount -- '{}'", path.replace('\'', r"'\''")),
        ),
        (_, HoldKind::StackedDevice) => {
            let device = printable(&holder.device, 64);
            Advice(by(format!("device {device}")), usual, String::new())
        }
        _ => Advice(
            by("the kernel, and no process".into()),
            usual,
            String::new(),
        ),
    }
}

fn detach(view: &VolumeView, symptom: &Symptom<'_>) -> Advice {
    let attachment = symptom.place.attachment.clone().unwrap_or_default();
    let (name, node) = (&attachment.name, &symptom.place.name);
    let driver = printable(&view.volume.driver, 100);
    let orphan = format!("it is still attached to {node}, a Node that has gone");
    let describe = describe_attachment(name);
    let progress = match &attachment.detach_error {
        Some(error) => format!("fails: \"{}\"", printable(error, 300)),
        None => "has not finished".into(),
    };
    match (symptom.cause, &attachment.detach_error) {
        (Cause::OrphanedAttachment, _) if attachment.deleting && !symptom.is_overdue => Advice(
            format!("{orphan}, and its detach {progress}"),
            format!("give the attacher of {driver} time, and fix what it reports"),
            describe,
        ),
        (Cause::OrphanedAttachment, _) if attachment.deleting => Advice(
            format!("{orphan}, and its detach {progress}"),
            "once the platform shows the disk as detached, remove the attacher's finalizer".into(),
            format!(
                "kubectl patch volumeattachment {name} --type=merge \
                 -p '{{\"metadata\":{{\"finalizers\":null}}}}'"
            ),
        ),
        (Cause::OrphanedAttachment, _) => Advice(
            orphan,
            "once that machine is off or gone, have the volume detached".into(),
            delete_attachment(name),
        ),
        (_, Some(_)) => Advice(
            format!("its detach from {node} {progress}"),
            format!("fix what {driver} reports, and its attacher tries again"),
            describe,
        ),
        _ => Advice(
            format!("its detach from {node} was asked for, and has not finished"),
            format!("if this lasts, check that the attacher of {driver} has a running pod"),
            describe,
        ),
    }
}

fn other(view: &VolumeView, symptom: &Symptom<'_>, there: &str) -> Advice {
    let (place, node) = (symptom.place, &symptom.place.name);
    let pod = symptom.pod.cloned().unwrap_or_default();
    let attachment = place.attachment.clone().unwrap_or_default();
    let driver = printable(&view.volume.driver, 100);
    let advice = |fact: String, step: &str, command: String| Advice(fact, step.into(), command);
    let describe_pod = on_pod("describe", &pod.key);
    match symptom.cause {
        Cause::NodeDown => advice(
            format!("kubelet {there} has stopped reporting, so nothing is mounted or unmounted"),
            "bring the node back or, only once it is powered off, mark it out of service",
            format!(
                "kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
            ),
        ),
        Cause::NodePluginMissing => advice(
            format!("the node plugin of {driver} is not running {there}"),
            "bring its pod back, and check that it tolerates the Node's taints",
            format!("kubectl get pods -A --field-selector spec.nodeName={node}"),
        ),
        Cause::RollingUpdate => {
            let (name, namespace) = (pod.deployment.unwrap_or_default().0, &pod.key.namespace);
            advice(
                format!(
                    "a rolling update of Deployment {namespace}/{name} keeps the old pod {} {there} \
                     until the new one is ready, and only one node can have the volume",
                    pod.key.name
                ),
                "have the Deployment stop the old pod first",
                format!(
                    "kubectl -n {namespace} patch deployment {name} \
                     -p '{{\"spec\":{{\"strategy\":{{\"type\":\"Recreate\",\"rollingUpdate\":null}}}}}}'"
                ),
            )
        }
        Cause::InUseElsewhere => advice(
            format!(
                "pod {} uses it {there}, and it has a single writer",
                pod.key
            ),
            "stop one of the pods, or give each a claim of its own",
            describe_pod,
        ),
        Cause::PodTerminating => advice(
            format!("pod {} is still terminating {there}", pod.key),
            &format!(
                "its grace period is up at {}; after that, look at its finalizers and kubelet's log",
                pod.stop_by.unwrap_or_default()
            ),
            describe_pod,
        ),
        Cause::NotUnmounted => advice(
            format!("no pod uses it {there}, but kubelet has not reported it unmounted"),
            &format!("if this lasts, read the logs of kubelet and the CSI node plugin on {node}"),
            String::new(),
        ),
        Cause::DetachNotRequested => {
            let fact = format!("no pod uses it {there}, and nobody has asked for its detach");
            if place.is_heard() {
                let step = "the guest has let go of it, so if this lasts, have it detached";
                advice(fact, step, delete_attachment(&attachment.name))
            } else {
                let step = "if this lasts, make sure that the node has unmounted it, and only \
                            then delete its VolumeAttachment";
                advice(fact, step, String::new())
            }
        }
        Cause::AttachFailing => {
            let error = attachment.attach_error.as_deref().unwrap_or_default();
            advice(
                format!("its attach fails: \"{}\"", printable(error, 300)),
                &format!("fix what {driver} reports, and its attacher tries again"),
                describe_attachment(&attachment.name),
            )
        }
        Cause::Attaching => advice(
            "it has not been attached yet".into(),
            &format!("if this lasts, check that the attacher of {driver} has a running pod"),
            describe_pod,
        ),
        Cause::NotMounted => advice(
            "kubelet has not mounted it yet".into(),
            "if this lasts, read the pod's Events",
            describe_pod,
        ),
        Cause::Unscheduled => advice(
            format!("pod {} has no Node", pod.key),
            "read the pod's Events",
            describe_pod,
        ),
        _ => {
            let (namespace, name) = view.volume.claim.split_once('/').unwrap_or_default();
            advice(
                "the claim is not bound, or does not exist".into(),
                "read the claim's Events",
                format!("kubectl -n {namespace} describe pvc {name}"),
            )
        }
    }
}

fn whereabouts(view: &VolumeView) -> String {
    let names = |test: fn(&Place) -> bool| -> Vec<String> {
        let places = view.places.iter().filter(|it| test(it));
        places.map(|it| it.name.clone()).collect()
    };
    let mounted = names(|it| it.state().is_some_and(Use::is_live));
    let attached = names(Place::is_attached);
    match (mounted.is_empty(), attached.is_empty()) {
        (false, _) => format!("it is in use on {}", first_few(&mounted, 3)),
        (true, false) => format!("it is attached to {}", first_few(&attached, 3)),
        (true, true) => "no node that was asked has it".into(),
    }
}

fn guest(place: &Place) -> Testimony {
    let node = &place.name;
    let seen = place.presence.as_ref().map(|presence| {
        let devices = match presence.devices.join(", ") {
            devices if devices.is_empty() => devices,
            devices => format!(" ({devices})"),
        };
        let detail = format!("on {node}{devices}, {}", presence.said.detail);
        Testimony::new(presence.said.finding, detail)
    });
    match (seen, &place.reply) {
        _ if node.is_empty() => Testimony::new(Finding::NotAsked, "no node is known to have it"),
        (Some(seen), GuestReply::Current) => seen,
        (Some(seen), _) => Testimony {
            standing: true,
            ..seen
        },
        (None, GuestReply::Current) => Testimony::new(Finding::Clear, format!("not on {node}")),
        (None, GuestReply::Silent(cause)) => Testimony::unknown(format!("on {node}, {cause}")),
        (None, GuestReply::Outdated) => {
            Testimony::new(Finding::NotAsked, format!("{node} was not asked"))
        }
    }
}

fn kubernetes(view: &VolumeView, place: &Place) -> Testimony {
    let attachments = (view.places.iter()).filter_map(|it| it.attachment.as_ref());
    let mut told: Vec<_> = (attachments.take(4))
        .map(|it| {
            let state = match (&it.detach_error, it.deleting, it.attached) {
                (Some(error), true, _) => {
                    format!("fails to detach (\"{}\") from", printable(error, 200))
                }
                (_, true, _) => "is being detached from".into(),
                (_, false, true) => "is attached to".into(),
                (_, false, false) => "is not yet attached to".into(),
            };
            format!("VolumeAttachment {} {state} {}", it.name, it.node)
        })
        .collect();
    let is_listed = place.kubelet_lists(&view.volume);
    let none = match &*place.name {
        _ if view.volume.driver.is_empty() => "it has no VolumeAttachment".into(),
        _ if !view.attaches => "its driver has no VolumeAttachments".into(),
        "" => "it has no VolumeAttachment".into(),
        node => format!("no VolumeAttachment names {node}"),
    };
    if place.attachment.is_none() {
        told.insert(0, none);
    }
    told.extend(is_listed.then(|| format!("kubelet on {} lists it as in use", place.name)));
    let finding = if is_listed || place.attachment.is_some() {
        Finding::Attached
    } else {
        Finding::Clear
    };
    Testimony::new(finding, told.join("; "))
}

fn on_pod(verb: &str, pod: &Key) -> String {
    format!("kubectl -n {} {verb} pod {}", pod.namespace, pod.name)
}

fn describe_attachment(name: &str) -> String {
    format!("kubectl describe volumeattachment {name}")
}

fn delete_attachment(name: &str) -> String {
    format!("kubectl delete volumeattachment {name}")
}
