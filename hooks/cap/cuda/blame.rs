//! Explains a refusal by the driver itself. The share had room, so someone else has taken that memory.

use crate::types::{Error, Result};
use crate::{driver, meter};
use alloc::string::String;
use cap::system::{File, tell};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `src/monitor/outsiders.rs` writes it.
const FILE_NAME: &str = "blame";
const MAX_FILE_BYTES: usize = 4096;

/// Frameworks retry a refusal many times, so each of the two messages is given once.
static HAS_NAMED: AtomicBool = AtomicBool::new(false);
static HAS_HINTED: AtomicBool = AtomicBool::new(false);

pub fn after_call(outcome: Result) -> Result {
    if outcome == Err(Error::OUT_OF_MEMORY) && !HAS_NAMED.load(Relaxed) {
        explain();
    }
    outcome
}

fn explain() {
    const START: &str = "out of GPU memory, although the share has room";
    if let Some(who) = monitors_word() {
        HAS_NAMED.store(true, Relaxed);
        return tell(format_args!("{START}, because {who}"));
    }
    // A whole GPU is the program's own to fill.
    let is_share = meter::size_of_share(0).is_ok_and(|size| !size.is_whole());
    if is_share && !HAS_HINTED.swap(true, Relaxed) {
        tell(format_args!(
            "{START}: tfgpu status shows who has filled the GPU"
        ));
    }
}

fn monitors_word() -> Option<String> {
    let (_, content) = File::open(&driver::PATH.sibling(FILE_NAME).ok()?, MAX_FILE_BYTES).ok()?;
    String::from_utf8(content)
        .ok()
        .filter(|text| !text.is_empty())
}
