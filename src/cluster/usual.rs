//! The requests that usually arrive, learnt from recent pods, and the GPU room that they could not use.
//!
//! Room is stranded in two ways. It may be in pieces that the usual sizes do not fit, which is the measure
//! of Weng and others' Fragmentation Gradient Descent. Or the node may lack the CPUs that usually go with
//! it. All figures are in GPUs, so that half of any card is 0.5.

use super::demand::Demand;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::units::Bytes;
use crate::placement::{Card, Occupancy, fits};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

/// How many of the latest pods are learnt from.
const MOST_PODS: usize = 4096;
/// Every size costs time whenever a node is rated, so the rarest are left out.
const MOST_SIZES: usize = 48;
/// The pods' needs of CPUs are summed up in this many quantiles.
const APPETITES: usize = 8;

/// The GPU pods that have been seen lately.
#[derive(Default)]
pub struct Recent {
    pods: VecDeque<Seen>,
    /// How many of them `Usual` does not reflect yet.
    unlearnt: usize,
}

struct Seen {
    demand: Arc<Demand>,
    cpus: f64,
}

#[derive(Debug, Default)]
pub struct Usual {
    sizes: Vec<Size>,
    /// How many CPUs pods ask for with each GPU. Each figure stands for as many GPUs.
    appetites: Vec<f64>,
}

#[derive(Debug)]
struct Size {
    request: Request,
    /// Its part of all pods.
    weight: f64,
}

impl Recent {
    pub fn note(&mut self, demand: Arc<Demand>, cpus: f64) {
        self.pods.truncate(MOST_PODS - 1);
        self.pods.push_front(Seen { demand, cpus });
        self.unlearnt += 1;
    }

    /// Learning makes every node's ratings stale, so it waits until half of the pods are new.
    pub fn has_news(&self) -> bool {
        self.unlearnt > 0 && 2 * self.unlearnt >= self.pods.len()
    }

    /// A request for an amount of memory counts as its part of a GPU with this `capacity`.
    pub fn learn(&mut self, capacity: Bytes) -> Usual {
        self.unlearnt = 0;
        Usual {
            sizes: self.sizes(),
            appetites: self.appetites(capacity),
        }
    }

    fn sizes(&self) -> Vec<Size> {
        let mut counted: Vec<(Request, usize)> = Vec::new();
        for size in self.pods.iter().map(|pod| pod.demand.size()) {
            match counted.iter_mut().find(|(known, _)| *known == size) {
                Some((_, count)) => *count += 1,
                None => counted.push((size, 1)),
            }
        }
        counted.sort_by_key(|(_, count)| Reverse(*count));
        counted.truncate(MOST_SIZES);
        let total: usize = counted.iter().map(|(_, count)| count).sum();
        let sizes = counted.into_iter().map(|(request, count)| Size {
            request,
            weight: count as f64 / total as f64,
        });
        sizes.collect()
    }

    fn appetites(&self, capacity: Bytes) -> Vec<f64> {
        let gpus = |pod: &Seen| pod.demand.worth_on(capacity);
        let appetite = |pod: &Seen| pod.cpus / gpus(pod);
        let mut pods = Vec::from_iter(self.pods.iter().filter(|pod| gpus(pod) > 0.0));
        pods.sort_by(|a, b| appetite(a).total_cmp(&appetite(b)));
        let part = pods.iter().copied().map(gpus).sum::<f64>() / APPETITES as f64;

        let mut appetites = Vec::new();
        let mut passed = 0.0;
        for pod in pods {
            passed += gpus(pod);
            // Each quantile is the middle of its part.
            while passed >= (appetites.len() as f64 + 0.5) * part {
                appetites.push(appetite(pod));
            }
        }
        appetites
    }
}

impl Usual {
    /// How much of the node's room a usual request could not use, on average, whatever the CPUs.
    pub fn fragmented(&self, occupancy: &Occupancy) -> f64 {
        let rules = &occupancy.rules;
        let cards = occupancy.cards.iter();
        let mut open = Vec::from_iter(cards.map(|card| (card, room_of(card, rules))));
        open.retain(|(_, room)| *room > 0.0);
        let all: f64 = open.iter().map(|(_, room)| room).sum();

        let mut stranded = 0.0;
        for Size { request, weight } in &self.sizes {
            let mut usable_cards = 0;
            let mut usable_room = 0.0;
            for (_, room) in open.iter().filter(|(card, _)| fits(request, card, rules)) {
                usable_cards += 1;
                usable_room += room;
            }
            if usable_cards < request.count {
                usable_room = 0.0;
            }
            stranded += weight * (all - usable_room);
        }
        stranded
    }

