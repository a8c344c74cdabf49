//! Finds the process that stands for a whole command, such as `torchrun` for each of its ranks.
//!
//! Only a rank or a worker belongs to its parent's command. Any other child is a program of its own, as a
//! notebook's kernel or one run of a sweep is.

use super::process::{self, Stat};
use std::path::Path;
use std::{env, fs};

const MOST_GENERATIONS: usize = 16;
/// PyTorch's, DeepSpeed's and Lightning's launchers set the first for each rank, and MPI's set the others.
const RANK_VARIABLES: [&str; 4] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
];
/// These start one command after another, for as long as they run.
const SERVERS: [&str; 6] = [
    "systemd",
    "sshd",
    "sshd-session",
    "tmux: server",
    "screen",
    "SCREEN",
];
const SHELLS: [&str; 8] = ["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "zsh"];

/// `pid` is this process's parent, and has handed its env down. The answer is `pid` if nothing has launched it.
pub fn of_parent(pid: u32) -> u32 {
    let mut command = pid;
    let mut child = pid;
    // A process title overwrites the env that /proc shows.
    let mut is_child_a_rank = RANK_VARIABLES
        .iter()
        .any(|name| env::var_os(name).is_some());
    for _ in 0..MOST_GENERATIONS {
        if !is_child_a_rank && !is_worker(child) {
            break;
        }
        let Some(parent) = parent_within_command(child) else {
            break;
        };
        is_child_a_rank = was_started_as_rank(parent);
        // Something above a rank that has the variable too is only a wrapper, or has it by accident.
        if !is_child_a_rank {
            command = parent;
        }
        child = parent;
    }
    command
}

fn parent_within_command(pid: u32) -> Option<u32> {
    let child = process::stat(pid)?;
    let parent = process::stat(child.parent)?;
    let could_launch = child.parent != 1
        && !SERVERS.contains(&parent.command.as_str())
        && process::uid(child.parent) == process::uid(pid)
        && !is_typed_into(&parent, &child);
    could_launch.then_some(child.parent)
}

/// An interactive shell gives each command a process group, and a script does not.
fn is_typed_into(parent: &Stat, child: &Stat) -> bool {
    SHELLS.contains(&parent.command.as_str()) && parent.group != child.group
}

fn was_started_as_rank(pid: u32) -> bool {
    let env = process::env(pid).unwrap_or_default();
    let mut names = env
        .split(|byte| *byte == 0)
        .filter_map(|entry| entry.split(|byte| *byte == b'=').next());
    names.any(|found| RANK_VARIABLES.iter().any(|name| name.as_bytes() == found))
}

/// A worker runs its parent's program. It is a fork, or what Python's `multiprocessing` starts in place of
/// one, or it has hidden which behind a title, as vLLM's workers do.
fn is_worker(pid: u32) -> bool {
    let program_of = |pid: u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let (Some(stat), Some(program)) = (process::stat(pid), program_of(pid)) else {
        return false;
    };
    let arguments = process::arguments(pid).unwrap_or_default();
    let is_spawned = arguments
        .iter()
        .any(|word| word.starts_with("from multiprocessing."));
    let has_title = arguments
        .first()
        .is_some_and(|first| !file_name(&program).starts_with(&file_name(first.as_ref())));
    program_of(stat.parent) == Some(program) && (!stat.has_called_exec || is_spawned || has_title)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}
