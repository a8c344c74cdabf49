//! The two promises to those who use the released version: what they wrote against it keeps
//! working, and what it stored still opens.

mod interface;
mod shared_ledger;
mod workloads;

use crate::support::engines::Podman;
use crate::support::*;

/// Podman, which finds the hook only through the files that `tfgpu install` writes.
fn wired_podman(host: &Host) -> Podman {
    let mut podman = Podman::new(4, "runc");
    podman.flags.clear();
    host.tfgpu("install podman").ok();
    podman
}
