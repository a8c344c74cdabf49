//! Among sets of cards that fit, finds the best connected.

use crate::model::gpu::Link;

const UNKNOWN: u32 = 7;
/// Every set is tried up to this many cards: at most 12,870 sets.
const EXHAUSTIVE_UP_TO: usize = 16;

/// Lower is better: the worst link, then all links together, then the policy's ranking.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost(u32, u32, usize);

struct Distances(Vec<Vec<u32>>);

impl Distances {
    /// The cost of `set` with `next` added.
    fn extend(&self, set: &[usize], cost: Cost, next: usize) -> Cost {
        let links = set.iter().map(|member| self.0[*member][next]);
        links.fold(Cost(cost.0, cost.1, cost.2 + next), |sum, link| {
            Cost(sum.0.max(link), sum.1 + link, sum.2)
        })
    }

    fn search(
        &self,
        set: &mut Vec<usize>,
        cost: Cost,
        count: usize,
        best: &mut (Cost, Vec<usize>),
    ) {
        // Costs only grow, so a part that is no better than the best cannot lead to a better whole.
        if cost >= best.0 {
            return;
        }
        if set.len() == count {
            *best = (cost, set.clone());
            return;
        }
        for next in set.last().map_or(0, |last| last + 1)..=self.0.len() - (count - set.len()) {
            let extended = self.extend(set, cost, next);
            set.push(next);
            self.search(set, extended, count, best);
            set.pop();
        }
    }

    /// Starts at `seed` and keeps adding the nearest card.
    fn grow(&self, seed: usize, count: usize) -> (Cost, Vec<usize>) {
        let (mut cost, mut set) = (Cost(0, 0, seed), vec![seed]);
        while set.len() < count {
            let others = (0..self.0.len()).filter(|next| !set.contains(next));
            let Some((lowest, next)) = others
                .map(|next| (self.extend(&set, cost, next), next))
                .min()
            else {
                break;
            };
            cost = lowest;
            set.push(next);
        }
        (cost, set)
    }
}

/// Picks `count` positions in `ranked`, which holds at least that many GPU indices, best first.
pub(super) fn closest(ranked: &[u32], count: usize, links: &[Link]) -> Vec<usize> {
    if count < 2 || links.is_empty() {
        return (0..count).collect();
    }
    let mut distances = Distances(vec![vec![UNKNOWN; ranked.len()]; ranked.len()]);
    for link in links {
        if let [Some(a), Some(b)] = link
            .indices
            .map(|index| ranked.iter().position(|other| *other == index))
        {
            distances.0[a][b] = link.distance.into();
            distances.0[b][a] = link.distance.into();
        }
    }
    let seeds = 0..ranked.len().min(EXHAUSTIVE_UP_TO);
    let mut best = seeds
        .map(|seed| distances.grow(seed, count))
        .min()
        .unwrap_or_default();
    if ranked.len() <= EXHAUSTIVE_UP_TO {
        distances.search(&mut Vec::new(), Cost::default(), count, &mut best);
    }
    best.1
}
