//! The text of a lease's budget file, which `hooks/cap/common/terms.rs` reads.

use super::FrameworkLimits;
use super::limits::GpuLimit;
use crate::model::gpu::GpuUuid;
use crate::model::lease::LimitKind;
use crate::model::time::millis;
use crate::model::units::Bytes;
use std::time::Duration;

/// The size of a whole GPU's share, which the library only counts.
pub const UNLIMITED: Bytes = Bytes(u64::MAX);

/// What the file says beside the shares.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Whether a program that gets past the library is stopped.
    pub required: bool,
    /// Shows the lease's sizer that a request comes from the lease's own processes.
    pub key: String,
    /// How long those wait for the share to grow.
    pub patience: Duration,
}

pub(super) fn text(terms: &Terms, limits: &FrameworkLimits, measurable: bool) -> String {
    let Terms {
        required,
        key,
        patience,
    } = terms;
    let mut text = sizes(&Vec::from_iter(limits.gpus.iter().map(
        |gpu| match limits.limit {
            LimitKind::Whole => (UNLIMITED, UNLIMITED),
            _ => (gpu.floor, gpu.share),
        },
    )));
    text += &format!(
        "required {required}\nmeasurable {measurable}\nkey {key}\npatience {}\n",
        millis(*patience)
    );
    for gpu in &limits.gpus {
        text += &format!("gpu {} {}\n", gpu.uuid, context_bytes(gpu));
    }
    let elsewhere = limits.gpus.iter().map(context_bytes).min().unwrap_or(0);
    text + &format!("elsewhere {elsewhere}\nend\n")
}

/// The start of the file, from each share's present size and ceiling. It always has the same length, so that it
/// can be rewritten in place. The last line is for all the GPUs outside the lease.
pub fn sizes(shares: &[(Bytes, Bytes)]) -> String {
    let line = |(present, ceiling): (Bytes, Bytes)| {
        let sum = present.0.wrapping_add(ceiling.0);
        format!("size {:020} {:020} {sum:020}\n", present.0, ceiling.0)
    };
    let least = shares
        .iter()
        .map(|(present, _)| *present)
        .min()
        .unwrap_or_default();
    shares
        .iter()
        .copied()
        .chain([(least, least)])
        .map(line)
        .collect()
}

/// The file's GPUs, in the order of their sizes and their locks.
pub fn uuids(text: &str) -> Vec<GpuUuid> {
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("gpu ")?.split(' ').next());
    lines.map(|uuid| GpuUuid(uuid.into())).collect()
}

pub fn key(text: &str) -> Option<&str> {
    text.lines().find_map(|line| line.strip_prefix("key "))
}

/// A framework may take all that is usable. So until NVML has measured a context, it is charged only three
/// quarters of its reserve, and the rest is for what cuBLAS and its like allocate themselves.
fn context_bytes(gpu: &GpuLimit) -> u64 {
    let reserve = gpu.share - gpu.usable;
    reserve.0.min(gpu.floor.0) / 4 * 3
}
