//! `wait`: blocks until the node is safe to stop.

use std::{
    io::{IsTerminal, Write, stderr},
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Args;
use unmoor_proto::{
    text::printable,
    v1::{Disk, GuestVolume, Holder, Snapshot, UseState},
};

use super::{
    Error, NodeFlags,
    ignored::{Ignored, POD_LOGS},
    shared, words,
};
use crate::{
    assess::{Depth, PAST_LIMIT},
    journal::Store,
    kernel::Progress,
    monitor::{self, Purpose},
    patterns::Patterns,
};

#[derive(Args)]
pub struct Flags {
    /// When to give up; 0s looks once
    #[arg(
        long,
        env = "UNMOOR_TIMEOUT",
        value_name = "DURATION",
        default_value = "5m"
    )]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// CSI drivers whose disks stay on the node, and so need only be released
    #[arg(long, env = "UNMOOR_LOCAL_DRIVERS", value_name = "GLOBS")]
    local_drivers: Option<Patterns>,
    /// Fail unless `run` keeps a journal, without which an unmounted disk is not waited for
    #[arg(long, env = "UNMOOR_REQUIRE_JOURNAL", value_parser = clap::builder::BoolishValueParser::new())]
    require_journal: bool,
    #[command(flatten)]
    ignored: Ignored,
    #[command(flatten)]
    node: NodeFlags,
}

pub async fn execute(flags: Flags) -> Result<ExitCode, Error> {
    let began = Instant::now();
    let rules = (flags.node).applied_to(shared::load(&flags.node.state_dir)?)?;
    let (local, profiles) = (
        flags.local_drivers.unwrap_or_default(),
        rules.profiles.clone(),
    );
    let stays = |volume: &GuestVolume| {
        let by_profile = || profiles.of(&volume.driver, &volume.handle).device_stays;
        local.decide(&volume.driver).unwrap_or_else(by_profile)
    };
    flags
        .node
        .warn_of_no_journal("disks that kubelet has already unmounted are not waited for");
    let monitor = flags
        .node
        .monitor_with(rules, Depth::Volumes, Purpose::Look)?;
    let mut reports = monitor.reports();
    let mut report = monitor::next(&mut reports).await.ok_or(Error::Scanner)?;
    let folder = &flags.node.state_dir;
    let journal = Store::new(folder, &report.snapshot.boot_id, Progress::default());
    if flags.require_journal && !journal.exists() {
        return Err(Error::NoJournal(folder.clone()));
    }
    // The first report is fresh. Any later all-clear is checked once more.
    let mut fresh_ticket = Some(0);
    let is_terminal = stderr().is_terminal();
    let left = loop {
        let pods = flags.ignored.pods(POD_LOGS.as_ref());
        let is_ignored = |volume: &GuestVolume| flags.ignored.covers(volume, &pods);
        let left = obstacles(&report.snapshot, stays, is_ignored);
        let remaining = flags.timeout.saturating_sub(began.elapsed());
        let is_fresh = fresh_ticket.is_some_and(|ticket| report.ticket >= ticket);
        if let Some(first) = left.first() {
            if remaining.is_zero() {
                break left;
            }
            fresh_ticket = None;
            if is_terminal {
                let (seconds, count) = (began.elapsed().as_secs(), left.len());
                let line = printable(&format!("{seconds}s, {count} left: {first}"), 400);
                // Wrapping is off meanwhile, so that the next line replaces all of this one.
                let _ = write!(stderr(), "\r\x1b[K\x1b[?7l{line}\x1b[?7h");
            }
        } else if is_fresh {
            break left;
        } else if fresh_ticket.is_none() {
            fresh_ticket = Some(monitor.rescan());
        }
        let tick = remaining.clamp(Duration::from_millis(10), Duration::from_secs(1));
        if let Ok(next) = tokio::time::timeout(tick, monitor::next(&mut reports)).await {
            report = next.ok_or(Error::Scanner)?;
        }
    };
    if is_terminal {
        let _ = write!(stderr(), "\r\x1b[K");
    }
    if left.is_empty() {
        let pods = flags.ignored.pods(POD_LOGS.as_ref());
        let ignored = (report.snapshot.volumes.iter()).filter(|it| flags.ignored.covers(it, &pods));
        let ignored: Vec<_> = ignored.map(words::volume).collect();
        let apart = match ignored.join(", ") {
            names if names.is_empty() => names,
            names => format!(", apart from {}", words::safe(&names)),
        };
        let _ = writeln!(std::io::stdout(), "No volume is left on this node{apart}.");
        return Ok(ExitCode::SUCCESS);
    }
    let timeout = humantime::format_duration(flags.timeout);
    let _ = writeln!(stderr(), "Timed out after {timeout}. Still left:");
    for obstacle in left {
        let _ = writeln!(stderr(), "  {}", words::safe(&obstacle));
    }
    Ok(ExitCode::FAILURE)
}

