//! Proves the capping library on each model of GPU that lacks a proof. `install` does that, and so do the
//! package's upgrade and `tfgpu-selftest.service`, so that nobody has to remember it.

use super::anonymity::Audience;
use super::awake;
use super::bench::{Bench, Choices};
use super::findings::{Event, Findings, Observer, Outcome};
use super::setup::Setup;
use super::step_names::BUSY;
use super::steps::library::{runtime_files, saving};
use super::steps::{self, Trial, busy, testable_gpus};
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::model::gpu::Inventory;
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use crate::nvidia::cap_library::session::Session;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::nvidia::work_proof::WorkProof;
use crate::state::reader::Reader;
use crate::text::{excerpt, join};
use std::collections::BTreeSet;
use std::path::Path;

const RENEW: &str = "sudo tfgpu selftest --renew";
const RETRY: &str = "sudo tfgpu selftest --save";
const NOT_ENFORCED: &str = "Shares are advisory, because enforce is off.";

#[derive(Clone, Copy, PartialEq)]
pub enum Attendance {
    /// A person has asked for it, so a model that has failed is tested again.
    Attended,
    /// A library that has failed is not tried again on GPUs that people are using.
    Unattended,
}

pub struct Renewal<'a> {
    pub setup: Setup<'a>,
    pub cuda_runtime: Option<&'a Path>,
    pub attendance: Attendance,
    pub observer: Observer,
}

impl Renewal<'_> {
    /// Returns a sentence on how shares are held. Fails if they are advisory against the admin's wish.
    pub fn run(&self) -> Result<String> {
        let config = &self.setup.config;
        // Login sessions lose their libraries first, if those were proved for another driver.
        Session::renew(config).or_log("renew the sessions' libraries");
        if config.enforce == Enforce::Off && config.reclaim.idle_after.is_none() {
            return Ok(NOT_ENFORCED.into());
        }
        let _awake = awake::keep(&self.setup);
        let inventory = Reader::new(config)
            .and_then(|reader| reader.inventory(Scope::queue(MayChange::OwnFilesAndNodes)));
        let inventory = inventory.map_err(|error| {
            advisory(&format!("no GPU can be read ({error})"))
                .with_remedy(format!("mend that, and run {RENEW}"))
        })?;
        if config.reclaim.idle_after.is_some() {
            self.renew_work_proof(&inventory)?;
        }
        if config.enforce == Enforce::Off {
            return Ok(NOT_ENFORCED.into());
        }
        let version = &inventory.driver_version;
        let library = CapLibrary::of(config, version);
        saving::remove_unused_copies(config, &library);

        let gpus = testable_gpus(&inventory);
        if gpus.is_empty() {
            return Err(advisory("every GPU is faulty, cordoned or in MIG mode")
                .with_remedy("see tfgpu status"));
        }
        let unproved = gpus.iter().filter(|gpu| !gpu.library_ready);
        let mut models: BTreeSet<&str> = unproved.map(|gpu| gpu.name.as_str()).collect();
        let mut obstacles = Vec::new();
        if self.attendance == Attendance::Unattended {
            for model in library.proof().failed {
                if models.remove(model.as_str()) {
                    obstacles.push(not_proved(&model, "an earlier self-test did not pass"));
                }
            }
        }
        if !models.is_empty() {
            self.check_has_runtime(version)?;
        }
        for model in models {
            obstacles.extend(self.prove(model)?);
        }
        match obstacles.as_slice() {
            [] => Ok(format!(
                "Shares are capped: the library is ready for driver {version}."
            )),
            [only] => Err(only.clone()),
            all => Err(Error::host(join(all, "\n"))),
        }
    }

    /// The idle rule needs the step `busy` even where the library is not used, or cannot be proved.
    fn renew_work_proof(&self, inventory: &Inventory) -> Result<()> {
        let version = &inventory.driver_version;
        let tested = WorkProof::read(&self.setup.config, version).models;
        let gpus = testable_gpus(inventory);
        let mut models: BTreeSet<&String> = gpus.iter().map(|gpu| &gpu.name).collect();
        models.retain(|model| match tested.get(*model) {
            Some(has_passed) => !has_passed && self.attendance == Attendance::Attended,
            None => true,
        });
        let config = self.setup.without_enforcement();
        for model in models {
            let of_model = gpus.iter().filter(|gpu| gpu.name == *model);
            let choices = Choices {
                preferred: None,
                otherwise: join(of_model.map(|gpu| &gpu.uuid), " "),
            };
            let bench = Bench::new(
                &config,
                self.setup.config_file,
                version,
                &choices,
                Audience::Admin,
            );
            let mut findings = Findings::new(Audience::Admin, self.observer);
            findings.add(BUSY, bench.and_then(|bench| busy::check(&bench, true)))?;
        }
        Ok(())
    }

    fn check_has_runtime(&self, driver_version: &str) -> Result<()> {
        let config = &self.setup.config;
        let found = runtime_files::find(
            config,
            &Driver::find(&config.driver_root)?,
            self.cuda_runtime,
        )?;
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
    fn prove(&self, model: &str) -> Result<Option<Error>> {
        (self.observer)(Event::Testing(model))?;
        // The frameworks are slow, and say nothing about the library.
        let trial = Trial {
            save: true,
            cuda_runtime: self.cuda_runtime,
            python: None,
            model: Some(model),
        };
        let mut findings = Findings::new(Audience::Admin, self.observer);
        steps::run(&trial, &self.setup, &mut findings)?;
        let Some(step) = findings.obstacle() else {
            return Ok(None);
        };
        let why = match &step.outcome {
            Outcome::Skipped(why) => format!("it could not be tested ({why})"),
            _ => format!("the self-test's step {} failed", step.name),
        };
        Ok(Some(not_proved(model, &why)))
    }
}

fn advisory(why: &str) -> Error {
    Error::host(format!("shares are advisory, because {why}"))
}

fn not_proved(model: &str, why: &str) -> Error {
    Error::host(format!(
        "shares of the {} are advisory, because {why}",
        excerpt(model)
    ))
    .with_remedy(format!("to try again, run {RETRY}"))
}
