//! The file that a queue's one runner keeps locked, and in which it says how it is doing.

use super::{PRIVATE_FILE, Queue, failure};
use crate::error::Result;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::surroundings::Ceiling;
use crate::model::lease::ProcessId;
use crate::text::clip;
use serde::{Deserialize, Serialize};
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

const FILE_NAME: &str = "runner";
/// Each report is padded to this, so that it overwrites the last and needs no new space.
const REPORT_BYTES: usize = 4096;
const MOST_FAULT_CHARACTERS: usize = 600;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// How many of the log's events the host's queue shows.
    pub events: usize,
    /// Why no job can start.
    pub fault: Option<String>,
    /// The runner's process, and the most that it can give a job.
    pub runner: Option<(ProcessId, Ceiling)>,
}

/// The lock goes with the open file, so whoever takes it hands it to the runner that they start.
pub struct RunnerFile(File);

impl Queue {
    /// `None` if the queue has a runner.
    pub fn claim_runner_file(&self) -> Result<Option<RunnerFile>> {
        let path = self.dir.join(FILE_NAME);
        let claim = || {
            let mut options = File::options();
            options.read(true).write(true).create(true).truncate(false);
            let file = files::above_standard_streams(options.mode(PRIVATE_FILE).open(&path)?)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(RunnerFile(file))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        claim().map_err(|error| failure("lock", &path, &error))
    }

    pub fn runners_report(&self) -> Report {
        files::read_json(&self.dir.join(FILE_NAME), REPORT_BYTES as u64).unwrap_or_default()
    }
}

impl RunnerFile {
    /// A runner gets the file as its standard input, which its own children do not keep.
    pub fn from_standard_input() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    pub fn report(&self, report: &Report) {
        let fault = report.fault.as_deref();
        let report = Report {
            fault: fault.map(|fault| clip(fault, MOST_FAULT_CHARACTERS)),
            ..report.clone()
        };
        let mut bytes = serde_json::json!(report).to_string().into_bytes();
        bytes.resize(REPORT_BYTES, b' ');
        self.0.write_all_at(&bytes, 0).or_log("report on the queue");
    }

    pub fn give_up(&self) {
        self.0.unlock().or_log("leave the queue to the next runner");
    }
}

impl AsFd for RunnerFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
