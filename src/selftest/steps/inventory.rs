//! tfgpu's inventory agrees with `nvidia-smi`.

use crate::error::{self, Error};
use crate::host::config::Config;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::units::Bytes;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::selftest::findings::Outcome;
use crate::selftest::runner::Running;
use crate::state::reader::Reader;
use crate::text::{counted, excerpt};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// The name is last, because it may hold a comma.
const QUERY: &str =
    "--query-gpu=index,uuid,driver_version,memory.total,memory.reserved,memory.used,name";
/// Other people's use can change between the two readings.
const ATTEMPTS: usize = 3;

pub fn read(config: &Config) -> error::Result<Inventory> {
    let scope = Scope {
        cuda_version: true,
        ..Scope::status(MayChange::OwnFilesAndNodes)
    };
    Reader::new(config)?.inventory(scope)
}

pub fn check(config: &Config, inventory: &Inventory) -> error::Result<Outcome> {
    let driver = Driver::find(&config.driver_root)?;
    let Some(program) = driver.program("nvidia-smi") else {
        return Ok(Outcome::Skipped("nvidia-smi is not installed".into()));
    };
    let mut agreement = compare(inventory, &listing(&program, &driver, config)?);
    for _ in 1..ATTEMPTS {
        if agreement.is_err() {
            agreement = compare(&read(config)?, &listing(&program, &driver, config)?);
        }
    }
    agreement.map_err(Error::host)?;
    let gpus = counted(inventory.gpus.len(), "GPU");
    let faulty = inventory.gpus.iter().filter(|gpu| !gpu.is_healthy());
    let unusable = match faulty.count() {
        0 => String::new(),
        count => format!(" ({count} unusable: see tfgpu doctor)"),
    };
    Ok(Outcome::Passed(format!(
        "nvidia-smi agrees on driver {} and {gpus}{unusable}",
        inventory.driver_version
    )))
}

fn listing(smi: &Path, driver: &Driver, config: &Config) -> error::Result<String> {
    run_smi(&mut smi_command(smi, driver, QUERY), config)
}

pub fn smi_command(smi: &Path, driver: &Driver, query: &str) -> Command {
    let mut command = Command::new(smi);
    command
        .args([query, "--format=csv,noheader,nounits"])
        .env("LD_LIBRARY_PATH", driver.library_folder());
    command
}

pub fn run_smi(command: &mut Command, config: &Config) -> error::Result<String> {
    let output = Running::start(command, config.nvml_timeout)?.output();
    output.map_err(|error| error.about("nvidia-smi failed"))
}

fn compare(inventory: &Inventory, listing: &str) -> Result<(), String> {
    // With a GPU missing, nvidia-smi renumbers the others and tfgpu does not.
    let indices: BTreeSet<u32> = inventory.gpus.iter().map(|gpu| gpu.index).collect();
    let same_indices = listing.lines().count() == indices.len();
    for line in listing.lines() {
        let fields: Vec<&str> = line.splitn(7, ", ").collect();
        let [index, uuid, version, total, reserved, used, name] = fields[..] else {
            return Err(format!("nvidia-smi printed {}", excerpt(line)));
        };
        let Some(gpu) = inventory.gpus.iter().find(|gpu| listed_uuid(gpu) == uuid) else {
            return Err(format!(
                "nvidia-smi lists {}, and tfgpu does not",
                excerpt(uuid)
            ));
        };
        same(gpu, "driver", &inventory.driver_version, version)?;
        if same_indices {
            same(gpu, "index", &gpu.index.to_string(), index)?;
        }
        if gpu.is_healthy() && gpu.mig.is_none() {
            same(gpu, "name", &gpu.name, name)?;
            near(
                gpu,
                "capacity",
                gpu.capacity,
                mib(total)? - mib(reserved)?,
                Bytes::mib(2),
            )?;
            near(gpu, "memory in use", gpu.used, mib(used)?, Bytes::mib(256))?;
        }
    }
    match inventory
        .gpus
        .iter()
        .find(|gpu| gpu.is_healthy() && !listing.contains(listed_uuid(gpu)))
    {
        Some(gpu) => Err(format!("tfgpu lists {}, and nvidia-smi does not", gpu.uuid)),
        None => Ok(()),
    }
}

/// The query lists a GPU in MIG mode once, and not its devices.
fn listed_uuid(gpu: &Gpu) -> &str {
    &gpu.mig.as_ref().map_or(&gpu.uuid, |mig| &mig.parent).0
}

fn mib(text: &str) -> Result<Bytes, String> {
    Bytes::parse(&format!("{text}MiB"))
        .map_err(|_| format!("nvidia-smi gave {} as a size", excerpt(text)))
}

fn same(gpu: &Gpu, what: &str, ours: &str, theirs: &str) -> Result<(), String> {
    if ours == theirs {
        return Ok(());
    }
    Err(format!(
        "GPU {}'s {what} is {ours}, but nvidia-smi says {}",
        gpu.index,
        excerpt(theirs)
    ))
}

fn near(gpu: &Gpu, what: &str, ours: Bytes, theirs: Bytes, margin: Bytes) -> Result<(), String> {
    if ours.0.abs_diff(theirs.0) <= margin.0 {
        return Ok(());
    }
    same(
        gpu,
        what,
        &format!("{}MiB", ours.whole_mib()),
        &format!("{}MiB", theirs.whole_mib()),
    )
}
