//! The OCI hooks.

use super::output as report;
use crate::allocate;
use crate::allocate::Origin;
use crate::engines::names as container_name;
use crate::error::{Context, Error, Result};
use crate::host::driver::Driver;
use crate::host::hard_limit::{Cgroup, Failure};
use crate::host::notes::{Notes, Topic};
use crate::host::{cgroups, files, process};
use crate::ledger::{Lease, LeaseId, Ledger, Limit, State};
use crate::model::units;
use crate::text;
use crate::workload::oci as spec;
use crate::workload::oci::Subject;
use oci_spec::runtime::State as ContainerState;
use std::path::{Path, PathBuf};
use std::{io, time::Duration};

#[derive(clap::Subcommand)]
pub enum Hook {
    /// Podman's precreate hook: reads a spec on standard input and prints it with its GPUs
    Precreate,
    /// The createRuntime hook that tfgpu adds: ties a lease to its container's process
    Bind(Target),
    /// The poststop hook that tfgpu adds: ends a lease
    Release(Target),
    /// A createRuntime hook: fails a container that asks for a GPU but never passed through tfgpu
    Guard,
}

/// Runs `PROGRAM hook …` without building the rest of a command line, and returns the exit code.
pub fn main() -> u8 {
    #[derive(clap::Parser)]
    #[command(name = "tfgpu hook", bin_name = "tfgpu hook")]
    struct Alone {
        /// The host's settings
        #[arg(long, global = true, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(subcommand)]
        hook: Hook,
    }
    // As the hook file calls it. Even this small a parser would cost a tenth of a millisecond.
    if std::env::args_os().skip(2).eq(["precreate"]) {
        return Hook::Precreate.run(crate::host::config::path_from_env().as_deref());
    }
    match <Alone as clap::Parser>::try_parse_from(std::env::args_os().skip(1)) {
        Ok(Alone { config, hook }) => hook.run(
            config
                .or_else(crate::host::config::path_from_env)
                .as_deref(),
        ),
        Err(error) => report::usage(&error),
    }
}

#[derive(clap::Args)]
pub struct Target {
    /// The lease's ID
    #[arg(long, value_name = "ID", value_parser = |text: &str| LeaseId::parse(text).ok_or("not a lease's ID"))]
    lease: LeaseId,
    /// The ledger that holds it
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
    #[arg(long, value_name = "DIR", default_value = crate::host::config::DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Lift a hard limit that an earlier container has left on the cgroup
    #[arg(long)]
    clear_cap: bool,
    /// How long to wait for NVML, for a hard limit
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "30s")]
    nvml_timeout: Duration,
}

impl Hook {
    /// Returns the exit code.
    pub fn run(&self, config: Option<&Path>) -> u8 {
        // An engine that has gone must not kill us between taking room and giving it back.
        let _ = nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGPIPE).thread_block();
        let outcome = match self {
            Self::Precreate => precreate(config),
            Self::Bind(target) => bind(target),
            Self::Release(target) => release(target),
            Self::Guard => guard(),
        };
        outcome
            .inspect_err(report::from_hook)
            .map_or_else(|error| error.kind.exit_code(), |()| 0)
    }
}

fn read_input() -> Result<Vec<u8>> {
    match files::read_limited(io::stdin().lock(), spec::MAX_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(spec::too_large()),
        read => read.context("read standard input"),
    }
}

fn precreate(config: Option<&Path>) -> Result<()> {
    let input = read_input()?;
    let edited = allocate::edit_spec(&input, config, origin, |spec| {
        report::stdout(spec.to_bytes())
    })?;
    if edited {
        Ok(())
    } else {
        report::stdout(&input)
    }
}

fn origin() -> Origin {
    // Podman lives until the container is created. A script around this hook does not.
    let parent = std::os::unix::process::parent_id();
    Origin {
        creator: (process::command(parent).as_deref() == Some("podman")).then_some(parent),
        runtime_root: None,
    }
}

fn read_state() -> Result<ContainerState> {
    serde_json::from_slice(&read_input()?).map_err(|error| {
        Error::request(format!(
            "standard input is not a container's state ({error}): this hook is for a runtime to call"
        ))
    })
}

