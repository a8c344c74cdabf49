//! A process or a container that computes on a GPU with no lease.

use super::lease::Lease;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outsider {
    /// The lease that it would have had, with its use as its shares. History, the rules and `stop` then
    /// need no second kind of work. It is in no ledger.
    pub lease: Lease,
    /// Its processes that are on a GPU.
    pub pids: Vec<u32>,
    /// Whether it is in a login session, and tfgpu itself has left it with the real driver.
    pub was_let_through: bool,
}

impl Outsider {
    pub fn is_same_work(&self, other: &Self) -> bool {
        match &self.lease.container {
            Some(_) => self.lease.container == other.lease.container,
            None => self.lease.process() == other.lease.process(),
        }
    }
}
