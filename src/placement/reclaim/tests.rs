use super::*;
use crate::model::rules::Order;
use crate::model::snapshot::{Entry, Liveness};
use crate::model::units::Bytes;
use crate::testing::{bound, host, waiting};

const MINUTE: Duration = Duration::from_secs(60);
const EXEMPT: u32 = 7;

/// A host with one lease, which was granted at boot.
struct Scene {
    state: HostState,
    rules: ReclaimRules,
    watchlist: Watchlist,
}

impl Scene {
    fn new() -> Self {
        let mut entry = bound(1, 0, 2000);
        entry.lease.granted = Some(0);
        let mut watchlist = Watchlist::default();
        let mut watched = Watched::default();
        watched.episode.id = entry.lease.id.clone();
        watchlist.leases.insert(entry.lease.id.clone(), watched);
        let mut state = host(&[8000]);
        state.snapshot.living = vec![entry];
        Self {
            state,
            rules: ReclaimRules::default(),
            watchlist,
        }
    }

    fn lease(&mut self) -> &mut Lease {
        &mut self.state.snapshot.living[0].lease
    }

    fn watched(&mut self) -> &mut Watched {
        self.watchlist.leases.values_mut().next().unwrap()
    }

    /// Reviews it once a minute, and says what is done up to the first stop.
    fn play(mut self, minutes: std::ops::Range<u32>, each_minute: fn(&mut Self, u32)) -> String {
        let mut done = Vec::new();
        for minute in minutes {
            each_minute(&mut self, minute);
            self.watched().episode.uid = self.lease().uid;
            let review = Review {
                state: &self.state,
                with_outsiders: &self.state,
                rules: &self.rules,
                exempt: &[EXEMPT].into(),
                unproved: &[].into(),
                now: Moment {
                    uptime: micros(MINUTE * minute),
                    unix_ms: 0,
                },
            };
            for action in review.run(&mut self.watchlist) {
                match action {
                    Action::Warn(..) => done.push(format!("warn {minute}")),
                    Action::Shrink(..) => {
                        return [done, vec![format!("shrink {minute}")]].concat().join(", ");
                    }
                    Action::Stop(..) => {
                        return [done, vec![format!("stop {minute}")]].concat().join(", ");
                    }
                }
            }
        }
        done.join(", ")
    }
}

type Script = fn(&mut Scene, u32);

fn check(cases: &[(&str, Script, &str)]) {
    for (name, script, expected) in cases {
        assert_eq!(Scene::new().play(0..200, *script), *expected, "{name}");
    }
}

fn ask_for(scene: &mut Scene, minutes: u64) {
    scene.lease().time_ms = Some(minutes * 60_000);
}

#[test]
fn a_time_limit_warns_and_then_stops() {
    check(&[
        ("nothing is asked for", |_, _| {}, ""),
        ("its own", |scene, _| ask_for(scene, 60), "warn 50, stop 60"),
        (
            "a short one",
            |scene, _| ask_for(scene, 4),
            "warn 2, stop 4",
        ),
        (
            "extended after the warning",
            |scene, minute| ask_for(scene, if minute < 55 { 60 } else { 90 }),
            "warn 50, warn 80, stop 90",
        ),
        (
            "the host's is shorter",
            |scene, _| {
                ask_for(scene, 60);
                scene.rules.max_time = Some(30 * MINUTE);
            },
            "warn 20, stop 30",
        ),
        (
            "the host's is set when it is long past",
            |scene, minute| {
                if minute == 100 {
                    scene.rules.max_time = Some(30 * MINUTE);
                }
            },
            "warn 100, stop 110",
        ),
        (
            "an exempt user has only their own",
            |scene, _| {
                ask_for(scene, 60);
                scene.lease().uid = EXEMPT;
                scene.rules.max_time = Some(30 * MINUTE);
            },
            "warn 50, stop 60",
        ),
        (
            "a pod",
            |scene, _| {
                scene.lease().pod = Some("uid".into());
                scene.rules.max_time = Some(30 * MINUTE);
            },
            "",
        ),
    ]);
}

