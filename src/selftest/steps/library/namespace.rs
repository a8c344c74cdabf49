//! The share holds in a PID namespace, where older drivers cannot say what a process uses.

use super::kinds::check_reach;
use crate::error::Result;
use crate::model::units::Bytes;
use crate::selftest::bench::Bench;
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::InNamespace;

pub fn check(bench: &Bench) -> Result<Outcome> {
    let lease = bench.lease()?;
    match bench
        .start(&lease, "namespace", &[bench.gpu.uuid.0.as_ref()])?
        .answer()?
    {
        InNamespace::Filled {
            room,
            reached,
            measured,
        } => judge(room, reached, measured),
        InNamespace::NoNamespace(why) => Ok(Outcome::Skipped(format!(
            "no PID namespace is allowed ({why}): run this as root"
        ))),
    }
}

fn judge(room: Bytes, reached: Bytes, measured: Option<Bytes>) -> Result<Outcome> {
    check_reach(reached, room)?;
    let context = match measured.filter(|measured| *measured >= reached) {
        Some(measured) => format!(
            "NVML measures its context there at {}MiB",
            (measured - reached).whole_mib()
        ),
        None => "NVML cannot measure it there, so modules and stacks are not charged".into(),
    };
    Ok(Outcome::Passed(format!(
        "the share holds a process in a PID namespace, and {context}"
    )))
}
