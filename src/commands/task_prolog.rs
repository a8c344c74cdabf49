//! `tfgpu task-prolog`, which Slurm's TaskProlog becomes for a task that has a GPU.
//!
//! Slurm reads the lines `export NAME=VALUE`, `unset NAME` and `print TEXT`. A failure ends only the task.

use super::command_line;
use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::allocate::slurm;
use crate::engines::slurm::Task;
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::jobs::env::{self, Variables};
use crate::text::plain;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

pub const COMMAND: &str = "task-prolog";

pub fn run(sites_own: Option<&Path>, file: &ConfigFile) -> Result<Exit> {
    let mut variables: Variables = std::env::vars_os().collect();
    if let Some(program) = sites_own {
        let ran = Command::new(program).stderr(Stdio::inherit()).output();
        let ran = ran.context(format_args!("run {}", program.display()))?;
        output::print([&ran.stdout[..], b"\n"].concat())?;
        if !ran.status.success() {
            return Ok(Exit::Code(
                ran.status
                    .code()
                    .and_then(|code| code.try_into().ok())
                    .unwrap_or(1),
            ));
        }
        follow(&ran.stdout, &mut variables);
    }
    command_line::leave_outer_job();
    match file
        .load()
        .and_then(|config| lines_for_task(&variables, &config))
    {
        Ok(lines) => output::print(lines).map(|()| Exit::Success),
        Err(error) => tell_of_fault(&error, &file.salvage()),
    }
}

/// Makes the changes that the site's prolog has asked for, so that tfgpu adds to its search paths.
fn follow(lines: &[u8], variables: &mut Variables) {
    let name_of = |bytes: &[u8]| OsStr::from_bytes(bytes.trim_ascii()).to_owned();
    for line in lines.split(|byte| *byte == b'\n') {
        if let Some(name) = line.strip_prefix(b"unset ") {
            variables.remove(&name_of(name));
        } else if let Some(pair) = line.strip_prefix(b"export ")
            && let Some(equals) = pair.iter().position(|byte| *byte == b'=')
        {
            variables.insert(
                name_of(&pair[..equals]),
                OsStr::from_bytes(&pair[equals + 1..]).into(),
            );
        }
    }
}

fn lines_for_task(before: &Variables, config: &Config) -> Result<Vec<u8>> {
    // sbatch passes on the whole env of a job that submits another.
    let after = match slurm::hold(&Task::from_env()?, config)? {
        Some(edits) => env::with_edits(before.clone(), &edits, config),
        None => env::without_outer_job(before.clone()),
    };
    let mut lines = Vec::new();
    for name in before.keys().filter(|name| !after.contains_key(*name)) {
        lines.extend([b"unset ", name.as_bytes(), b"\n"].concat());
    }
    for (name, value) in after
        .iter()
        .filter(|(name, value)| before.get(*name) != Some(value))
    {
        // Slurm would read what follows a line break as another order.
        let first_line = value
            .as_bytes()
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default();
        lines.extend([b"export ", name.as_bytes(), b"=", first_line, b"\n"].concat());
    }
    Ok(lines)
}

/// The task runs all the same, as it would without tfgpu, unless the host requires a limit.
fn tell_of_fault(error: &Error, config: &Config) -> Result<Exit> {
    let fault = plain(&error.first_line());
    if config.rules().must_enforce {
        output::print(format!(
            "print tfgpu: this task cannot be held to its share, as this host requires: {fault}\n"
        ))?;
        return Ok(Exit::Failure(error.kind));
    }
    output::print(format!(
        "print tfgpu: this task runs with no lease and no limit, because of a fault: {fault}\n"
    ))?;
    Ok(Exit::Success)
}
