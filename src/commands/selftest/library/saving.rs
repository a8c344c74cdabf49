//! `--save`: a pass turns the library on for this driver and this model of GPU, and a failure turns it off.

use super::{NAMESPACE, STEPS};
use crate::commands::selftest::findings::{Findings, Outcome};
use crate::error::{Error, Result};
use crate::host::cap_library::CapLibrary;
use crate::host::config::Config;
use crate::model::gpu::Gpu;
use crate::model::rules::Enforce;
use nix::unistd::{AccessFlags, access};

/// It comes before the steps, so that nobody waits for a result that cannot be saved.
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

pub fn save(
    config: &Config,
    driver_version: &str,
    gpu: &Gpu,
    findings: &Findings,
) -> Result<Outcome> {
    let library = CapLibrary::of(config, driver_version);
    let mut models = library.proved_models();
    let model = &gpu.name;
    let failures = findings.failures();
    if failures.iter().any(|step| STEPS.contains(step)) && models.remove(model) {
        library.set_proved_models(models)?;
        return Err(Error::host(format!(
            "the earlier proof is withdrawn, so new shares of the {model} are not capped"
        )));
    }
    if let Some(step) = failures.first() {
        return Err(Error::host(format!(
            "nothing is saved, because the step {step} failed"
        )));
    }
    // A host that allows no namespaces runs no containers, so that step is the only one to be spared.
    if let Some(step) = STEPS
        .iter()
        .find(|step| **step != NAMESPACE && !findings.has_passed(step))
    {
        return Err(Error::host(format!(
            "nothing is saved, because the step {step} was skipped"
        )));
    }
    models.insert(model.clone());
    library.set_proved_models(models)?;
    let effect = match config.enforce {
        Enforce::Off => "but enforce is off",
        Enforce::Auto | Enforce::Library | Enforce::Require => "and new shares of it are capped",
    };
    Ok(Outcome::Passed(format!(
        "the library is proved on driver {driver_version} and the {model}, {effect}"
    )))
}
