//! `tfgpu-runtime` edits the files that a call refers to, and passes the call on to the real runtime.
//!
//! It runs for every container on the host, so it must not reach the code of the other commands, which the
//! linker then leaves out.

mod lifecycle;

use super::config_file::ConfigFile;
use super::hook;
use crate::allocate::container::{self, Origin};
use crate::allocate::{bind, unannotated};
use crate::engines::runc::Runtime;
use crate::engines::runc::args::Call;
use crate::engines::runc::locate::{self, ExistingContainer, MountedPath};
use crate::engines::{error_log, wrapped};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::{self, OrLog};
use crate::ledger::Ledger;
use crate::model::lease::Lease;
use crate::model::rules::Unannotated;
use crate::text::clip;
use crate::workload::oci::{self, Binding, GpuContainer, MountedLease};
use crate::workload::{ENV_RECORD, Env};
use log::debug;
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_json::Value;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

const MAX_RUNTIME_ROOT_CHARS: usize = 1024;

/// What is left to do when the runtime has made the call.
enum Afterwards {
    Nothing,
    Bind(Binding),
    Release(MountedLease),
}

/// Returns the exit code, unless this process has become the real runtime.
pub fn main() -> u8 {
    logging::start();
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    // Any hooks that the wrapper adds to a spec run the wrapper's own file.
    if arguments.first().is_some_and(|first| first == "hook") {
        return hook::in_wrapper();
    }
    let call = Call::parse(&arguments);
    run(&call, arguments.clone()).unwrap_or_else(|error| {
        debug!("the wrapper failed: {}", error.first_line());
        error_log::from_wrapper(&call, &error);
        error.kind.exit_code()
    })
}

fn run(call: &Call, mut arguments: Vec<OsString>) -> Result<u8> {
    // This flag is the wrapper's own. Podman clears a runtime's env, but passes `--runtime-flag` on.
    let config_flag = call.global("config");
    let file = ConfigFile::new(config_flag.map(|flag| flag.value.into()));
    let config = file.salvage();
    let by_name = std::env::args_os().next().and_then(wrapped::runtime_behind);
    let chosen = by_name.or(config.runtime.clone());
    let program = locate::find(chosen.as_deref(), existing_container(call).as_ref())?;

    let mut afterwards = Afterwards::Nothing;
    match call.command {
        Some("create" | "run") => {
            let binding = create(call, &file, &config, &program)?;
            afterwards = binding.map_or(Afterwards::Nothing, Afterwards::Bind);
        }
        Some("start") => {
            if let Some(lease) = mounted_lease(call) {
                bind::check_is_bound(&lease, call.container.unwrap_or_default())?;
            }
        }
        Some("delete") => {
            afterwards = mounted_lease(call).map_or(Afterwards::Nothing, Afterwards::Release)
        }
        Some("restore") => refuse_gpu_checkpoint(call)?,
        Some("exec") => exec(call, &config.state_dir)?,
        Some("update") => update(call, &config.state_dir, &mut arguments)?,
        _ => {}
    }
    let rest = arguments.split_off(call.command_position);
    if let Some(flag) = config_flag {
        arguments.drain(flag.span.clone());
    }
    // The arguments are not logged, because those of `exec` can hold secrets.
    debug!(
        "passing {} on to {}",
        call.command.unwrap_or("the call"),
        program.display()
    );
    let runtime = Runtime::new(program, arguments);
    match afterwards {
        Afterwards::Nothing => match runtime.exec(&rest)? {},
        Afterwards::Bind(binding) => lifecycle::create(&runtime, call, rest, &binding, &config),
        Afterwards::Release(lease) => lifecycle::delete(&runtime, call, &rest, &lease, &config),
    }
}

fn existing_container<'a>(call: &Call<'a>) -> Option<ExistingContainer<'a>> {
    if matches!(call.command, Some("create" | "run" | "restore")) {
        return None;
    }
    Some(ExistingContainer {
        root: call.global("root").map(|flag| Path::new(flag.value)),
        id: call.container?,
    })
}

fn mounted_lease(call: &Call) -> Option<MountedLease> {
    lease_among(&existing_container(call)?.mounts()?)
}

fn lease_among(mounts: &[MountedPath]) -> Option<MountedLease> {
    mounts
        .iter()
        .rev()
        .find_map(|mount| MountedLease::of(&mount.source, &mount.destination))
}

fn runtime_root(call: &Call) -> Option<String> {
    let root = call.global("root")?.value.to_string_lossy();
    Some(clip(root.trim_end_matches('/'), MAX_RUNTIME_ROOT_CHARS))
}

fn spec_path(call: &Call) -> PathBuf {
    // Only crun lets the spec have another name, which it takes from the working directory.
    if let Some(flag) = call.flag("config", "f") {
        return flag.value.into();
    }
    call.bundle().join("config.json")
}

/// A spec that cannot be read is for the real runtime to complain about.
fn read_spec(path: &Path) -> Option<Vec<u8>> {
    fs::read(path).or_log(format_args!("read {}", path.display()))
}

