//! The steps that prove the capping library on this host's driver.

mod kinds;
mod loader;
mod login;
mod names;
mod namespace;
mod resizing;
mod runtime;
pub mod runtime_files;
pub mod saving;
mod sharing;
mod size;

use super::{Trial, numbers};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use crate::selftest::bench::Bench;
use crate::selftest::findings::Findings;
use crate::selftest::step_names::{
    KINDS, LIBRARY_STEPS, LOADER, LOGIN, MEMORY, NAMES, NAMESPACE, NUMBERS, RESIZE, RUNTIME,
    SHARED, SIZE,
};
use std::path::Path;

/// `plain` is the bench of the earlier steps.
pub fn run_steps(
    trial: &Trial,
    config: &Config,
    plain: &Bench,
    findings: &mut Findings,
) -> Result<()> {
    if config.enforce == Enforce::Off && !trial.save {
        return findings.skip(&LIBRARY_STEPS, "enforce is off");
    }
    if !findings.has_passed(MEMORY) {
        return findings.skip(&LIBRARY_STEPS, "the memory step has not passed");
    }
    let scratch = tempfile::tempdir().context("make a directory for the capping library")?;
    let config = with_library(trial, config, &plain.driver_version, scratch.path());
    let bench = match capped_bench(plain, &config) {
        Ok(bench) => bench,
        Err(error) => return findings.skip(&LIBRARY_STEPS, &error.first_line()),
    };
    findings.add(NAMES, names::check(&bench))?;
    findings.add(SIZE, size::check(&bench))?;
    findings.add(KINDS, kinds::check(&bench))?;
    findings.add(SHARED, sharing::check(&bench))?;
    findings.add(RESIZE, resizing::check(&bench))?;
    findings.add(NAMESPACE, namespace::check(&bench))?;
    findings.add(NUMBERS, numbers::check_translation(&bench))?;
    let outcome = runtime::check(&bench, trial, findings);
    findings.add(RUNTIME, outcome)?;
    let outcome = login::check(&bench, trial, findings);
    findings.add(LOGIN, outcome)?;
    let outcome = loader::check(&bench, trial, findings);
    findings.add(LOADER, outcome)
}

/// Only `--save` leaves files on the host, so any user can run the steps.
fn with_library(trial: &Trial, config: &Config, driver_version: &str, scratch: &Path) -> Config {
    let mut config = config.clone();
    config.enforce = Enforce::Library;
    if !trial.save && !CapLibrary::of(&config, driver_version).is_written() {
        config.cap_dir = Some(scratch.to_owned());
    }
    config
}

fn capped_bench<'a>(plain: &Bench<'a>, config: &'a Config) -> Result<Bench<'a>> {
    CapLibrary::of(config, &plain.driver_version).prepare(&plain.driver)?;
    plain.for_two_processes(config)
}
