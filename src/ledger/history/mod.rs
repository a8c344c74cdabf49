//! Every lease and refusal, in SQLite. Only the monitor writes it, and every user can read it.

mod hours;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use hours::{GpuHours, HOUR_MS};
pub use read::{Filter, HourOfUse, KnownGpu, Past};
pub use write::Batch;

use crate::error::{Context, Error, Result};
use crate::host::files::{self, PUBLIC_FILE};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;
const FILE_NAME: &str = "history.db";

pub struct History {
    connection: Connection,
    path: PathBuf,
}

impl History {
    /// Creates the database if there is none.
    pub fn open_to_write(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE_NAME);
        // SQLite gives its other files the mode of this one.
        let mut options = File::options();
        options.append(true).create(true).mode(PUBLIC_FILE);
        files::make_folders(data_dir)
            .and_then(|()| files::unmasked(|| options.open(&path)))
            .context(format_args!("write {}", path.display()))?;

        let history = Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let is_new = history.version()? == 0;
        history
            .set_up(is_new)
            .map_err(|error| failure("write", &history.path, &error))?;
        Ok(history)
    }

    fn set_up(&self, is_new: bool) -> rusqlite::Result<()> {
        let connection = &self.connection;
        // With a write-ahead log, no reader can hold the monitor up, and none needs to repair what a
        // killed monitor left. Readers cannot create the log's files, so those must stay.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        if is_new {
            let transaction = connection.unchecked_transaction()?;
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.commit()?;
        }
        Ok(())
    }

    pub fn open_to_read(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE_NAME);
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(none_yet());
        }
        let history = Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        if history.version()? == 0 {
            return Err(none_yet());
        }
        Ok(history)
    }

    fn open(path: PathBuf, flags: OpenFlags) -> Result<Self> {
        match Connection::open_with_flags(&path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX) {
            Ok(connection) => Ok(Self { connection, path }),
            Err(error) => Err(failure("open", &path, &error)),
        }
    }

    /// The version is 0 for an empty database.
    fn version(&self) -> Result<u32> {
        let version = self
            .connection
            .query_row("PRAGMA user_version", [], |row| row.get(0))
            .map_err(|error| failure("read", &self.path, &error))?;
        if version > VERSION {
            let path = self.path.display();
            return Err(Error::host(format!(
                "{path} has version {version}, and this tfgpu knows only {VERSION}"
            ))
            .with_remedy("upgrade tfgpu"));
        }
        Ok(version)
    }
}

fn none_yet() -> Error {
    Error::host("this host has no history, because its monitor has never run")
        .with_remedy(super::monitor_dir::HOW_TO_START)
}

fn failure(verb: &str, path: &Path, error: &rusqlite::Error) -> Error {
    let remedy = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            "check that its disk has free space"
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "move it and its -wal and -shm files away, and the monitor starts a new one"
        }
        _ => {
            "every user must be able to read it and its -wal and -shm files, which the monitor makes"
        }
    };
    Error::host(format!("cannot {verb} {} ({error})", path.display())).with_remedy(remedy)
}
