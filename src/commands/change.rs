//! `tfgpu change`.

use super::output::{self, Exit};
use crate::allocate::change::{self, Changes};
use crate::allocate::lookup::{self, Known, describe};
use crate::allocate::resize::by_hand;
use crate::allocate::time_limit;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging;
use crate::jobs;
use crate::jobs::control::{self, Handle};
use crate::ledger::Ledger;
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::snapshot::Entry;
use crate::model::units::{self, Wait};
use std::collections::HashSet;
use std::time::Duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// The name or ID of a job or container. A sweep's name means its running and waiting jobs
    job: String,
    /// Give it this much of a GPU's memory, such as 8GiB
    #[arg(long, short, value_name = "SIZE", group = "what")]
    memory: Option<String>,
    /// Give it this part of a GPU's memory, such as 0.25
    #[arg(long, value_name = "SHARE", group = "what")]
    fraction: Option<String>,
    /// Let it grow on demand up to this size, or to all of the GPU
    #[arg(long, value_name = "SIZE|all", group = "what")]
    up_to: Option<String>,
    /// Stop it once it has run for this long in all
    #[arg(long, value_name = "TIME", value_parser = units::typed_duration, group = "what")]
    time: Option<Duration>,
    /// Give up once it has waited for this long in all, or never with forever
    #[arg(long, value_name = "TIME", value_parser = Wait::parse, group = "what")]
    wait: Option<Wait>,
}

impl Args {
    fn sizes(&self) -> Result<Settings> {
        let mut sizes = Settings::default();
        for (key, value) in [
            (Key::Memory, &self.memory),
            (Key::Fraction, &self.fraction),
            (Key::UpTo, &self.up_to),
        ] {
            if let Some(value) = value {
                sizes.add(key, value)?;
                sizes.remove_commas(key);
            }
        }
        if !sizes.is_empty() {
            Request::from_settings(sizes.clone(), Spelling::Flags)?;
        }
        Ok(sizes)
    }
}

/// If one of several cannot be changed, the others still are, and the command fails.
pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let sizes = args.sizes()?;
    let mut changes = Changes {
        settings: sizes.clone(),
        wait: args.wait,
    };
    if let Some(time) = args.time {
        add_time(&mut changes.settings, time)?;
    }
    let known = control::read_with_unfinished(config)?;
    let mut ids = known.find(&args.job)?;
    let first = ids.first().cloned().unwrap_or_default();

    let (changed, lines): (HashSet<LeaseId>, Vec<String>) =
        change_submitted(&ids, &changes, &known, config)?
            .into_iter()
            .unzip();
    let mut outcomes = Vec::from_iter(lines.into_iter().map(Ok));
    // A job may have started meanwhile.
    let known = Known::read(&Ledger::of(config))?;
    ids.retain(|id| !changed.contains(id));
    let mut seen = HashSet::new();
    for entry in ids.iter().filter_map(|id| known.entry(id)) {
        let lease = &entry.lease;
        if !known.snapshot.is_living(&lease.id) || !seen.insert(&lease.id) {
            continue;
        }
        match lease.state {
            State::Waiting if lease.submitted.is_some() && !lookup::is_this_users(entry) => {
                outcomes.push(Err(lookup::not_yours(entry)))
            }
            State::Waiting if lease.submitted.is_some() => {}
            State::Waiting => outcomes.push(change::change(config, entry, &changes)),
            State::Pending | State::Bound => {
                if args.wait.is_some() && ids.len() == 1 && changed.is_empty() {
                    return Err(nothing_to_change(&first, &known));
                }
                outcomes.extend(change_running(entry, &sizes, args.time, config))
            }
        }
    }
    if outcomes.is_empty() {
        known.check_host(&first)?;
        return Err(nothing_to_change(&first, &known));
    }
    output::print_each(outcomes.into_iter())
}

fn change_submitted(
    ids: &[LeaseId],
    changes: &Changes,
    known: &Known,
    config: &Config,
) -> Result<Vec<(LeaseId, String)>> {
    let mut news = Vec::new();
    for (queue, ids) in control::waiting_by_queue(ids, known) {
        news.extend(queue.change(|queue| jobs::change::of_waiting(queue, &ids, changes, config))?);
    }
    Ok(news)
}

fn change_running(
    entry: &Entry,
    sizes: &Settings,
    time: Option<Duration>,
    config: &Config,
) -> Vec<Result<String>> {
    let mut outcomes = Vec::new();
    if !sizes.is_empty() {
        outcomes.push(change_size(entry, sizes, config));
    }
    if let Some(time) = time {
        outcomes.push(change_time(&entry.lease, time, config));
    }
    outcomes
}

fn change_size(entry: &Entry, sizes: &Settings, config: &Config) -> Result<String> {
    let news = by_hand::change(config, entry, sizes)?;
    // The record has the floor and the ceiling that have resulted, of which only one may have been typed.
    if let Some(found) = Ledger::of(config).peek(&entry.lease.id) {
        remember(&found.lease, &Settings::from_record(&found.lease.changed));
    }
    Ok(news)
}

fn change_time(lease: &Lease, time: Duration, config: &Config) -> Result<String> {
    let news = time_limit::change(config, &lease.id, time_limit::Change::Set(time))?;
    let mut setting = Settings::default();
    add_time(&mut setting, time)?;
    remember(lease, &setting);
    Ok(news)
}

fn add_time(settings: &mut Settings, time: Duration) -> Result<()> {
    settings.add(Key::Time, &humantime::format_duration(time).to_string())
}

/// A submitted job's next attempt asks for what this one has been given.
fn remember(lease: &Lease, changes: &Settings) {
    let Some(submitted) = &lease.submitted else {
        return;
    };
    let queue = Handle {
        uid: lease.uid,
        dir: submitted.queue.as_path().into(),
    };
    if let Err(error) = queue.change(|queue| jobs::change::of_running(queue, &lease.id, changes)) {
        logging::notice(format_args!(
            "a retry or a rerun will not have this change: {}",
            error.first_line()
        ));
    }
}

fn nothing_to_change(id: &LeaseId, known: &Known) -> Error {
    match known.entry(id) {
        Some(entry) if known.snapshot.is_living(&entry.lease.id) => {
            Error::request(format!("{} is no longer waiting", describe(entry)))
                .with_remedy("leave --wait out")
        }
        _ => Error::request(format!("{id} has already ended"))
            .with_remedy("tfgpu rerun takes a new request"),
    }
}
