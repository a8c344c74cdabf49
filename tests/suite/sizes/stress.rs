//! Users race growth, shrinking, starts and kills, while the ledger and the simulated driver are checked.

use super::GIB;
use crate::support::cap::*;
use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;
use nix::fcntl::{Flock, FlockArg};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

const QUOTA: f64 = 0.75;
const WORKERS: u8 = 6;

/// Makes a command of tfgpu's for the worker with this number.
type Tfgpu<'a> = &'a (dyn Fn(u8, &str) -> Command + Sync);

struct Worker<'a> {
    number: u8,
    host: &'a Host,
    tfgpu: Tfgpu<'a>,
    random: TestRng,
    counts: &'a Mutex<BTreeMap<&'static str, u64>>,
}

impl Worker<'_> {
    fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    /// Every job waits for its floor, so one that starved would fail here.
    fn run_job(&mut self) {
        let name = format!("worker{}", self.number);
        let request = match self.random.random_range(0..5) {
            0 => "--memory 30GiB",
            1 => "--memory 8GiB --up-to 30GiB",
            _ => "--up-to all",
        };
        let mut command = (self.tfgpu)(
            self.number,
            &format!("run --name {name} {request} --wait 2m --"),
        );
        command
            .arg(self.host.path("client"))
            .env("LD_LIBRARY_PATH", &self.host.nvml_folder);
        let mut notebook = Notebook::start(command);
        self.count("starts");
        let mut can_free = false;
        for _ in 0..self.random.random_range(1..12) {
            let change = self
                .random
                .random_bool(0.3)
                .then(|| self.begin_change(&name));
            if can_free && self.random.random_bool(0.6) {
                notebook.step("free");
                can_free = false;
            } else {
                let is_granted = notebook.takes(self.random.random_range(1..24 * GIB));
                self.count(if is_granted {
                    "allocations"
                } else {
                    "refusals"
                });
                can_free |= is_granted;
            }
            if let Some(change) = change {
                self.end_change(change);
            }
        }
        if self.random.random_bool(0.5) {
            notebook.begin("take=20000");
            self.pause();
            notebook.kill();
            self.count("killed jobs");
        }
    }

    fn pause(&mut self) {
        thread::sleep(Duration::from_millis(self.random.random_range(0..30)));
    }

    fn begin_change(&mut self, name: &str) -> Background {
        let gib = self.random.random_range(1..40);
        let ceiling = ["", "--up-to all"][self.random.random_range(0..2)];
        let change = (self.tfgpu)(
            self.number,
            &format!("change {name} --memory {gib}GiB {ceiling}"),
        )
        .start("");
        self.pause();
        change
    }

    fn end_change(&mut self, mut change: Background) {
        if self.random.random_bool(0.3) && change.is_running() {
            return self.count("killed changes");
        }
        let outcome = change.finish();
        if outcome.status.success() {
            return self.count("changes");
        }
        outcome.exits(exit::NO_ROOM);
    }
}

/// No size can be recorded while the ledger is locked, so whatever is in use must be within the records.
fn check(host: &Host) {
    let _lock = Flock::lock(
        File::open(host.path("state")).unwrap(),
        FlockArg::LockExclusive,
    )
    .unwrap();
    let status = host.status();
    for gpu in items(&status["gpus"]) {
        assert!(
            gpu["promised_bytes"].as_u64() <= gpu["capacity_bytes"].as_u64(),
            "{status}"
        );
    }
    for lease in items(&status["leases"]) {
        let share = &lease["gpus"][0];
        assert!(
            share["used_bytes"].as_u64() <= share["share_bytes"].as_u64(),
            "{lease}"
        );
    }
    for user in items(&status["users"]) {
        assert!(user["held"].as_f64() <= Some(QUOTA + 1e-6), "{user}");
    }
}

/// `STRESS_JOBS` asks each worker for more jobs than usual.
fn stress(host: &Host, usual_jobs: u32, tfgpu: Tfgpu) {
    let jobs = std::env::var("STRESS_JOBS").map_or(usual_jobs, |jobs| jobs.parse().unwrap());
    host.configure(&format!(
        "enforce = 'library'\nquota.default = {QUOTA}\nquota.users.root = {QUOTA}"
    ));
    host.open_ledger_to_all();
    host.tfgpu("status").ok();
    command("install -m 755")
        .args([client(), host.path("client")])
        .ok();
    // The kernel module would count every user's memory.
    command("install -m 666 /dev/null")
        .arg(host.nvml_folder.join("cuda.use"))
        .ok();

    let counts = &Mutex::default();
    thread::scope(|scope| {
        let start = |number| {
            scope.spawn(move || {
                let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[number; 32]);
                let mut worker = Worker {
                    number,
                    host,
                    tfgpu,
                    random,
                    counts,
                };
                (0..jobs).for_each(|_| worker.run_job());
            })
        };
        let workers = Vec::from_iter((0..WORKERS).map(start));
        while !workers.iter().all(|worker| worker.is_finished()) {
            check(host);
            *counts.lock().unwrap().entry("checks").or_default() += 1;
            thread::sleep(Duration::from_millis(20));
        }
    });
    let counts = counts.lock().unwrap();
    println!("{counts:?}");
    assert!(counts["allocations"] > 0 && counts["refusals"] > 0);
    until("all room is back", || host.leases().is_empty());
}

#[test]
fn one_users_shares_stay_within_their_sizes_and_the_quota() {
    let host = Host::with_cuda(1);
    stress(&host, 3, &|_, words| host.tfgpu(words));
}

#[test]
#[ignore = "needs root"]
fn several_users_never_overbook_a_gpu_and_none_starves() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        let users = ["ann", "bob", "cy"];
        users.iter().for_each(|user| drop(engines::add_user(user)));
        stress(&host, 10, &|number, words| {
            tfgpu_as(users[usize::from(number) % users.len()], words)
        });
    });
}
