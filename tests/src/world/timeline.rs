//! Who did what, and when. The demo shows it live, and a failed test prints it.

use std::{
    env,
    io::{IsTerminal, stdout},
    sync::Mutex,
    time::Instant,
};

use crate::host::lock;

/// Where the words start, after the time and the speaker.
const INDENT: usize = 23;
const WIDTH: usize = 100;

/// Who is speaking.
#[derive(Clone, Copy)]
pub enum Voice {
    Operator,
    ClusterApi,
    Kubernetes,
    Kubelet,
    Driver,
    Guest,
    Unmoor,
    Provider,
    /// The provider, doing harm.
    Damage,
}

impl Voice {
    /// Its name, and the terminal styles of that and of its words.
    fn look(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Operator => ("operator", "1", "1"),
            Self::ClusterApi => ("Cluster API", "34", "0"),
            Self::Kubernetes => ("Kubernetes", "34", "0"),
            Self::Kubelet => ("kubelet", "35", "0"),
            Self::Driver => ("CSI driver", "35", "0"),
            Self::Guest => ("on the node", "33", "33"),
            Self::Unmoor => ("Unmoor", "1;36", "36"),
            Self::Provider => ("provider", "1;32", "1;32"),
            Self::Damage => ("provider", "1;31", "1;31"),
        }
    }
}

pub struct Timeline(Mutex<State>);

struct State {
    start: Instant,
    lines: Vec<String>,
    live: bool,
    shown: bool,
}

impl Default for Timeline {
    fn default() -> Self {
        Self(Mutex::new(State {
            start: Instant::now(),
            lines: Vec::new(),
            live: false,
            shown: false,
        }))
    }
}

impl Timeline {
    pub fn say(&self, voice: Voice, words: impl AsRef<str>) {
        let mut state = lock(&self.0);
        let (name, name_style, style) = voice.look();
        let time = format!("{:>6.1}s", state.start.elapsed().as_secs_f32());
        let rows: Vec<_> = words
            .as_ref()
            .lines()
            .flat_map(|line| wrap(line, WIDTH - INDENT))
            .collect();
        let words = rows.join(&format!("\n{:INDENT$}", ""));
        let name = format!("{name:<12}");
        let line = format!(
            "{}  {}  {}",
            paint("2", &time),
            paint(name_style, &name),
            paint(style, &words)
        );
        if state.live {
            println!("{line}");
        }
        state.lines.push(line);
    }

    /// Restarts the clock, and from now on prints each line as it happens.
    pub fn show(&self) {
        let mut state = lock(&self.0);
        (state.start, state.live, state.shown) = (Instant::now(), true, true);
    }

    /// Stops printing.
    pub fn hide(&self) {
        lock(&self.0).live = false;
    }

    pub(super) fn was_shown(&self) -> bool {
        lock(&self.0).shown
    }

    pub fn text(&self) -> String {
        lock(&self.0).lines.join("\n")
    }
}

/// Styles text with an SGR code such as `1;32`, if it goes to a terminal that wants colour.
pub fn paint(style: &str, text: &str) -> String {
    if stdout().is_terminal() && env::var_os("NO_COLOR").is_none() {
        format!("\x1b[{style}m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}

/// Such as `1 disk` or `2 disks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Breaks a line between words, indenting the rows after the first.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for word in line.split(' ') {
        match rows.last_mut() {
            Some(row) if row.len() + word.len() < width => row.extend([" ", word]),
            Some(_) => rows.push(format!("  {word}")),
            None => rows.push(word.into()),
        }
    }
    rows
}