/// `salvaged` is what can be read of `file`. Only a container that gets a GPU needs all of it.
fn create(
    call: &Call,
    file: &ConfigFile,
    salvaged: &Config,
    runtime: &Path,
) -> Result<Option<Binding>> {
    let path = spec_path(call);
    let Some(input) = read_spec(&path) else {
        return Ok(None);
    };
    let deliver = |spec: &[u8]| rewrite(&path, spec);
    if let Some(asking) = GpuContainer::of(&input).transpose() {
        return container::serve(
            &file.load()?,
            &input,
            asking,
            origin(call, runtime),
            deliver,
        );
    }
    let Some(unasked) = unannotated::find(&input, salvaged, runtime) else {
        return Ok(None);
    };
    let config = file.load()?;
    let admitted = unannotated::admit(&input, &unasked, &config);
    match container::serve(&config, &input, admitted, origin(call, runtime), deliver) {
        Err(error) if config.unannotated == Unannotated::Whole => {
            Err(unannotated::explain(error, &unasked))
        }
        outcome => outcome,
    }
}

fn origin(call: &Call, runtime: &Path) -> Origin {
    Origin {
        // This process lasts as long as the creation, so if that fails or is killed, the lease ends with it.
        creator: Some(std::process::id()),
        runtime_root: runtime_root(call),
        container: call.container.map(String::from),
        bundle: call.bundle().to_owned(),
        is_own: false,
        needs_no_hooks: lifecycle::can_replace_hooks(call, runtime),
    }
}

fn refuse_gpu_checkpoint(call: &Call) -> Result<()> {
    if let Some(spec) = read_spec(&spec_path(call))
        && GpuContainer::of(&spec)?.is_some()
    {
        return Err(
            Error::request("a checkpoint of a GPU container cannot be restored")
                .with_remedy("start a new container instead"),
        );
    }
    Ok(())
}

/// Engines build an exec's env from their own records, which lack tfgpu's edits.
fn exec(call: &Call, state_dir: &Path) -> Result<()> {
    // Without `--process`, the runtime takes the env from the edited spec.
    let Some(flag) = call.flag("process", "p") else {
        return Ok(());
    };
    let ledger = Ledger::at(state_dir);
    let Some(lease) = lease_of(call, &ledger) else {
        return Ok(());
    };
    let record = ledger.folder(&lease.id).join(ENV_RECORD);
    let env: Env = serde_json::from_slice(&read(&record)?)
        .context(format_args!("read {}", record.display()))?;
    let path = Path::new(flag.value);
    let mut process = read_json(path)?;
    oci::apply_env_for_exec(&mut process, env)?;
    rewrite(path, process.to_string().as_bytes())
}

/// Engines send the device rules again without tfgpu's, and crun acts on them. runc never does, so
/// dropping them makes the two alike.
fn update(call: &Call, state_dir: &Path, arguments: &mut Vec<OsString>) -> Result<()> {
    let Some(flag) = call.flag("resources", "r") else {
        return Ok(());
    };
    if lease_of(call, &Ledger::at(state_dir)).is_none() {
        return Ok(());
    }
    let mut resources = if flag.value == "-" {
        let doing = "read the update on standard input";
        let input = files::read_limited(io::stdin().lock(), oci::MAX_BYTES).context(doing)?;
        parse_json(&input, doing)?
    } else {
        read_json(Path::new(flag.value))?
    };
    if let Value::Object(fields) = &mut resources {
        fields.shift_remove("devices");
    }
    arguments.splice(flag.span.clone(), ["--resources=/proc/self/fd/0".into()]);
    replace_stdin(resources.to_string().as_bytes()).context("pass the update on")
}

/// The lease of the container that the call names. A broken ledger must not stop the call.
fn lease_of(call: &Call, ledger: &Ledger) -> Option<Lease> {
    let container = existing_container(call)?;
    let root = runtime_root(call);
    let is_its_lease = |lease: &Lease| lease.is_of_container(container.id, root.as_deref());
    if let Some(mounts) = container.mounts() {
        return ledger.own(&lease_among(&mounts)?.id).filter(is_its_lease);
    }
    // A third runtime keeps its state in its own way, so only the ledger can say.
    let snapshot = ledger.snapshot().or_log("look for the container's lease")?;
    let own = snapshot.living.into_iter().filter(|entry| entry.own);
    own.map(|entry| entry.lease).find(is_its_lease)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    files::read_at_most(path, oci::MAX_BYTES).context(format_args!("read {}", path.display()))
}

fn read_json(path: &Path) -> Result<Value> {
    parse_json(&read(path)?, &format!("read {}", path.display()))
}

fn parse_json(bytes: &[u8], doing: &str) -> Result<Value> {
    oci::check_value_count(bytes)?;
    serde_json::from_slice(bytes).context(doing)
}

fn rewrite(path: &Path, content: &[u8]) -> Result<()> {
    files::replace(path, content, Durability::Volatile, PUBLIC_FILE)
        .context(format_args!("rewrite {}", path.display()))
}

fn replace_stdin(content: &[u8]) -> io::Result<()> {
    let mut file = File::from(memfd_create("update", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(nix::unistd::dup2_stdin(file)?)
}
