//! Properties of the queue, on a simulated host where jobs come and go at random.

use super::*;
use crate::model::lease::{GpuShare, LimitKind, State};
use crate::model::request::Request;
use crate::placement::Patience;
use proptest::prelude::*;

const GPUS: usize = 4;
const USERS: u32 = 3;
const REQUESTS: [&str; 5] = ["memory=1G", "fraction=0.25", HALF, "count=1", "count=3"];
const LONGEST_RUN: u64 = 5;
const PRIORITY_AFTER: u64 = 10;

/// A host on which waiters start when `turns` says so, each by its own decision, a second at a time.
struct Simulation {
    state: HostState,
    /// When each running lease ends.
    ends: Vec<(LeaseId, u64)>,
    /// By when it joined, the second at which each job started, and its user.
    starts: std::collections::BTreeMap<u64, (u64, u32)>,
    last_number: u64,
    second: u64,
}

impl Simulation {
    /// Ann has a notebook on GPU 0 that never ends, so she always holds more than an idle user.
    fn new(order: Order) -> Self {
        let mut state = host_with(GPUS, vec![of(ANN, bound(1, 0, CAPACITY))]);
        state.queue.order = order;
        state.queue.priority_after = Duration::from_secs(PRIORITY_AFTER);
        Self {
            state,
            ends: Vec::new(),
            starts: Default::default(),
            last_number: 1,
            second: 0,
        }
    }

    /// Returns when it joined.
    fn submit(&mut self, uid: u32, text: &str) -> u64 {
        self.last_number += 1;
        let mut entry = of(uid, waiting(self.last_number, text));
        self.state.now += 1;
        entry.lease.since = self.state.now;
        let since = entry.lease.since;
        self.state.snapshot.living.push(entry);
        since
    }

    /// `luck` picks how long each job that starts will run.
    fn step(&mut self, mut luck: u64) {
        self.second += 1;
        self.state.now += SECOND;
        let now = self.second;
        for (id, _) in self.ends.extract_if(.., |(_, end)| *end <= now) {
            self.state
                .snapshot
                .living
                .retain(|entry| entry.lease.id != id);
        }
        while let Some(waiter) = self.first_ready() {
            luck = luck.rotate_left(7);
            self.ends
                .push((waiter.id.clone(), now + 1 + luck % LONGEST_RUN));
            self.start(&waiter);
        }
    }

    fn first_ready(&self) -> Option<Lease> {
        let turns = turns(&self.state);
        let first = turns.iter().find(|turn| turn.outlook == Outlook::Ready)?;
        Some(first.lease.clone())
    }

    fn start(&mut self, waiter: &Lease) {
        let request = Request::of_waiter(waiter);
        let admission = Admission {
            patience: Patience::InQueue,
            ..Admission::new(&request)
        };
        let occupancy = Occupancy::after_queue(&self.state, &Standing::Queued(waiter.clone()));
        let Decision::Grant(placement) = decide(&occupancy, &admission) else {
            panic!("a waiter that was woken has no room");
        };
        self.state.now += 1;
        if let Some(next) = successor(&self.state, waiter).cloned() {
            self.record(&next.id).last_turn = Some(self.state.now);
        }
        let passed = placement.passed_waiters();
        let lease = self.record(&waiter.id);
        lease.passed.extend(passed);
        lease.state = State::Bound;
        lease.limit = if request.is_whole() {
            LimitKind::Whole
        } else {
            LimitKind::Advisory
        };
        lease
            .gpus
            .extend(placement.gpus.iter().map(|granted| GpuShare {
                range: None,
                past: None,
                uuid: granted.gpu.uuid.clone(),
                share: granted.share,
                capacity: granted.gpu.capacity,
            }));
        self.starts.insert(waiter.since, (self.second, waiter.uid));
    }

    fn record(&mut self, id: &LeaseId) -> &mut Lease {
        let mut living = self.state.snapshot.living.iter_mut();
        &mut living.find(|entry| entry.lease.id == *id).unwrap().lease
    }

    fn most_promised(&self) -> Bytes {
        let cards = Occupancy::before_queue(&self.state, None).cards;
        cards.iter().map(Card::promised).max().unwrap()
    }
}

