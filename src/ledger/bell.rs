//! The FIFO on which a waiter sleeps. Anyone may ring it, and only the waiter can listen.
//!
//! A ring is only a hint to look at the ledger, so a false one does no harm.

use super::{FileKind, Ledger};
use crate::error::{Context, Result};
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::lease::LeaseId;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::Mode;
use nix::unistd::{mkfifo, read, write};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

const WRITABLE_BY_ALL: Mode = Mode::from_bits_truncate(0o622);

/// Each is sent as one number, which is 0 for `Look`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    /// The waiter may have room, or may have been released.
    Look,
    /// The waiter's new position in the queue, from 1.
    Position(usize),
}

/// All that has happened during one sleep.
#[derive(Default)]
pub struct News {
    pub should_look: bool,
    pub position: Option<usize>,
    /// Whether the waiter whose `Rope` this one held has left the queue.
    pub other_has_left: bool,
}

pub struct Bell(File);

/// The writing end of another waiter's bell. It reports an error once that waiter has gone.
pub struct Rope(File);

impl Ledger {
    pub(super) fn create_bell(&self, id: &LeaseId) -> io::Result<Bell> {
        let path = self.path(id, FileKind::Bell);
        files::unmasked(|| mkfifo(&path, WRITABLE_BY_ALL))?;
        // It is opened for writing too, or it would read as closed between one ringer and the next.
        let flags = OFlag::O_RDWR | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(open(&path, flags, Mode::empty())?);
        Ok(Bell(files::above_standard_streams(file)?))
    }

    /// `None` if nobody listens.
    pub fn rope(&self, id: &LeaseId) -> Option<Rope> {
        let path = self.path(id, FileKind::Bell);
        // Root must not open a device or a file that was put in the bell's place.
        if !path.symlink_metadata().ok()?.file_type().is_fifo() {
            return None;
        }
        let flags = super::UNTRUSTED | OFlag::O_WRONLY;
        let file = File::from(open(&path, flags, Mode::empty()).ok()?);
        let is_fifo = file.metadata().ok()?.file_type().is_fifo();
        if is_fifo { Some(Rope(file)) } else { None }
    }

    pub fn ring(&self, id: &LeaseId, ring: Ring) {
        if let Some(rope) = self.rope(id) {
            rope.ring(ring);
        }
    }
}

impl Rope {
    fn ring(&self, ring: Ring) {
        let number = match ring {
            Ring::Look => 0,
            Ring::Position(position) => u32::try_from(position).unwrap_or(u32::MAX),
        };
        self.send(number).or_log("wake a waiter");
    }

    /// SIGPIPE must keep its action for the job's command, so it is only put off and then discarded.
    fn send(&self, number: u32) -> nix::Result<usize> {
        let broken_pipe = SigSet::from(Signal::SIGPIPE);
        let earlier_mask = broken_pipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let written = write(&self.0, &number.to_le_bytes());
        if written == Err(Errno::EPIPE) {
            broken_pipe.wait()?;
        }
        earlier_mask.thread_set_mask()?;
        written
    }
}

/// A timeout is in whole milliseconds, and must not end just short of a deadline.
pub(super) fn timeout(limit: Duration) -> PollTimeout {
    PollTimeout::try_from(limit + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
}

impl Bell {
    /// Sleeps until the bell rings, `other`'s waiter leaves, or `limit` has passed.
    pub fn sleep(&self, limit: Duration, other: Option<&Rope>) -> Result<News> {
        let mut events = vec![PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        events.extend(other.map(|rope| PollFd::new(rope.0.as_fd(), PollFlags::empty())));
        match poll(&mut events, timeout(limit)) {
            Ok(0) | Err(Errno::EINTR) => return Ok(News::default()),
            outcome => outcome.context("wait in the queue")?,
        };
        let mut news = self.rings();
        news.other_has_left = events.get(1).and_then(PollFd::any).unwrap_or(false);
        Ok(news)
    }

    fn rings(&self) -> News {
        let mut bytes = [0; 4096];
        let length = read(&self.0, &mut bytes).unwrap_or(0);
        let mut news = News::default();
        for number in bytes[..length].as_chunks().0 {
            match u32::from_le_bytes(*number) {
                0 => news.should_look = true,
                position => news.position = position.try_into().ok(),
            }
        }
        news
    }
}
