//! Runs NVML in a child process, under a deadline.
//!
//! A thread would not do: one that is stuck in the kernel keeps its process from exiting or calling
//! exec. The child also keeps NVML's descriptors, output and crashes away from the container.

use super::{Fault, Gpu, GpuUuid, Inventory, Link, nvml::Session};
use crate::error::{Context, Error, Result};
use crate::request::{MAX_GPUS, Selector};
use crate::units::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use nix::{errno::Errno, libc};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{ffi::CStr, fs::File, path::Path, thread};

/// Once one card has answered, how long the next may take before the rest count as hung.
const PATIENCE: Duration = Duration::from_secs(5);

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

/// Reads the cards side by side. One that fails or hangs comes back with a fault.
pub fn read(library: &Path, timeout: Duration, scope: Scope) -> Result<Inventory> {
    let mut child = Child::spawn(library, timeout, |session, send| {
        let healthy = Mutex::new(Vec::new());
        let read_one = |index| {
            let gpu = session.gpu(index, scope.cappable);
            let mut healthy = healthy.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            // Links go out card by card, so that a hung card withholds only its own.
            if scope.links && gpu.fault.is_none() {
                send(&Message::Links(session.links(index, &healthy)));
                healthy.push(index);
            }
            send(&Message::Gpu(gpu));
        };
        thread::scope(|threads| {
            for index in scope.indices(session.count) {
                if thread::Builder::new().spawn_scoped(threads, move || read_one(index)).is_err() {
                    read_one(index);
                }
            }
        });
    })?;
    let mut inventory = child.opened()?;
    let mut awaited = scope.indices(inventory.count);
    while !awaited.is_empty() {
        let healthy = inventory.gpus.iter().any(|gpu| gpu.fault.is_none());
        match child.receive(if healthy { PATIENCE } else { timeout }) {
            Some(Message::Gpu(gpu)) => {
                awaited.retain(|index| *index != gpu.index);
                inventory.gpus.push(gpu);
            }
            Some(Message::Links(links)) => inventory.links.extend(links),
            _ => break,
        }
    }
    let hung = awaited.into_iter().map(|index| Gpu { index, fault: Some(Fault::hung()), ..Gpu::default() });
    inventory.gpus.extend(hung);
    inventory.gpus.sort_by_key(|gpu| gpu.index);
    Ok(inventory)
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
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                pipe: BufReader::new(reader),
                timeout,
                deadline: Instant::now() + timeout,
            }),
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
