//! Requests, restarts, stops and kills at random, against a model that knows only what workloads were told.

mod daemons;
mod people;
mod storms;
mod worker;

use crate::support::engines::isolated;
use crate::support::*;
use daemons::Daemon;
use people::Person;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Mutex, RwLock};
use storms::Storms;
use worker::Worker;

/// The workers use these, and one more is for the residents.
const GPUS: usize = 4;
const WORKERS: u8 = 6;
const SETTINGS: &str = "
    pending_timeout = '300ms'
    restart_grace = '1h'
    monitor.interval = '500ms'
    reclaim = { idle_after = '4s', idle_when = 'always', notice = '1s', terminals = false }";

#[derive(Default)]
struct Model {
    /// The MiB that running workloads hold on each GPU.
    held: Mutex<[u64; GPUS]>,
    /// By ID, what kind each piece of work was that has started or queued.
    ids: Mutex<BTreeMap<String, &'static str>>,
    tally: Mutex<BTreeMap<&'static str, usize>>,
    /// A direct request may take a stopped container's room. A restart keeps those out, and then
    /// must succeed, whatever the queue does meanwhile.
    direct_requests: RwLock<()>,
    /// A restart keeps storms out too, because it needs some space, and a clock that times its grace.
    calm: RwLock<()>,
    /// How many seconds the wall clock is ahead.
    wall_shift: AtomicI64,
    is_over: AtomicBool,
}

impl Model {
    fn count(&self, what: &'static str) {
        *self.tally.lock().unwrap().entry(what).or_default() += 1;
    }

    fn expect_in_history(&self, id: &str, kind: &'static str) {
        self.ids.lock().unwrap().insert(id.to_owned(), kind);
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn random_for(seed: u64, thread: u8) -> TestRng {
    let mut bytes = [thread; 32];
    bytes[..8].copy_from_slice(&seed.to_le_bytes());
    TestRng::from_seed(RngAlgorithm::ChaCha, &bytes)
}

/// Fills the last GPU with a busy daemon of each shape, which no rule may stop, and with one that is idle.
fn move_in(host: &mut Host, people: &[Person]) -> Vec<Daemon> {
    let mut residents = Vec::new();
    let shapes = daemons::shapes(&people[0]);
    let share = 0.93 / shapes.len() as f64;
    for (shape, person) in shapes.into_iter().zip(people.iter().cycle()) {
        let run = format!("run --devices {GPUS} --fraction {share:.3} --time 10h");
        residents.push(Daemon::start(host, person.tfgpu(host, &run), shape).unwrap());
    }
    residents.iter().step_by(2).for_each(Daemon::kill_keeper);
    let pids = || residents.iter().map(|daemon| daemon.pid);
    host.set_processes(GPUS, &Vec::from_iter(pids().map(|pid| (pid, 1000))));
    host.set_work(GPUS, &Vec::from_iter(pids().map(|pid| (pid, 10))));
    host.detach(&format!("--devices {GPUS} --memory 1GiB --name idler"));
    residents
}

fn assert_history_has_every_end(host: &Host, model: &Model) {
    let mut missing = model.ids.lock().unwrap().clone();
    // The last ends reach history in the round after the one that sweeps them.
    host.await_samples(3);
    for item in host.history() {
        if item["reason"].is_string() && item["reason"] != "unknown" {
            missing.remove(item["id"].as_str().unwrap());
        }
    }
    assert!(missing.is_empty(), "history lacks the ends of {missing:?}");
}

fn assert_all_room_returns(host: &Host, people: &[Person]) {
    const MONITORS_FOLDER: usize = 1;
    until("pending leases expire", || host.leases().is_empty());
    assert!(host.waiters().is_empty());
    for person in people {
        let all = format!("run --count {} true", GPUS + 1);
        person.tfgpu(host, &all).ok();
    }
    until("no file is left", || host.ledger_files() == MONITORS_FOLDER);
}

/// `STRESS_OPERATIONS` makes a longer run, and `STRESS_SEED` a different one.
fn stress(mut host: Host, people: &[Person], disks: &[&str]) {
    let operations = setting("STRESS_OPERATIONS", 600);
    let seed = setting("STRESS_SEED", 1);
    // The idle rule is proved only for the residents' model, so it leaves the workers' sleepers alone.
    for index in 0..GPUS {
        host.change(|scenario| scenario.cards[index].name = "NVIDIA A800".into());
    }
    host.configure_monitor("");
    host.configure(SETTINGS);
    let monitor = host.monitor();
    let residents = move_in(&mut host, people);

    let model = Model::default();
    let mut storms = Storms::new(&host, &model, monitor, random_for(seed, WORKERS));
    std::thread::scope(|threads| {
        threads.spawn(|| storms.rage(disks));
        let workers = (0..WORKERS).zip(people.iter().cycle());
        let workers = workers.map(|(number, person)| {
            let mut worker = Worker::new(&host, &model, person, random_for(seed, number));
            threads.spawn(move || worker.work(operations.div_ceil(WORKERS.into())))
        });
        let outcomes = Vec::from_iter(Vec::from_iter(workers).into_iter().map(|it| it.join()));
        model.is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });

    let _monitor = storms.monitor;
    host.await_end("idler", "idle");
    for resident in residents {
        resident.assert_has_lease(&host);
        model.expect_in_history(&resident.id, "resident");
        resident.kill();
    }
    host.set_processes(GPUS, &[]);
    assert_all_room_returns(&host, people);
    assert_history_has_every_end(&host, &model);
    let tally = model.tally.into_inner().unwrap();
    println!("{operations} operations, seed {seed}: {tally:?}");
    for what in [
        "granted",
        "refused",
        "tfgpu killed",
        "restarted",
        "queued",
        "started from the queue",
        "stopped",
        "daemons",
        "clock steps",
    ] {
        assert!(tally.contains_key(what), "{tally:?}");
    }
}

#[test]
fn one_user_never_overbooks_a_gpu_or_loses_work() {
    let host = Host::new((GPUS + 1).try_into().unwrap());
    stress(host, &[Person::Tester], &[]);
}

#[test]
#[ignore = "needs root"]
fn several_users_with_disks_that_fill_never_overbook_a_gpu_or_lose_work() {
    isolated(|| {
        let host = Host::installed((GPUS + 1).try_into().unwrap());
        // History needs about half a kilobyte for each operation.
        let data_mib = 16 + setting("STRESS_OPERATIONS", 0) / 1000;
        for (disk, options) in [
            ("state", "size=16m,mode=1777".to_owned()),
            ("data", format!("size={data_mib}m,mode=755")),
        ] {
            command(&format!("mount --mkdir -t tmpfs -o {options} none"))
                .arg(host.path(disk))
                .ok();
        }
        let [ann, bob, carol] = ["ann", "bob", "carol"].map(Person::add);
        stress(host, &[ann, bob, carol, Person::Tester], &["state", "data"]);
    });
}
