//! What the capping library adds to a program's calls: `cargo bench --bench cap`.
//!
//! Each figure is a median of rounds that alternate with the same calls made straight to the driver.
//! The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

use serde_json::Value;
use support::cap::{capping_host, job};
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

fn main() {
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
}
