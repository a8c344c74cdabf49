//! The file whose locks say that a job or a waiter is alive, to a reader that cannot find its processes.
//!
//! These are locks of an open file, so they last until the last process that has inherited the
//! descriptor has ended. Any user can test one from any namespace, in constant time. Only the file's
//! owner can open it for writing, and so nobody else can take one.
//!
//! The keeper of a submitted job has the file open even once the lease has gone. So whoever stops or ends
//! that lease leaves word there, as they do for history.

use super::{FileKind, Ledger, UNTRUSTED};
use crate::error::Result;
use crate::host::files::{self, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::host::{background, clock};
use crate::model::episode::Episode;
use crate::model::lease::{Lease, LeaseId};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl, open};
use nix::libc::{self, c_int, c_short};
use nix::sys::stat::Mode;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, UNIX_EPOCH};

/// Shell scripts take descriptors 3 to 9 for themselves, and often 200.
const INHERITED_DESCRIPTOR: c_int = 500;

/// How late a waiter may be before it is passed over. A busy host can keep a process waiting.
const ALLOWED_DELAY: Duration = Duration::from_secs(4);

const MOST_WORD_BYTES: usize = 64 << 10;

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
        // Word for the keeper then fits in this block, even on a full disk.
        lock.point_to(0)?;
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

    /// Does nothing for a lease that is not a submitted job's.
    pub(super) fn tell_keeper(&self, lease: &Lease, episode: &Episode) {
        if lease.submitted.is_some() {
            let told = self.append_to_job_lock(lease, episode);
            told.or_log("leave word for a job's keeper");
        }
    }

    fn append_to_job_lock(&self, lease: &Lease, episode: &Episode) -> io::Result<()> {
        let path = self.path(&lease.id, FileKind::Lock);
        // Root must not open a device or someone else's file that was put in its place.
        let is_plain = |found: Metadata| found.is_file() && found.nlink() == 1;
        if !is_plain(path.symlink_metadata()?) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let flags = UNTRUSTED | OFlag::O_WRONLY | OFlag::O_APPEND;
        let mut file = File::from(open(&path, flags, Mode::empty())?);
        if !is_plain(file.metadata()?) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        file.write_all(format!("\n{}", serde_json::json!(episode)).as_bytes())
    }

    /// Opens anyone's file, to test its locks.
    pub(super) fn inspect_job_lock(&self, id: &LeaseId) -> nix::Result<JobLock> {
        let file = open(&self.path(id, FileKind::Lock), UNTRUSTED, Mode::empty())?;
        Ok(JobLock(file.into()))
    }
}

impl JobLock {
    /// The copy has the same locks.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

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

    /// All that others have said of the lease's end, taken together.
    pub fn word_left(&self) -> Option<Episode> {
        let mut bytes = vec![0; MOST_WORD_BYTES];
        let length = self.0.read_at(&mut bytes, size_of::<u32>() as u64);
        bytes.truncate(length.or_log("read what the keeper was told")?);
        let lines = bytes.split(|byte| *byte == b'\n');
        let episodes = lines.flat_map(serde_json::from_slice::<Episode>);
        episodes.reduce(|earlier, later| Episode::updated(Some(&earlier), &later, u64::MAX))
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
