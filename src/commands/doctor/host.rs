//! Checks of the driver, the kernel and the ledger.

use super::{Checks, access, limits, sharing};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::ledger::{Ledger, WRITABLE_BY_OTHERS, cordons};
use crate::model::driver::DriverFiles;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::snapshot::{Ignored, Snapshot};
use crate::nvidia::driver::{Driver, prepared};
use crate::nvidia::gpus::{GpuSource, MayChange, Scope};
use crate::state::reader::{self, Reader};
use crate::state::status::{Status, describe_vanished};
use crate::text::{counted, join};
use nix::unistd::{self, AccessFlags};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

pub fn check_driver(checks: &mut Checks, config: &Config) {
    let driver = match Driver::find(&config.driver_root) {
        Ok(driver) => driver,
        Err(error) => return checks.fail_with("driver", error),
    };
    // NVML fails for a user who may not open the nodes, and does not say why.
    access::check_nodes(checks, &driver);
    let reader = Reader::with_gpus(config, GpuSource::Driver(driver.clone()));
    let inventory = match reader.inventory(Scope::status(MayChange::OwnFiles)) {
        Ok(inventory) => inventory,
        Err(error) => return checks.fail_with("driver", error),
    };
    let version = &inventory.driver_version;
    checks.pass(
        "driver",
        format!("{version}, with {}", counted(inventory.gpus.len(), "GPU")),
    );
    check_gpus(checks, config, &inventory);
    match driver.shared_nodes() {
        Ok(nodes) => checks.pass("nodes", join(nodes.iter().map(|node| &node.path), " ")),
        Err(error) => checks.fail_with("nodes", error),
    }
    match driver.files(version) {
        Ok(files) => check_libraries(checks, config, version, &files),
        Err(error) => checks.fail_with("libraries", error),
    }
    let mut healthy: Vec<&Gpu> = inventory
        .gpus
        .iter()
        .filter(|gpu| gpu.is_healthy())
        .collect();
    check_persistence(checks, &healthy);
    // No limit can be had on a MIG device, whatever the admin does.
    healthy.retain(|gpu| gpu.mig.is_none());
    // Nor does the self-test use a GPU that is cordoned by itself.
    let cordons = cordons::read(&config.data_dir).unwrap_or_default();
    healthy.retain(|gpu| !cordons.singles_out(&gpu.uuid));
    limits::check(checks, config, &driver, &inventory, &healthy);
    sharing::check_idle_rule(checks, config, version, &healthy);
}

fn check_gpus(checks: &mut Checks, config: &Config, inventory: &Inventory) {
    for gpu in &inventory.gpus {
        if let Some(Fault { reason, remedy }) = &gpu.fault {
            checks.fail("gpu", format!("GPU {} {reason}", gpu.label()), remedy);
        } else if let Some(Fault { reason, remedy }) = &gpu.warning {
            let detail = format!(
                "GPU {} {reason}, but the driver says that it can go on",
                gpu.label()
            );
            checks.warn("gpu", detail, format!("when it is convenient, {remedy}"));
        }
    }
    // If the ledger cannot be read, its own check says why.
    let Some(state) =
        reader::with_ledger(config, inventory.clone()).or_log("look for vanished GPUs")
    else {
        return;
    };
    for uuid in Status::of(&state).vanished {
        let remedy = "look for Xid errors in dmesg, end the lease's job, then reboot";
        checks.fail("gpu", describe_vanished(&uuid), remedy);
    }
}

fn check_persistence(checks: &mut Checks, gpus: &[&Gpu]) {
    let off: BTreeSet<u32> = gpus
        .iter()
        .filter(|gpu| gpu.persistent == Some(false))
        .map(|gpu| gpu.index)
        .collect();
    if off.is_empty() {
        return checks.pass("persistence", "no GPU has it turned off");
    }
    checks.warn(
        "persistence",
        format!(
            "off on GPU {}, so each start may take seconds",
            join(off, ", ")
        ),
        "systemctl enable --now nvidia-persistenced, or nvidia-smi -pm 1",
    );
}

pub fn check_ledger(checks: &mut Checks, config: &Config) {
    let folder = config.state_dir.display();
    let create = format!("as root, run install -d -m 1777 {folder}");
    let found = match config.state_dir.metadata() {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return checks.fail(
                "ledger",
                format!("{folder} is missing, and only root can create it"),
                create,
            );
        }
        Err(error) => {
            return checks.fail_with(
                "ledger",
                Ledger::at(&config.state_dir).failure("read", &error),
            );
        }
    };
    let snapshot = match try_ledger(config) {
        Ok(snapshot) => snapshot,
        Err(error) => return checks.fail_with("ledger", error),
    };
    if found.mode() & WRITABLE_BY_OTHERS == 0 {
        return checks.warn(
            "ledger",
            format!("only its owner can write {folder}"),
            create,
        );
    }
    if let Some(Ignored { id, why }) = snapshot.ignored.first() {
        return checks.warn(
            "ledger",
            format!("{id}.lease is ignored ({why})"),
            format!("tfgpu release {id}"),
        );
    }
    checks.pass(
        "ledger",
        format!(
            "{folder}, with {}",
            counted(snapshot.living.len(), "record")
        ),
    );
}

pub fn check_strays(checks: &mut Checks, config: &Config) {
    let folder = config.state_dir.display();
    for (id, pid) in Ledger::at(&config.state_dir).strays() {
        checks.fail(
            "ledger",
            format!(
                "the container of process {pid} runs on lease {id:.8}, which is not in the ledger, so its room can be given out again"
            ),
            format!("if findmnt {folder} shows a mount that covers the ledger, unmount that. Otherwise restart the container"),
        );
    }
}

fn check_libraries(checks: &mut Checks, config: &Config, version: &str, files: &DriverFiles) {
    let found = format!("{} were found, including libcuda", files.libraries.len());
    // A start is only slower without the directory, and many hosts cannot have one.
    let how = match prepared::find_or_make(&config.data_dir, version, files) {
        Ok(_) => "They are mounted as one directory".to_owned(),
        Err(error) => format!(
            "They are mounted one by one, which works but is a little slower, because they cannot be linked into data_dir ({error})"
        ),
    };
    checks.pass("libraries", format!("{found}. {how}"));
}

/// Does all that a start does with the ledger, short of writing a lease.
fn try_ledger(config: &Config) -> Result<Snapshot> {
    let ledger = Ledger::at(&config.state_dir);
    ledger.check()?;
    unistd::access(&config.state_dir, AccessFlags::W_OK)
        .map_err(|errno| ledger.failure("write", &errno.into()))?;
    drop(ledger.lock(config.lock_timeout)?);
    let snapshot = ledger.snapshot()?;
    if files::is_full(&config.state_dir) {
        return Err(ledger.failure("write", &ErrorKind::StorageFull.into()));
    }
    Ok(snapshot)
}
