//! Makes one inventory of NVML's answers and of the GPUs that NVML did not read.

use super::numbering;
use super::roster::Listed;
use crate::error::{Error, Result};
use crate::host::notes::Sickness;
use crate::host::nvml::child::Silence;
use crate::host::nvml::query::{Answers, Coverage, Failure, Plan};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuUuid, Inventory};
use crate::text::join;
use std::collections::BTreeMap;
use std::time::Duration;

/// `gone` have left the kernel module's list. `sick` is by index.
pub fn assemble(
    plan: &Plan,
    answers: Answers,
    gone: &[Listed],
    sick: &BTreeMap<u32, Sickness>,
    timeout: Duration,
) -> Result<Inventory> {
    let Some(opened) = answers.opened else {
        return Err(start_failure(plan, &answers, timeout));
    };
    let mut gpus = answers.gpus;
    let mut links = answers.links;
    for index in opened.reading {
        if gpus.iter().all(|gpu| gpu.index != index) {
            let crashed = answers.failure == Some(Failure::Silent(Silence::Crashed));
            gpus.push(Gpu {
                index,
                fault: Some(Fault::stops_nvml(!crashed)),
                ..Gpu::default()
            });
        }
    }
    gpus.iter_mut().for_each(|gpu| plan.driver.check_node(gpu));

    let nvml_count = opened.count as usize;
    let coverage = plan.coverage(opened.count);
    let roster = if coverage == Coverage::Unlisted {
        &[]
    } else {
        plan.roster
    };
    let mut count = nvml_count;
    if coverage != Coverage::Unlisted {
        let seen_by_nvml = if coverage == Coverage::All {
            roster.iter().collect()
        } else {
            plan.visible()
        };
        let listed_count = roster.len() + gone.len();
        numbering::renumber(
            &mut gpus,
            &mut links,
            nvml_count,
            &seen_by_nvml,
            listed_count,
        );
        add_unread(&mut gpus, plan, coverage, sick);
        gpus.extend(gone.iter().map(|listed| Gpu {
            fault: Some(left_the_bus(listed)),
            ..listed.unread()
        }));
        count = listed_count.max(gpus.len());
    }
    if count == 0 {
        return Err(Error::host(
            "the NVIDIA driver finds no GPU: check nvidia-smi -L and dmesg",
        ));
    }
    gpus.sort_by_key(|gpu| gpu.index);
    let count = count.try_into().unwrap_or(u32::MAX);
    Ok(Inventory {
        driver_version: opened.driver_version,
        count,
        uuids: (0..count)
            .map(|index| uuid_at(index, &gpus, roster))
            .collect(),
        has_cap_call: opened.has_cap_call,
        gpus,
        links,
        ..Inventory::default()
    })
}

fn start_failure(plan: &Plan, answers: &Answers, timeout: Duration) -> Error {
    let failure = answers
        .failure
        .clone()
        .unwrap_or(Failure::Silent(Silence::Crashed));
    match (&failure, &answers.unhidden) {
        (Failure::Silent(_), Some(why)) => Error::host(format!(
            "NVML crashed or hung, and GPU {} could not be hidden from it ({why}): reset that GPU, or allow user \
             namespaces",
            join(plan.hidden.iter().map(|gpu| gpu.index), ", ")
        )),
        _ => failure.error(timeout),
    }
}

/// Adds what the roster says of each GPU that NVML did not name, unless the scope left it out.
fn add_unread(
    gpus: &mut Vec<Gpu>,
    plan: &Plan,
    coverage: Coverage,
    sick: &BTreeMap<u32, Sickness>,
) {
    for listed in plan.roster {
        if let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.index == listed.index) {
            if gpu.uuid.0.is_empty() {
                *gpu = Gpu {
                    fault: gpu.fault.take(),
                    ..listed.unread()
                };
            }
        } else if let Some(sickness) = sick.get(&listed.index) {
            let mut fault = Fault::stops_nvml(sickness.hangs);
            fault.remedy += &format!(". After a reset, run tfgpu uncordon {}", listed.index);
            gpus.push(Gpu {
                fault: Some(fault),
                ..listed.unread()
            });
        } else if plan.hidden.contains(&listed) {
            // Whether a job should wait for a cordoned GPU depends on its size, which a like GPU tells.
            let like = gpus.iter().filter(|other| other.name == listed.name);
            let capacity = like.map(|other| other.capacity).max().unwrap_or_default();
            gpus.push(Gpu {
                unopened: true,
                capacity,
                ..listed.unread()
            });
        } else if coverage == Coverage::Some {
            gpus.push(Gpu {
                fault: Some(plan.driver.why_missing(listed.minor)),
                ..listed.unread()
            });
        }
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
        Some(gpu) if !gpu.uuid.0.is_empty() => Some(gpu.uuid.clone()),
        _ => roster
            .iter()
            .find(|listed| listed.index == index)?
            .uuid
            .clone(),
    }
}