fn idle_for(scene: &mut Scene, minutes: u32) {
    scene.rules.idle_after = Some(60 * MINUTE);
    scene.watched().idle_for_ms = u64::from(minutes) * 60_000;
}

fn set_waiter(scene: &mut Scene, is_there: bool) {
    scene.state.snapshot.living.truncate(1);
    if is_there {
        scene.state.snapshot.living.push(waiting(2, "count=1"));
    }
}

#[test]
fn an_idle_lease_is_stopped_only_after_a_whole_notice_in_which_it_was_needed() {
    check(&[
        ("nobody waits", idle_for, ""),
        (
            "always",
            |scene, minute| {
                idle_for(scene, minute);
                scene.rules.idle_when = IdleWhen::Always;
            },
            "warn 50, stop 60",
        ),
        (
            "a waiter comes late, and leaves for a minute",
            |scene, minute| {
                idle_for(scene, minute);
                set_waiter(scene, minute >= 100 && minute != 105);
            },
            "warn 100, warn 106, stop 116",
        ),
        (
            "it computes after the warning",
            |scene, minute| {
                idle_for(scene, minute.checked_sub(55).unwrap_or(minute));
                set_waiter(scene, true);
            },
            "warn 50, warn 105, stop 115",
        ),
        (
            "an exempt user",
            |scene, minute| {
                idle_for(scene, minute);
                set_waiter(scene, true);
                scene.lease().uid = EXEMPT;
            },
            "",
        ),
    ]);
}

fn over_for(scene: &mut Scene, samples: u32, rule: OverShare) {
    scene.rules.over_share = rule;
    scene.watched().samples_over = samples;
    scene.watched().overrun = Bytes::mib(1000);
}

#[test]
fn an_overrun_is_stopped_only_if_it_lasts_and_the_host_says_so() {
    check(&[
        (
            "by default",
            |scene, minute| over_for(scene, minute % 20, OverShare::Warn),
            "warn 2",
        ),
        (
            "it stays",
            |scene, minute| over_for(scene, minute, OverShare::Stop),
            "warn 2, stop 12",
        ),
        (
            "brief peaks",
            |scene, minute| over_for(scene, minute % 2, OverShare::Stop),
            "",
        ),
        (
            "the rule is tightened",
            |scene, minute| {
                let rule = if minute < 50 {
                    OverShare::Warn
                } else {
                    OverShare::Stop
                };
                over_for(scene, minute, rule);
            },
            "warn 2, warn 50, stop 60",
        ),
        (
            "an exempt user",
            |scene, minute| {
                over_for(scene, minute, OverShare::Stop);
                scene.lease().uid = EXEMPT;
            },
            "warn 2",
        ),
    ]);
}

fn leases(numbers: &[u64]) -> Vec<Claimant> {
    let ids = numbers.iter().map(|number| LeaseId::from_number(*number));
    ids.map(Claimant::Lease).collect()
}

/// GPU 0 has four quarters, numbered 0 to 3. GPU 1 has two halves, 4 and 5.
fn needed_for(waiters: Vec<Entry>, idle: &[u64]) -> Vec<Claimant> {
    let mut state = host(&[8000, 8000]);
    state.snapshot.living = Vec::from_iter((0..4).map(|number| bound(number, 0, 2000)));
    state
        .snapshot
        .living
        .extend([bound(4, 1, 4000), bound(5, 1, 4000)]);
    state.snapshot.living.extend(waiters);
    needed::by_waiters(&state, &leases(idle))
}

#[test]
fn only_as_many_idle_leases_are_needed_as_let_waiters_start() {
    let cases: [(&[&str], &[u64], &[u64]); 8] = [
        (&["fraction=0.25"], &[2, 0, 4], &[2]),
        (&["fraction=0.5"], &[2, 0, 4], &[4]),
        (&["fraction=0.5 devices=0"], &[2, 0, 1, 4], &[2, 0]),
        (&["fraction=0.25", "fraction=0.25"], &[4, 0], &[4]),
        (&["fraction=0.5", "fraction=0.25"], &[4, 0], &[4, 0]),
        (&["count=1"], &[0, 1, 2, 4], &[]),
        // The second could not have the room, which is kept for the first.
        (&["count=2", "fraction=0.25"], &[0, 4], &[]),
        (&["count=2"], &[0, 1, 2, 3, 4, 5], &[4, 5, 0, 1, 2, 3]),
    ];
    for (requests, idle, expected) in cases {
        let waiters = (10..)
            .zip(requests)
            .map(|(number, text)| waiting(number, text));
        assert_eq!(
            needed_for(waiters.collect(), idle),
            leases(expected),
            "{requests:?}"
        );
    }
}

