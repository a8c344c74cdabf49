//! Reads a real host's GPUs, so that one sick GPU neither stops nor renumbers the others.

use super::assembly::{self, SickGpus};
use super::scope::Opening;
use super::{MayChange, Scope};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Sickness, Topic};
use crate::model::closure::Cordons;
use crate::model::gpu::Inventory;
use crate::nvidia::cap_library;
use crate::nvidia::driver::Driver;
use crate::nvidia::driver::roster::{Listed, Roster};
use crate::nvidia::hard_limit;
use crate::nvidia::nvml::query::{Answers, Opened, Query, QueryFailure};
use crate::nvidia::nvml::triage::{self, Diagnosis};
use log::debug;
use std::time::{Duration, Instant};

/// The kernel module's list, with a place kept for each GPU that has left it since the host booted.
pub fn roster(driver: &Driver, config: &Config) -> Result<Roster> {
    let earlier = Notes::of(config).read(Topic::Roster).unwrap_or_default();
    Ok(Roster::new(driver.list_gpus(config.nvml_timeout)?, earlier))
}

pub fn inventory(
    driver: &Driver,
    config: &Config,
    cordons: &Cordons,
    scope: Scope,
) -> Result<Inventory> {
    let timeout = config.nvml_timeout;
    let notes = Notes::of(config);
    let roster = roster(driver, config)?;
    let may_write = scope.may_change != MayChange::Nothing;
    if roster.has_changed && may_write {
        notes
            .write_as_root(Topic::Roster, &roster.all())
            .or_log("note the list of GPUs");
    }
    if scope.may_change == MayChange::OwnFilesAndNodes {
        for gpu in &roster.present {
            driver.make_gpu_node(gpu.minor, timeout);
        }
    }

    let mut guarded = GuardedQuery {
        query: Query {
            driver,
            roster: &roster.present,
            hidden: Vec::new(),
            devices: scope.devices,
            links: scope.links,
            vitals: scope.has_vitals(),
            cuda_version: scope.cuda_version,
            work_since: scope.work_since,
        },
        sick: SickGpus::new(),
        unasked: Vec::new(),
        notes: &notes,
        may_write,
        timeout,
    };
    guarded.hide_known_trouble(cordons, scope)?;
    if scope.hides_others {
        guarded.hide_unasked();
    }
    let answers = guarded.ask_around_sick_gpus()?;

    let mut inventory = assembly::assemble(
        &guarded.query,
        answers,
        &roster.gone,
        &guarded.sick,
        timeout,
    )?;
    inventory
        .gpus
        .retain(|gpu| guarded.unasked.iter().all(|other| other.index != gpu.index));
    inventory.lumps_processes = driver.is_behind_gvisor();
    if inventory.lumps_processes {
        // NVML lists everything as PID 1. With no list, a GPU's use is first set against its leases.
        for gpu in &mut inventory.gpus {
            gpu.processes = None;
            gpu.work = None;
        }
    }
    hard_limit::assess(&mut inventory, driver, config);
    cap_library::assess(&mut inventory, driver, config, may_write);
    Ok(inventory)
}

/// A query, and the GPUs that it must keep away from.
struct GuardedQuery<'a> {
    query: Query<'a>,
    sick: SickGpus,
    /// Those that are hidden only because the request does not name them.
    unasked: Vec<&'a Listed>,
    notes: &'a Notes,
    may_write: bool,
    timeout: Duration,
}

impl<'a> GuardedQuery<'a> {
    fn hide_known_trouble(&mut self, cordons: &Cordons, scope: Scope) -> Result<()> {
        for gpu in self.query.roster {
            let is_cordoned = cordons.reason(&gpu.uuid_or_empty()).is_some();
            match self.notes.read(Topic::Sick(&gpu.pci)) {
                Some(sickness)
                    if scope.opening >= Opening::SickToo
                        && !is_cordoned
                        && self.has_recovered(gpu, sickness)? => {}
                Some(sickness) => self.hide_sick(gpu, sickness),
                None if is_cordoned && scope.opening < Opening::CordonedToo => {
                    self.query.hidden.push(gpu)
                }
                None => {}
            }
        }
        Ok(())
    }

    /// NVML opens every GPU that it can see, one after another.
    fn hide_unasked(&mut self) {
        let (asked, unasked): (Vec<&Listed>, Vec<&Listed>) =
            self.query.visible().into_iter().partition(|gpu| {
                self.query
                    .devices
                    .iter()
                    .any(|selector| gpu.may_be_named_by(selector))
            });
        // A request that names no GPU could get any. One that names only wrong ones is told which there are.
        if !asked.is_empty() {
            self.query.hidden.extend(&unasked);
            self.unasked = unasked;
        }
    }

    fn hide_sick(&mut self, gpu: &'a Listed, sickness: Sickness) {
        debug!("hiding GPU {} from NVML, which it stops", gpu.index);
        self.sick.insert(gpu.index, sickness);
        self.query.hidden.push(gpu);
    }

    /// Tests a sick GPU again if that is due, and drops its note if it passes.
    fn has_recovered(&self, gpu: &Listed, sickness: Sickness) -> Result<bool> {
        let topic = Topic::Sick(&gpu.pci);
        if !self.may_write || !sickness.is_due_for_test() || !self.notes.may_change(topic) {
            return Ok(false);
        }
        // The test is noted first, so that others do not run it at the same time.
        self.notes.write(topic, &sickness.tested_now());
        if !triage::has_recovered(&self.query, gpu, self.timeout)? {
            return Ok(false);
        }
        self.notes.remove(topic)?;
        Ok(true)
    }

    /// If NVML fails, finds the GPUs that are to blame, and asks again without them.
    fn ask_around_sick_gpus(&mut self) -> Result<Answers> {
        let began = Instant::now();
        let answers = self.ask()?;
        let Some(failure) = &answers.failure else {
            return Ok(answers);
        };
        debug!("NVML failed ({failure:?}), so each GPU is tested alone");
        // Only the others can show that the fault is a GPU's, and not the driver's.
        let mut hidden = self.query.hidden.clone();
        hidden.retain(|gpu| !self.unasked.contains(gpu));
        let with_unasked = Query {
            hidden,
            ..self.query
        };
        let Diagnosis::Gpus(culprits) = triage::diagnose(&with_unasked, began, self.timeout)?
        else {
            return Ok(answers);
        };
        for (gpu, failure) in culprits {
            let sickness = Sickness::new(failure == QueryFailure::HUNG);
            if self.may_write {
                self.notes.write(Topic::Sick(&gpu.pci), &sickness);
            }
            self.hide_sick(gpu, sickness);
        }
        self.ask()
    }

    fn ask(&self) -> Result<Answers> {
        if self.query.roster.is_empty() || !self.query.visible().is_empty() {
            return self.query.run(self.timeout);
        }
        // With every GPU hidden, NVML has only its version to give, and its file's name has that too.
        let opened = Opened {
            driver_version: self.query.driver.version_in_file_name(),
            ..Opened::default()
        };
        Ok(Answers {
            opened: Some(opened),
            ..Answers::default()
        })
    }
}
