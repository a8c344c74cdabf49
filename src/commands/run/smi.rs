//! In a job, `nvidia-smi` is a link to this program, which runs the real one on the job's GPUs alone.
//!
//! NVML leaves out a GPU whose device node it cannot open, so hiding the nodes gives just what a container
//! sees, under every option. Where they cannot be hidden, the job sees the whole host.

use crate::commands::config_file::ConfigFile;
use crate::commands::output::Exit;
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::host::programs;
use crate::model::request::visible;
use crate::nvidia::driver::Driver;
use crate::text::join;
use crate::workload::{GPUS_VARIABLE, SPELLINGS_VARIABLE};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const NAME: &str = "nvidia-smi";

pub fn is_called() -> bool {
    env::args_os()
        .next()
        .is_some_and(|name| Path::new(&name).ends_with(NAME))
}

pub fn run() -> Result<Exit> {
    let program = real_program()?;
    let mut arguments: Vec<OsString> = env::args_os().collect();
    arguments[0] = program.clone().into();
    if let (Ok(uuids), Ok(spellings)) = (env::var(GPUS_VARIABLE), env::var(SPELLINGS_VARIABLE)) {
        name_gpus_by_uuid(&mut arguments, &uuids, &spellings);
        hide_all_but(&uuids).or_log("hide the other GPUs");
    }
    let Err(cause) = programs::exec(&arguments, None);
    Err(cause).context(format_args!("run {}", program.display()))
}

/// The `nvidia-smi` that the job would have found without the link.
fn real_program() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(NAME));
    let own = programs::own_path()?;
    let is_real = |file: &PathBuf| {
        file.canonicalize()
            .is_ok_and(|file| file.file_name() != own.file_name())
    };
    candidates
        .find(|file| programs::is_program(file) && is_real(file))
        .ok_or_else(|| {
            Error::host("the driver's nvidia-smi is not on PATH").with_remedy("add its directory")
        })
}

/// `-i` then takes the job's numbers, whichever GPUs are hidden.
fn name_gpus_by_uuid(arguments: &mut [OsString], uuids: &str, spellings: &str) {
    let mut follows_flag = false;
    for argument in arguments {
        let text = argument.to_string_lossy().into_owned();
        if let Some(choice) = text.strip_prefix("--id=") {
            *argument = format!("--id={}", by_uuid(choice, uuids, spellings)).into();
        } else if follows_flag {
            *argument = by_uuid(&text, uuids, spellings).into();
        }
        follows_flag = text == "-i" || text == "--id";
    }
}

/// A choice that does not name the job's GPUs is left for `nvidia-smi` to judge.
fn by_uuid(choice: &str, uuids: &str, spellings: &str) -> String {
    match visible::own_gpus(choice, uuids, spellings) {
        Some(gpus) => join(gpus.iter().map(|(uuid, _)| uuid), ","),
        None => choice.to_owned(),
    }
}

fn hide_all_but(uuids: &str) -> Result<()> {
    let config = ConfigFile::new(None).salvage();
    let driver = Driver::find(&config.driver_root)?;
    let own: Vec<&str> = uuids.split_terminator(',').collect();
    let mut others = driver.list_gpus(config.nvml_timeout)?;
    let count = others.len();
    others.retain(|gpu| !own.contains(&gpu.uuid_or_empty().0.as_str()));
    // The kernel module lists no MIG device, and may not know a GPU's UUID yet.
    if count - others.len() != own.len() {
        return Err(Error::host(
            "the kernel module does not list all of the job's GPUs",
        ));
    }
    let minors = others.iter().map(|gpu| gpu.minor);
    driver.hide_gpus(minors).context("hide their device nodes")
}
