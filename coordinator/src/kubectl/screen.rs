//! Everything that the plugin prints or asks. All text passes through `printable` here.

use std::{
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unmoor_core::model::text::first_few;
use unmoor_proto::text::printable;

use super::{Error, cli::Encoding};

/// The version of every JSON document. Within it, fields and values are only ever added.
const API_VERSION: &str = "kubectl.unmoor.dev/v1";
const MAX_CHARS: usize = 4000;
/// Longer lines of prose are hard to read, however wide the terminal.
const WIDTHS: std::ops::RangeInclusive<usize> = 40..=120;
const GAP: &str = "   ";

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub struct Cell(String, Style);

pub fn cell(text: impl Display, style: Style) -> Cell {
    match printable(&text.to_string(), MAX_CHARS) {
        text if text.is_empty() => Cell("-".into(), DIM),
        text => Cell(text, style),
    }
}

/// The widths of a table's columns, which only ever grow.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn fit(&mut self, row: &[Cell]) {
        self.0.resize(self.0.len().max(row.len()), 0);
        for (width, Cell(text, _)) in self.0.iter_mut().zip(row) {
            *width = text.chars().count().max(*width);
        }
    }
}

pub fn titles(titles: &[&str]) -> Vec<Cell> {
    titles.iter().map(|title| cell(title, BOLD)).collect()
}

/// A table that is printed a few rows at a time, as in a watch.
pub struct GrowingTable {
    pub columns: Columns,
    /// The titles, until they have been printed.
    titles: Option<Vec<Cell>>,
}

impl GrowingTable {
    pub fn new(heads: &[&str]) -> Self {
        let heads = titles(heads);
        let mut columns = Columns::default();
        columns.fit(&heads);
        Self {
            columns,
            titles: Some(heads),
        }
    }

    /// One row for each item, and under it whatever `details` writes.
    pub fn print<T>(
        &mut self,
        items: &[T],
        row: impl Fn(&T) -> Vec<Cell>,
        details: impl Fn(&mut Page, &T),
    ) -> io::Result<()> {
        let rows: Vec<_> = items.iter().map(row).collect();
        for row in &rows {
            self.columns.fit(row);
        }
        let mut page = Page::new();
        for (item, row) in items.iter().zip(&rows) {
            if let Some(titles) = self.titles.take() {
                page.row(&self.columns, &titles);
            }
            page.row(&self.columns, row);
            details(&mut page, item);
        }
        page.print()
    }
}

/// Text on its way out. Prose is wrapped on a terminal, and left in whole lines for a pipe.
pub struct Page {
    text: String,
    width: usize,
}

impl Page {
    pub fn new() -> Self {
        let asked = std::env::var("COLUMNS").ok().and_then(|n| n.parse().ok());
        let size = console::Term::stdout().size_checked();
        let width = asked.or(size.map(|(_, columns)| usize::from(columns)));
        Self {
            text: String::new(),
            width: width.map_or(usize::MAX, |n| n.clamp(*WIDTHS.start(), *WIDTHS.end())),
        }
    }

    /// An empty line, unless nothing comes before it.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.gap();
        self.row(&Columns::default(), &[cell(title, BOLD)]);
    }

    pub fn say(&mut self, text: &str) {
        self.item("", PLAIN, text);
    }

    /// `text`, hanging from a label. No word is split, so that paths and names can be copied.
    pub fn item(&mut self, label: &str, style: Style, text: &str) {
        let indent = label.chars().count();
        let options = textwrap::Options::new(self.width.saturating_sub(indent))
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let text = printable(text, MAX_CHARS);
        for (index, line) in textwrap::wrap(&text, options).iter().enumerate() {
            let _ = match index {
                0 => writeln!(self.text, "{style}{label}{style:#}{line}"),
                _ => writeln!(self.text, "{}{line}", self.margin(indent, line)),
            };
        }
    }

    /// A command to paste, on one line.
    pub fn command(&mut self, indent: usize, command: &str) {
        let command = printable(command, MAX_CHARS);
        let margin = self.margin(indent, &command);
        let _ = writeln!(self.text, "{margin}{CYAN}{command}{CYAN:#}");
    }

    /// Lines to paste, which keep their indents however narrow the terminal.
    pub fn block(&mut self, indent: usize, text: &str) {
        for line in text.lines() {
            let line = printable(line, MAX_CHARS);
            let _ = writeln!(self.text, "{:indent$}{CYAN}{line}{CYAN:#}", "");
        }
    }

    /// A line that cannot be broken gives up as much of its indent as it must to fit.
    fn margin(&self, indent: usize, line: &str) -> String {
        " ".repeat(indent.min(self.width.saturating_sub(line.chars().count())))
    }

    pub fn row(&mut self, columns: &Columns, cells: &[Cell]) {
        for (index, Cell(text, style)) in cells.iter().enumerate() {
            let _ = write!(self.text, "{style}{text}{style:#}");
            if index + 1 < cells.len() {
                let width = columns.0.get(index).copied().unwrap_or_default();
                let padding = width.saturating_sub(text.chars().count());
                let _ = write!(self.text, "{:padding$}{GAP}", "");
            }
        }
        self.text.push('\n');
    }

    pub fn table(&mut self, heads: &[&str], rows: &[Vec<Cell>]) {
        let heads = titles(heads);
        let mut columns = Columns::default();
        let all = || [&heads].into_iter().chain(rows);
        all().for_each(|row| columns.fit(row));
        all().for_each(|row| self.row(&columns, row));
    }

    pub fn print(self) -> io::Result<()> {
        anstream::stdout().write_all(self.text.as_bytes())
    }

    /// To standard error, which leaves standard output to the result.
    pub fn print_aside(self) {
        drop(anstream::stderr().write_all(self.text.as_bytes()));
    }
}

