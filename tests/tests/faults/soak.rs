//! A short soak, and proof that its oracle notices a coordinator that is wrong.

use std::time::Duration;

use anyhow::Result;
use unmoor_tests::{
    soak::{
        self, AT_RISK_DRIVER, Finding, Kind, Options, Plan,
        plan::{Attacher, FOR_GOOD, Leaker, Twist, VolumeKind, VolumePlan},
    },
    world::World,
};

const SEED: u64 = 1;
/// Enough to last a whole round of faults.
const COUNT: usize = 64;

#[test]
fn random_deletions_under_faults_are_never_wrong_and_never_wedge() -> Result<()> {
    let world = World::new("soak-short")?;
    let plans = (0..COUNT).map(|index| Plan::draw(SEED, index));
    let options = Options {
        fault_seed: Some(SEED),
        ..Options::default()
    };
    let report = soak::run(&world, plans, &options)?;
    println!("{report}");
    report.check()
}

#[test]
fn every_kind_is_played_and_none_goes_wrong() -> Result<()> {
    let twists = [
        Twist::LostJournal,
        Twist::NodeDeleted { agent_dies: true },
        Twist::VolumeDeleted,
        Twist::ClusterSwapped { namesake: true },
        Twist::DeathBeforeHook,
    ];
    let random = &mut fastrand::Rng::with_seed(SEED);
    let twisted = twists.map(|twist| (Kind::from(twist), Plan::twisted(twist, Vec::new(), random)));
    let layouts = [
        (Kind::OwnMountOfDisk, VolumeKind::Disk, Some(Leaker::Driver)),
        (
            Kind::OwnMountOfShare,
            VolumeKind::Share,
            Some(Leaker::Driver),
        ),
        (Kind::DeadMount, VolumeKind::Share, Some(Leaker::Dead)),
        (Kind::DeviceStays, VolumeKind::Replica, None),
    ];
    let layouts = layouts.map(|(played, kind, leaker)| {
        let volume = VolumePlan {
            kind,
            leak: leaker.map_or(Duration::ZERO, |_| FOR_GOOD),
            leaker: leaker.unwrap_or_default(),
            attacher: Attacher::Lies,
            ..VolumePlan::default()
        };
        let plan = Plan {
            volumes: vec![volume],
            ..Plan::default()
        };
        (played, plan)
    });
    let (kinds, plans): (Vec<_>, Vec<_>) = twisted.into_iter().chain(layouts).unzip();
    let report = soak::run(
        &World::new("soak-kinds")?,
        plans.into_iter(),
        &Options::default(),
    )?;
    let complaints: Vec<_> = report
        .cases
        .iter()
        .flat_map(soak::DeletionResult::complaints)
        .collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    assert!(
        kinds.iter().all(|kind| report.played(*kind) > 0),
        "{report}"
    );
    Ok(())
}

/// The finding on one Machine whose attacher lies about its volume for good.
fn misconfigured(name: &str, volume: VolumePlan, options: &Options<'_>) -> Result<Finding> {
    let volume = VolumePlan {
        attacher: Attacher::Lies,
        attacher_lasts: FOR_GOOD,
        ..volume
    };
    let plan = Plan {
        volumes: vec![volume],
        ..Plan::default()
    };
    // On a slow machine the trouble could be mended before the coordinator has gone wrong.
    let options = Options {
        mends: false,
        ..*options
    };
    let mut report = soak::run(&World::new(name)?, [plan].into_iter(), &options)?;
    let finding = report.cases.remove(0).finding;
    assert_eq!(finding.aborted, None);
    Ok(finding)
}

fn assert_wrong(name: &str, volume: VolumePlan, flag: (&str, &str), words: &str) -> Result<()> {
    let options = Options {
        flags: &[flag],
        ..Options::default()
    };
    let finding = misconfigured(name, volume, &options)?;
    let objects = (finding.wrong.as_ref()).is_some_and(|wrong| wrong.contains(words));
    assert!(objects, "{finding:?}");
    Ok(())
}

#[test]
fn the_oracle_catches_the_release_of_a_volume_at_risk() -> Result<()> {
    let volume = VolumePlan {
        kind: VolumeKind::AtRisk,
        ..VolumePlan::default()
    };
    let flag = ("--not-at-risk-drivers", AT_RISK_DRIVER);
    assert_wrong("soak-at-risk", volume, flag, "is DataAtRisk")
}

#[test]
fn the_oracle_catches_a_release_that_no_row_allows() -> Result<()> {
    let volume = VolumePlan {
        leak: FOR_GOOD,
        ..VolumePlan::default()
    };
    let flag = ("--hold-timeout", "1s");
    assert_wrong("soak-no-row", volume, flag, "is InUseInGuest")
}

#[test]
fn the_oracle_catches_a_wedged_machine() -> Result<()> {
    let options = Options {
        flags: &[("--doubt-timeout", "1h")],
        patience: Duration::from_secs(10),
        ..Options::default()
    };
    let finding = misconfigured("soak-wedged", VolumePlan::default(), &options)?;
    assert!(finding.wedged.is_some(), "{finding:?}");
    Ok(())
}
