//! What the wrapper knows about runc and crun.

pub mod args;
pub mod locate;
