//! Real Kubernetes.

#[cfg(feature = "cluster")]
mod admission;
#[cfg(feature = "cluster")]
mod chart;
mod manifests;
#[cfg(feature = "cluster")]
mod placement;
mod pods;
#[cfg(feature = "cluster")]
mod priority;
#[cfg(feature = "cluster")]
mod scheduler;
