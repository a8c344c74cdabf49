//! Signals a lease's processes in the order that lets a trainer save.
//!
//! A process gets SIGTERM only once its parent has ended, so a trainer keeps its data loaders. A program
//! that only runs others is the exception, and gets SIGTERM after its children have ended. If it ended
//! first, the terminal or service that waits for it could take the trainer down.

use super::programs::Kind;
use super::{PAUSE, TIME_TO_DIE, still_running};
use crate::allocate::lookup::describe;
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::host::{job_processes, process};
use crate::model::lease::ProcessId;
use crate::model::snapshot::Entry;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::setsid;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{iter, thread};

/// The processes are searched for again after this long, even if none has ended.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Returns once no process is left. Those that outlast the grace get SIGKILL.
pub fn end_all(entry: &Entry, grace: Duration) -> Result<()> {
    // Ctrl-C must not end this process while a shell is suspended.
    setsid().or_log("leave the terminal");
    set_pdeathsig(None).or_log("outlive the command");

    let start = Instant::now();
    let mut order = None;
    while let Some(running) = processes(entry)? {
        if start.elapsed() > grace.saturating_add(TIME_TO_DIE) {
            return Err(still_running(entry));
        }
        let order = order.get_or_insert_with(|| Order::of(&running));
        let left = grace.saturating_sub(start.elapsed());
        if left.is_zero() && order.has_begun {
            for process in &running {
                send(*process, Signal::SIGKILL);
            }
            thread::sleep(PAUSE);
        } else {
            order.advance(&Vec::from_iter(running.iter().filter_map(Member::read)));
            wait_for_an_end(&running, left.min(LOOK_AGAIN));
        }
    }
    Ok(())
}

/// Those that may be signalled, or `None` once the work has gone. It fails if only others are left.
fn processes(entry: &Entry) -> Result<Option<Vec<ProcessId>>> {
    let found = job_processes::all(&entry.lease);
    let Some(first) = found.work.first().copied() else {
        return Ok((!found.is_complete).then(Vec::new));
    };
    let mut running = found.work;
    running.retain(|process| process::may_signal(process.pid));
    if !running.is_empty() {
        return Ok(Some(running));
    }
    Err(Error::host(format!(
        "the process of {} may not be signalled by the lease's owner, because it belongs to {}",
        describe(entry),
        process::describe(first.pid)
    ))
    .with_remedy("ask that user to end it, or free the room with tfgpu release --force"))
}

fn send(process: ProcessId, signal: Signal) {
    process::signal(process, signal).or_log(format_args!("signal process {}", process.pid));
}

fn wait_for_an_end(running: &[ProcessId], limit: Duration) {
    let start = Instant::now();
    loop {
        thread::sleep(PAUSE);
        let all_run = running.iter().all(|process| process::is_running(*process));
        if !all_run || running.is_empty() || start.elapsed() >= limit {
            return;
        }
    }
}

struct Member {
    process: ProcessId,
    parent: u32,
    kind: Kind,
    /// The pipes that its standard input, output and error are, by inode.
    pipes: [Option<u64>; 3],
}

impl Member {
    fn read(process: &ProcessId) -> Option<Self> {
        let parent = process::running(*process)?.parent;
        Some(Self {
            process: *process,
            parent,
            kind: Kind::of(process.pid),
            pipes: [0, 1, 2].map(|descriptor| process::pipe(process.pid, descriptor)),
        })
    }

    fn is_child_of(&self, other: &Self) -> bool {
        self.parent == other.process.pid
    }

    fn descends_from(&self, ancestor: &Self, members: &[Self]) -> bool {
        let parent_of = |child: &&Self| members.iter().find(|other| child.is_child_of(other));
        let mut line = iter::successors(Some(self), parent_of).take(members.len());
        line.any(|member| member.process == ancestor.process)
    }

    fn reads_from(&self, other: &Self) -> bool {
        let [input, ..] = self.pipes;
        self.process != other.process && input.is_some() && other.pipes[1..].contains(&input)
    }
}

/// How far the stop has come.
struct Order {
    /// The processes that were running when the stop began.
    at_first: BTreeSet<ProcessId>,
    /// Those that are yet to get SIGTERM. What a process starts in order to clean up is not among them.
    due: BTreeSet<ProcessId>,
    /// Those that were last seen reading the output of another, as `tee` does.
    readers: BTreeSet<ProcessId>,
    has_begun: bool,
}

impl Order {
    fn of(running: &[ProcessId]) -> Self {
        let at_first = BTreeSet::from_iter(running.iter().copied());
        Self {
            due: at_first.clone(),
            at_first,
            readers: BTreeSet::new(),
            has_begun: false,
        }
    }

    /// Signals each process whose turn has come.
    fn advance(&mut self, members: &[Member]) {
        self.has_begun = true;
        let mut next = Vec::from_iter(members);
        next.retain(|member| !members.iter().any(|other| member.is_child_of(other)));
        while let Some(member) = next.pop() {
            if !self.due.contains(&member.process) || self.is_still_reading(member, members) {
                continue;
            }
            let mut children = Vec::from_iter(members);
            children.retain(|child| child.is_child_of(member));
            let late = children.iter().map(|child| child.process);
            self.due
                .extend(late.filter(|child| !self.at_first.contains(child)));
            if self.waits_for_any(member, &children) {
                if member.kind == Kind::Wrapper {
                    send(member.process, Signal::SIGSTOP);
                }
                next.extend(
                    children
                        .iter()
                        .filter(|child| self.at_first.contains(&child.process)),
                );
            } else {
                self.due.remove(&member.process);
                send(member.process, Signal::SIGTERM);
                // A suspended process could not act on it.
                send(member.process, Signal::SIGCONT);
            }
        }
    }

    /// Without its reader, a trainer would die at its next line of output. A reader gets one more turn after
    /// its writers have ended, in which it usually ends by itself.
    fn is_still_reading(&mut self, member: &Member, members: &[Member]) -> bool {
        // A writer that is the reader's own helper gets its turn only after the reader.
        let mut writers = members.iter().filter(|other| member.reads_from(other));
        if writers.any(|writer| !writer.descends_from(member, members)) {
            self.readers.insert(member.process);
            return true;
        }
        self.readers.remove(&member.process)
    }

    /// A wrapper does not wait for a child that reads the wrapper's own output, and so waits for it.
    fn waits_for_any(&self, member: &Member, children: &[&Member]) -> bool {
        let is_awaited =
            |child: &&Member| self.at_first.contains(&child.process) && !child.reads_from(member);
        member.kind != Kind::Worker && children.iter().any(is_awaited)
    }
}