/// One line for each thing that stands in the way.
fn obstacles(
    snapshot: &Snapshot,
    stays: impl Fn(&GuestVolume) -> bool,
    is_ignored: impl Fn(&GuestVolume) -> bool,
) -> Vec<String> {
    let awaited = snapshot.volumes.iter().filter(|it| !is_ignored(it));
    let volumes = awaited.filter_map(|volume| {
        let why = match volume.state() {
            UseState::Idle if stays(volume) || !is_whole_disk(snapshot, volume) => return None,
            UseState::Idle if !volume.holders.is_empty() => {
                let (culprit, remedy) = (culprit(&volume.holders), remedy(snapshot, volume));
                format!("is released but still attached{culprit}{remedy}")
            }
            UseState::InUse if volume.only_first_mount => format!(
                "is still mounted from before kubelet's mount{} (if {} keeps that by design, give \
                 it mountStays in --driver-profiles)",
                culprit(&volume.holders),
                volume.driver
            ),
            UseState::InUse if !volume.detail.is_empty() => {
                format!("is in use ({}){}", volume.detail, culprit(&volume.holders))
            }
            UseState::Idle => format!(
                "is released but still attached (if {} never detaches, add it to --local-drivers)",
                volume.driver
            ),
            UseState::InUse => format!("is in use{}", culprit(&volume.holders)),
            UseState::Dead => format!("is dead ({}){}", volume.detail, culprit(&volume.holders)),
            UseState::Unknown | UseState::Unspecified => format!("is unknown: {}", volume.detail),
        };
        let place = volume.disks.first().unwrap_or(&volume.source);
        Some(format!("{} ({place}) {why}", words::volume(volume)))
    });
    let unexplained = snapshot.unexplained_disks().map(|disk| {
        let (name, filesystem, culprit) = (&disk.name, &disk.filesystem, culprit(&disk.holders));
        if !filesystem.is_empty() {
            return format!(
                "{name} has a live {filesystem} filesystem that the host does not mount{culprit}"
            );
        }
        format!(
            "{name} is {} that is neither a volume's nor the host's{culprit} (if it is the \
             host's, add it to --host-devices)",
            words::unclaimed(disk)
        )
    });
    let truncated = snapshot.truncated.then(|| PAST_LIMIT.into());
    let doubts = snapshot.problems.iter().cloned().chain(truncated);
    volumes.chain(unexplained).chain(doubts).collect()
}

fn culprit(holders: &[Holder]) -> String {
    holders
        .first()
        .map_or_else(String::new, |holder| format!(": {}", words::holder(holder)))
}

/// What to do about the unused map at the top of an idle volume.
fn remedy(snapshot: &Snapshot, volume: &GuestVolume) -> &'static str {
    let mut disks = snapshot.disks.iter();
    let top = disks.find(|disk| volume.disks.last() == Some(&disk.name));
    match top.map(|disk| &*disk.kind) {
        Some("multipath") => " (flush the map with multipath -f)",
        Some("crypt") => " (close the map with cryptsetup close)",
        _ => "",
    }
}

/// With no cluster to ask, a whole disk is taken to be attached and a slice of one to be local.
fn is_whole_disk(snapshot: &Snapshot, volume: &GuestVolume) -> bool {
    let is_whole = |disk: &Disk| disk.kind == "disk" || disk.kind == "loop";
    let mut disks = snapshot.disks.iter();
    disks.any(|disk| is_whole(disk) && volume.disks.contains(&disk.name))
}
