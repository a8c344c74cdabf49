//! The ledger: leases, the queue, and sharing it among users.

mod leases;
mod queue;
mod stress;
mod untrusted;
mod users;
