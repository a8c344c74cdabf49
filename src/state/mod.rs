//! The one reader of the host: its GPUs, the ledger's records, and who uses what.

pub mod outsiders;
pub mod reader;
pub mod status;
pub mod usage;
pub mod workers;
