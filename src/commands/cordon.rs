//! `tfgpu cordon`, `uncordon` and `release`.

use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::driver::Driver;
use crate::host::gpus as hardware;
use crate::host::gpus::Hardware;
use crate::host::gpus::roster::{Listed, Roster};
use crate::host::notes::Topic;
use crate::host::nvml::query::Scope;
use crate::ledger::cordons::Cordons;
use crate::ledger::{Ledger, Life, State, cordons as cordon};
use crate::model::gpu::Gpu;
use crate::model::request::Selector;
use crate::text::{clip, excerpt};

#[derive(clap::Args)]
pub struct Cards {
    /// nvidia-smi indices, UUIDs or the start of one
    #[arg(value_name = "GPU", value_delimiter = ',', value_parser = Selector::parse, required_unless_present = "all")]
    gpus: Vec<Selector>,
    /// Every GPU, present or not
    #[arg(long, conflicts_with = "gpus")]
    all: bool,
}

/// Empty where the driver cannot tell.
fn roster(config: &Config) -> Roster {
    let driver = Driver::find(&config.driver_root);
    driver
        .and_then(|driver| {
            hardware::roster(
                &driver,
                config,
                &crate::host::notes::Notes::at(&config.data_dir, &config.state_dir),
            )
        })
        .unwrap_or_default()
}

/// Each GPU's index and UUID. NVML opens every GPU, so it is asked only if the kernel module cannot tell.
fn cards(config: &Config) -> Result<Vec<Gpu>> {
    let roster = roster(config);
    let roster = roster.all();
    if !roster.is_empty() && roster.iter().all(|gpu| gpu.uuid.is_some()) {
        return Ok(roster.iter().map(|gpu| gpu.unread()).collect());
    }
    Ok(Hardware::find(config)?
        .inventory(config, Scope::default())?
        .gpus)
}

/// A whole UUID needs no NVML, which a card that deserves a cordon may have broken.
fn uuids(config: &Config, selectors: &[Selector]) -> Result<Vec<String>> {
    let gpus = if selectors
        .iter()
        .all(|selector| selector.whole_uuid().is_some())
    {
        Vec::new()
    } else {
        cards(config)?
    };
    let mut uuids = Vec::new();
    for selector in selectors {
        let named: Vec<&Gpu> = gpus
            .iter()
            .filter(|gpu| selector.matches(gpu.index, &gpu.uuid.0))
            .collect();
        let why = match (selector.whole_uuid(), &named[..]) {
            (Some(uuid), _) => {
                uuids.push(uuid);
                continue;
            }
            (_, []) => "no GPU here",
            (_, [_, _, ..]) if matches!(selector, Selector::Uuid(_)) => "several GPUs",
            _ if named.iter().any(|gpu| gpu.uuid.0.is_empty()) => {
                "a GPU that does not tell its UUID"
            }
            _ => {
                uuids.extend(named.iter().map(|gpu| gpu.uuid.0.clone()));
                continue;
            }
        };
        return Err(Error::request(format!(
            "{selector} names {why}: give a whole UUID, as nvidia-smi -L shows"
        )));
    }
    Ok(uuids)
}

impl Cards {
    pub fn cordon(&self, config: &Config, reason: &str) -> Result<String> {
        let names = if self.all {
            vec![cordon::ALL.into()]
        } else {
            uuids(config, &self.gpus)?
        };
        let one = |name: &String| {
            cordon::add(&config.data_dir, name, &clip(reason, 1024))
                .map(|()| format!("cordoned {name}\n"))
        };
        names.iter().map(one).collect()
    }

    fn names(&self, gpu: &Listed) -> bool {
        let uuid = gpu.uuid_or_empty();
        self.all
            || self
                .gpus
                .iter()
                .any(|selector| selector.matches(gpu.index, &uuid.0))
    }

    /// Drops what was noted against these GPUs, and says so.
    fn forget_trouble(&self, config: &Config, roster: &Roster) -> Result<String> {
        let notes = crate::host::notes::Notes::at(&config.data_dir, &config.state_dir);
        let mut said = String::new();
        let mut caps_failed = false;
        for gpu in roster.present.iter().filter(|gpu| self.names(gpu)) {
            if notes.remove(Topic::Sick(&gpu.pci))? {
                said += &format!("GPU {} will be tried again\n", gpu.index);
            }
            caps_failed |= notes.remove(Topic::FailedController)?;
            caps_failed |= notes.remove(Topic::FailedCap(&gpu.uuid_or_empty()))?;
        }
        if caps_failed {
            said += "hard limits will be tried again\n";
        }
        Ok(said)
    }

