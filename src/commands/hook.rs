//! `tfgpu hook`: the OCI hooks.

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::allocate::bind::{self, Created};
use crate::allocate::container::{self, Origin};
use crate::engines::{Root, error_log, podman};
use crate::error::{Context, Error, Result};
use crate::host::config::{Config, DEFAULT_DATA_DIR};
use crate::host::logging::{self, OrLog};
use crate::host::{cgroups, files, process};
use crate::model::lease::LeaseId;
use crate::model::units;
use crate::workload::oci::{self, GpuContainer, Spec};
use clap::Parser;
use log::debug;
use nix::sys::signal::{SigSet, Signal};
use oci_spec::runtime::State as ContainerState;
use std::io::{self, ErrorKind};
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Hook {
    /// Read a spec on standard input and print it with its GPUs (Podman's precreate hook)
    Precreate,
    /// Tie a lease to its container's process (the createRuntime hook that tfgpu adds)
    Bind(LeaseArgs),
    /// End a lease (the poststop hook that tfgpu adds)
    Release(LeaseArgs),
    /// Fail a container that asks for a GPU but has bypassed tfgpu (a createRuntime hook)
    Guard,
}

// tfgpu writes these into the spec, so that a container's hooks do not depend on the config file.
#[derive(clap::Args)]
pub struct LeaseArgs {
    /// The lease's ID
    #[arg(long, value_name = "ID", value_parser = parse_lease_id)]
    lease: LeaseId,
    /// The ledger that holds the lease
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// How long to wait for the ledger's lock
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "20s")]
    lock_timeout: Duration,
    /// Where the driver is, for a hard limit
    #[arg(long, value_name = "DIR", default_value = "/")]
    driver_root: PathBuf,
    /// Where cgroup v2 is mounted, for a hard limit
    #[arg(long, value_name = "DIR", default_value = cgroups::DEFAULT_ROOT)]
    cgroup_root: PathBuf,
    /// Where to note that a hard limit has failed
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Lift a hard limit that an earlier container has left on the cgroup
    #[arg(long = "clear-cap")]
    clear_hard_limit: bool,
    /// How long to wait for NVML, for a hard limit
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "30s")]
    nvml_timeout: Duration,
    /// Tell this syslog socket when the lease ends
    #[arg(long, value_name = "SOCKET")]
    syslog: Option<PathBuf>,
    /// Send the debug log to this syslog socket
    #[arg(long, value_name = "SOCKET")]
    debug_syslog: Option<PathBuf>,
}

fn parse_lease_id(text: &str) -> std::result::Result<LeaseId, &'static str> {
    LeaseId::parse(text).ok_or("not a lease's ID")
}

impl LeaseArgs {
    /// Like reading the config file, this starts the debug log if that is asked for.
    fn load_config(&self) -> Config {
        logging::debug_to_syslog(self.debug_syslog.as_deref());
        Config {
            state_dir: self.state_dir.clone(),
            data_dir: self.data_dir.clone(),
            driver_root: self.driver_root.clone(),
            cgroup_root: self.cgroup_root.clone(),
            lock_timeout: self.lock_timeout,
            nvml_timeout: self.nvml_timeout,
            syslog: self.syslog.clone(),
            ..Config::default()
        }
    }
}

/// Runs `tfgpu-runtime hook …`, and returns the exit code.
pub fn in_wrapper() -> u8 {
    #[derive(Parser)]
    struct Line {
        #[command(subcommand)]
        hook: Hook,
    }
    match Line::try_parse_from(std::env::args_os().skip(1)) {
        Ok(line) => output::exit_code(Ok(run(&line.hook, &ConfigFile::new(None)))),
        Err(error) => output::usage(&error),
    }
}

pub fn run(hook: &Hook, file: &ConfigFile) -> Exit {
    // An engine that has gone must not kill this process between taking room and giving it back.
    SigSet::from(Signal::SIGPIPE)
        .thread_block()
        .or_log("block SIGPIPE");
    let outcome = match hook {
        Hook::Precreate => precreate(file),
        Hook::Bind(args) => bind(args),
        Hook::Release(args) => release(args),
        Hook::Guard => guard(),
    };
    let Err(error) = outcome else {
        return Exit::Success;
    };
    debug!("the hook failed: {}", error.first_line());
    error_log::from_hook(&error);
    Exit::Failure(error.kind)
}

fn precreate(file: &ConfigFile) -> Result<()> {
    let input = read_input()?;
    // A container that asks for nothing touches neither the config file, the ledger nor the driver.
    let Some(asking) = GpuContainer::of(&input).transpose() else {
        return output::print(&input);
    };
    let origin = Origin {
        creator: podman_parent(),
        ..Origin::default()
    };
    container::serve(&file.load()?, &input, asking, origin, |spec| {
        output::print(spec)
    })?;
    Ok(())
}

/// Podman lives until the container is created. A script around this hook does not.
fn podman_parent() -> Option<u32> {
    if process::command(parent_id())? != "podman" {
        return None;
    }
    Some(parent_id())
}

fn bind(args: &LeaseArgs) -> Result<()> {
    let config = args.load_config();
    let state = read_state()?;
    let container = Created {
        id: state.id(),
        pid: state.pid().and_then(|pid| pid.try_into().ok()),
        bundle: state.bundle(),
    };
    bind::bind(&config, &args.lease, &container, args.clear_hard_limit)
}

fn release(args: &LeaseArgs) -> Result<()> {
    let config = args.load_config();
    let state = read_state().or_log("read the container's state");
    bind::release(
        &config,
        &args.lease,
        state.as_ref().map(|state| state.id().as_str()),
    )
}

fn guard() -> Result<()> {
    let path = read_state()?.bundle().join("config.json");
    let spec = std::fs::read(&path).context(format_args!("read {}", path.display()))?;
    let remedy = match GpuContainer::of(&spec)? {
        None => return Ok(()),
        Some(_) if Spec::parse(&spec)?.has_edits() => return Ok(()),
        Some(GpuContainer {
            pod_uid: Some(_), ..
        }) => "give the pod runtimeClassName: tfgpu".into(),
        Some(_) => format!(
            "run tfgpu install podman, or pass podman --hooks-dir {}",
            podman::own_hooks(&Root::at("/".as_ref())?)
        ),
    };
    Err(
        Error::request("this container asks for a GPU but did not pass through tfgpu")
            .with_remedy(remedy),
    )
}

fn read_input() -> Result<Vec<u8>> {
    match files::read_limited(io::stdin().lock(), oci::MAX_BYTES) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Err(oci::too_large()),
        outcome => outcome.context("read standard input"),
    }
}

fn read_state() -> Result<ContainerState> {
    let input = read_input()?;
    // The state repeats the spec's annotations, so it has the spec's limits.
    oci::check_value_count(&input)?;
    serde_json::from_slice(&input).map_err(|error| {
        Error::request(format!(
            "standard input is not a container's state ({error})"
        ))
        .with_remedy("this hook is for a runtime to call")
    })
}
