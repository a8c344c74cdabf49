//! What tfgpu adds to a container's start: `cargo bench --bench start [ROW…]`, as root.
//!
//! Each figure is a median of runs that alternate with its baseline's. The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[allow(dead_code)]
mod timing;

use serde_json::Value;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;
use support::engines::isolate_bench;
use support::*;
use timing::{bare, median, medians, row, runc_spec, time};

const RUNC: &str = "/usr/sbin/runc";

/// Eight GPUs, and a spec to ask with.
struct Busy {
    host: Host,
    _containers: Vec<Background>,
    records: Vec<std::ffi::OsString>,
}

impl Busy {
    /// Each lease is bound to a process that uses its GPU.
    fn new(leases: usize, spec: &Value) -> Self {
        let mut host = Host::new(8);
        let started: Vec<_> = (0..leases).map(|_| host.start("memory=1GiB")).collect();
        for (spec, process) in &started {
            let gpu = host.indices(env_of(spec, "TFGPU_GPUS").unwrap())[0];
            host.change(|scenario| scenario.cards[gpu].processes.push((process.pid(), 900)));
        }
        write(host.path("spec.json"), spec.to_string());
        let records = fs::read_dir(host.path("state"))
            .into_iter()
            .flatten()
            .map(|file| file.unwrap().file_name())
            .collect();
        Self {
            host,
            _containers: started.into_iter().map(|(_, process)| process).collect(),
            records,
        }
    }

    fn fed(&self, program: &str, words: &str) -> Command {
        let mut command = bare(&self.host, program, words);
        command.stdin(File::open(self.host.path("spec.json")).unwrap());
        command
    }

    fn precreate(&self) -> f64 {
        let taken = time(&mut self.fed(TFGPU, "hook precreate"));
        self.reset();
        taken
    }

    fn reset(&self) {
        for file in fs::read_dir(self.host.path("state"))
            .unwrap()
            .map(Result::unwrap)
        {
            if !self.records.contains(&file.file_name()) {
                fs::remove_file(file.path())
                    .or_else(|_| fs::remove_dir_all(file.path()))
                    .unwrap();
            }
        }
    }
}

const CALLS: [&str; 3] = ["create", "start", "delete"];

/// The milliseconds that a runtime takes for each of `CALLS`.
fn time_calls(host: &Host, spec: &Value, runtime: &str) -> [f64; 3] {
    write(host.path("config.json"), spec.to_string());
    CALLS.map(|call| {
        if call == "delete" {
            until("it has stopped", || {
                json(&command("runc state bench").ok())["status"] == "stopped"
            });
        }
        time_call(host, runtime, &format!("{call} bench"))
    })
}

fn time_lifecycle(host: &Host, spec: &Value, runtime: &str) -> f64 {
    time_calls(host, spec, runtime).iter().sum()
}

fn time_call(host: &Host, runtime: &str, words: &str) -> f64 {
    time(
        bare(host, runtime, words)
            .current_dir(host.path(""))
            .stdin(Stdio::null()),
    )
}

/// A spec whose container exits at once.
fn short_lived_spec(host: &Host) -> Value {
    let mut spec = runc_spec(host);
    spec["process"]["args"] = ["/bin/true"].as_slice().into();
    spec
}

fn asking_spec(host: &Host) -> Value {
    let mut spec = short_lived_spec(host);
    spec["annotations"] = annotations("fraction=0.25").collect();
    spec
}

/// As after an engine's `--rm`, no room is kept for a restart, which would fill the GPUs.
fn with_runc(host: Host, settings: &str) -> Host {
    host.configure(&format!(
        "runtime = {RUNC:?}\nrestart_grace = 0\n{settings}"
    ));
    host
}

/// A spec with the mounts and devices that tfgpu adds, for bare runc. No design can start faster than that.
fn edited_by_hand(host: &Host, spec: &Value) -> Value {
    let mut edited = json(&host.precreate(spec).ok());
    edited["hooks"] = Value::Null;
    edited
}

