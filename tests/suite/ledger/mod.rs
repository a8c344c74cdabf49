//! The ledger: leases, the queue, and sharing it among users.

mod fairness;
mod host_faults;
mod job_lifetime;
mod leases;
mod marks;
mod owners;
mod queue;
mod stress;
mod together;
mod untrusted;
mod users;
mod waiters;
