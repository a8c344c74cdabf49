//! The exit codes that the docs promise.

/// There is no room, on the GPUs or in the user's quota.
pub const NO_ROOM: i32 = 3;
