//! Finds the processes and containers that compute on a GPU with no lease, and whose they are.

use crate::engines::containers::is_engines_id;
use crate::host::process::{self, RunState, Sighting};
use crate::host::users::Identity;
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::holder::{Service, Unit};
use crate::model::lease::{GpuShare, Lease, State};
use crate::model::outsider::Outsider;
use crate::model::state::{HostState, Owner};
use crate::model::units::Bytes;
use std::iter;

/// These can have a CUDA context, but serve everyone. Linux cuts a name to 15 characters.
const SERVERS: [&str; 8] = [
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-de",
    "kwin_wayland",
    "kwin_x11",
    "nvidia-cuda-mps",
    "nv-hostengine",
];
const MOST_ANCESTORS: usize = 64;
/// Lower IDs are the system's own accounts.
const FIRST_PERSON: u32 = 1000;
/// `Manager` knows an engine by its runtime's root.
const DOCKERS_ROOT: &str = "/run/docker/runtime-runc/moby";

/// Those that count against their users. Every reader must find the same ones, or two waiters could each
/// wait for the other. So the monitor's list is used, and without a monitor only what everyone can see.
pub fn counted(state: &HostState, monitor: &MonitorDir) -> Vec<Outsider> {
    if !state.has_monitor {
        let mut found = find(state);
        found.retain(|_| !process::are_others_hidden());
        return found;
    }
    let mut listed = monitor.outsiders();
    let may_run = |pid: &u32| match process::sight(*pid) {
        Sighting::Seen(stat) => stat.state != RunState::Ended,
        Sighting::Hidden => true,
        Sighting::Gone => false,
    };
    listed.retain(|outsider| outsider.pids.iter().any(may_run));
    listed
}

/// Their leases have no ID and no times yet.
pub fn find(state: &HostState) -> Vec<Outsider> {
    let mut found: Vec<Outsider> = Vec::new();
    for gpu in &state.inventory.gpus {
        for process in gpu.processes.iter().flatten() {
            let Some((new, used)) = examine(process, state) else {
                continue;
            };
            let at = found.iter().position(|known| known.is_same_work(&new));
            let at = at.unwrap_or_else(|| {
                found.push(new);
                found.len() - 1
            });
            add_use(&mut found[at], process.pid, gpu, used);
        }
    }
    found
}

pub fn serves_everyone(pid: u32) -> bool {
    process::command(pid).is_some_and(|name| SERVERS.contains(&name.as_str()))
}

fn examine(process: &GpuProcess, state: &HostState) -> Option<(Outsider, Bytes)> {
    let used = process.used.filter(|used| *used > state.rules.idle_below)?;
    if !process.computes || state.owners.get(&process.pid) != Some(&Owner::Outsider) {
        return None;
    }
    if serves_everyone(process.pid) {
        return None;
    }
    let lease = Lease {
        name: process::command(process.pid)?,
        ..stand_in_for(process.pid)?
    };
    Some((
        Outsider {
            lease,
            pids: Vec::new(),
            was_let_through: false,
        },
        used,
    ))
}

fn add_use(outsider: &mut Outsider, pid: u32, gpu: &Gpu, used: Bytes) {
    if !outsider.pids.contains(&pid) {
        outsider.pids.push(pid);
    }
    let gpus = &mut outsider.lease.gpus;
    match gpus.iter_mut().find(|part| part.uuid == gpu.uuid) {
        Some(part) => part.share += used,
        None => gpus.push(GpuShare {
            uuid: gpu.uuid.clone(),
            share: used,
            capacity: gpu.capacity,
            range: None,
            past: None,
        }),
    }
}

/// A user ID inside a container says nothing of whose that is. So a container belongs to whoever runs
/// the nearest process outside it: the user for a rootless engine, and otherwise root.
fn stand_in_for(pid: u32) -> Option<Lease> {
    let parent_of = |pid: &u32| Some(process::stat(*pid)?.parent).filter(|parent| *parent != 0);
    let line = Vec::from_iter(iter::successors(Some(pid), parent_of).take(MOST_ANCESTORS));
    let cgroup = process::cgroup(pid).unwrap_or_default();
    let container = container_of(pid);
    let is_inside =
        |pid: &&u32| process::is_in_inner_pid_namespace(**pid) || container_of(**pid).is_some();
    let inside = line.iter().take_while(is_inside).count();
    let uid = process::uid(*line.get(inside)?)?;
    let service = match container {
        Some(_) => None,
        None => service_of(&line, uid),
    };
    let is_pod = cgroup.contains("kubepods");

    let mut lease = Lease {
        state: State::Bound,
        uid,
        job: container.is_none() && service.is_none(),
        pod: if is_pod { container.clone() } else { None },
        runtime_root: runtime_root(&cgroup),
        cgroup: container.is_some().then_some(cgroup),
        container,
        service,
        boot_id: Identity::current().boot_id.clone(),
        pid_namespace: Identity::current().pid_namespace,
        ..Lease::default()
    };
    // A terminal or a sandbox may have a PID namespace too, and much else in it.
    let first = if lease.container.is_some() {
        line[inside.saturating_sub(1)]
    } else {
        pid
    };
    lease.follow(process::identify(first)?);
    Some(lease)
}

/// The engine's ID of the container that the process is in, unless this process is in that one too.
fn container_of(pid: u32) -> Option<String> {
    let id_of = |pid| container_in(&process::cgroup(pid)?).map(String::from);
    id_of(pid).filter(|id| id_of(std::process::id()).as_ref() != Some(id))
}

/// Podman's conmon has a cgroup beside its container's, with the same ID in its name.
fn container_in(cgroup: &str) -> Option<&str> {
    let parts = cgroup.split('/').filter(|part| !part.contains("conmon"));
    parts
        .flat_map(|part| part.split(['-', '.', ':']))
        .find(|word| is_engines_id(word))
}

fn runtime_root(cgroup: &str) -> Option<String> {
    if cgroup.contains("libpod") {
        return None;
    }
    Some(
        if cgroup.contains("docker") {
            DOCKERS_ROOT
        } else {
            "/"
        }
        .into(),
    )
}

/// Slurm's jobs and the system's own services have been placed by someone else, who would start them again.
fn service_of(line: &[u32], uid: u32) -> Option<Service> {
    if line
        .iter()
        .any(|pid| process::command(*pid).as_deref() == Some("slurmstepd"))
    {
        return Some(Service {
            name: "slurmd.service".into(),
            is_users: false,
        });
    }
    if uid >= FIRST_PERSON {
        return None;
    }
    let cgroup = process::systemds_cgroup(*line.first()?)?;
    Unit::at(&cgroup).map(Service::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engines_cgroup_gives_its_containers_id() {
        let id = "ab".repeat(32);
        for (cgroup, is_container) in [
            ("/docker/ID", true),
            ("/system.slice/docker-ID.scope", true),
            ("/machine.slice/libpod-ID.scope/container", true),
            (
                "/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
                true,
            ),
            ("/machine.slice/libpod-conmon-ID.scope", false),
            ("/user.slice/user-1000.slice/session-3.scope", false),
        ] {
            assert_eq!(
                container_in(&cgroup.replace("ID", &id)),
                is_container.then_some(&*id),
                "{cgroup}"
            );
        }
    }
}
