//! The driver's limit on a container's cgroup.
//!
//! The containers' cgroups are real. The controllers are simulated, in a tree of files that mirrors them.

use crate::support::engines::*;
use crate::support::*;
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

/// How `TFGPU_FRACTION` starts for a quarter with no limit. Under a limit it is close to 1.
const ADVISORY_FRACTION: &str = "0.237";

fn capping_host(gpus: u32, back_end: &'static str) -> Host {
    let mut host = Host::installed(gpus);
    host.offer_hard_limits(back_end);
    host
}

/// Runs a script in a new container, whose cgroup gets `controllers` once they are enabled.
fn run(
    host: &Host,
    podman: &Podman,
    flags: &str,
    controllers: &str,
    script: &str,
) -> (Outcome, PathBuf) {
    let id = podman
        .command(&format!("create --network none {flags} {IMAGE} sh -c"))
        .arg(script)
        .ok();
    let cgroup = host.make_cgroup(&format!("/libpod_parent/libpod-{}", id.trim()), controllers);
    (podman.command("start -a").arg(id.trim()).run(), cgroup)
}

/// A granted request, with a process in a cgroup of its own that stands in for its container.
pub struct Created {
    pub spec: Value,
    pub cgroup: PathBuf,
    process: Background,
}

impl Created {
    pub fn new(host: &Host, request: &str) -> Self {
        let spec = host.grant(request);
        let process = sleeper();
        let name = format!("/machine/container-{}", process.pid());
        write(
            format!("/sys/fs/cgroup{name}/cgroup.procs"),
            process.pid().to_string(),
        );
        Self {
            spec,
            cgroup: host.make_cgroup(&name, "misc"),
            process,
        }
    }

