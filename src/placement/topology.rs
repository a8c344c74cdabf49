//! Among the sets of GPUs that fit, finds the best connected one.

use crate::model::gpu::Link;

/// Further than any distance that the driver reports.
const UNKNOWN_DISTANCE: u32 = 7;
/// Up to this many GPUs every set is tried, which is at most 12,870 sets.
const EXHAUSTIVE_UP_TO: usize = 16;

/// Lower is better, and an earlier field counts before a later one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    worst_link: u32,
    all_links: u32,
    /// The sum of the members' ranks under the policy.
    ranks: usize,
}

/// Some GPUs, each named by its rank.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Set {
    cost: Cost,
    members: Vec<usize>,
}

/// The distance between each two GPUs, by rank.
struct Distances(Vec<Vec<u32>>);

/// Picks `count` positions in `ranked`, which has at least that many GPU indices, best first.
pub fn closest(ranked: &[u32], count: usize, links: &[Link]) -> Vec<usize> {
    if count < 2 || links.is_empty() {
        return (0..count).collect();
    }
    let distances = Distances::new(ranked, links);
    let seeds = 0..ranked.len().min(EXHAUSTIVE_UP_TO);
    let grown = seeds.map(|seed| distances.grow(seed, count));
    let mut best = grown.min().unwrap_or_default();
    if ranked.len() <= EXHAUSTIVE_UP_TO {
        distances.search(&Set::default(), count, &mut best);
    }
    best.members
}

impl Distances {
    fn new(ranked: &[u32], links: &[Link]) -> Self {
        let mut table = vec![vec![UNKNOWN_DISTANCE; ranked.len()]; ranked.len()];
        for link in links {
            let ranks = link
                .indices
                .map(|index| ranked.iter().position(|other| *other == index));
            if let [Some(a), Some(b)] = ranks {
                table[a][b] = link.distance.into();
                table[b][a] = link.distance.into();
            }
        }
        Self(table)
    }

    fn cost_with(&self, set: &Set, next: usize) -> Cost {
        let mut cost = set.cost;
        cost.ranks += next;
        for member in &set.members {
            let distance = self.0[*member][next];
            cost.worst_link = cost.worst_link.max(distance);
            cost.all_links += distance;
        }
        cost
    }

    fn with(&self, set: &Set, next: usize) -> Set {
        Set {
            cost: self.cost_with(set, next),
            members: [&set.members[..], &[next]].concat(),
        }
    }

    /// Starts at `seed`, and keeps adding the nearest GPU.
    fn grow(&self, seed: usize, count: usize) -> Set {
        let mut set = self.with(&Set::default(), seed);
        while set.members.len() < count {
            let others = (0..self.0.len()).filter(|next| !set.members.contains(next));
            let Some(nearest) = others.min_by_key(|next| self.cost_with(&set, *next)) else {
                break;
            };
            set = self.with(&set, nearest);
        }
        set
    }

    /// Tries every way to complete `set`, and keeps any result that beats `best`.
    fn search(&self, set: &Set, count: usize, best: &mut Set) {
        // A cost only grows as a set does, so this set cannot lead to a better one.
        if set.cost >= best.cost {
            return;
        }
        let missing = count - set.members.len();
        if missing == 0 {
            *best = set.clone();
            return;
        }
        let first = set.members.last().map_or(0, |last| last + 1);
        for next in first..=self.0.len() - missing {
            self.search(&self.with(set, next), count, best);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(indices: [u32; 2], distance: u8) -> Link {
        Link { indices, distance }
    }

    #[test]
    fn a_closer_pair_beats_the_ranking_and_the_ranking_breaks_ties() {
        let ranked = [30, 20, 10, 0];
        for (links, expected) in [
            (vec![], [0, 1]),
            (vec![link([30, 20], 5), link([10, 0], 0)], [2, 3]),
            (vec![link([20, 10], 0), link([10, 0], 0)], [1, 2]),
            (vec![link([0, 99], 0), link([0, 30], 6)], [0, 3]),
        ] {
            assert_eq!(closest(&ranked, 2, &links), expected, "{links:?}");
        }
    }
}
