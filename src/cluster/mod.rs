//! Has the stock kube-scheduler put pods where there is room.
//!
//! The agent on each node publishes a report. The extender watches those and the pods, and answers the
//! scheduler with the same `placement::decide` that a start on the node uses.

pub mod agent;
mod bind;
mod demand;
pub mod extender;
mod fleet;
mod node;
pub mod node_report;
pub mod overview;
mod state;
#[cfg(test)]
mod tests;
mod wake;
mod watch;
mod wire;
