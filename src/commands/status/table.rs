//! The status as people read it, in 80 columns.

use crate::ledger::State;
use crate::ledger::status::{
    GpuState, GpuStatus, LeaseStatus, Status, WaiterStatus, describe_vanished,
};
use crate::model::units::Bytes;
use crate::text;
use crate::text::{age, counted, plain};
use unicode_width::UnicodeWidthChar;

const WIDTH: usize = 80;
const BAR: usize = 20;
const MOST_OUTSIDERS: usize = 3;

/// Whether to use colour.
#[derive(Clone, Copy)]
pub struct Style(pub bool);

impl Style {
    pub fn for_stdout() -> Self {
        use std::io::IsTerminal;
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self(
            std::io::stdout().is_terminal()
                && !refused
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
        )
    }

    pub fn paint(self, code: u8, text: &str) -> String {
        if self.0 && !text.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }
}

const BOLD: u8 = 1;
pub const RED: u8 = 31;
pub const GREEN: u8 = 32;
pub const YELLOW: u8 = 33;
const BLUE: u8 = 34;

/// Anyone's text in exactly `width` columns.
fn cell(text: &str, width: usize) -> String {
    let columns = |text: &str| text.chars().map(|c| c.width().unwrap_or(0)).sum::<usize>();
    let mut text = plain(&text::clip(text, 2 * WIDTH));
    if columns(&text) > width {
        while columns(&text) >= width && text.pop().is_some() {}
        text.push('…');
    }
    format!("{text}{}", " ".repeat(width.saturating_sub(columns(&text))))
}

