//! One node as the extender sees it: its report, with the pods that are bound to it.

use super::demand::{Choice, Demand};
use super::node_report::{NodeReport, Published};
use super::pods::PodFacts;
use crate::error::Error;
use crate::host::clock;
use crate::model::gpu::Gpu;
use crate::model::units::Bytes;
use crate::placement::{Card, Claim, Claimant, Occupancy};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many kinds of pod a node remembers its score for.
const MOST_SCORES: usize = 32;
/// The memory of a pod that has ended is back within this time. Any that lingers longer has leaked.
const RELEASE_TIME: Duration = Duration::from_secs(30);

/// A pod's shares. They are kept from its binding until it ends, whatever its containers do meanwhile.
#[derive(Clone, Debug)]
pub struct Booking {
    pub pod: PodFacts,
    pub demand: Arc<Demand>,
    pub choice: Choice,
    /// Whether the API has shown the pod as bound.
    pub is_confirmed: bool,
    pub last_seen: Instant,
}

impl Booking {
    pub fn claimant(&self) -> Claimant {
        Claimant::Pod(self.pod.uid.clone())
    }

    /// The sum of the pod's shares of one GPU.
    pub fn share_of(&self, gpu: &Gpu) -> Bytes {
        let slots = self.choice.iter();
        let on_gpu = slots.filter(|gpus| gpu.uuids_of_its_memory().any(|uuid| gpus.contains(uuid)));
        on_gpu
            .map(|_| self.demand.request.share.on(gpu.capacity))
            .sum()
    }
}

#[derive(Debug, Default)]
pub struct Node {
    published: Option<Published>,
    /// By the pod's UID.
    bookings: BTreeMap<String, Booking>,
    /// When each pod that has lately ended did so, by its UID.
    ended: HashMap<String, Instant>,
    /// The report's occupancy with the bookings.
    occupancy: Occupancy,
    /// Pods come in few kinds, and few nodes change between two pods. So scores are kept until a change.
    scores: RefCell<VecDeque<(Arc<Demand>, Option<u8>)>>,
}

impl Node {
    pub fn report(&self) -> Option<&NodeReport> {
        Some(&self.published.as_ref()?.report)
    }

    pub fn bookings(&self) -> &BTreeMap<String, Booking> {
        &self.bookings
    }

    pub fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    pub fn publish(&mut self, published: Option<Published>) {
        self.published = published;
        self.recount();
    }

    pub fn book(&mut self, booking: Booking) {
        self.bookings.insert(booking.pod.uid.clone(), booking);
        self.recount();
    }

    pub fn unbook(&mut self, uid: &str) {
        self.bookings.remove(uid);
        self.ended.insert(uid.to_owned(), Instant::now());
        self.recount();
    }

    /// Takes news of a pod, and keeps its shares as they are. Returns false if it has no confirmed booking.
    pub fn refresh(&mut self, pod: &PodFacts) -> bool {
        match self.bookings.get_mut(&pod.uid) {
            Some(booking) if booking.is_confirmed => {
                // The watch may still bring an event from before the pod's eviction.
                let gone_by = pod.gone_by.or(booking.pod.gone_by);
                booking.pod = PodFacts {
                    gone_by,
                    ..pod.clone()
                };
                booking.last_seen = Instant::now();
                true
            }
            _ => false,
        }
    }

    pub fn mark_leaving(&mut self, uid: &str) {
        if let Some(booking) = self.bookings.get_mut(uid) {
            booking
                .pod
                .gone_by
                .get_or_insert(clock::unix_seconds().cast_signed());
        }
    }

    /// The pods that are shutting down or have ended, and those that `also` picks.
    pub fn leaving(&self, also: impl Fn(&PodFacts) -> bool) -> Vec<Claimant> {
        let mut uids = Vec::from_iter(self.ended.keys());
        uids.retain(|uid| !self.bookings.contains_key(*uid));
        for (uid, booking) in &self.bookings {
            if booking.pod.is_leaving() || also(&booking.pod) {
                uids.push(uid);
            }
        }
        uids.into_iter().cloned().map(Claimant::Pod).collect()
    }

    fn recount(&mut self) {
        self.scores.get_mut().clear();
        self.ended.retain(|_, at| at.elapsed() < RELEASE_TIME);
        let mut occupancy = self.report().map(NodeReport::occupancy).unwrap_or_default();
        for card in &mut occupancy.cards {
            for booking in self.bookings.values() {
                top_up(card, booking);
            }
            if self.ended.is_empty() {
                card.lingering = Bytes::ZERO;
            }
        }
        self.occupancy = occupancy;
    }

    /// Why the node takes no GPU pod at all.
    pub fn trouble(&self) -> Option<Error> {
        let Some(published) = &self.published else {
            return Some(Error::host("no tfgpu-agent reports on the node"));
        };
        if clock::unix_seconds().cast_signed() >= published.stale_at {
            return Some(
                Error::host("the node's report is stale").with_remedy("check its tfgpu-agent"),
            );
        }
        published.report.error.as_ref().map(Error::host)
    }

    /// Why the node cannot serve this pod, however much room it has.
    pub fn obstacle(&self, demand: &Demand) -> Option<Error> {
        if let Some(trouble) = self.trouble() {
            return Some(trouble);
        }
        if demand.has_runtime_class || self.report()?.is_default_runtime {
            return None;
        }
        Some(
            Error::request("the pod would run without its GPU, because it names no RuntimeClass")
                .with_remedy("add runtimeClassName: tfgpu to its spec"),
        )
    }

    /// As `Demand::score`. Pods of one kind should share one `Arc`.
    pub fn score(&self, demand: &Arc<Demand>) -> Option<u8> {
        let mut scores = self.scores.borrow_mut();
        if let Some((_, score)) = scores.iter().find(|(kind, _)| Arc::ptr_eq(kind, demand)) {
            return *score;
        }
        let score = demand.score(&self.occupancy);
        scores.truncate(MOST_SCORES - 1);
        scores.push_front((demand.clone(), score));
        score
    }
}

/// Adds the part of a booking that the pod's leases do not claim already. So a pod counts once, and never
/// for less than its containers really hold.
fn top_up(card: &mut Card, booking: &Booking) {
    let claimant = booking.claimant();
    let own = card
        .claims
        .iter()
        .filter(|claim| claim.claimant == claimant);
    let leased: Bytes = own.map(|claim| claim.share).sum();
    let booked = booking.share_of(&card.gpu);
    if booked > leased {
        card.claims.push(Claim {
            claimant,
            share: booked - leased,
            used: Bytes::ZERO,
            whole: booking.demand.request.is_whole(),
        });
    }
}

/// The node's GPUs once these pods have gone.
pub fn without(occupancy: &Occupancy, pods: &[Claimant]) -> Occupancy {
    occupancy.with_each_card(|card| card.without(pods))
}
