//! A detached job's output and exit code. They are in its user's home, where they outlast its lease.

use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::lease::LeaseId;
use std::env;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

const OUTPUT: &str = "output";
/// This file is empty and locked until the command has ended, and then holds the code.
const EXIT: &str = "exit";
const PRIVATE_FOLDER: u32 = 0o700;

pub struct DetachedJob {
    folder: PathBuf,
}

/// The files as the job's keeper has them open.
pub struct Recorder {
    pub output: File,
    pub exit: File,
}

fn jobs_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = match named {
        Some(path) if path.is_absolute() => path,
        _ => env::home_dir()?.join(".local/state"),
    };
    Some(state.join("tfgpu/jobs"))
}

/// Those of this user's detached jobs, whether or not they have ended.
pub fn ids() -> Vec<LeaseId> {
    let entries = jobs_folder()
        .map(|folder| files::list(&folder))
        .unwrap_or_default();
    entries
        .iter()
        .filter_map(|entry| LeaseId::parse(entry.file_name().to_str()?))
        .collect()
}

impl DetachedJob {
    pub fn of(id: &LeaseId) -> Result<Self> {
        let jobs = jobs_folder().ok_or_else(|| {
            Error::host("this user has no home directory for a job's output")
                .with_remedy("set XDG_STATE_HOME")
        })?;
        Ok(Self {
            folder: jobs.join(id.as_str()),
        })
    }

    /// `None` unless this user has detached a job with this ID.
    pub fn find(id: &LeaseId) -> Option<Self> {
        Self::of(id).ok().filter(|job| job.folder.is_dir())
    }

    pub fn create(&self) -> Result<Recorder> {
        self.create_files().map_err(|error| {
            Error::host(format!("cannot create {} ({error})", self.folder.display()))
                .with_remedy("set XDG_STATE_HOME to a directory that you can write")
        })
    }

    fn create_files(&self) -> io::Result<Recorder> {
        DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_FOLDER)
            .create(&self.folder)?;
        let create = |name| {
            let file = File::options()
                .append(true)
                .create_new(true)
                .open(self.folder.join(name))?;
            files::above_standard_streams(file)
        };
        let exit = create(EXIT)?;
        exit.lock()?;
        Ok(Recorder {
            output: create(OUTPUT)?,
            exit,
        })
    }

    pub fn remove(&self) {
        fs::remove_dir_all(&self.folder).or_log(format_args!("remove {}", self.folder.display()));
    }

    pub fn open_output(&self) -> Result<File> {
        self.open(OUTPUT)
    }

    fn open(&self, name: &str) -> Result<File> {
        let path = self.folder.join(name);
        File::open(&path).context(format_args!("read {}", path.display()))
    }

    /// Whether its command is still waiting or running.
    pub fn is_unfinished(&self) -> Result<bool> {
        Ok(matches!(
            self.open(EXIT)?.try_lock_shared(),
            Err(TryLockError::WouldBlock)
        ))
    }

    /// `None` if the keeper was killed, or the host went down, before the command ended.
    pub fn wait_for_exit(&self) -> Result<Option<u8>> {
        let doing = "read the job's exit code";
        let file = self.open(EXIT)?;
        file.lock_shared().context(doing)?;
        Ok(io::read_to_string(file).context(doing)?.trim().parse().ok())
    }
}

impl Recorder {
    pub fn record_exit(&self, code: u8) -> io::Result<()> {
        (&self.exit).write_all(format!("{code}\n").as_bytes())
    }
}
