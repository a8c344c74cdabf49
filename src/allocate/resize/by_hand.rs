//! `tfgpu change` of a running lease's size. The monitor does it for a user whose container root's engine runs.

use super::resizer::{Resized, Wish, resize};
use super::sizer;
use crate::allocate::lookup::{self, describe};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::host::{child, namespace, socket};
use crate::ledger::Ledger;
use crate::ledger::monitor_dir::{HOW_TO_START, MonitorDir};
use crate::model::lease::{Lease, LeaseId};
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::snapshot::Entry;
use crate::text::join;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What the monitor is asked.
#[derive(Serialize, Deserialize)]
struct Question {
    id: LeaseId,
    sizes: BTreeMap<String, String>,
}

/// `sizes` has a floor, a ceiling or both. It returns lines that say what has been done.
pub fn change(config: &Config, entry: &Entry, sizes: &Settings) -> Result<String> {
    let lease = &entry.lease;
    if lease.slurm_job.is_some() {
        return Err(
            Error::request(format!("Slurm has set the size of {}", describe(entry)))
                .with_remedy("submit it again with more shards"),
        );
    }
    let outcome = if entry.own {
        as_owner(config, &lease.id, sizes)
    } else if Identity::current().is_root() {
        child::act_as(lease.uid, || as_owner(config, &lease.id, sizes))
    } else if lookup::is_this_users(entry) {
        ask_monitor(config, &lease.id, sizes)
    } else {
        return Err(lookup::not_yours(entry));
    };
    let subject = describe(entry);
    match outcome {
        Ok(news) => Ok(format!("{subject} {news}")),
        Err(error) => Err(Error {
            summary: format!("{subject} keeps its size, because {}", error.summary),
            ..error
        }),
    }
}

fn as_owner(config: &Config, id: &LeaseId, sizes: &Settings) -> Result<String> {
    let request = Request::from_settings(sizes.clone(), Spelling::Flags)?;
    let has_floor = sizes
        .get(Key::Memory)
        .or(sizes.get(Key::Fraction))
        .is_some();
    let wish = Wish::ByHand {
        floor: has_floor.then_some(request.share),
        ceiling: request.up_to,
    };
    let Resized {
        before,
        after,
        state,
    } = resize(config, id, &wish)?;
    sizer::start_if_needed(config, &after, &state.inventory)?;
    Ok(news(&before, &after))
}

fn news(before: &Lease, after: &Lease) -> String {
    let mut sizes = Vec::from_iter(after.gpus.iter().map(|gpu| match gpu.range {
        Some(range) => format!(
            "{}, is guaranteed {}, and may grow to {}",
            gpu.share, range.floor, range.ceiling
        ),
        None => gpu.share.to_string(),
    }));
    sizes.dedup();
    let mut news = format!("now has {}", join(sizes, "; and on its next GPU "));
    let mut pairs = before.gpus.iter().zip(&after.gpus);
    if pairs.any(|(old, new)| new.ceiling() > old.ceiling()) {
        news += "\nTensorFlow, JAX and CuPy keep the limit that they started with, so they can use more only in a new process.";
    }
    news
}

fn ask_monitor(config: &Config, id: &LeaseId, sizes: &Settings) -> Result<String> {
    let monitor = MonitorDir::of(&config.state_dir).connect().map_err(|_| {
        Error::host(
            "root's engine runs it, and the monitor, which would change it for you, is not running",
        )
        .with_remedy(format!("use sudo, or {HOW_TO_START}"))
    })?;
    let question = Question {
        id: id.clone(),
        sizes: sizes.to_record(),
    };
    let doing = "ask the monitor";
    let answer = socket::ask(
        monitor,
        &serde_json::json!(question).to_string(),
        2 * config.longest_resize(),
    );
    serde_json::from_str(&answer.context(doing)?).context(doing)?
}

/// The monitor's side. `uid` is that of whoever asks.
pub fn answer(config: &Config, question: &str, uid: u32) -> String {
    let change = || {
        let Question { id, sizes } = serde_json::from_str(question).context("read the request")?;
        let id =
            LeaseId::parse(id.as_str()).ok_or_else(|| Error::request("that is no lease's ID"))?;
        if Ledger::of(config)
            .own(&id)
            .is_none_or(|lease| lease.uid != uid)
        {
            return Err(Error::host("it is not a running container of yours"));
        }
        // The monitor's unit makes the cgroups read-only.
        namespace::enter_hosts_mounts().or_log("enter the host's mounts");
        as_owner(config, &id, &Settings::from_record(&sizes))
    };
    serde_json::json!(change()).to_string()
}
