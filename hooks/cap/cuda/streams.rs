//! What the wrappers ask about a stream.

use crate::driver;
use crate::types::{Handle, Result, Stream, ask};

/// Work in such a stream becomes a node of a graph. Ask this first, because other questions can spoil a capture.
pub fn is_capturing(stream: Stream) -> bool {
    const NONE: u32 = 0;
    ask(|status| driver::cuStreamIsCapturing(stream, status)).is_ok_and(|status| status != NONE)
}

pub fn context_of(stream: Stream) -> Result<Handle> {
    // Some drivers refuse the first question for a green context's stream.
    ask(|context| driver::cuStreamGetCtx(stream, context)).or_else(|refusal| {
        match ask(|green| driver::cuStreamGetGreenCtx(stream, green)) {
            Ok(0) | Err(_) => Err(refusal),
            Ok(green) => ask(|context| driver::cuCtxFromGreenCtx(context, green)),
        }
    })
}

/// Does `work` with this context as the thread's.
pub fn within<T>(context: Handle, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if ask(driver::cuCtxGetCurrent) == Ok(context) {
        return work();
    }
    driver::cuCtxPushCurrent_v2(context)?;
    let outcome = work();
    ask(driver::cuCtxPopCurrent_v2)?;
    outcome
}
