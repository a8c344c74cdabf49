//! What befalls the whole host now and then: the clock steps, a disk fills, and the monitor is killed.

use super::Model;
use crate::support::driver::stand_in;
use crate::support::*;
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

const HOUR: i64 = 3600;
const TWO_YEARS: i64 = 730 * 24 * HOUR;
const STEPS: [i64; 4] = [HOUR, -HOUR, TWO_YEARS, -TWO_YEARS];
/// A storm lasts for at least one of the monitor's rounds.
const STORM: Duration = Duration::from_millis(600);
const CALM: Duration = Duration::from_secs(3);

/// Gives a program the clock that the host has at the moment.
pub fn on_hosts_clock(command: &mut Command, model: &Model) {
    let shift = model.wall_shift.load(Relaxed);
    if shift != 0 {
        command
            .env("LD_PRELOAD", stand_in("shifted_clocks.c", "libshifted.so"))
            .env("WALL_SHIFT", shift.to_string());
    }
}

pub struct Storms<'a> {
    host: &'a Host,
    model: &'a Model,
    pub monitor: Option<Background>,
    random: TestRng,
}

impl<'a> Storms<'a> {
    pub fn new(host: &'a Host, model: &'a Model, monitor: Background, random: TestRng) -> Self {
        Self {
            host,
            model,
            monitor: Some(monitor),
            random,
        }
    }

    /// `disks` are the host's directories that are small file systems of their own.
    pub fn rage(&mut self, disks: &[&str]) {
        while !self.model.is_over.load(Relaxed) {
            self.step_clock();
            sleep(CALM);
            for disk in disks {
                self.fill(disk);
                sleep(CALM);
            }
        }
    }

    fn step_clock(&mut self) {
        let _storm = self.model.calm.write().unwrap();
        let step = STEPS[self.random.next_u32() as usize % STEPS.len()];
        self.set_clock(step);
        sleep(STORM);
        self.set_clock(0);
        self.model.count("clock steps");
    }

    /// Only a new process can be given another clock, so the monitor is killed wherever it is.
    fn set_clock(&mut self, shift: i64) {
        self.model.wall_shift.store(shift, Relaxed);
        self.monitor = None;
        let mut monitor = self.host.tfgpu("monitor");
        on_hosts_clock(&mut monitor, self.model);
        // A child of the last monitor may still have its lock.
        until("a monitor runs", || {
            let presence = self.host.path("state/monitor/presence");
            let monitor_now = self.monitor.get_or_insert_with(|| monitor.start(""));
            let pid = monitor_now.pid();
            if !monitor_now.is_running() {
                self.monitor = None;
            }
            json(&read(presence))["content"]["pid"] == pid
        });
    }

    /// Takes every page that comes free, for as long as the storm lasts.
    fn fill(&self, disk: &str) {
        const TOP_UPS: u32 = 100;
        let _storm = self.model.calm.write().unwrap();
        let path = self.host.path(disk).join("filler");
        let mut filler = File::create(&path).unwrap();
        for _ in 0..TOP_UPS {
            while filler.write_all(&[0; 1 << 16]).is_ok() {}
            sleep(STORM / TOP_UPS);
        }
        fs::remove_file(path).unwrap();
        self.model.count("full disks");
    }
}
