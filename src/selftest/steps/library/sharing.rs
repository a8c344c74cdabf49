//! Two processes have one budget, and when one is killed, the other gets its room.

use super::kinds::check_real_use;
use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::selftest::bench::Bench;
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::BLOCK;

pub fn check(bench: &Bench) -> Result<Outcome> {
    let lease = bench.lease()?;
    let mut first = bench.start(&lease, "hold", &[])?;
    first.answer::<()>()?;
    let mut second = bench.start(&lease, "fill-twice", &[])?;
    let beside: Bytes = second.answer()?;
    check_real_use(bench, &lease, BLOCK + beside)?;

    // Dropping the probe kills it.
    drop(first);
    second.resume();
    let gained: Bytes = second.answer()?;
    if gained < BLOCK {
        return Err(Error::host(format!(
            "a process that held {BLOCK} was killed, but the other gained only {gained}"
        )));
    }
    Ok(Outcome::Passed(format!(
        "a second process got {beside} beside the first, and {gained} more once that was killed"
    )))
}
