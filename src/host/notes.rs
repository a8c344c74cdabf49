//! What tfgpu has learnt about this host since it booted. `docs/ledger.md` gives the format.
//!
//! Root's notes are in `data_dir`, where nobody else can write, and everyone heeds them. Any other
//! user's notes are in the ledger's directory, and only that user heeds them.

use super::clock;
use super::config::Config;
use super::files::{self, PUBLIC_FILE};
use super::logging::OrLog;
use super::users::Identity;
use crate::error::{Error, Result};
use crate::model::gpu::GpuUuid;
use nix::unistd::{AccessFlags, access};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 1 << 20;
const FIRST_RETEST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Topic<'a> {
    /// Every GPU that the kernel module has listed.
    Roster,
    /// A `Sickness`. It goes by PCI address, because a GPU that hangs may never have given its UUID.
    Sick(&'a str),
    /// Why a hard limit failed on this GPU.
    FailedLimit(&'a GpuUuid),
    /// Why a container's cgroup could not be given the controller.
    FailedController,
    /// The waiters that root has moved ahead of all others.
    Promoted,
    /// The leases that root has extended past the host's limit, or exempted.
    Allowances,
}

impl Topic<'_> {
    fn file_name(self) -> String {
        match self {
            Self::Roster => "roster".into(),
            Self::Sick(pci) => format!("sick-{pci}"),
            Self::FailedLimit(uuid) => format!("cap-{}", uuid.0.replace('/', "")),
            Self::FailedController => "controller".into(),
            Self::Promoted => "promoted".into(),
            Self::Allowances => "allowances".into(),
        }
    }

    /// The part of a user's note's file name that follows the user's ID.
    fn suffix(self) -> String {
        format!(".{}.note", self.file_name())
    }
}

/// A GPU that stops NVML. The times are in microseconds after boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sickness {
    /// If it does not hang NVML, it makes NVML crash or fail to start.
    pub hangs: bool,
    since: u64,
    tested: u64,
}

impl Sickness {
    pub fn new(hangs: bool) -> Self {
        let now = clock::uptime_micros();
        Self {
            hangs,
            since: now,
            tested: now,
        }
    }

    /// Each test can leave a process stuck in the driver, so the pause between tests doubles.
    pub fn is_due_for_test(&self) -> bool {
        let sick_at_last_test = Duration::from_micros(self.tested.saturating_sub(self.since));
        let since_last_test =
            Duration::from_micros(clock::uptime_micros().saturating_sub(self.tested));
        since_last_test >= sick_at_last_test.max(FIRST_RETEST)
    }

    pub fn tested_now(self) -> Self {
        Self {
            tested: clock::uptime_micros(),
            ..self
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u64,
    boot_id: String,
    note: T,
}

pub struct Notes {
    root_folder: PathBuf,
    user_folder: PathBuf,
    me: &'static Identity,
}

impl Notes {
    pub fn of(config: &Config) -> Self {
        Self {
            root_folder: config.data_dir.join("notes"),
            user_folder: config.state_dir.clone(),
            me: Identity::current(),
        }
    }

    fn root_path(&self, topic: Topic) -> PathBuf {
        self.root_folder.join(topic.file_name())
    }

    fn own_path(&self, topic: Topic) -> PathBuf {
        self.user_folder
            .join(format!("{}{}", self.me.uid(), topic.suffix()))
    }

    pub fn read<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        self.read_roots(topic).or_else(|| self.read_own(topic))
    }

    pub fn read_roots<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        self.read_file(&self.root_path(topic))
    }

    fn read_own<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        let path = self.own_path(topic);
        // The directory is sticky, so nobody can swap this user's file between the look and the read.
        if !path
            .symlink_metadata()
            .is_ok_and(|found| found.uid() == self.me.euid)
        {
            return None;
        }
        self.read_file(&path)
    }

    /// `None` too for a note from an earlier boot, or of another format.
    fn read_file<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        let record: Record<T> = files::read_json(path, MAX_BYTES)?;
        if record.version != VERSION || record.boot_id != self.me.boot_id {
            return None;
        }
        Some(record.note)
    }

    fn root_has(&self, topic: Topic) -> bool {
        self.read_file::<IgnoredAny>(&self.root_path(topic))
            .is_some()
    }

    /// Whether this user could replace or remove the note that `read` gives.
    pub fn may_change(&self, topic: Topic) -> bool {
        !self.root_has(topic) || access(&self.root_folder, AccessFlags::W_OK).is_ok()
    }

    /// A note that cannot be kept costs only the time to learn it again, so there is no error.
    pub fn write(&self, topic: Topic, note: &impl Serialize) {
        if self
            .write_as_root(topic, note)
            .or_log("write a note as root")
            .is_none()
        {
            self.write_file(&self.user_folder, &self.own_path(topic), note)
                .or_log("write a note");
        }
    }

    pub fn write_as_root(&self, topic: Topic, note: &impl Serialize) -> io::Result<()> {
        files::make_folders(&self.root_folder)?;
        self.write_file(&self.root_folder, &self.root_path(topic), note)
    }

    /// Unlike `files::replace`, this follows no link, so it is safe in the ledger's directory.
    fn write_file(&self, folder: &Path, path: &Path, note: &impl Serialize) -> io::Result<()> {
        let record = Record {
            version: VERSION,
            boot_id: self.me.boot_id.clone(),
            note,
        };
        let mut file = files::temporary_in(folder)?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(PUBLIC_FILE))?;
        file.persist(path)?;
        Ok(())
    }

    /// Removes root's note and this user's, and as root everyone's. Returns whether there was any.
    pub fn remove(&self, topic: Topic) -> Result<bool> {
        let mut any = false;
        // Anyone can put anything in the ledger's directory, so a failure there is no error.
        for path in self.removable_user_notes(topic) {
            let removed =
                files::remove_if_exists(&path).or_log(format_args!("remove {}", path.display()));
            any |= removed.unwrap_or(false);
        }
        if !self.root_has(topic) {
            return Ok(any);
        }
        let path = self.root_path(topic);
        files::remove_if_exists(&path).map_err(|error| {
            Error::host(format!("cannot remove {} ({error})", path.display()))
                .with_remedy("run this as root")
        })?;
        Ok(true)
    }

    fn removable_user_notes(&self, topic: Topic) -> Vec<PathBuf> {
        if !self.me.is_root() {
            return vec![self.own_path(topic)];
        }
        let paths = files::list(&self.user_folder)
            .into_iter()
            .map(|file| file.path());
        paths
            .filter(|path| path.to_string_lossy().ends_with(&topic.suffix()))
            .collect()
    }
}
