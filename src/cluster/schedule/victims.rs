//! Finds the fewest pods whose end makes room on one node's GPUs.
//!
//! For a share of one GPU it finds the true least. For several GPUs it tries each as the first and adds
//! the cheapest others, which can miss the least, but never names a pod that could stay.

use super::budgets::Protection;
use crate::cluster::demand::Demand;
use crate::cluster::node::without;
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::placement::{Card, Claimant, Occupancy, fits};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// A pod of lower priority.
#[derive(Clone, Debug)]
pub struct Evictable {
    pub claimant: Claimant,
    pub protection: Protection,
}

/// Indices into the evictable pods.
type Victims = BTreeSet<usize>;

/// The pods to evict. `evictable` starts with those that should go soonest.
pub fn fewest(
    demand: &Demand,
    occupancy: &Occupancy,
    evictable: &[Evictable],
) -> Option<Vec<Claimant>> {
    let search = Search {
        request: &demand.request,
        evictable,
    };
    let mut victims = Victims::new();
    let mut trial = occupancy.clone();
    for _ in &demand.slots {
        let option = search.for_one_slot(&trial, &victims)?;
        victims = option.victims;
        trial = without(&trial, &search.claimants(&victims));
        let gpus = option
            .cards
            .iter()
            .map(|at| trial.cards[*at].gpu.uuid.clone());
        demand.claim(&gpus.collect::<Vec<_>>(), &mut trial);
    }

    // The real placement has the last word, and spares whoever it can.
    for victim in victims.clone().into_iter().rev() {
        victims.remove(&victim);
        if !demand.fits(&without(occupancy, &search.claimants(&victims))) {
            victims.insert(victim);
        }
    }
    let claimants = search.claimants(&victims);
    if !demand.fits(&without(occupancy, &claimants)) {
        return None;
    }
    Some(claimants)
}

/// Some cards, and the pods that must go before each can take one share.
#[derive(Clone)]
struct Clearing {
    cards: Vec<usize>,
    victims: Victims,
}

impl Clearing {
    fn and(&self, other: &Self) -> Self {
        Self {
            cards: [&self.cards[..], &other.cards].concat(),
            victims: &self.victims | &other.victims,
        }
    }

    /// Fewer victims are better, and then those that should go sooner.
    fn cost(&self) -> (usize, Vec<usize>) {
        let dearest_first = self.victims.iter().rev().copied();
        (self.victims.len(), dearest_first.collect())
    }
}

struct Search<'a> {
    request: &'a Request,
    evictable: &'a [Evictable],
}

