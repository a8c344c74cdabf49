//! News of ended leases and of refusals, on its way to history: one file each, until the monitor has
//! saved it. Any user can add to the journal, but only about themselves.

use super::monitor_dir::MonitorDir;
use super::{UNTRUSTED, random_id};
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::host::{clock, files};
use crate::model::episode::{Episode, Measures};
use crate::model::lease::LeaseId;
use crate::model::record::MAX_BYTES;
use nix::fcntl::open;
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u64 = 1;
/// While no monitor empties the journal, each user can leave this many files, of one page each. A loop of
/// refusals must not crowd leases out, so the two are counted apart. Either can take a full queue.
const MOST_LEASES: usize = 10_000;
const MOST_REFUSALS: usize = 2000;
/// No writer takes this long to finish a file.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    episode: Episode,
}

pub struct Journal {
    monitor_dir: MonitorDir,
    folder: PathBuf,
}

/// One file of the journal.
pub struct News {
    pub episode: Episode,
    path: PathBuf,
}

impl News {
    pub fn discard(&self) {
        fs::remove_file(&self.path).or_log("remove a file of the journal");
    }
}

impl Journal {
    pub fn of(state_dir: &Path) -> Self {
        let monitor_dir = MonitorDir::of(state_dir);
        Self {
            folder: monitor_dir.journal(),
            monitor_dir,
        }
    }

    /// For a lease or a waiter that has ended. Only a lack of space is an error, because that may pass.
    pub fn add(&self, episode: &Episode) -> io::Result<()> {
        match self.write(episode, "lease", MOST_LEASES) {
            Err(error) if error.kind() == ErrorKind::StorageFull => return Err(error),
            outcome => outcome.or_log("add to the journal"),
        };
        Ok(())
    }

    pub(super) fn add_exit(&self, episode: &Episode) {
        self.write(episode, "exit", MOST_LEASES)
            .or_log("add to the journal");
    }

    pub fn add_refusal(&self, episode: &Episode) {
        self.write(episode, "refusal", MOST_REFUSALS)
            .or_log("add to the journal");
    }

    /// Does nothing on a host where no monitor has run.
    fn write(&self, episode: &Episode, kind: &str, most: usize) -> io::Result<()> {
        if !self.monitor_dir.is_genuine() {
            return Ok(());
        }
        let prefix = format!("{}.{kind}.", episode.uid);
        if self.has_at_least(most, &prefix) {
            return Err(io::Error::other("the journal is full"));
        }

        let stored = Stored {
            version: VERSION,
            episode: episode.clone(),
        };
        let suffix = random_id().map_err(|error| io::Error::other(error.summary))?;
        let mut file = files::temporary_in(&self.folder)?;
        file.as_file_mut()
            .write_all(&serde_json::to_vec(&stored)?)?;
        file.persist(self.folder.join(format!("{prefix}{suffix}")))?;
        Ok(())
    }

    /// Only this writer's files count, because another user could give theirs the same names.
    fn has_at_least(&self, count: usize, prefix: &str) -> bool {
        let mut earlier = files::list(&self.folder);
        earlier.retain(|file| file.file_name().to_string_lossy().starts_with(prefix));
        let me = Identity::current().euid;
        let is_own = |file: &&DirEntry| file.metadata().is_ok_and(|found| found.uid() == me);
        earlier.len() >= count && earlier.iter().filter(is_own).count() >= count
    }

    /// Reads up to `most` files, and removes any that is not news.
    pub fn read(&self, most: usize) -> Vec<News> {
        let mut found = Vec::new();
        for file in files::list(&self.folder) {
            if found.len() >= most {
                break;
            }
            if files::is_temporary(&file) && !self.is_abandoned(&file) {
                continue;
            }
            let path = file.path();
            match read_news(&path).or_log(format_args!("read {}", path.display())) {
                Some(news) => found.push(news),
                None => {
                    fs::remove_file(&path).or_log("remove a file that is not news");
                }
            }
        }
        found
    }

    /// The directory's own time stands for the present, so that both times come from one clock.
    fn is_abandoned(&self, file: &DirEntry) -> bool {
        let (Ok(file), Ok(folder)) = (file.metadata(), self.folder.metadata()) else {
            return false;
        };
        files::change_time(&file) + ABANDONED_AFTER < files::change_time(&folder)
    }
}

fn read_news(path: &Path) -> io::Result<News> {
    let file = File::from(open(path, UNTRUSTED, Mode::empty())?);
    let found = file.metadata()?;
    let Stored { mut episode, .. } =
        serde_json::from_slice(&files::read_limited(file, MAX_BYTES)?)?;
    if LeaseId::parse(episode.id.as_str()).is_none() || episode.ending.is_none() {
        return Err(io::Error::other("it tells of no lease's end"));
    }
    // Only root may book hours to someone else or have its own engine asked, and only the monitor measures time.
    if found.uid() != 0 {
        episode.uid = found.uid();
        if let Some(container) = &mut episode.container {
            container.is_rootless = true;
        }
    }
    episode.measures = Measures {
        busy_ms: 0,
        idle_ms: 0,
        percent_ms: 0,
        ..episode.measures
    };
    Ok(News {
        episode: episode.within_reason(clock::now()),
        path: path.to_owned(),
    })
}
