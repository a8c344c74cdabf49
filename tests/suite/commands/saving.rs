//! A stop lets the work save its state.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::{IMAGE, Podman, isolated};
use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// Like a trainer, it needs its helper and its standard output in order to save, and takes a while.
const TRAINER: &str = r#"#!/usr/bin/perl
$| = 1;
$SIG{TERM} = sub { $signals++ };
my $helper = fork // die;
exec 'sleep', '600' unless $helper;
print "training\n";
select undef, undef, undef, 0.02 until $signals;
select undef, undef, undef, 0.3;
die "the helper has died" if waitpid $helper, 1;
print "saving\n";
open my $file, '>', 'checkpoint' or die;
print $file "after $signals signal";
"#;
const SAVED: &str = "after 1 signal";

fn start_script(host: &Host, script: &str) -> Background {
    write_program(host.path("train"), TRAINER);
    write_program(host.path("script"), &format!("#!/bin/bash\n{script}\n"));
    let job = host
        .tfgpu("run ./script")
        .current_dir(host.path(""))
        .start("");
    job.wait_for_output();
    job
}

/// The grace is so long that the test would give up if the stop waited for it. Returns the job's output.
#[track_caller]
fn assert_saves(script: &str) -> String {
    let host = Host::new(1);
    let mut job = start_script(&host, script);
    let stop = host.tfgpu("stop --mine --grace 1h").start("");
    until("the first process has ended", || !job.is_running());
    until("the lease ends", || host.leases().is_empty());
    stop.finish().ok();
    assert_eq!(read(host.path("checkpoint")), SAVED);
    job.finish().stdout
}

#[test]
fn a_trainer_keeps_its_helper_until_it_has_saved() {
    assert_saves("exec ./train");
}

#[test]
fn a_loop_of_trainings_saves_the_present_one_and_starts_no_other() {
    let said = assert_saves("for rate in 1 2; do sh -c './train; echo next'; done");
    assert_eq!(said, "training\nsaving\n");
}

#[test]
fn a_pipeline_takes_all_of_the_trainers_output() {
    for script in ["./train | tee log", "exec > >(tee log); ./train; true"] {
        assert_eq!(assert_saves(script), "training\nsaving\n", "{script}");
    }
}

#[test]
fn a_trainer_that_reads_from_another_program_saves() {
    for script in ["yes | ./train", "./train < <(yes); true"] {
        assert_saves(script);
    }
}

#[test]
fn a_script_that_passes_the_signal_on_does_not_double_it() {
    assert_saves("trap 'kill $!; wait' TERM; ./train & wait");
}

#[test]
fn a_trainer_behind_a_launcher_that_passes_nothing_on_saves() {
    assert_saves(r#"exec perl -e 'system "./train"'"#);
}

#[test]
fn a_trainer_under_timeout_keeps_its_helper() {
    assert_saves("exec timeout 5h ./train");
    assert_saves("timeout 5h ./train; true");
}

#[test]
fn a_daemon_saves() {
    assert_saves("exec setsid --fork ./train");
}

#[test]
fn a_script_lasts_until_its_trainer_has_saved() {
    let host = Host::new(1);
    let job = start_script(&host, "trap 'cat checkpoint' EXIT; ./train");
    host.tfgpu("stop --mine").ok();
    assert_has(&job.finish().stdout, SAVED);
}

#[test]
fn a_stop_that_is_interrupted_leaves_no_script_suspended() {
    let host = Host::new(1);
    let script = "perl -e '$| = 1; $SIG{TERM} = sub { print qq(asked\n) }; print qq(\n); sleep 600 while 1'; true";
    let job = start_script(&host, script);
    let stop = host.tfgpu("stop --mine --grace 1s").start("");
    until("it is asked", || job.stdout().contains("asked"));
    drop(stop);
    until("the lease ends", || host.leases().is_empty());
}

#[test]
fn a_trainer_saves_in_a_terminal_that_would_hang_up_when_its_script_ends() {
    let host = Host::new(1);
    write_program(host.path("train"), TRAINER);
    let mut terminal = host.program("script", "--quiet /dev/null --command");
    terminal.arg(format!("{TFGPU} run sh -c './train; true'; true"));
    let terminal = terminal.current_dir(host.path("")).start("");
    until("it trains", || terminal.stdout().contains("training"));
    host.tfgpu("stop --mine").ok();
    assert_eq!(read(host.path("checkpoint")), SAVED);
}

#[test]
#[ignore = "needs root, Docker and Podman"]
fn a_trainer_behind_a_containers_shell_saves() {
    // To the stop, a shell under another name is a trainer.
    const SCRIPT: &str = r#"busybox sh -c "$0"; echo over"#;
    const TRAIN: &str =
        "trap 'echo saved; exit' TERM; echo training; while true; do sleep 0.1; done";
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        let podman = Podman::new(4, "runc");
        let path = with_docker_tools("printenv PATH").ok();
        let run = "run --rm --network none --annotation tfgpu.count=1";
        for mut engine in [
            docker.command(&format!("{run} --runtime tfgpu {IMAGE}")),
            podman.command(&format!("{run} {IMAGE}")),
        ] {
            let container = engine.args(["sh", "-c", SCRIPT, TRAIN]).start("");
            container.wait_for_output();
            let mut stop = host.tfgpu("stop --mine --grace 20s");
            stop.env("PATH", path.trim()).ok();
            assert_has(&container.finish().stdout, "saved");
        }
    });
}

