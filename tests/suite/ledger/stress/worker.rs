//! One user of the host, who does things at random.

use super::Model;
use super::daemons::{self, Daemon};
use super::people::Person;
use super::storms::on_hosts_clock;
use crate::support::driver::CAPACITY;
use crate::support::*;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use serde_json::{Value, json};
use std::process::Command;
use std::time::{Duration, Instant};

const REQUESTS: [&str; 6] = [
    "fraction=1/4",
    "fraction=1/3",
    "fraction=0.1",
    "memory=30GiB",
    "count=1",
    "fraction=1/5;count=2",
];
const SAY_LEASE: &str = "echo $TFGPU_LEASE $TFGPU_GPUS $TFGPU_MEMORY_MIB";
const DISK_IS_FULL: &str = "No space left on device";
const TERMINATED: i32 = 128 + 15;

struct Workload {
    id: String,
    gpus: Vec<usize>,
    mib: u64,
    kind: Kind,
}

#[derive(strum::IntoStaticStr)]
enum Kind {
    Job(Background),
    Daemon(Daemon),
    Detached,
    /// One that was run with `--rm`.
    Container {
        edited: Value,
        process: Background,
    },
    /// A container that may be started again from `input`.
    Service {
        input: String,
        edited: Value,
        process: Background,
    },
}

pub struct Worker<'a> {
    host: &'a Host,
    model: &'a Model,
    /// The user of this worker's jobs. Its containers are the tester's.
    person: &'a Person,
    random: TestRng,
    /// How long the last whole call took, so that kills land all through one on any machine.
    pace: Duration,
    running: Vec<Workload>,
    /// The ID of a detached job that has not been seen to start.
    queued: Option<String>,
}

impl<'a> Worker<'a> {
    pub fn new(host: &'a Host, model: &'a Model, person: &'a Person, random: TestRng) -> Self {
        Self {
            host,
            model,
            person,
            random,
            pace: Duration::ZERO,
            running: Vec::new(),
            queued: None,
        }
    }