fn lifecycle() {
    for (what, settings) in [
        ("create, start and delete, with a GPU", "enforce = 'off'"),
        ("the same with the capping library", "enforce = 'library'"),
    ] {
        let host = with_runc(Host::with_cuda(8), settings);
        let spec = asking_spec(&host);
        let edited = edited_by_hand(&host, &spec);
        let mut calls = [RUNTIME, RUNC].map(|_| Vec::new());
        let [of_ours, of_bare] = &mut calls;
        let run = |runtime, calls: &mut Vec<[f64; 3]>| {
            let times = time_calls(&host, &spec, runtime);
            calls.push(times);
            times.iter().sum()
        };
        let [ours, floor, bare] = medians(
            201,
            [
                &mut || run(RUNTIME, of_ours),
                &mut || time_lifecycle(&host, &edited, RUNC),
                &mut || run(RUNC, of_bare),
            ],
        );
        row(what, [ours, bare], "bare runc");
        for (at, call) in CALLS.iter().enumerate() {
            let of_call =
                |calls: &Vec<[f64; 3]>| median(calls.iter().map(|times| times[at]).collect());
            row(
                &format!("  its {call}"),
                calls.each_ref().map(of_call),
                "bare runc",
            );
        }
        row(
            "  runc with only its mounts and devices",
            [floor, bare],
            "bare runc",
        );
    }
}

fn no_gpu() {
    let host = with_runc(Host::new(8), "");
    let least = host.path("least");
    let source = format!(
        "#include <unistd.h>\nint main(int n, char **words) {{ return execv({RUNC:?}, words); }}"
    );
    command("cc -O2 -x c - -o").arg(&least).feed(&source).ok();
    let spec = short_lived_spec(&host);
    let run = |runtime| time_lifecycle(&host, &spec, runtime);
    let [ours, floor, bare] = medians(
        501,
        [
            &mut || run(RUNTIME),
            &mut || run(least.to_str().unwrap()),
            &mut || run(RUNC),
        ],
    );
    row(
        "create, start and delete, with no GPU",
        [ours, bare],
        "bare runc",
    );
    row(
        "  with a wrapper in C that only calls exec",
        [floor, bare],
        "bare runc",
    );
}

fn slow_driver() {
    let mut host = with_runc(Host::new(8), "");
    for gpu in 0..8 {
        host.quirk(gpu, Quirk::TakesMs("open", 100));
    }
    let spec = asking_spec(&host);
    let mut pinned = spec.clone();
    pinned["annotations"]["tfgpu.devices"] = host.uuid(5).into();
    let run = |runtime| time_lifecycle(&host, &spec, runtime);
    let [ours, named, bare_runc, reading] = medians(
        11,
        [
            &mut || run(RUNTIME),
            &mut || time_lifecycle(&host, &pinned, RUNTIME),
            &mut || run(RUNC),
            &mut || time(&mut bare(&host, TFGPU, "explain")),
        ],
    );
    row(
        "added by 8 GPUs that open in 100 ms each",
        [ours - bare_runc, reading],
        "one reading",
    );
    row(
        "  if its GPU is named, as for a pod",
        [named - bare_runc, reading],
        "one reading",
    );
}

fn pass_through() {
    let host = Host::new(8);
    host.configure("runtime = '/bin/true'");
    let call = |program| time(&mut bare(&host, program, "--root /run/bench state bench"));
    row(
        "a call that passes through",
        medians(2001, [&mut || call(RUNTIME), &mut || call("/bin/true")]),
        "/bin/true",
    );
}

