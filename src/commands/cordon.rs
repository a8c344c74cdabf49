//! `tfgpu cordon` and `tfgpu uncordon`.

use super::output::{self, Exit};
use crate::error::{Error, Result};
use crate::host::calendar;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Topic};
use crate::ledger::cordons;
use crate::model::closure::Cordons;
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::request::Selector;
use crate::nvidia::driver::Driver;
use crate::nvidia::driver::roster::{Listed, Roster};
use crate::nvidia::gpus::{self, MayChange, Scope};
use crate::state::reader::Reader;
use crate::text::{clip, excerpt};

const MAX_REASON_CHARS: usize = 1024;

#[derive(clap::Args)]
pub struct GpuSelection {
    /// The GPUs, each as an nvidia-smi index, a UUID or the start of a UUID
    #[arg(value_name = "GPU", value_delimiter = ',', value_parser = Selector::parse)]
    #[arg(required_unless_present = "all")]
    gpus: Vec<Selector>,
    /// Apply this to every GPU
    #[arg(long, conflicts_with = "gpus")]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: GpuSelection,
    /// Give a reason, which users see in tfgpu status and in refusals
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Announce the cordon for this time, such as 3d or '2027-01-15 18:00' [default: now]
    #[arg(long, value_name = "TIME", value_parser = calendar::from)]
    at: Option<u64>,
}

impl GpuSelection {
    fn includes(&self, gpu: &Listed) -> bool {
        let uuid = gpu.uuid_or_empty();
        self.all
            || self
                .gpus
                .iter()
                .any(|selector| selector.matches(gpu.index, &uuid))
    }

    /// A whole UUID needs no NVML, which a GPU that deserves a cordon may have broken.
    pub fn uuids(&self, config: &Config) -> Result<Vec<String>> {
        if self.all {
            let mut gpus = hosts_gpus(config)?;
            gpus.retain(|gpu| gpu.uuid.is_known());
            return Ok(gpus.into_iter().map(|gpu| gpu.uuid.0).collect());
        }
        let mut uuids = Vec::new();
        for selector in &self.gpus {
            match selector.whole_uuid() {
                Some(uuid) => uuids.push(uuid.0),
                // The kernel module's list has no MIG devices.
                None if selector.is_of_mig_device() => {
                    uuids.extend(resolve(selector, &read_gpus(config)?)?)
                }
                None => uuids.extend(resolve(selector, &hosts_gpus(config)?)?),
            }
        }
        Ok(uuids)
    }
}

pub fn cordon(args: &Args, config: &Config) -> Result<Exit> {
    let names = if args.which.all {
        vec![Cordons::ALL.into()]
    } else {
        args.which.uuids(config)?
    };
    let reason = clip(args.reason.as_deref().unwrap_or_default(), MAX_REASON_CHARS);
    let earlier = cordons::read(&config.data_dir)?;
    let mut said = String::new();
    for name in names {
        // An announcement must not put a faulty GPU back into service until then.
        if args.at.is_some() && earlier.in_force.contains_key(&name) {
            said += &format!("{name} is cordoned already, and stays so\n");
            continue;
        }
        cordons::add(&config.data_dir, &name, &reason, args.at)?;
        said += &match args.at {
            Some(at) => format!(
                "{name} will be cordoned from {}\n",
                calendar::date_and_time(at)
            ),
            None => format!("cordoned {name}\n"),
        };
        if let Some(replaced) = earlier.announced.get(&name) {
            said += &format!("  that replaces the maintenance {}\n", replaced.description);
        }
    }
    if args.at.is_some() {
        said += "Until then, work starts there only if its time limit ends before that.\n";
    }
    output::print(said)?;
    Ok(Exit::Success)
}

pub fn uncordon(which: &GpuSelection, config: &Config) -> Result<Exit> {
    let roster = roster(config);
    let mut said = forget_trouble(which, config, &roster)?;
    said += &remove_cordons(which, config)?;
    said += &forget_gone(which, config, &roster)?;
    output::print(said)?;
    Ok(Exit::Success)
}

/// The roster is empty where the driver cannot tell.
fn roster(config: &Config) -> Roster {
    let roster = Driver::find(&config.driver_root).and_then(|driver| gpus::roster(&driver, config));
    roster.or_log("list the GPUs").unwrap_or_default()
}

/// Each GPU's index and UUID. NVML opens every GPU, so it is asked only if the kernel module cannot tell.
fn hosts_gpus(config: &Config) -> Result<Vec<Gpu>> {
    let listed: Vec<Gpu> = roster(config)
        .all()
        .into_iter()
        .map(Listed::unread)
        .collect();
    if !listed.is_empty() && listed.iter().all(|gpu| gpu.uuid.is_known()) {
        return Ok(listed);
    }
    read_gpus(config)
}

fn read_gpus(config: &Config) -> Result<Vec<Gpu>> {
    Ok(Reader::new(config)?
        .inventory(Scope::status(MayChange::OwnFiles))?
        .gpus)
}

