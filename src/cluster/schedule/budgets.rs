//! How many pods the PodDisruptionBudgets let go.

use crate::cluster::pods::PodFacts;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

#[derive(Default)]
pub struct Budgets(Vec<Budget>);

struct Budget {
    namespace: String,
    selector: Selector,
    allowed: usize,
}

/// What stands between a pod and its eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None,
    /// Only `allowed` of the pods under the budget at this position may go.
    Budget {
        position: usize,
        allowed: usize,
    },
    /// The API server evicts no pod that is under several budgets.
    Total,
}

impl Budgets {
    pub fn of<'a>(budgets: impl IntoIterator<Item = &'a PodDisruptionBudget>) -> Self {
        Self(budgets.into_iter().filter_map(Budget::of).collect())
    }

    /// `going` has the pods that have been chosen already, which the budgets do not show yet.
    pub(super) fn protection_of(&self, pod: &PodFacts, going: &[&PodFacts]) -> Protection {
        let budgets = self.0.iter().enumerate();
        let mut covering = budgets.filter(|(_, budget)| budget.covers(pod));
        let Some((position, budget)) = covering.next() else {
            return Protection::None;
        };
        if covering.next().is_some() {
            return Protection::Total;
        }
        let spent = going.iter().filter(|pod| budget.covers(pod)).count();
        Protection::Budget {
            position,
            allowed: budget.allowed.saturating_sub(spent),
        }
    }
}

impl Budget {
    /// `None` for a budget that covers no pod.
    fn of(budget: &PodDisruptionBudget) -> Option<Self> {
        let selector = budget.spec.as_ref()?.selector.clone()?;
        Some(Self {
            namespace: budget.namespace()?,
            selector: selector.try_into().ok()?,
            allowed: allowed_by(budget).unwrap_or(0),
        })
    }

    fn covers(&self, pod: &PodFacts) -> bool {
        self.namespace == pod.name.namespace && self.selector.matches(&pod.labels)
    }
}

/// `None` until the budget's controller has counted its pods.
fn allowed_by(budget: &PodDisruptionBudget) -> Option<usize> {
    let status = budget.status.as_ref()?;
    if status.observed_generation < budget.metadata.generation {
        return None;
    }
    status.disruptions_allowed.try_into().ok()
}