fn precreate() {
    let usual = spec("podman-5", "memory=1GiB");
    let mut large = usual.clone();
    while large.to_string().len() < 10 * usual.to_string().len() {
        for list in ["/process/env", "/mounts", "/linux/seccomp/syscalls"] {
            large
                .pointer_mut(list)
                .unwrap()
                .as_array_mut()
                .unwrap()
                .extend_from_slice(items(usual.pointer(list).unwrap()));
        }
    }
    let [few, many, long] =
        [(32, &usual), (320, &usual), (32, &large)].map(|(leases, spec)| Busy::new(leases, spec));
    let [usual, cat] = medians(
        1001,
        [&mut || few.precreate(), &mut || {
            time(&mut few.fed("/bin/cat", ""))
        }],
    );
    row("hook precreate, 8 GPUs, 32 leases", [usual, cat], "cat");
    let [usual, crowded, longer] = medians(
        201,
        [
            &mut || few.precreate(),
            &mut || many.precreate(),
            &mut || long.precreate(),
        ],
    );
    row("  with 320 leases", [crowded, usual], "32 leases");
    row(
        "  with a spec ten times the size",
        [longer, usual],
        "the usual spec",
    );

    // A child's peak starts from its parent's, so the hook gets a small parent.
    let peak = few
        .fed("/usr/bin/time", "-f %M")
        .arg(TFGPU)
        .words("hook precreate")
        .output()
        .unwrap();
    let kib: f64 = String::from_utf8(peak.stderr)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    println!("{:42} {:8.2} MiB", "  its peak memory", kib / 1024.0);
}

/// The milliseconds that 256 requests take, all at once or one after another.
fn time_requests(idle: &Busy, together: bool) -> f64 {
    let mut commands: Vec<Command> = (0..256)
        .map(|_| idle.fed(TFGPU, "hook precreate"))
        .collect();
    let start = Instant::now();
    let mut running = Vec::new();
    for command in &mut commands {
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        if together {
            running.push(child);
        } else {
            assert!(child.wait().unwrap().success());
        }
    }
    for mut child in running {
        assert!(child.wait().unwrap().success());
    }
    let taken = start.elapsed();
    idle.reset();
    taken.as_secs_f64() * 1000.0
}

fn burst() {
    let idle = Busy::new(0, &spec("podman-5", "memory=1GiB"));
    let run = |together| time_requests(&idle, together);
    row(
        "256 requests at once, none refused",
        medians(7, [&mut || run(true), &mut || run(false)]),
        "256 in a row",
    );
}

fn slow_cards() {
    let [all, one] = [8, 1].map(|slow| {
        let mut idle = Busy::new(0, &spec("podman-5", "memory=1GiB"));
        for card in 0..slow {
            idle.host.quirk(card, Quirk::TakesMs("Handle", 200));
        }
        idle
    });
    row(
        "8 GPUs that take 200 ms each to answer",
        medians(7, [&mut || all.precreate(), &mut || one.precreate()]),
        "one such GPU",
    );
}

fn loader() {
    let host = Host::new(1);
    let [loader, cached] = [(); 2].map(|()| host.mounted(&host.grant("fraction=0.25"), "python"));
    let none = host.path("none");
    let empty = host.path("empty");
    write(none.join("other"), "");
    write(empty.join("sitecustomize.py"), "");
    let program = tool("tensorflow/bin/python");
    let python = |flags, path: &std::path::Path| {
        time(bare(&host, program.to_str().unwrap(), flags).env("PYTHONPATH", path))
    };
    // With -B nothing is cached, as in a container, where the folder is read-only.
    for (what, flags, path) in [
        ("python -c pass, in a container", "-B -c pass", &loader),
        (
            "  with an empty sitecustomize.py instead",
            "-B -c pass",
            &empty,
        ),
        ("python -c pass, in a job", "-c pass", &cached),
    ] {
        // Differences of neighbouring runs, because Python's own time drifts by more than this.
        let [added, base] = medians(
            201,
            [
                &mut || python(flags, path) - python(flags, &none),
                &mut || python(flags, &none),
            ],
        );
        row(
            what,
            [base + added, base],
            &format!("{added:+.2} ms on no loader"),
        );
    }
}

fn main() {
    isolate_bench();
    let rows: [(&str, fn()); 8] = [
        ("lifecycle", lifecycle),
        ("no-gpu", no_gpu),
        ("slow-driver", slow_driver),
        ("pass-through", pass_through),
        ("precreate", precreate),
        ("burst", burst),
        ("slow-cards", slow_cards),
        ("loader", loader),
    ];
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for (name, run) in rows {
        if named.is_empty() || named.contains(&name.to_owned()) {
            run();
        }
    }
}
