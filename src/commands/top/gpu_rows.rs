//! The upper part of the screen: what each host offers, and a row for each GPU.

use super::feed::{Feed, MOST_SAMPLES, Sample};
use super::look::{self, ALARM, CAUTION, FAINT, GOOD};
use crate::commands::output::{cell, filled_cells, or_unknown};
use crate::commands::status::{gpus, table};
use crate::model::units::Bytes;
use crate::state::status::{GpuState, GpuStatus, Status};
use crate::text::plain;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use std::collections::{BTreeMap, VecDeque};

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The columns that have a fixed width, with the spaces between all.
const FIXED_WIDTH: usize = 34;

/// The widths that follow the terminal's.
#[derive(Clone, Copy)]
pub struct Columns {
    /// With its space. It is zero if there is only one host.
    pub host: usize,
    model: usize,
    bar: usize,
    plot: usize,
}

impl Columns {
    pub fn within(width: usize, feeds: &[Feed]) -> Self {
        let longest = feeds
            .iter()
            .map(|feed| feed.host.name.len())
            .max()
            .unwrap_or(0);
        let host = if feeds.len() > 1 {
            longest.clamp(4, (width / 10).max(4)) + 1
        } else {
            0
        };
        let free = width.saturating_sub(FIXED_WIDTH + host);
        let model = (free / 5).min(17);
        let plot = (free / 6).min(MOST_SAMPLES);
        Self {
            host,
            model,
            plot,
            bar: free - model - 2 * plot,
        }
    }

    pub fn host_cell(self, name: &str) -> String {
        match self.host {
            0 => String::new(),
            width => cell(name, width - 1) + " ",
        }
    }
}

pub fn heading(columns: Columns) -> String {
    let Columns {
        model, bar, plot, ..
    } = columns;
    let [model, bar, busy, memory] = [
        ("MODEL", model),
        ("MEMORY BY OWNER", bar + 2),
        ("", plot),
        ("MEMORY", plot),
    ]
    .map(|(title, width)| cell(title, width));
    format!(
        "{}GPU {model} {bar} {:>7} BUSY {busy} {memory} TEMP POWER",
        columns.host_cell("HOST"),
        "ROOM"
    )
}

/// What the host offers, or why that is not known.
pub fn summary(feed: &Feed) -> Line<'static> {
    let news = match feed.problem() {
        Some(problem) => Span::styled(plain(&problem), ALARM),
        None => Span::raw(format!("available now: {}", table::offer(&feed.status))),
    };
    Line::from_iter([
        Span::styled(format!("{}  ", feed.host.name), look::HEADING),
        news,
    ])
}

pub fn rows(feed: &Feed, columns: Columns) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for gpu in &feed.status.gpus {
        // Only a GPU's first line names it.
        let mut label = Some(format!(
            "{}{:>3} {} ",
            columns.host_cell(&feed.host.name),
            gpu.label(),
            cell(gpus::short_model(&gpu.name), columns.model)
        ));
        let indent = " ".repeat(columns.host + 5 + columns.model);
        if gpu.state != GpuState::Unusable && !gpu.is_unopened {
            let mut spans = Vec::from_iter(label.take().map(Span::raw));
            spans.extend(figures(gpu, feed, columns));
            lines.push(Line::from(spans));
        }
        for (style, text) in gpus::conditions(gpu) {
            let start = label.take().unwrap_or_else(|| indent.clone());
            lines.push(Line::from_iter([
                Span::raw(start),
                Span::styled(plain(&text), look::of_note(style)),
            ]));
        }
    }
    lines
}

fn figures(gpu: &GpuStatus, feed: &Feed, columns: Columns) -> Vec<Span<'static>> {
    let with_unit =
        |figure: Option<u32>, unit| or_unknown(figure.map(|figure| format!("{figure}{unit}")));
    let plot_of = |part: fn(&Sample) -> Option<f64>| match feed.samples.get(&gpu.uuid) {
        Some(samples) => plot(samples, part, columns.plot),
        None => " ".repeat(columns.plot),
    };
    let mut spans = bar(gpu, &feed.status, columns.bar);
    spans.extend([
        Span::raw(format!(
            " {:>7} {:>4} ",
            gpu.room_bytes,
            with_unit(gpu.utilization_percent, "%")
        )),
        Span::styled(plot_of(|sample| sample.busy) + " ", GOOD),
        Span::styled(plot_of(|sample| sample.memory), Style::new().blue()),
        Span::raw(format!(
            " {:>4} {:>5}",
            with_unit(gpu.temperature_celsius, "C"),
            with_unit(gpu.power_watts, "W")
        )),
    ]);
    spans
}

/// Each owner's part starts with their name, and is as long as their shares. Use with no lease is `!`.
fn bar(gpu: &GpuStatus, status: &Status, width: usize) -> Vec<Span<'static>> {
    let mut owners: BTreeMap<(&str, u32), Bytes> = BTreeMap::new();
    for lease in &status.leases {
        for part in lease.gpus.iter().filter(|part| part.uuid == gpu.uuid) {
            *owners.entry((&lease.user, lease.uid)).or_default() +=
                part.share_bytes + part.overrun();
        }
    }
    let leased = owners
        .into_iter()
        .map(|((user, uid), size)| (user, '#', size, look::of_owner(uid)));
    let mut spans = vec![Span::raw("[")];
    let mut taken = Bytes::ZERO;
    let mut filled = 0;
    for (label, filler, size, style) in leased.chain([("", '!', gpu.outside_bytes, CAUTION)]) {
        // Each part's end is rounded, and not its length, so that the lengths add up.
        taken += size;
        let end = filled_cells(taken.over(gpu.capacity_bytes), width);
        spans.push(Span::styled(
            segment(label, filler, end.saturating_sub(filled)),
            style,
        ));
        filled = filled.max(end);
    }
    spans.extend([
        Span::styled(".".repeat(width - filled), FAINT),
        Span::raw("]"),
    ]);
    spans
}

/// A long name leaves the last cell to the filler, which then parts it from the next owner's.
fn segment(label: &str, filler: char, width: usize) -> String {
    let letters = label
        .chars()
        .filter(char::is_ascii_graphic)
        .take(width.saturating_sub(1).max(1));
    letters
        .chain(std::iter::repeat(filler))
        .take(width)
        .collect()
}

/// The latest sample is on the right.
fn plot(samples: &VecDeque<Sample>, part: fn(&Sample) -> Option<f64>, width: usize) -> String {
    let latest = samples.iter().skip(samples.len().saturating_sub(width));
    let level =
        |sample| part(sample).map_or(' ', |part| LEVELS[filled_cells(part, LEVELS.len() - 1)]);
    format!("{:>width$}", String::from_iter(latest.map(level)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_has_its_width_whatever_its_name() {
        for (label, width, expected) in [
            ("ann", 6, "ann###"),
            ("alice", 3, "al#"),
            ("bob", 1, "b"),
            ("bob", 0, ""),
            ("李\u{1b}", 2, "##"),
        ] {
            assert_eq!(segment(label, '#', width), expected);
        }
    }
}
