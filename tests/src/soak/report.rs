//! What a soak found, and whether it proved anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    Plan,
    oracle::stuck,
    plan::{Setup, Twist},
};
use crate::{faults::Fault, world::Verdict};

/// From this many deletions on, every outcome and every kind must occur.
const LONG_RUN: usize = 500;
/// Short faults in a row can pass for an outage, so a run may have one such case, and one more
/// for this many deletions.
const RARE: usize = 100;
pub const HOLDS: [&str; 3] = ["DataAtRisk", "InUseInGuest", "StillAttached"];
const RELEASES: [&str; 6] = [
    "Detached",
    "NodeDown",
    "NotDrained",
    "Leftovers",
    "CloudUnknown",
    "GuestUnknown",
];
const RELEASES_OF_MACHINES: [&str; 3] = ["TimedOut", "ClusterDeleting", "NoNode"];

/// Trouble that a plan or the weather can only prepare. It counts once it has come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LostJournal,
    VolumeDeleted,
    Reboot,
    CloudLost,
    OwnMountOfDisk,
    OwnMountOfShare,
    DeviceStays,
    DeadMount,
    CloudAnswered,
    CloudLagged,
    CloudErred,
    StuckVolumeFound,
    AgentBlackout,
    CloudBlackout,
    HeldThroughBlackout,
    NodeDeleted,
    ClusterSwapped,
    DeathBeforeHook,
    LatePod,
    Paused,
    ClusterDeleted,
    Observed,
    WorkloadBlackout,
    Handover,
    TwoLeaders,
    LeaseRanOut,
    /// Nobody plans this. Cluster API moved the start of a wait to a later second.
    StartTimeRewritten,
}

impl Kind {
    const ANYWHERE: [Self; 15] = [
        Self::LostJournal,
        Self::VolumeDeleted,
        Self::Reboot,
        Self::CloudLost,
        Self::OwnMountOfDisk,
        Self::OwnMountOfShare,
        Self::DeviceStays,
        Self::DeadMount,
        Self::CloudAnswered,
        Self::CloudLagged,
        Self::CloudErred,
        Self::StuckVolumeFound,
        Self::AgentBlackout,
        Self::CloudBlackout,
        Self::HeldThroughBlackout,
    ];
    const WITH_MACHINES: [Self; 8] = [
        Self::NodeDeleted,
        Self::ClusterSwapped,
        Self::DeathBeforeHook,
        Self::LatePod,
        Self::Paused,
        Self::ClusterDeleted,
        Self::Observed,
        Self::WorkloadBlackout,
    ];
    const WITH_A_STANDBY: [Self; 3] = [Self::Handover, Self::TwoLeaders, Self::LeaseRanOut];

    /// Those that a long run must meet.
    pub(super) fn of(setup: Setup) -> Vec<Self> {
        let mut kinds = Self::ANYWHERE.to_vec();
        if setup != Setup::NoMachines {
            kinds.extend(Self::WITH_MACHINES);
        }
        if setup != Setup::Dial {
            kinds.extend(Self::WITH_A_STANDBY);
        }
        kinds
    }
}

impl From<Twist> for Kind {
    fn from(twist: Twist) -> Self {
        match twist {
            Twist::LostJournal => Self::LostJournal,
            Twist::NodeDeleted { .. } => Self::NodeDeleted,
            Twist::VolumeDeleted => Self::VolumeDeleted,
            Twist::ClusterSwapped { .. } => Self::ClusterSwapped,
            Twist::DeathBeforeHook => Self::DeathBeforeHook,
            Twist::Reboot => Self::Reboot,
            Twist::LatePod => Self::LatePod,
            Twist::CloudLost { .. } => Self::CloudLost,
        }
    }
}

/// How one deletion went.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    /// The Machine's.
    pub uid: String,
    pub played: BTreeSet<Kind>,
    /// The reason of a lasting hold that the truth bore out, and that was then mended.
    pub held_as: Option<String>,
    pub released_as: Option<Verdict>,
    /// In observe mode, the reason for which Unmoor said that it would have held it.
    pub would_hold: Option<String>,
    /// How its volumes were really stuck.
    pub stuck: stuck::Record,
    /// The reasons of the Events that the watch for stuck volumes posted on its claims.
    pub reported_as: BTreeSet<String>,
    /// Whether the oracle found these witnesses' words in its condition.
    pub quoted_guest: bool,
    pub quoted_kubernetes: bool,
    /// It ended on a witness's silence that only a run of short faults could explain.
    pub unexplained: Option<String>,
    pub wrong: Option<String>,
    pub wedged: Option<String>,
    /// Its Departure or an Event is missing, or says what was not so.
    pub misrecorded: Option<String>,
    /// The rig could not play it to the end.
    pub aborted: Option<String>,
}

