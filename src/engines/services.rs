//! Whether systemd is running the Podman that this process works for.
//!
//! Being in a service's cgroup does not show that, because a shell under sshd or cron is in one too.

use crate::host::logging::OrLog;
use crate::host::process;
use crate::model::holder::{Service, Unit};
use std::ffi::OsStr;

/// Quadlet and `podman generate systemd` set this to the unit's name.
const UNIT_VARIABLE: &str = "PODMAN_SYSTEMD_UNIT";
/// systemd sets this to the PID of the command that a unit names.
const COMMAND_VARIABLE: &str = "SYSTEMD_EXEC_PID";
/// Podman's own units start other people's containers, and do not look after them.
const PODMANS_UNITS: [&str; 3] = [
    "podman.service",
    "podman-restart.service",
    "podman-auto-update.service",
];
/// How `systemd-run` names a command that it runs once.
const ONE_OFF: &str = "run-";

pub fn around_podman() -> Option<Service> {
    let cgroup = cgroup_of(std::process::id())?;
    let (_, name) = cgroup.rsplit_once('/')?;
    // A rootless Podman that does not own its unit's cgroup has moved to a scope of its own.
    let has_moved = name.starts_with("podman-") && name.ends_with(".scope");
    if !has_moved && Unit::at(&cgroup).is_none() {
        return None;
    }
    // A runtime's parent is conmon, which has left Podman and may have dropped its env.
    let mut pids = process::all_pids();
    pids.retain(|pid| is_podman(*pid) && cgroup_of(*pid).as_ref() == Some(&cgroup));
    let service = pids.into_iter().find_map(|pid| service_of(pid, &cgroup))?;
    let name = service.name.as_str();
    (!PODMANS_UNITS.contains(&name) && !name.starts_with(ONE_OFF)).then_some(service)
}

/// With `--cgroups=split`, Podman has moved to a cgroup just below the service's.
fn cgroup_of(pid: u32) -> Option<String> {
    let cgroup = process::systemds_cgroup(pid)?;
    Some(cgroup.trim_end_matches("/runtime").to_owned())
}

fn is_podman(pid: u32) -> bool {
    process::command(pid).is_some_and(|command| command == "podman")
}

fn service_of(podman: u32, cgroup: &str) -> Option<Service> {
    let env = process::open(podman)?
        .environ()
        .or_log("read Podman's env")?;
    let value = |name| env.get(OsStr::new(name)).and_then(|value| value.to_str());
    // The command may be another Podman, which has started this one in its user namespace.
    let command = value(COMMAND_VARIABLE).and_then(|pid| pid.parse().ok());
    if let Some(unit) = Unit::at(cgroup) {
        let is_its_work = value(UNIT_VARIABLE) == Some(unit.name) || command.is_some_and(is_podman);
        return is_its_work.then(|| unit.into());
    }
    let manager = command.and_then(process::stat).map(|stat| stat.parent);
    let unit = Unit {
        name: value(UNIT_VARIABLE)?,
        is_users: manager != Some(1),
    };
    Some(unit.into())
}
