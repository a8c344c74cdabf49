//! One user of the host, who does things at random.

use super::Model;
use crate::support::driver::CAPACITY;
use crate::support::*;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const REQUESTS: [&str; 6] = [
    "fraction=1/4",
    "fraction=1/3",
    "fraction=0.1",
    "memory=30GiB",
    "count=1",
    "fraction=1/5;count=2",
];
const SAY_SHARE: &str = "echo $TFGPU_GPUS $TFGPU_MEMORY_MIB";
const TERMINATED: i32 = 128 + 15;

struct Workload {
    gpus: Vec<usize>,
    mib: u64,
    kind: Kind,
}

enum Kind {
    Job(Background),
    Detached {
        id: String,
    },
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
    random: TestRng,
    /// How long the last whole call took, so that kills land all through one on any machine.
    pace: Duration,
    running: Vec<Workload>,
    /// The ID of a detached job that has not been seen to start.
    queued: Option<String>,
}

impl<'a> Worker<'a> {
    pub fn new(host: &'a Host, model: &'a Model, random: TestRng) -> Self {
        Self {
            host,
            model,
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
            match self.below(7) {
                0 | 1 => self.start_container(request),
                2 | 3 => self.start_job(request),
                4 | 5 => self.start_service(request),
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
            self.started(&share_in(&edited), Kind::Container { edited, process });
        }
    }

    fn is_bound(&self, bind: Outcome) -> bool {
        if bind.status.success() {
            return true;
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
                &share_in(&edited),
                Kind::Service {
                    input,
                    edited,
                    process,
                },
            );
        }
    }

    fn start_job(&mut self, request: &str) {
        let _direct = self.model.direct_requests.read().unwrap();
        let mut job = self.host.tfgpu(&format!("run {} sh -c", flags(request)));
        let job = job.arg(format!("{SAY_SHARE}; exec sleep 3600")).start("");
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
        // The job ends with the tests, even if they fail.
        let script = format!(
            "{SAY_SHARE}; exec tail -f /dev/null --pid={}",
            std::process::id()
        );
        let mut job = self
            .host
            .tfgpu(&format!("run --detach --wait 1h {} sh -c", flags(request)));
        self.queued = Some(job.arg(script).ok().trim().to_owned());
        self.model.count("queued");
    }

    fn job_folder(&self, id: &str) -> PathBuf {
        self.host.path("home-state/tfgpu/jobs").join(id)
    }

    fn notice_start(&mut self) {
        let Some(id) = self.queued.clone() else {
            return;
        };
        let told = read(self.job_folder(&id).join("output"));
        if told.ends_with('\n') {
            self.queued = None;
            self.model.count("started from the queue");
            self.started(&told, Kind::Detached { id });
        }
    }

    /// Stops a detached job, which must then have one of these exit codes.
    fn stop(&mut self, id: &str, codes: &[i32]) {
        let stop = self.host.tfgpu("stop").arg(id).start("");
        match self.finish_or_kill(stop) {
            Some(outcome) => drop(outcome.ok()),
            // The call that was killed may have done its work, and this one then finds no such job.
            None => drop(self.host.tfgpu("stop").arg(id).run()),
        }
        let outcome = self.host.tfgpu("wait").arg(id).run();
        assert!(
            codes.contains(&outcome.status.code().unwrap()),
            "{outcome:?}"
        );
        std::fs::remove_dir_all(self.job_folder(id)).unwrap();
    }

    fn refused(&self, outcome: Outcome) {
        outcome.exits(exit::NO_ROOM);
        self.model.count("refused");
    }

    /// Adds a workload to the model. It was `told` its GPUs and its share, as `UUIDS MIB`.
    fn started(&mut self, told: &str, kind: Kind) {
        let (uuids, mib) = told.trim().split_once(' ').unwrap();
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
        self.running.push(Workload { gpus, mib, kind });
    }

    fn end_or_restart(&mut self) {
        let index = self.below(self.running.len());
        let workload = self.running.swap_remove(index);
        for gpu in workload.gpus {
            self.model.held.lock().unwrap()[gpu] -= workload.mib;
        }
        match workload.kind {
            Kind::Job(process) => drop(process),
            Kind::Detached { id } => {
                self.stop(&id, &[TERMINATED]);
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
                let id = env_of(&edited, "TFGPU_LEASE").unwrap();
                self.host.tfgpu("release").arg(id).ok();
            }
        }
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