impl Search<'_> {
    fn claimants(&self, victims: &Victims) -> Vec<Claimant> {
        let pods = victims.iter().map(|victim| &self.evictable[*victim]);
        pods.map(|pod| pod.claimant.clone()).collect()
    }

    fn is_within_budgets(&self, victims: &Victims) -> bool {
        let protections = victims
            .iter()
            .map(|victim| self.evictable[*victim].protection);
        protections.clone().all(|protection| match protection {
            Protection::None => true,
            Protection::Total => false,
            Protection::Budget { allowed, .. } => {
                let under_same = protections.clone().filter(|other| *other == protection);
                under_same.count() <= allowed
            }
        })
    }

    /// The result includes `earlier`, the victims of the pod's other slots.
    fn for_one_slot(&self, occupancy: &Occupancy, earlier: &Victims) -> Option<Clearing> {
        let singles: Vec<Clearing> = (0..occupancy.cards.len())
            .filter_map(|at| self.clear_card(occupancy, at, earlier))
            .collect();
        let options = singles
            .iter()
            .filter_map(|first| self.extend(first, &singles));
        options.min_by_key(Clearing::cost)
    }

    /// Adds the cheapest other cards to `first`, until there are as many as the request needs.
    fn extend(&self, first: &Clearing, singles: &[Clearing]) -> Option<Clearing> {
        let mut clearing = first.clone();
        while clearing.cards.len() < self.request.count {
            clearing = singles
                .iter()
                .filter(|single| !clearing.cards.contains(&single.cards[0]))
                .map(|single| clearing.and(single))
                .filter(|wider| self.is_within_budgets(&wider.victims))
                .min_by_key(Clearing::cost)?;
        }
        Some(clearing)
    }

    /// Taking the largest pods first gives the fewest. Each is then swapped for one that should go sooner.
    fn clear_card(&self, occupancy: &Occupancy, at: usize, earlier: &Victims) -> Option<Clearing> {
        let card = &occupancy.cards[at];
        let mut tenants = Vec::from_iter(0..self.evictable.len());
        tenants.retain(|pod| self.size_on(card, *pod) > Bytes::ZERO);
        let mut largest_first = tenants.clone();
        largest_first.sort_by_key(|pod| Reverse(self.size_on(card, *pod)));

        let mut victims = earlier.clone();
        let mut remaining = largest_first.into_iter();
        while !self.makes_room(occupancy, card, &victims) {
            let pod = remaining.next()?;
            victims.insert(pod);
            if !self.is_within_budgets(&victims) {
                victims.remove(&pod);
            }
        }
        for victim in (&victims - earlier).into_iter().rev() {
            victims.remove(&victim);
            let sooner = tenants.iter().copied().filter(|pod| *pod < victim);
            let mut spare = sooner.filter(|pod| !victims.contains(pod));
            let substitute = spare.find(|pod| {
                let swapped = &victims | &Victims::from([*pod]);
                self.is_within_budgets(&swapped) && self.makes_room(occupancy, card, &swapped)
            });
            victims.insert(substitute.unwrap_or(victim));
        }
        let cards = vec![at];
        Some(Clearing { cards, victims })
    }

    fn makes_room(&self, occupancy: &Occupancy, card: &Card, victims: &Victims) -> bool {
        let cleared = card.without(&self.claimants(victims));
        fits(self.request, &cleared, &occupancy.rules)
    }

    /// The room that a pod's end gives back on the card.
    fn size_on(&self, card: &Card, pod: usize) -> Bytes {
        let claimant = &self.evictable[pod].claimant;
        let own = card
            .claims
            .iter()
            .filter(|claim| claim.claimant == *claimant);
        own.map(|claim| claim.share.max(claim.used)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::schedule::tests::pod;
    use crate::model::rules::Rules;
    use crate::testing::{cards, request, seeded};
    use proptest::collection::vec;
    use proptest::prelude::*;

    const GPUS: usize = 4;

    /// A pod's share in tenths, and for each GPU whether it wants it.
    type Tenant = (u8, Vec<bool>);

    fn tenant(position: usize) -> Claimant {
        Claimant::Pod(position.to_string())
    }

    /// A node on which each tenant has those of its GPUs that have room.
    fn node(tenants: &[Tenant]) -> Occupancy {
        let mut cards = cards(&[10_000; GPUS]);
        for (position, (tenths, wanted)) in tenants.iter().enumerate() {
            let share = request(&format!("fraction={tenths}/10"));
            for (card, is_wanted) in cards.iter_mut().zip(wanted) {
                if *is_wanted && fits(&share, card, &Rules::default()) {
                    card.claim(&share, tenant(position));
                }
            }
        }
        Occupancy::of_cards(cards, Vec::new(), Rules::default())
    }

    fn least_by_trying_all(demand: &Demand, node: &Occupancy, pods: usize) -> Option<usize> {
        let subsets = (0..1 << pods).map(|bits: u32| {
            Vec::from_iter((0..pods).filter(|at| bits >> at & 1 == 1).map(tenant))
        });
        let enough = subsets.filter(|subset| demand.fits(&without(node, subset)));
        enough.map(|subset| subset.len()).min()
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn the_victims_make_room_and_none_could_stay_and_for_one_gpu_they_are_the_fewest(
            tenants in vec((1..=6u8, vec(any::<bool>(), GPUS)), 1..9),
            tenths in 1..=10u8,
            count in 1..=GPUS,
            unevictable in 0..2usize,
        ) {
            let asking = pod("p", &format!("fraction={tenths}/10 count={count}"));
            let demand = Demand::of(&asking).unwrap().unwrap();
            let node = node(&tenants);
            let pods = tenants.len() - unevictable;
            let evictable = Vec::from_iter((0..pods).map(|position| Evictable { claimant: tenant(position), protection: Protection::None }));

            let found = fewest(&demand, &node, &evictable);
            let least = least_by_trying_all(&demand, &node, pods);
            prop_assert_eq!(found.is_some(), least.is_some());
            if count == 1 {
                prop_assert_eq!(found.as_ref().map(Vec::len), least);
            }
            if let Some(victims) = found {
                prop_assert!(demand.fits(&without(&node, &victims)));
                for spared in 0..victims.len() {
                    let mut others = victims.clone();
                    others.remove(spared);
                    prop_assert!(!demand.fits(&without(&node, &others)));
                }
            }
        }
    }
}
