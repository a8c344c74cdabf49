//! The probes that load NVIDIA's CUDA runtime.

use super::cuda::Runtime;
use super::memory::{PIECE, own_share};
use crate::model::units::Bytes;
use crate::selftest::protocol::{FoundRuntime, ThroughRuntime};
use std::path::{Path, PathBuf};

/// Finds the first of these runtimes that suits the driver.
pub fn find(names: &[PathBuf]) -> Result<FoundRuntime, String> {
    let mut found = FoundRuntime::default();
    for name in names {
        let why = match load_if_suitable(name) {
            Ok(Some(runtime)) => {
                found.file = Some(runtime.file()?);
                break;
            }
            Ok(None) => "is newer than the driver",
            Err(_) if name.exists() => "cannot be loaded as a CUDA runtime",
            Err(_) => continue,
        };
        found.passed_over.push(format!("{} {why}", name.display()));
    }
    Ok(found)
}

fn load_if_suitable(name: &Path) -> Result<Option<Runtime>, String> {
    let runtime = Runtime::load(name.as_os_str())?;
    if runtime.is_newer_than_driver()? {
        return Ok(None);
    }
    Ok(Some(runtime))
}

pub fn fill(file: &Path) -> Result<ThroughRuntime, String> {
    let runtime = Runtime::load(file.as_os_str())?;
    let share = own_share()?;
    let memory = runtime.memory()?;
    let mut reached = Bytes::ZERO;
    while reached <= share && runtime.try_allocate(PIECE)? {
        reached += PIECE;
    }
    Ok(ThroughRuntime {
        device_size: runtime.device_size()?,
        total: memory.total,
        room: memory.free,
        reached,
    })
}
