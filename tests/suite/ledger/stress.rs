//! Requests, exits and kills at random, against a model that knows only what workloads were told.

use crate::support::driver::CAPACITY;
use crate::support::*;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const GPUS: usize = 4;
const WORKERS: u8 = 6;
const REQUESTS: [&str; 6] = [
    "fraction=1/4",
    "fraction=1/3",
    "fraction=0.1",
    "memory=30GiB",
    "count=1",
    "fraction=1/5;count=2",
];

#[derive(Default)]
struct Model {
    /// MiB on each card.
    held: [u64; GPUS],
    tally: BTreeMap<&'static str, usize>,
}

struct Workload {
    process: Background,
    gpus: Vec<usize>,
    mib: u64,
    spec: Option<Value>,
}

struct Worker<'a> {
    host: &'a Host,
    model: &'a Mutex<Model>,
    random: TestRng,
    /// How long the last whole call took, so that kills land all through one on any machine.
    pace: Duration,
    running: Vec<Workload>,
}

impl Worker<'_> {
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    fn count(&self, what: &'static str) {
        *self.model.lock().unwrap().tally.entry(what).or_default() += 1;
    }

    /// One time in four, kills tfgpu somewhere in its work. `None` if it did not get to `done`.
    fn survives(
        &mut self,
        mut call: Background,
        done: impl Fn(&Background) -> bool,
    ) -> Option<Background> {
        let start = Instant::now();
        if self.below(4) == 0 {
            std::thread::sleep(self.pace.mul_f64(self.below(1000) as f64 / 1000.0));
            self.count(if call.is_running() {
                "tfgpu killed"
            } else {
                "abandoned"
            });
            return None;
        }
        while call.is_running() && !done(&call) {
            std::thread::sleep(Duration::from_micros(500));
        }
        self.pace = start.elapsed();
        Some(call)
    }

    fn container(&mut self, request: &str) -> Option<()> {
        let call = self
            .host
            .tfgpu("hook precreate")
            .start(&spec("containerd-1.7-container", request).to_string());
        let outcome = self.survives(call, |_| false)?.finish();
        if !outcome.status.success() {
            return self.refused(outcome);
        }
        let spec = json(&outcome.stdout);
        let process = command("sleep 3600").start("");
        let bind = self
            .host
            .start_hook(&spec, "createRuntime", "container", process.pid());
        let outcome = self.survives(bind, |_| false)?.finish();
        if !outcome.status.success() {
            assert_has(&outcome.exits(exit::HOST_FAULT), "expired");
            self.count("expired");
            return None;
        }
        let told = ["TFGPU_GPUS", "TFGPU_MEMORY_MIB"]
            .map(|key| env_of(&spec, key).unwrap())
            .join(" ");
        self.started(process, &told, Some(spec))
    }

    fn job(&mut self, request: &str) -> Option<()> {
        let mut job = self
            .host
            .tfgpu(&format!("run --{} sh -c", request.replace(';', " --")));
        let job = job
            .arg("echo $TFGPU_GPUS $TFGPU_MEMORY_MIB; exec sleep 3600")
            .start("");
        let job = self.survives(job, |job| job.stdout().ends_with('\n'))?;
        let [told, _] = job.said();
        if told.is_empty() {
            self.refused(job.finish())
        } else {
            self.started(job, &told, None)
        }
    }

    fn refused(&self, outcome: Outcome) -> Option<()> {
        outcome.exits(exit::NO_ROOM);
        self.count("refused");
        None
    }

    fn started(&mut self, process: Background, told: &str, spec: Option<Value>) -> Option<()> {
        let (uuids, mib) = told.trim().split_once(' ').unwrap();
        let gpus = self.host.indices(uuids);
        let mib = mib.parse().unwrap();
        for gpu in &gpus {
            let held = &mut self.model.lock().unwrap().held[*gpu];
            *held += mib;
            assert!(
                *held <= CAPACITY,
                "GPU {gpu} is overbooked: {}",
                json!(self.host.leases())
            );
        }
        self.count("granted");
        self.running.push(Workload {
            process,
            gpus,
            mib,
            spec,
        });
        Some(())
    }

    fn end(&mut self) {
        let at = self.below(self.running.len());
        let Workload {
            process,
            gpus,
            mib,
            spec,
        } = self.running.swap_remove(at);
        gpus.iter()
            .for_each(|gpu| self.model.lock().unwrap().held[*gpu] -= mib);
        drop(process);
        self.count("ended");
        if let Some(spec) = spec.filter(|_| self.below(2) == 0) {
            let poststop = self.host.start_hook(&spec, "poststop", "container", 0);
            self.survives(poststop, |_| false)
                .map(|call| call.finish().ok());
        }
    }
}

/// `STRESS_OPERATIONS` and `STRESS_SEED` make a longer or another run.
#[test]
fn no_card_is_ever_overbooked_and_all_room_returns() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let operations = setting("STRESS_OPERATIONS", 600);
    let seed = setting("STRESS_SEED", 1);
    let host = Host::new(GPUS.try_into().unwrap());
    let model = Mutex::new(Model::default());
    host.configure("pending_timeout = '300ms'");
    std::thread::scope(|threads| {
        for number in 0..WORKERS {
            let random = TestRng::from_seed(
                RngAlgorithm::ChaCha,
                &[&seed.to_le_bytes()[..], &[number; 24]].concat(),
            );
            let mut worker = Worker {
                host: &host,
                model: &model,
                random,
                pace: Duration::ZERO,
                running: Vec::new(),
            };
            threads.spawn(move || {
                for _ in 0..operations.div_ceil(WORKERS.into()) {
                    let request = REQUESTS[worker.below(REQUESTS.len())];
                    match worker.below(8) {
                        roll if roll < worker.running.len() => worker.end(),
                        roll if roll % 2 == 0 => drop(worker.container(request)),
                        _ => drop(worker.job(request)),
                    }
                }
                while !worker.running.is_empty() {
                    worker.end();
                }
            });
        }
    });
    until("pending leases expire", || host.leases().is_empty());
    host.grant(&format!("count={GPUS}"));
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
    let tally = model.into_inner().unwrap().tally;
    println!("{operations} operations, seed {seed}: {tally:?}");
    assert!(
        ["granted", "refused", "tfgpu killed"]
            .iter()
            .all(|what| tally.contains_key(what)),
        "{tally:?}"
    );
}
