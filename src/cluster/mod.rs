//! Has the stock kube-scheduler put pods where there is room.
//!
//! The agent on each node publishes a report. The extender watches those and the pods, and answers the
//! scheduler with the same `placement::decide` that a start on the node uses. `fleet` is what it knows,
//! `schedule` is what it decides, and `extender` is how it talks to the scheduler and the API.

pub mod agent;
mod demand;
mod distance;
pub mod extender;
mod fit;
mod fleet;
mod load;
mod node;
pub mod node_report;
pub mod overview;
mod pods;
mod probes;
mod resource;
mod schedule;
pub mod simulation;
#[cfg(test)]
mod tests;
mod usual;
mod wire;
