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
use timing::{bare, medians, row, runc_spec, time};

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

/// The milliseconds that a runtime takes to create, start and delete a container.
fn time_lifecycle(host: &Host, spec: &Value, runtime: &str) -> f64 {
    write(host.path("config.json"), spec.to_string());
    let started =
        time_call(host, runtime, "create bench") + time_call(host, runtime, "start bench");
    until("it has stopped", || {
        json(&command("runc state bench").ok())["status"] == "stopped"
    });
    started + time_call(host, runtime, "delete bench")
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

fn lifecycle() {
    let host = Host::new(8);
    host.configure(&format!("runtime = {RUNC:?}"));
    let mut spec = short_lived_spec(&host);
    spec["annotations"] = annotations("fraction=0.25").collect();
    let run = |runtime| time_lifecycle(&host, &spec, runtime);
    row(
        "create, start and delete, with a GPU",
        medians(201, [&mut || run(RUNTIME), &mut || run(RUNC)]),
        "bare runc",
    );
}

/// What it would cost to mount the driver's libraries one by one.
fn mounts() {
    let host = Host::new(1);
    let plain = short_lived_spec(&host);
    let mut mounted = plain.clone();
    for number in 0..50 {
        let library = host.path(&format!("library{number}"));
        write(&library, "");
        let mount = serde_json::json!({
            "source": library,
            "destination": format!("/libraries/{number}"),
            "options": ["bind", "ro", "nosuid", "nodev"],
        });
        mounted["mounts"].as_array_mut().unwrap().push(mount);
    }
    let run = |spec| time_lifecycle(&host, spec, RUNC);
    row(
        "bare runc with 50 more files mounted",
        medians(201, [&mut || run(&mounted), &mut || run(&plain)]),
        "bare runc",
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
    let rows: [(&str, fn()); 7] = [
        ("lifecycle", lifecycle),
        ("mounts", mounts),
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