fn bind(target: &Target) -> Result<()> {
    let state = read_state()?;
    let ledger = Ledger::at(&target.state_dir);
    let pending = || {
        ledger.own(&target.lease).filter(|lease| lease.state == State::Pending).ok_or_else(|| {
            Error::host(format!(
                "lease {} expired, or went to another container, before this one was created: start it again, and \
                 raise pending_timeout if creation is slow",
                target.lease
            ))
        })
    };
    let mut lease = Lease {
        state: State::Bound,
        expires: None,
        container: Some(text::clip(state.id(), 1024)),
        ..pending()?
    };
    let pid = state
        .pid()
        .and_then(|pid| u32::try_from(pid).ok())
        .filter(|pid| lease.follow(*pid));
    let pid = pid.ok_or_else(|| {
        Error::host("the container's process is not there: look at the runtime's own error")
    })?;
    // A rootless container may share the cgroup of whoever started it.
    lease.cgroup = process::cgroup(pid)
        .filter(|own| Some(own) != process::cgroup(std::process::id()).as_ref() && own != "/");
    if lease.pod.is_none() {
        let given = container_name::podman(state.bundle(), state.id());
        let name = given.or((lease.name.is_empty()).then(|| state.id().clone()));
        lease.name = name.map_or(lease.name, |name| text::clip(&name, 256));
    }
    if lease.limit == Limit::Hard {
        cap(&lease, target, pid)?;
    } else if target.clear_cap {
        // If this fails, the container has at worst a smaller limit than its share.
        let _ = on_cgroup(&lease, target, |cgroup| cgroup.uncap(&lease.gpus));
    }
    let locked = ledger.lock_only(target.lock_timeout)?;
    pending()?;
    locked.rewrite(&lease)
}

/// The container's env and files already assume the cap, so it must not start without one.
fn cap(lease: &Lease, target: &Target, pid: u32) -> Result<()> {
    let Err(failure) = on_cgroup(lease, target, |cgroup| cgroup.cap(&lease.gpus)) else {
        return Ok(());
    };
    let topic = match &failure {
        // A container that was killed meanwhile has taken its cgroup along, which says nothing of the host.
        _ if process::stat(pid).is_none_or(|stat| stat.state == process::RunState::Ended) => None,
        Failure::Gpu(rejection) => Some(Topic::FailedCap(&rejection.gpu)),
        Failure::Controller(_) => Some(Topic::FailedController),
        Failure::Driver(_) => None,
    };
    if let Some(topic) = topic {
        Notes::at(&target.data_dir, &target.state_dir).write(topic, &failure.to_string());
    }
    Err(Error::host(format!(
        "cannot set the hard limit ({failure}): start the container again, or set enforce = \"off\" in the config file"
    )))
}

type Changed = std::result::Result<(), Failure>;

fn on_cgroup(lease: &Lease, target: &Target, work: impl FnOnce(&Cgroup) -> Changed) -> Changed {
    let no_cgroup = || Failure::Controller(Error::host("the container has no cgroup of its own"));
    let path = lease.cgroup.as_ref().ok_or_else(no_cgroup)?;
    let driver = Driver::find(&target.driver_root).map_err(Failure::Driver)?;
    work(&Cgroup {
        driver: &driver,
        nvml_timeout: target.nvml_timeout,
        root: &target.cgroup_root,
        path,
    })
}

fn release(target: &Target) -> Result<()> {
    let ledger = Ledger::at(&target.state_dir);
    let container = read_state().ok().map(|state| text::clip(state.id(), 1024));
    // Two containers of one bundle name the same lease, and only the one that bound it may end it.
    let anothers = |lease: Lease| {
        lease.state == State::Bound && container.is_some() && lease.container != container
    };
    if ledger.own(&target.lease).is_some_and(anothers) {
        Ok(())
    } else {
        ledger.end(&target.lease)
    }
}

fn guard() -> Result<()> {
    let path = read_state()?.bundle().join("config.json");
    let bytes = std::fs::read(&path).context(format!("read {}", path.display()))?;
    let Some(subject) = Subject::of(&bytes)? else {
        return Ok(());
    };
    if subject.lease.is_some() {
        return Ok(());
    }
    let remedy = if subject.pod_uid.is_some() {
        "give the pod runtimeClassName: tfgpu"
    } else {
        "run tfgpu install podman, or pass podman --hooks-dir /usr/share/tfgpu/hooks.d"
    };
    Err(Error::request(format!(
        "this container asks for a GPU but did not pass through tfgpu: {remedy}"
    )))
}
