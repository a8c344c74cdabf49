//! The monitor's directory inside the ledger's. It exists only once a monitor has run since boot.

use super::{Ledger, STICKY, WRITABLE_BY_OTHERS, random_id};
use crate::error::{Context, Error, Result};
use crate::host::clock;
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::host::process::{self, RunState, Sighting};
use crate::host::socket::{self, Listener};
use crate::host::users::Identity;
use crate::model::lease::ProcessId;
use crate::model::outsider::Outsider;
use crate::model::watch::Watchlist;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The remedy for whatever needs a monitor.
pub const HOW_TO_START: &str = "as root, run systemctl enable --now tfgpu-monitor";

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 20;
const PRESENCE: &str = "presence";
const SOCKET: &str = "socket";
const FAULT: &str = "fault";
const OUTSIDERS: &str = "outsiders";
const WATCHLIST: &str = "watchlist";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u64,
    boot_id: String,
    content: T,
}

/// This record is small, because every start reads it.
#[derive(Serialize, Deserialize)]
struct Presence {
    pid_namespace: u64,
    pid: u32,
    start_time: u64,
    /// If it has not been renewed by this time after boot, the monitor is frozen.
    until: u64,
}

pub struct MonitorDir {
    state_dir: PathBuf,
    path: PathBuf,
}

