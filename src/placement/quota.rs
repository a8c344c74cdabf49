//! The arithmetic of quotas, which are counted in GPUs' worth.

use super::Card;
use crate::model::request::Request;

/// How many GPUs the request amounts to on the chosen cards. Those that are reserved for it do not count.
pub fn worth(request: &Request, chosen: &[usize], cards: &[Card]) -> f64 {
    chosen
        .iter()
        .filter(|at| !cards[**at].is_reserved_for(request))
        .map(|at| cards[*at].gpu.capacity)
        .fold(0.0, |sum, capacity| {
            sum + request.share.on(capacity).over(capacity)
        })
}

/// Whether `worth` is within `quota`, allowing for the rounding of its sum.
pub fn is_within(quota: Option<f64>, worth: f64) -> bool {
    quota.is_none_or(|quota| worth <= quota + 1e-9)
}

/// What costs no quota is allowed even to a user who is over theirs.
pub fn allows(quota: Option<f64>, held: f64, wanted: f64) -> bool {
    wanted <= 0.0 || is_within(quota, held + wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cards, request};

    #[test]
    fn a_size_is_worth_more_on_a_smaller_gpu() {
        let cards = cards(&[4000, 8000]);
        assert_eq!(
            worth(&request("memory=2000M count=2"), &[0, 1], &cards),
            0.75
        );
        assert_eq!(worth(&request("count=1"), &[1], &cards), 1.0);
    }

    #[test]
    fn a_sum_that_is_over_only_by_rounding_is_within_the_quota() {
        assert!(is_within(Some(0.3), 0.1 + 0.2));
        assert!(!is_within(Some(0.3), 0.301));
        assert!(is_within(None, 1000.0));
    }
}
