//! `--save`: a pass turns the library on for this driver and this model of GPU, and a failure turns it off.

use super::runtime_files;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::ledger::Ledger;
use crate::model::lease::{LimitKind, State};
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use crate::selftest::bench::Bench;
use crate::selftest::findings::{Findings, Outcome};
use crate::selftest::step_names::{LOGIN, NAMES, RESIZE, SIZE};
use crate::workload::COPY_LINK;
use nix::unistd::{AccessFlags, access};

/// This check comes before the steps, so that nobody waits for a result that cannot be saved.
pub fn check_can_save(config: &Config) -> Result<()> {
    let nearest = config.data_dir.ancestors().find(|folder| folder.exists());
    let Err(errno) = access(nearest.unwrap_or(&config.data_dir), AccessFlags::W_OK) else {
        return Ok(());
    };
    Err(Error::host(format!(
        "cannot save a proof in {} ({})",
        config.data_dir.display(),
        errno.desc()
    ))
    .with_remedy("run sudo tfgpu selftest --save"))
}

pub fn save(config: &Config, bench: &Bench, findings: &Findings) -> Result<Outcome> {
    let driver_version = &bench.driver_version;
    let library = CapLibrary::of(config, driver_version);
    let mut proof = library.proof();
    let model = &bench.gpu.name;
    if let Some(obstacle) = findings.obstacle() {
        let step = obstacle.name;
        let is_librarys_fault = findings.has_library_failed();
        let is_withdrawn = is_librarys_fault && proof.models.remove(model);
        let is_driver_too_new = step == NAMES && findings.has_passed(SIZE);
        // Any other obstacle may pass, as a lack of room or a fabric manager that is late does.
        if (is_librarys_fault || is_driver_too_new) && !proof.models.contains(model) {
            proof.failed.insert(model.clone());
            library.save_proof(proof)?;
        }
        return Err(Error::host(if is_withdrawn {
            format!("the earlier proof is withdrawn, so new shares of the {model} are not capped")
        } else if obstacle.has_failed() {
            format!("nothing is saved, because the step {step} failed")
        } else {
            format!("nothing is saved, because the step {step} was skipped")
        }));
    }
    if let Some(file) = &findings.cuda_runtime {
        runtime_files::keep(config, file)?;
    }
    proof.failed.remove(model);
    proof.models.insert(model.clone());
    for (step, models) in [(RESIZE, &mut proof.resized), (LOGIN, &mut proof.sessions)] {
        models.remove(model);
        if findings.has_passed(step) {
            models.insert(model.clone());
        }
    }
    library.save_proof(proof)?;
    remove_unused_copies(config, &library);
    let effect = match config.enforce {
        Enforce::Off => "but enforce is off",
        Enforce::Auto | Enforce::Library | Enforce::Require => "and new shares of it are capped",
    };
    Ok(Outcome::Passed(format!(
        "the library is proved on driver {driver_version} and the {model}, {effect}"
    )))
}

/// Nothing is removed while a lease or a waiter might use a copy that cannot be named.
pub fn remove_unused_copies(config: &Config, library: &CapLibrary) {
    let ledger = Ledger::at(&config.state_dir);
    let Some(snapshot) = ledger.snapshot().or_log("look for leases") else {
        return;
    };
    let mut used = Vec::new();
    for lease in snapshot.living.iter().map(|entry| &entry.lease) {
        match ledger.folder(&lease.id).join(COPY_LINK).read_link() {
            Ok(copy) => used.push(copy),
            Err(_) if lease.state == State::Waiting || lease.limit == LimitKind::Capped => return,
            Err(_) => {}
        }
    }
    library.remove_others_but(&used);
}
