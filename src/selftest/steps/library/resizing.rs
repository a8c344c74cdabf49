//! A share grows as a program allocates, keeps what is in use, and holds the next program once it has shrunk.

use super::kinds::check_real_use_within;
use crate::allocate::resize::{Wish, resize};
use crate::error::{Error, Kind, Result};
use crate::model::request::Share;
use crate::model::units::Bytes;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::BLOCK;
use crate::selftest::runner::Running;

pub fn check(bench: &Bench) -> Result<Outcome> {
    let floor = bench.config().context_reserve.least() + BLOCK;
    let lease = bench.growing_lease(floor)?;
    let (filler, reached, grown) = fill(bench, &lease)?;
    if reached < floor {
        return Err(Error::host(format!(
            "only {reached} could be allocated, because the share did not grow from {floor}"
        )));
    }

    let smaller = Some(Share::Memory(floor + BLOCK));
    let shrink = || {
        resize(
            bench.config(),
            &lease.record().id,
            &Wish::ByHand {
                floor: smaller,
                ceiling: smaller,
            },
        )
    };
    match shrink() {
        Ok(_) => return Err(Error::host("the share shrank below what was in use")),
        Err(error) if error.kind != Kind::NoRoom => return Err(error),
        Err(_) => {}
    }
    // Dropping the probe kills it.
    drop(filler);
    shrink()?;
    let (_filler, _, shrunk) = fill(bench, &lease)?;
    Ok(Outcome::Passed(format!(
        "a share grew from {floor} to {grown} on demand, and then held at {shrunk}"
    )))
}

/// Returns a probe that holds all that it could get, with how much that is, and the size of the share.
fn fill(bench: &Bench, lease: &TestLease) -> Result<(Running, Bytes, Bytes)> {
    let mut filler = bench.start(lease, "fill-twice", &[])?;
    let reached: Bytes = filler.answer()?;
    let record = bench.allocator.reader.ledger.own(&lease.record().id);
    let gpus = record.iter().flat_map(|record| &record.gpus);
    let size = gpus.map(|gpu| gpu.share).sum();
    check_real_use_within(size, bench, lease, reached)?;
    Ok((filler, reached, size))
}
