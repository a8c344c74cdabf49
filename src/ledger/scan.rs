//! Reads the ledger without trusting it.

use super::{FileKind, Ledger, UNTRUSTED};
use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::{clock, files};
use crate::model::lease::{self, Lease, LeaseId, State};
use crate::model::record::{self, Record};
use crate::model::snapshot::{Entry, FileVersion, Ignored, Liveness, Snapshot};
use log::debug;
use nix::errno::Errno;
use nix::fcntl::open;
use nix::sys::stat::Mode;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

#[derive(Default)]
pub(super) struct Scan {
    pub snapshot: Snapshot,
    /// Records that are still being written. Under the lock, only a killed writer leaves one.
    pub unfinished: Vec<LeaseId>,
    /// The IDs that have other files but no record. Under the lock, no record is on its way for them.
    pub orphans: Vec<LeaseId>,
}

/// The files that are named for one ID.
#[derive(Default)]
struct Listed {
    record: Option<DirEntry>,
    is_resting: bool,
    is_unfinished: bool,
    is_extended: bool,
}

/// What is in the file that is named for a lease.
#[expect(clippy::large_enum_variant, reason = "it is never stored")]
enum Found {
    Entry(Entry),
    Damaged(String),
    Missing,
}

pub struct Peeked {
    pub lease: Lease,
    /// Whether this user wrote the record.
    pub own: bool,
}