#[test]
fn a_waiter_that_could_not_start_anyway_needs_nothing() {
    let changes: [fn(&mut Entry); 2] = [
        |waiter| waiter.liveness = Liveness::Stopped,
        |waiter| waiter.lease.quota = Some(0.1),
    ];
    for change in changes {
        let mut waiter = waiting(10, "fraction=0.25");
        change(&mut waiter);
        assert!(needed_for(vec![waiter], &[0]).is_empty());
    }
}

#[test]
fn no_more_leases_are_needed_than_a_users_quota_lets_them_use() {
    for order in [Order::Fair, Order::Fifo] {
        let mut state = host(&[8000; 4]);
        state.queue.order = order;
        for gpu in 0..4 {
            let mut waiter = waiting(10 + u64::from(gpu), &format!("devices={gpu}"));
            waiter.lease.uid = 1000;
            waiter.lease.quota = Some(1.0);
            let notebook = bound(gpu.into(), gpu, 2000);
            state.snapshot.living.extend([notebook, waiter]);
        }
        let needed = needed::by_waiters(&state, &leases(&[0, 1, 2, 3]));
        assert_eq!(needed, leases(&[0]), "{order:?}");
    }
}

#[test]
fn nothing_is_needed_on_a_gpu_where_the_share_would_exceed_the_quota() {
    let mut state = host(&[4000, 8000]);
    let mut waiter = waiting(10, "memory=4000M");
    waiter.lease.uid = 1000;
    waiter.lease.quota = Some(0.5);
    state.snapshot.living = vec![bound(0, 0, 2000), bound(1, 1, 8000), waiter];
    assert!(needed::by_waiters(&state, &leases(&[0])).is_empty());
}

#[test]
fn a_lease_that_computes_while_it_is_stopped_is_not_replaced_by_another() {
    let mut scene = Scene::new();
    idle_for(&mut scene, 0);
    set_waiter(&mut scene, true);
    scene.watched().stopping = Some(Warning {
        cause: Cause::Idle,
        reason: String::new(),
        given: 0,
        stop_at: Some(0),
    });
    let review = Review {
        state: &scene.state,
        with_outsiders: &scene.state,
        rules: &scene.rules,
        exempt: &[].into(),
        unproved: &[].into(),
        now: Moment::default(),
    };
    assert_eq!(review.idle_to_reclaim(&scene.watchlist).1, leases(&[1]));
}

#[test]
fn an_idle_lease_is_shrunk_in_place_of_a_stop_if_that_is_enough() {
    fn idle_beside(scene: &mut Scene, minute: u32, waiter: &str) {
        scene.rules.idle_after = Some(60 * MINUTE);
        scene.lease().gpus[0].share = Bytes::mib(8000);
        scene.lease().resizable = true;
        scene.watched().idle_for_ms = u64::from(minute) * 60_000;
        scene.state.snapshot.living.truncate(1);
        scene.state.snapshot.living.push(waiting(2, waiter));
    }
    check(&[
        (
            "a share fits beside it",
            |scene, minute| idle_beside(scene, minute, "memory=4G"),
            "shrink 60",
        ),
        (
            "a whole GPU does not",
            |scene, minute| idle_beside(scene, minute, "count=1"),
            "warn 50, stop 60",
        ),
        (
            "nothing would hold it to less",
            |scene, minute| {
                idle_beside(scene, minute, "memory=4G");
                scene.lease().resizable = false;
            },
            "warn 50, stop 60",
        ),
        (
            "shrinking it has been tried",
            |scene, minute| {
                idle_beside(scene, minute, "memory=4G");
                scene.watched().was_shrunk = true;
            },
            "warn 50, stop 60",
        ),
    ]);
}