pub struct DeletionResult {
    pub name: String,
    pub plan: Plan,
    pub finding: Finding,
}

pub struct Report {
    pub setup: Setup,
    pub cases: Vec<DeletionResult>,
    pub faults: BTreeMap<Fault, usize>,
    pub elapsed: Duration,
}

type Complaint = fn(&Finding) -> Option<&String>;

const COMPLAINTS: [(&str, Complaint); 4] = [
    ("wrong releases", |finding| finding.wrong.as_ref()),
    ("wedged Machines", |finding| finding.wedged.as_ref()),
    ("wrong records", |finding| finding.misrecorded.as_ref()),
    ("rig failures", |finding| finding.aborted.as_ref()),
];

impl DeletionResult {
    /// What is wrong with it, with its plan, if anything is.
    pub fn complaints(&self) -> impl Iterator<Item = String> {
        COMPLAINTS.into_iter().filter_map(|(kind, complaint)| {
            let complaint = complaint(&self.finding)?;
            Some(format!(
                "{} ({kind}): {complaint}\n  {:?}",
                self.name, self.plan
            ))
        })
    }
}

impl Report {
    fn tally<'a, Keys: IntoIterator<Item = &'a String>>(
        &'a self,
        key: impl Fn(&'a Finding) -> Keys,
    ) -> BTreeMap<&'a str, usize> {
        let mut counts = BTreeMap::new();
        for key in self.cases.iter().flat_map(|case| key(&case.finding)) {
            *counts.entry(key.as_str()).or_default() += 1;
        }
        counts
    }

    fn holds(&self) -> BTreeMap<&str, usize> {
        self.tally(|finding| finding.held_as.as_ref())
    }

    fn releases(&self) -> BTreeMap<&str, usize> {
        self.tally(|finding| finding.released_as.as_ref().map(|verdict| &verdict.reason))
    }

    /// In how many deletions a kind came about.
    pub fn played(&self, kind: Kind) -> usize {
        (self
            .cases
            .iter()
            .filter(|case| case.finding.played.contains(&kind)))
        .count()
    }

    fn unexplained(&self) -> Vec<String> {
        let describe = |case: &DeletionResult| {
            let how = case.finding.unexplained.as_ref()?;
            Some(format!("{} was {how}\n  {:?}", case.name, case.plan))
        };
        self.cases.iter().filter_map(describe).collect()
    }

    /// Fails if anything went wrong.
    pub fn check_findings(&self) -> Result<()> {
        let complaints: Vec<_> = self
            .cases
            .iter()
            .flat_map(DeletionResult::complaints)
            .collect();
        ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
        let unexplained = self.unexplained();
        ensure!(
            unexplained.len() <= 1 + self.cases.len() / RARE,
            "too many silences have no cause:\n{}",
            unexplained.join("\n")
        );
        Ok(())
    }

