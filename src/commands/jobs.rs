//! `tfgpu jobs`.

use super::hosts::{self, HostsFlag};
use super::output::{self, BOLD, Exit, JsonList, labelled, outcome_cell, paint};
use crate::allocate::lookup::{self, Known};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::remote::{self, Answer, Host};
use crate::host::{calendar, users};
use crate::jobs::view::{Item, Obstacle, Phase, Viewer};
use crate::jobs::wake;
use crate::ledger::Ledger;
use crate::ledger::jobs::Queue;
use crate::model::episode::describe_request;
use crate::model::job::Job;
use crate::model::lease::LeaseId;
use crate::text::{counted, join, plain, shell_word, span};
use serde_json::json;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Show only these jobs, by name or ID. One job is shown in full
    #[arg(value_name = "JOB", conflicts_with_all = ["since", "hosts"])]
    jobs: Vec<String>,
    /// Leave out the jobs that ended earlier than this, such as 30d or 2027-01-15
    #[arg(long, value_name = "TIME", value_parser = calendar::since, default_value = "7d")]
    since: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: HostsFlag,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    if let Some(hosts) = args.hosts.chosen(config)? {
        return of_hosts(&hosts, args);
    }
    let known = read_with_runners(config)?;
    let named: HashSet<LeaseId> = known.find_all(&args.jobs)?.into_iter().collect();
    if let Some(id) = named.iter().find(|id| known.job(id).is_none()) {
        return Err(lookup::not_submitted(id));
    }
    let viewer = Viewer::new(config);
    if let [id] = Vec::from_iter(&named)[..]
        && let Some((queue, job)) = known.job(id)
        && !args.json
    {
        output::print(in_full(queue, job, &viewer))?;
        return Ok(Exit::Success);
    }

    let is_wanted = |job: &&Job| match job.end() {
        _ if !args.jobs.is_empty() => named.contains(&job.id),
        Some(end) => end.at.unix_ms / 1000 >= args.since,
        None => true,
    };
    let mut items = Vec::new();
    for queue in &known.queues {
        items.extend(viewer.items(
            queue,
            &Vec::from_iter(queue.jobs.all.iter().filter(is_wanted)),
        ));
    }
    items.sort_by_key(|item| item.submitted);
    if args.json {
        let mut list = JsonList::default();
        items.iter().try_for_each(|item| list.print(item))?;
        list.finish()?;
    } else {
        output::print_painted(&table(
            &Vec::from_iter(&items),
            args.since,
            Some(&users::host_name()),
        ))?;
    }
    known.queues.iter().for_each(tell_of_fault);
    Ok(Exit::Success)
}

fn of_hosts(hosts: &[Host], args: &Args) -> Result<Exit> {
    let question = format!("jobs --json --since {}", calendar::universal(args.since));
    let answers: Vec<Answer<Vec<Item>>> = remote::ask_all(hosts, &hosts::words(&question));
    // Hosts that share a home list each other's jobs, but only a job's own knows its peak and its start.
    let mut items: Vec<&Item> = Vec::new();
    let mut places = HashMap::new();
    for item in hosts::answered(&answers).flat_map(|(_, items)| items) {
        let place = *places.entry(&item.id).or_insert(items.len());
        match items.get_mut(place) {
            Some(known) if item.peak_bytes.is_some() || item.starts_by.is_some() => *known = item,
            Some(_) => {}
            None => items.push(item),
        }
    }
    items.sort_by_key(|item| item.submitted);
    if args.json {
        output::print_json(&json!({"hosts": hosts::for_json(&answers, |_| ()), "jobs": items}))?;
    } else {
        output::print_painted(&(table(&items, args.since, None) + &hosts::missing_rows(&answers)))?;
    }
    Ok(hosts::conclude(&answers))
}

/// A queue that a reboot or a kill has left with no runner gets one, which first sees to what was lost.
pub fn read_with_runners(config: &Config) -> Result<Known> {
    let mut known = Known::read(&Ledger::at(&config.state_dir))?;
    for queue in &mut known.queues {
        if wake::start_runner_if_needed(queue).or_log("start the runner") == Some(true) {
            wake::wait_until_seen(queue, || false);
            queue.refresh()?;
        }
    }
    Ok(known)
}

fn tell_of_fault(queue: &Queue) {
    if let Some(fault) = queue.runners_report().fault
        && !queue.jobs.have_all_ended()
    {
        let host = &queue.jobs.site.host;
        logging::notice(format_args!(
            "your jobs on {host} cannot start for now: {fault}"
        ));
    }
}