/// One second: the jobs that are submitted in it, as user and request, and its luck.
type Second = (Vec<(u32, &'static str)>, u64);

fn seconds(length: usize) -> impl Strategy<Value = Vec<Second>> {
    let job = (1..=USERS, prop::sample::select(&REQUESTS[..]));
    prop::collection::vec((prop::collection::vec(job, 0..3), any::<u64>()), 1..length)
}

fn orders() -> impl Strategy<Value = Order> {
    prop::sample::select(&[Order::Fair, Order::Fifo][..])
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_gpu_is_overbooked_and_every_job_starts_in_its_users_order(order in orders(), seconds in seconds(25)) {
        let mut host = Simulation::new(order);
        for (jobs, luck) in &seconds {
            for (uid, text) in jobs {
                host.submit(*uid, text);
            }
            host.step(*luck);
            prop_assert!(host.most_promised() <= Bytes::mib(CAPACITY));
        }
        // Each job takes at most its own run's time from those behind it.
        for (_, luck) in seconds.iter().cycle().take((host.last_number * LONGEST_RUN).try_into().unwrap()) {
            host.step(*luck);
            prop_assert!(host.most_promised() <= Bytes::mib(CAPACITY));
        }
        prop_assert_eq!(host.state.snapshot.waiters().count(), 0);
        for user in 1..=USERS {
            let own = host.starts.values().filter(|(_, uid)| *uid == user);
            prop_assert!(own.map(|(start, _)| start).is_sorted(), "{:?}", host.starts);
        }
    }

    #[test]
    fn a_sweep_has_at_most_one_more_turn_before_another_users_job(
        sweep in prop::sample::select(&["count=1", "count=2", "count=3"][..]),
        priority_after in 1..20u64,
        seconds in seconds(10),
    ) {
        const CARL: u32 = 3;
        let mut host = Simulation::new(Order::Fair);
        host.state.queue.priority_after = Duration::from_secs(priority_after);
        let sweep = Vec::from_iter((0..40).map(|_| host.submit(BOB, sweep)));
        for (_, luck) in &seconds {
            host.step(*luck);
        }
        let started_before = host.starts.len();
        let late = host.submit(CARL, "count=1");
        for (_, luck) in seconds.iter().cycle().take((2 * LONGEST_RUN).try_into().unwrap()) {
            host.step(*luck);
        }
        let (start, _) = host.starts[&late];
        let passed = sweep[started_before..].iter().filter(|job| host.starts.get(job).is_some_and(|(other, _)| *other < start));
        prop_assert!(passed.count() <= 1);
    }

    /// Every job lasts at most `LONGEST_RUN`, so each can promise that. Only the notebook is long.
    #[test]
    fn a_stream_of_short_jobs_runs_but_delays_a_waiter_by_at_most_one_of_them(
        order in orders(),
        notebook_ends in 3..30u64,
        seconds in seconds(20),
    ) {
        const DORA: u32 = 4;
        let mut host = Simulation::new(order);
        host.state.has_monitor = true;
        host.state.queue.backfill = Duration::from_secs(LONGEST_RUN);
        host.ends.push((LeaseId::from_number(1), notebook_ends));
        let large = host.submit(DORA, "count=4");
        for (jobs, luck) in seconds.iter().cycle().take((notebook_ends + LONGEST_RUN).try_into().unwrap()) {
            host.submit(BOB, &format!("memory=1G time={LONGEST_RUN}s grace=0"));
            for (uid, text) in jobs {
                host.submit(*uid, &format!("{text} time={LONGEST_RUN}s grace=0"));
            }
            host.step(*luck);
            prop_assert!(host.most_promised() <= Bytes::mib(CAPACITY));
        }
        prop_assert!(host.starts.values().any(|(start, _)| *start < notebook_ends));
        prop_assert!(host.starts.contains_key(&large));
    }

    #[test]
    fn a_large_job_starts_in_time_whatever_others_submit(order in orders(), seconds in seconds(40)) {
        let mut host = Simulation::new(order);
        host.submit(BOB, "memory=1G");
        host.step(seconds[0].1);
        let large = host.submit(ANN, "count=3");
        for (jobs, luck) in seconds.iter().cycle().take((PRIORITY_AFTER + LONGEST_RUN).try_into().unwrap()) {
            host.submit(BOB, "memory=1G");
            for (uid, text) in jobs {
                host.submit(*uid, text);
            }
            host.step(*luck);
        }
        prop_assert!(host.starts.contains_key(&large));
    }
}
