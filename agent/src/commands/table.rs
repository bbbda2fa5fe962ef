//! The tables that `inspect` prints.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use unmoor_proto::v1::{Disk, GuestVolume, HoldKind, Holder, Snapshot};

use super::words::{self, safe};
use crate::assess::PAST_LIMIT;

const BOLD: Style = Style::new().bold();

/// Cells, then lines that go underneath.
struct Row {
    cells: Vec<String>,
    notes: Vec<String>,
}

pub fn render(snapshot: &Snapshot) -> String {
    let mut rows = Vec::new();
    let is_listed = |name: &String| snapshot.disks.iter().any(|disk| disk.name == *name);
    for disk in sorted(snapshot, |disk| !disk.parents.iter().any(is_listed)) {
        add_tree(snapshot, disk, "", "", &mut rows);
    }
    let header = ["NAME", "SIZE", "TYPE", "FSTYPE", "STATE", "VOLUME", "ID"];
    let mut out = table(&header, &rows);

    let volumes = snapshot.volumes.iter().map(|volume| Row {
        cells: vec![
            words::volume(volume),
            volume.driver.clone(),
            volume.handle.clone(),
            words::state(volume.state()).into(),
            volume.disks.join(",") + &volume.source,
        ],
        notes: notes(
            &remarks(volume),
            volume.holders.iter().filter(|_| volume.disks.is_empty()),
            "",
        ),
    });
    let volumes: Vec<_> = volumes.collect();
    if !volumes.is_empty() {
        out.push('\n');
        out += &table(&["VOLUME", "DRIVER", "HANDLE", "STATE", "ON"], &volumes);
    }

    let problems = snapshot.problems.iter().map(|text| ("problem", &**text));
    let truncated = snapshot.truncated.then_some(("problem", PAST_LIMIT));
    let warnings = snapshot.warnings.iter().map(|text| ("warning", &**text));
    for (index, (label, text)) in problems.chain(truncated).chain(warnings).enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        let _ = writeln!(out, "{gap}{BOLD}{label}:{BOLD:#} {}", safe(text));
    }
    out
}

fn remarks(volume: &GuestVolume) -> String {
    let mut remarks = vec![volume.detail.clone()];
    if volume.only_first_mount {
        remarks.push("only a mount that came before kubelet's is left".into());
    }
    if !volume.shares_disk_with.is_empty() {
        let others = volume.shares_disk_with.join(", ");
        remarks.push(format!("shares its disk with {others}"));
    }
    remarks.retain(|remark| !remark.is_empty());
    remarks.join("; ")
}

/// Puts `loop2` before `loop10`.
fn sorted(snapshot: &Snapshot, wanted: impl Fn(&Disk) -> bool) -> Vec<&Disk> {
    let mut disks: Vec<_> = snapshot.disks.iter().filter(|disk| wanted(disk)).collect();
    disks.sort_by_key(|disk| {
        let stem = disk.name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, disk.name.len())
    });
    disks
}

fn add_tree(snapshot: &Snapshot, disk: &Disk, branch: &str, trunk: &str, rows: &mut Vec<Row>) {
    let children = sorted(snapshot, |child| child.parents.contains(&disk.name));
    let volume = snapshot
        .volumes
        .iter()
        .find(|v| v.disks.contains(&disk.name));
    let owner = match volume {
        Some(volume) => words::volume(volume),
        None if disk.host_owned => "(host)".into(),
        None if snapshot.unexplained_disks().any(|d| d.name == disk.name) => "(unexplained)".into(),
        None => String::new(),
    };
    let identity = disk.identity.clone().unwrap_or_default();
    let ids = [
        identity.map_name,
        identity.serial,
        identity.wwid,
        identity.target,
    ];
    let transport = words::transport(disk.transport());
    // Each holder is shown once, on the topmost device that it holds.
    let holders = disk.holders.iter().filter(|holder| {
        let is_child =
            |child: &&Disk| child.name == holder.device || child.holders.contains(holder);
        let is_routine = disk.host_owned
            && !(holder.pid == 0 && matches!(holder.kind(), HoldKind::Mount | HoldKind::Swap));
        !is_routine && !children.iter().any(is_child)
    });
    let indent = format!("{trunk}{}", if children.is_empty() { "" } else { "│" });
    rows.push(Row {
        cells: vec![
            format!("{branch}{}", disk.name),
            words::size(disk.size_bytes),
            match (&*disk.kind, &*transport) {
                (kind, "" | "virtual") | (kind @ "partition", _) => kind.into(),
                _ => transport,
            },
            disk.filesystem.clone(),
            words::state(disk.state()).into(),
            owner,
            ids.into_iter()
                .find(|id| !id.is_empty())
                .unwrap_or_default(),
        ],
        notes: notes(&disk.detail, holders, &indent),
    });
    for (index, child) in children.iter().enumerate() {
        let (branch, rest) = if index + 1 == children.len() {
            ("└─", "  ")
        } else {
            ("├─", "│ ")
        };
        add_tree(
            snapshot,
            child,
            &format!("{trunk}{branch}"),
            &format!("{trunk}{rest}"),
            rows,
        );
    }
}

fn notes<'a>(detail: &str, holders: impl Iterator<Item = &'a Holder>, indent: &str) -> Vec<String> {
    let detail = (!detail.is_empty()).then(|| detail.to_owned());
    let notes = detail.into_iter().chain(holders.map(words::holder));
    notes.map(|note| format!("{indent:1}   {note}")).collect()
}

fn table(header: &[&str], rows: &[Row]) -> String {
    let width = |column: usize| {
        let cells = rows
            .iter()
            .map(|row| safe(&row.cells[column]).chars().count());
        cells.fold(header[column].len(), usize::max)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let line = |cells: Vec<String>| {
        let cells =
            cells
                .iter()
                .zip(&widths)
                .zip(header)
                .map(|((cell, &width), title)| match *title {
                    "SIZE" => format!("{cell:>width$}"),
                    "STATE" => {
                        let style = colour(cell);
                        format!("{style}{cell:width$}{style:#}")
                    }
                    _ => format!("{cell:width$}"),
                });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let titles = line(header.iter().map(ToString::to_string).collect());
    let mut out = format!("{BOLD}{titles}{BOLD:#}\n");
    for row in rows {
        let _ = writeln!(
            out,
            "{}",
            line(row.cells.iter().map(|cell| safe(cell)).collect())
        );
        for note in &row.notes {
            let _ = writeln!(out, "{}", safe(note));
        }
    }
    out
}

fn colour(state: &str) -> Style {
    match state {
        "idle" => AnsiColor::Green.on_default(),
        "in-use" => AnsiColor::Cyan.on_default(),
        "dead" => AnsiColor::Red.on_default(),
        "unknown" => AnsiColor::Yellow.on_default(),
        _ => Style::new(),
    }
}
