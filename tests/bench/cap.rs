//! What the capping library adds to a program's calls: `cargo bench --bench cap`.
//!
//! Each figure is a median of rounds that alternate with the same calls made straight to the driver.
//! The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[allow(dead_code)]
mod timing;

use serde_json::Value;
use std::path::Path;
use std::time::Instant;
use support::cap::{Notebook, capping_host, client, job, session_host, size_mib};
use support::driver::compile;
use support::*;

fn row(what: &str, times: &Value) {
    let [capped, direct] = [0, 1].map(|at| times[at].as_f64().unwrap());
    println!(
        "{what:40} {:+7.2} µs {:5.2}x  the driver alone, {direct:.2} µs",
        capped - direct,
        capped / direct
    );
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Each kind of share takes its turn in every round. It gets a new host, because the stand-in slows down with
/// each process that it has seen.
fn kinds_of_share() {
    let timing = compile("cuda/timing.c", "");
    let kinds = ["--memory 8GiB", "--memory 8GiB --up-to all", "--count 1"];
    let mut times = kinds.map(|_| Vec::new());
    for _ in 0..9 {
        for (flags, times) in kinds.iter().zip(&mut times) {
            let host = capping_host(1);
            let printed = json(&job(&host, flags).arg(&timing).arg("0").ok());
            times.push(printed["allocation"][0].as_f64().unwrap());
        }
    }
    let [fixed, growing, whole] = times.map(median);
    for (what, time) in [
        ("in a share that can grow", growing),
        ("on a whole GPU", whole),
    ] {
        println!(
            "{:40} {time:7.2} µs {:5.2}x  a fixed share, {fixed:.2} µs",
            format!("The same {what}"),
            time / fixed
        );
    }
}

/// A program takes the whole GPU in small pieces. The baseline is one start of a job.
fn growth(host: &Host) {
    const PIECE_MIB: u64 = 256;
    let mut notebook = Notebook::job(host, "--name grower --up-to all");
    let mut growths = Vec::new();
    let mut size = size_mib(host, "grower");
    loop {
        let start = Instant::now();
        if !notebook.takes(PIECE_MIB) {
            break;
        }
        let millis = start.elapsed().as_secs_f64() * 1e3;
        if std::mem::replace(&mut size, size_mib(host, "grower")) != size {
            growths.push(millis);
        }
    }
    drop(notebook);
    let start_job = |_| {
        let start = Instant::now();
        job(host, "--memory 1GiB").arg("true").status().unwrap();
        start.elapsed().as_secs_f64() * 1e3
    };
    let start = median((0..21).map(start_job).collect());
    println!("From 2 GiB to {size} MiB takes {} growths", growths.len());
    let one = median(growths);
    println!(
        "{:40} {one:7.2} ms {:5.2}x  tfgpu run true, {start:.2} ms",
        "An allocation that grows the share",
        one / start
    );
}

/// Each program starts with nothing in its environment but the config file, and the library path if it has one.
fn sessions() {
    const ROUNDS: usize = 601;
    let host = session_host(8);
    let session = host.path("data/session/lib");
    let starting = |program: &str, words: &str, path: Option<&Path>| {
        let mut command = timing::bare(&host, program, words);
        command.envs(path.map(|path| ("LD_LIBRARY_PATH", path)));
        move || timing::time(&mut command)
    };
    let python = tool("jupyter/bin/python").display().to_string();
    for (name, program, words) in [("true", "/bin/true", ""), ("Python", &python, "-c pass")] {
        let times = timing::medians(
            ROUNDS,
            [
                &mut starting(program, words, Some(&session)),
                &mut starting(program, words, None),
            ],
        );
        timing::row(&format!("{name} in a session"), times, "outside one");
    }

    let client = client().display().to_string();
    let [bare, direct, job] = timing::medians(
        ROUNDS / 6,
        [
            &mut starting(&client, "list", Some(&session)),
            &mut starting(&client, "list", Some(&host.nvml_folder)),
            &mut starting(TFGPU, &format!("run --up-to all {client} list"), None),
        ],
    );
    timing::row(
        "A program that starts CUDA, in a session",
        [bare, direct],
        "the driver alone",
    );
    timing::row("The same", [bare, job], "under tfgpu run");
}

fn main() {
    sessions();
    let host = capping_host(1);
    let timing = compile("cuda/timing.c", "");
    for others in [0, 16, 64] {
        let times = json(
            &job(&host, "--memory 64GiB")
                .arg(&timing)
                .arg(others.to_string())
                .ok(),
        );
        row(
            &format!("Allocate and free, beside {others} others"),
            &times["allocation"],
        );
        if others == 0 {
            row("Launch a kernel", &times["launch"]);
            println!("The launch is wrapped: {}", times["launch_is_wrapped"]);
        }
    }
    kinds_of_share();
    growth(&capping_host(1));
}
