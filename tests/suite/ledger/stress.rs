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
    /// The MiB that running workloads hold on each GPU.
    held: [u64; GPUS],
    tally: BTreeMap<&'static str, usize>,
}

struct Workload {
    process: Background,
    gpus: Vec<usize>,
    mib: u64,
    /// A container has a spec, and a job has none.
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
    /// A random number below `end`.
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    fn count(&self, what: &'static str) {
        *self.model.lock().unwrap().tally.entry(what).or_default() += 1;
    }

    /// Starts and ends workloads at random, and then ends those that are left.
    fn work(&mut self, operations: u64) {
        for _ in 0..operations {
            let request = REQUESTS[self.below(REQUESTS.len())];
            // The more workloads are running, the likelier it is that one ends.
            let roll = self.below(8);
            if roll < self.running.len() {
                self.end();
            } else if roll.is_multiple_of(2) {
                self.start_container(request);
            } else {
                self.start_job(request);
            }
        }
        while !self.running.is_empty() {
            self.end();
        }
    }

    /// Waits until the call ends or is `done`. One time in four, it kills the call somewhere in its
    /// work instead, and returns `None`.
    fn wait_or_kill(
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

    fn finish_or_kill(&mut self, call: Background) -> Option<Outcome> {
        self.wait_or_kill(call, |_| false).map(Background::finish)
    }

    fn start_container(&mut self, request: &str) {
        let input = spec("containerd-1.7-container", request).to_string();
        let precreate = self.host.tfgpu("hook precreate").start(&input);
        let Some(outcome) = self.finish_or_kill(precreate) else {
            return;
        };
        if !outcome.status.success() {
            self.refused(outcome);
            return;
        }
        let spec = json(&outcome.stdout);
        let process = command("sleep 3600").start("");
        let bind = self
            .host
            .start_hook(&spec, "createRuntime", "container", process.pid());
        let Some(outcome) = self.finish_or_kill(bind) else {
            return;
        };
        if !outcome.status.success() {
            assert_has(&outcome.exits(exit::HOST_FAULT), "expired");
            self.count("expired");
            return;
        }
        let told = ["TFGPU_GPUS", "TFGPU_MEMORY_MIB"]
            .map(|key| env_of(&spec, key).unwrap())
            .join(" ");
        self.started(process, &told, Some(spec));
    }

    fn start_job(&mut self, request: &str) {
        let job = self
            .host
            .tfgpu(&format!("run --{} sh -c", request.replace(';', " --")))
            .arg("echo $TFGPU_GPUS $TFGPU_MEMORY_MIB; exec sleep 3600")
            .start("");
        let Some(job) = self.wait_or_kill(job, |job| job.stdout().ends_with('\n')) else {
            return;
        };
        let told = job.stdout();
        if told.is_empty() {
            self.refused(job.finish());
        } else {
            self.started(job, &told, None);
        }
    }

    fn refused(&self, outcome: Outcome) {
        outcome.exits(exit::NO_ROOM);
        self.count("refused");
    }

    /// Adds a workload to the model. It was `told` its GPUs and its share, as `UUIDS MIB`.
    fn started(&mut self, process: Background, told: &str, spec: Option<Value>) {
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
    }

    fn end(&mut self) {
        let index = self.below(self.running.len());
        let workload = self.running.swap_remove(index);
        for gpu in workload.gpus {
            self.model.lock().unwrap().held[gpu] -= workload.mib;
        }
        drop(workload.process);
        self.count("ended");

        // Half of the containers end without their poststop hook.
        let Some(spec) = workload.spec else { return };
        if self.below(2) == 0 {
            let poststop = self.host.start_hook(&spec, "poststop", "container", 0);
            if let Some(outcome) = self.finish_or_kill(poststop) {
                outcome.ok();
            }
        }
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn random_for(seed: u64, worker: u8) -> TestRng {
    let mut bytes = [worker; 32];
    bytes[..8].copy_from_slice(&seed.to_le_bytes());
    TestRng::from_seed(RngAlgorithm::ChaCha, &bytes)
}

/// `STRESS_OPERATIONS` makes a longer run, and `STRESS_SEED` a different one.
#[test]
fn no_card_is_ever_overbooked_and_all_room_returns() {
    let operations = setting("STRESS_OPERATIONS", 600);
    let seed = setting("STRESS_SEED", 1);
    let host = Host::new(GPUS.try_into().unwrap());
    host.configure("pending_timeout = '300ms'\nrestart_grace = 0");
    let model = Mutex::new(Model::default());
    std::thread::scope(|threads| {
        for number in 0..WORKERS {
            let mut worker = Worker {
                host: &host,
                model: &model,
                random: random_for(seed, number),
                pace: Duration::ZERO,
                running: Vec::new(),
            };
            threads.spawn(move || worker.work(operations.div_ceil(WORKERS.into())));
        }
    });

    until("pending leases expire", || host.leases().is_empty());
    host.grant(&format!("count={GPUS}"));
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
    let tally = model.into_inner().unwrap().tally;
    println!("{operations} operations, seed {seed}: {tally:?}");
    for what in ["granted", "refused", "tfgpu killed"] {
        assert!(tally.contains_key(what), "{tally:?}");
    }
}
