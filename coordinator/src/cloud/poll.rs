//! When to ask the cloud about one Machine, and how much of its answer to believe. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::witness::{Answer, Power, Unknown, Vm};
use crate::names::SCOPE_ANNOTATION;

const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// "Not found" must be said twice, at least this far apart.
const NOT_FOUND_SETTLING: Duration = Duration::from_secs(1);

/// Where a Machine's VM was first seen, and as what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub scope: String,
    pub reference: String,
}

/// The cloud's word on one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    #[default]
    NotAsked,
    Unknown {
        cause: String,
        /// From the last answer, or empty if there was none.
        drivers: Vec<String>,
    },
    Seen {
        scope: String,
        drivers: Vec<String>,
        vm: Vm,
        /// What it lists is there either way. What it leaves out is gone only if this is set.
        settled: bool,
    },
}

impl Reading {
    pub fn pin(&self) -> Option<Pin> {
        match self {
            Self::Seen { scope, vm, .. } => Some(Pin {
                scope: scope.clone(),
                reference: vm.reference.clone(),
            }),
            _ => None,
        }
    }

    /// The power state, where it is proven.
    pub fn power(&self) -> Power {
        match self {
            Self::Seen {
                vm, settled: true, ..
            } => vm.power,
            _ => Power::On,
        }
    }

    pub fn drivers(&self) -> &[String] {
        match self {
            Self::NotAsked => &[],
            Self::Unknown { drivers, .. } | Self::Seen { drivers, .. } => drivers,
        }
    }
}

/// What the other witnesses said, and which credentials were in force.
type Occasion = Option<(u64, u64)>;

#[derive(Default)]
pub struct Poll {
    pub reading: Reading,
    pub next: Option<Instant>,
    occasion: Occasion,
    interval: Duration,
    /// When the present answer may be believed, if it is still given then.
    settles_at: Option<Instant>,
    /// The last look brought news.
    changed: bool,
}

impl Poll {
    pub fn is_due(&self, occasion: Occasion, now: Instant) -> bool {
        self.occasion != occasion || self.next.is_none_or(|next| next <= now)
    }

    /// Takes in the result of a look. `pinned` is the scope in which the VM was seen before.
    pub fn take(
        &mut self,
        result: Result<Answer, Unknown>,
        pinned: Option<&str>,
        settling: Duration,
        now: Instant,
    ) {
        let reading = match result.and_then(|answer| believe(answer, pinned)) {
            Err(unknown) => {
                self.settles_at = None;
                Reading::Unknown {
                    cause: unknown.cause,
                    drivers: self.reading.drivers().to_vec(),
                }
            }
            Ok(Answer { scope, drivers, vm }) => {
                let settling = match vm {
                    Some(_) => settling,
                    None => settling.max(NOT_FOUND_SETTLING),
                };
                let vm = vm.unwrap_or(Vm {
                    power: Power::Gone,
                    ..Vm::default()
                });
                let as_before =
                    matches!(&self.reading, Reading::Seen { vm: old, .. } if *old == vm);
                let settles_at = (self.settles_at.filter(|_| as_before)).unwrap_or(now + settling);
                self.settles_at = Some(settles_at);
                Reading::Seen {
                    scope,
                    drivers,
                    vm,
                    settled: now >= settles_at,
                }
            }
        };
        self.changed = self.reading != reading;
        self.reading = reading;
    }

    /// Sets the next look: soon after any news, and ever later while there is none.
    pub fn schedule(&mut self, occasion: Occasion, longest: Duration, now: Instant) {
        let news = self.changed || self.occasion != occasion;
        self.interval = if news {
            MIN_INTERVAL
        } else {
            (self.interval * 2).min(longest)
        };
        self.occasion = occasion;
        let settles_at = self.settles_at.filter(|at| *at > now);
        self.next = Some(settles_at.map_or(now + self.interval, |at| at.min(now + longest)));
    }
}

