//! Real Kubernetes.

mod pods;
#[cfg(feature = "cluster")]
mod scheduler;
