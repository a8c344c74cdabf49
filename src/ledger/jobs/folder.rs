//! One job's output and exit code. An earlier release's detached job has these and no other record.

use super::{JOBS, PRIVATE_FILE, failure, home, is_lack_of_space, make_private_folders};
use crate::error::{Context, Result};
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::lease::LeaseId;
use crate::text::plain;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

const OUTPUT: &str = "output";
/// This file is empty and locked while the command runs, and then holds the code.
const EXIT: &str = "exit";
/// What `--notify`'s command has printed.
const NOTIFY: &str = "notify";
/// A traceback fits in this.
const LAST_WORDS_BYTES: u64 = 16 << 10;

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(1);
const PROBE_BYTES: usize = 8 << 10;

pub struct JobFolder(PathBuf);

/// The files as a job's keeper has them open. The job counts as running until this is dropped.
pub struct Attempt {
    pub output: File,
    exit: File,
    /// The length of the earlier attempts' output.
    start: u64,
}

/// The IDs of this user's jobs that have a directory.
pub fn folder_ids() -> Vec<LeaseId> {
    let entries = home().map(|home| files::list(&home.join(JOBS)));
    let names = entries.into_iter().flatten().map(|entry| entry.file_name());
    names
        .filter_map(|name| LeaseId::parse(name.to_str()?))
        .collect()
}

impl JobFolder {
    pub(super) fn under(jobs: &Path, id: &LeaseId) -> Self {
        Self(jobs.join(id.as_str()))
    }

    /// `None` unless this user has one for the ID.
    pub fn find(id: &LeaseId) -> Option<Self> {
        let folder = Self::under(&home().ok()?.join(JOBS), id);
        folder.exists().then_some(folder)
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    pub fn output_path(&self) -> PathBuf {
        self.0.join(OUTPUT)
    }

    fn open_to_add(&self, name: &str) -> io::Result<File> {
        make_private_folders(&self.0)?;
        let mut options = File::options();
        options
            .read(true)
            .append(true)
            .create(true)
            .mode(PRIVATE_FILE);
        files::above_standard_streams(options.open(self.0.join(name))?)
    }

    pub fn create(&self) -> Result<()> {
        let created = self
            .open_to_add(OUTPUT)
            .and_then(|_| self.open_to_add(EXIT));
        created
            .map(drop)
            .map_err(|error| failure("create", &self.0, &error))
    }

    pub fn begin_attempt(&self) -> Result<Attempt> {
        let begin = || {
            let exit = self.open_to_add(EXIT)?;
            lock_soon(&exit)?;
            exit.set_len(0)?;
            let output = self.open_to_add(OUTPUT)?;
            Ok(Attempt {
                start: output.metadata()?.len(),
                output,
                exit,
            })
        };
        begin().map_err(|error| failure("write", &self.0, &error))
    }

    pub fn is_write_protected(&self) -> bool {
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        [OUTPUT, EXIT]
            .iter()
            .any(|name| self.open_to_add(name).is_err_and(is_denied))
    }

    pub fn notify_output(&self) -> io::Result<File> {
        self.open_to_add(NOTIFY)
    }

    /// Adds a line of tfgpu's own to the output.
    pub fn say(&self, text: &str) -> io::Result<()> {
        let mut output = self.open_to_add(OUTPUT)?;
        let mut last = [b'\n'];
        output.read_at(&mut last, output.metadata()?.len().saturating_sub(1))?;
        let line_break = if last == [b'\n'] { "" } else { "\n" };
        output.write_all(format!("{line_break}tfgpu: {}\n", plain(text)).as_bytes())
    }

    /// Whether the disk or the quota has no room for more output.
    pub fn is_out_of_space(&self) -> bool {
        let probe = files::temporary_in(&self.0).and_then(|mut file| {
            file.write_all(&[1; PROBE_BYTES])?;
            // Over NFS, only this tells of a full quota.
            file.as_file().sync_data()
        });
        probe.is_err_and(|error| is_lack_of_space(&error))
    }

    pub fn record_exit(&self, code: u8) -> io::Result<()> {
        let mut exit = self.open_to_add(EXIT)?;
        exit.set_len(0)?;
        exit.write_all(format!("{code}\n").as_bytes())
    }

    pub fn remove(&self) {
        let removed = files::if_exists(fs::remove_dir_all(&self.0));
        removed.or_log(format_args!("remove {}", self.0.display()));
    }

    /// `None` for a job that has never started.
    pub fn open_output(&self) -> Result<Option<File>> {
        let path = self.output_path();
        files::if_exists(File::open(&path)).context(format_args!("read {}", path.display()))
    }

    /// Whether a keeper is waiting for its command, on any host. In doubt, one is.
    pub fn has_keeper(&self) -> bool {
        match files::if_exists(File::open(self.0.join(EXIT))) {
            Ok(Some(exit)) => matches!(exit.try_lock_shared(), Err(TryLockError::WouldBlock)),
            Ok(None) => false,
            Err(_) => true,
        }
    }

    /// `None` if no keeper has seen the command end.
    pub fn exit_code(&self) -> Option<u8> {
        let text = fs::read_to_string(self.0.join(EXIT)).or_log("read a job's exit code")?;
        text.trim().parse().ok()
    }
}

/// A reader or the last attempt's keeper may have the lock for a moment.
fn lock_soon(exit: &File) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match exit.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => thread::sleep(PAUSE),
            outcome => return Ok(outcome?),
        }
    }
}

impl Attempt {
    pub fn files(&self) -> [BorrowedFd<'_>; 2] {
        [self.output.as_fd(), self.exit.as_fd()]
    }

    /// The end of what this attempt has printed.
    pub fn last_words(&self) -> io::Result<String> {
        let length = self.output.metadata()?.len();
        let from = length.saturating_sub(LAST_WORDS_BYTES).max(self.start);
        let mut bytes = vec![0; length.saturating_sub(from).try_into().unwrap_or(0)];
        self.output.read_exact_at(&mut bytes, from)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
