//! Submitting jobs on a simulated host, and asking after them.

use super::Host;
use crate::support::{Run, items, json, read, until, write};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

impl Host {
    /// `tfgpu submit` of a script for `sh`, which runs in the host's directory.
    pub fn submission(&self, flags: &str, script: &str) -> Command {
        let mut submit = self.tfgpu(&format!("submit {flags} -- sh -c"));
        submit.arg(script).current_dir(self.path(""));
        submit
    }

    /// Returns the jobs' IDs.
    #[track_caller]
    pub fn submit(&self, flags: &str, script: &str) -> Vec<String> {
        let ids = self.submission(flags, script).ok();
        ids.lines().map(String::from).collect()
    }

    /// Like `submit`, for one job.
    #[track_caller]
    pub fn submit_one(&self, flags: &str, script: &str) -> String {
        self.submission(flags, script).ok().trim().to_owned()
    }

    /// A script that stays until `finish_work` is called or the host is dropped.
    pub fn lasting(&self) -> String {
        format!("exec {}", self.work().display())
    }

    /// The lines that jobs have added to the file `trace` in their directory.
    pub fn trace(&self) -> Vec<String> {
        let trace = std::fs::read_to_string(self.path("trace")).unwrap_or_default();
        trace.lines().map(String::from).collect()
    }

    /// The directory of the one queue that has been used.
    pub fn queue_folder(&self) -> PathBuf {
        let mut queues = self.path("home-state/tfgpu/queues").read_dir().unwrap();
        queues.next().unwrap().unwrap().path()
    }

    #[track_caller]
    pub fn last_line_of(&self, job: &str) -> String {
        let log = self.tfgpu("logs").arg(job).ok();
        log.lines().last().unwrap().to_owned()
    }

    /// `jobs --json` of these names and IDs, or of all.
    #[track_caller]
    pub fn jobs(&self, which: &str) -> Vec<Value> {
        items(&json(&self.tfgpu("jobs --json").words(which).ok())).to_vec()
    }

    /// Each job's outcome, or its state until it has one.
    #[track_caller]
    pub fn states(&self, which: &str) -> Vec<String> {
        let state = |job: &Value| {
            job["outcome"]
                .as_str()
                .or(job["state"].as_str())
                .unwrap()
                .to_owned()
        };
        self.jobs(which).iter().map(state).collect()
    }

    #[track_caller]
    pub fn wait_for_states(&self, which: &str, expected: &[&str]) {
        until(&format!("{which} is {expected:?}"), || {
            self.states(which) == expected
        });
    }

    /// Waits for the jobs to end, and returns their outcomes.
    #[track_caller]
    pub fn outcomes(&self, which: &str) -> Vec<String> {
        self.tfgpu("wait").words(which).run();
        self.states(which)
    }

    /// What a job has printed itself.
    #[track_caller]
    pub fn output_of(&self, job: &str) -> String {
        let log = self.tfgpu("logs").arg(job).ok();
        let own = log
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("tfgpu: job "));
        own.collect()
    }

    /// Moves every time in the queue's log into the past, once all jobs have ended.
    pub fn let_days_pass(&self, days: u64) {
        fn move_back(value: &mut Value, millis: u64) {
            for (key, inner) in value.as_object_mut().into_iter().flatten() {
                match inner.as_u64() {
                    Some(time) if key == "unix_ms" => *inner = (time - millis).into(),
                    _ => move_back(inner, millis),
                }
            }
        }
        until("the runner has gone", || self.runner().is_none());
        let log = self.queue_folder().join("log");
        let mut events = Vec::from_iter(read(&log).lines().map(json));
        for event in &mut events {
            move_back(event, days * 24 * 3600 * 1000);
        }
        write(
            log,
            String::from_iter(events.iter().map(|event| format!("{event}\n"))),
        );
    }

    /// Does nothing if the runner has exited by itself.
    pub fn kill_runner(&self) {
        if let Some(pid) = self.runner() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            // Its command line goes well before its locks do.
            until("the runner has gone", || {
                let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
                !stat.is_ok_and(|stat| stat.state != 'Z')
            });
        }
    }

    /// The PID of the runner of this host's jobs, if there is one.
    pub fn runner(&self) -> Option<i32> {
        let home = self.path("home-state");
        let mut processes = procfs::process::all_processes().unwrap().flatten();
        let runner = processes.find(|process| {
            let words = process.cmdline().unwrap_or_default();
            process.stat().is_ok_and(|stat| stat.comm == "tfgpu-runner")
                && words
                    .last()
                    .is_some_and(|queue| queue.starts_with(home.to_str().unwrap()))
        });
        runner.map(|process| process.pid)
    }
}