    /// The same, and fails if the run was too tame to have shown it.
    pub fn check(&self) -> Result<()> {
        self.check_findings()?;
        let (holds, releases) = (self.holds(), self.releases());
        let mut missing: Vec<_> = (self.faults.iter().filter(|(_, count)| **count == 0))
            .map(|(fault, _)| format!("{fault:?} fault"))
            .collect();
        let mut expect = |seen: bool, what: String| missing.extend((!seen).then_some(what));
        expect(!holds.is_empty(), "hold".into());
        expect(releases.contains_key("Detached"), "True release".into());
        let others = releases.keys().any(|reason| *reason != "Detached");
        expect(others, "release short of True".into());
        if self.cases.len() >= LONG_RUN {
            for reason in HOLDS {
                expect(holds.contains_key(reason), format!("{reason} hold"));
            }
            let more = RELEASES_OF_MACHINES
                .into_iter()
                .filter(|_| self.setup != Setup::NoMachines);
            for reason in RELEASES.into_iter().chain(more) {
                expect(releases.contains_key(reason), format!("{reason} release"));
            }
            for kind in Kind::of(self.setup) {
                expect(self.played(kind) > 0, format!("{kind:?}"));
            }
            // The oracle knows these by their wording, and would be lenient if that changed.
            let any = |test: fn(&Finding) -> bool| self.cases.iter().any(|it| test(&it.finding));
            expect(any(|it| it.quoted_guest), "word of the guest".into());
            expect(any(|it| it.quoted_kubernetes), "word of Kubernetes".into());
        }
        ensure!(
            missing.is_empty(),
            "the run proves too little: it had no {}",
            missing.join(", no ")
        );
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let volumes: usize = self.cases.iter().map(|case| case.plan.volumes.len()).sum();
        let (deletions, seconds) = (self.cases.len(), self.elapsed.as_secs());
        writeln!(
            f,
            "{deletions} deletions with {volumes} volumes in {seconds} s, set up as {:?}",
            self.setup
        )?;
        for (title, counts) in [
            ("Released as", self.releases()),
            ("Held first, until mended, as", self.holds()),
            (
                "Observed, and would have been held as",
                self.tally(|it| &it.would_hold),
            ),
            (
                "Had a volume reported as stuck",
                self.tally(|it| &it.reported_as),
            ),
        ] {
            writeln!(f, "\n{title}")?;
            for (reason, count) in counts {
                writeln!(f, "{count:>7}  {reason}")?;
            }
        }
        writeln!(f, "\nDeletions that met")?;
        for kind in Kind::of(self.setup)
            .into_iter()
            .chain([Kind::StartTimeRewritten])
        {
            writeln!(f, "{:>7}  {kind:?}", self.played(kind))?;
        }
        writeln!(f, "\nFaults")?;
        for (fault, count) in &self.faults {
            writeln!(f, "{count:>7}  {fault:?}")?;
        }
        let unexplained = self.unexplained();
        writeln!(f, "\nSilences that only short faults explain")?;
        writeln!(f, "{:>7}  deletions", unexplained.len())?;
        unexplained.iter().try_for_each(|it| writeln!(f, "{it}"))?;
        writeln!(f, "\nFindings")?;
        for (kind, complaint) in COMPLAINTS {
            let count: usize = self.tally(complaint).values().sum();
            writeln!(f, "{count:>7}  {kind}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(outcomes: &[(Option<&str>, &str)], strikes: usize) -> Report {
        let case = |&(held, released): &(Option<&str>, &str)| DeletionResult {
            name: "m".into(),
            plan: Plan::default(),
            finding: Finding {
                held_as: held.map(Into::into),
                released_as: Some(Verdict {
                    reason: released.into(),
                    ..Verdict::default()
                }),
                ..Finding::default()
            },
        };
        Report {
            setup: Setup::Shipped,
            cases: outcomes.iter().map(case).collect(),
            faults: Fault::ALL.map(|fault| (fault, strikes)).into(),
            elapsed: Duration::ZERO,
        }
    }

    #[test]
    fn a_run_that_was_too_tame_fails() {
        let mixed = [(Some("InUseInGuest"), "Detached"), (None, "Leftovers")];
        assert!(report(&mixed, 1).check().is_ok());
        for (tame, lack) in [
            (report(&mixed, 0), "no Crash fault"),
            (report(&mixed[..1], 1), "no release short of True"),
            (report(&mixed[1..], 1), "no hold, no True release"),
            (report(&mixed.repeat(LONG_RUN), 1), "no DataAtRisk hold"),
            (report(&mixed.repeat(LONG_RUN), 1), "no LostJournal"),
            (report(&mixed.repeat(LONG_RUN), 1), "no word of the guest"),
        ] {
            let error = tame.check().unwrap_err().to_string();
            assert!(error.contains(lack), "{error}");
        }
    }

    #[test]
    fn silences_with_no_cause_must_be_rare() {
        let mut run = report(&[(None, "GuestUnknown"); RARE], 1);
        let passes = [0, 1, 2].map(|index| {
            run.cases[index].finding.unexplained = Some("released".into());
            run.check_findings().is_ok()
        });
        assert_eq!(passes, [true, true, false]);
    }
}
