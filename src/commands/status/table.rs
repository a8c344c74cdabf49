//! The status as people read it, in 80 columns.

use super::gpus::gpu_table;
use crate::commands::output::{
    BOLD, RED, WIDTH, YELLOW, cell, name_cell, note, or_unknown, paint, wrapped,
};
use crate::model::lease::State;
use crate::model::request::Key;
use crate::model::units::Bytes;
use crate::state::status::{
    GpuStatus, LeaseStatus, RestingStatus, ShareStatus, Status, UserStatus, WaiterStatus,
};
use crate::text::{age, counted, join, span};
use anstyle::Style;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const NAME_WIDTH: usize = 20;
/// The column at which the notes under a lease start.
const LEASE_NOTE: usize = 20;

/// The text is painted, so it is for `output::print_painted`.
pub fn render(status: &Status) -> String {
    join(
        sections(status).iter().map(|lines| lines.join("\n") + "\n"),
        "\n",
    )
}

fn sections(status: &Status) -> Vec<Vec<String>> {
    let mut sections = match &status.error {
        Some(error) => vec![note(RED, 0, &format!("The GPUs cannot be read: {error}"))],
        None => vec![
            vec![format!("Available now: {}", offer(status))],
            gpu_table(status),
        ],
    };
    if !status.leases.is_empty() || !status.resting.is_empty() {
        let mut lines = lease_table(&status.leases);
        lines.extend(status.resting.iter().map(resting_line));
        sections.push(lines);
    }
    if !status.waiters.is_empty() {
        sections.push(waiter_table(&status.waiters));
    }
    // What each user holds matters only where it sets a limit, or the queue's order.
    if status
        .users
        .iter()
        .any(|user| user.quota.is_some() || user.waiters > 0)
    {
        sections.push(user_table(&status.users));
    }
    if !status.ignored.is_empty() {
        let count = counted(status.ignored.len(), "damaged file");
        sections.push(vec![format!(
            "Ignored in the ledger: {count}. tfgpu status --json names them."
        )]);
    }
    sections
}

/// What a new request could have.
pub fn offer(status: &Status) -> String {
    let whole = counted(status.whole_gpus, "whole GPU");
    match (status.largest_share_bytes, status.whole_gpus) {
        (Bytes::ZERO, 0) if !status.waiters.is_empty() => {
            "nothing, and the jobs in the queue come first".to_owned()
        }
        (Bytes::ZERO, 0) if status.gpus.iter().any(has_room_until_maintenance) => {
            "room only for work whose --time ends before the maintenance".to_owned()
        }
        (Bytes::ZERO, 0) => "nothing".to_owned(),
        (Bytes::ZERO, _) => format!("{whole}, and no share"),
        (share, 0) => format!("a share of up to {share}, and no whole GPU"),
        (share, _) => format!("a share of up to {share}, or {whole}"),
    }
}

fn has_room_until_maintenance(gpu: &GpuStatus) -> bool {
    gpu.maintenance.is_some() && gpu.room_bytes > Bytes::ZERO
}

fn lease_table(leases: &[LeaseStatus]) -> Vec<String> {
    let heading = format!(
        "{:8} {:10} {:20} {:7} {:>8} {:>8} {:8} {:>4}",
        "LEASE", "USER", "NAME", "GPU", "SHARE", "USED", "LIMIT", "AGE"
    );
    let mut lines = vec![paint(BOLD, &heading)];
    let names = Names::of(leases.iter().map(|lease| &lease.name));
    for lease in leases {
        lines.push(lease_line(lease));
        lines.extend(names.in_full_if_unclear(&lease.name));
        if let Some(figures) = figures(lease) {
            lines.extend(wrapped(LEASE_NOTE, &figures));
        }
        for (style, text) in alerts(lease) {
            lines.extend(note(style, LEASE_NOTE, &text));
        }
    }
    lines
}

pub fn figures(lease: &LeaseStatus) -> Option<String> {
    let ceiling = lease.gpus.iter().filter_map(|gpu| gpu.ceiling_bytes).max();
    let mut facts = Vec::from_iter(ceiling.map(|ceiling| format!("grows up to {ceiling}")));
    match (lease.idle_seconds, lease.utilization_percent) {
        (Some(seconds @ 1..), _) => facts.push(format!("idle for {}", span_of(seconds))),
        (_, Some(percent)) => facts.push(format!("{percent}% busy")),
        _ => {}
    }
    facts.extend(lease.peak_bytes.map(|peak| format!("peak {peak}")));
    facts.extend(
        lease
            .seconds_left
            .map(|left| format!("{} left", span_of(left))),
    );
    if lease.exempt {
        facts.push("exempt".into());
    }
    (!facts.is_empty()).then(|| facts.join(", "))
}

/// What is amiss with the lease. The text is untrusted.
pub fn alerts(lease: &LeaseStatus) -> Vec<(Style, String)> {
    let mut alerts = Vec::new();
    if let Some(warning) = &lease.warning
        && let Some(left) = warning.stop_in_seconds
    {
        let text = match left {
            0 => format!("it is being stopped, because {}", warning.detail),
            _ => format!(
                "it will be stopped in {}, because {}",
                span_of(left),
                warning.detail
            ),
        };
        alerts.push((RED, text));
    }
    if lease.over_share {
        let over: Bytes = lease.gpus.iter().map(ShareStatus::overrun).sum();
        alerts.push((RED, format!("{over} over its share")));
    }
    if !lease.other_gpus.is_empty() {
        let others = join(&lease.other_gpus, ",");
        alerts.push((
            RED,
            format!("it uses GPU {others}, which is outside its lease"),
        ));
    }
    if lease.in_background {
        alerts.push((
            YELLOW,
            "its command has ended, but left processes running".into(),
        ));
    }
    if !lease.confined && !lease.job {
        alerts.push((YELLOW, "unconfined: it can open other GPUs".into()));
    }
    alerts
}

