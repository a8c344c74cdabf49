//! Timing programs against a baseline.

use crate::support::engines::rootfs;
use crate::support::{Background, Host, Run, command, json, read};
use procfs::process::Process;
use std::process::{Command, Stdio};
use std::time::Instant;

/// The milliseconds that the program's own run takes. Its output is thrown away.
pub fn time(command: &mut Command) -> f64 {
    command.stdout(Stdio::null());
    let start = Instant::now();
    let status = command.status().unwrap();
    let taken = start.elapsed();
    assert!(status.success(), "{command:?}: {status}");
    taken.as_secs_f64() * 1000.0
}

pub fn medians<const N: usize>(
    rounds: usize,
    contenders: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for round in 0..rounds {
        for turn in 0..N {
            let who = (round + turn) % N;
            times[who].push(contenders[who]());
        }
    }
    times.map(median)
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub fn row(what: &str, [ours, baseline]: [f64; 2], against: &str) {
    println!(
        "{what:42} {ours:8.2} ms {:6.2}x  {against}, {baseline:.2} ms",
        ours / baseline
    );
}

/// Cargo's own variables would slow every dynamic link down.
pub fn bare(host: &Host, program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("TFGPU_CONFIG", host.config_path())
        .words(words);
    command
}

/// runc's default spec for a bundle in the host's directory, with the tests' root file system and no terminal.
pub fn runc_spec(host: &Host) -> serde_json::Value {
    command("runc spec --bundle").arg(host.path("")).ok();
    let mut spec = json(&read(host.path("config.json")));
    spec["root"]["path"] = rootfs("rootfs").to_str().into();
    spec["process"]["terminal"] = false.into();
    spec
}

pub fn figure(what: &str, value: f64, unit: &str) {
    println!("{what:42} {value:8.2} {unit}");
}

/// In seconds, with that of the children that have read NVML for them.
pub fn cpu_time(processes: &[Background]) -> f64 {
    let mut total = 0.0;
    for process in processes {
        let process = Process::new(process.pid().cast_signed()).unwrap();
        let stat = process.stat().unwrap();
        total += process.schedstat().unwrap().sum_exec_runtime as f64 / 1e9;
        total += (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
    }
    total
}
