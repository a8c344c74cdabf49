//! GPU-hours as a table, and as CSV.

use super::sums::{Row, Usage};
use crate::commands::output::{self, BLUE, BOLD, GREEN, YELLOW, cell, paint};
use crate::text::plain;

const BAR_CELLS: usize = 13;

pub fn as_csv(usage: &Usage) -> csv::Result<Vec<u8>> {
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
pub fn table(usage: &Usage, has_bars: bool) -> String {
    let period = usage.period;
    if usage.rows.is_empty() {
        return format!("No GPU-hours {period}.\n");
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
    let mut text = format!("GPU-hours {period}\n\n{}\n", paint(BOLD, &heading));
    let largest = usage
        .rows
        .iter()
        .map(|row| row.promised_hours)
        .fold(0.0, f64::max);
    for row in &usage.rows {
        text += &line(row);
        if has_bars {
            text += &format!(" {}", bar(row, largest));
        }
        text += "\n";
    }
    text += &format!("{}\n", paint(BOLD, &line(&usage.total())));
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
    use crate::commands::usage::period::Period;
    use crate::commands::usage::sums::By;
    use crate::ledger::history::GpuHours;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        let names = ["ann", "=1+1", " @x", "-2", "a,\"b\"\n=c"];
        let usage = Usage {
            period: Period::default(),
            by: By::User,
            rows: Vec::from(names.map(|name| Row::new(name.into(), GpuHours::default()))),
        };
        let csv = as_csv(&usage).unwrap();
        let mut reader = csv::Reader::from_reader(csv.as_slice());
        let cells: Vec<String> = reader.records().map(|row| row.unwrap()[0].into()).collect();
        assert_eq!(cells, ["ann", "'=1+1", "' @x", "'-2", "a,\"b\"\\n=c"]);
    }
}