fn believe(mut answer: Answer, pinned: Option<&str>) -> Result<Answer, Unknown> {
    let scope = unmoor_proto::text::printable(&answer.scope, 200);
    match (pinned, &mut answer.vm) {
        (Some(pinned), _) if pinned != answer.scope => Err(Unknown::new(format!(
            "the credentials lead to {scope}, but the VM was seen in {}; correct them or, if the \
             VM has moved, remove the annotation {SCOPE_ANNOTATION}",
            unmoor_proto::text::printable(pinned, 200)
        ))),
        (None, None) => Err(Unknown::new(format!(
            "the VM is not in {scope}, and was never seen there"
        ))),
        (_, vm) => {
            if let Some(vm) = vm {
                vm.disks.sort_by(|a, b| a.handles.cmp(&b.handles));
            }
            Ok(answer)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::witness::Disk;

    const SECOND: Duration = Duration::from_secs(1);

    fn answer(scope: &str, disks: Option<usize>) -> Answer {
        Answer {
            scope: scope.into(),
            drivers: vec!["driver".into()],
            vm: disks.map(|count| Vm {
                power: Power::Off,
                disks: vec![Disk::default(); count],
                ..Vm::default()
            }),
        }
    }

    #[test]
    fn not_found_is_believed_only_twice_in_a_row_in_the_pinned_scope() {
        let start = Instant::now();
        for (pinned, expected) in [
            (None, Power::On),
            (Some("there"), Power::On),
            (Some("here"), Power::Gone),
        ] {
            let mut poll = Poll::default();
            poll.take(Ok(answer("here", None)), pinned, Duration::ZERO, start);
            assert_eq!(poll.reading.power(), Power::On);
            poll.take(
                Ok(answer("here", None)),
                pinned,
                Duration::ZERO,
                start + SECOND,
            );
            assert_eq!(poll.reading.power(), expected, "{pinned:?}");
        }
    }

    #[test]
    fn an_answer_settles_only_if_nothing_else_is_said_meanwhile() {
        let (mut poll, start) = (Poll::default(), Instant::now());
        let steps = [
            (0, Ok(answer("here", Some(0))), false),
            (4, Ok(answer("here", Some(1))), false),
            (5, Ok(answer("here", Some(0))), false),
            (9, Err(Unknown::new("throttled")), false),
            (10, Ok(answer("here", Some(0))), false),
            (14, Ok(answer("here", Some(0))), false),
            (15, Ok(answer("here", Some(0))), true),
        ];
        for (at, result, settled) in steps {
            poll.take(result, Some("here"), SECOND * 5, start + SECOND * at);
            assert_eq!(poll.reading.power() == Power::Off, settled, "at {at} s");
        }
    }

    #[test]
    fn a_vm_that_must_stay_missing_for_long_is_looked_for_meanwhile() {
        let (mut poll, start) = (Poll::default(), Instant::now());
        let (mut now, mut looks) = (start, 0);
        while poll.reading.power() != Power::Gone {
            now = poll.next.unwrap_or(now);
            poll.take(Ok(answer("here", None)), Some("here"), SECOND * 300, now);
            poll.schedule(None, SECOND * 30, now);
            looks += 1;
        }
        assert_eq!((now - start, looks), (SECOND * 300, 11));
    }

    #[test]
    fn looks_back_off_until_another_witness_changes() {
        let (mut poll, mut now) = (Poll::default(), Instant::now());
        let mut intervals = Vec::new();
        for _ in 0..6 {
            assert!(poll.is_due(Some((1, 1)), now));
            poll.take(Ok(answer("here", Some(1))), None, Duration::ZERO, now);
            poll.schedule(Some((1, 1)), SECOND * 30, now);
            assert!(!poll.is_due(Some((1, 1)), now));
            assert!(poll.is_due(Some((2, 1)), now) && poll.is_due(Some((1, 2)), now));
            intervals.push((poll.next.unwrap() - now).as_secs());
            now = poll.next.unwrap();
        }
        assert_eq!(intervals, [2, 4, 8, 16, 30, 30]);
    }
}
