//! Proves the capping library on each model of GPU that lacks a proof. `install` does that, and so do the
//! package's upgrade and `tfgpu-selftest.service`, so that nobody has to remember it.

use super::anonymity::Audience;
use super::bench::{Bench, Choices};
use super::findings::{Findings, Outcome};
use super::library::{runtime_files, saving};
use super::{Trial, awake, busy, load_config, run_steps, testable_gpus, without_enforcement};
use crate::commands::config_file::ConfigFile;
use crate::commands::output;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::model::gpu::Inventory;
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::nvidia::work_proof::WorkProof;
use crate::state::reader::Reader;
use crate::text::{excerpt, join};
use std::collections::BTreeSet;
use std::path::Path;

const RENEW: &str = "sudo tfgpu selftest --renew";
const RETRY: &str = "sudo tfgpu selftest --save";

#[derive(Clone, Copy, PartialEq)]
pub enum Attendance {
    /// A person has asked for it, so a model that has failed is tested again.
    Attended,
    /// A library that has failed is not tried again on GPUs that people are using.
    Unattended,
}

/// Returns a sentence on how shares are held. It fails if they are advisory against the admin's wish.
pub fn renew(
    file: &ConfigFile,
    cuda_runtime: Option<&Path>,
    attendance: Attendance,
) -> Result<String> {
    let config = load_config(file)?;
    let off = || Ok("Shares are advisory, because enforce is off.".into());
    if config.enforce == Enforce::Off && config.reclaim.idle_after.is_none() {
        return off();
    }
    let _awake = awake::keep(&config, file);
    let inventory = Reader::new(&config)
        .and_then(|reader| reader.inventory(Scope::queue(MayChange::OwnFilesAndNodes)));
    let inventory = inventory.map_err(|error| {
        advisory(&format!("no GPU can be read ({error})"))
            .with_remedy(format!("mend that, and run {RENEW}"))
    })?;
    if config.reclaim.idle_after.is_some() {
        renew_work_proof(file, &config, &inventory, attendance)?;
    }
    if config.enforce == Enforce::Off {
        return off();
    }
    let version = &inventory.driver_version;
    let library = CapLibrary::of(&config, version);
    saving::remove_unused_copies(&config, &library);

    let gpus = testable_gpus(&inventory);
    if gpus.is_empty() {
        return Err(advisory("every GPU is faulty, cordoned or in MIG mode")
            .with_remedy("see tfgpu status"));
    }
    let unproved = gpus.iter().filter(|gpu| !gpu.library_ready);
    let mut models: BTreeSet<&str> = unproved.map(|gpu| gpu.name.as_str()).collect();
    let mut obstacles = Vec::new();
    if attendance == Attendance::Unattended {
        for model in library.proof().failed {
            if models.remove(model.as_str()) {
                obstacles.push(not_proved(
                    &model,
                    "an earlier self-test did not pass",
                    RETRY,
                ));
            }
        }
    }
    if !models.is_empty() {
        check_has_runtime(&config, version, cuda_runtime)?;
    }
    for model in models {
        obstacles.extend(prove(file, model, cuda_runtime)?);
    }
    match obstacles.as_slice() {
        [] => Ok(format!(
            "Shares are capped: the library is ready for driver {version}."
        )),
        [only] => Err(only.clone()),
        all => Err(Error::host(join(all, "\n"))),
    }
}

/// The idle rule needs that step even where the library is not used, or cannot be proved.
fn renew_work_proof(
    file: &ConfigFile,
    config: &Config,
    inventory: &Inventory,
    attendance: Attendance,
) -> Result<()> {
    let version = &inventory.driver_version;
    let tested = WorkProof::read(config, version).models;
    let gpus = testable_gpus(inventory);
    let mut models: BTreeSet<&String> = gpus.iter().map(|gpu| &gpu.name).collect();
    models.retain(|model| match tested.get(*model) {
        Some(has_passed) => !has_passed && attendance == Attendance::Attended,
        None => true,
    });
    let config = without_enforcement(config);
    for model in models {
        let of_model = gpus.iter().filter(|gpu| gpu.name == *model);
        let choices = Choices {
            preferred: String::new(),
            otherwise: join(of_model.map(|gpu| &gpu.uuid), " "),
        };
        let bench = Bench::new(&config, file.named(), version, &choices, Audience::Admin);
        Findings::new(false).add(
            busy::STEP,
            bench.and_then(|bench| busy::check(&bench, true)),
        )?;
    }
    Ok(())
}

fn check_has_runtime(config: &Config, driver_version: &str, named: Option<&Path>) -> Result<()> {
    let found = runtime_files::find(config, &Driver::find(&config.driver_root)?, named)?;
    if found.file.is_some() {
        return Ok(());
    }
    let fetch = runtime_files::how_to_fetch(config, driver_version);
    let why = format!(
        "this host has no CUDA runtime for the self-test{}",
        found.remarks()
    );
    Err(advisory(&why).with_remedy(format!("run {fetch} && {RENEW}")))
}

/// Returns why the model is still not proved, if it is not.
fn prove(file: &ConfigFile, model: &str, cuda_runtime: Option<&Path>) -> Result<Option<Error>> {
    output::print(format!("Testing a share of the {}.\n", excerpt(model)))?;
    // The frameworks are slow, and say nothing about the library.
    let trial = Trial {
        save: true,
        cuda_runtime,
        python: None,
        model: Some(model),
    };
    let mut findings = Findings::new(false);
    run_steps(&trial, file, &mut findings)?;
    Ok(match findings.obstacle() {
        Some((_, Outcome::Skipped(why))) => Some(not_proved(
            model,
            &format!("it could not be tested ({why})"),
            RETRY,
        )),
        Some((step, _)) => Some(not_proved(
            model,
            &format!("the self-test's step {step} failed"),
            RETRY,
        )),
        None => None,
    })
}

fn advisory(why: &str) -> Error {
    Error::host(format!("shares are advisory, because {why}"))
}

fn not_proved(model: &str, why: &str, command: &str) -> Error {
    Error::host(format!(
        "shares of the {} are advisory, because {why}",
        excerpt(model)
    ))
    .with_remedy(format!("to try again, run {command}"))
}
