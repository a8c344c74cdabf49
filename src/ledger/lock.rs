//! The ledger's lock. It is `flock` on the directory itself, which nobody can replace or leave stale.

use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::host::process;
use log::debug;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::{major, minor};
use procfs::LockType;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// The fields are dropped in this order, so the lock is free before Ctrl-Z works again.
pub struct Lock {
    _flock: Flock<File>,
    _no_suspend: NoSuspend,
}

impl Lock {
    pub fn take(folder: &Path, timeout: Duration) -> Result<Self> {
        let no_suspend = NoSuspend::start();
        let doing = &format!("lock {}", folder.display());
        let file = File::open(folder).context(doing)?;
        let flock = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(flock) => flock,
            Err((file, Errno::EWOULDBLOCK)) => wait_for(file, folder, timeout)?,
            Err((_, why)) => return Err(why).context(doing),
        };
        Ok(Self {
            _flock: flock,
            _no_suspend: no_suspend,
        })
    }
}

/// The kernel's queue is fairer and cheaper than polling. A thread waits in it, to give it a deadline.
fn wait_for(file: File, folder: &Path, timeout: Duration) -> Result<Flock<File>> {
    debug!("waiting for the ledger's lock");
    let doing = &format!("lock {}", folder.display());
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || sender.send(Flock::lock(file, FlockArg::LockExclusive)))
        .context(doing)?;
    match receiver.recv_timeout(timeout) {
        Ok(outcome) => outcome.map_err(|(_, why)| why).context(doing),
        Err(_) => Err(stuck(folder, timeout)),
    }
}

/// Puts off Ctrl-Z while it exists. A process that was suspended with the lock would stop every start.
struct NoSuspend {
    earlier_mask: Option<SigSet>,
}

impl NoSuspend {
    fn start() -> Self {
        let swapped = SigSet::from(Signal::SIGTSTP).thread_swap_mask(SigmaskHow::SIG_BLOCK);
        Self {
            earlier_mask: swapped.or_log("block SIGTSTP"),
        }
    }
}

impl Drop for NoSuspend {
    fn drop(&mut self) {
        if let Some(mask) = self.earlier_mask {
            mask.thread_set_mask().or_log("unblock SIGTSTP");
        }
    }
}

fn stuck(folder: &Path, timeout: Duration) -> Error {
    let who = match lock_owner(folder) {
        Some(pid) => process::describe(pid).to_string(),
        None => "another process".to_owned(),
    };
    let time = humantime::format_duration(timeout);
    Error::host(format!(
        "{who} has kept {} locked for {time}",
        folder.display()
    ))
    .with_remedy("end that process")
}

fn lock_owner(folder: &Path) -> Option<u32> {
    let found = folder.metadata().or_log("look at the ledger")?;
    let locks = procfs::locks().or_log("list the locks")?;
    // The kernel lists a lock's owner before those who wait for it.
    let lock = locks.into_iter().find(|lock| {
        lock.lock_type == LockType::FLock
            && lock.inode == found.ino()
            && u64::from(lock.devmaj) == major(found.dev())
            && u64::from(lock.devmin) == minor(found.dev())
    })?;
    lock.pid?.try_into().ok()
}
