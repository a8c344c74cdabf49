//! `tfgpu history`.

mod text;

use super::output::{self, Exit, JsonList};
use crate::allocate::lookup::{self, Known};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{calendar, logging};
use crate::ledger::Ledger;
use crate::ledger::history::{Filter, History, KnownGpu, Past};
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::episode::Ending;
use crate::model::gpu::{GpuLabel, GpuUuid};
use crate::model::lease::{GpuShare, LeaseId};
use crate::model::outcome::Outcome;
use crate::model::units::Bytes;
use crate::placement::{self, Suggestion};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Show this job or lease in full, by name or ID, with the share to ask for next time
    #[arg(value_name = "JOB", conflicts_with_all = ["user", "since"])]
    id: Option<String>,
    /// List only this user's leases, by name or by UID
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// Go back this far, such as 30d, or to a date, such as 2027-01-15
    #[arg(long, value_name = "TIME", value_parser = calendar::since, default_value = "7d")]
    since: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One lease or refusal. The fields are those of `history --json`.
#[derive(Serialize)]
struct Item {
    id: LeaseId,
    user: String,
    uid: u32,
    name: String,
    request: String,
    /// Whether it had no lease.
    outside: bool,
    gpus: Vec<ItemGpu>,
    queued_seconds: f64,
    /// In Unix seconds, as `ended` is.
    started: u64,
    ended: Option<u64>,
    seconds: f64,
    reason: Option<Ending>,
    detail: Option<String>,
    outcome: Option<Outcome>,
    exit_code: Option<u8>,
    peak_bytes: Option<Bytes>,
    /// Whether the peak is only the most that a sample saw.
    peak_is_sampled: bool,
    /// The last allocation that the capping library refused, and what the lease held then.
    refused_bytes: Option<Bytes>,
    refused_beside_bytes: Option<Bytes>,
    mean_utilization_percent: Option<u64>,
    busy_seconds: f64,
    idle_seconds: f64,
    suggested_bytes: Option<Bytes>,
    #[serde(skip)]
    suggestion: Option<Suggestion>,
}

#[derive(Serialize)]
struct ItemGpu {
    uuid: GpuUuid,
    index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mig_index: Option<u32>,
    share_bytes: Bytes,
    capacity_bytes: Bytes,
    #[serde(skip)]
    has_changed: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let history = open(config)?;
    let gpus = Vec::from_iter(history.gpus()?.into_values());
    let item = |past| Item::of(past, &gpus, config);
    let filter = Filter {
        since_ms: args.since * 1000,
        user: args.user.as_deref(),
    };
    if let Some(typed) = &args.id {
        let items = Vec::from_iter(find(typed, &history, config)?.into_iter().map(item));
        print_in_full(&items, args.json)?;
    } else if args.json {
        let mut list = JsonList::default();
        history.each_matching(&filter, |past| list.print(&item(past)))?;
        list.finish()?;
    } else {
        let mut table = text::Table::default();
        history.each_matching(&filter, |past| table.print(&item(past)))?;
        table.finish(args.since)?;
    }
    Ok(Exit::Success)
}

fn print_in_full(items: &[Item], as_json: bool) -> Result<()> {
    if as_json {
        return output::print_json(&items);
    }
    output::print(crate::text::join(items.iter().map(text::in_full), "\n"))
}

/// Opens history, with a warning if it is not being kept up to date.
pub fn open(config: &Config) -> Result<History> {
    let history = History::open_to_read(&config.data_dir)?;
    let monitor = MonitorDir::of(&config.state_dir);
    if let Some(fault) = monitor.recording_fault() {
        logging::notice(format_args!(
            "the latest leases may be missing: {}",
            fault.first_line()
        ));
    } else if !monitor.has_monitor() {
        logging::notice("no monitor is running, so the latest leases may be missing");
    }
    Ok(history)
}

/// A job has a lease for each attempt. Other work's name means this user's last of that name.
fn find(typed: &str, history: &History, config: &Config) -> Result<Vec<Past>> {
    let known = Known::read(&Ledger::at(&config.state_dir))?;
    let by_id = history.with_id_starting(&typed.trim().to_ascii_lowercase())?;
    let (ids, unknown) = match lookup::find_id(typed, by_id.iter().map(|past| &past.episode.id)) {
        Ok(id) => (vec![id], None),
        Err(error) => (known.find(typed).unwrap_or_default(), Some(error)),
    };
    let mut found = Vec::new();
    for id in &ids {
        let leases = known
            .job(id)
            .map_or(vec![id], |(_, job)| job.leases.iter().collect());
        for lease in leases {
            found.extend(history.with_id_starting(lease.as_str())?);
        }
    }
    if found.is_empty() {
        found = history.last_named(typed, Identity::current().uid())?;
    }
    match unknown {
        Some(error) if found.is_empty() => {
            Err(error.with_remedy("tfgpu history lists them, a few seconds after they begin"))
        }
        _ => Ok(found),
    }
}

impl Item {
    fn of(past: Past, known: &[KnownGpu], config: &Config) -> Self {
        let Past { episode, user } = past;
        let suggestion = placement::suggest(&episode, config.context_reserve);
        let shortfall = episode.measures.shortfall;
        let gpus = episode.gpus.iter().map(|part| ItemGpu::of(part, known));
        Self {
            gpus: gpus.collect(),
            queued_seconds: seconds(episode.queued_ms),
            started: episode.started_ms / 1000,
            ended: episode.ending.map(|_| episode.ended_ms() / 1000),
            seconds: seconds(episode.duration_ms),
            peak_bytes: episode.measures.peak,
            peak_is_sampled: !episode.measures.is_peak_counted,
            refused_bytes: shortfall.map(|shortfall| shortfall.asked),
            refused_beside_bytes: shortfall.map(|shortfall| shortfall.beside),
            mean_utilization_percent: episode.measures.mean_utilization(),
            busy_seconds: seconds(episode.measures.busy_ms),
            idle_seconds: seconds(episode.measures.idle_ms),
            suggested_bytes: suggestion.map(|suggestion| suggestion.share),
            suggestion,
            outcome: episode.outcome(),
            exit_code: episode.exit.map(|exit| exit.code),
            id: episode.id,
            user,
            uid: episode.uid,
            name: episode.name,
            request: episode.request,
            outside: episode.outside,
            reason: episode.ending,
            detail: episode.detail,
        }
    }
}

impl ItemGpu {
    fn of(part: &GpuShare, known: &[KnownGpu]) -> Self {
        let known = known.iter().find(|gpu| gpu.uuid == part.uuid);
        let label = known.and_then(|gpu| gpu.label);
        Self {
            uuid: part.uuid.clone(),
            index: label.map(|label| label.index),
            mig_index: label.and_then(|label| label.mig_index),
            share_bytes: part.share,
            capacity_bytes: part.capacity,
            has_changed: part.past.is_some(),
        }
    }

    fn label(&self) -> Option<GpuLabel> {
        Some(GpuLabel {
            index: self.index?,
            mig_index: self.mig_index,
        })
    }
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