    /// A program that counts as in the container's cgroup, and has its env and files.
    pub fn command(&self, host: &Host, program: PathBuf) -> std::process::Command {
        let mut command = command("sh -c");
        command
            .arg(r#"echo $$ >"$0/cgroup.procs" && exec "$@""#)
            .arg(&self.cgroup)
            .arg(program);
        for key in ["CUDA_VISIBLE_DEVICES", "TFGPU_GPUS"] {
            command.env(key, env_of(&self.spec, key).unwrap());
        }
        command
            .env("PYTHONPATH", host.mounted(&self.spec, "python"))
            .env("LD_LIBRARY_PATH", &host.nvml_folder);
        command.env("TFGPU_CONFIG_PROTO", host.mounted(&self.spec, "config.pb"));
        command
    }

    pub fn bind(&self, host: &Host) -> Outcome {
        host.run_hook(&self.spec, "createRuntime", "container", self.process.pid())
    }
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn the_cap_is_the_share_on_the_containers_own_cgroup() {
    isolated_on("v2", || {
        let podman = Podman::new(4, "runc");
        for back_end in ["misc", "dmem"] {
            let host = capping_host(2, back_end);
            let flags = format!("{QUARTER} --annotation tfgpu.count=2");
            let (fraction, cgroup) = run(&host, &podman, &flags, back_end, "echo $TFGPU_FRACTION");
            let limits = [0, 1].map(|gpu| {
                format!(
                    "{} {} 0 {}",
                    host.uuid(gpu),
                    cgroup.display(),
                    QUARTER_MIB * MIB
                )
            });
            // CUDA reports the limit as the GPU's size.
            let fraction: f64 = fraction.ok().trim().parse().unwrap();
            let limit = QUARTER_MIB as f64;
            assert_eq!((fraction * limit).round(), limit - 1024.0);
            assert_eq!(host.hard_limits(), limits);
            for ancestor in cgroup.ancestors().skip(1).take(2) {
                assert_eq!(
                    read(ancestor.join("cgroup.subtree_control")),
                    format!("+{back_end}")
                );
            }
        }
    });
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn the_wrapper_sets_the_cap_itself_or_else_the_container_never_runs() {
    isolated_on("v2", || {
        let mut podman = Podman::new(4, "runc");
        podman.runtime = "/usr/bin/tfgpu-runtime".into();
        podman.flags.clear();
        let host = capping_host(1, "misc");
        let (ran, cgroup) = run(&host, &podman, QUARTER, "misc", "true");
        ran.ok();
        let limit = format!(
            "{} {} 0 {}",
            host.uuid(0),
            cgroup.display(),
            QUARTER_MIB * MIB
        );
        assert_eq!(host.hard_limits(), [limit]);

        let said = run(&host, &podman, QUARTER, "cpu", "echo RAN").0.fails();
        assert_has(&said, "lacks the misc controller");
        assert!(!said.contains("RAN") && host.leases().is_empty(), "{said}");
    });
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn a_cgroup_that_does_not_get_the_controller_fails_one_start() {
    isolated_on("v2", || {
        let host = capping_host(1, "misc");
        let podman = Podman::new(4, "runc");
        let said = run(&host, &podman, QUARTER, "cpu", "true").0.fails();
        assert_has(&said, "lacks the misc controller");
        assert_has(&said, "enforce = ");
        assert!(host.leases().is_empty());
        assert_has(
            &run(&host, &podman, QUARTER, "cpu", "echo $TFGPU_FRACTION")
                .0
                .ok(),
            ADVISORY_FRACTION,
        );
        assert_has(
            &host.doctor().run().stdout,
            "advisory: a hard limit has failed",
        );

        host.configure("enforce = 'require'");
        run(&host, &podman, QUARTER, "misc", "true").0.ok();
        host.tfgpu("uncordon 0").ok();
        host.configure("enforce = 'off'");
        assert_has(
            &run(&host, &podman, QUARTER, "cpu", "echo $TFGPU_FRACTION")
                .0
                .ok(),
            ADVISORY_FRACTION,
        );
    });
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn a_gpu_on_which_the_cap_fails_is_not_picked_again() {
    isolated_on("v2", || {
        let podman = Podman::new(4, "runc");
        for (quirk, why) in [
            (
                Quirk::Fails("SetMemoryLimits", nvml::UNKNOWN),
                "cannot set the hard limit",
            ),
            (Quirk::Crashes("SetMemoryLimits"), "NVML crashed"),
            (Quirk::CapIsOffBy(9_000_000), "were read back"),
        ] {
            let mut host = capping_host(2, "misc");
            host.quirk(0, quirk);
            let start = || run(&host, &podman, QUARTER, "misc", "echo $TFGPU_GPUS").0;
            let said = start().fails();
            assert_has(&said, why);
            assert_has(&said, "enforce = ");
            assert!(host.leases().is_empty());
            assert_eq!(start().ok().trim(), host.uuid(1));
            assert_has(
                &host.doctor().run().stdout,
                "advisory: a hard limit has failed on GPU 0",
            );

            host.grant("fraction=0.25;devices=0");
            assert_eq!(column(&host.status()["leases"], "limit"), ["advisory"]);
            host.configure("enforce = 'require'");
            assert_has(
                &host.ask("fraction=0.25;devices=0").exits(exit::HOST_FAULT),
                "run tfgpu uncordon 0",
            );
            assert_has(
                &host.tfgpu("uncordon 0").ok(),
                "hard limits will be tried again",
            );
            host.grant("fraction=0.25;devices=0");
        }
    });
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn a_gpu_without_persistence_mode_never_gets_a_hard_limit() {
    isolated_on("v2", || {
        let mut host = capping_host(2, "misc");
        let planned = Created::new(&host, "fraction=0.25;devices=0");
        host.quirk(0, Quirk::NoPersistenceMode);
        assert!(
            env_of(&host.grant("fraction=0.25;devices=0"), "TFGPU_FRACTION")
                .unwrap()
                .starts_with(ADVISORY_FRACTION)
        );
        host.configure("enforce = 'require'");
        assert_has(
            &host.ask("fraction=0.25;devices=0").exits(exit::HOST_FAULT),
            "GPU 0 is not in persistence mode",
        );
        assert_eq!(host.chosen("fraction=0.25;policy=pack"), [1]);
        assert_eq!(
            column(&host.status()["leases"], "limit"),
            ["hard", "advisory", "hard"]
        );
        assert_has(
            &planned.bind(&host).exits(exit::HOST_FAULT),
            "persistence mode is off",
        );
        assert_eq!(host.hard_limits(), [""; 0]);
    });
}

/// Two GPUs, of which only the second can have a hard limit. A job has that one.
fn host_whose_gpu_with_hard_limits_is_taken() -> (Host, Background) {
    let mut host = Host::new(2);
    host.offer_hard_limits("misc");
    host.configure("enforce = 'require'");
    host.quirk(0, Quirk::NoPersistenceMode);
    let whole = host.job("--devices 1");
    (host, whole)
}

#[test]
#[ignore = "needs root"]
fn where_a_cap_is_required_a_gpu_that_can_have_none_has_no_room_for_a_share() {
    let (host, _whole) = host_whose_gpu_with_hard_limits_is_taken();
    let explain = |flags| host.tfgpu("explain").words(flags).run();
    assert_has(
        &explain("--fraction 0.25").exits(exit::NO_ROOM),
        "no hard limit  GPU 0 is not in persistence mode",
    );
    assert_has(
        &explain("--fraction 0.25 --devices 0").exits(exit::HOST_FAULT),
        "requires a hard limit",
    );
    assert_has(&explain("--count 1").ok(), "of GPU 0");
}

#[test]
fn where_a_cap_is_required_explain_refuses_a_share_to_a_user_who_is_not_root() {
    const NOBODY: u32 = 65534;
    let mut host = Host::new(1);
    host.offer_hard_limits("misc");
    host.configure("enforce = 'require'");
    command("cp").arg(TFGPU).arg(host.path("tfgpu")).ok();
    let mut explain = host.program(host.path("tfgpu"), "explain --fraction 0.25");
    if nix::unistd::geteuid().is_root() {
        explain.uid(NOBODY).gid(NOBODY);
    }
    assert_has(
        &explain.run().exits(exit::HOST_FAULT),
        "only root's containers can have one",
    );
}

#[test]
fn where_a_cap_is_required_a_waiter_waits_for_a_gpu_that_can_have_one() {
    let (host, whole) = host_whose_gpu_with_hard_limits_is_taken();
    write_program(
        host.path("podman"),
        "#!/bin/sh\ncat \"${0%/*}\"/state/*.lease",
    );
    let waiter = host
        .tfgpu("run --fraction 0.25 --wait 5m --")
        .arg(host.path("podman"))
        .words("run IMAGE")
        .start("");
    until("it is in the queue", || host.waiters().len() == 1);
    drop(whole);
    assert_has(&waiter.finish().ok(), host.uuid(1));
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn a_stale_cap_is_lifted_from_a_lease_that_should_have_none() {
    isolated_on("v2", || {
        for (enforce, request) in [("auto", "count=1"), ("off", "fraction=0.5")] {
            let host = capping_host(2, "misc");
            host.configure(&format!("enforce = '{enforce}'"));
            Created::new(&host, &format!("{request};devices=0"))
                .bind(&host)
                .ok();
            assert_eq!(host.hard_limits(), [""; 0]);

            let heir = Created::new(&host, &format!("{request};devices=1"));
            let limit =
                |bytes: u64| format!("{} {} 0 {bytes}", host.uuid(1), heir.cgroup.display());
            write(host.nvml_folder.join("nvml.caps"), limit(1024 * MIB) + "\n");
            heir.bind(&host).ok();
            assert_eq!(host.hard_limits(), [limit(1024 * MIB), limit(u64::MAX)]);
        }
    });
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn setting_a_cap_opens_no_other_gpu() {
    isolated_on("v2", || {
        let mut host = capping_host(2, "misc");
        let created = Created::new(&host, "fraction=0.25;devices=1");
        host.quirk(0, Quirk::Crashes("open"));
        created.bind(&host).ok();
        assert_eq!(host.hard_limits().len(), 1);
    });
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn without_the_call_a_lease_is_advisory_or_refused() {
    isolated_on("v2", || {
        let host = capping_host(2, "misc");
        host.withhold("nvmlDeviceSetMemoryLimits_v1");
        host.grant("fraction=0.25");
        host.configure("enforce = 'require'");
        assert_has(
            &host.ask("fraction=0.25").exits(exit::HOST_FAULT),
            "requires a hard limit, but the driver cannot limit memory",
        );
        host.grant("count=1");
        assert_eq!(
            column(&host.status()["leases"], "limit"),
            ["advisory", "whole"]
        );
    });
}
