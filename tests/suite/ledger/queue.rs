//! Waiting for room, quotas, and handing a place on to a container.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;

/// Queues a job named like `early3`. Once it runs, it stays until the host has a file `early`.
fn enqueue(host: &Host, name: &str, request: &str) -> Background {
    let kind = name.trim_end_matches(char::is_numeric);
    let job = host
        .tfgpu(&format!("run {request} --wait 5m --name {name} sh -c"))
        .arg(format!("until [ -e {kind} ]; do sleep 0.2; done"))
        .current_dir(host.path(""))
        .start("");
    until("it waits", || host.waiters().contains(&name.to_owned()));
    job
}

#[test]
fn forty_quarters_and_a_four_gpu_job_all_finish_in_turn() {
    let host = Host::new(8);
    let blocker = host.job("--count 8");
    let mut jobs: Vec<_> = (0..10)
        .map(|n| enqueue(&host, &format!("early{n}"), "--fraction 0.25"))
        .collect();
    jobs.push(enqueue(&host, "large", "--count 4"));
    jobs.extend((0..30).map(|n| enqueue(&host, &format!("late{n}"), "--fraction 0.25")));
    drop(blocker);

    until("the early ones run", || host.leases().len() >= 10);
    assert_has(
        &host.ask("fraction=0.25").exits(exit::NO_ROOM),
        "earlier requests are waiting in the queue",
    );
    assert_eq!(host.waiters().len(), 31);
    assert_eq!(host.waiters()[0], "large");
    // The late ones never leave meanwhile, so the large one runs only if they took none of its cards.
    write(host.path("early"), "");
    until(
        "the large one runs, and late ones fill the other cards",
        || host.waiters().len() == 14,
    );
    let status = host.status();
    assert!(column(&status["leases"], "name").contains(&"large"));
    assert_eq!(
        column(&status["waiters"], "name"),
        (16..30).map(|n| format!("late{n}")).collect::<Vec<_>>()
    );
    write(host.path("large"), "");
    write(host.path("late"), "");
    for job in jobs {
        job.finish().ok();
    }
}

#[test]
fn later_requests_may_use_gpus_that_the_waiter_could_not() {
    let mut host = Host::new(3);
    host.change(|scenario| scenario.cards[2].name = "NVIDIA T4".into());
    let _running = host.job("--fraction 0.25");
    let _waiting = host.job("--count 2 --model a100 --wait 5m --name large");
    assert_eq!(host.chosen("fraction=0.5"), [2]);
    assert_eq!(host.chosen("fraction=0.5"), [2]);
    assert_has(
        &host.ask("fraction=0.25").exits(exit::NO_ROOM),
        "/large, waiting",
    );
    assert_has(&host.tfgpu("status").ok(), "count=2 model=a100");
}

#[test]
fn small_jobs_leave_as_many_whole_gpus_as_the_config_says() {
    let host = Host::new(8);
    host.configure("keep_whole = 2");
    let _small: Vec<_> = (0..8).map(|_| host.job("--memory 2GiB")).collect();
    assert_eq!(host.status()["whole_gpus"], 2);
    assert_eq!(host.chosen("memory=2GiB;devices=5-7"), [5]);
}

#[test]
fn a_suspended_waiter_is_passed_over_and_runs_once_it_continues() {
    let host = Host::new(2);
    let running = host.job("--fraction 0.25");
    let waiting = host.job("--count 2 --wait 5m --name large");
    host.ask("fraction=0.25").exits(exit::NO_ROOM);

    waiting.signal(Signal::SIGSTOP);
    until("it is passed over", || {
        host.tfgpu("run --fraction 0.25 true")
            .run()
            .status
            .success()
    });
    waiting.signal(Signal::SIGCONT);
    drop(running);
    until("it runs", || host.lease_names() == ["large"]);
}

#[test]
fn a_waiter_that_joins_while_nvml_is_read_is_judged_on_every_gpu() {
    let mut host = Host::new(2);
    host.configure(&format!("quota.users.{} = 2", nix::unistd::geteuid()));
    let _running = host.job("--fraction 0.25 --devices 1");
    host.change(|scenario| scenario.quirks = vec![Quirk::LogsCalls, Quirk::TakesMs("Init", 1000)]);
    let start = host.tfgpu("run --fraction 0.25 --devices 0 true").start("");
    until("it is in NVML", || !host.nvml_calls().is_empty());
    host.change(|scenario| scenario.quirks.clear());
    // Its quota stops this waiter, so it keeps nobody back. That shows only with both GPUs read.
    let _waiter = host.job("--count 2 --wait 5m");
    start.finish().ok();
}

