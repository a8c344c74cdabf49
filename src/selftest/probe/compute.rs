//! The probes that run a kernel.

use super::Parent;
use super::cuda::{Cuda, Kernel};
use crate::error::{self, Error};
use crate::selftest::protocol::{Sight, WATCH_TIME};
use std::time::Instant;

/// Checks a kernel's result, and lists the GPUs that CUDA sees.
pub fn squares() -> Result<Sight, String> {
    const THREADS: u16 = 256;
    let cuda = Cuda::on_first_gpu()?;
    let kernel = cuda.load_kernel(include_str!("squares.ptx"), c"squares")?;
    for (number, square) in (0..).zip(cuda.run_kernel(kernel, THREADS)?) {
        if number * number != square {
            return Err(format!(
                "the kernel gave {square} as the square of {number}"
            ));
        }
    }
    cuda.gpus().map(Sight::Gpus)
}

/// The probe ends by itself, in case the self-test is killed.
pub fn spin(parent: &Parent) -> error::Result<()> {
    let (cuda, kernel) = match spin_once() {
        Ok(started) => started,
        Err(why) => return parent.answer::<()>(Err(why)),
    };
    parent.answer(Ok(()))?;
    let start = Instant::now();
    while start.elapsed() < WATCH_TIME * 2 {
        cuda.launch(kernel, 1, &mut []).map_err(Error::host)?;
    }
    Ok(())
}

fn spin_once() -> Result<(Cuda, Kernel), String> {
    let cuda = Cuda::on_first_gpu()?;
    let kernel = cuda.load_kernel(include_str!("spin.ptx"), c"spin")?;
    cuda.launch(kernel, 1, &mut [])?;
    Ok((cuda, kernel))
}
