//! Reads what the capping library has counted for a lease. `hooks/cap/common/peaks.rs` writes it.

use super::{Ledger, UNTRUSTED};
use crate::host::logging::OrLog;
use crate::model::episode::{Measures, Shortfall};
use crate::model::lease::{Lease, LimitKind};
use crate::model::units::Bytes;
use crate::workload::{PEAKS, PEAKS_BYTES};
use nix::fcntl::{open, openat};
use nix::sys::stat::Mode;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

impl Ledger {
    /// The figures are empty unless the library has seen the lease's work use a GPU.
    pub fn counted_by_library(&self, lease: &Lease) -> Measures {
        if lease.limit != LimitKind::Capped && !lease.resizable {
            return Measures::default();
        }
        let figures = self.read_peaks(lease).or_log("read a lease's peak");
        let [peak, asked, beside] = figures.unwrap_or_default();
        let mut measures = Measures::default();
        if peak > Bytes::ZERO {
            measures.peak = Some(peak);
            measures.is_peak_counted = true;
        }
        if asked > Bytes::ZERO {
            measures.shortfall = Some(Shortfall { asked, beside });
        }
        measures
    }

    /// The directory is a user's, so root follows no link in it, and reads only a file that is the user's own.
    fn read_peaks(&self, lease: &Lease) -> io::Result<[Bytes; 3]> {
        let folder = File::from(open(&self.folder(&lease.id), UNTRUSTED, Mode::empty())?);
        let owner = folder.metadata()?.uid();
        let mut file = folder;
        for name in PEAKS.split('/') {
            file = openat(&file, name, UNTRUSTED, Mode::empty())?.into();
        }
        if file.metadata()?.uid() != owner {
            return Err(io::Error::other("it is not its lease's owner's"));
        }
        let mut bytes = [[0; size_of::<u64>()]; PEAKS_BYTES / size_of::<u64>()];
        file.read_exact(bytes.as_flattened_mut())?;
        Ok(bytes.map(|figure| Bytes(u64::from_le_bytes(figure))))
    }
}
