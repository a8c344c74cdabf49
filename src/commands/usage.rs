//! `tfgpu usage`: GPU-hours, added up from history.

use super::history;
use super::output::{self, BLUE, BOLD, Exit, GREEN, YELLOW, cell, paint};
use crate::error::{Context, Result};
use crate::host::calendar;
use crate::host::config::Config;
use crate::ledger::history::{GpuHours, HOUR_MS, History, HourOfUse};
use crate::text::plain;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

const BAR_CELLS: usize = 13;

#[derive(clap::Args)]
pub struct Args {
    /// Go back this far, such as 90d, or to a date, such as 2027-01-15
    #[arg(long, value_name = "TIME", value_parser = calendar::since, default_value = "30d")]
    since: u64,
    /// Print one row for each user, GPU or day
    #[arg(long, value_enum, ignore_case = true, default_value_t = By::User)]
    by: By,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum By {
    User,
    Gpu,
    Day,
}

/// The fields are those of `usage --json`.
#[derive(Serialize)]
struct Usage {
    /// In Unix seconds.
    since: u64,
    by: By,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    promised_hours: f64,
    used_hours: f64,
    idle_hours: f64,
    unmeasured_hours: f64,
    outside_hours: f64,
}

impl Row {
    fn new(name: String, sum: GpuHours) -> Self {
        Self {
            name,
            promised_hours: sum.promised,
            used_hours: sum.used,
            idle_hours: sum.idle,
            unmeasured_hours: sum.unmeasured(),
            outside_hours: sum.outside,
        }
    }

    fn figures(&self) -> [f64; 5] {
        [
            self.promised_hours,
            self.used_hours,
            self.idle_hours,
            self.unmeasured_hours,
            self.outside_hours,
        ]
    }
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let history = history::open(config)?;
    let since_ms = args.since * 1000 / HOUR_MS * HOUR_MS;
    let usage = Usage {
        since: since_ms / 1000,
        by: args.by,
        rows: match args.by {
            By::User => by_user(&history, since_ms)?,
            By::Gpu => by_gpu(&history, since_ms)?,
            By::Day => by_day(&history, since_ms)?,
        },
    };
    if args.json {
        output::print_json(&usage)?;
    } else if args.csv {
        output::print(as_csv(&usage).context("write CSV")?)?;
    } else {
        output::print_painted(&table(&usage, io::stdout().is_terminal()))?;
    }
    Ok(Exit::Success)
}

fn sums<Key: Ord>(
    history: &History,
    since_ms: u64,
    key: fn(&HourOfUse) -> Key,
) -> Result<BTreeMap<Key, GpuHours>> {
    let mut sums: BTreeMap<Key, GpuHours> = BTreeMap::new();
    history.each_hour(since_ms, |hour| {
        *sums.entry(key(&hour)).or_default() += hour.sum
    })?;
    Ok(sums)
}

/// A user is known by name, because a UID can pass to another account. Whoever had most comes first.
fn by_user(history: &History, since_ms: u64) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = sums(history, since_ms, |hour| hour.user.clone())?
        .into_iter()
        .map(|(user, sum)| Row::new(user, sum))
        .collect();
    let had = |row: &Row| row.promised_hours + row.outside_hours;
    rows.sort_by(|a, b| had(b).total_cmp(&had(a)));
    Ok(rows)
}

/// A GPU is named by its index and its UUID, because one that was replaced has left its index to another.
fn by_gpu(history: &History, since_ms: u64) -> Result<Vec<Row>> {
    let sums = sums(history, since_ms, |hour| hour.gpu)?;
    let mut gpus = Vec::from_iter(history.gpus()?);
    gpus.sort_by_key(|(_, gpu)| gpu.label);
    let mut rows = Vec::new();
    for (key, gpu) in gpus {
        if let Some(sum) = sums.get(&key) {
            let name = format!("{} {}", output::or_unknown(gpu.label), gpu.uuid);
            rows.push(Row::new(name, *sum));
        }
    }
    Ok(rows)
}