    /// A random number below `end`.
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    /// Starts and ends workloads at random, and then ends those that are left.
    pub fn work(&mut self, operations: u64) {
        for _ in 0..operations {
            self.notice_start();
            let request = REQUESTS[self.below(REQUESTS.len())];
            // The more workloads are running, the likelier it is that one ends.
            if self.below(3) < self.running.len() {
                self.end_or_restart();
                continue;
            }
            match self.below(9) {
                0 | 1 => self.start_container(request),
                2 => self.start_job(request),
                3 | 4 => self.start_daemon(request),
                5 | 6 => self.start_service(request),
                7 => self.look_at_status(),
                _ => self.submit_or_cancel(request),
            }
        }
        // Every worker does the same, so a waiter that never starts is a fault of the queue.
        until("this worker's last job has had its turn", || {
            self.notice_start();
            while !self.running.is_empty() {
                self.end_or_restart();
            }
            self.queued.is_none()
        });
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
            self.model.count(if call.is_running() {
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
        let _direct = self.model.direct_requests.read().unwrap();
        let input = spec("podman-5", request).to_string();
        let precreate = self.host.tfgpu("hook precreate").start(&input);
        let Some(outcome) = self.finish_or_kill(precreate) else {
            return;
        };
        if !outcome.status.success() {
            self.refused(outcome);
            return;
        }
        let edited = json(&outcome.stdout);
        let process = sleeper();
        let bind = self
            .host
            .start_hook(&edited, "createRuntime", "container", process.pid());
        if let Some(outcome) = self.finish_or_kill(bind)
            && self.is_bound(outcome)
        {
            self.started(&lease_in(&edited), Kind::Container { edited, process });
        }
    }

    fn is_bound(&self, bind: Outcome) -> bool {
        if bind.status.success() {
            return true;
        }
        if self.lacked_space(&bind) {
            return false;
        }
        assert_has(&bind.exits(exit::HOST_FAULT), "expired");
        self.model.count("expired");
        false
    }

    fn start_service(&mut self, request: &str) {
        let _direct = self.model.direct_requests.read().unwrap();
        let mut pod = spec("containerd-1.7-container", request);
        pod["annotations"]["io.kubernetes.cri.sandbox-uid"] =
            self.random.next_u64().to_string().into();
        let outcome = self.host.precreate(&pod);
        if outcome.status.success() {
            self.bind_service(pod.to_string(), json(&outcome.stdout));
        } else {
            self.refused(outcome);
        }
    }

    fn bind_service(&mut self, input: String, edited: Value) {
        let process = sleeper();
        if self.is_bound(
            self.host
                .run_hook(&edited, "createRuntime", "container", process.pid()),
        ) {
            self.started(
                &lease_in(&edited),
                Kind::Service {
                    input,
                    edited,
                    process,
                },
            );
        }
    }

    fn tfgpu(&self, words: &str) -> Command {
        self.person.tfgpu(self.host, words)
    }

    fn start_daemon(&mut self, request: &str) {
        let _direct = self.model.direct_requests.read().unwrap();
        let shapes = daemons::shapes(self.person);
        let shape = shapes[self.below(shapes.len())];
        let run = self.tfgpu(&format!("run {}", flags(request)));
        let daemon = match Daemon::start(self.host, run, shape) {
            Ok(daemon) => daemon,
            Err(outcome) => return self.refused(outcome),
        };
        self.model.count("daemons");
        if self.below(3) == 0 {
            daemon.kill_keeper();
            self.model.count("keepers killed");
        }
        let told = format!("{} {}", daemon.id, daemon.told);
        self.started(&told, Kind::Daemon(daemon));
    }

    /// Each user judges for themselves which work is alive, and must find the residents' too.
    fn look_at_status(&self) {
        let status = json(&self.tfgpu("status --json").ok());
        let listed = column(&status["leases"], "id");
        for Workload { id, .. } in &self.running {
            assert!(listed.contains(&id.as_str()), "{id} is not in {status}");
        }
        let residents_gpu = &status["gpus"][super::GPUS];
        assert_eq!(residents_gpu["outside_bytes"], 0, "{status}");
    }

    fn start_job(&mut self, request: &str) {
        let _direct = self.model.direct_requests.read().unwrap();
        let mut job = self.tfgpu(&format!("run {} sh -c", flags(request)));
        on_hosts_clock(&mut job, self.model);
        let job = job.arg(format!("{SAY_LEASE}; exec sleep 3600")).start("");
        let Some(job) = self.wait_or_kill(job, |job| job.stdout().ends_with('\n')) else {
            return;
        };
        let told = job.stdout();
        if told.is_empty() {
            self.refused(job.finish());
        } else {
            self.started(&told, Kind::Job(job));
        }
    }

    fn submit_or_cancel(&mut self, request: &str) {
        if let Some(id) = self.queued.take() {
            // It may have started since it was last looked at.
            self.stop(&id, &[exit::NO_ROOM, TERMINATED]);
            self.model.count("cancelled");
            return;
        }
        let script = format!("{SAY_LEASE}; {}", daemons::stay());
        let mut job = self.tfgpu(&format!("run --detach --wait 1h {} sh -c", flags(request)));
        let outcome = job.arg(script).run();
        if self.lacked_space(&outcome) {
            return;
        }
        // A job that is cancelled before there is space for it in the ledger is known only to its owner's queue.
        let is_in_ledger = !outcome.stderr.contains(DISK_IS_FULL);
        let id = outcome.ok().trim().to_owned();
        if is_in_ledger {
            self.model.expect_in_history(&id, "waiter");
        }
        self.queued = Some(id);
        self.model.count("queued");
    }

    fn notice_start(&mut self) {
        let Some(id) = self.queued.clone() else {
            return;
        };
        let told = read(self.person.job_folder(self.host, &id).join("output"));
        if told.ends_with('\n') {
            assert!(told.starts_with(&id), "{id} has lost its place: {told}");
            self.queued = None;
            self.model.count("started from the queue");
            self.started(&told, Kind::Detached);
        }
    }

    /// Stops a detached job, which must then have one of these exit codes.
    fn stop(&mut self, id: &str, codes: &[i32]) {
        let stop = self.tfgpu("stop").arg(id).start("");
        match self.finish_or_kill(stop) {
            Some(outcome) => drop(outcome.ok()),
            // The call that was killed may have done its work, and this one then finds no such job.
            None => drop(self.tfgpu("stop").arg(id).run()),
        }
        let outcome = self.tfgpu("wait").arg(id).run();
        assert!(
            codes.contains(&outcome.status.code().unwrap()),
            "{outcome:?}"
        );
        std::fs::remove_dir_all(self.person.job_folder(self.host, id)).unwrap();
    }

    /// A new request may fail while the ledger's disk is full.
    fn lacked_space(&self, outcome: &Outcome) -> bool {
        let lacked = !outcome.status.success() && outcome.stderr.contains(DISK_IS_FULL);
        if lacked {
            self.model.count("lacked space");
        }
        lacked
    }

    fn refused(&self, outcome: Outcome) {
        if self.lacked_space(&outcome) {
            return;
        }
        outcome.exits(exit::NO_ROOM);
        self.model.count("refused");
    }

    /// Adds a workload to the model. The workload was `told` its lease, as `ID UUIDS MIB`.
    fn started(&mut self, told: &str, kind: Kind) {
        let [id, uuids, mib] = Vec::from_iter(told.split_whitespace())[..] else {
            panic!("{told}");
        };
        self.model.expect_in_history(id, (&kind).into());
        let gpus = self.host.indices(uuids);
        let mib = mib.parse().unwrap();
        for gpu in &gpus {
            let held = &mut self.model.held.lock().unwrap()[*gpu];
            *held += mib;
            assert!(
                *held <= CAPACITY,
                "GPU {gpu} is overbooked: {}",
                json!(self.host.leases())
            );
        }
        self.model.count("granted");
        self.running.push(Workload {
            id: id.into(),
            gpus,
            mib,
            kind,
        });
    }

    fn end_or_restart(&mut self) {
        let index = self.below(self.running.len());
        let workload = self.running.swap_remove(index);
        let id = &workload.id;
        let record = self.host.path(&format!("state/{id}.lease"));
        assert!(record.exists(), "{id} has lost its lease");
        for gpu in workload.gpus {
            self.model.held.lock().unwrap()[gpu] -= workload.mib;
        }
        match workload.kind {
            Kind::Job(mut process) => assert!(process.is_running(), "{id} was stopped"),
            Kind::Daemon(daemon) => self.end_daemon(&daemon),
            Kind::Detached => {
                self.stop(id, &[TERMINATED]);
                self.model.count("stopped");
            }
            Kind::Container { edited, process } => self.end_container(&edited, process),
            Kind::Service {
                input,
                edited,
                process,
            } if self.below(2) == 0 => {
                self.restart(input, &edited, process);
            }
            Kind::Service {
                edited, process, ..
            } => {
                self.end_container(&edited, process);
                let released = self.host.tfgpu("release").arg(id).run();
                // A step of the clock can have cut the container's grace short.
                if released.status.code() != Some(exit::INVALID) {
                    released.ok();
                }
            }
        }
    }

    fn end_daemon(&mut self, daemon: &Daemon) {
        daemon.assert_has_lease(self.host);
        if self.below(2) == 0 {
            return daemon.kill();
        }
        self.tfgpu("stop").arg(&daemon.id).ok();
        assert!(!daemon.is_running(), "{} has survived its stop", daemon.id);
        self.model.count("stopped");
    }

    /// Half of the containers end without their poststop hook.
    fn end_container(&mut self, edited: &Value, process: Background) {
        drop(process);
        if self.below(2) == 0 {
            let poststop = self.host.start_hook(edited, "poststop", "container", 0);
            if let Some(outcome) = self.finish_or_kill(poststop) {
                outcome.ok();
            }
        }
    }

    fn restart(&mut self, input: String, edited: &Value, process: Background) {
        let _calm = self.model.calm.read().unwrap();
        let _no_direct = self.model.direct_requests.write().unwrap();
        self.end_container(edited, process);
        let again = json(&self.host.tfgpu("hook precreate").feed(&input).ok());
        assert_eq!(share_in(&again), share_in(edited));
        self.model.count("restarted");
        self.bind_service(input, again);
    }
}

fn flags(request: &str) -> String {
    format!("--{}", request.replace(';', " --"))
}

/// What a container was told, as `UUIDS MIB`.
fn share_in(edited: &Value) -> String {
    ["TFGPU_GPUS", "TFGPU_MEMORY_MIB"]
        .map(|key| env_of(edited, key).unwrap())
        .join(" ")
}

/// The same, after the lease's ID.
fn lease_in(edited: &Value) -> String {
    let id = env_of(edited, "TFGPU_LEASE").unwrap();
    format!("{id} {}", share_in(edited))
}
