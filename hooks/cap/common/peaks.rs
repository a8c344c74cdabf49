//! The file in which a lease's processes leave what history should know: the most that they held
//! together, and the last request that was refused. `src/ledger/peaks.rs` reads it.
//!
//! Each figure is a number of bytes at a fixed place, so a write needs no new space and no lock. The
//! figures are only advice, and no failure here may disturb the program.

use crate::loader::LibraryPath;
use crate::system::{self, File};
use alloc::ffi::CString;

const FILE_NAME: &str = "peaks";
const PEAK_AT: i64 = 0;
const REFUSAL_AT: i64 = 8;

pub struct Peaks {
    path: CString,
    /// The largest peak that this process knows the file to have.
    known: u64,
}

impl Peaks {
    pub fn beside(library: &LibraryPath) -> system::Result<Self> {
        let path = library.sibling(FILE_NAME)?;
        Ok(Self { path, known: 0 })
    }

    /// `used` is what all the lease's processes now hold of one GPU.
    pub fn note_use(&mut self, used: u64) {
        if used <= self.known {
            return;
        }
        let stored = self.stored_peak().unwrap_or(u64::MAX);
        if used > stored {
            system::overwrite(&self.path, PEAK_AT, &used.to_le_bytes());
        }
        self.known = used.max(stored);
    }

    /// The last refusal is kept, because frameworks free their caches or ask for less before they give up.
    pub fn note_refusal(&self, asked: u64, used: u64) {
        let figures = [asked.to_le_bytes(), used.to_le_bytes()];
        system::overwrite(&self.path, REFUSAL_AT, figures.as_flattened());
    }

    /// `None` for a lease that has no such file.
    fn stored_peak(&self) -> Option<u64> {
        let (_, content) = File::open(&self.path, size_of::<u64>()).ok()?;
        Some(u64::from_le_bytes(content.try_into().ok()?))
    }
}
