//! Runs calls into the driver in a child process, so that they have a deadline.
//!
//! A thread would not do: one that is stuck in the kernel keeps its process from exiting or calling
//! exec. The child also keeps NVML's descriptors, output and crashes away from the container.

use crate::error::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use nix::{errno::Errno, libc};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};
use std::{fs::File, marker::PhantomData, sync::Mutex, thread};

/// Why no message came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    Hung,
    Crashed,
}

pub type Sender<'a, Message> = &'a (dyn Fn(&Message) + Sync);

pub struct Child<Message> {
    pid: Pid,
    pipe: BufReader<PipeReader>,
    messages: PhantomData<Message>,
}

impl<Message: Serialize + DeserializeOwned> Child<Message> {
    pub fn spawn(work: impl FnOnce(Sender<Message>)) -> Result<Self> {
        let doing = "start a process to read the NVIDIA driver";
        let (reader, writer) = std::io::pipe().context(doing)?;
        // SAFETY: callers have no other thread that could hold a lock which the child needs, and the
        // child ends in `_exit`.
        match unsafe { fork() }.context(doing)? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                pipe: BufReader::new(reader),
                messages: PhantomData,
            }),
            ForkResult::Child => {
                serve(&writer, work);
                // SAFETY: ends the child without running the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// A message that has already come is returned even after the deadline.
    pub fn receive(&mut self, deadline: Instant) -> std::result::Result<Message, Silence> {
        while self.pipe.buffer().is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            let mut pipe = [PollFd::new(self.pipe.get_ref().as_fd(), PollFlags::POLLIN)];
            match poll(
                &mut pipe,
                PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX),
            ) {
                Ok(1) => break,
                Err(Errno::EINTR) => {}
                _ => return Err(Silence::Hung),
            }
        }
        let mut line = Vec::new();
        self.pipe
            .read_until(b'\n', &mut line)
            .or(Err(Silence::Crashed))?;
        serde_json::from_slice(&line).or(Err(Silence::Crashed))
    }
}

/// Reaps the child, which a program that we exec must not inherit, unless it is stuck in the driver.
impl<Message> Drop for Child<Message> {
    fn drop(&mut self) {
        let running =
            || waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
        let mut pause = Duration::from_micros(20);
        while running() && pause < Duration::from_secs(1) {
            let _ = kill(self.pid, Signal::SIGKILL);
            thread::sleep(pause);
            pause *= 2;
        }
    }
}

fn serve<Message: Serialize>(pipe: &PipeWriter, work: impl FnOnce(Sender<Message>)) {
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
    work(&|message| {
        if let (Ok(mut line), Ok(mut pipe)) = (serde_json::to_vec(message), pipe.lock()) {
            line.push(b'\n');
            let _ = pipe.write_all(&line);
        }
    });
}
