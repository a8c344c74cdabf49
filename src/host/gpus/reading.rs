//! Reads a real host's GPUs, so that one sick GPU neither stops nor renumbers the others.

use super::assembly;
use super::roster::{Listed, Roster};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::driver::Driver;
use crate::host::hard_limit;
use crate::host::notes::{Notes, Sickness, Topic};
use crate::host::nvml::child::Silence;
use crate::host::nvml::query::{Answers, Failure, Opened, Plan, Scope, Survey};
use crate::host::nvml::triage::{self, Diagnosis};
use crate::ledger::cordons::Cordons;
use crate::model::gpu::Inventory;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The kernel module's list, with a place kept for each GPU that has left it since the host booted.
pub fn roster(driver: &Driver, config: &Config, notes: &Notes) -> Result<Roster> {
    let earlier: Vec<Listed> = notes.read(Topic::Roster).unwrap_or_default();
    Ok(Roster::new(
        super::roster::read(driver, config.nvml_timeout)?,
        earlier,
    ))
}

pub fn inventory(driver: &Driver, config: &Config, scope: Scope) -> Result<Inventory> {
    let timeout = config.nvml_timeout;
    let notes = crate::host::notes::Notes::at(&config.data_dir, &config.state_dir);
    let roster = roster(driver, config, &notes)?;
    if roster.is_news {
        notes.write_as_root(Topic::Roster, &roster.all());
    }
    if scope.make_nodes {
        roster
            .present
            .iter()
            .for_each(|gpu| driver.make_gpu_node(gpu.minor, timeout));
    }

    let cordons = Cordons::read(&config.data_dir)?;
    let mut plan = Plan {
        driver,
        roster: &roster.present,
        hidden: Vec::new(),
        scope,
    };
    let mut sick = BTreeMap::new();
    for gpu in &roster.present {
        let is_cordoned = cordons.reason(&gpu.uuid_or_empty()).is_some();
        let mut sickness = notes.read(Topic::Sick(&gpu.pci));
        if !scope.for_request && !is_cordoned {
            sickness = retest(&plan, gpu, sickness, &notes, timeout)?;
        }
        if sickness.is_some() || (is_cordoned && scope.for_request) {
            plan.hidden.push(gpu);
        }
        sick.extend(sickness.map(|sickness| (gpu.index, sickness)));
    }

    let began = Instant::now();
    let mut answers = survey(&plan, timeout)?;
    if answers.failure.is_some()
        && let Diagnosis::Gpus(culprits) = triage::diagnose(&plan, began, timeout)?
    {
        for (gpu, failure) in culprits {
            let sickness = Sickness::new(failure == Failure::Silent(Silence::Hung));
            notes.write(Topic::Sick(&gpu.pci), &sickness);
            sick.insert(gpu.index, sickness);
            plan.hidden.push(gpu);
        }
        answers = survey(&plan, timeout)?;
    }
    let mut inventory = assembly::assemble(&plan, answers, &roster.gone, &sick, timeout)?;
    hard_limit::assess(&mut inventory, driver, config, &notes);
    Ok(inventory)
}

/// Tries a sick GPU again if that is due, and returns what is known of it afterwards.
fn retest(
    plan: &Plan,
    gpu: &Listed,
    noted: Option<Sickness>,
    notes: &Notes,
    timeout: Duration,
) -> Result<Option<Sickness>> {
    let topic = Topic::Sick(&gpu.pci);
    let Some(sickness) = noted else {
        return Ok(None);
    };
    if !sickness.is_due_for_test() || !notes.may_change(topic) {
        return Ok(noted);
    }
    // First, so that others do not test it at the same time.
    notes.write(topic, &sickness.tested_now());
    if !triage::has_recovered(plan, gpu, timeout)? {
        return Ok(noted);
    }
    notes.remove(topic)?;
    Ok(None)
}

fn survey(plan: &Plan, timeout: Duration) -> Result<Answers> {
    if plan.roster.is_empty() || !plan.visible().is_empty() {
        return Survey::run(plan, timeout);
    }
    // With every GPU hidden, NVML has only its version to give, and its file's name has that too.
    let opened = Opened {
        driver_version: plan.driver.version_in_file_name(),
        ..Opened::default()
    };
    Ok(Answers {
        opened: Some(opened),
        ..Answers::default()
    })
}
