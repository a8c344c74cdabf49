//! The lower part of the screen: the leases, then the outsiders, then the queue.

use super::feed::Feed;
use super::gpu_rows::Columns;
use super::look::{self, CAUTION};
use crate::commands::output::{RED, cell, name_cell, or_unknown};
use crate::commands::status::table;
use crate::model::lease::{self, LeaseId};
use crate::state::status::{LeaseStatus, OutsideStatus, WaiterStatus};
use crate::text::{age, join, plain};
use ratatui::text::{Line, Span};
use std::cmp::{Ordering, Reverse};
use strum::{Display, VariantArray};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Leases,
    Outsiders,
    Queue,
}

/// The order of the leases. The queue always has its own.
#[derive(Clone, Copy, PartialEq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    Gpu,
    User,
    Memory,
    Busy,
    #[strum(serialize = "time left")]
    TimeLeft,
    Age,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Lease(&'a LeaseStatus),
    Outsider(&'a OutsideStatus),
    Waiter(&'a WaiterStatus),
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The position of its feed.
    pub at: usize,
    pub feed: &'a Feed,
    pub work: Work<'a>,
}

/// What finds a row again after the list has changed.
#[derive(Clone, PartialEq)]
pub struct Key(usize, String);

pub fn all(feeds: &[Feed], order: Order, is_only_mine: bool) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for (at, feed) in feeds.iter().enumerate() {
        let status = &feed.status;
        let leases = status.leases.iter().map(Work::Lease);
        let work = leases
            .chain(status.outside.iter().map(Work::Outsider))
            .chain(status.waiters.iter().map(Work::Waiter));
        let shown = work.filter(|work| !is_only_mine || work.owner().1 == status.uid);
        rows.extend(shown.map(|work| Row { at, feed, work }));
    }
    rows.sort_by(|a, b| match (a.work, b.work) {
        (Work::Lease(first), Work::Lease(second)) if order == Order::Gpu => {
            a.at.cmp(&b.at).then(order.compare(first, second))
        }
        (Work::Lease(first), Work::Lease(second)) => order.compare(first, second),
        _ => a.work.section().cmp(&b.work.section()),
    });
    rows
}

impl Order {
    pub fn next(self) -> Self {
        let mut later = Self::VARIANTS
            .iter()
            .skip_while(|order| **order != self)
            .skip(1);
        later.next().copied().unwrap_or(Self::Gpu)
    }

    fn compare(self, a: &LeaseStatus, b: &LeaseStatus) -> Ordering {
        fn by<'a, K: Ord>(
            a: &'a LeaseStatus,
            b: &'a LeaseStatus,
            key: fn(&'a LeaseStatus) -> K,
        ) -> Ordering {
            key(a).cmp(&key(b))
        }
        match self {
            Self::Gpu => by(a, b, |lease| lease.gpus.first().map(|part| part.label())),
            Self::User => by(a, b, |lease| &lease.user),
            Self::Memory => by(a, b, |lease| Reverse((lease.used(), lease.share()))),
            Self::Busy => by(a, b, |lease| Reverse(lease.utilization_percent)),
            Self::TimeLeft => by(a, b, |lease| lease.seconds_left.unwrap_or(u64::MAX)),
            Self::Age => by(a, b, |lease| Reverse(lease.age_seconds)),
        }
    }
}

impl<'a> Work<'a> {
    pub fn section(self) -> Section {
        match self {
            Self::Lease(_) => Section::Leases,
            Self::Outsider(_) => Section::Outsiders,
            Self::Waiter(_) => Section::Queue,
        }
    }

    /// `None` for an outsider.
    pub fn id(self) -> Option<&'a LeaseId> {
        match self {
            Self::Lease(lease) => Some(&lease.id),
            Self::Outsider(_) => None,
            Self::Waiter(waiter) => Some(&waiter.id),
        }
    }

    fn owner(self) -> (&'a str, u32) {
        match self {
            Self::Lease(LeaseStatus { user, uid, .. })
            | Self::Outsider(OutsideStatus { user, uid, .. })
            | Self::Waiter(WaiterStatus { user, uid, .. }) => (user, *uid),
        }
    }

    fn name(self) -> &'a str {
        match self {
            Self::Lease(LeaseStatus { name, .. })
            | Self::Outsider(OutsideStatus { name, .. })
            | Self::Waiter(WaiterStatus { name, .. }) => name,
        }
    }
}

fn name_width(width: usize) -> usize {
    (width / 6).clamp(8, 32)
}

fn figures_of_lease([gpus, share, used, busy, left]: [&str; 5]) -> String {
    format!("{} {share:>7} {used:>8} {busy:>4} {left:>4}", cell(gpus, 4))
}

pub fn heading(section: Section, columns: Columns, width: usize) -> String {
    let (title, rest) = match section {
        Section::Leases => (
            "LEASE",
            figures_of_lease(["GPU", "SHARE", "USED", "BUSY", "LEFT"]) + " COMMAND",
        ),
        Section::Outsiders => ("OUTSIDE", figures_of_lease(["GPU", "", "USED", "", ""])),
        Section::Queue => ("WAITING", "PLACE  AGE REQUEST".into()),
    };
    format!(
        "{}{title:8} {:8} {} {rest}",
        columns.host_cell("HOST"),
        "USER",
        cell("NAME", name_width(width))
    )
}

