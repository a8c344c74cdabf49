//! A simulated host's monitor, and its history.

use super::Host;
use crate::support::driver::VERSION;
use crate::support::{Background, Run, items, json, until, write, write_program};
use serde_json::{Value, json};

/// The monitor samples quickly, and keeps off the terminals of whoever runs the tests.
const MONITOR_SETTINGS: &str = "monitor.interval = '100ms'\nreclaim.terminals = false\n";

impl Host {
    /// Like `configure`, with the settings that a test's monitor needs, and the proof that work shows as busy.
    pub fn configure_monitor(&self, extra: &str) {
        self.configure(&format!("{MONITOR_SETTINGS}{extra}"));
        let models = json!({"NVIDIA A100-SXM4-80GB": true});
        let proof = json!({"version": 1, "driver": VERSION, "models": models});
        write(self.path("data/work-proof.json"), proof.to_string());
    }

    /// A line for the config file, by which every notice is kept for `notices`.
    pub fn notify_setting(&self) -> String {
        let program = self.path("notify");
        write_program(&program, "#!/bin/sh\ncat >>\"$0.log\"\n");
        format!("reclaim.notify = {program:?}\n")
    }

    /// The notices about the lease with this name, such as `warning idle`.
    pub fn notices(&self, name: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.path("notify.log")).unwrap_or_default();
        let notices = log
            .lines()
            .map(json)
            .filter(|notice| notice["name"] == name);
        let words = notices.map(|notice| format!("{} {}", notice["event"], notice["reason"]));
        words.map(|words| words.replace('"', "")).collect()
    }

    /// Checks that the lease is warned and then stopped, and that history gives the same reason.
    #[track_caller]
    pub fn assert_reclaimed(&self, name: &str, reason: &str) {
        self.await_end(name, reason);
        let stop = format!("stop {reason}");
        until("the stop is told", || self.notices(name).contains(&stop));
        // A busy machine can make the monitor miss a sample, and so warn again.
        let mut notices = self.notices(name);
        notices.dedup();
        assert_eq!(notices, [format!("warning {reason}"), stop]);
    }

    /// A monitor, once it has taken its first sample.
    #[track_caller]
    pub fn monitor(&self) -> Background {
        let mut monitor = self.tfgpu("monitor").start("");
        until("the monitor is running", || {
            assert!(monitor.is_running(), "{:?}", monitor.said());
            let asked = self.tfgpu("history").run();
            asked.status.success() && asked.stderr.is_empty()
        });
        monitor
    }

    /// Waits until the monitor has taken this many more samples.
    pub fn await_samples(&self, count: usize) {
        let watchlist = || std::fs::read(self.path("state/monitor/watchlist")).ok();
        for _ in 0..count {
            let before = watchlist();
            until("the monitor takes a sample", || watchlist() != before);
        }
    }

    /// Every lease and refusal, oldest first.
    #[track_caller]
    pub fn history(&self) -> Vec<Value> {
        items(&json(&self.tfgpu("history --json --since 99y").ok())).to_vec()
    }

    /// What history has of the lease with this name, once it has ended for this reason.
    #[track_caller]
    pub fn await_end(&self, name: &str, reason: &str) -> Value {
        let find = || {
            let mut all = self.history().into_iter();
            all.find(|item| item["name"] == name && item["reason"] == reason)
        };
        until(&format!("{name} has ended as {reason}"), || {
            find().is_some()
        });
        find().unwrap()
    }

    /// The rows of `usage` with these flags.
    #[track_caller]
    pub fn usage(&self, flags: &str) -> Vec<Value> {
        items(&json(&self.tfgpu("usage --json").words(flags).ok())["rows"]).to_vec()
    }
}
