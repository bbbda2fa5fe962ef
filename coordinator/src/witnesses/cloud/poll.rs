//! When to ask the cloud about one Machine, and how much of its answer to believe. No I/O.

use std::time::Duration;

use tokio::time::Instant;
use unmoor_core::model::{names::SCOPE_ANNOTATION, platform::CloudReading};

use super::witness::{Answer, Power, Unknown, Vm};

const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// "Not found" must be said twice, at least this far apart.
const NOT_FOUND_SETTLING: Duration = Duration::from_secs(1);

/// A digest of what the other witnesses said, and the generation of the credentials. A change in
/// either makes a look due at once.
type Trigger = Option<(u64, u64)>;

#[derive(Default)]
pub struct Poll {
    pub reading: CloudReading,
    pub next: Option<Instant>,
    trigger: Trigger,
    interval: Duration,
    /// When the present answer may be believed, if it is still given then.
    settles_at: Option<Instant>,
    /// The last answer differed from the one before.
    changed: bool,
}

impl Poll {
    pub fn is_due(&self, trigger: Trigger, now: Instant) -> bool {
        self.trigger != trigger || self.next.is_none_or(|next| next <= now)
    }

    /// Takes in the result of a look. `pinned` is the scope in which the VM was seen before.
    pub fn take(
        &mut self,
        result: Result<Answer, Unknown>,
        pinned: Option<&str>,
        settling: Duration,
        now: Instant,
    ) {
        let reading = match result.and_then(|answer| check_scope(answer, pinned)) {
            Err(unknown) => {
                self.settles_at = None;
                CloudReading::Unknown {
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
                    matches!(&self.reading, CloudReading::Seen { vm: old, .. } if *old == vm);
                let settles_at = (self.settles_at.filter(|_| as_before)).unwrap_or(now + settling);
                self.settles_at = Some(settles_at);
                CloudReading::Seen {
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

    /// Sets the next look: soon after a change, and at growing intervals while there is none.
    pub fn schedule(&mut self, trigger: Trigger, longest: Duration, now: Instant) {
        let news = self.changed || self.trigger != trigger;
        self.interval = if news {
            MIN_INTERVAL
        } else {
            (self.interval * 2).min(longest)
        };
        self.trigger = trigger;
        let settles_at = self.settles_at.filter(|at| *at > now);
        self.next = Some(settles_at.map_or(now + self.interval, |at| at.min(now + longest)));
    }
}

fn check_scope(mut answer: Answer, pinned: Option<&str>) -> Result<Answer, Unknown> {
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
    use crate::witnesses::cloud::witness::Disk;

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
