//! The ledger's lock: `flock` on the folder itself, which nobody can replace or leave stale.

use crate::error::{Context, Error, Result};
use crate::host::process;
use crate::text::excerpt;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::os::unix::fs::MetadataExt;
use std::{fs::File, path::Path, sync::mpsc, thread, time::Duration};

pub struct Lock {
    held: Option<Flock<File>>,
    signals: Option<SigSet>,
}

impl Lock {
    pub fn take(folder: &Path, timeout: Duration) -> Result<Self> {
        // Ctrl-Z with the lock held would stop the whole host.
        let signals = SigSet::from(Signal::SIGTSTP)
            .thread_swap_mask(SigmaskHow::SIG_BLOCK)
            .ok();
        let mut lock = Self {
            held: None,
            signals,
        };
        let doing = &format!("lock {}", folder.display());
        lock.held = Some(
            match Flock::lock(
                File::open(folder).context(doing)?,
                FlockArg::LockExclusiveNonblock,
            ) {
                Ok(held) => held,
                Err((file, Errno::EWOULDBLOCK)) => {
                    // The kernel's queue is fairer and cheaper than polling, and a thread gives it a deadline.
                    let (sender, receiver) = mpsc::channel();
                    let wait = move || {
                        sender.send(
                            Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, why)| why),
                        )
                    };
                    thread::Builder::new().spawn(wait).context(doing)?;
                    receiver
                        .recv_timeout(timeout)
                        .map_err(|_| stuck(folder, timeout))?
                        .context(doing)?
                }
                Err((_, why)) => return Err(why).context(doing),
            },
        );
        Ok(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.held = None;
        if let Some(signals) = self.signals {
            let _ = signals.thread_set_mask();
        }
    }
}

fn stuck(folder: &Path, timeout: Duration) -> Error {
    let who = holder(folder).map_or("another process".to_owned(), |pid| {
        let user = process::user(pid).unwrap_or("someone".into());
        format!(
            "{} (pid {pid}, {})",
            excerpt(&user),
            excerpt(&process::command(pid).unwrap_or_default())
        )
    });
    Error::host(format!(
        "{who} has kept the ledger {} locked for {}: end that process",
        folder.display(),
        humantime::format_duration(timeout)
    ))
}

fn holder(folder: &Path) -> Option<u32> {
    let found = folder.metadata().ok()?;
    let (major, minor) = (
        rustix::fs::major(found.dev()),
        rustix::fs::minor(found.dev()),
    );
    let place = format!("{major:02x}:{minor:02x}:{}", found.ino());
    let locks = std::fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, at, ..] if at == place => pid.parse().ok(),
            _ => None,
        },
    )
}
