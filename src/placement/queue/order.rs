//! The order of the queue. It depends only on the host's state, so every reader finds the same one.
//!
//! Each user has a line of their own jobs. The next job comes from the line of the user who would hold
//! least once the jobs before it had started. For example, if Ann holds one GPU and Bob none, and both
//! wait with halves, the order is Bob, Bob, and then Ann and Bob by turns.

use crate::model::lease::{Lease, State};
use crate::model::request::Request;
use crate::model::rules::Order;
use crate::model::snapshot::Liveness;
use crate::model::state::HostState;
use crate::placement::Card;
use crate::placement::choose::choose;
use crate::placement::quota::worth;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Debug)]
pub struct Waiter<'a> {
    /// Its position among the snapshot's living records.
    pub position: usize,
    pub lease: &'a Lease,
    pub request: Request,
    /// Whether it could take its turn. A suspended or frozen waiter could not.
    pub is_present: bool,
    /// The GPUs' worth that it wants. `None` if it would not fit even with every lease ended.
    pub wanted: Option<f64>,
    /// Whether it goes first however much its user holds, having waited long or been promoted by root.
    pub has_priority: bool,
}

/// Under different orders, a waiter of release 0.1.0 and one of ours could each wait for the other.
pub fn in_force(state: &HostState) -> Order {
    if state.snapshot.has_old_waiter() {
        return Order::Fifo;
    }
    state.queue.order
}

/// The waiters, first in line first. With a `newcomer`, it lists only those that go before a new
/// request from that user. `drained` are the cards as they will be once every lease has ended.
pub fn waiters<'a>(
    state: &'a HostState,
    drained: &[Card],
    newcomer: Option<u32>,
) -> Vec<Waiter<'a>> {
    let mut others = oldest_first(state, drained);
    if state.snapshot.has_old_waiter() {
        return others;
    }
    let mut queue = Vec::new();
    for id in &state.promoted {
        if let Some(at) = others.iter().position(|waiter| waiter.lease.id == *id) {
            queue.push(Waiter {
                has_priority: true,
                ..others.remove(at)
            });
        }
    }
    let mut lines = Line::of_each_user(state, others, newcomer);
    loop {
        let order = state.queue.order;
        let first = lines
            .iter_mut()
            .min_by(|a, b| a.rank(order).cmp(&b.rank(order)));
        // A line that is left in though it is empty is the newcomer's, and its turn has come.
        let Some(waiter) = first.and_then(Line::pop) else {
            return queue;
        };
        queue.push(waiter);
        lines.retain(|line| !line.jobs.is_empty() || Some(line.uid) == newcomer);
    }
}

fn oldest_first<'a>(state: &'a HostState, drained: &[Card]) -> Vec<Waiter<'a>> {
    let mut waiters = Vec::new();
    for (position, entry) in state.snapshot.living.iter().enumerate() {
        if entry.lease.state != State::Waiting {
            continue;
        }
        let request = Request::from_record(&entry.lease.request);
        let chosen = choose(&request, drained, &[], &state.rules);
        waiters.push(Waiter {
            position,
            lease: &entry.lease,
            is_present: entry.liveness != Liveness::Stopped,
            wanted: chosen.map(|chosen| worth(&request, &chosen, drained)),
            request,
            has_priority: false,
        });
    }
    waiters
}

/// The least goes first. Variants, and then fields, are compared in the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Overdue { arrival: u64 },
    Ordinary { holding: Millionths, arrival: u64 },
}

/// Of a GPU. Holdings are whole numbers, so that equal ones tie however they were added up.
type Millionths = u64;

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
fn millionths(worth: f64) -> Millionths {
    (worth * 1e6).round() as u64
}

/// One user's waiters.
struct Line<'a> {
    uid: u32,
    jobs: VecDeque<Waiter<'a>>,
    /// When each of them joined, earliest first. A promoted job takes the earliest of these places.
    arrivals: VecDeque<u64>,
    /// The worth of the user's leases, and of the jobs that have already been taken from this line.
    holding: f64,
    is_overdue: bool,
}

impl<'a> Line<'a> {
    fn of_each_user(
        state: &'a HostState,
        waiters: Vec<Waiter<'a>>,
        newcomer: Option<u32>,
    ) -> Vec<Self> {
        let mut by_user: BTreeMap<u32, Vec<Waiter>> = BTreeMap::new();
        by_user.extend(newcomer.map(|uid| (uid, Vec::new())));
        for waiter in waiters {
            by_user.entry(waiter.lease.uid).or_default().push(waiter);
        }
        by_user
            .into_iter()
            .map(|(uid, jobs)| Self::new(state, uid, jobs))
            .collect()
    }

    /// `jobs` come oldest first.
    fn new(state: &'a HostState, uid: u32, mut jobs: Vec<Waiter<'a>>) -> Self {
        let living = state.snapshot.living.iter().map(|entry| &entry.lease);
        let leases: Vec<&Lease> = living
            .filter(|lease| lease.uid == uid && lease.state != State::Waiting)
            .collect();
        let arrivals = jobs.iter().map(|job| job.lease.since).collect();
        let oldest = jobs.iter().find(|job| job.could_start());
        let is_overdue = oldest.is_some_and(|job| has_waited_long(job.lease, &leases, state));
        jobs.sort_by_key(|job| Reverse(job.lease.promoted));
        Self {
            uid,
            jobs: jobs.into(),
            arrivals,
            holding: leases.iter().map(|lease| lease.worth()).sum(),
            is_overdue,
        }
    }

    fn rank(&self, order: Order) -> Rank {
        let arrival = self.arrivals.front().copied().unwrap_or(u64::MAX);
        let holding = match order {
            Order::Fair if self.is_overdue => return Rank::Overdue { arrival },
            Order::Fair => millionths(self.holding),
            Order::Fifo => 0,
        };
        Rank::Ordinary { holding, arrival }
    }

    fn pop(&mut self) -> Option<Waiter<'a>> {
        let mut waiter = self.jobs.pop_front()?;
        self.arrivals.pop_front();
        if waiter.could_start() {
            self.holding += waiter.wanted.unwrap_or(0.0);
            waiter.has_priority = self.is_overdue;
            self.is_overdue = false;
        }
        Some(waiter)
    }
}

/// The wait counts from the start of the user's job before it, or else all of a long sweep would go first.
fn has_waited_long(job: &Lease, users_leases: &[&Lease], state: &HostState) -> bool {
    let earlier = users_leases.iter().filter(|lease| lease.since < job.since);
    let last_start = earlier.map(|lease| lease.created).max().unwrap_or(0);
    let waited = state.now.saturating_sub(last_start.max(job.created));
    waited >= state.queue.priority_after.as_secs()
}

impl Waiter<'_> {
    fn could_start(&self) -> bool {
        self.is_present && self.wanted.is_some()
    }
}