    /// How much of `room` usual pods would leave over when they ran out of `cpus`, on average.
    pub fn short_of_cpus(&self, room: f64, cpus: f64) -> f64 {
        let hungry = self.appetites.iter().filter(|appetite| **appetite > 0.0);
        let left_over = hungry.map(|appetite| (room - cpus.max(0.0) / appetite).max(0.0));
        left_over.sum::<f64>() / APPETITES as f64
    }
}

/// The room on the GPUs that are open to pods.
pub fn room(occupancy: &Occupancy) -> f64 {
    let cards = occupancy.cards.iter();
    cards.map(|card| room_of(card, &occupancy.rules)).sum()
}

fn room_of(card: &Card, rules: &Rules) -> f64 {
    if card.cordon.is_some() || !card.gpu.is_healthy() || card.is_taken(rules) {
        return 0.0;
    }
    card.room(rules).over(card.gpu.capacity)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::schedule::tests::pod;
    use crate::placement::Claimant;
    use crate::testing::{cards, request};

    fn learnt(pods: &[(&str, f64)]) -> Usual {
        let mut recent = Recent::default();
        for (text, cpus) in pods {
            let demand = Demand::of(&pod("a", text)).unwrap().unwrap();
            recent.note(Arc::new(demand), *cpus);
        }
        recent.learn(Bytes::mib(10_000))
    }

    /// Two GPUs, of which these many tenths are promised.
    fn node(tenths: [u32; 2]) -> Occupancy {
        let mut cards = cards(&[10_000; 2]);
        for (card, tenths) in cards
            .iter_mut()
            .zip(tenths)
            .filter(|(_, tenths)| *tenths > 0)
        {
            card.claim(
                &request(&format!("fraction={tenths}/10")),
                Claimant::Unnamed,
            );
        }
        Occupancy::of_cards(cards, Vec::new(), Rules::default())
    }

    #[test]
    fn room_is_stranded_for_the_sizes_that_do_not_fit_in_it() {
        let usual = learnt(&[("fraction=0.3", 0.0), ("count=1", 0.0)]);
        for (promised, expected) in [([0, 0], 0.0), ([5, 0], 0.25), ([8, 0], 0.2), ([5, 3], 0.6)] {
            let stranded = usual.fragmented(&node(promised));
            assert!(
                (stranded - expected).abs() < 1e-9,
                "{promised:?}: {stranded}"
            );
        }
        assert_eq!(learnt(&[("count=2", 0.0)]).fragmented(&node([5, 0])), 1.5);
        assert_eq!(learnt(&[("model=T4", 0.0)]).fragmented(&node([0, 0])), 2.0);
    }

    #[test]
    fn room_is_stranded_for_the_pods_whose_cpus_would_run_out_first() {
        // Half of the GPUs come with 4 CPUs each, and half with 16.
        let usual = learnt(&[
            ("count=1", 4.0),
            ("memory=5000M", 8.0),
            ("fraction=0.5", 8.0),
        ]);
        for (cpus, expected) in [
            (32.0, 0.0),
            (16.0, 0.5),
            (4.0, 1.375),
            (0.0, 2.0),
            (-1.0, 2.0),
        ] {
            assert_eq!(usual.short_of_cpus(2.0, cpus), expected, "{cpus}");
        }
        assert_eq!(learnt(&[("count=1", 0.0)]).short_of_cpus(2.0, 0.0), 0.0);
    }

    #[test]
    fn a_size_that_no_longer_comes_is_forgotten() {
        let mut pods = vec![("count=1", 0.0); MOST_PODS];
        pods.extend(vec![("fraction=0.3", 0.0); MOST_PODS]);
        assert_eq!(learnt(&pods).fragmented(&node([5, 0])), 0.0);
    }
}
