//! Makes one inventory of NVML's answers, and of the GPUs that NVML did not read.

use super::numbering;
use crate::error::{Error, Result};
use crate::host::notes::Sickness;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::nvidia::driver::roster::Listed;
use crate::nvidia::nvml::faults;
use crate::nvidia::nvml::query::{Answers, Coverage, Opened, Query, QueryFailure};
use crate::text::join;
use log::debug;
use std::collections::BTreeMap;
use std::time::Duration;

/// By index.
pub type SickGpus = BTreeMap<u32, Sickness>;

/// `gone` are the GPUs that have left the kernel module's list.
pub fn assemble(
    query: &Query,
    answers: Answers,
    gone: &[Listed],
    sick: &SickGpus,
    timeout: Duration,
) -> Result<Inventory> {
    let Some(opened) = answers.opened else {
        return Err(start_failure(query, answers, timeout));
    };
    if let Some(why) = &answers.hiding_failure {
        debug!("cannot hide GPUs from NVML: {why}");
    }
    let mut inventory = Inventory {
        driver_version: opened.driver_version.clone(),
        cuda_version: opened.cuda_version,
        count: opened.count as usize,
        has_limit_call: opened.has_limit_call,
        gpus: answers.gpus,
        links: answers.links,
        ..Inventory::default()
    };
    add_silent(&mut inventory.gpus, &opened, answers.failure);
    for gpu in &mut inventory.gpus {
        query.driver.check_node(gpu);
    }

    let coverage = query.coverage(opened.count);
    let mut roster: &[Listed] = &[];
    if coverage != Coverage::BeyondRoster {
        roster = query.roster;
        match_to_roster(&mut inventory, query, coverage, gone, sick);
    }
    if inventory.count == 0 {
        return Err(Error::host("the NVIDIA driver finds no GPU")
            .with_remedy("check nvidia-smi -L and dmesg"));
    }
    inventory.gpus.sort_by_key(|gpu| gpu.index);
    let indices = (0..).take(inventory.count);
    inventory.uuids = indices
        .map(|index| uuid_at(index, &inventory.gpus, roster))
        .collect();
    list_mig_devices(&mut inventory);
    Ok(inventory)
}

/// Puts the devices of each GPU that is in MIG mode in its place.
fn list_mig_devices(inventory: &mut Inventory) {
    for mut gpu in std::mem::take(&mut inventory.gpus) {
        let devices = std::mem::take(&mut gpu.mig_devices);
        if devices.is_empty() {
            inventory.gpus.push(gpu);
            continue;
        }
        inventory.count += devices.len() - 1;
        for device in devices {
            inventory.gpus.push(Gpu {
                index: gpu.index,
                celsius: gpu.celsius,
                watts: gpu.watts,
                fault: gpu.fault.clone().or(device.fault),
                ..device
            });
        }
    }
}

fn start_failure(query: &Query, answers: Answers, timeout: Duration) -> Error {
    match (
        answers.failure.unwrap_or(QueryFailure::CRASHED),
        answers.hiding_failure,
    ) {
        (QueryFailure::Silent(_), Some(why)) => {
            let indices = join(query.hidden.iter().map(|gpu| gpu.index), ", ");
            Error::host(format!(
                "NVML crashed or hung, and GPU {indices} could not be hidden from it ({why})"
            ))
            .with_remedy("reset that GPU, or allow user namespaces")
        }
        (failure, _) => failure.error(timeout),
    }
}

/// Adds a faulty GPU for each one that NVML was to read and never answered for.
fn add_silent(gpus: &mut Vec<Gpu>, opened: &Opened, failure: Option<QueryFailure>) {
    let hangs = failure != Some(QueryFailure::CRASHED);
    for &index in &opened.to_read {
        if gpus.iter().all(|gpu| gpu.index != index) {
            let fault = Some(faults::stops_nvml(hangs));
            gpus.push(Gpu {
                index,
                fault,
                ..Gpu::default()
            });
        }
    }
}

/// Gives the GPUs the roster's indices, and adds those that only the roster knows.
fn match_to_roster(
    inventory: &mut Inventory,
    query: &Query,
    coverage: Coverage,
    gone: &[Listed],
    sick: &SickGpus,
) {
    let open_to_nvml = match coverage {
        Coverage::Full => query.roster.iter().collect(),
        Coverage::Partial | Coverage::BeyondRoster => query.visible(),
    };
    let listed_count = query.roster.len() + gone.len();
    numbering::renumber(inventory, &open_to_nvml, listed_count);

    let gpus = &mut inventory.gpus;
    for listed in query.roster {
        if let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.index == listed.index) {
            if !gpu.uuid.is_known() {
                *gpu = Gpu {
                    fault: gpu.fault.take(),
                    ..listed.unread()
                };
            }
        } else if let Some(sickness) = sick.get(&listed.index) {
            gpus.push(listed.with_fault(noted_as_sick(listed, sickness)));
        } else if query.hidden.contains(&listed) {
            gpus.push(unopened(listed, gpus));
        } else if coverage == Coverage::Partial {
            gpus.push(listed.with_fault(query.driver.why_missing(listed.minor)));
        }
        // Any other GPU was left out only because the request did not name it.
    }
    gpus.extend(
        gone.iter()
            .map(|listed| listed.with_fault(left_the_bus(listed))),
    );
    inventory.count = listed_count.max(gpus.len());
}

fn noted_as_sick(gpu: &Listed, sickness: &Sickness) -> Fault {
    let mut fault = faults::stops_nvml(sickness.hangs);
    fault.remedy += &format!(". After a reset, run tfgpu uncordon {}", gpu.index);
    fault
}

/// A cordoned GPU is not opened, so it takes the capacity of another GPU of the same model. The
/// queue needs that to know whether a job should wait for it.
fn unopened(listed: &Listed, others: &[Gpu]) -> Gpu {
    let same_model = others.iter().filter(|other| other.name == listed.name);
    Gpu {
        unopened: true,
        capacity: same_model
            .map(|other| other.capacity)
            .max()
            .unwrap_or_default(),
        ..listed.unread()
    }
}

fn left_the_bus(gpu: &Listed) -> Fault {
    Fault::new(
        "is missing: the driver no longer lists it",
        format!(
            "look at dmesg and reboot. If it was removed on purpose, run tfgpu uncordon {}",
            gpu.index
        ),
    )
}

fn uuid_at(index: u32, gpus: &[Gpu], roster: &[Listed]) -> Option<GpuUuid> {
    match gpus.iter().find(|gpu| gpu.index == index) {
        Some(gpu) if gpu.uuid.is_known() => Some(gpu.uuid.clone()),
        _ => roster
            .iter()
            .find(|listed| listed.index == index)?
            .uuid
            .clone(),
    }
}
