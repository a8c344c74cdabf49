//! `tfgpu run`.

use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;

#[test]
fn a_job_gets_the_env_and_files_with_uuids() {
    let host = Host::new(2);
    let script = "env; cat $TFGPU_CONFIG_PROTO ${PYTHONPATH%%:*}/sitecustomize.py >/dev/null";
    let mut job = host.tfgpu("run --memory 8g --devices 1 sh -c");
    let said = job
        .arg(script)
        .env("PYTHONPATH", "/mine")
        .env("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "1")
        .ok();
    for expected in [
        &format!("CUDA_VISIBLE_DEVICES={}\n", host.uuid(1)),
        "TFGPU_MEMORY_MIB=8192\n",
        "/python:/mine\n",
    ] {
        assert_has(&said, expected);
    }
    assert!(!said.contains("TF_DEVICE_MIN"));
}

/// The `PYTHONPATH` that a job gets, where there was none before.
fn python_path(host: &Host, words: &str) -> String {
    host.tfgpu(words)
        .env_remove("PYTHONPATH")
        .words("printenv PYTHONPATH")
        .run()
        .stdout
}

#[test]
fn a_job_gets_no_loader_with_a_whole_gpu_or_without_autoload() {
    let host = Host::new(2);
    assert_eq!(python_path(&host, "run"), "");
    assert_eq!(
        python_path(&host, "run --fraction 0.5 --autoload false"),
        ""
    );
}

#[test]
fn a_job_inside_a_job_gets_only_one_loader() {
    let host = Host::new(2);
    let nested = format!("run --fraction 0.5 {TFGPU} run --fraction 0.25");
    let path = python_path(&host, &nested);
    assert!(path.ends_with("/python\n"), "{path}");
    assert!(!path.contains(':'), "{path}");
}

/// What a command inherits, and its input, when a shell runs it behind `prefix`.
fn inheritance(host: &Host, prefix: &str) -> String {
    const OWN_EXIT_CODE: i32 = 7;
    let look = format!(
        "cat; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; umask; echo $PPID; exit {OWN_EXIT_CODE}"
    );
    let script = format!("trap '' HUP; umask 027; exec {prefix} sh -c \"$0\" 5</dev/null");
    host.program("sh", "-c")
        .args([script, look])
        .feed("input")
        .exits(OWN_EXIT_CODE)
}

#[test]
fn a_job_runs_as_if_tfgpu_were_not_there_but_for_its_locks_descriptor() {
    const LOCK: &str = "\n500\n";
    let host = Host::new(1);
    let under_tfgpu = inheritance(&host, &format!("{TFGPU} run --fraction 0.25 --"));
    assert_has(&under_tfgpu, LOCK);
    assert_eq!(under_tfgpu.replace(LOCK, "\n"), inheritance(&host, ""));
}

#[test]
fn a_job_dies_of_the_signal_that_it_is_sent() {
    let host = Host::new(1);
    let job = host.job("--fraction 0.25");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().status.signal(), Some(Signal::SIGTERM as i32));
}

#[test]
fn a_command_that_cannot_run_exits_as_in_a_shell_and_leaves_the_ledger_empty() {
    let host = Host::new(1);
    host.tfgpu("run --fraction 0.25 true").ok();
    let said = host
        .tfgpu("run no-such-program")
        .run()
        .exits(exit::NOT_FOUND);
    assert_has(&said, "tfgpu: cannot run no-such-program");
    host.tfgpu("run /dev/null").run().exits(exit::CANNOT_RUN);
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn jobs_and_containers_draw_on_the_same_room() {
    let host = Host::new(1);
    let _container = host.start("fraction=0.5");
    let job = host.job("--fraction 0.5 --name sweep");
    assert_has(&host.ask("fraction=0.1").exits(exit::NO_ROOM), "/sweep");
    host.tfgpu("run --fraction 0.1 true")
        .run()
        .exits(exit::NO_ROOM);
    assert_eq!(
        host.tfgpu("run --fraction 0.1 --fallback cpu printenv CUDA_VISIBLE_DEVICES")
            .ok(),
        "\n"
    );
    drop(job);
    host.grant("fraction=0.5");
}

#[test]
fn a_job_is_advisory_and_marked_when_over_its_share() {
    let mut host = Host::new(1);
    let job = host.job("--memory 1GiB");
    host.set_processes(0, &[(job.pid(), 3072)]);
    let lease = &host.leases()[0];
    assert_eq!(lease["limit"], "advisory");
    assert_eq!(lease["over_share"], true);
    assert_has(&host.tfgpu("status").ok(), "2GiB over its share");
}

#[test]
fn a_job_gets_no_share_where_hard_limits_are_required() {
    let host = Host::new(1);
    host.configure("enforce = 'require'");
    assert_has(
        &host
            .tfgpu("run --memory 1GiB true")
            .run()
            .exits(exit::HOST_FAULT),
        "only a container can have one",
    );
}

#[test]
fn a_bad_flag_is_refused_before_anything_runs() {
    let host = Host::new(1);
    for (flags, expected) in [
        ("--fraction 25 true", "did you mean 25%"),
        ("--fraction 0.5 --memory 1g true", "keep one"),
        ("--fractoin 0.5 true", "--fraction"),
        ("setsid podman run x", "write setsid tfgpu run"),
        ("--wait soon true", "like 30s"),
        ("--fraction 0.5", "<COMMAND>"),
    ] {
        assert_has(
            &host.tfgpu("run").words(flags).run().exits(exit::INVALID),
            expected,
        );
    }
}
