//! Pods bound per second, with and without the extender: `cargo bench --features cluster --bench cluster`, as root.
//!
//! The API server and the scheduler are real. The nodes exist only in the API.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

use serde_json::json;

use support::cluster::Cluster;
use support::scheduling::{CLUSTER, node, scheduled};
use support::*;

const PODS: usize = 1000;
const ROUNDS: usize = 3;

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

/// Pods a second, from the first binding to the last, of pods that were all waiting.
fn rate(cluster: &Cluster, extended: bool) -> f64 {
    cluster.create(
        &(0..PODS)
            .map(|n| scheduled(&format!("p{n}"), "fraction=0.25"))
            .collect::<Vec<_>>(),
    );
    let scheduler = cluster.scheduler(|shipped| {
        let (before, extenders) = shipped.split_once("extenders:").unwrap();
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
    // Its log has each binding's time. A watch would cost the API server, and be cut off for lagging.
    let bindings = || -> Vec<f64> {
        let seconds = |clock: &str| {
            clock
                .split(':')
                .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
        };
        let [_, log] = scheduler.said();
        log.lines()
            .filter(|line| line.contains("Successfully bound"))
            .map(|line| seconds(line.split(' ').nth(1).unwrap()))
            .collect()
    };
    until("all are bound", || bindings().len() >= PODS);
    let times = bindings();
    drop(scheduler);
    cluster
        .kubectl("delete --raw /api/v1/namespaces/default/pods?gracePeriodSeconds=0")
        .ok();
    PODS as f64 / (times[PODS - 1] - times[0]).rem_euclid(86_400.0)
}

fn main() {
    engines::isolate_bench();
    let cluster = Cluster::control_plane().with_tfgpu();
    let report = json(&Host::new(8).program(CLUSTER, "report").ok()).to_string();
    let extender = cluster.extender();
    println!("nodes  pods/s with  without  ratio  extender's CPU per pod");
    for range in [0..50, 50..500] {
        let with_report = |name: String| {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": name, "namespace": "tfgpu", "annotations": {"tfgpu.report": report}},
                "spec": {"renewTime": "2999-01-01T00:00:00.000000Z", "leaseDurationSeconds": 45},
            });
            [node(&name), lease]
        };
        cluster.create(
            &range
                .clone()
                .flat_map(|n| with_report(format!("n{n}")))
                .collect::<Vec<_>>(),
        );
        let mut rates = [Vec::new(), Vec::new()];
        let mut spent = 0.0;
        for _ in 0..ROUNDS {
            let before = busy(&extender);
            rates[0].push(rate(&cluster, true));
            spent += busy(&extender) - before;
            // The baseline must not pay for the extender's watches.
            extender.signal(nix::sys::signal::Signal::SIGSTOP);
            rates[1].push(rate(&cluster, false));
            extender.signal(nix::sys::signal::Signal::SIGCONT);
        }
        let [with, without] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        let each = spent * 1000.0 / (ROUNDS * PODS) as f64;
        println!(
            "{:5}  {with:11.0}  {without:7.0}  {:5.2}  {each:.2} ms",
            range.end,
            with / without
        );
    }
}