    /// Gives up the indices of those of these GPUs that have left the host, and says so.
    fn forget_gone(&self, config: &Config, roster: &Roster) -> Result<String> {
        let forgotten: Vec<&Listed> = roster.gone.iter().filter(|gpu| self.names(gpu)).collect();
        let mut kept = roster.all();
        kept.retain(|gpu| !forgotten.contains(gpu));
        if !forgotten.is_empty()
            && !crate::host::notes::Notes::at(&config.data_dir, &config.state_dir)
                .write_as_root(Topic::Roster, &kept)
        {
            return Err(Error::host(
                "cannot change the list of this host's GPUs: run this as root",
            ));
        }
        Ok(forgotten
            .iter()
            .map(|gpu| format!("GPU {} is forgotten, and later GPUs move up\n", gpu.index))
            .collect())
    }

    pub fn uncordon(&self, config: &Config) -> Result<String> {
        let roster = roster(config);
        let retried = self.forget_trouble(config, &roster)?;
        let Cordons(mut cordons) = Cordons::read(&config.data_dir)?;
        let names = if self.all {
            cordons.keys().cloned().collect()
        } else {
            uuids(config, &self.gpus)?
        };
        if let Some(reason) = cordons.get(cordon::ALL).cloned().filter(|_| !self.all) {
            // The others stay out of service, each under a cordon of its own.
            let gpus = cards(config)?;
            if let Some(silent) = gpus.iter().find(|gpu| gpu.uuid.0.is_empty()) {
                return Err(Error::host(format!(
                    "GPU {} does not tell its UUID, so it would lose its cordon too: run uncordon --all, then cordon the others by UUID",
                    silent.index
                )));
            }
            for uuid in gpus.into_iter().map(|gpu| gpu.uuid.0) {
                cordon::add(
                    &config.data_dir,
                    &uuid,
                    cordons.entry(uuid.clone()).or_insert(reason.clone()),
                )?;
            }
            cordon::remove(&config.data_dir, cordon::ALL)?;
        }
        let one = |name: &String| match cordons.remove(name) {
            Some(_) => cordon::remove(&config.data_dir, name)
                .map(|()| format!("uncordoned {}\n", excerpt(name))),
            None => Ok(format!("{name} was not cordoned\n")),
        };
        let uncordoned: Result<String> = names.iter().map(one).collect();
        Ok(retried + &uncordoned? + &self.forget_gone(config, &roster)?)
    }
}

pub fn release(config: &Config, start: &str, force: bool) -> Result<String> {
    let ledger = Ledger::at(&config.state_dir);
    let snapshot = ledger.snapshot()?;
    let ids = snapshot
        .entries
        .iter()
        .map(|entry| &entry.lease.id)
        .chain(snapshot.ignored.iter().map(|(id, _)| id));
    let wanted = start.trim().to_ascii_lowercase();
    let named: Vec<_> = ids
        .filter(|id| !wanted.is_empty() && id.to_string().starts_with(&wanted))
        .collect();
    let [id] = named[..] else {
        let how_many = if named.is_empty() {
            "no lease's ID starts"
        } else {
            "several leases' IDs start"
        };
        return Err(Error::request(format!(
            "{how_many} with {}: tfgpu status --json lists them",
            excerpt(start)
        )));
    };
    if let Some(entry) = snapshot.entries.iter().find(|entry| entry.lease.id == *id) {
        let label = entry.lease.label();
        if !entry.own && !ledger.me.is_root() {
            return Err(Error::host(format!(
                "lease {id} ({label}) is not yours: ask its owner, or root"
            )));
        }
        if !force
            && entry.lease.state == State::Bound
            && matches!(entry.life, Life::Running | Life::Stopped)
        {
            return Err(Error::request(format!(
                "{label} is still running as pid {}: stop it, or add --force to give its room away regardless",
                entry.lease.pid.unwrap_or_default()
            )));
        }
    }
    ledger.end(id).map(|()| format!("released {id}\n"))
}
