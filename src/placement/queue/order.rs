//! The order of the queue. It depends only on the host's state, so every reader finds the same one.
//!
//! Each user has a line of their own jobs. The next job comes from the line of the user who would hold
//! least once the jobs before it had started, and among equals from the one who has waited longest for a
//! turn. For example, if Ann holds one GPU and Bob none, and both wait with halves, the order is Bob, Bob,
//! and then Ann and Bob by turns.

use super::backfill;
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::model::rules::Order;
use crate::model::snapshot::Liveness;
use crate::model::state::HostState;
use crate::placement::Card;
use crate::placement::choose::choose;
use crate::placement::quota::worth;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::rc::Rc;
use std::time::Duration;

/// A record gets a turn for each job that it stands for, up to this many, which bounds every start's work.
pub const MOST_TURNS: usize = 64;

#[derive(Clone, Debug)]
pub struct Waiter<'a> {
    pub lease: &'a Lease,
    pub request: Rc<Request>,
    /// Whether it is one of the record's later jobs.
    pub is_copy: bool,
    /// When it joined the queue, in microseconds after boot.
    arrival: u64,
    /// Whether it could take its turn. A suspended or frozen waiter could not.
    pub is_present: bool,
    /// The GPUs' worth that it wants. `None` if it would not fit even with every lease ended.
    pub wanted: Option<f64>,
    /// Whether it goes first however much its user holds, having waited long, been promoted by root, or
    /// been passed by a short job.
    pub has_priority: bool,
}

/// The waiters, first in line first. With a `newcomer`, it lists only those that go before a new
/// request from that user. `drained` are the cards as they will be once every lease has ended.
pub fn waiters<'a>(
    state: &'a HostState,
    drained: &[Card],
    newcomer: Option<u32>,
) -> Vec<Waiter<'a>> {
    let mut others = oldest_first(state, drained);
    let mut queue = Vec::new();
    for id in state.promoted.iter().chain(backfill::passed_waiters(state)) {
        if let Some(at) = others.iter().position(|waiter| waiter.lease.id == *id) {
            queue.push(Waiter {
                has_priority: true,
                ..others.remove(at)
            });
        }
    }
    let mut lines = Line::of_each_user(state, others, newcomer);
    let order = state.queue.order;
    let mut turn = state.now;
    loop {
        turn += 1;
        let first = lines
            .iter_mut()
            .min_by(|a, b| a.rank(order).cmp(&b.rank(order)));
        // A line that is left in though it is empty is the newcomer's, and its turn has come.
        let Some(waiter) = first.and_then(|line| line.pop(turn)) else {
            return queue;
        };
        queue.push(waiter);
        lines.retain(|line| !line.jobs.is_empty() || Some(line.uid) == newcomer);
    }
}

fn oldest_first<'a>(state: &'a HostState, drained: &[Card]) -> Vec<Waiter<'a>> {
    let mut waiters = Vec::new();
    for (place, entry) in (0..).zip(state.snapshot.waiters()) {
        let lease = &entry.lease;
        let request = Request::of_waiter(lease);
        let chosen = choose(&request, drained, &[], &state.rules);
        let first = Waiter {
            lease,
            is_copy: false,
            // All the jobs from before the boot have waited since 0, and this keeps them in order.
            arrival: lease.since.max(place),
            is_present: entry.liveness != Liveness::Stopped,
            wanted: chosen.map(|chosen| worth(&request, &chosen, drained)),
            request: Rc::new(request),
            has_priority: false,
        };
        let copy = Waiter {
            is_copy: true,
            ..first.clone()
        };
        let turns = lease.submitted.as_ref().map_or(1, |jobs| jobs.may_start);
        waiters.push(first);
        waiters.extend(iter::repeat_n(copy, turns.clamp(1, MOST_TURNS) - 1));
    }
    waiters
}

/// The least goes first. Variants, and then fields, are compared in the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Overdue { since: u64 },
    Ordinary { holding: Millionths, since: u64 },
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
    /// When the user's oldest job joined, or when they last had a turn if that is later.
    waiting_since: u64,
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
        let own = state.holdings().filter(|lease| lease.uid == uid);
        let arrivals = jobs.iter().map(|job| job.arrival).collect();
        let oldest = jobs.iter().find(|job| job.could_start());
        let arrival = oldest.map_or(state.now, |job| job.arrival);
        let last_turn = jobs.iter().filter_map(|job| job.lease.last_turn).max();
        let waiting_since = arrival.max(last_turn.unwrap_or(0));
        let waited = Duration::from_micros(state.now.saturating_sub(waiting_since));
        jobs.sort_by_key(|job| Reverse(job.lease.promoted));
        Self {
            uid,
            jobs: jobs.into(),
            arrivals,
            holding: own.map(|lease| state.worth_of(lease)).sum(),
            waiting_since,
            is_overdue: waited >= state.queue.priority_after,
        }
    }

    fn rank(&self, order: Order) -> Rank {
        let since = self.waiting_since;
        match order {
            Order::Fair if self.is_overdue => Rank::Overdue { since },
            Order::Fair => Rank::Ordinary {
                holding: millionths(self.holding),
                since,
            },
            Order::Fifo => Rank::Ordinary {
                holding: 0,
                since: self.arrivals.front().copied().unwrap_or(u64::MAX),
            },
        }
    }

    /// Takes the next job, as if it started at the time `turn`.
    fn pop(&mut self, turn: u64) -> Option<Waiter<'a>> {
        let mut waiter = self.jobs.pop_front()?;
        self.arrivals.pop_front();
        if waiter.could_start() {
            waiter.has_priority = self.is_overdue;
            self.holding += waiter.wanted.unwrap_or(0.0);
            self.waiting_since = turn;
            self.is_overdue = false;
        }
        Some(waiter)
    }
}

impl Waiter<'_> {
    pub fn could_start(&self) -> bool {
        self.is_present && self.wanted.is_some()
    }
}