impl Ledger {
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.snapshot_after(Snapshot::default())
    }

    /// Brings `earlier` up to date. A record that has not changed keeps the liveness that it had.
    pub fn snapshot_after(&self, earlier: Snapshot) -> Result<Snapshot> {
        Ok(self.scan(earlier)?.snapshot)
    }

    /// One record, whether or not it is alive.
    pub fn entry(&self, id: &LeaseId) -> Option<Entry> {
        let found = self.find(id, FileKind::Record);
        match found.or_log(format_args!("read lease {id}"))? {
            Found::Entry(entry) => Some(entry),
            Found::Damaged(_) | Found::Missing => None,
        }
    }

    /// One valid record, with no look at whether it is alive, which can take a search of `/proc`.
    pub fn peek(&self, id: &LeaseId) -> Option<Peeked> {
        self.peek_in(id, FileKind::Record)
    }

    pub fn is_waiting(&self, id: &LeaseId) -> bool {
        self.peek(id)
            .is_some_and(|record| record.lease.state == State::Waiting)
    }

    pub(super) fn peek_in(&self, id: &LeaseId, kind: FileKind) -> Option<Peeked> {
        let file = File::from(open(&self.path(id, kind), UNTRUSTED, Mode::empty()).ok()?);
        let metadata = file.metadata().ok()?;
        let bytes = files::read_limited(file, record::MAX_BYTES).or_log("read a record")?;
        let Record::Valid(lease) = Record::parse(id, &bytes, clock::now()) else {
            return None;
        };
        Some(Peeked {
            lease: self.booked_to_writer(lease, &metadata),
            own: metadata.uid() == self.me.euid,
        })
    }

    /// One record, if it is alive.
    pub fn living(&self, id: &LeaseId) -> Option<Entry> {
        self.entry(id)
            .filter(|entry| entry.liveness != Liveness::Dead)
    }

    /// One record, if it is alive and this user wrote it.
    pub fn own(&self, id: &LeaseId) -> Option<Lease> {
        match self.living(id) {
            Some(entry) if entry.own => Some(entry.lease),
            _ => None,
        }
    }

    /// Reads the records that have changed since `earlier`, which is quick enough for the lock.
    pub(super) fn scan(&self, earlier: Snapshot) -> Result<Scan> {
        self.scan_files(earlier)
            .map_err(|error| self.failure("read", &error))
    }

    fn scan_files(&self, earlier: Snapshot) -> io::Result<Scan> {
        let mut known: HashMap<LeaseId, Entry> = (earlier.living.into_iter().chain(earlier.ended))
            .map(|entry| (entry.lease.id.clone(), entry))
            .collect();
        let mut scan = Scan::default();
        for (id, listed) in self.list()? {
            if listed.is_unfinished {
                scan.unfinished.push(id.clone());
            }
            let mut kind = FileKind::Record;
            let mut found = match (&listed.record, known.remove(&id)) {
                (Some(file), Some(entry)) if is_unchanged(file, &entry) => Found::Entry(entry),
                (Some(_), _) => self.find(&id, kind)?,
                (None, _) => Found::Missing,
            };
            // A record that has gone since the listing may have been put to rest.
            if matches!(found, Found::Missing) && (listed.is_resting || listed.record.is_some()) {
                kind = FileKind::Resting;
                found = self.find(&id, kind)?;
            }
            match found {
                Found::Entry(mut entry) => {
                    if listed.is_extended {
                        self.apply_extension(&mut entry.lease);
                    }
                    self.sort_into_snapshot(entry, kind, &mut scan.snapshot);
                }
                Found::Damaged(why) => {
                    debug!("ignoring the record {id}: {why}");
                    scan.snapshot.ignored.push(Ignored { id, why });
                }
                Found::Missing => scan.orphans.push(id),
            }
        }
        let living = &mut scan.snapshot.living;
        living.sort_by_cached_key(|entry| entry.lease.seniority());
        Ok(scan)
    }

    fn list(&self) -> io::Result<BTreeMap<LeaseId, Listed>> {
        let mut by_id: BTreeMap<LeaseId, Listed> = BTreeMap::new();
        let listing = files::if_exists(fs::read_dir(&self.dir))?;
        for file in listing.into_iter().flatten() {
            let file = file?;
            let Some((id, kind)) = file.file_name().to_str().and_then(FileKind::parse) else {
                continue;
            };
            let listed = by_id.entry(id).or_default();
            match kind {
                FileKind::Record => listed.record = Some(file),
                FileKind::Resting => listed.is_resting = true,
                FileKind::Unfinished => listed.is_unfinished = true,
                FileKind::Extension => listed.is_extended = true,
                FileKind::Folder
                | FileKind::Lock
                | FileKind::Bell
                | FileKind::StopTime
                | FileKind::Waiver => {}
            }
        }
        Ok(by_id)
    }

    /// Adds a record to the list in the snapshot that it belongs in.
    fn sort_into_snapshot(&self, entry: Entry, kind: FileKind, snapshot: &mut Snapshot) {
        if entry.liveness != Liveness::Dead {
            snapshot.living.push(entry);
        } else if let Some(resting) = self.as_resting(&entry, kind) {
            snapshot.resting.push(resting);
        } else {
            snapshot.ended.push(entry);
        }
    }

    /// An error is a fault of the host, and might hide a real lease. A fault of the file is `Damaged`.
    fn find(&self, id: &LeaseId, kind: FileKind) -> io::Result<Found> {
        let file = match open(&self.path(id, kind), UNTRUSTED, Mode::empty()) {
            Ok(file) => File::from(file),
            Err(Errno::ENOENT) => return Ok(Found::Missing),
            Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EIO)) => {
                return Err(errno.into());
            }
            Err(errno) => return Ok(Found::Damaged(io::Error::from(errno).to_string())),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > record::MAX_BYTES {
            let why = format!(
                "it is not a regular file of at most {} bytes",
                record::MAX_BYTES
            );
            return Ok(Found::Damaged(why));
        }
        let mut bytes = Vec::with_capacity(metadata.len().try_into().unwrap_or(0));
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(self.interpret(Record::parse(id, &bytes, clock::now()), &metadata, kind))
    }

    fn interpret(&self, record: Record, file: &Metadata, kind: FileKind) -> Found {
        match record {
            Record::Valid(lease) => Found::Entry(self.judge(lease, file, kind)),
            Record::Damaged(why) => Found::Damaged(why),
            Record::Unreadable { mut guess, why } => {
                guess.created = file.mtime().try_into().unwrap_or(0);
                guess.granted = Some(clock::now().uptime_at(guess.created));
                let entry = self.judge(guess, file, kind);
                // No newer program will remove a record of this format, so the admin is shown it.
                if entry.liveness == Liveness::Dead && entry.lease.version == lease::VERSION {
                    return Found::Damaged(why);
                }
                debug!("guessing at the record {}: {why}", entry.lease.id);
                Found::Entry(entry)
            }
        }
    }

    /// Only root may book a lease to someone else.
    fn booked_to_writer(&self, mut lease: Lease, file: &Metadata) -> Lease {
        if let Some(writer @ 1..) = self.me.host_uid(file.uid()) {
            lease.uid = writer;
        }
        lease
    }

    fn judge(&self, lease: Lease, file: &Metadata, kind: FileKind) -> Entry {
        let lease = self.booked_to_writer(lease, file);
        let liveness = match kind {
            FileKind::Resting => Liveness::Dead,
            _ => self.liveness(&lease),
        };
        Entry {
            liveness,
            own: file.uid() == self.me.euid,
            file: version_of(file),
            lease,
        }
    }
}

fn is_unchanged(file: &DirEntry, known: &Entry) -> bool {
    file.metadata()
        .is_ok_and(|found| version_of(&found) == known.file)
}

fn version_of(file: &Metadata) -> FileVersion {
    FileVersion {
        inode: file.ino(),
        size: file.len(),
        changed: files::change_time(file),
    }
}
