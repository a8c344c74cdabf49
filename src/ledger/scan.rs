//! Reads the ledger without trusting it.

use super::{FOLDER, Lease, LeaseId, Ledger, Life, RECORD, UNFINISHED};
use crate::error::Result;
use crate::model::lease::MAX_RECORD_BYTES;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::time::{Duration, Instant};

/// Reading afresh would leave a window as long as this anyway.
const FRESH: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Entry {
    /// Boxed, because entries are moved and sorted under the lock.
    pub lease: Box<Lease>,
    pub life: Life,
    /// Whether this user wrote the file.
    pub own: bool,
    inode: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Oldest first, dead ones included.
    pub entries: Vec<Entry>,
    /// Files that are named like records and are none, with the reason.
    pub ignored: Vec<(LeaseId, String)>,
    taken: Option<Instant>,
}

impl Snapshot {
    pub fn living(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.life != Life::Dead)
    }
}

/// What a killed process left. It is only that when seen under the lock.
#[derive(Default)]
pub(super) struct Leftovers {
    pub unfinished: Vec<LeaseId>,
    pub orphaned: Vec<LeaseId>,
}

impl Ledger {
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.refresh(Snapshot::default())
    }

    /// Brings `earlier` up to date, unless it was taken a moment ago.
    pub fn refresh(&self, mut earlier: Snapshot) -> Result<Snapshot> {
        if earlier.taken.is_some_and(|taken| taken.elapsed() < FRESH) {
            return Ok(earlier);
        }
        earlier
            .entries
            .iter_mut()
            .for_each(|entry| entry.life = entry.lease.life(&self.me));
        let (snapshot, _) = self.scan(earlier)?;
        Ok(Snapshot {
            taken: Some(Instant::now()),
            ..snapshot
        })
    }

    pub fn living(&self, id: &LeaseId) -> Option<Entry> {
        self.entry(&self.handle().ok()?, id)
            .ok()?
            .ok()
            .filter(|entry| entry.life != Life::Dead)
    }

    /// One living record, if this user wrote it.
    pub fn own(&self, id: &LeaseId) -> Option<Lease> {
        self.living(id)
            .filter(|entry| entry.own)
            .map(|entry| *entry.lease)
    }

    /// Reads only what has changed since `earlier`: a record changes by rename, so its inode tells.
    pub(super) fn scan(&self, earlier: Snapshot) -> Result<(Snapshot, Leftovers)> {
        let fail = |error| self.failure("read", &error);
        let (mut snapshot, mut leftovers) = (Snapshot::default(), Leftovers::default());
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((snapshot, leftovers)),
            listing => listing.map_err(fail)?,
        };
        let folder = self.handle().map_err(fail)?;
        let mut known: BTreeMap<LeaseId, Entry> = earlier
            .entries
            .into_iter()
            .map(|entry| (entry.lease.id.clone(), entry))
            .collect();
        let mut recorded = BTreeSet::new();
        for file in listing {
            let file = file.map_err(fail)?;
            let name = file.file_name();
            let Some((stem, kind)) = name.to_str().and_then(|name| name.split_once('.')) else {
                continue;
            };
            match (LeaseId::parse(stem), kind) {
                (Some(id), FOLDER) => leftovers.orphaned.push(id),
                (Some(id), UNFINISHED) => leftovers.unfinished.push(id),
                (Some(id), RECORD) => {
                    let read = match known.remove(&id).filter(|entry| entry.inode == file.ino()) {
                        Some(entry) => Ok(Ok(entry)),
                        None => self.entry(&folder, &id),
                    };
                    match read {
                        Ok(Ok(entry)) => snapshot.entries.push(entry),
                        Ok(Err(why)) => snapshot.ignored.push((id.clone(), why)),
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        Err(error) => return Err(fail(error)),
                    }
                    recorded.insert(id);
                }
                _ => {}
            }
        }
        leftovers.orphaned.retain(|id| !recorded.contains(id));
        snapshot
            .entries
            .sort_by(|a, b| (a.lease.since, &a.lease.id).cmp(&(b.lease.since, &b.lease.id)));
        Ok((snapshot, leftovers))
    }

    /// Spares a walk down the folder's path for each record.
    fn handle(&self) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(
            &self.dir,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// The outer error is the host's, and might hide a real lease. The inner one is the file's.
    fn entry(
        &self,
        folder: &OwnedFd,
        id: &LeaseId,
    ) -> io::Result<std::result::Result<Entry, String>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(folder, format!("{id}.{RECORD}"), flags, Mode::empty())
        {
            Ok(file) => File::from(file),
            Err(ours @ (Errno::NOENT | Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::IO)) => {
                return Err(ours.into());
            }
            Err(error) => return Ok(Err(error.to_string())),
        };
        let found = file.metadata()?;
        if !found.is_file() || found.len() > MAX_RECORD_BYTES {
            return Ok(Err(format!(
                "it is not a regular file of at most {MAX_RECORD_BYTES} bytes"
            )));
        }
        let mut bytes = Vec::with_capacity(usize::try_from(found.len()).unwrap_or(0));
        file.take(found.len()).read_to_end(&mut bytes)?;
        Ok(Lease::parse(id, &bytes).map(Box::new).map(|mut lease| {
            // Only root may book a lease to someone else.
            lease.uid = self
                .me
                .host_uid(found.uid())
                .filter(|owner| *owner != 0)
                .unwrap_or(lease.uid);
            Entry {
                life: lease.life(&self.me),
                own: found.uid() == self.me.euid,
                inode: found.ino(),
                lease,
            }
        }))
    }
}
