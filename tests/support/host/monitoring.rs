//! A simulated host's monitor, and its history.

use super::Host;
use crate::support::{Background, Run, items, json, until};
use serde_json::Value;

/// The monitor samples quickly, and keeps off the terminals of whoever runs the tests.
const MONITOR_SETTINGS: &str = "monitor.interval = '100ms'\n";

impl Host {
    /// Like `configure`, with the settings that a test's monitor needs.
    pub fn configure_monitor(&self, extra: &str) {
        self.configure(&format!("{MONITOR_SETTINGS}{extra}"));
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