/// Anyone's text, indented and broken between words.
pub fn wrapped(indent: usize, text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split(' ') {
        match lines.last_mut() {
            Some(line) if indent + line.len() + 1 + word.len() <= WIDTH => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
        .iter()
        .map(|line| " ".repeat(indent) + cell(line, WIDTH - indent).trim_end())
        .collect()
}

pub fn render(status: &Status, style: Style) -> String {
    let mut lines = Vec::new();
    if let Some(error) = &status.error {
        lines.extend(
            wrapped(0, &format!("The GPUs cannot be read: {error}"))
                .iter()
                .map(|l| style.paint(RED, l)),
        );
    } else {
        lines.push(match (status.largest_share_bytes, status.whole_gpus) {
            (Bytes::ZERO, _) => "Available now: nothing".to_owned(),
            (share, 0) => format!("Available now: a share of up to {share}, and no whole GPU"),
            (share, whole) => {
                format!(
                    "Available now: a share of up to {share}, or {}",
                    counted(whole, "whole GPU")
                )
            }
        });
        let heads = format!(
            "{:>8} {:>8} {:>8} {:>8}",
            "CAPACITY", "PROMISED", "USED", "ROOM"
        );
        lines.extend([
            String::new(),
            style.paint(BOLD, &format!("GPU {:17} {:22} {heads}", "MODEL", "MEMORY")),
        ]);
        lines.extend(status.gpus.iter().flat_map(|gpu| gpu_lines(gpu, style)));
        for uuid in &status.vanished {
            lines.extend(
                wrapped(4, &describe_vanished(uuid))
                    .iter()
                    .map(|line| style.paint(RED, line)),
            );
        }
        let key = [
            (GREEN, "#", "used by leases"),
            (BLUE, "=", "promised"),
            (YELLOW, "!", "used outside tfgpu"),
        ];
        lines.push(format!(
            "{:22}{}",
            "",
            text::join(
                key.map(|(code, mark, what)| format!("{} {what}", style.paint(code, mark))),
                "  "
            )
        ));
    }
    if !status.leases.is_empty() {
        let heads = format!(
            "{:8} {:10} {:20} {:7} {:>8} {:>8} {:8} {:>4}",
            "LEASE", "USER", "NAME", "GPU", "SHARE", "USED", "LIMIT", "AGE"
        );
        lines.extend([String::new(), style.paint(BOLD, &heads)]);
        lines.extend(
            status
                .leases
                .iter()
                .flat_map(|lease| lease_lines(lease, style)),
        );
    }
    if !status.waiters.is_empty() {
        let heads = format!(
            "{:8} {:10} {:20} {:34} {:>4}",
            "WAITING", "USER", "NAME", "FOR", "AGE"
        );
        lines.extend([String::new(), style.paint(BOLD, &heads)]);
        lines.extend(status.waiters.iter().map(waiter_line));
    }
    if !status.ignored.is_empty() {
        let count = counted(status.ignored.len(), "damaged file");
        lines.extend([
            String::new(),
            format!("Ignored in the ledger: {count}. tfgpu status --json names them."),
        ]);
    }
    lines.join("\n") + "\n"
}

fn bar(gpu: &GpuStatus, style: Style) -> String {
    // Rounding the running totals keeps the parts adding up.
    let cells = |bytes: Bytes| {
        (1..=BAR)
            .filter(|n| bytes.over(gpu.capacity_bytes) * BAR as f64 >= *n as f64 - 0.5)
            .count()
    };
    let leased = gpu.used_bytes - gpu.outside_bytes;
    let booked = leased
        .max(gpu.promised_bytes)
        .min(gpu.capacity_bytes - gpu.outside_bytes);
    let ends = [
        cells(leased),
        cells(booked.max(leased)),
        cells(booked.max(leased) + gpu.outside_bytes),
    ];
    let part = |code, mark: &str, count| style.paint(code, &mark.repeat(count));
    let (used, promised) = (
        part(GREEN, "#", ends[0]),
        part(BLUE, "=", ends[1] - ends[0]),
    );
    format!(
        "[{used}{promised}{}{}]",
        part(YELLOW, "!", ends[2] - ends[1]),
        ".".repeat(BAR - ends[2])
    )
}

fn gpu_lines(gpu: &GpuStatus, style: Style) -> Vec<String> {
    let start = format!(
        "{:>3} {}",
        gpu.index,
        cell(
            gpu.name
                .trim_start_matches("NVIDIA ")
                .trim_start_matches("GeForce "),
            17
        )
    );
    let reason = gpu.reason.as_deref().unwrap_or_default();
    if gpu.state == GpuState::Unusable {
        let first = format!("{start} {}", style.paint(RED, cell(reason, 58).trim_end()));
        return [
            vec![first],
            wrapped(22, gpu.remedy.as_deref().unwrap_or_default()),
        ]
        .concat();
    }
    let sizes = [
        gpu.capacity_bytes,
        gpu.promised_bytes,
        gpu.used_bytes,
        gpu.room_bytes,
    ]
    .map(|size| format!("{size:>8}"));
    let mut lines = vec![format!("{start} {} {}", bar(gpu, style), sizes.join(" "))];
    let mut note = |code, text: &str| {
        lines.extend(wrapped(22, text).iter().map(|line| style.paint(code, line)))
    };
    if gpu.state == GpuState::Cordoned {
        note(
            RED,
            format!("cordoned: {reason}").trim_end_matches([':', ' ']),
        );
    }
    if gpu.exclusive {
        note(
            YELLOW,
            "exclusive mode: one lease at a time; nvidia-smi -c DEFAULT lets it be shared",
        );
    }
    for outsider in gpu.outsiders.iter().take(MOST_OUTSIDERS) {
        let used = outsider
            .used_bytes
            .map_or("some".into(), |used| used.to_string());
        note(
            YELLOW,
            &format!(
                "{} (pid {}, {}) uses {used} outside tfgpu",
                outsider.user, outsider.pid, outsider.command
            ),
        );
    }
    if gpu.outsiders.len() > MOST_OUTSIDERS {
        note(
            YELLOW,
            &format!("and {} more", gpu.outsiders.len() - MOST_OUTSIDERS),
        );
    }
    lines
}

fn lease_lines(lease: &LeaseStatus, style: Style) -> Vec<String> {
    let indices = text::join(
        lease
            .gpus
            .iter()
            .map(|gpu| gpu.index.map_or("?".into(), |index| index.to_string())),
        ",",
    );
    let share: Bytes = lease.gpus.iter().map(|gpu| gpu.share_bytes).sum();
    let used = lease
        .gpus
        .iter()
        .map(|gpu| gpu.used_bytes)
        .sum::<Option<Bytes>>()
        .map_or("?".into(), |used| used.to_string());
    let limit = if lease.gpus.is_empty() {
        "cpu"
    } else {
        lease.limit.name()
    };
    let mut lines = vec![format!(
        "{:.8} {} {} {} {share:>8} {:>8} {limit:8} {:>4}",
        lease.id,
        cell(&lease.user, 10),
        cell(&lease.name, 20),
        cell(if indices.is_empty() { "-" } else { &indices }, 7),
        if lease.state == State::Pending {
            "starting"
        } else {
            &used
        },
        age(lease.age_seconds),
    )];
    if lease.over_share {
        let over: Bytes = lease
            .gpus
            .iter()
            .map(|gpu| gpu.used_bytes.unwrap_or_default() - gpu.share_bytes)
            .sum();
        lines.push(style.paint(RED, &format!("{:20}{over} over its share", "")));
    }
    if !lease.confined && !lease.job {
        lines.push(style.paint(
            YELLOW,
            &format!("{:20}unconfined: it can open other GPUs", ""),
        ));
    }
    lines
}

fn waiter_line(waiter: &WaiterStatus) -> String {
    let request = text::join(
        waiter
            .request
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
        " ",
    );
    let (user, name) = (cell(&waiter.user, 10), cell(&waiter.name, 20));
    format!(
        "{:<8} {user} {name} {} {:>4}",
        waiter.place,
        cell(&request, 34),
        age(waiter.age_seconds)
    )
}
