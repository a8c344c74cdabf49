//! The report as HTML. maud escapes every value, and the page's own policy lets it load and run nothing.
//!
//! Anyone may come to read it, so it has no command lines.

use super::charts::{self, Drawn, OTHER_USERS, PARTS, USERS};
use super::figures::{Figures, Waits};
use crate::commands::hosts;
use crate::commands::output::or_unknown;
use crate::commands::status::{gpus, table};
use crate::commands::usage::period::Period;
use crate::commands::usage::sums::{By, Row, Usage};
use crate::host::remote::Answer;
use crate::host::{calendar, clock};
use crate::state::status::{GpuStatus, Status};
use crate::text::{counted, join, plain, span};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn render(period: Period, answers: &[Answer<Figures>]) -> Drawn<String> {
    let merged = |by, part: fn(&Figures) -> &Usage| {
        Usage::merged(
            period,
            by,
            hosts::answered(answers).map(|(host, figures)| (host, part(figures))),
        )
    };
    let by_user = merged(By::User, |figures| &figures.by_user);
    let by_day = merged(By::Day, |figures| &figures.by_day);
    let title = format!(
        "GPUs of {}",
        join(answers.iter().map(|answer| plain(&answer.host)), ", ")
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                p.faint { "Written by tfgpu at " (calendar::date_and_time(clock::unix_seconds())) "." }
                h2 { "Free now" }
                div.cards { @for answer in answers { (now(answer)) } }
                h2 { "GPU-hours " (period) }
                @for missing in hosts::missing(answers) { p.alarm { (missing) } }
                @if by_user.rows.is_empty() {
                    p { "Nothing has run in this period." }
                } @else {
                    (hours(&by_user, &by_day)?)
                    h2 { "Waiting times" }
                    (waiting(answers)?)
                    h2 { "Each GPU" }
                    (timelines(answers, &by_user)?)
                }
            }
        }
    };
    Ok(page.into_string())
}

fn now(answer: &Answer<Figures>) -> Markup {
    html! {
        section.host {
            h3 { (plain(&answer.host)) }
            @match answer.outcome.as_ref().map(|figures| &figures.status) {
                Ok(Status { error: Some(error), .. }) | Err(error) => p.alarm { (plain(error)) },
                Ok(status) => {
                    @let waiting = status.waiters.iter().fold(0, |sum: usize, waiter| sum.saturating_add(waiter.jobs));
                    p { "Available now: " strong { (table::offer(status)) } ". " (counted(waiting, "job")) " waiting." }
                    table {
                        tr { th { "GPU" } th.number { "Room" } th.number { "Busy" } th { "Held by" } }
                        @for gpu in &status.gpus { (gpu_row(gpu, status)) }
                    }
                }
            }
        }
    }
}

fn gpu_row(gpu: &GpuStatus, status: &Status) -> Markup {
    let leases = status
        .leases
        .iter()
        .filter(|lease| lease.gpus.iter().any(|part| part.uuid == gpu.uuid));
    let mut users = BTreeSet::from_iter(leases.map(|lease| &lease.user));
    users.extend(gpu.outsiders.iter().map(|outsider| &outsider.user));
    html! {
        tr {
            td.model { (gpu.label()) " " span.faint { (plain(gpus::short_model(&gpu.name))) } }
            td.number { (gpu.room_bytes) }
            td.number { (or_unknown(gpu.utilization_percent.map(|percent| format!("{percent}%")))) }
            td {
                (plain(&join(users, ", ")))
                @for (_, condition) in gpus::conditions(gpu) { div.alarm { (plain(&condition)) } }
            }
        }
    }
}

fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, RGBColor)>) -> Markup {
    html! {
        ul.legend {
            @for (name, RGBColor(red, green, blue)) in entries {
                li { i style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (plain(name)) }
            }
        }
    }
}

fn hours(by_user: &Usage, by_day: &Usage) -> Drawn {
    let total = by_user.total();
    Ok(html! {
        p #totals {
            "Leases were promised " strong { (format!("{:.2}", total.promised_hours)) } " GPU-hours, and computed in "
            strong { (format!("{:.2}", total.used_hours)) } " of them. A GPU-hour is a whole GPU for one hour. "
            "What is promised is used, idle or unmeasured. Outside is use with no lease."
        }
        (legend(PARTS))
        div.cards {
            section #by-day {
                h3 { "By day" }
                (charts::by_day(&by_day.rows)?)
                details { summary { "The figures" } (usage_table("Day", by_day)) }
            }
            section #by-user {
                h3 { "By user: promised against used" }
                (charts::by_user(&by_user.rows)?)
                details { summary { "The figures" } (usage_table("User", by_user)) }
            }
        }
    })
}

fn usage_table(title: &str, usage: &Usage) -> Markup {
    let cells = |row: &Row| {
        html! { tr { td { (plain(&row.name)) } @for hours in row.figures() { td.number { (format!("{hours:.2}")) } } } }
    };
    html! {
        div.wide {
            table {
                thead { tr { th { (title) } @for name in ["Promised", "Used", "Idle", "Unmeasured", "Outside"] { th.number { (name) } } } }
                tbody { @for row in &usage.rows { (cells(row)) } }
                tfoot { (cells(&usage.total())) }
            }
        }
    }
}

fn waiting(answers: &[Answer<Figures>]) -> Drawn {
    let mut by_user: BTreeMap<&String, Waits> = BTreeMap::new();
    let mut total = Waits::default();
    for (user, waits) in hosts::answered(answers).flat_map(|(_, figures)| &figures.waits) {
        by_user.entry(user).or_default().add(waits);
        total.add(waits);
    }
    let mut users = Vec::from_iter(by_user);
    users.sort_by(|(_, a), (_, b)| b.total_seconds.total_cmp(&a.total_seconds));
    let time = |seconds: f64| span(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let cells = |name: &str, waits: &Waits| {
        html! {
            tr {
                td { (plain(name)) }
                td.number { (waits.starts()) }
                td.number { (time(waits.total_seconds / waits.starts())) }
                td.number { (time(waits.longest_seconds)) }
            }
        }
    };
    Ok(html! {
        div.cards #waits {
            section { h3 { "Starts, by how long they had waited" } (charts::waits(&total)?) }
            section {
                h3 { "By user" }
                table {
                    thead { tr { th { "User" } th.number { "Starts" } th.number { "Mean" } th.number { "Longest" } } }
                    tbody { @for (user, waits) in &users { (cells(user, waits)) } }
                    tfoot { (cells("Total", &total)) }
                }
            }
        }
    })
}

fn timelines(answers: &[Answer<Figures>], by_user: &Usage) -> Drawn {
    let mut colours = Vec::from_iter(by_user.rows.iter().map(|row| row.name.as_str()).zip(USERS));
    let colour_of = |user: &str| {
        let known = colours.iter().find(|(name, _)| *name == user);
        known.map_or(OTHER_USERS, |(_, colour)| *colour)
    };
    let drawn = html! {
        div.cards #timelines {
            @for (host, figures) in hosts::answered(answers) {
                section { h3 { (plain(host)) } (charts::timeline(&figures.timeline, colour_of)?) }
            }
        }
    };
    if by_user.rows.len() > colours.len() {
        colours.push(("others", OTHER_USERS));
    }
    Ok(html! {
        p { "A bar's height is the part of the GPU that was held, and its colour shows who held most." }
        (legend(colours))
        (drawn)
    })
}
