//! Silence does not erase evidence: what earlier testimony adds to the present one.

use crate::verdict::{Finding, Testimony, Volume, Witnesses};

/// What a Departure remembers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    pub volumes: Vec<Volume>,
    /// It was recorded at the hook stage, so it stands until its witness answers again.
    pub binding: bool,
    /// The boot that the guest's testimony is about.
    pub boot_id: String,
}

/// Lets each binding objection in `before` stand where its witness is now unknown.
pub fn let_stand(now: &mut Witnesses, before: &Witnesses, binding: bool) {
    for (now, before) in [
        (&mut now.guest, &before.guest),
        (&mut now.kubernetes, &before.kubernetes),
        (&mut now.cloud, &before.cloud),
    ] {
        // Cluster API can go back from the hook stage to the drain.
        let binds = binding || before.standing;
        if binds && now.finding == Finding::Unknown && before.finding.objects() {
            // What helps now is to get the witness back.
            let mut next_step = std::mem::take(&mut now.next_step);
            if next_step.is_empty() {
                next_step.clone_from(&before.next_step);
            }
            *now = Testimony {
                standing: true,
                next_step,
                ..before.clone()
            };
        }
    }
}

/// What is left of the guest's testimony after a reboot or power-off, which ends every use but
/// detaches nothing.
pub fn after_reboot(before: &Volume) -> Testimony {
    match before.said.guest.finding {
        Finding::InUse | Finding::Idle if before.attaches => Testimony::new(
            Finding::Idle,
            "not known to have left since the node last stopped",
        ),
        _ => Testimony::default(),
    }
}

/// Whether the last witness that could tell saw the volume attached. `before` is that answer
/// without the present testimony.
pub fn last_seen_attached(said: &Witnesses, before: bool) -> bool {
    use Finding::{Attached, Clear, Idle, InUse, Unconfirmed};
    match (
        said.cloud.finding,
        said.kubernetes.finding,
        said.guest.finding,
    ) {
        // The platform's own list overrules opinions about it.
        (Clear, _, _) => false,
        (Attached, _, _) | (_, Attached | Unconfirmed, _) | (_, _, InUse | Idle) => true,
        // A guest that cannot match a disk also says clear, so its word alone is not enough.
        (_, Clear, _) => false,
        _ => before,
    }
}
