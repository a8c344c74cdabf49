//! `tfgpu-runtime`: edits what a call refers to, then becomes the real runtime.

use crate::engines::runc::locate as real;

use super::output as report;
use crate::allocate;
use crate::allocate::Origin;
use crate::engines::runc::args::Call;
use crate::error::{Context, Error, Result};
use crate::host::config::{self, Config};
use crate::host::files::{self, Durability};
use crate::ledger::{Lease, Ledger};
use crate::text;
use crate::workload::oci::Subject;
use crate::workload::{ENV_RECORD, Env, oci as spec};
use serde_json::Value;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

pub fn main() -> u8 {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if arguments.first().is_some_and(|first| first == "hook") {
        return crate::commands::hook::main();
    }
    let call = Call::parse(&arguments);
    let Err(error) = run(&call, &arguments);
    report::stderr(&error);
    report::runtime_log(&call, &error);
    error.kind.exit_code()
}

fn run(call: &Call, arguments: &[OsString]) -> Result<Infallible> {
    // Ours alone: Podman clears a runtime's env, but passes `--runtime-flag`.
    let own_flag = call.global("config");
    let named = own_flag
        .map(|flag| PathBuf::from(flag.value))
        .or_else(config::path_from_env);
    let config = Config::salvage(named.as_deref());
    let creates = matches!(call.command, "create" | "run" | "restore");
    let root = call.global("root").map(|flag| Path::new(flag.value));
    let runtime = real::find(
        config.runtime.as_deref(),
        call.container.filter(|_| !creates).map(|id| (root, id)),
    )?;

    let mut passed = arguments.to_vec();
    match call.command {
        _ if creates => create(call, named.as_deref())?,
        "exec" => exec(call, &config)?,
        "update" => update(call, &config, &mut passed)?,
        _ => {}
    }
    if let Some(flag) = own_flag {
        passed.drain(flag.span.clone());
    }
    passed.insert(0, runtime.clone().into());
    crate::host::programs::exec(&passed, None).context(format!("run {}", runtime.display()))
}

fn runtime_root(call: &Call) -> Option<String> {
    call.global("root")
        .map(|flag| text::clip(flag.value.to_string_lossy().trim_end_matches('/'), 1024))
}

fn create(call: &Call, config: Option<&Path>) -> Result<()> {
    let bundle = call
        .flag("bundle", "b")
        .map_or(Path::new("."), |flag| flag.value.as_ref());
    // crun alone lets the spec have another name, and takes it from the working directory.
    let path = call
        .flag("config", "f")
        .map_or(bundle.join("config.json"), |flag| flag.value.into());
    // A spec that cannot be read is the runtime's to complain of.
    let Ok(input) = fs::read(&path) else {
        return Ok(());
    };
    if call.command == "restore" {
        return Subject::of(&input)?.map_or(Ok(()), |_| {
            Err(Error::request(
                "a checkpoint of a GPU container cannot be restored: start the container afresh",
            ))
        });
    }
    // This process becomes the runtime, so a create that fails ends the lease by ending.
    let origin = || Origin {
        creator: Some(std::process::id()),
        runtime_root: runtime_root(call),
    };
    let deliver = |edited: &spec::Spec| replace(&path, &edited.to_bytes());
    allocate::edit_spec(&input, config, origin, deliver).map(drop)
}

fn replace(path: &Path, content: &[u8]) -> Result<()> {
    files::replace(path, content, Durability::Volatile, 0o644)
        .context(format!("rewrite {}", path.display()))
}

/// The lease of the container that the call names. A broken ledger has none.
fn lease(call: &Call, ledger: &Ledger) -> Option<Lease> {
    let (id, root) = (call.container?, runtime_root(call));
    let snapshot = ledger.snapshot().ok()?;
    let mut own = snapshot
        .living()
        .filter(|entry| entry.own)
        .map(|entry| &*entry.lease);
    // Under the precreate hook the root is not known, but Podman's IDs are random.
    let same_root = |lease: &Lease| lease.runtime_root.is_none() || lease.runtime_root == root;
    own.find(|lease| lease.container.as_deref() == Some(id) && same_root(lease))
        .cloned()
}

/// Engines build an exec's env from their own records, which lack our edits. Without `--process`
/// the runtime takes it from the spec.
fn exec(call: &Call, config: &Config) -> Result<()> {
    let Some(path) = call.flag("process", "p").map(|flag| Path::new(flag.value)) else {
        return Ok(());
    };
    let ledger = Ledger::at(&config.state_dir);
    let Some(lease) = lease(call, &ledger) else {
        return Ok(());
    };
    let env: Env = read_json(&ledger.folder(&lease.id).join(ENV_RECORD))?;
    let mut process: Value = read_json(path)?;
    spec::apply_env(&mut process, &env)?;
    replace(path, process.to_string().as_bytes())
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let doing = &format!("read {}", path.display());
    serde_json::from_slice(&files::read_at_most(path, spec::MAX_BYTES).context(doing)?)
        .context(doing)
}

/// Engines resend device rules that lack ours, and crun acts on them. runc never does, so dropping
/// them makes the two alike.
fn update(call: &Call, config: &Config, passed: &mut Vec<OsString>) -> Result<()> {
    let Some(flag) = call.flag("resources", "r") else {
        return Ok(());
    };
    if lease(call, &Ledger::at(&config.state_dir)).is_none() {
        return Ok(());
    }
    let mut resources: Value = if flag.value == "-" {
        serde_json::from_reader(io::stdin().lock()).context("read the update on standard input")?
    } else {
        read_json(flag.value.as_ref())?
    };
    resources
        .as_object_mut()
        .map(|fields| fields.shift_remove("devices"));
    let as_stdin = || -> io::Result<()> {
        let mut file = File::from(rustix::fs::memfd_create(
            "update",
            rustix::fs::MemfdFlags::CLOEXEC,
        )?);
        file.write_all(resources.to_string().as_bytes())?;
        file.rewind()?;
        Ok(nix::unistd::dup2_stdin(file)?)
    };
    passed.splice(flag.span.clone(), ["--resources=/proc/self/fd/0".into()]);
    as_stdin().context("pass the update on")
}