#[test]
fn a_waiters_record_has_its_policy() {
    let host = Host::new(1);
    let _running = host.job("");
    let _waiter = host.job("--fraction 0.5 --policy pack --wait 5m");
    let expected = json(r#"{"fraction": "0.5", "policy": "pack"}"#);
    assert_eq!(host.status()["waiters"][0]["request"], expected);
}

#[test]
fn a_waiter_with_a_setting_from_a_newer_release_keeps_its_turn() {
    let host = Host::new(1);
    let _running = host.job("--fraction 0.25");
    let _waiter = host.job("--count 1 --wait 5m");
    let id = host.status()["waiters"][0]["id"].clone();
    let path = host.path(&format!("state/{}.lease", id.as_str().unwrap()));
    let mut record = json(&read(&path));
    record["request"]["priority"] = "high".into();
    // The waiter reads its own record all the time, so that must change in one step.
    write(host.path("edited"), record.to_string());
    std::fs::rename(host.path("edited"), path).unwrap();
    assert_has(
        &host.ask("fraction=0.25").exits(exit::NO_ROOM),
        "earlier requests are waiting",
    );
}

#[test]
fn a_waiter_leaves_on_ctrl_c_or_death() {
    let host = Host::new(1);
    let _running = host.job("");
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let waiter = host.job("--wait 5m");
        assert_eq!(host.waiters(), ["sleep"]);
        waiter.signal(signal);
        let said = waiter.finish().fails();
        assert!(!said.contains("gave up"), "{said}");
        assert!(host.waiters().is_empty());
    }
}

#[test]
fn a_waiter_gives_up_at_its_deadline_and_no_waiters_record_stays() {
    let host = Host::new(1);
    let _running = host.job("");
    drop(host.job("--wait 5m"));
    let said = host
        .tfgpu("run --wait 200ms true")
        .run()
        .exits(exit::NO_ROOM);
    assert_has(&said, "tfgpu: gave up after 200ms: no room");
    assert_eq!(host.ledger_files(), FILES_PER_JOB);
}

#[test]
fn a_waiter_with_a_fallback_starts_on_the_cpu_at_its_deadline() {
    let host = Host::new(1);
    let _running = host.job("");
    let mut waiter = host.tfgpu("run --wait 200ms --fallback cpu printenv TFGPU_GPUS");
    assert_eq!(waiter.ok(), "\n");
}

#[test]
fn a_command_that_does_not_exist_does_not_wait() {
    let host = Host::new(2);
    let _running = host.job("--count 2");
    host.tfgpu("run --wait 2h no-such-program")
        .run()
        .exits(exit::NOT_FOUND);
}

#[test]
fn what_could_never_fit_does_not_wait() {
    let host = Host::new(2);

    host.configure(&format!("quota.users.{} = 1.5", nix::unistd::geteuid()));
    for request in ["--count 3", "--memory 100GiB", "--model h100", "--count 2"] {
        assert!(
            !host
                .tfgpu(&format!("run {request} --wait 2h true"))
                .run()
                .exits(exit::NO_ROOM)
                .contains("gave up")
        );
    }
}

#[test]
fn a_waiter_sees_memory_that_others_give_back_and_outlasts_a_driver_fault() {
    let mut host = Host::new(1);
    host.set_processes(0, &[(OUTSIDER, 70_000)]);
    let _waiter = host.job("--fraction 0.5 --wait 5m");
    host.change(|scenario| {
        scenario.quirks = vec![Quirk::LogsCalls, Quirk::Fails("Init", nvml::UNKNOWN)]
    });
    until("it meets the fault", || !host.nvml_calls().is_empty());
    host.change(|scenario| *scenario = Scenario::idle(1));
    until("it runs", || host.leases().len() == 1);
}

#[test]
fn a_terminal_shows_the_place() {
    let host = Host::new(1);
    let _running = host.job("");
    let first = host.job("--wait 5m");
    let mut terminal = Terminal::open();
    host.tfgpu("run --wait 300ms true")
        .stderr(terminal.writer())
        .status()
        .unwrap();
    assert_has(&terminal.shown(), "number 2 in the queue");
    assert_eq!(first.said(), ["", ""]);
}

#[test]
fn a_quota_counts_gpus_worth_and_its_waiter_keeps_nobody_back() {
    let host = Host::new(2);
    let me = own_user_name();
    host.configure(&format!("[quota]\ndefault = 0.1\nusers.{me:?} = 1.25"));
    let whole = host.job("");
    let _quarter = host.job("--fraction 0.25");
    assert_has(
        &host.ask("fraction=0.1").exits(exit::NO_ROOM),
        &format!("no room in {me}'s quota of 1.25 GPUs, because fraction=0.1 needs 0.1"),
    );
    let _waiter = host.job("--fraction 0.75 --wait 5m");
    assert_eq!(host.status()["largest_share_bytes"], 3 * QUARTER_MIB * MIB);
    drop(whole);
    until("it runs", || host.waiters().is_empty());
}