fn stubborn_job(host: &Host, flags: &str) -> Background {
    let mut job = host.tfgpu(&format!("run {flags} sh -c"));
    let job = job.arg("trap '' TERM; echo; exec sleep 600").start("");
    job.wait_for_output();
    job
}

#[test]
fn a_stop_waits_for_the_grace_that_the_job_asked_for() {
    let host = Host::new(1);
    host.configure("reclaim.max_grace = '1h'");
    let mut job = stubborn_job(&host, "--grace 1h");
    let mut patient = host.tfgpu("stop --mine").start("");
    host.status();
    assert!(job.is_running() && patient.is_running());
    host.tfgpu("stop --mine --grace 0").ok();
    assert_eq!(job.finish().status.signal(), Some(Signal::SIGKILL as i32));
    patient.finish().ok();
}

#[test]
fn the_hosts_limit_cuts_the_grace_of_work_that_is_running() {
    let host = Host::new(1);
    host.configure("reclaim.max_grace = '1h'");
    let mut job = stubborn_job(&host, "--grace 1h");
    host.configure("reclaim.max_grace = 0");
    let _stop = host.tfgpu("stop --mine").start("");
    until("it is killed", || !job.is_running());
}

#[test]
fn a_grace_over_the_hosts_limit_is_refused() {
    let host = Host::new(1);
    for outcome in [
        host.tfgpu("run --grace 11m true").run(),
        host.tfgpu("explain --grace 11m").run(),
        host.ask("count=1;grace=11m"),
    ] {
        assert_has(&outcome.exits(exit::INVALID), "host's limit of 10m");
    }
}

#[test]
fn a_container_keeps_the_grace_that_tfgpu_run_asked_for() {
    let host = Host::new(1);
    write_program(host.path("podman"), "#!/bin/sh\necho $@\nexec sleep 600\n");
    let mut run = host.tfgpu("run --name client --count 1 --grace 2m --");
    let client = run.arg(host.path("podman")).words("run image").start("");
    assert_has(&client.wait_for_output(), "--annotation=tfgpu.grace=2m");
    let spec = host.grant(&format!("count=1;lease={}", host.id_of("client")));
    assert_eq!(json(&read(host.record_path(&spec)))["grace_ms"], 120_000);
}

#[test]
fn a_pod_is_told_of_kubernetess_own_grace() {
    let host = Host::new(1);
    let pod = host.precreate(&spec("containerd-1.7-container", "count=1;grace=1m"));
    assert_has(&pod.exits(exit::INVALID), "terminationGracePeriodSeconds");
}

/// The script gets Python, the trainer and the directory to save in as `$@`.
fn pytorch_job(host: &Host, flags: &str, script: &str) -> Command {
    let mut job = host.tfgpu(&format!("run {flags} sh -c"));
    job.args([script, "sh"])
        .arg(tool("pytorch/bin/python"))
        .arg(repo("tests/python/saving_trainer.py"))
        .arg(host.path(""))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    job
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_with_data_loaders_saves_when_it_is_stopped() {
    for script in [r#"exec "$@""#, r#""$@" | tee /dev/null; echo next"#] {
        let host = Host::new(1);
        let job = pytorch_job(&host, "", script).start("");
        job.wait_for_output();
        host.tfgpu("stop --mine").ok();
        assert_eq!(job.finish().stdout, "training\nsaving\n");
        assert_eq!(read(host.path("checkpoint")), SAVED);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_with_data_loaders_saves_at_its_time_limit() {
    let host = Host::new(1);
    host.configure_monitor("");
    let job = pytorch_job(&host, "--name train", r#""$@"; echo next"#).start("");
    job.wait_for_output();
    host.configure_monitor("reclaim.max_time = '1s'\nreclaim.notice = 0");
    let _monitor = host.monitor();
    host.await_end("train", "time_limit");
    assert_eq!(job.finish().stdout, "training\nsaving\n");
    assert_eq!(read(host.path("checkpoint")), SAVED);
}

#[test]
#[ignore = "needs PyTorch"]
fn each_rank_of_torchrun_gets_one_signal_and_keeps_its_data_loaders() {
    let host = Host::new(1);
    let script = "$1 -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 $2 $3; echo next";
    let job = pytorch_job(&host, "", script).start("");
    until("both train", || job.stdout().lines().count() == 2);
    host.tfgpu("stop --mine").ok();
    for rank in 0..2 {
        assert_eq!(read(host.path(&format!("checkpoint{rank}"))), SAVED);
    }
}
