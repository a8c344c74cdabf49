//! Runs NVML in a child process, under a deadline.
//!
//! A thread would not do: one that is stuck in the kernel keeps its process from exiting or calling
//! exec. The child also keeps NVML's descriptors, output and crashes away from the container.

use super::{Fault, Gpu, GpuUuid, Inventory, Link, nvml::Session};
use crate::error::{Context, Error, Result};
use crate::request::{MAX_GPUS, Selector};
use crate::units::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use nix::{errno::Errno, libc};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{ffi::CStr, fs::File, path::Path, thread};

/// Once one card has answered, how long the next may take before the rest count as hung.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long one thread reads cards alone. A thread for each would cost more than reading them does.
const HEAD_START: Duration = Duration::from_millis(1);

/// What to read. Each extra costs time on real hardware.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// Empty means every GPU.
    pub devices: &'a [Selector],
    pub links: bool,
    pub cappable: bool,
}

impl Scope<'_> {
    fn indices(&self, count: u32) -> Vec<u32> {
        let wanted =
            |index: &u32| self.devices.is_empty() || self.devices.iter().any(|s| s.may_match(*index));
        (0..count).take(MAX_GPUS).filter(wanted).collect()
    }
}

#[derive(Serialize, Deserialize)]
enum Message {
    Opened { driver_version: String, count: u32 },
    Gpu(Gpu),
    Links(Vec<Link>),
    Capped,
    Failed(String),
}

/// A reading that is under way, so that its caller can do other work meanwhile. Dropping it waits for
/// the child to end, which is slow on real cards, so that is best left for last.
pub struct Survey<'a> {
    child: Child,
    scope: Scope<'a>,
    inventory: Option<Inventory>,
}

impl<'a> Survey<'a> {
    pub fn start(library: &Path, timeout: Duration, scope: Scope<'a>) -> Result<Self> {
        let child = Child::spawn(library, timeout, |session, send| read_cards(session, scope, send))?;
        Ok(Self { child, scope, inventory: None })
    }

    /// What is known before any card is read.
    pub fn opened(&mut self) -> Result<&mut Inventory> {
        let inventory = self.inventory.take().map_or_else(|| self.child.opened(), Ok)?;
        Ok(self.inventory.insert(inventory))
    }

    /// A card that fails or hangs comes back with a fault.
    pub fn finish(&mut self) -> Result<Inventory> {
        let mut inventory = std::mem::take(self.opened()?);
        let mut awaited = self.scope.indices(inventory.count);
        while !awaited.is_empty() {
            let healthy = inventory.gpus.iter().any(|gpu| gpu.fault.is_none());
            match self.child.receive(if healthy { PATIENCE } else { self.child.timeout }) {
                Some(Message::Gpu(gpu)) => {
                    awaited.retain(|index| *index != gpu.index);
                    inventory.gpus.push(gpu);
                }
                Some(Message::Links(links)) => inventory.links.extend(links),
                _ => break,
            }
        }
        let hung =
            awaited.into_iter().map(|index| Gpu { index, fault: Some(Fault::hung()), ..Gpu::default() });
        inventory.gpus.extend(hung);
        inventory.gpus.sort_by_key(|gpu| gpu.index);
        Ok(inventory)
    }
}

/// One after another while that is quick, and side by side as soon as it is not.
fn read_cards(session: &Session, scope: Scope, send: Sender) {
    let (indices, taken) = (scope.indices(session.count), AtomicUsize::new(0));
    let healthy = Mutex::new(Vec::new());
    let work = || {
        while let Some(index) = indices.get(taken.fetch_add(1, Ordering::Relaxed)) {
            let gpu = session.gpu(*index, scope.cappable);
            let mut healthy = healthy.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            // Links go out card by card, so that a hung card withholds only its own.
            if scope.links && gpu.fault.is_none() {
                send(&Message::Links(session.links(*index, &healthy)));
                healthy.push(*index);
            }
            send(&Message::Gpu(gpu));
        }
    };
    thread::scope(|threads| {
        let help = || {
            thread::park_timeout(HEAD_START);
            for _ in taken.load(Ordering::Relaxed)..indices.len() {
                let _ = thread::Builder::new().spawn_scoped(threads, work);
            }
        };
        let helper = (indices.len() > 1).then(|| thread::Builder::new().spawn_scoped(threads, help));
        work();
        helper.into_iter().flatten().for_each(|helper| helper.thread().unpark());
    });
}

