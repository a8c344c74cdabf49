//! What the commands print, and how they exit.

use crate::error::{Context, Kind, Result};
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::{self, OrLog};
use crate::model::outcome::Outcome;
use crate::text::{self, plain};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use unicode_width::UnicodeWidthChar;

/// Tables and wrapped text fit in this many columns.
pub const WIDTH: usize = 80;

pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const BLUE: Style = AnsiColor::Blue.on_default();

/// How a command ends once it has said all that it has to say.
#[derive(Clone, Copy)]
pub enum Exit {
    Success,
    Failure(Kind),
    /// A job's exit code, or a shell's for a command that could not be run.
    Code(u8),
}

impl Exit {
    /// For a command that checks the host.
    pub fn of_check(passed: bool) -> Self {
        if passed {
            Self::Success
        } else {
            Self::Failure(Kind::Host)
        }
    }
}

/// Prints an error, if there is one.
pub fn exit_code(outcome: Result<Exit>) -> u8 {
    match outcome {
        Ok(Exit::Success) => 0,
        Ok(Exit::Failure(kind)) => kind.exit_code(),
        Ok(Exit::Code(code)) => code,
        Err(error) => {
            logging::stderr(error.for_user());
            error.kind.exit_code()
        }
    }
}

/// Prints the help, the version or a mistake in the command line, and returns the exit code.
pub fn usage(error: &clap::Error) -> u8 {
    error.print().or_log("print the usage");
    if error.use_stderr() {
        Kind::Request.exit_code()
    } else {
        0
    }
}

/// Writes to standard output, byte for byte.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    write_and_flush(io::stdout().lock(), bytes.as_ref())
}

/// Writes painted text. The colours are dropped unless standard output is a terminal that wants them.
pub fn print_painted(text: &str) -> Result<()> {
    write_and_flush(anstream::stdout().lock(), text.as_bytes())
}

fn write_and_flush(mut stdout: impl Write, bytes: &[u8]) -> Result<()> {
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.context("write to standard output")
}

/// A reader finds the old text or the new, and never a part of it.
pub fn save(path: &Path, text: &str) -> Result<()> {
    // Renaming a file over /dev/stdout or a pipe would destroy it.
    let written = if path.exists() && !path.is_file() {
        fs::write(path, text)
    } else {
        files::replace(path, text.as_bytes(), Durability::Volatile, PUBLIC_FILE)
    };
    written.context(format_args!("write {}", path.display()))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(escaped(&serde_json::to_string_pretty(value).context("write JSON")?) + "\n")
}

pub fn print_json_line(value: &impl Serialize) -> Result<()> {
    print(escaped(&serde_json::to_string(value).context("write JSON")?) + "\n")
}

/// For a command that acts on several things, of which one may fail. Each success is a line.
pub fn print_each(outcomes: impl Iterator<Item = Result<String>>) -> Result<Exit> {
    let mut exit = Exit::Success;
    let mut lines = String::new();
    for outcome in outcomes {
        match outcome {
            Ok(line) => lines += &(line + "\n"),
            Err(error) => {
                logging::stderr(error.for_user());
                exit = Exit::Failure(error.kind);
            }
        }
    }
    print(lines)?;
    Ok(exit)
}

/// Prints what `print_json` would for a list, one item at a time.
#[derive(Default)]
pub struct JsonList {
    has_items: bool,
}

impl JsonList {
    pub fn print(&mut self, item: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(item).context("write JSON")?;
        let before = if self.has_items { ',' } else { '[' };
        self.has_items = true;
        print(format!("{before}\n{}", escaped(&json)).replace('\n', "\n  "))
    }

    pub fn finish(self) -> Result<()> {
        print(if self.has_items { "\n]\n" } else { "[]\n" })
    }
}

/// JSON escapes most control characters, but not these, which terminals act on too.
fn escaped(json: &str) -> String {
    let mut safe = String::new();
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(c)),
            _ => safe.push(c),
        }
    }
    safe
}

pub fn paint(style: Style, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    format!("{style}{text}{style:#}")
}

/// Untrusted text, made safe and cut or padded to exactly `width` columns.
pub fn cell(text: &str, width: usize) -> String {
    let mut text = plain(&text::clip(text, 2 * WIDTH));
    if columns(&text) > width {
        while !text.is_empty() && columns(&text) >= width {
            text.pop();
        }
        text.push('…');
    }
    let padding = " ".repeat(width.saturating_sub(columns(&text)));
    text + &padding
}

/// Like `cell`, but it cuts the middle out, because similar names differ at one end or the other.
pub fn name_cell(name: &str, width: usize) -> String {
    cell(&text::clip_middle(name, width), width)
}

/// Such as `ok` or `failed 1`.
pub fn outcome_cell(outcome: Outcome, exit_code: Option<u8>) -> String {
    match (outcome, exit_code) {
        (Outcome::Failed, Some(code)) => format!("{outcome} {code}"),
        _ => outcome.to_string(),
    }
}

/// How many of a bar's cells are at least half filled, when this part of it is.
pub fn filled_cells(part: f64, cells: usize) -> usize {
    let exact = part * cells as f64;
    (1..=cells)
        .filter(|cell| exact >= *cell as f64 - 0.5)
        .count()
}

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("?".into(), |value| value.to_string())
}

fn columns(text: &str) -> usize {
    text.chars().filter_map(UnicodeWidthChar::width).sum()
}

/// Untrusted text, made safe, indented and broken into lines between words.
pub fn wrapped(indent: usize, text: &str) -> Vec<String> {
    let room = WIDTH - indent;
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= room => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
        .iter()
        .map(|line| " ".repeat(indent) + cell(line, room).trim_end())
        .collect()
}

/// `wrapped` as one string, to follow a label that is `indent` columns wide.
pub fn wrapped_after_label(indent: usize, text: &str) -> String {
    wrapped(indent, text).join("\n").trim_start().to_owned()
}

/// One thing in full: each value after its label. The values are untrusted text, and none is cut.
pub fn labelled(lines: &[(&str, String)]) -> String {
    const LABEL_WIDTH: usize = 11;
    let line = |(label, value): &(&str, String)| {
        let is_too_long = |word: &str| plain(word).len() > WIDTH - LABEL_WIDTH;
        let value = if value.split(' ').any(is_too_long) {
            plain(value)
        } else {
            wrapped_after_label(LABEL_WIDTH, value)
        };
        format!("{label:LABEL_WIDTH$}{value}\n")
    };
    lines.iter().map(line).collect()
}

/// `wrapped`, with each line painted.
pub fn note(style: Style, indent: usize, text: &str) -> Vec<String> {
    wrapped(indent, text)
        .iter()
        .map(|line| paint(style, line))
        .collect()
}
