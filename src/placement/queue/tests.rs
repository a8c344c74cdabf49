//! One example for each rule of the queue.

mod simulation;

use super::*;
use crate::model::lease::LeaseId;
use crate::model::snapshot::{Entry, Liveness, Resting};
use crate::model::units::Bytes;
use crate::placement::{Admission, Decision, decide};
use crate::testing::{bound, host, request, seeded, waiting};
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
    let decision = decide(
        &Occupancy::after_queue(state, standing),
        &Admission::new(&request),
    );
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
    let cases: [(&str, Change, [u64; 6]); 7] = [
        ("who holds least goes first", |_| {}, [5, 6, 2, 7, 3, 4]),
        (
            "fifo",
            |state| state.queue.order = Order::Fifo,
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
    let left = Occupancy::after_queue(&state, &Standing::Last);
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
    let cases: [(&str, &str, Change, bool); 9] = [
        ("short", "count=1 time=1h", |_| {}, true),
        (
            "short, with no grace",
            "count=1 time=61m grace=0",
            |_| {},
            true,
        ),
        ("long grace", "count=1 time=56m grace=6m", |_| {}, false),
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
