use super::*;
use crate::model::lease::{GpuShare, LeaseId, LimitKind, State};
use crate::model::request::Request;
use crate::model::snapshot::{Entry, Liveness, Resting};
use crate::model::units::Bytes;
use crate::placement::{Admission, Decision, Patience, decide};
use crate::testing::{bound, host, request, seeded, waiting};
use proptest::prelude::*;
use std::time::Duration;

const ANN: u32 = 1;
const BOB: u32 = 2;
const HALF: &str = "fraction=0.5";
const SECOND: u64 = 1_000_000;
const CAPACITY: u64 = 8000;

fn of(uid: u32, mut entry: Entry) -> Entry {
    entry.lease.uid = uid;
    entry
}

fn host_with(gpus: usize, living: Vec<Entry>) -> HostState {
    let mut state = host(&vec![CAPACITY; gpus]);
    state.snapshot.living = living;
    state.now = SECOND;
    state
}

/// The waiters' numbers, first in line first.
fn order(state: &HostState) -> Vec<u64> {
    turns(state).iter().map(|turn| turn.lease.since).collect()
}

fn outlooks(state: &HostState) -> Vec<Outlook> {
    turns(state).iter().map(|turn| turn.outlook).collect()
}

fn fits(state: &HostState, standing: &Standing, text: &str) -> bool {
    let request = request(text);
    let decision = decide(&Occupancy::new(state, standing), &Admission::new(&request));
    matches!(decision, Decision::Grant(_))
}

/// Ann holds the one GPU, and waits with 2, 3 and 4. Bob waits with 5, 6 and 7.
fn ann_and_bob() -> HostState {
    let mut living = vec![of(ANN, bound(1, 0, CAPACITY))];
    living.extend([2, 3, 4].map(|number| of(ANN, waiting(number, HALF))));
    living.extend([5, 6, 7].map(|number| of(BOB, waiting(number, HALF))));
    host_with(1, living)
}

type Change = fn(&mut HostState);

#[test]
fn each_rule_gives_its_order() {
    const HOURS: u64 = 7200 * SECOND;
    let cases: [(&str, Change, [u64; 6]); 8] = [
        ("who holds least goes first", |_| {}, [5, 6, 2, 7, 3, 4]),
        (
            "fifo",
            |state| state.queue.order = Order::Fifo,
            [2, 3, 4, 5, 6, 7],
        ),
        (
            "a waiter of release 0.1.0 forces fifo",
            |state| state.snapshot.living[6].lease.locked = false,
            [2, 3, 4, 5, 6, 7],
        ),
        (
            "a long wait moves only each user's first job",
            |state| state.now = HOURS,
            [2, 5, 6, 7, 3, 4],
        ),
        (
            "the wait counts from the user's last turn",
            |state| {
                state.now = HOURS;
                state.snapshot.living[2].lease.last_turn = Some(HOURS);
            },
            [5, 6, 2, 7, 3, 4],
        ),
        (
            "an owner's promotion passes only the owner's jobs",
            |state| state.snapshot.living[3].lease.promoted = Some(8),
            [5, 6, 4, 7, 2, 3],
        ),
        (
            "the same in fifo",
            |state| {
                state.queue.order = Order::Fifo;
                state.snapshot.living[6].lease.promoted = Some(8);
            },
            [2, 3, 4, 7, 5, 6],
        ),
        (
            "root's promotion passes all",
            |state| state.promoted = vec![LeaseId::from_number(4)],
            [4, 5, 6, 2, 7, 3],
        ),
    ];
    for (rule, change, expected) in cases {
        let mut state = ann_and_bob();
        change(&mut state);
        assert_eq!(order(&state), expected, "{rule}");
    }
}

#[test]
fn a_direct_request_takes_its_turn_as_its_users_newest_waiter_would() {
    let state = host_with(
        1,
        vec![of(ANN, bound(1, 0, 6000)), of(ANN, waiting(2, HALF))],
    );
    assert!(fits(&state, &Standing::Direct { uid: BOB }, "memory=1G"));
    assert!(!fits(&state, &Standing::Direct { uid: ANN }, "memory=1G"));
    assert!(!fits(&state, &Standing::Last, "memory=1G"));
}

#[test]
fn a_waiter_keeps_only_cards_that_it_could_use() {
    let mut state = host(&[80_000, 80_000, 16_000]);
    state.snapshot.living = vec![bound(1, 0, 1000), waiting(2, "model=80000 count=2")];
    assert!(fits(&state, &Standing::Last, "memory=1G"));
    assert!(!fits(&state, &Standing::Last, "memory=1G count=2"));
}

#[test]
fn a_waiter_that_fits_takes_only_its_share() {
    let state = host_with(1, vec![waiting(1, HALF), waiting(2, "fraction=0.25")]);
    let left = Occupancy::new(&state, &Standing::Last);
    assert_eq!(left.largest_share(), Bytes::mib(2000));
}

#[test]
fn a_waiter_that_cannot_start_anyway_keeps_nothing() {
    let cases: [(Change, Outlook); 3] = [
        (
            |state| state.snapshot.living[1].lease.quota = Some(2.0),
            Outlook::OverQuota,
        ),
        (
            |state| state.snapshot.living[1].liveness = Liveness::Stopped,
            Outlook::Absent,
        ),
        (
            |state| state.snapshot.living[1] = waiting(2, "count=3"),
            Outlook::Unservable,
        ),
    ];
    for (change, outlook) in cases {
        let mut state = host_with(2, vec![bound(1, 0, 1000), waiting(2, "count=2")]);
        assert_eq!(outlooks(&state), [Outlook::Draining]);
        change(&mut state);
        assert_eq!(outlooks(&state), [outlook]);
        assert!(fits(&state, &Standing::Last, "count=1"));
    }
}