#[test]
fn handed_over_room_goes_only_to_the_same_request_and_only_once() {
    let host = Host::new(1);
    write_program(
        host.path("docker"),
        "#!/bin/sh\necho \"$*\"; exec sleep 600",
    );
    let mut client = host.tfgpu("run --fraction 0,75");
    let client = client
        .arg(host.path("docker"))
        .words("run --annotation=tfgpu.devices=0 IMAGE")
        .start("");
    client.wait_for_output();
    let id = host.leases()[0]["id"].as_str().unwrap().to_owned();
    let added = format!(
        "--annotation=tfgpu.devices=0 --annotation=tfgpu.fraction=0.75 \
         --annotation=tfgpu.user={} --annotation=tfgpu.lease={id}",
        own_user_name()
    );
    assert_eq!(
        client.stdout(),
        format!("run {added} --runtime=tfgpu --annotation=tfgpu.devices=0 IMAGE\n")
    );

    let _waiter = host.job("--wait 5m");
    host.ask(&format!("fraction=0.8;devices=0;lease={id}"))
        .exits(exit::NO_ROOM);
    host.grant(&format!("fraction=0.75;devices=0;lease={id}"));
    assert_eq!(host.leases().len(), 1);
    assert_eq!(host.leases()[0]["job"], false);
    host.ask(&format!("fraction=0.75;devices=0;lease={id}"))
        .exits(exit::NO_ROOM);
}

/// `engine` must start a detached container called `train`.
fn the_place_passes_on(host: &Host, engine: std::process::Command) {
    let running = host.job("");
    let mut queued = with_docker_tools("tfgpu run --fraction 0,75 --wait 5m --");
    let queued = queued
        .arg(engine.get_program())
        .args(engine.get_args())
        .start("");
    until("it waits", || host.waiters().len() == 1);
    // If the room were free for a moment, the rival would take it. If the waiter's room and the
    // container's were both counted, the container would not fit.
    let _rival = host.job("--fraction 0.5 --wait 5m");
    drop(running);
    queued.finish().ok();
    let leases = host.leases();
    assert_eq!(leases.len(), 1);
    assert_eq!(leases[0]["name"], "train");
    assert_eq!(leases[0]["state"], "bound");
    assert_eq!(host.waiters(), ["sleep"]);
}

#[test]
#[ignore = "needs root and Podman"]
fn a_place_passes_to_a_podman_container() {
    isolated(|| {
        the_place_passes_on(
            &Host::installed(1),
            Podman::new(4, "crun").detached("train", ""),
        )
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_place_passes_to_a_docker_container() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        the_place_passes_on(
            &host,
            docker.command(&format!("run -d --network none --name train {IMAGE}")),
        );
    });
}

/// Starts `tfgpu run FLAGS docker run`, with a client that stays, and returns the lease's annotation.
fn hand_over(host: &Host, flags: &str) -> (Background, String) {
    write_program(
        host.path("docker"),
        "#!/bin/sh\necho \"$*\"; exec sleep 600",
    );
    let client = host
        .tfgpu("run")
        .words(flags)
        .arg(host.path("docker"))
        .arg("run")
        .start("");
    let lease = client
        .wait_for_output()
        .split([' ', '.'])
        .find(|word| word.starts_with("lease="))
        .unwrap()
        .to_owned();
    (client, lease)
}

#[test]
fn a_fallback_to_the_cpu_neither_jumps_the_queue_nor_keeps_handed_over_room() {
    let host = Host::new(2);
    let (_first, lease) = hand_over(&host, "--devices 0 --fallback cpu");
    let _waiter = host.job("--count 2 --wait 5m");
    let (_second, refused) = hand_over(&host, "--fraction 0.25 --fallback cpu");
    assert!(
        host.chosen(&format!("fraction=0.25;fallback=cpu;{refused}"))
            .is_empty()
    );
    host.tfgpu("cordon 0").ok();
    assert!(
        host.chosen(&format!("devices=0;fallback=cpu;{lease}"))
            .is_empty()
    );
    assert_eq!(host.status()["gpus"][0]["promised_bytes"], 0);
}

#[test]
fn a_waiter_that_cannot_start_anyway_stops_nobody() {
    let host = Host::new(2);
    host.tfgpu("cordon 1").ok();
    let _waiter = host.job("--count 2 --wait 5m");
    host.tfgpu("explain --devices 0").ok();
    host.grant("devices=0");
}

#[test]
fn a_job_that_could_never_have_its_hard_limit_does_not_wait() {
    let host = Host::new(1);
    host.grant("count=1");
    host.configure("enforce = 'require'");
    assert!(
        !host
            .tfgpu("run --fraction 0.5 --wait 2h true")
            .run()
            .exits(exit::HOST_FAULT)
            .contains("gave up")
    );
}