fn resolve(selector: &Selector, known: &[Gpu]) -> Result<Vec<String>> {
    let named: Vec<&Gpu> = known.iter().filter(|gpu| selector.names(gpu)).collect();
    let problem = if named.is_empty() {
        "no GPU here"
    } else if named.len() > 1 && !selector.is_by_index() {
        "several GPUs"
    } else if named.iter().any(|gpu| !gpu.uuid.is_known()) {
        "a GPU that does not report its UUID"
    } else {
        return Ok(named.iter().map(|gpu| gpu.uuid.0.clone()).collect());
    };
    Err(Error::request(format!("{selector} names {problem}"))
        .with_remedy("give a whole UUID, as nvidia-smi -L shows"))
}

// Each of the three steps of `uncordon` returns the lines that say what it did.

fn forget_trouble(which: &GpuSelection, config: &Config, roster: &Roster) -> Result<String> {
    let notes = Notes::of(config);
    let mut said = String::new();
    let mut hard_limits_had_failed = false;
    for gpu in roster.present.iter().filter(|gpu| which.includes(gpu)) {
        if notes.remove(Topic::Sick(&gpu.pci))? {
            said += &format!("GPU {} will be tried again\n", gpu.index);
        }
        hard_limits_had_failed |= notes.remove(Topic::FailedController)?;
        hard_limits_had_failed |= notes.remove(Topic::FailedLimit(&gpu.uuid_or_empty()))?;
    }
    if hard_limits_had_failed {
        said += "hard limits will be tried again\n";
    }
    Ok(said)
}

fn remove_cordons(which: &GpuSelection, config: &Config) -> Result<String> {
    let mut cordoned = cordons::read(&config.data_dir)?;
    let names = if which.all {
        cordoned
            .in_force
            .keys()
            .chain(cordoned.announced.keys())
            .cloned()
            .collect()
    } else {
        which.uuids(config)?
    };
    let mut said = String::new();
    if !which.all {
        said += &split_cordon_on_all(&mut cordoned, config)?;
    }
    for name in names {
        if cordoned.in_force.remove(&name).is_some() || cordoned.announced.remove(&name).is_some() {
            cordons::remove(&config.data_dir, &name)?;
            said += &format!("uncordoned {}\n", excerpt(&name));
        } else {
            said += &format!("{name} was not cordoned{}\n", remark_on_parent(&name));
        }
    }
    if let Some(maintenance) = cordoned.announced.get(Cordons::ALL) {
        said += &format!(
            "The maintenance of all GPUs {} stays, until uncordon --all\n",
            maintenance.description
        );
    }
    Ok(said)
}

fn remark_on_parent(uuid: &str) -> &'static str {
    if GpuUuid(uuid.into()).is_of_mig_device() {
        return " by itself. Any cordon on its whole GPU stays";
    }
    ""
}

/// Turns a cordon on all GPUs into one on each, so that the others stay out of service.
fn split_cordon_on_all(cordoned: &mut Cordons, config: &Config) -> Result<String> {
    let mut said = String::new();
    let Some(reason) = cordoned.in_force.remove(Cordons::ALL) else {
        return Ok(said);
    };
    let gpus = hosts_gpus(config)?;
    if let Some(nameless) = gpus.iter().find(|gpu| !gpu.uuid.is_known()) {
        let index = nameless.index;
        return Err(Error::host(format!(
            "GPU {index} does not report its UUID, so it would lose its cordon too"
        ))
        .with_remedy("run uncordon --all, then cordon the others by UUID"));
    }
    for gpu in gpus {
        let reason = cordoned
            .in_force
            .entry(gpu.uuid.0.clone())
            .or_insert(reason.clone());
        cordons::add(&config.data_dir, &gpu.uuid.0, reason, None)?;
        if let Some(replaced) = cordoned.announced.remove(&gpu.uuid.0) {
            said += &format!(
                "the maintenance of {} {} is withdrawn\n",
                gpu.uuid, replaced.description
            );
        }
    }
    cordons::remove(&config.data_dir, Cordons::ALL)?;
    Ok(said)
}

/// Gives up the indices of the named GPUs that have left the host.
fn forget_gone(which: &GpuSelection, config: &Config, roster: &Roster) -> Result<String> {
    let forgotten: Vec<&Listed> = roster
        .gone
        .iter()
        .filter(|gpu| which.includes(gpu))
        .collect();
    if forgotten.is_empty() {
        return Ok(String::new());
    }
    let mut kept = roster.all();
    kept.retain(|gpu| !forgotten.contains(gpu));
    Notes::of(config)
        .write_as_root(Topic::Roster, &kept)
        .map_err(|error| {
            Error::host(format!(
                "cannot change the list of this host's GPUs ({error})"
            ))
            .with_remedy("run this as root")
        })?;
    let lines = forgotten
        .iter()
        .map(|gpu| format!("GPU {} is forgotten, and later GPUs move up\n", gpu.index));
    Ok(lines.collect())
}
