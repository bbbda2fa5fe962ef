//! What `wait` shows as it goes, and what it prints at the end. Each field of the JSON is a promise.

use std::time::Duration;

use anstyle::Style;
use console::Term;
use serde::Serialize;
use unmoor_proto::{
    text::printable,
    v1::{CheckNodeResponse, NodeVolume, NodeVolumeState},
};

use crate::kubectl::{
    machine_report::given,
    screen::{self, DIM, GREEN, PLAIN, Page, YELLOW, count, span},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    node: String,
    pub clear: bool,
    waited_seconds: u64,
    asked_cloud: bool,
    volumes: Vec<Volume>,
    obstacles: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    claim: Option<String>,
    #[allow(clippy::struct_field_names, reason = "it is the public name")]
    persistent_volume: Option<String>,
    driver: Option<String>,
    handle: Option<String>,
    state: &'static str,
    detail: Option<String>,
    next_step: Option<String>,
    #[serde(skip)]
    line: String,
    #[serde(skip)]
    style: Style,
}

fn state(volume: &NodeVolume) -> (&'static str, Style) {
    match volume.state() {
        NodeVolumeState::InUse => ("InUse", YELLOW),
        NodeVolumeState::Attached => ("Attached", YELLOW),
        NodeVolumeState::Unknown | NodeVolumeState::Unspecified => ("Unknown", YELLOW),
        NodeVolumeState::Left => ("Left", GREEN),
        NodeVolumeState::Ignored => ("Ignored", DIM),
    }
}

/// A witness's words name the volume themselves.
fn line(volume: &NodeVolume) -> String {
    match (volume.state(), &*volume.detail) {
        (_, "") => volume.label.clone(),
        (NodeVolumeState::Ignored, detail) => format!("{}: {detail}", volume.label),
        (_, detail) => detail.into(),
    }
}

impl Report {
    pub fn new(node: &str, said: CheckNodeResponse, waited: Duration) -> Self {
        let volumes = said.volumes.into_iter().map(|it| {
            let ((state, style), line) = (state(&it), line(&it));
            Volume {
                claim: given(it.claim),
                persistent_volume: given(it.persistent_volume),
                driver: given(it.driver),
                handle: given(it.handle),
                state,
                detail: given(it.detail),
                next_step: given(it.next_step),
                line,
                style,
            }
        });
        Self {
            node: node.into(),
            clear: said.clear,
            waited_seconds: waited.as_secs(),
            asked_cloud: said.asked_cloud,
            volumes: volumes.collect(),
            obstacles: said.obstacles,
        }
    }

    pub fn render(&self) -> Page {
        let (mut page, node) = (Page::new(), &self.node);
        let waited = span(Duration::from_secs(self.waited_seconds));
        page.say(&if self.clear {
            format!("Node {node} has no volume left to wait for, after {waited}.")
        } else {
            format!("Timed out after {waited}. Node {node} is not clear:")
        });
        for volume in &self.volumes {
            let step = (volume.next_step.iter()).map(|step| format!("; {step}"));
            let text: String = [volume.line.clone()].into_iter().chain(step).collect();
            page.item(&format!("  {:10}", volume.state), volume.style, &text);
        }
        for obstacle in &self.obstacles {
            page.item("  * ", YELLOW, obstacle);
        }
        page.say(if self.asked_cloud {
            "Asked the guest, Kubernetes and the cloud."
        } else {
            "Asked the guest and Kubernetes; no cloud witness."
        });
        page
    }
}

/// On a terminal, a table that is drawn anew. For a log, each line once when it changes.
pub struct Progress {
    terminal: Term,
    shown: Vec<String>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            terminal: Term::stderr(),
            shown: Vec::new(),
        }
    }

    pub fn show(&mut self, said: &CheckNodeResponse, waited: Duration) {
        let volumes = (said.volumes.iter()).map(|it| format!("  {:10}{}", state(it).0, line(it)));
        let obstacles = said.obstacles.iter().map(|it| format!("  * {it}"));
        let mut lines: Vec<String> = obstacles.chain(volumes).collect();
        let Some((rows, columns)) = self.terminal.size_checked() else {
            for line in lines.iter().filter(|it| !self.shown.contains(it)) {
                screen::aside("waiting: ", PLAIN, line.trim_start());
            }
            self.shown = lines;
            return;
        };
        let is_done = |it: &&NodeVolume| {
            matches!(it.state(), NodeVolumeState::Left | NodeVolumeState::Ignored)
        };
        let (done, all) = (
            said.volumes.iter().filter(is_done).count(),
            said.volumes.len(),
        );
        let title = format!(
            "Waiting for {}: {done} of {} done",
            span(waited),
            count(all, "volume")
        );
        lines.insert(0, title);
        // A line that wraps or scrolls could not be erased.
        lines.truncate(usize::from(rows).saturating_sub(1));
        self.erase();
        for line in &lines {
            let (line, width) = (
                printable(line, 1000),
                usize::from(columns).saturating_sub(1),
            );
            drop(
                self.terminal
                    .write_line(&console::truncate_str(&line, width, "…")),
            );
        }
        self.shown = lines;
    }

    pub fn erase(&mut self) {
        if self.terminal.size_checked().is_some() {
            drop(
                self.terminal
                    .clear_last_lines(std::mem::take(&mut self.shown).len()),
            );
        }
    }
}
