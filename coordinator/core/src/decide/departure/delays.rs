//! What delayed a deletion. The volumes show only the latest verdict, so the causes are kept apart.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DepartureStatus;
use crate::{
    decide::verdict::Reason,
    model::{Finding, Time, Volume},
};

/// A healthy unmount and detach pass through states that hold, but leave them sooner than this.
pub const PASSING: Duration = Duration::from_secs(5);
const MAX_CAUSES: usize = 32;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Delay {
    // Unmoor's hook held the Machine.
    #[default]
    Held,
    // With a hook, it would have.
    WouldHold,
    // The drain or volume wait of the Machine's own controller hung on a volume.
    Blocked,
}

crate::public_names!(Delay {
    Held => "Held",
    WouldHold => "WouldHold",
    Blocked => "Blocked",
});

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase", default)]
pub struct Cause {
    pub delay: Delay,
    pub reason: String,
    /// Its claim, PersistentVolume or handle. Empty if the cause is the machine as a whole.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub volume: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub driver: String,
    /// Who or what was in the way, in words that are the same on every node.
    pub culprit: String,
}

impl Cause {
    pub fn of_volume(delay: Delay, reason: Reason, volume: &Volume) -> Self {
        let (id, said) = (&volume.id, &volume.said);
        let culprit = match said.guest.finding {
            Finding::InUse if !said.guest.culprit.is_empty() => &said.guest.culprit,
            Finding::InUse => "an unnamed holder",
            _ if said.kubernetes.finding.sees_volume() => "an attachment in Kubernetes",
            _ if said.cloud.finding.sees_volume() => "an attachment in the cloud",
            Finding::Idle | Finding::Dead => "a device or mount left in the guest",
            _ => "a silent witness",
        };
        let mut names = [&id.claim, &id.persistent_volume, &id.handle].into_iter();
        Self {
            delay,
            reason: reason.to_string(),
            volume: names.find(|it| !it.is_empty()).cloned().unwrap_or_default(),
            driver: id.driver.clone(),
            culprit: culprit.to_owned(),
        }
    }

    pub fn is_data_at_risk(&self) -> bool {
        self.reason == Reason::DataAtRisk.to_string()
    }

    /// Deleting the VM would have done harm, however briefly it lasted.
    pub fn is_grave(&self) -> bool {
        self.is_data_at_risk() || self.reason == Reason::InUseInGuest.to_string()
    }
}

impl DepartureStatus {
    /// What keeps, or would keep, the Machine at the hook stage in the latest verdict. `reason` is
    /// blamed if no volume is.
    pub fn causes_at_hook(&self, delay: Delay, reason: Option<Reason>) -> Vec<Cause> {
        use Reason::{DataAtRisk, InUseInGuest, Leftovers, StillAttached};
        let causes: Vec<Cause> = (self.volumes.iter())
            .filter(|it| [DataAtRisk, InUseInGuest, StillAttached, Leftovers].contains(&it.reason))
            .map(|it| Cause::of_volume(delay, it.reason, &it.volume))
            .collect();
        let (reason, culprit) = match (self.waiting_for(), reason) {
            (Some(wait), _) => (wait, "the wait for reattachment"),
            (None, Some(reason)) if causes.is_empty() => (reason.to_string(), culprit_of(reason)),
            _ => return causes,
        };
        vec![Cause {
            delay,
            reason,
            culprit: culprit.into(),
            ..Cause::default()
        }]
    }

    /// Adds to the causes. Those of a hold's first moments stay only if they are grave or go on.
    pub fn note_causes(&mut self, current: Vec<Cause>, now: Time) {
        if self.outcome.is_none_or(|it| it.at == now) && self.held_for(now) < PASSING {
            (self.causes).retain(|it| it.delay != Delay::Held || it.is_grave());
        }
        for cause in current {
            if self.causes.len() < MAX_CAUSES && !self.causes.contains(&cause) {
                self.causes.push(cause);
            }
        }
        self.causes.sort();
    }

    /// Whether a blockage has had no Warning yet, and has outlasted the moments of a healthy unmount.
    pub fn may_warn_of_blockage(&self, now: Time) -> bool {
        self.blocked.is_some_and(|it| !it.warned)
            && self.running_for(self.clocks.blocked_since, now) >= PASSING
    }

    /// Ends a blockage, and keeps its length if it was worth a Warning.
    pub fn unblock(&mut self, now: Time) {
        self.blocked_seconds =
            (self.blocked_for(now)).map(|it| u32::try_from(it.as_secs()).unwrap_or(u32::MAX));
        (self.blocked, self.clocks.blocked_since) = (None, None);
    }

    fn held_for(&self, now: Time) -> Duration {
        match self.outcome {
            Some(outcome) => Duration::from_secs(outcome.held_seconds.into()),
            None => self.running_for(self.clocks.held_since, now),
        }
    }

    fn blocked_for(&self, now: Time) -> Option<Duration> {
        let earlier = (self.blocked_seconds).map(|it| Duration::from_secs(it.into()));
        let current = (self.blocked.filter(|it| it.warned))
            .map(|_| self.running_for(self.clocks.blocked_since, now));
        earlier.into_iter().chain(current).reduce(|a, b| a + b)
    }

    fn running_for(&self, since: Option<Time>, now: Time) -> Duration {
        let until = self.clocks.paused_since.unwrap_or(now);
        since.map(|since| until.since(since)).unwrap_or_default()
    }

    /// Each way in which the deletion was delayed, and for how long.
    pub fn delays(&self, now: Time) -> Vec<(Delay, Duration)> {
        let held = self.held_for(now);
        let is_grave = (self.causes.iter()).any(|it| it.delay == Delay::Held && it.is_grave());
        let was_held = self.hooked && (held >= PASSING || is_grave);
        let delays = [
            was_held.then_some((Delay::Held, held)),
            self.would_hold.map(|_| (Delay::WouldHold, held)),
            self.blocked_for(now).map(|it| (Delay::Blocked, it)),
        ];
        delays.into_iter().flatten().collect()
    }

    /// Never empty. Release 0.1.0 kept no causes, so its last verdict has to do.
    pub fn causes_of(&self, delay: Delay) -> Vec<Cause> {
        let mut causes = self.causes.clone();
        causes.retain(|it| it.delay == delay);
        if causes.is_empty() {
            causes = self.causes_at_hook(delay, self.reason);
        }
        if causes.is_empty() {
            causes.push(Cause {
                delay,
                culprit: UNRECORDED.into(),
                ..Cause::default()
            });
        }
        causes
    }
}

const UNRECORDED: &str = "not recorded";

fn culprit_of(reason: Reason) -> &'static str {
    match reason {
        Reason::DrainSkipped => "a skipped drain",
        Reason::NodeDown => "a node that was down",
        Reason::NotDrained => "a pod that came after the drain",
        Reason::CloudUnknown => "no answer from Kubernetes or the cloud",
        Reason::GuestUnknown => "no full answer from the agent",
        _ => UNRECORDED,
    }
}
