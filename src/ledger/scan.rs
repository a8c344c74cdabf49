//! Reads the ledger without trusting it.

use super::{FileKind, Ledger, UNTRUSTED};
use crate::error::Result;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::lease::{self, Lease, LeaseId};
use crate::model::record::{self, Record};
use crate::model::snapshot::{Entry, Ignored, Liveness, Snapshot};
use log::debug;
use nix::errno::Errno;
use nix::fcntl::open;
use nix::sys::stat::Mode;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

#[derive(Default)]
pub(super) struct Scan {
    pub snapshot: Snapshot,
    /// Records that are still being written. Under the lock, only a killed writer leaves one.
    pub unfinished: Vec<LeaseId>,
    /// The IDs that have other files but no record. Under the lock, no record is on its way for them.
    pub orphans: BTreeSet<LeaseId>,
}

/// What is in the file that is named for a lease.
#[expect(clippy::large_enum_variant, reason = "it is never stored")]
enum Found {
    Entry(Entry),
    Damaged(String),
    Missing,
}

impl Ledger {
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.scan(&Snapshot::default())?.snapshot)
    }

    /// One record, if it is alive.
    pub fn living(&self, id: &LeaseId) -> Option<Entry> {
        let found = self.find(id, &Snapshot::default());
        match found.or_log(format_args!("read lease {id}"))? {
            Found::Entry(entry) if entry.liveness != Liveness::Dead => Some(entry),
            _ => None,
        }
    }

    /// One record, if it is alive and this user wrote it.
    pub fn own(&self, id: &LeaseId) -> Option<Lease> {
        match self.living(id) {
            Some(entry) if entry.own => Some(entry.lease),
            _ => None,
        }
    }

    /// Reads every record. One that is unchanged since `earlier` keeps the liveness that it had then,
    /// because judging that in `/proc` can be too slow for the lock.
    pub(super) fn scan(&self, earlier: &Snapshot) -> Result<Scan> {
        self.scan_files(earlier)
            .map_err(|error| self.failure("read", &error))
    }

    fn scan_files(&self, earlier: &Snapshot) -> io::Result<Scan> {
        let mut scan = Scan::default();
        let Some(listing) = files::if_exists(fs::read_dir(&self.dir))? else {
            return Ok(scan);
        };
        let mut records = BTreeSet::new();
        for file in listing {
            match file?.file_name().to_str().and_then(FileKind::parse) {
                Some((id, FileKind::Record)) => {
                    records.insert(id);
                }
                Some((id, FileKind::Folder | FileKind::Lock)) => {
                    scan.orphans.insert(id);
                }
                Some((id, FileKind::Unfinished)) => scan.unfinished.push(id),
                None => {}
            }
        }
        scan.orphans.retain(|id| !records.contains(id));

        let snapshot = &mut scan.snapshot;
        for id in records {
            match self.find(&id, earlier)? {
                Found::Entry(entry) if entry.liveness == Liveness::Dead => {
                    snapshot.ended.push(entry)
                }
                Found::Entry(entry) => snapshot.living.push(entry),
                Found::Damaged(why) => {
                    debug!("ignoring the record {id}: {why}");
                    snapshot.ignored.push(Ignored { id, why });
                }
                Found::Missing => {}
            }
        }
        snapshot.living.sort_by_key(|entry| entry.lease.since);
        Ok(scan)
    }

    /// An error is a fault of the host, and might hide a real lease. A fault of the file is `Damaged`.
    fn find(&self, id: &LeaseId, earlier: &Snapshot) -> io::Result<Found> {
        let file = match open(&self.path(id, FileKind::Record), UNTRUSTED, Mode::empty()) {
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
        Ok(self.interpret(Record::parse(id, &bytes), &metadata, earlier))
    }

    fn interpret(&self, record: Record, file: &Metadata, earlier: &Snapshot) -> Found {
        match record {
            Record::Valid(lease) => Found::Entry(self.entry(lease, file, earlier)),
            Record::Damaged(why) => Found::Damaged(why),
            Record::Unreadable { mut guess, why } => {
                guess.created = file.mtime().try_into().unwrap_or(0);
                let entry = self.entry(guess, file, earlier);
                // No newer program will remove a record of this format, so the admin is shown it.
                if entry.liveness == Liveness::Dead && entry.lease.version == lease::VERSION {
                    return Found::Damaged(why);
                }
                debug!("guessing at the record {}: {why}", entry.lease.id);
                Found::Entry(entry)
            }
        }
    }

    fn entry(&self, mut lease: Lease, file: &Metadata, earlier: &Snapshot) -> Entry {
        // Only root may book a lease to someone else.
        if let Some(writer @ 1..) = self.me.host_uid(file.uid()) {
            lease.uid = writer;
        }
        let liveness = match earlier.entry(&lease.id) {
            Some(known) if known.lease == lease => known.liveness,
            _ => self.liveness(&lease),
        };
        Entry {
            liveness,
            own: file.uid() == self.me.euid,
            lease,
        }
    }
}
