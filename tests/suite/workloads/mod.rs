//! How a workload is kept to its share.

mod allocators;
mod by_hand;
mod config_proto;
pub mod hard_limit;
mod loader;
mod numbering;
mod search_paths;
