//! Asks the process outside the workload that grows its share. `src/allocate/resize/sizer.rs` answers.

use crate::socket;
use crate::system::{self, Result};
use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

/// Its socket is beside the budget file.
pub const FILE_NAME: &str = "sizer";
/// The answer needs no call to the driver.
const PATIENCE_FOR_REACH: Duration = Duration::from_secs(1);

/// In seconds. Frameworks retry a refusal many times, and must not wait for a frozen sizer each time.
static SILENT_UNTIL: AtomicU64 = AtomicU64::new(0);

/// For one GPU of the lease.
pub struct Sizer {
    pub path: CString,
    pub key: String,
    pub uuid: String,
    pub patience: Duration,
}

impl Sizer {
    /// Has the share grown to at least this size, or says why it cannot be.
    pub fn grow(&self, bytes: u64) -> Result<()> {
        let Self { key, uuid, .. } = self;
        let answer = self.ask(&format!("grow {key} {uuid} {bytes}\n"), self.patience)?;
        if answer != "ok" {
            return Err(answer);
        }
        Ok(())
    }

    /// How large the share could become now.
    pub fn reach(&self) -> Option<u64> {
        let answer = socket::ask(
            &self.path,
            &format!("reach {}\n", self.uuid),
            PATIENCE_FOR_REACH,
        );
        answer.unwrap_or_default()?.parse().ok()
    }

    fn ask(&self, question: &str, patience: Duration) -> Result<String> {
        if system::now().as_secs() >= SILENT_UNTIL.load(Relaxed) {
            if let Some(answer) =
                socket::ask(&self.path, question, patience).map_err(cannot_be_reached)?
            {
                return Ok(answer);
            }
            SILENT_UNTIL.store((system::now() + patience).as_secs(), Relaxed);
        }
        Err("its tfgpu-sizer process does not answer".into())
    }
}

fn cannot_be_reached(cause: impl core::fmt::Display) -> String {
    format!(
        "its tfgpu-sizer process cannot be reached ({cause}), and only the monitor or tfgpu change starts another"
    )
}