/// Sets the driver's hard limit for a cgroup on each card.
pub fn cap(library: &Path, timeout: Duration, cgroup: &CStr, caps: &[(&GpuUuid, Bytes)]) -> Result<()> {
    let mut child = Child::spawn(library, timeout, |session, send| {
        let outcome = caps.iter().try_for_each(|(uuid, bytes)| session.cap(uuid, cgroup, *bytes));
        send(&outcome.map_or_else(Message::Failed, |()| Message::Capped));
    })?;
    child.opened()?;
    match child.receive(timeout) {
        Some(Message::Capped) => Ok(()),
        Some(Message::Failed(why)) => Err(Error::host(why)),
        _ => Err(child.silence()),
    }
}

struct Child {
    pid: Pid,
    pipe: BufReader<PipeReader>,
    timeout: Duration,
    deadline: Instant,
}

type Sender<'a> = &'a (dyn Fn(&Message) + Sync);

impl Child {
    fn spawn(library: &Path, timeout: Duration, work: impl FnOnce(&Session, Sender)) -> Result<Self> {
        let doing = || "start a process to read NVML".to_owned();
        let (reader, writer) = std::io::pipe().context(doing)?;
        // SAFETY: callers have no other thread that could hold a lock which the child needs, and the
        // child ends in `_exit`.
        match unsafe { fork() }.context(doing)? {
            ForkResult::Parent { child } => {
                let _ = move_aside(child);
                Ok(Self {
                    pid: child,
                    pipe: BufReader::new(reader),
                    timeout,
                    deadline: Instant::now() + timeout,
                })
            }
            ForkResult::Child => {
                serve(library, &writer, work);
                // SAFETY: ends the child without running the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    fn opened(&mut self) -> Result<Inventory> {
        match self.receive(self.timeout) {
            Some(Message::Opened { driver_version, count }) => {
                Ok(Inventory { driver_version, count, ..Inventory::default() })
            }
            Some(Message::Failed(why)) => Err(Error::host(why)),
            _ => Err(self.silence()),
        }
    }

    fn silence(&self) -> Error {
        Error::host(format!(
            "NVML crashed or did not answer within {}: check that nvidia-smi works, and turn on persistence mode",
            humantime::format_duration(self.timeout)
        ))
    }

    fn receive(&mut self, patience: Duration) -> Option<Message> {
        let deadline = self.deadline.min(Instant::now() + patience);
        while self.pipe.buffer().is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            let mut pipe = [PollFd::new(self.pipe.get_ref().as_fd(), PollFlags::POLLIN)];
            match poll(&mut pipe, PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX)) {
                Ok(1) => break,
                Err(Errno::EINTR) => {}
                _ => return None,
            }
        }
        let mut line = Vec::new();
        self.pipe.read_until(b'\n', &mut line).ok()?;
        serde_json::from_slice(&line).ok()
    }
}

/// A kernel that packs tasks leaves a new child waiting behind its parent. This moves it to another
/// processor, if there is one, and binds it to none.
fn move_aside(child: Pid) -> nix::Result<()> {
    let allowed = sched_getaffinity(child)?;
    let mut others = allowed;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(child, &others)?;
    sched_setaffinity(child, &allowed)
}

/// Reaps the child, which a program that we exec must not inherit, unless it is stuck in the driver.
impl Drop for Child {
    fn drop(&mut self) {
        let running = || waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
        let mut pause = Duration::from_micros(20);
        while running() && pause < Duration::from_secs(1) {
            let _ = kill(self.pid, Signal::SIGKILL);
            thread::sleep(pause);
            pause *= 2;
        }
    }
}

fn serve(library: &Path, pipe: &PipeWriter, work: impl FnOnce(&Session, Sender)) {
    let Ok(pipe) = pipe.try_clone() else { return };
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
    // Engines wait for our output to close, so a child that hangs must not hold it open.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        for standard in 0..=2 {
            // SAFETY: replaces standard descriptors, which no Rust value here uses again.
            unsafe { libc::dup2(null.as_raw_fd(), standard) };
        }
    }
    let pipe = Mutex::new(pipe);
    let send = |message: &Message| {
        if let (Ok(mut line), Ok(mut pipe)) = (serde_json::to_vec(message), pipe.lock()) {
            line.push(b'\n');
            let _ = pipe.write_all(&line);
        }
    };
    match Session::open(library) {
        Ok(session) => {
            send(&Message::Opened { driver_version: session.driver_version.clone(), count: session.count });
            work(&session, &send);
        }
        Err(fault) => send(&Message::Failed(fault.to_string())),
    }
}
