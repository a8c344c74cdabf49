//! The file whose locks say that a job or a waiter is alive, to a reader that cannot find its processes.
//!
//! These are locks of an open file, so they last until the last process that has inherited the
//! descriptor has ended. Any user can test one from any namespace, in constant time. Only the file's
//! owner can open it for writing, and so nobody else can take one.

use super::{FileKind, Ledger, UNTRUSTED};
use crate::error::Result;
use crate::host::files::{self, PUBLIC_FILE};
use crate::host::{background, clock};
use crate::model::lease::LeaseId;
use nix::fcntl::{FcntlArg, FdFlag, fcntl, open};
use nix::libc::{self, c_int, c_short};
use nix::sys::stat::Mode;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, UNIX_EPOCH};

/// Shell scripts take descriptors 3 to 9 for themselves, and often 200.
const INHERITED_DESCRIPTOR: c_int = 500;

/// How late a waiter may be before it is passed over. A busy host can keep a process waiting.
const ALLOWED_DELAY: Duration = Duration::from_secs(4);

/// Each is a range of the file's bytes.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// Held through the descriptor that the job inherits.
    Inherited,
    /// Held by the keeper for all its life. The keeper of an earlier release holds some of these bytes.
    Keeper,
}

impl Part {
    fn lock(self, kind: c_int) -> libc::flock {
        let (l_start, l_len) = match self {
            Self::Inherited => (0, 1),
            Self::Keeper => (1, 3),
        };
        libc::flock {
            l_type: c_short::try_from(kind).unwrap_or_default(),
            l_whence: 0,
            l_start,
            l_len,
            l_pid: 0,
        }
    }
}

/// A job that is started from inside another must not keep that one's lease alive.
pub fn close_inherited(outer: &LeaseId) {
    background::close_inherited(&FileKind::Lock.file_name(outer));
}

/// One opening of the file. Its locks go when it and all its copies are closed.
pub struct JobLock(File);

impl Ledger {
    /// Creates the file, with `Part::Inherited` held.
    pub(super) fn create_job_lock(&self, id: &LeaseId) -> io::Result<JobLock> {
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .create_new(true)
            .mode(PUBLIC_FILE);
        let file = files::unmasked(|| options.open(self.path(id, FileKind::Lock)))?;
        let lock = JobLock(files::above_standard_streams(file)?);
        lock.hold(Part::Inherited)?;
        lock.promise_to_answer(Duration::ZERO)?;
        Ok(lock)
    }

    /// Opens this user's own file again, with `Part::Keeper` held.
    pub fn keepers_lock(&self, id: &LeaseId) -> Result<JobLock> {
        let reopen = || {
            let path = self.path(id, FileKind::Lock);
            let file = File::options().read(true).write(true).open(path)?;
            let lock = JobLock(files::above_standard_streams(file)?);
            lock.hold(Part::Keeper)?;
            Ok(lock)
        };
        reopen().map_err(|error| self.failure("write", &error))
    }

    /// Opens anyone's file, to test its locks.
    pub(super) fn inspect_job_lock(&self, id: &LeaseId) -> nix::Result<JobLock> {
        let file = open(&self.path(id, FileKind::Lock), UNTRUSTED, Mode::empty())?;
        Ok(JobLock(file.into()))
    }
}

impl JobLock {
    fn hold(&self, part: Part) -> nix::Result<()> {
        fcntl(&self.0, FcntlArg::F_OFD_SETLK(&part.lock(libc::F_WRLCK))).map(drop)
    }

    /// Whether another opening of the file holds the part.
    pub(super) fn is_held(&self, part: Part) -> nix::Result<bool> {
        let mut lock = part.lock(libc::F_RDLCK);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(c_int::from(lock.l_type) != libc::F_UNLCK)
    }

    /// The keeper writes which process it follows, so that readers need not search for one.
    pub fn point_to(&self, pid: u32) -> io::Result<()> {
        self.0.write_all_at(&pid.to_le_bytes(), 0)
    }

    /// The answer is only a hint, because the file is its user's.
    pub(super) fn pointed_to(&self) -> Option<u32> {
        let mut bytes = [0; size_of::<u32>()];
        self.0.read_exact_at(&mut bytes, 0).ok()?;
        Some(u32::from_le_bytes(bytes))
    }

    /// A waiter says when it will next show that it is not frozen. The file's modification time holds
    /// that, as a time after boot, so that a change of the wall clock does not affect it.
    pub fn promise_to_answer(&self, within: Duration) -> io::Result<()> {
        self.0
            .set_modified(UNIX_EPOCH + clock::uptime() + within + ALLOWED_DELAY)
    }

    /// Has others pass this waiter over, until its next promise.
    pub fn step_aside(&self) -> io::Result<()> {
        self.0.set_modified(UNIX_EPOCH)
    }

    pub fn has_broken_promise(&self) -> bool {
        let promised = self.0.metadata().and_then(|file| file.modified());
        promised.is_ok_and(|promised| promised < UNIX_EPOCH + clock::uptime())
    }

    /// Lets the program that this process becomes, and all that it starts, inherit the lock.
    pub fn pass_on(&self) -> nix::Result<c_int> {
        // A low limit on open files may not reach that number.
        fcntl(&self.0, FcntlArg::F_DUPFD(INHERITED_DESCRIPTOR))
            .or_else(|_| fcntl(&self.0, FcntlArg::F_SETFD(FdFlag::empty())))
    }
}

impl AsFd for JobLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