fn span_of(seconds: u64) -> String {
    span(Duration::from_secs(seconds))
}

fn lease_line(lease: &LeaseStatus) -> String {
    let mut limit = lease.limit.name();
    if lease.gpus.is_empty() {
        limit = "cpu";
    }
    if lease.escaped_cap || !lease.other_gpus.is_empty() {
        limit = "escaped";
    }
    format!(
        "{:.8} {} {} {} {:>8} {:>8} {limit:8} {:>4}",
        lease.id,
        cell(&lease.user, 10),
        name_cell(&lease.name, NAME_WIDTH),
        cell(&indices(lease), 7),
        lease.share(),
        use_of(lease),
        age(lease.age_seconds),
    )
}

pub fn indices(lease: &LeaseStatus) -> String {
    if lease.gpus.is_empty() {
        return "-".into();
    }
    join(lease.gpus.iter().map(|part| or_unknown(part.label())), ",")
}

pub fn use_of(lease: &LeaseStatus) -> String {
    match lease.state {
        State::Pending => "starting".into(),
        State::Bound | State::Waiting => or_unknown(lease.used()),
    }
}

fn waiter_table(waiters: &[WaiterStatus]) -> Vec<String> {
    let heading = format!(
        "{:8} {:10} {:20} {:>5} {:28} {:>4}",
        "WAITING", "USER", "NAME", "PLACE", "REQUEST", "AGE"
    );
    let mut lines = vec![paint(BOLD, &heading)];
    let waiters = with_sweeps_folded(waiters);
    let names = Names::of(waiters.iter().map(|waiter| &waiter.name));
    for waiter in &waiters {
        lines.push(format!(
            "{:.8} {} {} {:>5} {} {:>4}",
            waiter.id,
            cell(&waiter.user, 10),
            name_cell(&waiter.name, NAME_WIDTH),
            waiter.place,
            cell(&wanted(waiter), 28),
            age(waiter.age_seconds)
        ));
        lines.extend(names.in_full_if_unclear(&waiter.name));
        if let Some(obstacle) = &waiter.obstacle {
            lines.extend(note(
                YELLOW,
                LEASE_NOTE,
                &format!("{obstacle}, so others may pass it"),
            ));
        }
    }
    lines
}

/// A sweep has one line for each different request, at the place of the first job that has it.
fn with_sweeps_folded(waiters: &[WaiterStatus]) -> Vec<WaiterStatus> {
    let mut folded: Vec<WaiterStatus> = Vec::new();
    for waiter in waiters {
        let Some(sweep) = &waiter.sweep else {
            folded.push(waiter.clone());
            continue;
        };
        let is_sibling = |other: &&mut WaiterStatus| {
            other.uid == waiter.uid
                && other.sweep == waiter.sweep
                && other.request == waiter.request
        };
        match folded.iter_mut().find(is_sibling) {
            Some(first) => {
                first.jobs += waiter.jobs;
                first.name.clone_from(&sweep.name);
            }
            None if waiter.jobs > 1 => folded.push(WaiterStatus {
                name: sweep.name.clone(),
                ..waiter.clone()
            }),
            None => folded.push(waiter.clone()),
        }
    }
    folded
}

/// The different names of a table, by what its column shows of them.
struct Names<'a>(BTreeMap<String, BTreeSet<&'a String>>);

impl<'a> Names<'a> {
    fn of(names: impl Iterator<Item = &'a String>) -> Self {
        let mut by_cell: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for name in names {
            by_cell
                .entry(name_cell(name, NAME_WIDTH))
                .or_default()
                .insert(name);
        }
        Self(by_cell)
    }

    /// The lines that follow the row of a name which has been cut to look like another.
    fn in_full_if_unclear(&self, name: &str) -> Vec<String> {
        let alike = self.0.get(&name_cell(name, NAME_WIDTH));
        if alike.is_none_or(|alike| alike.len() < 2) {
            return Vec::new();
        }
        let characters = Vec::from_iter(name.chars());
        let parts = characters.chunks(WIDTH - LEASE_NOTE).map(String::from_iter);
        parts.flat_map(|part| wrapped(LEASE_NOTE, &part)).collect()
    }
}

/// The devices come last, because their UUIDs would leave no room for the rest.
pub fn wanted(waiter: &WaiterStatus) -> String {
    let mut settings = Vec::from_iter(&waiter.request);
    settings.sort_by_key(|(key, _)| *key == Key::Devices.name());
    let settings = join(
        settings.iter().map(|(key, value)| format!("{key}={value}")),
        " ",
    );
    match waiter.jobs {
        ..=1 => settings,
        jobs => format!("{jobs} jobs: {settings}"),
    }
}

fn resting_line(resting: &RestingStatus) -> String {
    format!(
        "{:.8} {} {} stopped; room kept {} for a restart",
        resting.id,
        cell(&resting.user, 10),
        name_cell(&resting.name, NAME_WIDTH),
        age(resting.seconds_left)
    )
}

fn user_table(users: &[UserStatus]) -> Vec<String> {
    let heading = format!(
        "{:19} {:>9} {:>9} {:>9} {:>9}",
        "USER", "GPUS HELD", "QUOTA", "LEASES", "WAITING"
    );
    let mut lines = vec![paint(BOLD, &heading)];
    for user in users {
        lines.push(format!(
            "{} {:>9.2} {:>9} {:>9} {:>9}",
            cell(&user.user, 19),
            user.held,
            user.quota.map_or("-".into(), |quota| format!("{quota:.2}")),
            user.leases,
            user.waiters
        ));
    }
    lines
}
