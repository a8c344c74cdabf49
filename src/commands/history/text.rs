//! History as people read it, in 80 columns.

use super::Item;
use crate::commands::output::{self, BOLD, cell, labelled, name_cell, or_unknown, paint};
use crate::error::Result;
use crate::host::calendar;
use crate::model::episode::Ending;
use crate::model::outcome::Outcome;
use crate::text::{join, span};
use std::time::Duration;

/// Prints leases as they come.
#[derive(Default)]
pub struct Table {
    has_rows: bool,
}

impl Table {
    pub fn print(&mut self, item: &Item) -> Result<()> {
        if !self.has_rows {
            let heading = format!(
                "{:8} {:8} {:12} {:11} {:>7} {:>8} {:>4} {}",
                "LEASE", "USER", "NAME", "STARTED", "TIME", "PEAK", "BUSY", "END"
            );
            output::print_painted(&(paint(BOLD, &heading) + "\n"))?;
            self.has_rows = true;
        }
        output::print(row(item))
    }

    pub fn finish(self, since: u64) -> Result<()> {
        if self.has_rows {
            return Ok(());
        }
        output::print(format!(
            "No leases since {}.\n",
            calendar::date_and_time(since)
        ))
    }
}

fn row(item: &Item) -> String {
    let started = calendar::without_year(item.started);
    let mut figures = [
        duration(item.seconds),
        peak_cell(item),
        or_unknown(item.mean_utilization_percent.map(|mean| format!("{mean}%"))),
    ];
    if item.reason == Some(Ending::Refused) {
        figures.fill("-".into());
    }
    let [time, peak, busy] = figures;
    format!(
        "{:.8} {} {} {started} {time:>7} {peak:>8} {busy:>4} {}\n",
        item.id,
        cell(&item.user, 8),
        name_cell(&item.name, 12),
        end_cell(item),
    )
}

fn end_cell(item: &Item) -> String {
    match (item.reason, item.outcome) {
        (None, _) if item.outside => "runs outside".into(),
        (Some(Ending::Outside), _) => "stopped outside".into(),
        (Some(_), _) if item.outside => "ran outside".into(),
        (None, _) => "running".into(),
        (Some(Ending::Finished), Some(outcome)) => output::outcome_cell(outcome, item.exit_code),
        (Some(ending), _) => ending.name().replace('_', " "),
    }
}

/// A peak that only samples saw may have been higher.
fn peak_cell(item: &Item) -> String {
    match item.peak_bytes {
        Some(peak) if item.peak_is_sampled => format!("{peak}+"),
        peak => or_unknown(peak),
    }
}

pub fn in_full(item: &Item) -> String {
    let mut lines = vec![(
        "Lease",
        format!("{} ({}/{})", item.id, item.user, item.name),
    )];
    if item.outside {
        lines.push((
            "Asked for",
            "nothing: it ran outside tfgpu, with no lease".into(),
        ));
    } else {
        lines.push(("Asked for", item.request.clone()));
        lines.push(("Queued", duration(item.queued_seconds)));
    }
    let started = calendar::date_and_time(item.started);
    if item.reason == Some(Ending::Refused) {
        lines.push(("Refused", started));
        lines.push(("Why", why(item)));
    } else {
        lines.extend([
            (if item.outside { "Last used" } else { "Got" }, shares(item)),
            ("Started", started),
            ("Ended", end(item)),
            ("Why", why(item)),
            ("Peak", peak(item)),
            ("Refused", shortfall(item)),
            ("Busy", activity(item)),
            ("Next time", advice(item)),
        ]);
    }
    lines.retain(|(_, value)| !value.is_empty());
    labelled(&lines)
}

fn shares(item: &Item) -> String {
    if item.gpus.is_empty() {
        return "no GPU".into();
    }
    let shares = item.gpus.iter().map(|gpu| {
        let name = gpu
            .label()
            .map_or(gpu.uuid.to_string(), |label| format!("GPU {label}"));
        let when = if gpu.has_changed {
            " after its last change of size"
        } else {
            ""
        };
        format!("{} of {name}{when}", gpu.share_bytes)
    });
    join(shares, ", ")
}

fn end(item: &Item) -> String {
    let time = duration(item.seconds);
    match item.ended {
        Some(ended) => format!("{}, after {time}", calendar::date_and_time(ended)),
        None => format!("not yet, after {time}"),
    }
}

fn why(item: &Item) -> String {
    let detail = item.detail.as_deref().unwrap_or_default();
    match item.reason {
        None => String::new(),
        Some(Ending::Unknown) => {
            "its end was not recorded, so this shows when it was last seen".into()
        }
        Some(Ending::Reboot) => "the host went down".into(),
        Some(Ending::Finished) => how_it_finished(item),
        Some(Ending::NotStarted) => "it got its share, but its work never started".into(),
        Some(Ending::Released) => format!("it was released {detail}"),
        Some(Ending::Stopped) => format!("it was stopped {detail}"),
        Some(Ending::Outside | Ending::OverShare | Ending::Idle | Ending::TimeLimit) => {
            format!("the monitor stopped it, because {detail}")
        }
        Some(Ending::Refused) => detail.into(),
    }
}

fn how_it_finished(item: &Item) -> String {
    match (item.outcome, item.exit_code) {
        (Some(Outcome::OutOfMemory), Some(code)) => {
            format!("it ran out of GPU memory, and exited with code {code}")
        }
        (_, Some(code)) => format!("it exited with code {code}"),
        (_, None) => "its work ended, and tfgpu did not stop it".into(),
    }
}

fn peak(item: &Item) -> String {
    match item.peak_bytes {
        Some(peak) if item.peak_is_sampled => format!("{peak} in samples, which miss short peaks"),
        Some(peak) => peak.to_string(),
        None => "not measured".into(),
    }
}

fn shortfall(item: &Item) -> String {
    match item.refused_bytes.zip(item.refused_beside_bytes) {
        Some((asked, beside)) => format!("{asked} more, while it held {beside}"),
        None => String::new(),
    }
}

fn activity(item: &Item) -> String {
    match item.mean_utilization_percent {
        Some(mean) => format!(
            "{mean}% on average, and idle for {}",
            duration(item.idle_seconds)
        ),
        None => "not measured".into(),
    }
}

fn advice(item: &Item) -> String {
    let Some(suggestion) = item.suggestion else {
        return "no memory use was seen".into();
    };
    let share = suggestion.share;
    let ask = if suggestion.is_whole {
        "ask for a whole GPU".into()
    } else {
        format!("ask for --memory {share}, or tfgpu.memory={share}")
    };
    if matches!(item.outcome, Some(Outcome::Ok | Outcome::OutOfMemory)) {
        return ask;
    }
    if suggestion.was_at_limit {
        return format!("it reached its limit, so if it ran out of memory, {ask}");
    }
    // A framework can refuse an allocation by itself, which leaves no trace.
    format!("if it succeeded, {ask}")
}

fn duration(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}