/// The name comes last and is never cut, because a sweep's jobs differ only there. Any host but `here` follows it.
fn table(items: &[&Item], since: u64, here: Option<&str>) -> String {
    if items.is_empty() {
        return format!("No jobs since {}.\n", calendar::date_and_time(since));
    }
    let row = |[id, state, tries, time, peak, start, name]: [&str; 7]| {
        format!("{id:8.8} {state:13} {tries:>4} {time:>7} {peak:>8} {start:11} {name}")
    };
    let heading = row(["JOB", "STATE", "RUNS", "TIME", "PEAK", "STARTS BY", "NAME"]);
    let mut text = paint(BOLD, &heading) + "\n";
    for item in items {
        let mut name = item.name.clone();
        if Some(item.host.as_str()) != here {
            name += &format!(" (on {})", item.host);
        }
        let start = match item.starts_by {
            Some(time) => calendar::without_year(time),
            None if item.state == Phase::Waiting => "?".into(),
            None => "-".into(),
        };
        text += &row([
            item.id.as_str(),
            &state(item),
            &item.attempts.to_string(),
            &item.seconds.map_or("-".into(), span_of),
            &item.peak_bytes.map_or("-".into(), |peak| peak.to_string()),
            &start,
            &plain(&name),
        ]);
        text += "\n";
    }
    text
}

fn state(item: &Item) -> String {
    match item.outcome {
        Some(outcome) => outcome_cell(outcome, item.exit_code),
        None => item.state.to_string(),
    }
}

fn span_of(seconds: u64) -> String {
    span(Duration::from_secs(seconds))
}

fn in_full(queue: &Queue, job: &Job, viewer: &Viewer) -> String {
    let Some(item) = viewer.items(queue, &[job]).pop() else {
        return String::new();
    };
    let command = join(item.command.iter().map(|word| shell_word(word)), " ");
    let mut lines = vec![
        ("Job", format!("{} ({})", item.id, item.name)),
        ("Host", item.host.clone()),
        ("Command", command),
        ("Directory", item.directory.clone()),
        ("Asks for", describe_request(&item.request)),
        ("Submitted", calendar::date_and_time(item.submitted)),
    ];
    let earlier = job.earlier.iter();
    lines.extend(earlier.map(|end| ("Earlier", format!("it {}", end.in_words()))));
    match (job.end(), item.seconds) {
        (Some(end), _) => {
            lines.push(("Ended", calendar::date_and_time(end.at.unix_ms / 1000)));
            lines.push(("Outcome", format!("{}: it {}", end.outcome, end.in_words())));
        }
        (None, Some(seconds)) => lines.push(("State", format!("running for {}", span_of(seconds)))),
        (None, None) => {
            lines.push(("State", "waiting".into()));
            lines.extend(why_waiting(viewer.obstacle(queue, job)));
            lines.push(("Starts by", latest_start(&item)));
            let longest = job.longest_wait();
            lines
                .extend(longest.map(|limit| ("Gives up", format!("after {} in all", span(limit)))));
        }
    }
    lines.extend(item.peak_bytes.map(|peak| ("Peak", peak.to_string())));
    if !job.has_ended() && job.retries_left > 0 {
        lines.push(("Retries", format!("{} left", job.retries_left)));
    }
    if job.attempts > 0 {
        lines.push(("Output", item.output));
    }
    labelled(&lines)
}

fn why_waiting(obstacle: Obstacle) -> Vec<(&'static str, String)> {
    let why = match obstacle {
        Obstacle::Job(other) => format!("it comes after {other}, which has not ended"),
        Obstacle::AtOnce(most) => {
            format!("its sweep may run only {} at once", counted(most, "job"))
        }
        Obstacle::Fault(fault) => fault,
        Obstacle::Turn => "its turn has not come yet".into(),
        Obstacle::Room(refusal) => {
            let rows = refusal.details.into_iter().map(|row| ("", row));
            return [("Why", refusal.summary)].into_iter().chain(rows).collect();
        }
    };
    vec![("Why", why)]
}

fn latest_start(item: &Item) -> String {
    match item.starts_by {
        Some(time) => format!(
            "{}, unless a later job goes ahead or a time limit is extended",
            calendar::date_and_time(time)
        ),
        None => "not known, because no time limit says when what is ahead of it will end".into(),
    }
}
