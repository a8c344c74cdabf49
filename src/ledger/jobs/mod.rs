//! A user's jobs, in that user's home, where they outlast their leases and a reboot.
//!
//! ```text
//! tfgpu/queues/SITE/   a `Queue`: its log, each submission's environment, and its runner's file
//! tfgpu/jobs/ID/        a `JobFolder`
//! ```

mod folder;
mod queue;
mod retention;
pub mod revival;
mod runner_file;

pub use folder::{Attempt, JobFolder, folder_ids};
pub use queue::{LockedQueue, Queue};
pub use retention::KEPT_DAYS;
pub use runner_file::{Report, RunnerFile};

use crate::error::{Error, Result};
use std::env;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// An environment holds secrets, and a command or its output may.
const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;
const QUEUES: &str = "queues";
const JOBS: &str = "jobs";

fn home() -> Result<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = match (named, env::home_dir()) {
        (Some(path), _) if path.is_absolute() => path,
        (_, Some(home)) if home.is_absolute() => home.join(".local/state"),
        _ => {
            return Err(Error::host("this user has no home directory for jobs")
                .with_remedy("set XDG_STATE_HOME"));
        }
    };
    Ok(state.join("tfgpu"))
}

fn make_private_folders(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(PRIVATE_FOLDER).create(path)
}

fn is_lack_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = if is_lack_of_space(error) {
        "your home directory is full, so free some space there, or set XDG_STATE_HOME"
    } else {
        "set XDG_STATE_HOME to a directory that you can write"
    };
    Error::host(format!("cannot {verb} {} ({error})", path.display())).with_remedy(remedy)
}
