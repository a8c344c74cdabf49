//! Reads a real host's GPUs, so that one sick GPU neither stops nor renumbers the others.

use crate::config::Config;
use crate::cordon::Cordons;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::hard_limit;
use crate::inventory::child::Silence;
use crate::inventory::roster::{self, Listed};
use crate::inventory::survey::{Answers, Failure, Opened, Plan, Scope, Survey};
use crate::inventory::triage::{self, Diagnosis};
use crate::inventory::{Fault, Gpu, GpuUuid, Inventory, numbering};
use crate::ledger::{Ledger, Note, Trouble};
use crate::text::join;
use std::time::Duration;

pub fn inventory(driver: &Driver, config: &Config, scope: Scope) -> Result<Inventory> {
    let timeout = config.nvml_timeout;
    let roster = roster::read(driver, timeout)?;
    if scope.make_nodes {
        roster.iter().for_each(|gpu| driver.make_gpu_node(gpu.minor, timeout));
    }
    let ledger = Ledger::at(&config.state_dir);
    let mut notes = ledger.notes();
    let cordons = if scope.skip_cordoned { Cordons::read(&config.data_dir)? } else { Cordons::default() };
    let must_hide = |gpu: &&Listed| {
        noted_fault(gpu, &notes).is_some() || cordons.reason(&gpu.uuid.clone().unwrap_or_default()).is_some()
    };
    let mut plan = Plan { driver, roster: &roster, hidden: roster.iter().filter(must_hide).collect(), scope };

    let mut answers = survey(&plan, timeout)?;
    if answers.failure.is_some()
        && let Diagnosis::Gpus(culprits) = triage::diagnose(&plan, timeout)?
    {
        for (gpu, failure) in culprits {
            let hangs = failure == Failure::Silent(Silence::Hung);
            notes.push(ledger.note(&gpu.pci, if hangs { Trouble::HangsNvml } else { Trouble::BreaksNvml }));
            plan.hidden.push(gpu);
        }
        answers = survey(&plan, timeout)?;
    }
    let mut inventory = assemble(&plan, answers, &notes, timeout)?;
    hard_limit::assess(&mut inventory, driver, config, &notes);
    Ok(inventory)
}

fn survey(plan: &Plan, timeout: Duration) -> Result<Answers> {
    if plan.roster.is_empty() || !plan.visible().is_empty() {
        return Survey::run(plan, timeout);
    }
    // With every GPU hidden, NVML has only its version to give, and its file's name has that too.
    let opened = Opened { driver_version: plan.driver.version_in_file_name(), ..Opened::default() };
    Ok(Answers { opened: Some(opened), ..Answers::default() })
}

fn assemble(plan: &Plan, answers: Answers, notes: &[Note], timeout: Duration) -> Result<Inventory> {
    let Some(opened) = answers.opened else { return Err(start_failure(plan, &answers, timeout)) };
    let mut gpus = answers.gpus;
    let mut links = answers.links;
    for index in opened.reading {
        if gpus.iter().all(|gpu| gpu.index != index) {
            let crashed = answers.failure == Some(Failure::Silent(Silence::Crashed));
            let fault = if crashed { Fault::breaks_nvml() } else { Fault::hung() };
            gpus.push(Gpu { index, fault: Some(fault), ..Gpu::default() });
        }
    }
    let count = opened.count as usize;
    numbering::renumber(&mut gpus, &mut links, count, plan.roster, &plan.visible());
    gpus.iter_mut().for_each(|gpu| plan.driver.check_node(gpu));

    // A roster that has fewer GPUs than NVML does is not this host's whole list.
    let roster = if count > plan.roster.len() { &[] } else { plan.roster };
    for listed in roster {
        if let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.index == listed.index) {
            fill_in(gpu, listed);
        } else if plan.hidden.contains(&listed) {
            gpus.push(hidden(listed, notes, &gpus));
        } else if count < roster.len() {
            gpus.push(Gpu { fault: Some(plan.driver.why_missing(listed.minor)), ..listed.unread() });
        }
    }
    gpus.sort_by_key(|gpu| gpu.index);

    let count = count.max(roster.len()).max(gpus.len());
    if count == 0 {
        return Err(Error::host("the NVIDIA driver finds no GPU: check nvidia-smi -L and dmesg"));
    }
    Ok(Inventory {
        driver_version: opened.driver_version,
        count: count.try_into().unwrap_or(u32::MAX),
        uuids: all_uuids(count, &gpus, roster),
        has_cap_call: opened.has_cap_call,
        gpus,
        links,
        ..Inventory::default()
    })
}

fn start_failure(plan: &Plan, answers: &Answers, timeout: Duration) -> Error {
    let failure = answers.failure.clone().unwrap_or(Failure::Silent(Silence::Crashed));
    match (&failure, &answers.unhidden) {
        (Failure::Silent(_), Some(why)) => Error::host(format!(
            "NVML crashed or hung, and GPU {} could not be hidden from it ({why}): reset that GPU, or allow user \
             namespaces",
            join(plan.hidden.iter().map(|gpu| gpu.index), ", ")
        )),
        _ => failure.error(timeout),
    }
}

fn noted_fault(gpu: &Listed, notes: &[Note]) -> Option<Fault> {
    let fault = notes.iter().filter(|note| note.gpu == gpu.pci).find_map(|note| match note.trouble {
        Trouble::HangsNvml => Some(Fault::hung()),
        Trouble::BreaksNvml => Some(Fault::breaks_nvml()),
        Trouble::CapFailed(_) => None,
    })?;
    Some(Fault::new(
        fault.reason,
        format!("{}. After a reset, run tfgpu uncordon {}", fault.remedy, gpu.index),
    ))
}

/// Names a GPU that failed before it gave its own name.
fn fill_in(gpu: &mut Gpu, listed: &Listed) {
    if gpu.uuid.0.is_empty() {
        *gpu = Gpu { fault: gpu.fault.take(), ..listed.unread() };
    }
}

fn hidden(listed: &Listed, notes: &[Note], others: &[Gpu]) -> Gpu {
    if let Some(fault) = noted_fault(listed, notes) {
        return Gpu { fault: Some(fault), ..listed.unread() };
    }
    // Whether a job should wait for a cordoned GPU depends on its size, which a like GPU tells.
    let like = others.iter().filter(|other| other.name == listed.name);
    Gpu {
        unopened: true,
        capacity: like.map(|other| other.capacity).max().unwrap_or_default(),
        ..listed.unread()
    }
}

fn all_uuids(count: usize, gpus: &[Gpu], roster: &[Listed]) -> Option<Vec<GpuUuid>> {
    let uuid_at = |index: usize| match gpus.iter().find(|gpu| gpu.index as usize == index) {
        Some(gpu) if !gpu.uuid.0.is_empty() => Some(gpu.uuid.clone()),
        _ => roster.get(index)?.uuid.clone(),
    };
    (0..count).map(uuid_at).collect()
}
