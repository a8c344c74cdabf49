//! A bare program gets a lease as it starts CUDA, sees only that GPU, and has a share that grows to its ceiling.

use crate::error::{Context, Error, Result};
use crate::host::{files, programs};
use crate::model::request::{variable, visible};
use crate::model::units::Bytes;
use crate::nvidia::cap_library::session::{self, Session};
use crate::selftest::bench::{Bench, LEASE_NAME};
use crate::selftest::findings::{Findings, Outcome};
use crate::selftest::protocol::{BLOCK, COMMAND, ThroughRuntime};
use crate::selftest::runner::Running;
use crate::selftest::step_names::RESIZE;
use crate::selftest::steps::{Trial, numbers};
use crate::workload::LIBRARY_SEARCH;
use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn check(bench: &Bench, trial: &Trial, findings: &Findings) -> Result<Outcome> {
    if !findings.has_passed(RESIZE) {
        return Ok(Outcome::Skipped(format!(
            "the step {RESIZE} has not passed"
        )));
    }
    let config = bench.config();
    let place = if trial.save {
        config.data_dir.clone()
    } else {
        env::temp_dir()
    };
    if files::is_noexec(&place) {
        return Ok(Outcome::Skipped(format!(
            "{} is mounted noexec",
            place.display()
        )));
    }
    let scratch = tempfile::tempdir_in(place).context("make a directory for a session")?;
    let session = Session {
        folder: scratch.path().into(),
    };
    let cap_dir = config
        .cap_dir
        .as_ref()
        .map(|folder| format!("--cap-dir={}", folder.display()));
    let arguments = Vec::from_iter(
        [COMMAND, session::COMMAND]
            .into_iter()
            .chain(cap_dir.as_deref()),
    );
    session.write(config, &bench.driver, &programs::own_path()?, &arguments)?;

    // A lack of room is then told from a failure.
    let ceiling = bench.lease()?.share();
    let floor = config.context_reserve.least() + BLOCK;
    let request = format!(
        "memory={} up-to={} devices={}",
        floor.in_full(),
        ceiling.in_full(),
        bench.gpu.uuid
    );
    let bare = |probe| -> Result<Command> {
        let mut command = bench.probe(probe)?;
        // The libraries leave a program of tfgpu's name alone.
        command
            .arg0(LEASE_NAME)
            .env(LIBRARY_SEARCH, session.libraries());
        command
            .env(variable::NAME, &request)
            .env_remove(visible::VARIABLE);
        // The probes stop here, should nothing refuse them.
        command.env("TFGPU_MEMORY_MIB", ceiling.whole_mib().to_string());
        Ok(command)
    };
    numbers::expect_own(bench, "a bare program's cuInit", &mut bare("cuda-gpus")?)?;

    let reached: Bytes = match &findings.cuda_runtime {
        Some(file) => {
            let mut filler = Running::start(bare("runtime")?.arg(file), config.nvml_timeout)?;
            filler.answer::<ThroughRuntime>()?.reached
        }
        None => Running::start(&mut bare("fill-twice")?, config.nvml_timeout)?.answer()?,
    };
    if reached < floor || reached > ceiling {
        return Err(Error::host(format!(
            "a bare program allocated {reached} in a share of {floor} to {ceiling}"
        )));
    }
    Ok(Outcome::Passed(format!(
        "a bare program takes a lease, sees only its GPU, and is out of memory at {reached} under a ceiling of {ceiling}"
    )))
}
