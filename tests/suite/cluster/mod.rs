//! Real Kubernetes.

#[cfg(feature = "cluster")]
mod admission;
#[cfg(feature = "cluster")]
mod chart;
mod manifests;
mod pods;
#[cfg(feature = "cluster")]
mod priority;
#[cfg(feature = "cluster")]
mod scheduler;
