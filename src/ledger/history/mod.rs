//! Every lease and refusal, in SQLite. Only the monitor writes it, and every user can read it.

mod hours;
mod read;
mod retention;
#[cfg(test)]
mod tests;
mod write;

pub use hours::GpuHours;
pub use read::{Filter, HourOfUse, KnownGpu, Past};
pub use write::Batch;

use crate::error::{Context, Error, Result};
use crate::host::files::{self, PUBLIC_FILE};
use crate::host::logging::OrLog;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const VERSION: u32 = 3;
const FILE_NAME: &str = "history.db";
const LOG_SUFFIX: &str = "-wal";
const HOURS_OF_1: &str = include_str!("hours_of_1.sql");

/// The inodes of the database, of its write-ahead log and of the log's index.
type Inodes = [Option<u64>; 3];

pub struct History {
    connection: Connection,
    path: PathBuf,
    /// The files that a writer has open.
    inodes: Inodes,
}

impl History {
    /// Creates the database if there is none, and migrates an older one.
    pub fn open_to_write(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE_NAME);
        // SQLite gives its other files the mode of this one.
        let mut options = File::options();
        options.append(true).create(true).mode(PUBLIC_FILE);
        files::make_folders(data_dir)
            .and_then(|()| files::unmasked(|| options.open(&path)))
            .context(format_args!("write {}", path.display()))?;

        let mut history = Self::open(path, OpenFlags::SQLITE_OPEN_READ_WRITE, "")?;
        history
            .set_up(history.version()?)
            .map_err(|error| failure("write", &history.path, &error))?;
        // A database that has only just been given a log gets its files at the next read.
        history.version()?;
        history.inodes = inodes(&history.path);
        Ok(history)
    }

    fn set_up(&self, version: u32) -> rusqlite::Result<()> {
        let connection = &self.connection;
        // With a write-ahead log, no reader can hold the monitor up, and none needs to repair what a
        // killed monitor left. Readers cannot create the log's files, so those must stay.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let transaction = connection.unchecked_transaction()?;
        if version == 0 {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        if version == 1 {
            transaction.execute_batch(&format!("CREATE VIEW hours_of_1 AS {HOURS_OF_1}"))?;
            transaction.execute_batch(include_str!("migrate_1.sql"))?;
        }
        if (1..=2).contains(&version) {
            transaction.execute_batch(include_str!("migrate_2.sql"))?;
        }
        transaction.commit()
    }

    /// Whether the files that this writer has open are still the ones that readers find.
    pub fn is_in_place(&self) -> bool {
        inodes(&self.path) == self.inodes
    }

    /// Closes a database that is no longer in place. The log is emptied into it first, or SQLite would
    /// apply a log that was left behind to whichever database has taken its name.
    pub fn leave(self) {
        let emptied = self
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        emptied.or_log("empty the log of the moved history");
    }

    pub fn open_to_read(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE_NAME);
        if is_missing(&path) {
            return Err(none_yet());
        }
        // The program sqlite3 removes the log if it is the last to close the database, and users
        // cannot create one. With no log there is no writer, and the database is whole by itself.
        let has_no_log = is_missing(&with_suffix(&path, LOG_SUFFIX));
        let options = if has_no_log { "immutable=1" } else { "" };
        let history = Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY, options)?;
        if history.version()? == 0 {
            return Err(none_yet());
        }
        Ok(history)
    }

    /// `options` are the parameters of SQLite's URIs.
    fn open(path: PathBuf, flags: OpenFlags, options: &str) -> Result<Self> {
        let mut uri = String::from("file:");
        for byte in path.as_os_str().as_encoded_bytes() {
            uri += &format!("%{byte:02x}");
        }
        let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_URI;
        match Connection::open_with_flags(format!("{uri}?{options}"), flags) {
            Ok(connection) => Ok(Self {
                connection,
                path,
                inodes: Inodes::default(),
            }),
            // The message would repeat the URI.
            Err(rusqlite::Error::SqliteFailure(code, _)) => Err(failure(
                "open",
                &path,
                &rusqlite::Error::SqliteFailure(code, None),
            )),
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

/// SQLite keeps its other files beside the file that a link leads to.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.canonicalize().unwrap_or(path.into()).into_os_string();
    name.push(suffix);
    name.into()
}

fn is_missing(path: &Path) -> bool {
    path.try_exists().is_ok_and(|exists| !exists)
}

fn inodes(path: &Path) -> Inodes {
    ["", LOG_SUFFIX, "-shm"].map(|suffix| Some(with_suffix(path, suffix).metadata().ok()?.ino()))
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
