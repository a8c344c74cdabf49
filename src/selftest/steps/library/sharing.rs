//! Two processes have one budget, and when one is killed, the other gets its room.

use super::kinds::{self, check_real_use, fill};
use crate::commands::selftest::bench::Bench;
use crate::commands::selftest::cuda::{Cuda, Kind};
use crate::commands::selftest::findings::Outcome;
use crate::commands::selftest::probe::{BLOCK, answer, wait};
use crate::error::{self, Error};
use crate::model::units::Bytes;

pub fn check(bench: &Bench) -> error::Result<Outcome> {
    let lease = bench.lease()?;
    let mut first = bench.start(&lease, "hold", &[])?;
    first.answer::<()>()?;
    let mut second = bench.start(&lease, "fill-twice", &[])?;
    let beside: Bytes = second.answer()?;
    check_real_use(bench, &lease, BLOCK + beside)?;

    // This kills it.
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

pub fn probe() -> error::Result<()> {
    let cuda = match Cuda::on_first_gpu() {
        Ok(cuda) => cuda,
        Err(why) => return answer::<Bytes>(Err(why)),
    };
    answer(take_the_rest(&cuda))?;
    wait();
    answer(take_the_rest(&cuda))
}

fn take_the_rest(cuda: &Cuda) -> Result<Bytes, String> {
    Ok(kinds::total_of(&fill(cuda, Kind::Plain)?))
}