pub fn aside(label: &str, style: Style, text: &str) {
    let mut page = Page::new();
    page.item(label, style, text);
    page.print_aside();
}

pub fn complain(error: &Error) {
    let mut page = Page::new();
    let text = error.to_string();
    // An error that offers a command puts it on a line of its own.
    let (text, command) = match error {
        Error::Release(_) | Error::Disarm(_) => text.rsplit_once('\n').unwrap_or((&text, "")),
        _ => (text.as_str(), ""),
    };
    page.item("error: ", RED.bold(), text);
    if !command.is_empty() {
        page.command(7, command);
    }
    page.print_aside();
}

/// Returns only if the operator types `expected`.
pub fn confirm(expected: &str) -> Result<(), Error> {
    if !io::stdin().is_terminal() {
        return Err(Error::CannotAsk);
    }
    write!(
        anstream::stderr(),
        "\nType {BOLD}{expected}{BOLD:#} to go ahead: "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    writeln!(io::stderr())?;
    (answer.trim() == expected)
        .then_some(())
        .ok_or(Error::Declined)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a, T> {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    body: &'a T,
}

fn document<'a, T>(kind: &'static str, body: &'a T) -> Document<'a, T> {
    Document {
        api_version: API_VERSION,
        kind,
        body,
    }
}

pub fn encode(encoding: Encoding, kind: &'static str, body: &impl Serialize) -> io::Result<String> {
    let document = document(kind, body);
    match encoding {
        Encoding::Json => Ok(serde_json::to_string_pretty(&document)? + "\n"),
        Encoding::Yaml => serde_saphyr::to_string(&document).map_err(io::Error::other),
    }
}

pub fn data(encoding: Encoding, kind: &'static str, body: &impl Serialize) -> io::Result<()> {
    io::stdout().write_all(encode(encoding, kind, body)?.as_bytes())
}

/// One document of a stream: a line of JSON, or YAML after a separator.
pub fn data_item(encoding: Encoding, kind: &'static str, body: &impl Serialize) -> io::Result<()> {
    let text = match encoding {
        Encoding::Json => serde_json::to_string(&document(kind, body))? + "\n",
        Encoding::Yaml => format!("---\n{}", encode(encoding, kind, body)?),
    };
    io::stdout().write_all(text.as_bytes())
}

/// The two largest units, such as `4m12s` or `2d3h`.
pub fn span(span: Duration) -> String {
    let s = span.as_secs();
    match s {
        ..60 => format!("{s}s"),
        60..3600 => format!("{}m{}s", s / 60, s % 60),
        3600..86400 => format!("{}h{}m", s / 3600, s / 60 % 60),
        _ => format!("{}d{}h", s / 86400, s / 3600 % 24),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    first_few(names, 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Page)) -> String {
        let mut page = Page {
            text: String::new(),
            width: 20,
        };
        write(&mut page);
        page.text
    }

    #[test]
    fn prose_hangs_from_its_label_and_paths_stay_whole() {
        let text = written(|page| page.item("Guest: ", PLAIN, "mounted at /var/lib/long-path now"));
        assert_eq!(
            text,
            "Guest: mounted at\n  /var/lib/long-path\n       now\n"
        );
    }

    #[test]
    fn text_from_a_node_cannot_drive_the_terminal() {
        let text = written(|page| {
            page.say("a\x1b[2J");
            page.row(&Columns::default(), &[cell("b\r\n", PLAIN)]);
        });
        assert_eq!(text, "a\\u{1b}[2J\nb\\r\\n\n");
    }

    #[test]
    fn a_span_has_two_units_at_most() {
        let spans = [59, 60, 3599, 3600, 90_000].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["59s", "1m0s", "59m59s", "1h0m", "1d1h"]);
    }
}
