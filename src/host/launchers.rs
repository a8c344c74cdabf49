//! Finds the process that stands for a whole command, such as `torchrun` for each of its ranks.
//!
//! Only a rank or a worker belongs to its parent's command. Any other child is a program of its own, as a
//! notebook's kernel or one run of a sweep is.

use super::process::{self, Stat};
use std::fs;

const MOST_GENERATIONS: usize = 16;
/// PyTorch's, DeepSpeed's and Lightning's launchers set the first for each rank, and MPI's set the others.
const RANK_VARIABLES: [&str; 4] = [
    "LOCAL_RANK=",
    "OMPI_COMM_WORLD_RANK=",
    "PMI_RANK=",
    "PMIX_RANK=",
];
const SHELLS: [&str; 8] = ["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "zsh"];

/// The answer is the process itself if nothing has launched it.
pub fn of(pid: u32) -> u32 {
    let mut command = pid;
    let mut child = pid;
    for _ in 0..MOST_GENERATIONS {
        let Some(parent) = launcher_of(child) else {
            break;
        };
        // Something above a rank that has the variable too is only a wrapper, or has it by accident.
        if !is_rank(parent) {
            command = parent;
        }
        child = parent;
    }
    command
}

fn launcher_of(pid: u32) -> Option<u32> {
    let child = process::stat(pid)?;
    let parent = process::stat(child.parent)?;
    let could_launch = child.parent != 1
        && parent.command != "systemd"
        && process::uid(child.parent) == process::uid(pid)
        && !is_typed_into(&parent, &child);
    (could_launch && (is_rank(pid) || is_worker(pid, &child))).then_some(child.parent)
}

/// An interactive shell gives each command a process group, and a script does not.
fn is_typed_into(parent: &Stat, child: &Stat) -> bool {
    SHELLS.contains(&parent.command.as_str()) && parent.group != child.group
}

/// This is the env that the process was started with, whatever it has set since.
fn is_rank(pid: u32) -> bool {
    let env = process::env(pid).unwrap_or_default();
    let mut entries = env.split(|byte| *byte == 0);
    entries.any(|entry| {
        RANK_VARIABLES
            .iter()
            .any(|name| entry.starts_with(name.as_bytes()))
    })
}

/// A worker is a fork of its parent, or is what Python's `multiprocessing` starts in place of one.
fn is_worker(pid: u32, stat: &Stat) -> bool {
    let program = |pid: u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    if !stat.has_called_exec {
        return program(pid) == program(stat.parent);
    }
    let arguments = process::arguments(pid).unwrap_or_default();
    arguments
        .iter()
        .any(|word| word.starts_with("from multiprocessing."))
}
