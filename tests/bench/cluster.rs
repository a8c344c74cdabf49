//! Pods bound per second, with and without the extender: `cargo bench --features cluster --bench cluster`, as root.
//!
//! The API server and the scheduler are real. The nodes exist only in the API. With `-- NODES.csv PODS.csv`,
//! it places a part of that trace instead, and compares that with `--bench placement`.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

use serde_json::Value;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use support::cluster::Cluster;
use support::replay::{self, trace::Trace};
use support::scheduling::{CLUSTER, node, report_lease, scheduled};
use support::*;

const PODS: usize = 1000;
const TRACE_NODES: usize = 150;
const ROUNDS: usize = 3;
/// The pods' sizes, in hundredths of a GPU.
const MIXES: [(&str, &[usize]); 2] = [
    ("alike", &[25]),
    ("unlike", &[5, 10, 15, 20, 25, 30, 35, 40, 45, 50]),
];

/// As many pods of each size, shuffled in the same way every time.
fn pods(sizes: &[usize]) -> Vec<Value> {
    let mut order = Vec::from_iter(0..PODS);
    order.sort_by_key(|n| BuildHasherDefault::<DefaultHasher>::new().hash_one(n));
    let requests = order
        .iter()
        .map(|n| format!("fraction={}%", sizes[n % sizes.len()]));
    // The scheduler takes pods that were all waiting in the order of their names.
    let named = requests
        .enumerate()
        .map(|(at, request)| scheduled(&format!("p{at:04}"), &request));
    named.collect()
}

/// Seconds of processor time that a process has used.
fn busy(process: &Background) -> f64 {
    let stat = read(format!("/proc/{}/stat", process.pid()));
    stat.split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

/// The seconds since midnight of a time like `19:04:18.25`.
fn seconds(clock: &str) -> f64 {
    clock
        .split(':')
        .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
}

/// The time of each binding, from the scheduler's log. A watch would load the API server, and be
/// cut off for lagging.
fn bindings(scheduler: &Background) -> Vec<f64> {
    scheduler
        .stderr()
        .lines()
        .filter(|line| line.contains("Successfully bound"))
        .map(|line| seconds(line.split(' ').nth(1).unwrap()))
        .collect()
}

/// Pods a second, from the first binding to the last, of pods that were all waiting.
fn rate(cluster: &Cluster, pods: &[Value], extended: bool) -> f64 {
    cluster.create(pods);
    let scheduler = cluster.scheduler(|shipped| {
        let (before, extenders) = shipped.split_once("extenders:").unwrap();
        // The baseline scores as the stock scheduler does.
        let before = before.replace("disabled: [", "enabled: [");
        let config = if extended {
            shipped.into()
        } else {
            format!(
                "{before}{}",
                &extenders[extenders.find("clientConnection").unwrap()..]
            )
        };
        // The default of 50 calls a second would hold back only the baseline, which binds for itself.
        config.replace("leaderElect: true", "leaderElect: false") + "  qps: 5000\n  burst: 5000\n"
    });
    until("all are bound", || bindings(&scheduler).len() >= PODS);
    let times = bindings(&scheduler);
    drop(scheduler);
    cluster
        .kubectl("delete --raw /api/v1/namespaces/default/pods?gracePeriodSeconds=0")
        .ok();
    PODS as f64 / (times[PODS - 1] - times[0]).rem_euclid(86_400.0)
}

/// The rest of one row of the table.
fn compare(cluster: &Cluster, extender: &Background, pods: &[Value]) -> String {
    let mut rates = [Vec::new(), Vec::new()];
    let mut spent = 0.0;
    for _ in 0..ROUNDS {
        let before = busy(extender);
        rates[0].push(rate(cluster, pods, true));
        spent += busy(extender) - before;
        // The baseline must not pay for the extender's watches.
        extender.signal(nix::sys::signal::Signal::SIGSTOP);
        rates[1].push(rate(cluster, pods, false));
        extender.signal(nix::sys::signal::Signal::SIGCONT);
    }
    let [with, without] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    });
    let each = spent * 1000.0 / (ROUNDS * PODS) as f64;
    format!(
        "{with:11.0}  {without:7.0}  {:5.2}  {each:.2} ms",
        with / without
    )
}

fn compare_with_the_replay(mut cluster: Cluster, trace: &Trace) {
    cluster.start_scheduling();
    let real = replay::real::allocated(&cluster, trace, 0);
    let replayed = replay::cluster::allocated(trace, replay::cluster::DEFAULT, 0);
    println!(
        "{} nodes, {} GPUs, {} pods",
        trace.machines.len(),
        trace.gpus(),
        trace.arrivals(0).len()
    );
    println!("allocated {real:.1}% by kube-scheduler, and {replayed:.1}% in the replay");
}

fn main() {
    engines::isolate_bench();
    let trace = std::env::args()
        .any(|word| word.ends_with(".csv"))
        .then(Trace::of_arguments);
    let cluster = Cluster::control_plane().with_tfgpu();
    if let Some(trace) = trace {
        return compare_with_the_replay(cluster, &trace.thinned(TRACE_NODES));
    }
    let report = json(&Host::new(8).program(CLUSTER, "report").ok()).to_string();
    let extender = cluster.extender();
    println!("nodes  pods    pods/s with  without  ratio  extender's CPU per pod");
    for range in [0..50, 50..500] {
        let nodes = range.end;
        let added = range.flat_map(|n| {
            let name = format!("n{n}");
            [node(&name), report_lease(&name, &report)]
        });
        cluster.create(&added.collect::<Vec<_>>());
        for (mix, sizes) in MIXES {
            let figures = compare(&cluster, &extender, &pods(sizes));
            println!("{nodes:5}  {mix:6}  {figures}");
        }
    }
}
