//! Timing programs against a baseline.

use crate::support::{Host, Run};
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
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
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
