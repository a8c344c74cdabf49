//! One node as the extender sees it: its report, with the pods that are bound to it.

use super::demand::{Choice, Demand};
use super::node_report::{NodeReport, Published};
use crate::error::Error;
use crate::host::clock;
use crate::model::gpu::Gpu;
use crate::model::request::Policy;
use crate::model::units::Bytes;
use crate::placement::{Claim, Names, Occupancy, Refusal};
use std::collections::BTreeMap;
use std::time::Instant;

/// The highest score that an extender may give.
const MAX_SCORE: u8 = 10;

/// A pod's shares. They are kept from its binding until it ends, whatever its containers do meanwhile.
#[derive(Clone, Debug)]
pub struct Booking {
    /// As `namespace/pod`.
    pub name: String,
    pub demand: Demand,
    pub choice: Choice,
    pub last_seen: Instant,
}

impl Booking {
    fn is_on(&self, gpu: &Gpu) -> bool {
        let mut uuids = gpu.uuids_of_its_memory();
        uuids.any(|uuid| self.choice.iter().any(|gpus| gpus.contains(uuid)))
    }
}

#[derive(Debug, Default)]
pub struct Node {
    published: Option<Published>,
    /// By the pod's UID.
    bookings: BTreeMap<String, Booking>,
    /// The report's occupancy, with each booked pod's leases replaced by its booking.
    occupancy: Occupancy,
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

    pub fn book(&mut self, uid: &str, booking: Booking) {
        self.bookings.insert(uid.to_owned(), booking);
        self.recount();
    }

    pub fn unbook(&mut self, uid: &str) {
        self.bookings.remove(uid);
        self.recount();
    }

    fn recount(&mut self) {
        let mut occupancy = self.report().map(NodeReport::occupancy).unwrap_or_default();
        for card in &mut occupancy.cards {
            // A booked pod's own lease would count it twice. What it uses above its share still counts.
            let replaced = card
                .claims
                .extract_if(.., |claim| self.is_booked(claim, &card.gpu));
            card.outside += replaced.map(|claim| claim.overrun()).sum();
        }
        for booking in self.bookings.values() {
            for gpus in &booking.choice {
                booking.demand.claim(gpus, &mut occupancy);
            }
        }
        self.occupancy = occupancy;
    }

    fn is_booked(&self, claim: &Claim, gpu: &Gpu) -> bool {
        self.booking_of(claim)
            .is_some_and(|booking| booking.is_on(gpu))
    }

    fn booking_of(&self, claim: &Claim) -> Option<&Booking> {
        let pod_uid = self.report()?.pods.get(claim.lease?)?.as_ref()?;
        self.bookings.get(pod_uid)
    }

    /// Why it takes no GPU pod at all.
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

    pub fn place(&self, demand: &Demand) -> Option<Choice> {
        demand.place(&self.occupancy).ok()
    }

    /// Rates the node by the room on the GPUs that the pod would get. `None` if the pod does not fit.
    pub fn score(&self, demand: &Demand) -> Option<u8> {
        let rules = &self.occupancy.rules;
        let chosen = self.place(demand)?.concat();
        let mut room = Bytes::ZERO;
        let mut capacity = Bytes::ZERO;
        for card in self
            .occupancy
            .cards
            .iter()
            .filter(|card| chosen.contains(&card.gpu.uuid))
        {
            room += card.room(rules);
            capacity += card.gpu.capacity;
        }
        let exact = room.over(capacity) * f64::from(MAX_SCORE);
        let emptiness = (1..=MAX_SCORE)
            .rfind(|score| exact >= f64::from(*score))
            .unwrap_or(0);
        match demand.request.policy.unwrap_or(rules.policy) {
            Policy::Spread => Some(emptiness),
            Policy::Pack => Some(MAX_SCORE - emptiness),
        }
    }

    /// Why the pod does not fit. It is one line, because the scheduler joins those of all nodes.
    pub fn refusal(&self, demand: &Demand) -> Error {
        if let Some(trouble) = self.trouble() {
            return trouble;
        }
        let Err(misfit) = demand.place(&self.occupancy) else {
            return Error::no_room("room has just appeared");
        };
        let refusal = Refusal {
            request: &demand.request,
            occupancy: &misfit.occupancy,
            // Only the first line is used, and it names no user or process.
            names: &Names::default(),
        };
        let mut line = refusal.error(&misfit.denial).first_line();
        let slots = demand.slots.len();
        if slots > 1 {
            line += &format!(" ({slots} containers each take a share: see tfgpu.containers)");
        }
        Error::no_room(line)
    }
}