impl MonitorDir {
    pub fn of(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            path: state_dir.join("monitor"),
        }
    }

    /// Anyone can make a directory of this name, so only that of the ledger's owner counts.
    pub(super) fn is_genuine(&self) -> bool {
        let (Ok(found), Ok(ledger)) = (self.path.symlink_metadata(), self.state_dir.metadata())
        else {
            return false;
        };
        found.is_dir() && found.uid() == ledger.uid() && found.mode() & WRITABLE_BY_OTHERS == 0
    }

    /// Creates whatever is missing of the ledger, this directory and the journal.
    pub fn prepare(&self) -> Result<()> {
        Ledger::at(&self.state_dir).prepare()?;
        let doing = &format!("create {}", self.path.display());
        if self.state_dir.metadata().context(doing)?.uid() != Identity::current().euid {
            return Err(Error::host("only root can run the monitor")
                .with_remedy("use sudo, or add --once --dry-run to see what it would do"));
        }
        if !self.is_genuine() {
            // Another user's directory could be endless, so it is moved and not removed.
            let aside = self.path.with_extension(random_id()?.as_str());
            files::if_exists(fs::rename(&self.path, aside)).context(doing)?;
            // Unlike `make_folders`, this fails if someone has just put another in its place.
            files::make_folder(&self.path, files::PUBLIC_FOLDER).context(doing)?;
        }
        if self.journal().exists() {
            return Ok(());
        }
        files::make_folder(&self.journal(), STICKY | 0o777).context(doing)
    }

    /// The directory of the `Journal`, which every user may add to.
    pub(super) fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    /// Two monitors would each warn and stop. The lock lasts until it is dropped.
    pub fn lock(&self) -> Result<Flock<File>> {
        let path = self.path.join("lock");
        let doing = &format!("lock {}", path.display());
        let mut options = File::options();
        // Whoever could open the file could keep the monitor from starting.
        options.write(true).create(true).mode(0o600);
        match Flock::lock(
            options.open(&path).context(doing)?,
            FlockArg::LockExclusiveNonblock,
        ) {
            Ok(lock) => Ok(lock),
            Err((_, Errno::EWOULDBLOCK)) => Err(Error::host("a monitor is running already")
                .with_remedy("to see what it would stop, run tfgpu monitor --once --dry-run")),
            Err((_, why)) => Err(why).context(doing),
        }
    }

    /// Says that this process is the monitor, and will say so again within that time.
    pub fn announce(&self, within: Duration) -> Result<()> {
        let Some(ProcessId { pid, start_time }) = process::this_process() else {
            return Err(Error::host("cannot find this process in /proc").with_remedy("mount it"));
        };
        let presence = Presence {
            pid_namespace: Identity::current().pid_namespace,
            pid,
            start_time,
            until: clock::uptime_micros_in(within),
        };
        self.write(PRESENCE, &presence)
    }

    /// For the changes that a user cannot make to a container of root's engine.
    pub fn listen(&self) -> Result<Listener> {
        Listener::at(&self.path, SOCKET).context("listen for changes of size")
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        if !self.has_monitor() {
            return Err(io::ErrorKind::NotConnected.into());
        }
        socket::connect(&self.path, SOCKET)
    }

    pub fn has_monitor(&self) -> bool {
        let Some(presence) = self.read::<Presence>(PRESENCE) else {
            return false;
        };
        clock::uptime_micros() < presence.until && !presence.is_seen_to_have_ended()
    }

    /// Says why this round recorded nothing, or takes that back.
    pub fn note_recording(&self, fault: Option<&Error>) {
        let noted = match fault {
            Some(fault) => self.write(FAULT, fault),
            None => files::remove_if_exists(&self.path.join(FAULT))
                .map(drop)
                .context("remove a file"),
        };
        noted.or_log("note whether history is being recorded");
    }

    /// Why the monitor is not recording history. With a full ledger, it could not have said so itself.
    pub fn recording_fault(&self) -> Option<Error> {
        if self.is_genuine() && files::is_full(&self.state_dir) {
            let full = io::ErrorKind::StorageFull.into();
            return Some(Ledger::at(&self.state_dir).failure("write", &full));
        }
        if !self.has_monitor() {
            return None;
        }
        self.read(FAULT)
    }

    /// The list is empty if no monitor has left one since boot.
    pub fn watchlist(&self) -> Watchlist {
        self.read(WATCHLIST).unwrap_or_default()
    }

    pub fn save_watchlist(&self, watchlist: &Watchlist) -> Result<()> {
        self.write(WATCHLIST, watchlist)
    }

    /// They have a file of their own, because every start reads it.
    pub fn outsiders(&self) -> Vec<Outsider> {
        self.read(OUTSIDERS).unwrap_or_default()
    }

    pub fn save_outsiders(&self, outsiders: &[Outsider]) -> Result<()> {
        if self.outsiders() == outsiders {
            return Ok(());
        }
        self.write(OUTSIDERS, &outsiders)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        if !self.is_genuine() {
            return None;
        }
        let stored: Stored<T> = files::read_json(&self.path.join(name), MAX_BYTES)?;
        if stored.version != VERSION || stored.boot_id != Identity::current().boot_id {
            return None;
        }
        Some(stored.content)
    }

    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let stored = Stored {
            version: VERSION,
            boot_id: Identity::current().boot_id.clone(),
            content,
        };
        let path = self.path.join(name);
        serde_json::to_vec(&stored)
            .map_err(io::Error::from)
            .and_then(|bytes| files::replace(&path, &bytes, Durability::Volatile, PUBLIC_FILE))
            .map_err(|error| Ledger::at(&self.state_dir).failure("write", &error))
    }

    /// Removes what a monitor that was killed was in the middle of writing.
    pub fn remove_unfinished(&self) {
        for file in files::list(&self.path) {
            if files::is_temporary(&file) {
                fs::remove_file(file.path()).or_log("remove an unfinished file");
            }
        }
    }
}

impl Presence {
    fn is_seen_to_have_ended(&self) -> bool {
        if self.pid_namespace != Identity::current().pid_namespace {
            return false;
        }
        let monitor = ProcessId {
            pid: self.pid,
            start_time: self.start_time,
        };
        match process::sight(self.pid) {
            Sighting::Seen(stat) => {
                stat.state == RunState::Ended || !monitor.started_at(stat.start_time)
            }
            Sighting::Hidden => false,
            Sighting::Gone => true,
        }
    }
}