impl Row<'_> {
    pub fn key(&self) -> Key {
        match self.work {
            Work::Lease(LeaseStatus { id, .. }) | Work::Waiter(WaiterStatus { id, .. }) => {
                Key(self.at, id.to_string())
            }
            Work::Outsider(outsider) => Key(self.at, format!("{} {}", outsider.pid, outsider.uuid)),
        }
    }

    /// Such as `215f03ab (alice/train.py) on gpu1`.
    pub fn label(&self) -> String {
        let work = lease::label(self.work.owner().0, self.work.name());
        format!(
            "{} ({work}) on {}",
            self.short_id().trim_end(),
            self.feed.host.name
        )
    }

    fn short_id(&self) -> String {
        match self.work {
            Work::Lease(LeaseStatus { id, .. }) | Work::Waiter(WaiterStatus { id, .. }) => {
                cell(&format!("{id:.8}"), 8)
            }
            Work::Outsider(outsider) => format!("{:<8}", outsider.pid),
        }
    }

    fn gpu_of(&self, outsider: &OutsideStatus) -> String {
        let mut gpus = self.feed.status.gpus.iter();
        or_unknown(
            gpus.find(|gpu| gpu.uuid == outsider.uuid)
                .map(|gpu| gpu.label()),
        )
    }

    pub fn line(&self, columns: Columns, width: usize) -> Line<'static> {
        let (user, uid) = self.work.owner();
        let mut spans = vec![
            Span::raw(format!(
                "{}{} ",
                columns.host_cell(&self.feed.host.name),
                self.short_id()
            )),
            Span::styled(cell(user, 8), look::of_owner(uid)),
            Span::raw(format!(
                " {} ",
                name_cell(self.work.name(), name_width(width))
            )),
        ];
        match self.work {
            Work::Lease(lease) => spans.extend(rest_of_lease(lease)),
            Work::Outsider(outsider) => {
                let used = outsider.used_bytes.to_string();
                spans.push(Span::raw(figures_of_lease([
                    &self.gpu_of(outsider),
                    "",
                    &used,
                    "",
                    "",
                ])));
            }
            Work::Waiter(waiter) => {
                spans.push(Span::raw(format!(
                    "{:>5} {:>4} {}",
                    waiter.place,
                    age(waiter.age_seconds),
                    plain(&table::wanted(waiter))
                )));
                spans.extend(
                    waiter
                        .obstacle
                        .iter()
                        .map(|obstacle| Span::styled(format!(" ({})", plain(obstacle)), CAUTION)),
                );
            }
        }
        Line::from(spans)
    }

    /// Each value after its label. The values are untrusted text.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![
            ("Name", self.work.name().to_owned()),
            ("User", self.work.owner().0.to_owned()),
        ];
        lines.extend(self.work.id().map(|id| ("ID", id.to_string())));
        match self.work {
            Work::Lease(lease) => lines.extend(details_of_lease(lease)),
            Work::Outsider(outsider) => {
                lines.push((
                    "GPU",
                    format!(
                        "{}, of which it uses {} with no lease",
                        self.gpu_of(outsider),
                        outsider.used_bytes
                    ),
                ));
                lines.push(("Process", outsider.pid.to_string()));
                lines.extend(outsider.container.clone().map(|id| ("Container", id)));
            }
            Work::Waiter(waiter) => {
                lines.push(("Asks for", table::wanted(waiter)));
                lines.push((
                    "Place",
                    format!(
                        "{}, after {} in the queue",
                        waiter.place,
                        age(waiter.age_seconds)
                    ),
                ));
                lines.extend(waiter.obstacle.clone().map(|obstacle| ("Why", obstacle)));
            }
        }
        lines
    }
}

/// Whatever is amiss takes the command's place.
fn rest_of_lease(lease: &LeaseStatus) -> [Span<'static>; 2] {
    let busy = or_unknown(
        lease
            .utilization_percent
            .map(|percent| format!("{percent}%")),
    );
    let left = lease.seconds_left.map_or("-".into(), age);
    let figures = figures_of_lease([
        &table::indices(lease),
        &lease.share().to_string(),
        &table::use_of(lease),
        &busy,
        &left,
    ]);
    let last = match table::alerts(lease).first() {
        Some((style, alert)) if *style == RED => Span::styled(plain(alert), look::ALARM),
        _ => Span::raw(plain(short_command(
            lease.command.as_deref().unwrap_or_default(),
        ))),
    };
    [Span::raw(figures + " "), last]
}

/// A program's directory would fill the column.
fn short_command(command: &str) -> &str {
    let program = command.split(' ').next().unwrap_or_default();
    match program.rfind('/') {
        Some(slash) if program.starts_with('/') => &command[slash + 1..],
        _ => command,
    }
}

fn details_of_lease(lease: &LeaseStatus) -> Vec<(&'static str, String)> {
    let shares = lease.gpus.iter().map(|part| {
        format!(
            "{}, where it uses {} of {}",
            or_unknown(part.label()),
            or_unknown(part.used_bytes),
            part.share_bytes
        )
    });
    let lines = [
        ("Process", lease.pid.map(|pid| pid.to_string())),
        ("Container", lease.container.clone()),
        ("Pod", lease.pod.clone()),
        ("GPU", (!lease.gpus.is_empty()).then(|| join(shares, "; "))),
        ("Limit", Some(lease.limit.name().into())),
        ("Age", Some(age(lease.age_seconds))),
        ("Use", table::figures(lease)),
    ];
    let known = lines
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)));
    known
        .chain(
            table::alerts(lease)
                .into_iter()
                .map(|(_, alert)| ("Note", alert)),
        )
        // It comes last, because it can fill the screen.
        .chain(lease.command.clone().map(|command| ("Command", command)))
        .collect()
}
