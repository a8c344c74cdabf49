//! How fast jobs are submitted and handed over: `cargo bench --bench jobs`, as root.
//!
//! The baselines are the real task-spooler and pueue, and an empty host. The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[allow(dead_code)]
mod timing;

use procfs::process::Process;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use support::engines::{add_user, isolate_bench};
use support::*;
use timing::{bare, figure, medians, row, time};

const CHAIN: usize = 200;
/// pueue is too slow for a whole chain.
const PUEUES_CHAIN: usize = 20;
const SWEEP: usize = 10_000;
/// A trivial job, which prints the time at which it has started.
const STAMP: &str = "/bin/date +%s%N";

fn tfgpu(host: &Host, words: &str) -> Command {
    let mut command = bare(host, TFGPU, words);
    command.env("XDG_STATE_HOME", host.path("home-state"));
    command
}

/// The milliseconds between each start and the next, the shortest first.
fn gaps(stamps: &str) -> Vec<f64> {
    let starts = Vec::from_iter(stamps.lines().flat_map(str::parse::<u64>));
    let mut gaps = Vec::from_iter(
        starts
            .windows(2)
            .map(|pair| (pair[1] - pair[0]) as f64 / 1e6),
    );
    gaps.sort_by(f64::total_cmp);
    gaps
}

fn median(sorted: &[f64]) -> f64 {
    sorted[sorted.len() / 2]
}

/// All the jobs want the same whole GPU, and are queued before the first may start.
fn tfgpus_gaps(host: &Host, jobs: usize, command: &str) -> Vec<f64> {
    let gate = host.job("--devices 0");
    let words = format!("submit --devices 0 --name chain --each n=1..{jobs} {command}");
    tfgpu(host, &words).ok();
    drop(gate);
    tfgpu(host, "wait chain").ok();
    gaps(&tfgpu(host, "logs chain").ok())
}

fn task_spoolers_gap() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let tsp = |words: &str| {
        let mut tsp = Command::new(tool("task-spooler/usr/bin/tsp"));
        tsp.env_clear().env("TMPDIR", folder.path()).words(words);
        tsp.env("TS_SOCKET", folder.path().join("socket")).ok()
    };
    let gate = tsp("/bin/sleep 600");
    let ids = Vec::from_iter((0..CHAIN).map(|_| tsp(STAMP)));
    tsp(&format!("-k {gate}"));
    tsp("-w");
    let stamps = String::from_iter(ids.iter().map(|id| tsp(&format!("-c {id}"))));
    tsp("-K");
    median(&gaps(&stamps))
}

fn pueues_gap() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let program = |name: &str| {
        let mut program = Command::new(tool("pueue/bin").join(name));
        program
            .env_clear()
            .env("HOME", folder.path())
            .env("PATH", "/bin");
        program
    };
    let _daemon = program("pueued").start("");
    until("pueue answers", || {
        program("pueue").arg("pause").run().status.success()
    });
    let stamps = folder.path().join("stamps");
    for _ in 0..PUEUES_CHAIN {
        program("pueue")
            .arg("add")
            .arg(format!("{STAMP} >>{}", stamps.display()))
            .ok();
    }
    program("pueue").arg("start").ok();
    program("pueue").arg("wait").ok();
    median(&gaps(&read(stamps)))
}

fn hand_overs() {
    let ours = &mut || median(&tfgpus_gaps(&Host::new(8), CHAIN, STAMP));
    let [ours, spooler] = medians(5, [ours, &mut task_spoolers_gap]);
    row(
        "from one job's start to the next",
        [ours, spooler],
        "task-spooler",
    );
    row("", [ours, pueues_gap()], "pueue");
}

/// Another user's, on a GPU that the sweep does not want.
fn time_others_job(host: &Host) -> f64 {
    // A start would wait for the last job's keeper, which would slow the baseline as well.
    sleep(Duration::from_millis(50));
    let mut job = bare(
        host,
        "/usr/bin/tfgpu",
        "run --memory 1GiB --devices 1-7 /bin/true",
    );
    time(job.uid(add_user("bob").uid.as_raw()).current_dir("/"))
}

/// The lease expires at once, so that the ledger stays as it is.
fn time_precreate(host: &Host) -> f64 {
    let mut hook = bare(host, TFGPU, "hook precreate");
    time(hook.stdin(File::open(host.path("spec.json")).unwrap()))
}

fn shared_host() -> Host {
    let host = Host::new(8);
    host.configure("pending_timeout = '1ms'");
    host.open_ledger_to_all();
    write(
        host.path("spec.json"),
        spec("podman-5", "memory=1GiB").to_string(),
    );
    host
}

fn large_sweep() {
    Version::New.install();
    let (host, empty) = (shared_host(), shared_host());
    let gate = host.job("--devices 0");
    let words = format!("submit --devices 0 --name large --each n=1..{SWEEP} /bin/sleep 600.{{n}}");
    figure(
        "a sweep of 10,000 is submitted in",
        time(&mut tfgpu(&host, &words)),
        "ms",
    );

    let runner = Process::new(host.runner().unwrap()).unwrap();
    let cpu_time = || runner.schedstat().unwrap().sum_exec_runtime as f64 / 1e9;
    let (before, began) = (cpu_time(), Instant::now());
    sleep(Duration::from_secs(20));
    let used = (cpu_time() - before) / began.elapsed().as_secs_f64();
    figure(
        "  it waits in at most",
        runner.status().unwrap().vmhwm.unwrap() as f64 / 1024.0,
        "MiB",
    );
    figure("  and in", 100.0 * used, "% of one core");

    let compare = |what, start: fn(&Host) -> f64| {
        row(
            what,
            medians(101, [&mut || start(&host), &mut || start(&empty)]),
            "on an empty host",
        );
    };
    compare("  another user's tfgpu run true", time_others_job);
    compare("  hook precreate", time_precreate);
    figure(
        "  tfgpu jobs lists it in",
        time(&mut tfgpu(&host, "jobs")),
        "ms",
    );
    figure(
        "  tfgpu stop cancels it in",
        time(&mut tfgpu(&host, "stop large")),
        "ms",
    );
    drop(gate);
}

fn slow_driver() {
    let mut host = Host::new(8);
    for gpu in 0..8 {
        host.quirk(gpu, Quirk::TakesMs("open", 100));
    }
    let reading = time(&mut tfgpu(&host, "explain"));
    let against = "one reading";
    let gate = host.job("--devices 0");
    let submit = |flags: &str| {
        time(tfgpu(&host, &format!("submit --devices 0 {flags} /bin/true")).stderr(Stdio::null()))
    };
    row(
        "slow driver: submitting 100 jobs",
        [submit("--each n=1..100"), reading],
        against,
    );
    let more = medians(21, [&mut || submit("")])[0];
    row("  one more like them", [more, reading], against);
    tfgpu(&host, "stop true").ok();
    drop(gate);

    let gaps = tfgpus_gaps(&host, 21, STAMP);
    row(
        "  a hand-over, at the median",
        [median(&gaps), reading],
        against,
    );
    row("  and at worst", [gaps[gaps.len() - 1], reading], against);
}

fn main() {
    isolate_bench();
    hand_overs();
    large_sweep();
    slow_driver();
}
