//! What each policy wastes: `cargo bench --features cluster --bench placement -- [NODES.csv PODS.csv]`.

#[path = "../support/replay"]
#[allow(dead_code)]
mod replay {
    pub mod cluster;
    pub mod server;
    pub mod trace;
}

use replay::cluster::{DEFAULT, Setting, allocated};
use replay::server::Lab;
use replay::trace::Trace;
use std::thread;

const SEEDS: u64 = 10;
const JOBS: usize = 200_000;

fn one_host() {
    println!(
        "GPUs  policy  utilisation  whole refused when busy  shares beside another when quiet"
    );
    for gpus in [2, 4, 8] {
        let lab = Lab {
            gpus,
            policy: "pack",
            jobs: JOBS,
            utilization: 50,
        };
        let pack = lab.figures();
        for (policy, utilization) in [("spread", 50), ("pack", 50), ("auto", 50), ("auto", 100)] {
            let figures = Lab {
                policy,
                utilization,
                ..lab
            }
            .figures();
            println!(
                "{gpus:4}  {policy:6}  {utilization:10}%  {:4.1}%, {:.2} of pack's    {:4.1}%, {:.2} of pack's",
                figures.whole_refused,
                figures.whole_refused / pack.whole_refused,
                figures.beside_another,
                figures.beside_another / pack.beside_another,
            );
        }
    }
}

/// Prints the mean and the range over the seeds, and returns the mean.
fn row(title: &str, trace: &Trace, setting: Setting) -> f64 {
    let mut figures: Vec<f64> = thread::scope(|scope| {
        let runs = (0..SEEDS).map(|seed| scope.spawn(move || allocated(trace, setting, seed)));
        let runs = Vec::from_iter(runs);
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    figures.sort_by(f64::total_cmp);
    let mean = figures.iter().sum::<f64>() / SEEDS as f64;
    println!(
        "{title:52}{mean:.2}%, from {:.2} to {:.2}",
        figures[0],
        figures[figures.len() - 1]
    );
    mean
}

fn main() {
    let trace = Trace::of_arguments();
    one_host();
    println!(
        "\nA cluster of {} nodes and {} GPUs, over {SEEDS} seeds",
        trace.machines.len(),
        trace.gpus()
    );
    for policy in ["spread", "pack"] {
        row(policy, &trace, Setting { policy, ..DEFAULT });
    }
    let gpu_pods_only = Setting {
        steers_all: false,
        ..DEFAULT
    };
    row(
        "auto, with the stock scheduler for pods with no GPU",
        &trace,
        gpu_pods_only,
    );
    let mean = row("auto", &trace, DEFAULT);
    println!("allocated {mean:.1}%");
}
