//! What tfgpu has learnt about this host's GPUs since it booted. `docs/ledger.md` gives the format.
//!
//! Root's notes are in `data_dir`, where nobody else can write, and everyone heeds them. Any other
//! user's are in the ledger, and only that user heeds them.

use super::files;
use super::users::Identity as Me;
use crate::error::{Error, Result};
use crate::model::gpu::GpuUuid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u64 = 1;
const FIRST_RETEST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Topic<'a> {
    /// Every GPU that the kernel module has listed.
    Roster,
    /// A `Sickness`, by PCI address, since a GPU that hangs may never have told its UUID.
    Sick(&'a str),
    /// Why a cap failed on this GPU.
    FailedCap(&'a GpuUuid),
    /// Why a container's cgroup could not be given the controller.
    FailedController,
}

impl Topic<'_> {
    fn file_name(self) -> String {
        match self {
            Self::Roster => "roster".into(),
            Self::Sick(pci) => format!("sick-{pci}"),
            Self::FailedCap(uuid) => format!("cap-{}", uuid.0.replace('/', "")),
            Self::FailedController => "controller".into(),
        }
    }
}

/// A GPU that stops NVML. Its times are in microseconds after boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sickness {
    /// Otherwise NVML crashes, or fails to start.
    pub hangs: bool,
    since: u64,
    tested: u64,
}

impl Sickness {
    pub fn new(hangs: bool) -> Self {
        let now = crate::host::clock::uptime_micros();
        Self {
            hangs,
            since: now,
            tested: now,
        }
    }

    /// Each test can leave a process stuck in the driver, so the pause between them doubles.
    pub fn is_due_for_test(&self) -> bool {
        let pause = Duration::from_micros(self.tested.saturating_sub(self.since)).max(FIRST_RETEST);
        Duration::from_micros(crate::host::clock::uptime_micros().saturating_sub(self.tested))
            >= pause
    }

    pub fn tested_now(self) -> Self {
        Self {
            tested: crate::host::clock::uptime_micros(),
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
    roots: PathBuf,
    ledger: PathBuf,
    me: Me,
}

impl Notes {
    pub fn at(data_dir: &Path, state_dir: &Path) -> Self {
        Self {
            roots: data_dir.join("notes"),
            ledger: state_dir.to_owned(),
            me: Me::current().clone(),
        }
    }

    fn own_name(&self, topic: Topic) -> String {
        format!("{}.{}.note", self.me.uid(), topic.file_name())
    }

    pub fn read<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        self.read_roots(topic).or_else(|| self.read_own(topic))
    }

    fn read_roots<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        self.parse(&files::read_at_most(&self.roots.join(topic.file_name()), 1 << 20).ok()?)
    }

    fn read_own<T: DeserializeOwned>(&self, topic: Topic) -> Option<T> {
        let path = self.ledger.join(self.own_name(topic));
        // In the sticky folder, a file of ours cannot be swapped between the look and the read.
        if path.symlink_metadata().ok()?.uid() != self.me.euid {
            return None;
        }
        self.parse(&files::read_at_most(&path, 1 << 20).ok()?)
    }

    fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Option<T> {
        let record: Record<T> = serde_json::from_slice(bytes).ok()?;
        (record.version == VERSION && record.boot_id == self.me.boot_id).then_some(record.note)
    }

    /// Whether this user could replace or remove the note that `read` gives.
    pub fn may_change(&self, topic: Topic) -> bool {
        self.read_roots::<serde::de::IgnoredAny>(topic).is_none()
            || nix::unistd::access(&self.roots, nix::unistd::AccessFlags::W_OK).is_ok()
    }

    /// A note that cannot be kept costs only the time to learn it again, so there is no error.
    pub fn write(&self, topic: Topic, note: &impl Serialize) {
        if !self.write_as_root(topic, note) {
            let _ = self.put(&self.ledger, &self.own_name(topic), note);
        }
    }

    /// `false` if this user may not.
    pub fn write_as_root(&self, topic: Topic, note: &impl Serialize) -> bool {
        files::make_folders(&self.roots)
            .and_then(|()| self.put(&self.roots, &topic.file_name(), note))
            .is_ok()
    }

    /// Unlike `files::replace`, it follows no link, so it is safe in the ledger.
    fn put(&self, folder: &Path, name: &str, note: &impl Serialize) -> io::Result<()> {
        let record = Record {
            version: VERSION,
            boot_id: self.me.boot_id.clone(),
            note,
        };
        let mut file = tempfile::Builder::new()
            .prefix(".tfgpu")
            .tempfile_in(folder)?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.persist(folder.join(name))?;
        Ok(())
    }

    /// Removes root's note and this user's, and as root everyone's. Says whether there was any.
    pub fn remove(&self, topic: Topic) -> Result<bool> {
        let mut paths = vec![self.ledger.join(self.own_name(topic))];
        if self.read_roots::<serde::de::IgnoredAny>(topic).is_some() {
            paths.push(self.roots.join(topic.file_name()));
        }
        if self.me.is_root() {
            let ending = format!(".{}.note", topic.file_name());
            let files = fs::read_dir(&self.ledger).into_iter().flatten().flatten();
            paths.extend(
                files
                    .map(|file| file.path())
                    .filter(|path| path.to_string_lossy().ends_with(&ending)),
            );
        }
        let mut any = false;
        for path in paths {
            match fs::remove_file(&path) {
                Ok(()) => any = true,
                // Anyone can put anything in the ledger, so only root's note must go.
                Err(error)
                    if error.kind() != io::ErrorKind::NotFound && path.starts_with(&self.roots) =>
                {
                    return Err(Error::host(format!(
                        "cannot remove {} ({error}): run this as root",
                        path.display()
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(any)
    }
}
