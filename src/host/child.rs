//! Runs work in a child process, so that it has a deadline. It is mainly for calls into the driver.
//!
//! A thread would not do: one that is stuck in the kernel keeps its process from exiting or calling
//! exec. The child also keeps NVML's descriptors, output and crashes away from the container.

use super::logging::OrLog;
use super::users::{self, Identity};
use super::{background, files};
use crate::error::{Context, Result};
use log::debug;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// The pauses between looks at a killed child double from the first, until they reach the last.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LAST_PAUSE: Duration = Duration::from_secs(1);

/// Why no message came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    Hung,
    Crashed,
}

/// How the child's work sends a message to the parent, from any of its threads.
pub type Sender<'a, Message> = &'a (dyn Fn(&Message) + Sync);

pub struct Child<Message> {
    pid: Pid,
    pipe: BufReader<PipeReader>,
    messages: PhantomData<Message>,
}

impl<Message: Serialize + DeserializeOwned> Child<Message> {
    pub fn spawn(work: impl FnOnce(Sender<Message>)) -> Result<Self> {
        let doing = "start a child process";
        let (reader, writer) = io::pipe().context(doing)?;
        let pid = background::fork_child(|| {
            serve(writer, work);
            0
        });
        Ok(Self {
            pid: pid.context(doing)?,
            pipe: BufReader::new(reader),
            messages: PhantomData,
        })
    }

    /// A message that has already come is returned even after the deadline.
    pub fn receive(&mut self, deadline: Instant) -> std::result::Result<Message, Silence> {
        if self.pipe.buffer().is_empty() {
            self.wait_until_readable(deadline)?;
        }
        let mut line = Vec::new();
        let doing = "read the child's answer";
        self.pipe
            .read_until(b'\n', &mut line)
            .or_log(doing)
            .ok_or(Silence::Crashed)?;
        serde_json::from_slice(&line)
            .or_log(doing)
            .ok_or(Silence::Crashed)
    }

    fn wait_until_readable(&self, deadline: Instant) -> std::result::Result<(), Silence> {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let mut pipe = [PollFd::new(self.pipe.get_ref().as_fd(), PollFlags::POLLIN)];
            match poll(
                &mut pipe,
                PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX),
            ) {
                Ok(1) => return Ok(()),
                Err(Errno::EINTR) => {}
                _ => return Err(Silence::Hung),
            }
        }
    }
}

/// Reaps the child, which the program that this process becomes must not inherit. A child that is
/// stuck in the driver cannot be reaped, and is left.
impl<Message> Drop for Child<Message> {
    fn drop(&mut self) {
        let mut pause = FIRST_PAUSE;
        while waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            if pause >= LAST_PAUSE {
                debug!("process {} is stuck", self.pid);
                return;
            }
            kill(self.pid, Signal::SIGKILL).or_log("kill a child");
            thread::sleep(pause);
            pause *= 2;
        }
    }
}

/// Runs `work` as that user, in a child of root's. For this user, it simply runs it.
pub fn act_as<T: Serialize + DeserializeOwned>(
    uid: u32,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const LONGEST: Duration = Duration::from_secs(90);
    if uid == Identity::current().uid() {
        return work();
    }
    let doing = format!("act as user {uid}");
    let mut child = Child::spawn(|answer| {
        answer(&users::become_user(uid).context(&doing).and_then(|_| work()));
    })?;
    let answer = child.receive(Instant::now() + LONGEST);
    answer.or(Err("there was no answer")).context(&doing)?
}

/// The child's side.
fn serve<Message: Serialize>(pipe: PipeWriter, work: impl FnOnce(Sender<Message>)) {
    let Some(pipe) = files::above_standard_streams(pipe).or_log("copy the pipe") else {
        return;
    };
    set_pdeathsig(Signal::SIGKILL).or_log("tie the child's life to its parent's");
    // A child that hangs must not keep a hook's output open, which engines wait for, or a job's lock.
    background::close_all_but(&[pipe.as_fd()]).or_log("close the child's descriptors");
    let pipe = Mutex::new(pipe);
    work(&|message| {
        send(&pipe, message).or_log("answer the parent");
    });
}

/// Each message is one line of JSON.
fn send(pipe: &Mutex<PipeWriter>, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.lock()
        .unwrap_or_else(PoisonError::into_inner)
        .write_all(&line)
}
