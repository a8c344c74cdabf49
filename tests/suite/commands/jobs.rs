//! `tfgpu run`.

use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;

#[test]
fn a_job_gets_the_env_and_files() {
    let host = Host::new(2);
    let script = "env; cat $TFGPU_CONFIG_PROTO ${PYTHONPATH%%:*}/sitecustomize.py >/dev/null";
    let mut job = host.tfgpu("run --memory 8g --devices 1 sh -c");
    let said = job
        .arg(script)
        .env("PYTHONPATH", "/mine")
        .env("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "1")
        .ok();
    for expected in [
        &format!("TFGPU_GPUS={}\n", host.uuid(1)),
        "CUDA_VISIBLE_DEVICES=1\n",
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
fn a_job_gets_no_loader_without_autoload() {
    let host = Host::new(2);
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
    write_program(host.path("script"), "#!/dev/null\n");
    let mut bad_interpreter = host.tfgpu("run");
    bad_interpreter
        .arg(host.path("script"))
        .run()
        .exits(exit::CANNOT_RUN);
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

/// What `tfgpu run FLAGS true` shows on a terminal.
fn shown(host: &Host, flags: &str) -> String {
    let mut terminal = Terminal::open();
    let mut job = host.tfgpu(&format!("run {flags} true"));
    let outcome = job.stderr(terminal.writer()).output().unwrap();
    assert!(outcome.status.success());
    terminal.shown()
}

#[test]
fn a_terminal_is_told_the_grant_in_one_line() {
    let host = Host::new(2);
    for (flags, start, end) in [
        ("--memory 8GiB", "granted 8GiB of GPU 0 to job ", ""),
        (
            "--devices 0,1",
            "granted all of GPU 0 to",
            "add --count 2 to get them all)",
        ),
        (
            "--count 3 --fallback cpu",
            "no GPU is available",
            "on the CPU (--fallback cpu)",
        ),
        (
            "--devices 0,1 --count 2 --detach",
            "granted all of GPU 0, all of GPU 1 to",
            "",
        ),
    ] {
        let line = shown(&host, flags);
        assert!(line.starts_with(&format!("tfgpu: {start}")), "{line}");
        assert!(line.ends_with(&format!("{end}\r\n")), "{line}");
        assert_eq!(line.lines().count(), 1);
        assert_eq!(line.contains("--count"), end.contains("--count"));
    }
    assert_eq!(host.tfgpu("run --wait 5m true").run().exits(exit::DONE), "");
}

#[test]
fn advice_is_given_in_flags() {
    let host = Host::new(1);
    let _running = host.job("--fraction 0.5");
    for (flags, expected) in [
        ("--fraction 0.75", "start now with --memory 39."),
        ("--memory 1MiB", "ask for at least --memory 576MiB"),
        (
            "--fraction 8GiB",
            "--fraction 8GiB is a size: did you mean --memory 8GiB?",
        ),
        ("--fraction 2", "use --count"),
        ("--fraction 0.5 --memory 1g", "--fraction and --memory both"),
        ("--devices 7", "--devices names 7"),
    ] {
        let said = host.tfgpu(&format!("run {flags} true")).run().fails();
        assert_has(&said, expected);
        assert!(!said.contains("tfgpu."), "{said}");
    }
}

#[test]
fn work_that_cannot_be_followed_gets_a_warning_with_the_form_that_works() {
    let host = Host::new(1);
    for (prefix, program, expected) in [
        ("", "tmux", "write tmux new 'tfgpu run …'"),
        ("nice", "sudo", "write sudo tfgpu run …"),
    ] {
        write_program(host.path(program), "#!/bin/sh\n");
        let mut job = host.tfgpu(&format!("run {prefix}"));
        assert_has(
            &job.arg(host.path(program))
                .arg("python")
                .run()
                .exits(exit::DONE),
            expected,
        );
    }
    assert_eq!(host.tfgpu("run true tmux").run().exits(exit::DONE), "");
}

/// `tfgpu run FLAGS`, for a caller who was given the GPUs in `visible`. It prints its GPUs.
fn given(host: &Host, visible: &str, flags: &str) -> std::process::Command {
    let mut job = host.tfgpu(&format!("run {flags} printenv TFGPU_GPUS"));
    job.env("CUDA_VISIBLE_DEVICES", visible);
    job
}

#[test]
fn a_job_gets_only_gpus_that_its_caller_was_given() {
    let host = Host::new(4);
    let nested = format!("--count 2 --fraction 0.5 {TFGPU} run --count 2");
    for (visible, flags, expected) in [
        ("2,3", "", vec![2]),
        ("2,3", "--devices 0,3", vec![3]),
        (host.uuid(1), "--fraction 0.5", vec![1]),
        ("", "--fallback cpu", vec![]),
        // The outer job's own value does not bind the inner one.
        ("2,3", &nested, vec![0, 1]),
    ] {
        let said = given(&host, visible, flags).ok();
        assert_eq!(host.indices(said.trim()), expected, "{visible} {flags}");
    }
    for (visible, flags, code, expected) in [
        (
            "",
            "",
            exit::INVALID,
            "CUDA_VISIBLE_DEVICES='' leaves no GPU",
        ),
        ("2,3", "--devices 0", exit::INVALID, "choose among 2,3"),
        (
            "2,3",
            "--count 3",
            exit::NO_ROOM,
            "CUDA_VISIBLE_DEVICES=2,3 leaves out",
        ),
    ] {
        assert_has(&given(&host, visible, flags).run().exits(code), expected);
    }
}

#[test]
fn the_callers_gpus_are_numbered_as_cuda_numbers_them() {
    let mut host = Host::new(4);
    // CUDA counts a GPU with a memory fault, but not one that a cgroup keeps from it.
    host.quirk(0, Quirk::RemapFailed);
    host.quirk(1, Quirk::Fails("open", nvml::NO_PERMISSION));
    assert_eq!(host.indices(given(&host, "1", "").ok().trim()), [2]);
}

#[test]
fn a_waiter_keeps_others_off_only_the_gpus_that_its_caller_was_given() {
    let host = Host::new(2);
    let running = host.job("--devices 1");
    let waiter = given(&host, "1", "--wait 5m").start("");
    until("it waits", || host.waiters().len() == 1);
    assert_eq!(host.chosen("count=1"), [0]);
    drop(running);
    assert_eq!(host.indices(waiter.finish().ok().trim()), [1]);
}