fn by_day(history: &History, since_ms: u64) -> Result<Vec<Row>> {
    let mut days: BTreeMap<String, GpuHours> = BTreeMap::new();
    for (start, sum) in sums(history, since_ms, |hour| hour.start)? {
        *days.entry(calendar::date(start)).or_default() += sum;
    }
    Ok(days
        .into_iter()
        .map(|(day, sum)| Row::new(day, sum))
        .collect())
}

fn as_csv(usage: &Usage) -> csv::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    writer.write_field(usage.by.to_string())?;
    writer.write_record([
        "promised_hours",
        "used_hours",
        "idle_hours",
        "unmeasured_hours",
        "outside_hours",
    ])?;
    for row in &usage.rows {
        writer.write_field(not_a_formula(&row.name))?;
        writer.write_record(row.figures().map(|hours| format!("{hours:.6}")))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(bytes)
}

/// A spreadsheet would run a cell that starts with one of these signs, quoted or not.
fn not_a_formula(name: &str) -> String {
    let name = plain(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) {
        return format!("'{name}");
    }
    name
}

/// The text is painted, so it is for `output::print_painted`.
fn table(usage: &Usage, has_bars: bool) -> String {
    let since = calendar::date_and_time(usage.since);
    if usage.rows.is_empty() {
        return format!("No GPU-hours since {since}.\n");
    }
    let heading = format!(
        "{:16} {:>9} {:>9} {:>9} {:>10} {:>8}",
        usage.by.to_string().to_uppercase(),
        "PROMISED",
        "USED",
        "IDLE",
        "UNMEASURED",
        "OUTSIDE"
    );
    let mut text = format!("GPU-hours since {since}\n\n{}\n", paint(BOLD, &heading));
    let largest = usage
        .rows
        .iter()
        .map(|row| row.promised_hours)
        .fold(0.0, f64::max);
    let mut total = GpuHours::default();
    for row in &usage.rows {
        text += &line(row);
        if has_bars {
            text += &format!(" {}", bar(row, largest));
        }
        text += "\n";
        total += GpuHours {
            promised: row.promised_hours,
            used: row.used_hours,
            idle: row.idle_hours,
            outside: row.outside_hours,
        };
    }
    text += &format!("{}\n", paint(BOLD, &line(&Row::new("Total".into(), total))));
    if has_bars {
        let [used, idle, unmeasured] = [paint(GREEN, "#"), paint(YELLOW, "="), paint(BLUE, ".")];
        text += &format!("\n{used} used  {idle} idle  {unmeasured} unmeasured\n");
    }
    text
}

fn line(row: &Row) -> String {
    let [promised, used, idle, unmeasured, outside] = row.figures();
    let name = cell(&row.name, 16);
    format!("{name} {promised:>9.2} {used:>9.2} {idle:>9.2} {unmeasured:>10.2} {outside:>8.2}")
}

/// The bar of the row with the `largest` figure fills the width.
fn bar(row: &Row, largest: f64) -> String {
    // Each part's end is rounded, and not its length, so that the lengths add up.
    let [used_end, idle_end, end] = [
        row.used_hours,
        row.used_hours + row.idle_hours,
        row.used_hours + row.idle_hours + row.unmeasured_hours,
    ]
    .map(|hours| output::filled_cells(hours / largest, BAR_CELLS));
    paint(GREEN, &"#".repeat(used_end))
        + &paint(YELLOW, &"=".repeat(idle_end.saturating_sub(used_end)))
        + &paint(BLUE, &".".repeat(end.saturating_sub(idle_end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        let names = ["ann", "=1+1", " @x", "-2", "a,\"b\"\n=c"];
        let usage = Usage {
            since: 0,
            by: By::User,
            rows: Vec::from(names.map(|name| Row::new(name.into(), GpuHours::default()))),
        };
        let csv = as_csv(&usage).unwrap();
        let mut reader = csv::Reader::from_reader(csv.as_slice());
        let cells: Vec<String> = reader.records().map(|row| row.unwrap()[0].into()).collect();
        assert_eq!(cells, ["ann", "'=1+1", "' @x", "'-2", "a,\"b\"\\n=c"]);
    }
}
