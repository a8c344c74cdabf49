//! A running lease's budget file, as whoever changes its size sees it. `hooks/cap/common/budget.rs` has the
//! protocol, and the layout of the locks.

use super::{Ledger, UNTRUSTED};
use crate::error::{Context, Result};
use crate::host::{files, socket};
use crate::model::gpu::GpuUuid;
use crate::model::lease::LeaseId;
use crate::model::units::Bytes;
use crate::workload::{BUDGET, SIZER, budget};
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc;
use nix::sys::stat::Mode;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MAX_BYTES: u64 = 64 << 10;
const STEP: u64 = 2 << 20;
const SLOT_BYTES: i64 = 1 << 24;
const REGION_BYTES: i64 = SLOT_BYTES << 30;

pub struct Budget {
    file: File,
    text: String,
}

impl Ledger {
    /// Whether a process is there to change the lease's size on demand.
    pub fn has_sizer(&self, id: &LeaseId) -> bool {
        socket::connect(&self.folder(id), SIZER).is_ok()
    }

    /// Only for a lease whose record this user wrote.
    pub fn budget(&self, id: &LeaseId) -> Result<Budget> {
        let path = self.own_folder(id)?.join(BUDGET);
        let read = || {
            let file = File::from(open(&path, UNTRUSTED | OFlag::O_RDWR, Mode::empty())?);
            let text =
                String::from_utf8_lossy(&files::read_limited(&file, MAX_BYTES)?).into_owned();
            io::Result::Ok(Budget { file, text })
        };
        read().context(format_args!("open {}", path.display()))
    }
}

impl Budget {
    pub fn has_key(&self, key: &str) -> bool {
        budget::key(&self.text) == Some(key)
    }

    /// `size_of` gives a GPU's present size and its ceiling.
    pub fn set(&self, size_of: impl Fn(&GpuUuid) -> (Bytes, Bytes)) -> Result<()> {
        let sizes = Vec::from_iter(budget::uuids(&self.text).iter().map(size_of));
        let written = self.file.write_all_at(budget::sizes(&sizes).as_bytes(), 0);
        written.context("write the share's budget")
    }

    /// What the lease's processes hold of the GPU, with any allocation that is under way.
    pub fn used(&self, uuid: &GpuUuid) -> Result<Bytes> {
        let Some((start, _)) = (0..)
            .map(|at| at * REGION_BYTES)
            .zip(budget::uuids(&self.text))
            .find(|(_, listed)| listed == uuid)
        else {
            return Ok(Bytes::ZERO);
        };
        let mut steps: u64 = 0;
        let mut unsearched = Vec::new();
        unsearched.push(start..start + REGION_BYTES);
        while let Some(range) = unsearched.pop() {
            if let Some(lock) = self.lock_in(&range).context("read the share's budget")? {
                steps = steps.saturating_add(lock.end.abs_diff(lock.start) - 1);
                unsearched.extend([range.start..lock.start, lock.start + SLOT_BYTES..range.end]);
            }
        }
        Ok(Bytes(steps.saturating_mul(STEP)))
    }

    /// The kernel answers with any one of them.
    fn lock_in(&self, range: &Range<i64>) -> io::Result<Option<Range<i64>>> {
        if range.is_empty() {
            return Ok(None);
        }
        let mut lock = libc::flock {
            #[expect(clippy::cast_possible_truncation, reason = "the constant is small")]
            l_type: libc::F_WRLCK as i16,
            l_whence: 0,
            l_start: range.start,
            l_len: range.end - range.start,
            l_pid: 0,
        };
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        if i32::from(lock.l_type) == libc::F_UNLCK {
            return Ok(None);
        }
        if lock.l_start % SLOT_BYTES != 0 || !(1..SLOT_BYTES).contains(&lock.l_len) {
            return Err(io::Error::other("another program has locked it"));
        }
        Ok(Some(lock.l_start..lock.l_start + lock.l_len))
    }
}