#[test]
fn a_users_later_jobs_leave_the_quota_that_an_earlier_one_needs() {
    let living = vec![bound(1, 0, 1000), waiting(2, "count=2"), waiting(3, HALF)];
    let mut state = host_with(4, living);
    for entry in &mut state.snapshot.living {
        entry.lease.quota = Some(2.0);
    }
    assert_eq!(outlooks(&state), [Outlook::OverQuota, Outlook::OverQuota]);
}

/// Ann's container has just left half of the one GPU, and Bob waits for all of it.
fn after_a_stop() -> HostState {
    let mut state = host_with(1, vec![of(BOB, waiting(2, "count=1"))]);
    state.snapshot.resting.push(Resting {
        entry: of(ANN, bound(1, 0, 4000)),
        stopped: Some(3),
        left: Duration::from_secs(1),
    });
    state
}

#[test]
fn a_stopped_containers_room_is_kept_from_waiters_alone() {
    let mut state = after_a_stop();
    assert_eq!(outlooks(&state), [Outlook::Draining]);
    state.snapshot.living.clear();
    assert!(!fits(&state, &Standing::Joining { uid: BOB }, "count=1"));
    assert!(fits(&state, &Standing::Direct { uid: BOB }, "count=1"));
}

#[test]
fn its_owner_may_take_that_much_room_ahead_of_the_queue_once() {
    let ann = &Standing::Direct { uid: ANN };
    let mut state = after_a_stop();
    assert!(fits(&state, ann, HALF));
    assert!(!fits(&state, ann, "fraction=0.6"));
    assert!(!fits(&state, &Standing::Direct { uid: BOB }, HALF));
    state.snapshot.living.push(of(ANN, bound(4, 0, 4000)));
    assert!(!fits(&state, ann, HALF));
}

#[test]
fn only_the_container_itself_comes_before_a_waiter_that_has_priority() {
    let mut state = after_a_stop();
    state.queue.priority_after = Duration::ZERO;
    let former = state.snapshot.resting[0].entry.lease.clone();
    assert!(!fits(&state, &Standing::Direct { uid: ANN }, HALF));
    assert!(fits(&state, &Standing::Restarting(former), HALF));
}

/// Ann's small notebook keeps Bob waiting for both GPUs.
fn held_for_bob() -> HostState {
    let mut state = host_with(
        2,
        vec![of(ANN, bound(1, 0, 1000)), of(BOB, waiting(2, "count=2"))],
    );
    state.has_monitor = true;
    state
}

/// Half of GPU 1, taken by a short job that has passed Bob.
fn backfilled(number: u64) -> Entry {
    let mut entry = of(ANN, bound(number, 1, 4000));
    entry.lease.passed.push(LeaseId::from_number(2));
    entry
}

#[test]
fn a_short_job_passes_a_waiter_only_while_something_else_is_in_its_way() {
    let cases: [(&str, &str, Change, bool); 7] = [
        ("short", "count=1 time=1h", |_| {}, true),
        ("too long", "count=1 time=61m", |_| {}, false),
        ("endless", "count=1", |_| {}, false),
        (
            "no monitor",
            "count=1 time=1m",
            |state| state.has_monitor = false,
            false,
        ),
        (
            "turned off",
            "count=1 time=1m",
            |state| state.queue.backfill = Duration::ZERO,
            false,
        ),
        (
            "beside another",
            "memory=1G time=1h",
            |state| state.snapshot.living.push(backfilled(3)),
            true,
        ),
        (
            "only short jobs are left",
            "memory=1G time=1m",
            |state| state.snapshot.living[0] = backfilled(1),
            false,
        ),
    ];
    for (name, text, change, expected) in cases {
        let mut state = held_for_bob();
        change(&mut state);
        assert_eq!(fits(&state, &Standing::Last, text), expected, "{name}");
    }
}

#[test]
fn nobody_overtakes_a_waiter_that_a_short_job_delays() {
    const CARL: u32 = 3;
    let mut state = held_for_bob();
    // Bob holds more than Carl, who would go first.
    state.snapshot.living[0].lease.uid = BOB;
    assert!(fits(&state, &Standing::Direct { uid: CARL }, "memory=1G"));
    state.snapshot.living.push(backfilled(3));
    assert!(!fits(&state, &Standing::Direct { uid: CARL }, "memory=1G"));
}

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
        let occupancy = Occupancy::new(&self.state, &Standing::Queued(waiter.clone()));
        let Decision::Grant(placement) = decide(&occupancy, &admission) else {
            panic!("a waiter that was woken has no room");
        };
        self.state.now += 1;
        if let Some(next) = successor(&self.state, waiter).cloned() {
            self.record(&next.id).last_turn = Some(self.state.now);
        }
        let passed = placement.passed_waiters(&self.state.snapshot);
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
            host.submit(BOB, &format!("memory=1G time={LONGEST_RUN}s"));
            for (uid, text) in jobs {
                host.submit(*uid, &format!("{text} time={LONGEST_RUN}s"));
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
