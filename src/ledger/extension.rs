//! A lease's time limit once it has been extended. That is kept beside the record, because a user
//! cannot change the record of their container under Docker, and root must not take over a user's.

use super::{FileKind, Ledger, UNTRUSTED};
use crate::error::Result;
use crate::host::files::{self, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::model::lease::Lease;
use crate::model::time::millis;
use nix::fcntl::open;
use nix::sys::stat::Mode;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::time::Duration;

const MAX_BYTES: u64 = 32;

impl Ledger {
    /// Puts the extended limit in the place of the record's own.
    pub(super) fn apply_extension(&self, lease: &mut Lease) {
        if let Some(total_ms) = self.read_extension(lease).or_log("read an extension") {
            lease.time_ms = Some(total_ms);
        }
    }

    fn read_extension(&self, lease: &Lease) -> io::Result<u64> {
        let path = self.path(&lease.id, FileKind::Extension);
        let file = File::from(open(&path, UNTRUSTED, Mode::empty())?);
        // Anyone else could shorten the limit with it.
        if self.me.host_uid(file.metadata()?.uid()) != Some(lease.uid) {
            return Err(io::Error::other("it is not its lease's owner's"));
        }
        Ok(serde_json::from_slice(&files::read_limited(
            file, MAX_BYTES,
        )?)?)
    }

    pub fn set_time_limit(&self, lease: &Lease, total: Duration) -> Result<()> {
        self.write_extension(lease, total)
            .map_err(|error| self.failure("write", &error))
    }

    fn write_extension(&self, lease: &Lease, total: Duration) -> io::Result<()> {
        let mut file = files::temporary_in(&self.dir)?;
        write!(file, "{}", millis(total))?;
        file.as_file()
            .set_permissions(Permissions::from_mode(PUBLIC_FILE))?;
        if self.me.is_root() {
            fchown(file.as_file(), Some(lease.uid), None)?;
        }
        file.persist(self.path(&lease.id, FileKind::Extension))?;
        Ok(())
    }
}
