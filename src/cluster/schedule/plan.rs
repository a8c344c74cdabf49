//! How room is made for a pod on one node, and how far that has got.

use crate::cluster::pods::PodFacts;

pub struct Plan {
    pub node: String,
    pub step: Step,
}

pub enum Step {
    /// These pods are to be evicted.
    Chosen(Vec<PodFacts>),
    /// Their evictions are being sent.
    Evicting(Vec<PodFacts>),
    /// Everyone in the way is shutting down.
    Waiting,
    /// As `Waiting`, but the node is no longer offered. The scheduler gets one chance to preempt for
    /// CPUs there.
    InDoubt,
}

impl Plan {
    /// The pods that have been chosen, and are not shutting down yet.
    pub fn victims(&self) -> &[PodFacts] {
        match &self.step {
            Step::Chosen(victims) | Step::Evicting(victims) => victims,
            Step::Waiting | Step::InDoubt => &[],
        }
    }

    /// Whether the plan can be dropped at no cost, because nobody has been evicted for it.
    pub fn is_unstarted(&self) -> bool {
        matches!(self.step, Step::Chosen(_))
    }
}
