//! The exit codes that the docs promise.

pub const DONE: i32 = 0;
/// The driver, the ledger or the config file is at fault, or a check has failed.
pub const HOST_FAULT: i32 = 1;
/// The request or the command line is invalid.
pub const INVALID: i32 = 2;
/// There is no room, on the GPUs or in the user's quota.
pub const NO_ROOM: i32 = 3;
/// The command that `tfgpu run` was given is not a program.
pub const CANNOT_RUN: i32 = 126;
/// The command that `tfgpu run` was given does not exist.
pub const NOT_FOUND: i32 = 127;
