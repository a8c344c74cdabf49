//! One node as the extender sees it: its report, with the pods that are bound to it.

use super::demand::{Choice, Demand};
use super::distance::Distance;
use super::fit::Fit;
use super::node_report::{NodeReport, Published};
use super::pods::PodFacts;
use super::usual::{self, Usual};
use crate::error::Error;
use crate::host::clock;
use crate::model::gpu::Gpu;
use crate::model::units::Bytes;
use crate::placement::{Card, Claim, Claimant, Occupancy};
use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many kinds of pod are recognised when they come again.
pub const MOST_KINDS: usize = 256;
/// The memory of a pod that has ended is back within this time. Any that lingers longer has leaked.
const RELEASE_TIME: Duration = Duration::from_secs(30);

/// A pod's shares. They are kept from its binding until it ends, whatever its containers do meanwhile.
#[derive(Clone, Debug)]
pub struct Booking {
    pub pod: PodFacts,
    pub demand: Arc<Demand>,
    pub choice: Choice,
    pub progress: Progress,
    pub last_seen: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// The scheduler has been given this node alone, and has not asked for the binding yet.
    SetAside,
    Binding,
    /// The API has shown the pod as bound.
    Confirmed,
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
    /// The room of `occupancy`, in GPUs.
    room: f64,
    /// Pods come in few kinds, and few nodes change between two pods. So answers are kept until a change.
    answers: RefCell<Vec<(Arc<Demand>, Box<Answers>)>>,
}

/// What has been worked out for one kind of pod so far.
#[derive(Debug, Default)]
struct Answers {
    fit: OnceCell<Option<Fit>>,
    distance: OnceCell<Option<Distance>>,
    refusal: OnceCell<Error>,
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

    pub fn room(&self) -> f64 {
        self.room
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
        // A pod that never had the node leaves no memory behind.
        if self
            .bookings
            .remove(uid)
            .is_some_and(|booking| booking.progress != Progress::SetAside)
        {
            self.ended.insert(uid.to_owned(), Instant::now());
        }
        self.recount();
    }

    /// Takes news of a pod, and keeps its shares as they are. Returns false if it has no confirmed booking.
    pub fn refresh(&mut self, pod: &PodFacts) -> bool {
        match self.bookings.get_mut(&pod.uid) {
            Some(booking) if booking.progress == Progress::Confirmed => {
                // The watch may still bring an event from before the pod's eviction.
                let gone_by = pod.gone_by.or(booking.pod.gone_by);
                booking.pod = PodFacts {
                    gone_by,
                    ..pod.clone()
                };
                booking.last_seen = Instant::now();
                self.forget_answers();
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
            self.forget_answers();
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
        self.forget_answers();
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
        self.room = usual::room(&occupancy);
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

    /// `forget_answers` must follow a change of `usual`.
    pub fn fit(&self, demand: &Arc<Demand>, usual: &Usual) -> Option<Fit> {
        let answers = self.answers_for(demand);
        *answers
            .fit
            .get_or_init(|| Fit::of(demand, &self.occupancy, usual))
    }

    pub fn distance(&self, demand: &Arc<Demand>) -> Option<Distance> {
        *self.answers_for(demand).distance.get_or_init(|| {
            let jobs = self.leaving(|pod| !pod.is_service);
            Distance::of(demand, &self.occupancy, &jobs)
        })
    }

    pub fn refusal(&self, demand: &Arc<Demand>) -> Error {
        let answers = self.answers_for(demand);
        answers
            .refusal
            .get_or_init(|| demand.refusal(&self.occupancy))
            .clone()
    }

    /// Pods of one kind should share one `Arc`.
    fn answers_for(&self, demand: &Arc<Demand>) -> RefMut<'_, Answers> {
        RefMut::map(self.answers.borrow_mut(), |all| {
            let known = all.iter().position(|(kind, _)| Arc::ptr_eq(kind, demand));
            let at = known.unwrap_or_else(|| {
                all.truncate(MOST_KINDS - 1);
                all.push((demand.clone(), Box::default()));
                all.len() - 1
            });
            &mut *all[at].1
        })
    }

    pub fn forget_answers(&mut self) {
        self.answers.get_mut().clear();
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
